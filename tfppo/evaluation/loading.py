"""Loads policies without an environment or a learner: from a run, a checkpoint or an export."""

import warnings
from collections.abc import Collection
from pathlib import Path

from tfppo.checkpoint import store, weights
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config, stored
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.config.settings import POLICY_CODE
from tfppo.errors import UsageError
from tfppo.evaluation.players import ServedActor, TrainedPlayer
from tfppo.export import saved_model
from tfppo.networks.policy import Policy
from tfppo.parts import Parts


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


def load_trained(path: str | Path, asked: Config) -> TrainedPlayer:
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
    return TrainedPlayer.of(*read_policies(path, state, asked))


def _served(models: Collection[Path], safe_mode: bool) -> TrainedPlayer:
    exports = [saved_model.load(model, safe_mode) for model in models]
    actors = {each.name: ServedActor(each.model, each.spec) for each in exports}
    if len(actors) < len(exports):
        raise UsageError(f"Name one of these models: {', '.join(map(str, models))}.")
    return TrainedPlayer(actors, exports[0].config)
