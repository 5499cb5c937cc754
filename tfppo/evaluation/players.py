"""Who can play in an evaluation: live policies, checkpoints, SavedModels, or chance."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.checkpoint import store as checkpoints
from tfppo.checkpoint import weights as policies
from tfppo.config import Config
from tfppo.config.values import PYTHON_OBJECT
from tfppo.envs.spec import Spec
from tfppo.errors import EnvError, UsageError
from tfppo.export import saved_model as export
from tfppo.export.signatures import numbered
from tfppo.networks.policy import Policy
from tfppo.rollouts.actor import Actor


@dataclasses.dataclass
class Contestant:
    """One actor per policy name, and the settings that they were trained with."""

    actors: dict[str, Any]
    config: Config

    @classmethod
    def of(cls, live: Mapping[str, Policy], config: Config) -> "Contestant":
        seeds = config.seeds("acting")
        return cls({name: Actor(each, config, None, seeds) for name, each in live.items()}, config)

    @classmethod
    def load(cls, path: str | Path) -> "Contestant":
        """From a run, a checkpoint file or exports."""
        path = Path(path).expanduser()
        path = path.parent if path.name == "saved_model.pb" else path
        models = export.find(path) if path.is_dir() else []
        if models and not checkpoints.listed(path):
            return cls._served(models)
        state = checkpoints.read(path)
        config = checkpoints.config_of(state)
        if config.network == PYTHON_OBJECT and (models := export.find(path / "export")):
            warnings.warn(
                f"The network of {path} was made in Python, so its newest export plays.",
                stacklevel=2,
            )
            return cls._served(models)
        return cls.of(policies.rebuild(state, config), config)

    @classmethod
    def _served(cls, models: list[Path]) -> "Contestant":
        loaded = [export.load(model) for model in models]
        actors = {name: ServedActor(model, spec) for name, spec, _, model in loaded}
        if len(actors) < len(loaded):
            raise UsageError(f"Name one of these models: {', '.join(map(str, models))}.")
        return cls(actors, loaded[0][2])

    def actor(self, name: str, spec: Spec, seeds: np.random.SeedSequence) -> Any:
        """The actor for the policy called `name`, up to date and newly seeded."""
        if name not in self.actors and len(self.actors) > 1:
            raise UsageError(f"There is no policy for {name}, only for {', '.join(self.actors)}.")
        actor = self.actors.get(name) or next(iter(self.actors.values()))
        if reason := spec.difference(actor.spec, actor_only=True):
            raise UsageError(f"The policy does not fit this environment: {reason}.")
        actor.rng = np.random.default_rng(seeds)
        actor.refresh()
        return actor


class ServedActor:
    """Plays through the signatures of a loaded SavedModel."""

    def __init__(self, model: Any, spec: Spec) -> None:
        self._model, self.spec, self.rng = model, spec, np.random.default_rng()
        inputs = model.signatures["serving_default"].structured_input_signature[1]
        self.state_sizes = [state.shape[1] for state in numbered(inputs, "state")]

    def refresh(self) -> None:
        """Its weights never change."""

    def stray_task(self, observation: Any, rows: Any) -> None:
        """The model checks expert ids itself."""

    def decide(self, observation: Any, mask: np.ndarray, state: Any, deterministic: bool) -> Any:
        feed = {name: observation[name] for name in self.spec.actor_inputs}
        feed |= {f"state_{i}": values for i, values in enumerate(state)}
        if self.spec.mask_size:
            feed["action_mask"] = mask
        if not deterministic:
            feed["seed"] = self.rng.integers(2**31, size=(len(mask), 2), dtype=np.int32)
        signature = self._model.signatures["serving_default" if deterministic else "sample"]
        try:
            outputs = signature(**{name: tf.constant(values) for name, values in feed.items()})
        except tf.errors.InvalidArgumentError as error:
            if "expert_id_in_range" not in error.message:
                raise
            raise EnvError("The environment gave an expert id that is out of range.") from None
        outputs = {name: tensor.numpy() for name, tensor in outputs.items()}
        return self.spec.actions.encode(outputs), numbered(outputs, "next_state")


class RandomActor:
    """Chooses evenly among the legal actions, and within the bounds of controls."""

    state_sizes = ()

    def __init__(self, spec: Spec, seeds: np.random.SeedSequence) -> None:
        self.spec, self.rng = spec, np.random.default_rng(seeds)

    def stray_task(self, observation: Any, rows: Any) -> None:
        """It has no experts."""

    def decide(self, observation: Any, mask: np.ndarray, state: Any, deterministic: bool) -> Any:
        actions, sample = self.spec.actions, {}
        if actions.heads:
            legal = self.spec.legal(mask)
            sample["discrete"] = (legal * (1 + self.rng.random(legal.shape))).argmax(-1)
        if actions.size:
            shape = (len(mask), actions.size)
            bounded = np.isfinite(actions.low) & np.isfinite(actions.high)
            low, high = np.where(bounded, [actions.low, actions.high], 0)
            within = self.rng.uniform(low, high, shape)
            sample["continuous"] = np.where(bounded, within, self.rng.normal(size=shape))
        return sample, []
