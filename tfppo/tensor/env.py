"""The protocol for environments written in TensorFlow ops."""

import abc
import functools
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Program
from tfppo.envs.spaces import assemble, leaves, stored_dtype


class TensorEnv(gymnasium.Env, abc.ABC):
    """The base class for an environment written in TensorFlow ops.

    Write three pure functions over a batch of states, which is any nest of [count, ...] tensors.
    Set `observation_space`, `action_space` and, if there is a time limit, `max_episode_steps`.
    Training runs the functions inside its own program. The same object is also an ordinary
    Gymnasium environment with one copy, which is how it is evaluated and wrapped.
    """

    max_episode_steps: int | None = None

    @abc.abstractmethod
    def initial(self, seed: tf.Tensor, count: int) -> Any:
        """`count` starting states. `seed` is for `tf.random.stateless_*`."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """A batch of observations, nested like the space."""

    @abc.abstractmethod
    def transition(
        self, state: Any, action: Any, seed: tf.Tensor
    ) -> tuple[Any, tf.Tensor, tf.Tensor]:
        """The next state, the reward [count] and whether the episode has terminated [count]."""

    def reset(
        self, *, seed: int | None = None, options: object = None
    ) -> tuple[Any, dict[str, object]]:
        super().reset(seed=seed)
        self._state, self._steps = self.initial(self._seed(), 1), 0
        return self._first(self.observe(self._state)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, object]]:
        parts = (
            tf.constant(np.asarray(leaf.pick(action), stored_dtype(leaf.space))[None])
            for leaf in leaves(self.action_space, "action")
        )
        action = assemble(self.action_space, parts)
        self._state, observation, reward, terminated = self._step(self._state, action, self._seed())
        self._steps += 1
        truncated = 0 < (self.max_episode_steps or 0) <= self._steps
        reward, terminated = float(reward.numpy()[0]), bool(terminated.numpy()[0])
        return self._first(observation), reward, terminated, truncated, {}

    @functools.cached_property
    def _step(self) -> Program[Any]:
        def step(state: Any, action: Any, seed: tf.Tensor) -> Any:
            state, reward, terminated = self.transition(state, action, seed)
            return state, self.observe(state), reward, terminated

        return Program(step, parts=lambda: [self])

    def _seed(self) -> tf.Tensor:
        return tf.constant(self.np_random.integers(2**31, size=2, dtype=np.int32))

    def _first(self, batch: Any) -> Any:
        return tf.nest.map_structure(lambda values: values.numpy()[0], batch)
