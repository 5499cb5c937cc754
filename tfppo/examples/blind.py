"""A wrapper that makes CartPole a memory task."""

import gymnasium
import numpy as np


def hide_velocities(env: gymnasium.Env) -> gymnasium.Env:
    """Leaves the cart's position and the pole's angle."""
    space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[::2], space)
