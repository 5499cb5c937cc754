"""The critic's targets for demonstrations: discounted returns, in the units that PPO trains on."""

import itertools
from collections.abc import Iterable

import numpy as np

from tfppo.imitation.demonstrations import Demonstrations


def running_returns(data: Demonstrations, rewards: np.ndarray, gamma: float) -> np.ndarray:
    """Each row's discounted sum of the rewards so far, by whose deviation rewards are divided."""
    return np.concatenate([_discounted(rewards[rows], gamma, 0.0) for rows in data.episodes])


def targets(data: Demonstrations, rewards: np.ndarray, gamma: float) -> np.ndarray:
    """An episode that was cut short is taken to go on with its latest mean reward."""
    results = []
    for rows in data.episodes:
        beyond = 0.0
        if gamma < 1 and not data.terminated[rows[-1]]:
            horizon = 1 / (1 - gamma)
            beyond = horizon * rewards[rows[-round(horizon) :]].mean()
        results.append(_discounted(rewards[rows[::-1]], gamma, beyond)[::-1])
    return np.concatenate(results)


def _discounted(rewards: Iterable[float], gamma: float, start: float) -> np.ndarray:
    sums = itertools.accumulate(rewards, lambda total, x: x + gamma * total, initial=start)
    return np.fromiter(sums, np.float32)[1:]
