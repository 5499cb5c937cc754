"""Who the learner plays: one fixed opponent, or a pool of its own past versions."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from tfppo.aliases import StoredDict
from tfppo.backend.programs import Execution
from tfppo.config import Config
from tfppo.envs.spec import Spec
from tfppo.evaluation.players import Player
from tfppo.networks.policy import Policy
from tfppo.networks.weights_copy import WeightsCopy
from tfppo.opponents.lineup import Lineup
from tfppo.rollouts.actor import Actor, PolicyActor

#: A game as the index of the opponent, and the learner's score: 1, 0.5 or 0.
Result = Sequence[float]

#: The first rating, and the most that one game changes it by.
_ELO, _ELO_STEP = 1200.0, 2.0
#: How far one game moves the learner's mean score against an opponent.
_SCORE_STEP = 0.02
#: The weight of an opponent that never wins or draws. That of an equal one is 0.25 more.
_LEAST_WEIGHT = 0.05
#: A past version plays a few copies of the game, so it acts on this many rows at a time.
_ROWS = 8


class Roster(Protocol):
    """The opponents of a run, by index."""

    def actors(self, name: str, spec: Spec) -> Sequence[Actor]:
        """One for each opponent, in the place of the policy called `name`. The list may grow."""

    def draw(self, rng: np.random.Generator) -> int:
        """The opponent for a new game."""

    def record(self, results: Sequence[Result], updates: int) -> dict[str, float]:
        """Takes the games of all workers after an update, and returns anything to log."""

    def state(self) -> StoredDict: ...

    def restore(self, state: StoredDict) -> None: ...


@dataclasses.dataclass
class Fixed:
    """The `Roster` of a single opponent."""

    opponent: Player

    def actors(self, name: str, spec: Spec) -> Sequence[Actor]:
        return [self.opponent.actor(name, spec, np.random.SeedSequence(0))]

    def draw(self, rng: np.random.Generator) -> int:
        return 0

    def record(self, results: Sequence[Result], updates: int) -> dict[str, float]:
        return {}

    def state(self) -> StoredDict:
        return {}

    def restore(self, state: StoredDict) -> None:
        """It never changes."""


@dataclasses.dataclass
class _Version:
    weights: dict[str, WeightsCopy]
    #: The learner's rating when it was copied, and the learner's recent mean score against it.
    elo: float = _ELO
    score: float = 0.5


class Pool:
    """The `Roster` of past versions. Those that the learner scores least against play most.

    When it is full, a new version replaces the one that is beaten most. The first stays, since it
    makes the moves that later ones have given up. As a `Player`, it gives each copy of the
    game another version.
    """

    def __init__(self, policies: Mapping[str, Policy], config: Config) -> None:
        self._policies, self._execution = policies, config.select(Execution)
        self._size, self._interval = config.pool_size, config.pool_interval
        self._versions: list[_Version] = []
        self._actors: dict[str, list[Actor]] = collections.defaultdict(list)
        self._elo, self._started = _ELO, False
        self._grow()

    def actors(self, name: str, spec: Spec) -> Sequence[Actor]:
        return self._actors[name]

    def actor(self, name: str, spec: Spec, seeds: np.random.SeedSequence) -> Actor:
        rng = np.random.default_rng(seeds)
        return Lineup(self._actors[name], rng.permutation(len(self._versions)), spec, rng)

    def draw(self, rng: np.random.Generator) -> int:
        if not self._started:  # The policy may have been loaded or cloned since it was made.
            self._replace(0)
            self._started = True
        weights = np.cumsum([(1 - each.score) ** 2 + _LEAST_WEIGHT for each in self._versions])
        return int(np.searchsorted(weights, rng.random() * weights[-1]))

    def record(self, results: Sequence[Result], updates: int) -> dict[str, float]:
        for index, score in results:
            version = self._versions[int(index)]
            expected = 1 / (1 + 10 ** ((version.elo - self._elo) / 400))
            self._elo += _ELO_STEP * (score - expected)
            version.score += _SCORE_STEP * (score - version.score)
        if updates % self._interval == 0:
            if len(self._versions) < self._size:
                self._grow()
                self._replace(-1)
            else:  # Games under way against the old version go on against the new one.
                scores = [each.score for each in self._versions[1:]]
                self._replace(1 + int(np.argmax(scores)) if scores else 0)
        return {"elo": self._elo, "pool_size": len(self._versions)}

    def state(self) -> StoredDict:
        versions = [
            vars(each) | {"weights": {name: x.state() for name, x in each.weights.items()}}
            for each in self._versions
        ]
        return {"elo": self._elo, "versions": versions} if self._started else {}

    def restore(self, state: StoredDict) -> None:
        self._elo, self._started = state.get("elo", _ELO), bool(state)
        for index, saved in enumerate(state.get("versions", ())):
            if index == len(self._versions):
                self._grow()
            version = self._versions[index]
            version.elo, version.score = saved["elo"], saved["score"]
            for name, weights in version.weights.items():
                weights.restore(saved["weights"][name])
                self._actors[name][index].refresh()

    def _grow(self) -> None:
        self._versions.append(_Version({k: WeightsCopy(x) for k, x in self._policies.items()}))
        for name, weights in self._versions[-1].weights.items():
            policy, seeds = self._policies[name], np.random.SeedSequence(0)
            self._actors[name].append(
                PolicyActor(policy, self._execution, seeds, None, _ROWS, weights)
            )

    def _replace(self, index: int) -> None:
        version = self._versions[index]
        version.elo, version.score = self._elo, 0.5
        for name, weights in version.weights.items():
            weights.catch_up()
            self._actors[name][index].refresh()
