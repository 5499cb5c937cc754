"""Takes a rollout from the environment's units to those trained on, once the user has seen it."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfppo.backend import variables
from tfppo.backend.programs import Execution, Program
from tfppo.config import Config
from tfppo.maths import advantages
from tfppo.networks.inputs.normalizer import CLIP
from tfppo.networks.policy import Policy
from tfppo.rollouts.buffer import ESTIMATES, Buffer
from tfppo.rollouts.novelty import novelty


class RewardScaler:
    """Applies `reward_scale` and the rewards' normaliser to a buffer, and then adds any bonus."""

    def __init__(self, policy: Policy, buffer: Buffer, config: Config) -> None:
        self._buffer, self._normalizer, self._config = buffer, policy.reward_normalizer, config
        self._scales = self._normalizer is not None or config.reward_scale != 1
        self._inputs = policy.spec.actor_inputs
        #: Each lane's discounted return, which runs on into the next rollout.
        self.running_return = tf.Variable(tf.zeros(buffer.lanes), trainable=False)
        self._is_pending = False
        execution = config.select(Execution)
        self._program = Program(
            self._scale,
            eager=execution.eager,
            xla=lambda: execution.uses_xla(lambda: True),
            version=lambda: buffer.version,
        )

    def begin(self) -> None:
        """For a new rollout: shows its values in the environment's units, like its rewards."""
        self._is_pending = True
        if not self._config.environment_units:
            self._apply(np.float32(1), np.zeros(2, bool))
        elif self._scales:
            variables.write(self._buffer.reward_scale, 1)
            unit = self._unit()
            for key in ("value", "next_value"):
                self._buffer.assign(key, variables.read(self._buffer[key]) / unit)

    def finish(self, written: Callable[[], np.ndarray]) -> None:
        """Converts the rollout, once. `written` says which of the `ESTIMATES` are the user's."""
        if self._is_pending and (self._scales or self._config.novelty_bonus):
            self._apply(self._unit(), written())

    def _unit(self) -> np.float32:
        scale = variables.read(self._normalizer.scale.value) if self._normalizer else 1
        return np.float32(self._config.reward_scale * scale or 1)

    def _apply(self, unit: np.float32, written: np.ndarray) -> None:
        self._is_pending = False
        if self._scales:
            self._program(unit, written)
        if weight := self._novelty_weight():
            bonus = novelty(self._inputs, weight, self._buffer)
            self._buffer.assign("reward", self._buffer["reward"] + bonus)

    def _novelty_weight(self) -> float:
        """It fades by the normaliser's count, which comes with the weights of a trained policy."""
        weight, steps = self._config.novelty_bonus, self._config.novelty_steps
        if steps and self._normalizer:
            weight *= max(0.0, 1 - float(variables.read(self._normalizer.sums.value)[0]) / steps)
        return weight

    def _scale(self, unit: tf.Tensor, written: tf.Tensor) -> None:
        buffer, scale = self._buffer, self._config.reward_scale
        reward = scale * buffer["reward"]
        if self._normalizer:
            self._note_returns(reward)
            reward = tf.clip_by_value(reward * self._normalizer.scale.value, -CLIP, CLIP)
            scale *= self._normalizer.scale.value
        buffer.assign("reward", reward)
        buffer.reward_scale.assign(scale)
        for key in ("value", "next_value"):
            buffer.assign(key, unit * buffer[key])
        for i, key in enumerate(ESTIMATES):
            buffer.assign(key, tf.where(written[i], unit, 1.0) * buffer[key])

    def _note_returns(self, reward: tf.Tensor) -> None:
        """R_t = r_t + γ R_t−1, whose deviation the normaliser follows. γ is row t's discount."""
        buffer = self._buffer
        gamma = advantages.discounts(buffer.rollout(), self._config.gamma)
        decay = tf.pad(tf.where(buffer["first"], 0.0, gamma), [[1, 0], [0, 0]])
        terms = tf.concat([self.running_return[None], reward], axis=0)
        running = advantages.discounted_sum(terms[::-1], decay[::-1])[::-1]
        ends = tf.stack([buffer.valid_counts(), tf.range(buffer.lanes)], axis=1)
        self.running_return.assign(tf.gather_nd(running, ends))
        buffer.assign("running_return", running[1:])
