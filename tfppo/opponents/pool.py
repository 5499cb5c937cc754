"""A pool of a policy's past versions to play against, with Elo ratings."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from tfppo.backend.programs import Execution
from tfppo.config import Config
from tfppo.envs.spec import Spec
from tfppo.networks.policy import Policy
from tfppo.networks.weights_copy import WeightsCopy
from tfppo.opponents.seats import ActorPerCopy
from tfppo.rollouts.actor import Actor, PolicyActor

#: The first rating, and the most that one game changes it by.
_ELO, _ELO_STEP = 1200.0, 2.0
#: How far one game moves the learner's mean score against an opponent.
_SCORE_STEP = 0.02
#: The weight of an opponent that never wins or draws. That of an equal one is 0.25 more.
_LEAST_WEIGHT = 0.05
#: A past version plays a few copies of the game, so it acts on this many rows at a time.
_ROWS = 8


@dataclasses.dataclass
class _Version:
    weights: dict[str, WeightsCopy]
    #: The learner's rating when it was copied, and the learner's recent mean score against it.
    elo: float = _ELO
    score: float = 0.5
    #: It has left the pool, and only finishes its games. Then its slot is used again.
    retired: bool = False


class Pool:
    """Past versions of `policies`. Those that the learner scores least against play most.

    When it is full, a new version replaces the one that is beaten most. The first stays, since it
    makes the moves that later ones have given up.
    """

    def __init__(self, policies: Mapping[str, Policy], config: Config) -> None:
        self._policies, self._execution = policies, config.select(Execution)
        self._size, self._interval = config.pool_size, config.pool_interval
        self._versions: list[_Version] = []
        #: By policy name, an actor for each slot.
        self.actors: dict[str, list[Actor]] = {name: [] for name in policies}
        self._elo, self._started = _ELO, False
        self._add_slot()

    def actor(self, name: str, spec: Spec, seeds: np.random.SeedSequence) -> Actor:
        """As a `Player` in an evaluation, it gives each copy of the game another version."""
        rng = np.random.default_rng(seeds)
        return ActorPerCopy(self.actors[name], rng.permutation(self._members()), spec, rng)

    def draw(self, rng: np.random.Generator) -> int:
        """The slot of the opponent for a new game."""
        if not self._started:  # The policy may have been loaded or cloned since it was made.
            self._copy_learner(0)
            self._started = True
        members = self._members()
        weights = np.cumsum([(1 - self._versions[i].score) ** 2 + _LEAST_WEIGHT for i in members])
        return members[np.searchsorted(weights, rng.random() * weights[-1])]

    def record(
        self, results: Iterable[tuple[int, float]], playing: Collection[int], updates: int
    ) -> dict[str, float]:
        """Rates finished games, adds a version if one is due, and returns statistics to log.

        A result is the opponent's slot and the learner's score. Slots in `playing` are in mid-game.
        """
        for slot, score in results:
            version = self._versions[slot]
            expected = 1 / (1 + 10 ** ((version.elo - self._elo) / 400))
            self._elo += _ELO_STEP * (score - expected)
            version.score += _SCORE_STEP * (score - version.score)
        if updates % self._interval == 0:
            members = [self._versions[slot] for slot in self._members()]
            if len(members) >= self._size:
                max(members[1:] or members, key=lambda each: each.score).retired = True
            free = [i for i, x in enumerate(self._versions) if x.retired and i not in playing]
            self._copy_learner(free[0] if free else self._add_slot())
        return {"elo": self._elo, "pool_size": len(self._members())}

    def state(self) -> dict[str, Any]:
        versions = [
            vars(each) | {"weights": {name: x.state() for name, x in each.weights.items()}}
            for each in self._versions
        ]
        return {"elo": self._elo, "versions": versions} if self._started else {}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._elo, self._started = state.get("elo", _ELO), bool(state)
        for slot, saved in enumerate(state.get("versions", ())):
            if slot == len(self._versions):
                self._add_slot()
            copies = self._versions[slot].weights
            self._versions[slot] = _Version(**saved | {"weights": copies})
            for name, weights in copies.items():
                weights.restore(saved["weights"][name])
                self.actors[name][slot].refresh()

    def _members(self) -> list[int]:
        return [slot for slot, version in enumerate(self._versions) if not version.retired]

    def _add_slot(self) -> int:
        self._versions.append(_Version({k: WeightsCopy(x) for k, x in self._policies.items()}))
        for name, weights in self._versions[-1].weights.items():
            policy, seeds = self._policies[name], np.random.SeedSequence(0)
            actor = PolicyActor(
                policy, self._execution, seeds, microbatch=lambda: _ROWS, weights=weights
            )
            self.actors[name].append(actor)
        return len(self._versions) - 1

    def _copy_learner(self, slot: int) -> None:
        self._versions[slot] = _Version(self._versions[slot].weights, self._elo)
        for name, weights in self._versions[slot].weights.items():
            weights.catch_up()
            self.actors[name][slot].refresh()
