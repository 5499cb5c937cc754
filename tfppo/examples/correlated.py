"""Exploration that is correlated in time, with exact log-probabilities (Korenkevych et al. 2019).

The mean of each action keeps a share of the noise in the action before it. The wrapper shows the
policy that step, so this is a plain Gaussian of what the policy sees, and PPO needs no correction.
Deterministic actions leave no noise to keep. It needs `scale_actions` and `--raw_inputs=action`.
"""

from collections.abc import Mapping
from copy import deepcopy

import gymnasium
import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from keras.initializers import Orthogonal

from tfppo import UsageError


class ShowLastStep(gymnasium.Wrapper):
    """Adds the observation `before` this one, and the `action` taken there, from −1 to 1.

    A last element of `action` is 1, or 0 where the episode has had no step yet.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        seen, controls = env.observation_space, env.action_space
        if not (isinstance(controls, spaces.Box) and controls.is_bounded()):
            raise UsageError(f"Correlated noise needs actions in a bounded Box, not {controls}.")
        self._low, self._range = controls.low, controls.high - controls.low
        action = spaces.Box(-1, 1, (len(self._low) + 1,))
        self.observation_space = spaces.Dict(now=seen, before=seen, action=action)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self._now, info = self.env.reset(seed=seed, options=options)
        nothing = np.zeros(len(self._low) + 1, np.float32)
        return {"now": self._now, "before": self._now, "action": nothing}, info

    def step(self, action: np.ndarray) -> tuple:
        before = deepcopy(self._now)  # The step may write over it.
        self._now, *outcome = self.env.step(action)
        unit = np.append(2 * (action - self._low) / self._range - 1, 1).astype(np.float32)
        return {"now": self._now, "before": before, "action": unit}, *outcome


class Autoregressive(keras.Layer):
    """Two normalised layers give a mean, to which `share` of the last step's noise is added."""

    def __init__(self, share: float = 0.5, width: int = 128) -> None:
        super().__init__()
        self.share, self.body = share, keras.Sequential()
        for _ in range(2):
            self.body.add(keras.layers.Dense(width, kernel_initializer=Orthogonal(2**0.5)))
            self.body.add(keras.layers.LayerNormalization(center=False, scale=False))
            self.body.add(keras.layers.Activation("silu"))

    def build(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        controls = shapes["observation_action"][-1] - 1
        self.head = keras.layers.Dense(controls, kernel_initializer=Orthogonal(0.01))

    def call(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        features, shown = self.body(inputs["observation_now"]), inputs["observation_action"]
        meant = tf.clip_by_value(self.head(self.body(inputs["observation_before"])), -1, 1)
        noise = shown[:, -1:] * (shown[:, :-1] - meant)
        return {"features": features, "mean": self.head(features) + self.share * noise}
