"""An environment that is open already. It stays the caller's, who may use it between rollouts."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

from tfppo.config import Config
from tfppo.envs.adapters import carryover
from tfppo.envs.adapters.kinds import Env
from tfppo.envs.vec_env import VecEnv
from tfppo.envs.vector.serial import SerialVectorizer
from tfppo.errors import UsageError

#: What these settings must be, since no other copy can be made, here or in another process.
_ONE_COPY: dict[str, Any] = {
    "num_env": 1,
    "vectorizer": "sync",
    "env_restarts": 0,
    "env_kwargs": {},
    "eval_env_kwargs": {},
    "save_video_interval": 0,
}


def one_copy(user: Config) -> Config:
    """The `user`'s settings for an instance, unless they ask for what it cannot do."""
    for name, only in _ONE_COPY.items():
        if user.given.get(name) not in (None, only, "auto"):
            raise UsageError(
                f"An environment that is open already is the only copy, so `{name}` cannot be "
                "used. Drop that, or pass an id or a function that makes the environment."
            )
    return user.replace(single_instance=True, vectorizer="sync")


def moved_to_one_copy(saved: Config) -> Config:
    """A stored run's settings, to go on in an instance. Its rollout keeps its number of rows."""
    longer = {"nsteps": saved.nsteps * saved.num_env} if saved.nsteps else {}
    return saved.replace(**_ONE_COPY, **longer)


class InstanceVecEnv(VecEnv):
    """Notices what others do to the instance, and leaves it open."""

    #: Its attributes as we left them, and what stands in for its `reset` until that is called.
    _left: carryover.Snapshot | None = None
    _tripwire: functools.partial | None = None

    @property
    def disturbed(self) -> bool:
        return bool(self._tripwire and self._tripwire != self._env.unwrapped.reset)

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        with self._using(), super().playing():
            yield

    def restore(self, state: dict[str, Any], replay: bool = True) -> bool:
        with self._using():
            return super().restore(state, replay)

    def state(self) -> dict[str, Any]:
        """Attributes that the caller has set count as if `set_attr` had set them."""
        if self._left is not None:
            before, self._left = self._left, carryover.snapshot(self._env)
            for path, value in carryover.changes(before, self._left).items():
                self.attributes.add(self.clock, path, [value], int(self._began.min()))
        return super().state()

    def close(self) -> None:
        self._disarm()

    @property
    def _env(self) -> Env:
        return cast(SerialVectorizer, self.vectorizer).adapters[0].env

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        self._disarm()
        try:
            yield
        finally:
            self._left, inner = carryover.snapshot(self._env), self._env.unwrapped
            self._tripwire = inner.reset = functools.partial(_trip, inner, vars(inner).get("reset"))

    def _disarm(self) -> None:
        if self._tripwire and not self.disturbed:
            _put_back(*self._tripwire.args)
        self._tripwire = None


def _trip(env: Env, own: Callable[..., Any] | None, /, *args: Any, **kwargs: Any) -> Any:
    _put_back(env, own)
    return env.reset(*args, **kwargs)


def _put_back(env: Env, own: Callable[..., Any] | None) -> None:
    env.__dict__.pop("reset", None)
    if own:
        env.reset = own
