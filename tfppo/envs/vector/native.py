"""Makes the vector environments that a simulator brings with it."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import batch_space

from tfppo.envs.adapters import atari
from tfppo.envs.adapters.kinds import Env
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.registry import is_atari
from tfppo.errors import UsageError, missing_extra


def make_native(
    recipe: EnvRecipe, library: str, count: int, threads: int
) -> gymnasium.vector.VectorEnv:
    """`count` copies, stepped by the `library`: native for the id's own, or envpool."""
    spec = recipe.registered
    if recipe.wrappers or spec is None:
        raise UsageError(
            f"`vectorizer={library!r}` needs a Gymnasium id and no `wrappers`. Use 'auto'."
        )
    if recipe.time_limit and (library == "envpool" or is_atari(spec)):
        raise UsageError(f"`vectorizer={library!r}` has no `max_episode_steps`. Use 'auto'.")
    if library == "envpool":
        return _EnvPool(spec, recipe.kwargs, count, threads)
    if is_atari(spec):
        return atari.make_vector(spec, count, threads, recipe.kwargs)
    if spec.vector_entry_point is None:
        raise UsageError(f"{spec.id} has no vector environment of its own. Drop `vectorizer`.")
    limit = {"max_episode_steps": recipe.time_limit} if recipe.time_limit else {}
    return gymnasium.make_vec(spec.id, count, "vector_entry_point", **{**recipe.kwargs, **limit})


class _EnvPool(gymnasium.vector.VectorEnv):
    """EnvPool as Gymnasium describes a vector environment. It takes its seed when it is made."""

    autoreset_mode = gymnasium.vector.AutoresetMode.NEXT_STEP
    _pool: Env

    def __init__(self, spec: EnvSpec, kwargs: Mapping[str, Any], count: int, threads: int) -> None:
        try:
            import envpool
        except ImportError:
            raise missing_extra("`vectorizer='envpool'`", "envpool") from None
        name = re.sub(r"NoFrameskip-v\d$", "-v5", spec.id.removeprefix("ALE/"))
        if name not in envpool.list_all_envs():
            raise UsageError(f"EnvPool has no {name}. Use `vectorizer='auto'`.")
        settings = dict(kwargs)
        if is_atari(spec):
            sticky = spec.kwargs["repeat_action_probability"]
            settings.setdefault("repeat_action_probability", sticky)
        self.num_envs = count
        self._make = lambda seed: envpool.make_gymnasium(
            name, num_envs=count, num_threads=threads, seed=seed, **settings
        )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About float32 spaces from float64 bounds.
                described = envpool.make_spec(name, **settings)
                self.single_observation_space = described.gymnasium_observation_space
                self.single_action_space = described.gymnasium_action_space
        except (TypeError, ValueError) as error:
            raise UsageError(f"EnvPool refuses these `env_kwargs`: {error}") from None
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: object = None
    ) -> tuple[Any, dict[str, Any]]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._pool = self._make(seed)
            return self._pool.reset()

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        return self._pool.step(actions)
