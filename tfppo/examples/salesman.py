"""The travelling salesman: a set that shrinks, and an action that points at one of its items."""

import gymnasium
import numpy as np
from gymnasium import spaces

Observation = dict[str, np.ndarray]


class Salesman(gymnasium.Env):
    """Random cities in the unit square. An action picks the next, and the return is minus the tour.

    The observation shows the unvisited cities as seen from the current one, turned so that their
    centre lies ahead and home on the left, in units of their mean distance.
    """

    def __init__(self, cities: int = 20) -> None:
        self.cities = cities
        self.observation_space = spaces.Dict(
            cities=spaces.Sequence(spaces.Box(-np.inf, np.inf, (7,)), stack=True),
            tour=spaces.Box(-np.inf, np.inf, (4,)),
        )
        self.action_space = spaces.Discrete(cities - 1)

    def reset(
        self, *, seed: int | None = None, options: object = None
    ) -> tuple[Observation, dict[str, object]]:
        super().reset(seed=seed)
        points = self.np_random.random((self.cities, 2)) @ [1, 1j]
        self.home, self.here, self.unvisited = points[0], points[0], points[1:]
        return self._observe(), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, object]]:
        distance = abs(self.unvisited[action] - self.here)
        self.here, self.unvisited = self.unvisited[action], np.delete(self.unvisited, action)
        if done := len(self.unvisited) == 1:  # There is nothing left to choose.
            distance += abs(self.unvisited[0] - self.here) + abs(self.home - self.unvisited[0])
        return self._observe(), -float(distance), done, False, {}

    def _observe(self) -> Observation:
        points, count = self.unvisited - self.here, len(self.unvisited)
        centre, unit = points.sum() / count, abs(points).sum() / count
        turn = abs(centre) / centre / unit
        points, home = points * turn, (self.home - self.here) * turn
        if home.imag < 0:
            points, home = points.conj(), home.conj()
        distance, apart = abs(points), abs(points[:, None] - points)
        np.fill_diagonal(apart, abs(points - home))
        cities = [
            points.real,
            points.imag,
            distance,
            distance.min() / distance,
            abs(points - home),
            abs(points - centre * turn),
            apart.min(axis=1),  # To the nearest place to go on to.
        ]
        tour = [home.real * unit, home.imag * unit, unit, unit * count**0.5]
        return {"cities": np.array(cities, np.float32).T, "tour": np.array(tour, np.float32)}
