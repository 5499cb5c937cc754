"""Loads the opponent that a setting or an argument names, and keeps a saved one with the run."""

import hashlib
import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from tfppo.checkpoint.state import TrainState
from tfppo.config import Config
from tfppo.config.imports import label, load
from tfppo.errors import UsageError
from tfppo.evaluation import loading
from tfppo.evaluation.players import Player, ScriptedPlayer, Strategy, TrainedPlayer
from tfppo.networks.policy import Policy
from tfppo.opponents.pool import Pool
from tfppo.storage import files

#: `random`, a `module:callable`, the path of a saved policy, or a function.
OpponentLike: TypeAlias = str | Path | Strategy


def snapshot(opponent: OpponentLike, saved: Mapping[str, Any]) -> dict[str, Any]:
    """What checkpoints keep of a saved policy: a copy, or the paths and digest of its exports.

    The one in `saved` stays as long as `opponent` is the same path, whatever lies there now.
    """
    if callable(opponent) or opponent in ("random", "pool"):
        return {}
    path = Path(opponent).expanduser()
    if "path" in saved and Path(saved["path"]).resolve() == path.resolve():
        return {key: saved[key] for key in ("path", "source", "exports", "digest") if key in saved}
    if not path.exists():
        return {}
    if isinstance(found := loading.locate(path), TrainState):
        return {"path": str(path), "source": found.policies_only().to_data()}
    return {"path": str(path), "exports": list(map(str, found)), "digest": _digest(found)}


def load_opponent(opponent: OpponentLike, config: Config, saved: Mapping[str, Any]) -> Player:
    """`saved` may hold a `snapshot` of it. Code that `config` names too is trusted."""
    kept = snapshot(opponent, saved)
    if "source" in kept:
        state = TrainState.from_data(kept["source"])
        policies = loading.build_policies(state, state.config, kept["path"], config)
        return TrainedPlayer.of(policies, state.config)
    if "exports" in kept:
        if _digest(models := list(map(Path, kept["exports"]))) != kept["digest"]:
            raise UsageError(
                f"The opponent {models[0]} has changed or gone since this run began. Put it back, "
                "or name another path as the `opponent`."
            )
        return loading.load_exports(models, config.safe_mode)
    if opponent == "random":
        return ScriptedPlayer()
    if not callable(opponent) and ":" not in str(opponent):
        raise UsageError(
            f"`opponent={opponent}` is neither random nor pool nor a module:callable nor a path "
            "that exists."
        )
    strategy = opponent if callable(opponent) else load(str(opponent), "opponent")
    try:
        inspect.signature(strategy).bind(None, None, None)
    except TypeError:
        raise UsageError(f"{label(strategy)} must take (observation, action_mask, rng).") from None
    return ScriptedPlayer(strategy)


def evaluation_opponent(
    opponent: OpponentLike | None,
    policies: Mapping[str, Policy],
    config: Config,
    parts: Mapping[str, Any],
) -> Player | None:
    """Whom `policies` face, given the `parts` of their `TrainState`.

    None means the opponent of their training, if any. A pool changes, so `random` takes its place.
    """
    saved = parts.get("opponents", {})
    if opponent is None:
        own = "random" if config.opponent == "pool" else config.opponent
        return load_opponent(own, config, saved) if own else None
    if opponent != "pool":
        return load_opponent(opponent, config, {})
    if not saved.get("roster"):
        raise UsageError("No pool is stored with this policy. Train it with `opponent=pool`.")
    pool = Pool(policies, config.replace(host_actor=False))
    pool.restore(saved["roster"])
    return pool


def _digest(models: Iterable[Path]) -> str:
    """The index of a model's variables has a checksum of each."""
    paths = [x / name for x in models for name in ("saved_model.pb", "variables/variables.index")]
    with files.reading("the opponent"):
        return hashlib.sha256(b"".join(x.read_bytes() for x in paths if x.exists())).hexdigest()
