"""Who can play in an evaluation: live policies, checkpoints, SavedModels, or chance."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfppo.config import Config
from tfppo.data.actor import Actor
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError
from tfppo.models.policy import Policy
from tfppo.runs import checkpoints, export, policies
from tfppo.runs.serving import ServedActor


@dataclasses.dataclass
class Side:
    """One actor per policy name, and the settings that they were trained with."""

    actors: dict[str, Any]
    config: Config

    @classmethod
    def of(cls, live: Mapping[str, Policy], config: Config) -> "Side":
        seeds = config.seeds("acting")
        return cls({name: Actor(each, config, None, seeds) for name, each in live.items()}, config)

    @classmethod
    def load(cls, path: str | Path) -> "Side":
        """From a run, a checkpoint file or exports."""
        path = Path(path).expanduser()
        if path.is_dir() and not checkpoints.listed(path) and (models := export.find(path)):
            loaded = [export.load(model) for model in models]
            return cls(
                {name: ServedActor(model, spec) for name, spec, _, model in loaded}, loaded[0][2]
            )
        state = checkpoints.read(path)
        config = checkpoints.config_of(state)
        return cls.of(policies.rebuild(state, config), config)

    def actor(self, name: str, spec: Spec, seeds: np.random.SeedSequence) -> Any:
        """The actor for the policy called `name`, up to date and newly seeded."""
        actor = self.actors.get(name) or (
            len(self.actors) == 1 and next(iter(self.actors.values()))
        )
        if not actor:
            raise UsageError(f"There is no policy for {name}, only for {', '.join(self.actors)}.")
        if reason := spec.difference(actor.spec, actor_only=True):
            raise UsageError(f"The policy does not fit this environment: {reason}.")
        actor.rng = np.random.default_rng(seeds)
        actor.refresh()
        return actor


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
            shape, bounded = (
                (len(mask), actions.size),
                np.isfinite(actions.low) & np.isfinite(actions.high),
            )
            within = self.rng.uniform(*np.where(bounded, [actions.low, actions.high], 0), shape)
            sample["continuous"] = np.where(bounded, within, self.rng.normal(size=shape))
        return sample, []
