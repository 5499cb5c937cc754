"""The protocol for environments that run inside the compiled loop."""

import abc
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Program
from tfppo.envs.spaces import assemble, leaves, stored_dtype
from tfppo.errors import EnvError


class Transition(NamedTuple):
    state: Any
    reward: Any
    terminated: Any
    info: Mapping[str, Any]

    @classmethod
    def of(cls, result: object) -> "Transition":
        """What an environment's `transition` returned, with or without an `info`."""
        if isinstance(result, tuple | list) and len(result) in (3, 4):
            step = cls._make((*result, {})[:4])
            if isinstance(step.info, Mapping):
                return step
        raise EnvError(
            "The environment's transition() must return the next state, the reward, terminated "
            "and, if it has one, an info dict. For a time limit, set max_episode_steps."
        )


class Batched(Protocol):
    """The three functions of a `TensorEnv`."""

    def initial(self, seed: tf.Tensor, count: int) -> Any: ...
    def observe(self, state: Any) -> Any: ...
    def transition(self, state: Any, action: Any, seed: tf.Tensor) -> tuple[Any, ...]: ...


class CompiledEnv(gymnasium.Env, abc.ABC):
    """Pure functions for the compiled loop, and a Gymnasium environment of one copy around them."""

    max_episode_steps: int | None = None
    #: The keys of the observation that only the critic reads, unless `critic_inputs` is given.
    critic_inputs: tuple[str, ...] = ()
    #: The preset that suits it, if not that for its spaces.
    preset: str | None = None
    #: Whether the functions are XLA programs already. They then start episodes only when needed.
    is_xla = False

    @abc.abstractmethod
    def batched(self) -> Batched:
        """The functions for one trace, which keeps the Python values that they read."""

    def reset(
        self, *, seed: int | None = None, options: object = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        (self._state, observation), self._steps = self._reset(self._seed()), 0
        return _first(observation), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        parts = (
            np.asarray(leaf.pick(action), stored_dtype(leaf.space))[None]
            for leaf in leaves(self.action_space, "action")
        )
        action = assemble(self.action_space, parts)
        self._state, seen = self._step(self._state, action, self._seed())
        self._steps += 1
        observation, reward, terminated, info = _first(seen)
        truncated = 0 < (self.max_episode_steps or 0) <= self._steps
        reward = reward if np.ndim(reward) else float(reward)
        return observation, reward, bool(terminated), truncated, info

    @functools.cached_property
    def _reset(self) -> Program[Any]:
        def reset(seed: tf.Tensor) -> Any:
            state = (functions := self.batched()).initial(seed, 1)
            return state, functions.observe(state)

        return Program(reset, xla=lambda: self.is_xla, parts=lambda: [self])

    @functools.cached_property
    def _step(self) -> Program[Any]:
        def step(state: Any, action: Any, seed: tf.Tensor) -> Any:
            functions = self.batched()
            state, *outcome = Transition.of(functions.transition(state, action, seed))
            return state, (functions.observe(state), *outcome)

        return Program(step, xla=lambda: self.is_xla, parts=lambda: [self])

    def _seed(self) -> np.ndarray:
        return self.np_random.integers(2**31, size=2, dtype=np.int32)


class TensorEnv(CompiledEnv):
    """The base class for an environment written in TensorFlow ops.

    Write three pure functions over a batch of states, which is any nest of [count, ...] tensors.
    Set `observation_space`, `action_space` and, if there is a time limit, `max_episode_steps`.
    Training runs the functions inside its own program. The same object is also an ordinary
    Gymnasium environment with one copy, which is how it is evaluated and wrapped.
    """

    @abc.abstractmethod
    def initial(self, seed: tf.Tensor, count: int) -> Any:
        """`count` starting states. `seed` is for `tf.random.stateless_*`."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """A batch of observations, nested like the space."""

    @abc.abstractmethod
    def transition(self, state: Any, action: Any, seed: tf.Tensor) -> tuple[Any, ...]:
        """The next state, the reward [count], `terminated` [count] and, optionally, an `info`."""

    def batched(self) -> Batched:
        return self


def _first(batch: Any) -> Any:
    return tf.nest.map_structure(lambda values: values.numpy()[0], batch)
