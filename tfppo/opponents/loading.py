"""Loads the opponent that a setting or an argument names."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from tfppo.aliases import StoredDict
from tfppo.config import Config
from tfppo.config.imports import label, load
from tfppo.errors import UsageError
from tfppo.evaluation.loading import load_trained
from tfppo.evaluation.players import Player, ScriptedPlayer, Strategy
from tfppo.networks.policy import Policy
from tfppo.opponents.roster import Pool

#: `random`, a `module:callable`, the path of a saved policy, or a function.
OpponentLike: TypeAlias = str | Path | Strategy


def load_opponent(opponent: OpponentLike, asked: Config) -> Player:
    if callable(opponent):
        return _scripted(opponent)
    if opponent == "random":
        return ScriptedPlayer()
    if Path(opponent).expanduser().exists():
        return load_trained(opponent, asked)
    if ":" in str(opponent):
        return _scripted(load(str(opponent), "opponent"))
    raise UsageError(
        f"--opponent={opponent} is neither random nor pool nor a module:callable nor a path that "
        "exists."
    )


def _scripted(strategy: Strategy) -> ScriptedPlayer:
    try:
        inspect.signature(strategy).bind(None, None, None)
    except TypeError:
        raise UsageError(f"{label(strategy)} must take (observation, action_mask, rng).") from None
    return ScriptedPlayer(strategy)


def load_pool(policies: Mapping[str, Policy], config: Config, parts: StoredDict) -> Pool:
    """The past versions among the `parts` of a `TrainState`."""
    if not (saved := parts.get("opponents", {}).get("roster")):
        raise UsageError("This policy has no pool: it was not trained with --opponent=pool.")
    pool = Pool(policies, config.replace(host_actor=False))
    pool.restore(saved)
    return pool


def evaluation_opponent(
    opponent: OpponentLike | None, policies: Mapping[str, Policy], config: Config, parts: StoredDict
) -> Player | None:
    opponent = config.yardstick if opponent is None else opponent
    if opponent == "pool":
        return load_pool(policies, config, parts)
    return load_opponent(opponent, Config(safe_mode=config.safe_mode)) if opponent else None
