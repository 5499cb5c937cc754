"""Environments written in JAX. They are lowered to XLA, and TensorFlow runs them."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import tensorflow as tf
from jax.experimental import jax2tf

from tfppo.backend.programs import graph
from tfppo.errors import EnvError
from tfppo.tensor.env import Batched, CompiledEnv, Transition


class JaxEnv(CompiledEnv):
    """The base class for an environment written in JAX.

    Write three pure functions for one copy, whose state is any pytree. Set `observation_space`,
    `action_space` and, if there is a time limit, `max_episode_steps`. Training maps the functions
    over the copies, inside its own program. The same object is also a Gymnasium environment.
    """

    is_xla = True

    @abc.abstractmethod
    def initial(self, key: jax.Array) -> Any:
        """A starting state. `key` is for `jax.random`."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """An observation, nested like the space."""

    @abc.abstractmethod
    def transition(self, state: Any, action: Any, key: jax.Array) -> tuple[Any, ...]:
        """The next state, the reward, `terminated` and, optionally, an `info` dict."""

    def batched(self) -> Batched:
        return _Lowered(self)


class _Lowered:
    """A batch of states is a list of tensors: the pytree's leaves that are not empty."""

    def __init__(self, env: JaxEnv) -> None:
        # JAX remembers a trace by its function, with the Python values of that time.
        self._env, self._initial = env, jax.jit(lambda key: env.initial(key))
        self._form = jax.eval_shape(self._initial, jax.ShapeDtypeStruct((2,), jnp.uint32))
        self.observe = _converted(jax.vmap(lambda state: env.observe(self._unpacked(state))))
        self.transition = _converted(self._transitions)

    def initial(self, seed: tf.Tensor, count: int) -> Any:
        each = jax.vmap(lambda key: self._packed(self._initial(key)))
        return _converted(lambda seed: each(_keys(seed, count)))(seed)

    def _transitions(self, state: list[jax.Array], action: Any, seed: jax.Array) -> Any:
        def one(state: list[jax.Array], action: Any, key: jax.Array) -> Any:
            step = Transition.of(self._env.transition(self._unpacked(state), action, key))
            _require_same_form(self._form, step.state)
            return self._packed(step.state), step.reward, step.terminated, step.info

        return jax.vmap(one)(state, action, _keys(seed, len(state[0])))

    def _packed(self, state: Any) -> list[jax.Array]:
        leaves = map(jnp.asarray, jax.tree.leaves(state))
        return [jax.random.key_data(x) if _is_key(x) else x for x in leaves if x.size]

    def _unpacked(self, state: list[jax.Array]) -> Any:
        packed = iter(state)

        def leaf(form: jax.ShapeDtypeStruct) -> jax.Array:
            if not form.size:
                return jnp.zeros(form.shape, form.dtype)
            return jax.random.wrap_key_data(next(packed)) if _is_key(form) else next(packed)

        return jax.tree.map(leaf, self._form)


def _converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lowered for a CPU or a GPU, linear algebra would call libraries that only JAX has loaded."""
    converted = jax2tf.convert(
        function,
        with_gradient=False,
        native_serialization_platforms=["tpu"],
        native_serialization_disabled_checks=[jax2tf.DisabledSafetyCheck.platform()],
    )
    return graph(converted, xla=True)


def _keys(seed: jax.Array, count: int) -> jax.Array:
    return jax.random.split(seed.astype(jnp.uint32), count)


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _require_same_form(initial: Any, later: Any) -> None:
    def described(state: Any) -> dict[str, str]:
        leaves = jax.tree_util.tree_leaves_with_path(jax.eval_shape(lambda: state))
        return {jax.tree_util.keystr(path): f"{x.dtype}{list(x.shape)}" for path, x in leaves}

    first, second = described(initial), described(later)
    for path in (x for x in first | second if first.get(x) != second.get(x)):
        raise EnvError(
            f"The environment's state{path} is {first.get(path, 'absent')} from initial(), but "
            f"{second.get(path, 'absent')} from transition(). They must agree."
        )
