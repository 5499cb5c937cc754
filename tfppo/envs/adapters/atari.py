"""Atari's standard preprocessing (Mnih et al. 2015): no-ops, 4 frames a step, 4 grey 84×84 frames.

Rewards and episodes stay those of the real game, so that logged scores are true. The settings
`clip_rewards` and `episodic_life` change only what is trained on.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tfppo.errors import UsageError

#: The arguments that mean the same to one game and to ALE's vector environment.
COMMON_KWARGS = frozenset({"repeat_action_probability", "full_action_space"})


def make(spec: EnvSpec, **kwargs: Any) -> gymnasium.Env:
    """One game, from Gymnasium's wrappers."""
    _quieten()
    if (spec.kwargs | kwargs).get("obs_type") == "ram":
        return gymnasium.make(spec, disable_env_checker=True, **kwargs)
    skip = kwargs.pop("frameskip", 4)
    env = gymnasium.make(spec, disable_env_checker=True, frameskip=1, **kwargs)
    env = FireOnReset(gymnasium.wrappers.AtariPreprocessing(env, frame_skip=skip))
    return gymnasium.wrappers.FrameStackObservation(env, 4, padding_type="zero")  # As ALE's own.


def make_vector(
    spec: EnvSpec, num_env: int, threads: int, kwargs: Mapping[str, Any]
) -> gymnasium.vector.VectorEnv:
    """Many games in ALE's own threads, with the same preprocessing in C++."""
    from ale_py.vector_env import AtariVectorEnv

    class Games(AtariVectorEnv):
        metadata = {}  # noqa: RUF012  # ALE would write to the one that all vector envs share.
        #: What one game from Gymnasium needs to look the same.
        preprocessing = ("AtariPreprocessing", "FireOnReset", "FrameStackObservation")
        #: Seeding reloads a game, which must not happen when only a life has ended.
        seeds_singly = not kwargs.get("episodic_life")

    _quieten()
    of_the_id = {"game", *COMMON_KWARGS} & spec.kwargs.keys()
    settings = {key: spec.kwargs[key] for key in of_the_id} | dict(kwargs)
    try:
        return Games(
            num_envs=num_env,
            num_threads=threads,
            reward_clipping=False,
            autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP,
            **settings,
        )
    except TypeError as error:
        raise UsageError(f"{error}. These `env_kwargs` need `vectorizer='auto'`.") from None


def _quieten() -> None:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


class FireOnReset(gymnasium.Wrapper):
    """Starts the games that wait for the fire button."""

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict[str, object]]:
        observation, info = self.env.reset(**kwargs)
        if self.get_wrapper_attr("get_action_meanings")()[1] == "FIRE":
            observation, *_, info = self.env.step(1)
        return observation, info
