"""A job shop: whenever several jobs wait for a free machine, an action picks the one to start."""

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

Observation = dict[str, np.ndarray]


class JobShop(gymnasium.Env):
    """Each job visits every machine once, in an order of its own, for 1 to 99 units of time.

    Instances are random, unless `reset` gets the options `durations` and `routes`, each
    [jobs, machines]. A step costs what it adds to a lower bound on the makespan: the latest that
    any job or machine would finish if it never had to wait. `info` has that bound as `makespan`,
    which at the end it is.
    """

    def __init__(self, jobs: int = 10, machines: int = 10) -> None:
        self.shape = jobs, machines
        self.observation_space = spaces.Dict(
            jobs=spaces.Sequence(spaces.Box(-np.inf, np.inf, (8,)), stack=True),
            shop=spaces.Box(-np.inf, np.inf, (5,)),
        )
        self.action_space = spaces.Discrete(jobs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, ArrayLike] | None = None
    ) -> tuple[Observation, dict[str, float]]:
        super().reset(seed=seed)
        instance = options or {
            "durations": self.np_random.integers(1, 100, self.shape),
            "routes": self.np_random.random(self.shape).argsort(),
        }
        durations, routes = np.array(instance["durations"], float), np.array(instance["routes"])
        jobs, machines = routes.shape
        # A finished job is at one more machine, which is never free.
        self.durations = np.pad(durations, [(0, 0), (0, 1)])
        self.routes = np.pad(routes, [(0, 0), (0, 1)], constant_values=machines)
        self.unit, self.stage, self.machine = durations.mean(), np.zeros(jobs, int), routes[:, 0]
        self.job_free, self.machine_free = np.zeros(jobs), np.append(np.zeros(machines), np.inf)
        self.job_work = durations.sum(axis=1)
        self.machine_work = np.bincount(routes.ravel(), durations.ravel(), machines + 1)
        self._advance()
        return self._observe(), {"makespan": self.bound}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, float]]:
        before = self.bound
        self._start(self.queue[action])
        self._advance()
        observation, done = self._observe(), not len(self.queue)
        return observation, (before - self.bound) / self.unit, done, False, {"makespan": self.bound}

    def _start(self, job: int) -> None:
        machine, duration = self.machine[job], self.durations[job, self.stage[job]]
        self.job_free[job] = self.machine_free[machine] = self.now + duration
        self.job_work[job] -= duration
        self.machine_work[machine] -= duration
        self.stage[job] += 1
        self.machine[job] = self.routes[job, self.stage[job]]

    def _advance(self) -> None:
        """Runs the shop until a free machine has several jobs in its `queue`, or to the end."""
        while True:
            starts = np.maximum(self.job_free, self.machine_free[self.machine])
            first = starts.argmin()
            if starts[first] == np.inf:
                self.queue = np.zeros(0, int)
                return
            self.now = starts[first]
            self.queue = np.flatnonzero(
                (starts == self.now) & (self.machine == self.machine[first])
            )
            if len(self.queue) > 1 or not self.stage.any():
                return
            self._start(first)

    def _observe(self) -> Observation:
        jobs, now, unit = self.queue, self.now, self.unit
        job_ends = np.maximum(self.job_free, now) + self.job_work
        machine_ends = np.maximum(self.machine_free[:-1], now) + self.machine_work[:-1]
        self.bound = float(max(job_ends.max(), machine_ends.max()))
        left, stage = self.bound - now, self.stage[jobs]
        duration, following = self.durations[jobs, stage], self.routes[jobs, stage + 1]
        # The work that each machine has in hand or in its queue.
        waiting = self.durations[np.arange(len(self.stage)), self.stage]
        backlog = np.bincount(self.machine, waiting, len(self.machine_free))
        backlog[:-1] += np.maximum(self.machine_free[:-1] - now, 0)
        features = [
            duration / unit,
            self.durations[jobs, stage + 1] / unit,
            self.job_work[jobs] / left,
            (self.job_work[jobs] - self.job_work[jobs].max(initial=0)) / unit,
            np.tanh((self.bound - job_ends[jobs]) / unit / 4),
            1 - stage / len(machine_ends),
            backlog[following] / unit,
            self.machine_work[following] / left,
        ]
        shop = [
            left / self.bound,
            (job_ends.max() - now) / left,
            (job_ends.mean() - now) / left,
            (machine_ends.max() - now) / left,
            (machine_ends.mean() - now) / left,
        ]
        return {"jobs": np.array(features, np.float32).T, "shop": np.array(shop, np.float32)}
