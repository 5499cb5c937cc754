"""Loads policies without an environment or a learner: from a run, a checkpoint or an export."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfppo.checkpoint import store, weights
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.config.safe_mode import vet_code
from tfppo.config.settings import POLICY_CODE
from tfppo.config.shareable import LEFT_OUT, shareable
from tfppo.errors import UsageError
from tfppo.evaluation.players import ExportActor, TrainedPlayer
from tfppo.export import saved_model
from tfppo.networks.policy import Policy
from tfppo.parts import Parts


def locate(path: Path, replaced: Collection[str] = ()) -> TrainState | list[Path]:
    """The checkpoint at `path`, or else the newest export of each policy there.

    A run's exports also stand in for a network that has no name, unless that is `replaced`.
    """
    path = path.parent if path.name == "saved_model.pb" else path
    if path.is_dir() and not store.listed(path) and (models := saved_model.find(path)):
        return models
    state = store.read(path)
    nameless = {name for name in POLICY_CODE if state.settings.get(name) == PYTHON_OBJECT}
    if not (nameless - {*replaced} and (models := saved_model.find(path / "export"))):
        return state
    stored = [part for each in state.policies.values() for part in each["weights"].items()]
    arrays = [array for name, part in stored if not name.startswith("losses/") for array in part]
    if not saved_model.have_weights(models, arrays):
        raise UsageError(
            f"The {min(nameless)} of {path} was made in Python, and the run has trained on since "
            f"its last export. Give `{min(nameless)}` as module:callable, or name {models[0]}."
        )
    return models


def build_policies(
    state: TrainState, config: Config, origin: object, trusted: Config, parts: Parts | None = None
) -> dict[str, Policy]:
    """The policies of `state`. The code in `config` is vetted, unless `trusted` names it too."""
    _vet(config, origin, trusted)
    policies = (parts or Parts()).policies(state.specs, config)
    weights.load(policies, state, origin)
    return policies


def vet_copies(parts: Mapping[str, Any], origin: object, trusted: Config) -> None:
    """Vets the references and opponents that the checkpoint at `origin` has among its `parts`."""
    for source in filter(None, (part.get("source") for part in parts.values())):
        _vet(TrainState.from_data(source).config, origin, trusted)


def _vet(config: Config, origin: object, trusted: Config) -> None:
    unknown = [name for name in POLICY_CODE if getattr(config, name) != getattr(trusted, name)]
    vet_code(config, unknown, origin, trusted.safe_mode)


def read_policies(path: Path, state: TrainState, asked: Config) -> tuple[dict[str, Policy], Config]:
    """The policies of the `state` from `path`. Code that was `asked` for replaces its own."""
    given = {name: getattr(asked, name) for name in POLICY_CODE if name in asked.given}
    config = state.config.replace(**given, safe_mode=asked.safe_mode)
    return build_policies(state, config, path, asked), config


def load_exports(models: Sequence[Path], safe_mode: bool | None) -> TrainedPlayer:
    """The player of one export for each policy."""
    exports = [saved_model.load(model, safe_mode) for model in models]
    actors = {each.name: ExportActor(each.model, each.spec) for each in exports}
    if len(actors) < len(exports):
        raise UsageError(f"Name one of these models: {', '.join(map(str, models))}.")
    return TrainedPlayer(actors, _completed(exports[0].config, models[0]))


def _completed(config: Config, model: Path) -> Config:
    """An export's settings. What it left out comes from the run that it lies in, if it does."""
    text = {name: x for name, x in config.as_text().items() if LEFT_OUT in x}
    for run in (x.parent for x in model.resolve().parents[:2] if x.name == "export"):
        if text and store.listed(run):
            settings = store.read(run).settings
            whole = {name: settings.get(name, "") for name in text}
            if config.replace(**shareable(whole).settings) == config:
                return config.replace(**whole)
    return config
