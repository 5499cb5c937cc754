"""Shows a collector one seat of each game, and plays the other seats itself."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfppo.backend.programs import Arrays
from tfppo.envs.episodes import Episode
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import CopyError, TimeStep
from tfppo.envs.vec_env import VecEnv
from tfppo.evaluation.episodes import lead, seats_of
from tfppo.rollouts.actor import WANTED, Actor, Player


@dataclasses.dataclass(frozen=True)
class Game(Episode):
    """An episode whose `reward` is the learner's own."""

    opponent: int = 0
    #: 1 for a win, 0.5 for a draw and 0 for a loss.
    score: float = 0.5


class ActorPerCopy:
    """An `Actor` that lets `actors[choice[i]]` play copy i of the game. All draw from its `rng`."""

    def __init__(
        self, actors: Sequence[Actor], choice: np.ndarray, spec: Spec, rng: np.random.Generator
    ) -> None:
        self._actors, self._choice, self.spec, self.rng = actors, choice, spec, rng
        self.state_sizes = actors[0].state_sizes

    def refresh(self) -> None:
        """Whoever changes an actor's weights refreshes it."""

    def decide(self, inputs: Mapping[str, np.ndarray], deterministic: bool) -> Arrays:
        wanted, leaves = inputs[WANTED], self.spec.actions.leaves
        chosen = np.resize(self._choice.repeat(len(self.spec.agents)), len(wanted))
        outputs = {x.name: np.zeros((len(wanted), *x.shape), x.space.dtype) for x in leaves}
        for i in range(len(self.state_sizes)):
            outputs[f"next_state_{i}"] = inputs[f"state_{i}"].copy()
        for index in np.unique(chosen[wanted]):
            actor, rows = self._actors[index], np.flatnonzero(wanted & (chosen == index))
            actor.rng = self.rng
            decided = actor.decide({name: x[rows] for name, x in inputs.items()}, deterministic)
            for name, values in outputs.items():
                values[rows] = decided[name]
        return outputs


class SeatedEnvs:
    """Stands in for `envs`, with one lane per copy: the learner's seat, a new one each game.

    `actors` has the opponents by policy name, and `draw` gives the index of one for a new game.
    """

    def __init__(
        self,
        envs: VecEnv,
        actors: Mapping[str, Sequence[Actor]],
        draw: Callable[[np.random.Generator], int],
        seeds: np.random.SeedSequence,
    ) -> None:
        self._envs, self._draw, self._rng = envs, draw, np.random.default_rng(seeds)
        self._names = seats_of(envs)
        #: By copy: the index of the learner's seat, and that of its opponent.
        self._seat = np.arange(envs.num_env) % len(self._names)
        self.opponents = np.zeros(envs.num_env, np.int64)
        self.time_steps = {k: _SeatView(x, self._names) for k, x in envs.time_steps.items()}
        self._players = [
            Player(ActorPerCopy(actors[name], self.opponents, x.spec, self._rng), x)
            for name, x in envs.time_steps.items()
        ]

    def __getattr__(self, name: str) -> object:
        return getattr(self._envs, name)

    def reset(self) -> None:
        self._envs.reset()
        for copy in range(self._envs.num_env):
            self._begin(copy)
        self._show()

    def step(self, running: np.ndarray | None = None, wait: bool = True) -> list[Episode]:
        """It always waits for every copy, since the opponents share one stream of noise."""
        for view, player in zip(self.time_steps.values(), self._players, strict=True):
            view.hand_in_actions()
            player.play(view.others)
        episodes = self._envs.step(running)
        for view, player in zip(self.time_steps.values(), self._players, strict=True):
            view.read_outcome()
            player.keep_only(self._envs.stepped)
        games: list[Episode] = [self._finish(episode) for episode in episodes]
        for view in self.time_steps.values():
            view.read_decision(self._seat)
        return games

    def state(self) -> dict[str, Any]:
        seats = {
            "rng": self._rng.bit_generator.state,
            "seat": self._seat.copy(),
            "opponent": self.opponents.copy(),
            "memory": [player.state for player in self._players],
        }
        return self._envs.state() | {"seats": seats}

    def restore(self, state: dict[str, Any], replay: bool = True) -> bool:
        seats, restored = state["seats"], self._envs.restore(state, replay)
        self._rng.bit_generator.state = seats["rng"]
        self._seat[:], self.opponents[:] = seats["seat"], seats["opponent"]
        for player, memory in zip(self._players, seats["memory"], strict=True):
            if list(map(np.shape, memory)) == list(map(np.shape, player.state)):  # Or it is new.
                player.state = memory
        self._show()
        return restored

    def _show(self) -> None:
        for view in self.time_steps.values():
            view.signals[:] = 0
            view.read_decision(self._seat)

    def _begin(self, copy: int) -> None:
        self._seat[copy] = (self._seat[copy] + 1) % len(self._names)
        self.opponents[copy] = self._draw(self._rng)

    def _finish(self, episode: Episode) -> Game:
        seat, opponent = self._names[self._seat[episode.env]], int(self.opponents[episode.env])
        own = episode.agent_rewards.get(seat, 0.0)
        self._begin(episode.env)
        score = float(np.sign(lead(episode, seat)) + 1) / 2
        record: dict[str, Any] = vars(episode) | {"reward": own, "agent_rewards": {seat: own}}
        return Game(**record, opponent=opponent, score=score)


class _SeatView(TimeStep):
    """One lane per copy of a policy's `whole` time step. It idles while the seat is another's."""

    def __init__(self, whole: TimeStep, seats: list[str]) -> None:
        agents = whole.spec.agents
        copies = whole.lanes // len(agents)
        super().__init__(dataclasses.replace(whole.spec, agents=agents[:1]), copies)
        self.spec, self._whole, self.rooms = whole.spec, whole, whole.rooms
        self.inputs, self.final = (
            {name: x[:copies].copy() for name, x in arrays.items()}  # With any frames stacked.
            for arrays in (whole.inputs, whole.final)
        )
        self._agent_of_seat = np.array([agents.index(x) if x in agents else -1 for x in seats])
        self._first_lanes = np.arange(copies) * len(agents)
        self._source, self._seated = self._first_lanes, np.zeros(copies, bool)
        #: The lanes of `whole` that are the opponents'.
        self.others = np.ones(whole.lanes, bool)

    def hand_in_actions(self) -> None:
        for name, array in self.action.items():
            self._whole.action[name][self._source] = array

    def read_outcome(self) -> None:
        """What the step brought the seat that was taken before it."""
        whole, source = self._whole, self._source
        self._follow_rooms()
        for name in ("reward", "terminated", "ended"):
            self.signals[name] = whole.signals[name][source] * self._seated
        for ours, theirs in ((self.final, whole.final), (self.extras, whole.extras)):
            for name, array in ours.items():
                array[...] = theirs[name][source]
        for array in self.extras.values():
            array[~self._seated] = 0

    def read_decision(self, seat: np.ndarray) -> None:
        """What is asked of the `seat` in each copy now."""
        whole, agent = self._whole, self._agent_of_seat[seat]
        self._source, self._seated = self._first_lanes + np.maximum(agent, 0), agent >= 0
        self.others[:] = True
        self.others[self._source[self._seated]] = False
        for name in ("acting", "active", "first"):
            self.signals[name] = whole.signals[name][self._source] & self._seated
        self._follow_rooms()
        self.mask[...] = whole.mask[self._source]
        for name, array in self.inputs.items():
            array[...] = whole.inputs[name][self._source]

    def _follow_rooms(self) -> None:
        if self.rooms != self._whole.rooms:
            self.resize(self._whole.rooms)

    def error(self, lane: int | np.integer, problem: str, fix: str = "") -> CopyError:
        return self._whole.error(self._source[lane], problem, fix)
