"""gymnax, Brax and MuJoCo Playground as `JaxEnv`s. Copies share one simulator."""

import dataclasses
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from tfppo.config.imports import import_module
from tfppo.errors import NotFoundError, UsageError, brief, did_you_mean
from tfppo.tensor.jax_env import JaxEnv

_OPENED: dict[str, Any] = {}


class Gymnax(JaxEnv):
    """`parameters` replace fields of its `EnvParams`. Other arguments go to `gymnax.make`."""

    def __init__(self, name: str, parameters: Mapping[str, Any] | None = None, **more: Any) -> None:
        gymnax = import_module("gymnax", users=False)
        _require_known("gymnax", name, gymnax.registered_envs)
        self.parameters = dict(parameters or {})

        def opened() -> tuple[Any, ...]:
            game, usual = gymnax.make(name, **more)
            params = _replaced(usual, self.parameters)
            # Some of the spaces that it declares have another shape or type than what comes.
            seen = jax.eval_shape(game.reset_env, jax.random.PRNGKey(0), params)[0]
            actions = game.action_space(params)
            if hasattr(actions, "n"):
                return game, usual, _space_of(seen), spaces.Discrete(actions.n)
            low, high = (np.full(actions.shape, x, np.float32) for x in (actions.low, actions.high))
            return game, usual, _space_of(seen), spaces.Box(low, high)

        shared = _once(opened, "gymnax", name, self.parameters, more)
        self._game, self._usual, self.observation_space, self.action_space = shared
        self.preset = "minatar" if "MinAtar" in name else "gymnax"
        if self.preset == "minatar":
            self.observation_space = spaces.Box(0, 1, self.observation_space.shape, np.bool_)
        self.max_episode_steps = int(_replaced(self._usual, self.parameters).max_steps_in_episode)

    def initial(self, key: jax.Array) -> Any:
        seen, game = self._game.reset_env(key, self._params(0))
        return seen.astype(self.observation_space.dtype), game

    def observe(self, state: Any) -> Any:
        return state[0]

    def transition(self, state: Any, action: Any, key: jax.Array) -> tuple[Any, ...]:
        seen, game, reward, _, info = self._game.step_env(key, state[1], action, self._params(0))
        # Before its version 1, the time limit counts as termination. Compiling merges the two.
        terminated = self._game.step_env(key, state[1], action, self._params(1))[3]
        after = jax.tree.map(
            lambda new, old: jax.numpy.asarray(new, old.dtype), (seen, game), state
        )
        return after, reward, terminated, info

    def _params(self, more_steps: int) -> Any:
        limit = {"max_steps_in_episode": (self.max_episode_steps or 0) + more_steps}
        return _replaced(self._usual, {**self.parameters, **limit})


class _Robot(JaxEnv):
    """A simulator with Brax's interface. Its `metrics` are the `info`."""

    def __init__(self, make: Callable[[], Any], limit: int, *identity: object) -> None:
        def opened() -> tuple[Any, ...]:
            robot = make()
            reset, step = jax.jit(robot.reset), jax.jit(robot.step)
            seen = _space_of(jax.eval_shape(reset, jax.random.PRNGKey(0)).obs)
            dt = float(getattr(robot, "dt", 0))
            return reset, step, seen, spaces.Box(-1, 1, (robot.action_size,)), dt

        shared = _once(opened, *identity)
        self._begin, self._advance, self.observation_space, self.action_space, self.dt = shared
        self.max_episode_steps = limit
        if "privileged_state" in getattr(self.observation_space, "spaces", ()):
            self.critic_inputs = ("privileged_state",)

    def initial(self, key: jax.Array) -> Any:
        return self._begin(key)

    def observe(self, state: Any) -> Any:
        return state.obs

    def transition(self, state: Any, action: Any, key: jax.Array) -> tuple[Any, ...]:
        state = self._advance(state, action)
        return state, state.reward, state.done != 0, state.metrics


class Brax(_Robot):
    """The arguments go to `brax.envs.get_environment`. Its own backends need an older MuJoCo."""

    preset = "brax"

    def __init__(self, name: str, **more: Any) -> None:
        envs = import_module("brax.envs", users=False)
        _require_known("brax", name, envs._envs)
        more = {"backend": "mjx", **more}
        try:
            super().__init__(lambda: envs.get_environment(name, **more), 1000, "brax", name, more)
        except (AttributeError, ValueError) as error:
            problem = f"Brax cannot run {name} on the backend {more['backend']}: {brief(error)}"
            raise UsageError(f"{problem} All but mjx need an older MuJoCo.") from None


class Playground(_Robot):
    """The arguments replace entries of the task's configuration."""

    preset = "brax"

    def __init__(self, name: str, **more: Any) -> None:
        registry = import_module("mujoco_playground", users=False).registry
        _require_known("playground", name, registry.ALL_ENVS)
        config = _once(lambda: registry.get_default_config(name), "playground", name)
        for key in (x for x in more if x.partition(".")[0] not in config):
            raise UsageError(f"playground/{name} has no setting {key}.{did_you_mean(key, config)}")
        if more.get("impl", "jax") != "jax" or more.get("action_repeat", 1) != 1:
            raise UsageError("Playground runs here with impl jax and action_repeat 1 alone.")
        super().__init__(
            lambda: registry.load(name, config_overrides={**more, "impl": "jax"}),
            more.get("episode_length", config.episode_length),
            *("playground", name, more),
        )


def _once(make: Callable[[], Any], *identity: object) -> Any:
    if (key := json.dumps(identity, default=id)) not in _OPENED:
        _OPENED[key] = make(), identity  # Kept, so that no id is used again.
    return _OPENED[key][0]


def _require_known(suite: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        hint = did_you_mean(name, known) or f" It has {', '.join(known)}."
        raise NotFoundError(f"There is no environment {suite}/{name}.{hint}")


def _replaced(params: Any, changes: Mapping[str, Any]) -> Any:
    fields = [field.name for field in dataclasses.fields(params)]
    for name in changes.keys() - fields:
        hint = did_you_mean(name, fields) or f" It has {', '.join(fields)}."
        raise UsageError(f"The environment has no parameter {name}.{hint}")
    return dataclasses.replace(params, **changes)


def _space_of(form: Any) -> spaces.Space:
    if isinstance(form, Mapping):
        return spaces.Dict({key: _space_of(each) for key, each in form.items()})
    return spaces.Box(-np.inf, np.inf, form.shape)
