"""Loads policies without an environment or a learner: from a run, a checkpoint or an export."""

import inspect
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeAlias

from tfppo.aliases import StoredDict
from tfppo.checkpoint import store, weights
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config, stored
from tfppo.config.imports import PYTHON_OBJECT, label, load
from tfppo.config.settings import POLICY_CODE
from tfppo.errors import UsageError
from tfppo.evaluation.players import Contestant, Scripted, ServedActor, Strategy, Trained
from tfppo.export import saved_model
from tfppo.networks.policy import Policy
from tfppo.opponents.roster import Pool
from tfppo.training.parts import Parts

#: `random`, a `module:callable`, the path of a saved policy, or a function.
OpponentLike: TypeAlias = str | Path | Strategy


def rebuild(state: TrainState, config: Config, parts: Parts) -> dict[str, Policy]:
    policies = parts.policies(state.specs, config)
    weights.load(policies, state, "the checkpoint")
    return policies


def read_policies(path: Path, state: TrainState, asked: Config) -> tuple[dict[str, Policy], Config]:
    """The policies of the `state` from `path`. Code that was `asked` for replaces its own."""
    given = {name: getattr(asked, name) for name in POLICY_CODE if name in asked.given}
    config = state.config.replace(**given)
    stored.vet_code(config, set(POLICY_CODE) - given.keys(), path, asked.safe_mode)
    return rebuild(state, config, Parts()), config


def load_trained(path: str | Path, asked: Config) -> Trained:
    """From a run, a checkpoint file or exports."""
    path = Path(path).expanduser()
    path = path.parent if path.name == "saved_model.pb" else path
    models = saved_model.find(path) if path.is_dir() else []
    if models and not store.listed(path):
        return _served(models, asked.safe_mode)
    state = store.read(path)
    nameless = [
        k for k in POLICY_CODE if state.settings.get(k) == PYTHON_OBJECT and k not in asked.given
    ]
    if nameless and (models := saved_model.find(path / "export")):
        problem = f"The {nameless[0]} of {path} was made in Python"
        warnings.warn(f"{problem}, so its newest export plays.", stacklevel=2)
        return _served(models, asked.safe_mode)
    return Trained.of(*read_policies(path, state, asked))


def load_opponent(opponent: OpponentLike, asked: Config) -> Contestant:
    if callable(opponent):
        return _scripted(opponent)
    if opponent == "random":
        return Scripted()
    if Path(opponent).expanduser().exists():
        return load_trained(opponent, asked)
    if ":" in str(opponent):
        return _scripted(load(str(opponent), "opponent"))
    raise UsageError(
        f"--opponent={opponent} is neither random nor pool nor a module:callable nor a path that "
        "exists."
    )


def _scripted(strategy: Strategy) -> Scripted:
    try:
        inspect.signature(strategy).bind(None, None, None)
    except TypeError:
        raise UsageError(f"{label(strategy)} must take (observation, action_mask, rng).") from None
    return Scripted(strategy)


def load_pool(policies: Mapping[str, Policy], config: Config, parts: StoredDict) -> Pool:
    """The past versions among the `parts` of a `TrainState`."""
    if not (saved := parts.get("opponents", {}).get("roster")):
        raise UsageError("This policy has no pool: it was not trained with --opponent=pool.")
    pool = Pool(policies, config.replace(host_actor=False))
    pool.restore(saved)
    return pool


def _served(models: Collection[Path], safe_mode: bool) -> Trained:
    exports = [saved_model.load(model, safe_mode) for model in models]
    actors = {each.name: ServedActor(each.model, each.spec) for each in exports}
    if len(actors) < len(exports):
        raise UsageError(f"Name one of these models: {', '.join(map(str, models))}.")
    return Trained(actors, exports[0].config)
