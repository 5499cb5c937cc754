"""A scripted controller to take demonstrations from."""

from types import SimpleNamespace

import numpy as np

_DISCRETE = SimpleNamespace(unwrapped=SimpleNamespace(continuous=False))


def controller(observation: np.ndarray, mask: None, rng: np.random.Generator) -> int:
    """Gymnasium's own controller for LunarLander-v3, as a function that tfppo-eval can play."""
    from gymnasium.envs.box2d.lunar_lander import heuristic  # It needs the box2d extra.

    return heuristic(_DISCRETE, observation)
