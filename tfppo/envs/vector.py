"""Vector environments that step their own copies: Gymnasium's, ALE's and EnvPool's."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate

from tfppo.config import Config
from tfppo.envs.discovery import SOLO, check_spaces, describe
from tfppo.envs.frame import Episode, Frame, Seat
from tfppo.envs.spaces import assemble


class Vector:
    """Brings all three autoreset modes to one form: an ending and the next start share a step.

    Where an ended copy cannot be reset on its own, its lane sits out the reset step.
    """

    replayable = False

    def __init__(self, env: Any, config: Config, seed: int) -> None:
        self.env, self.config = env, config
        inner = env.unwrapped
        mode = getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        if self._mode == AutoresetMode.NEXT_STEP and type(env) in (SyncVectorEnv, AsyncVectorEnv):
            self._mode = AutoresetMode.DISABLED  # A masked reset takes the reset step's place.
        has_method = hasattr(inner, "call") and all(inner.call("has_wrapper_attr", "action_masks"))
        self._masks = (lambda: inner.call("action_masks")) if has_method else None

        spaces = env.single_observation_space, env.single_action_space
        check_spaces(*spaces)
        observations, infos = env.reset(seed=seed)
        first = next(iter(iterate(env.observation_space, observations)))
        method = (lambda: inner.call("action_masks")[0]) if has_method else None
        self._frame = Frame(describe(*spaces, first, _row(infos, 0), method, config), env.num_envs)
        self.frames = {SOLO: self._frame}
        self._seats = [Seat(self._frame, lane) for lane in range(env.num_envs)]
        self._returns = np.zeros(env.num_envs)
        self._lengths = np.zeros(env.num_envs, np.int64)
        self._lives = np.zeros(env.num_envs, np.int64)
        self._logged: list[dict[str, float]] = []

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> None:
        seeds = [
            int(np.random.SeedSequence(pair).generate_state(1)[0] >> 2)
            for pair in zip(keys, episodes, strict=True)
        ]
        # Gymnasium's own take a seed per copy. Others take one, and count up from it or share it.
        each = isinstance(self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        observations, infos = self.env.reset(seed=seeds if each else seeds[0])
        self._frame.signals[:] = (0, False, False, True, True, True)
        self._returns[:], self._lengths[:], self._lives[:] = 0, 0, 0
        self._logged = [{} for _ in self._seats]
        self._show(observations, infos)

    def step(self, running: np.ndarray | None) -> list[Episode]:
        """Steps every copy, since none can wait, but reports only the `running` ones' episodes."""
        frame = self._frame
        parts = (array.copy() for array in frame.action.values())
        observations, rewards, terminated, truncated, infos = self.env.step(
            assemble(frame.spec.action_space, parts.__next__)
        )
        played = frame.acting.copy()
        terminated = np.asarray(terminated, bool) & played
        ended = (terminated | np.asarray(truncated, bool)) & played
        frame.reward[:] = rewards = np.where(played, rewards, 0)
        self._returns += rewards
        self._lengths += played

        for lane in np.flatnonzero(played if self.config.info_keys or frame.extras else ended):
            info = _row(infos, lane)
            if ended[lane] and self._mode == AutoresetMode.SAME_STEP:
                info = info.get("final_info", info)
            self._seats[lane].note(info)
            self._logged[lane] |= {k: float(info[k]) for k in self.config.info_keys if k in info}
            if ended[lane] and not terminated[lane]:
                self._seats[lane].write(frame.final, self._final(observations, infos, lane), info)
        episodes = [self._finish(lane) for lane in np.flatnonzero(ended).tolist()]

        lives = np.where(ended, 0, infos.get("lives", 0))
        died = self.config.episodic_life & (lives > 0) & (lives < self._lives)
        self._lives[:] = lives
        frame.terminated[:], frame.ended[:] = terminated | died, ended | died
        frame.acting[:] = frame.active[:] = ~ended | (self._mode != AutoresetMode.NEXT_STEP)
        frame.first[:] = frame.ended | ~played
        self._show(observations, infos, ~ended if self._mode == AutoresetMode.DISABLED else None)
        if self._mode == AutoresetMode.DISABLED and episodes:
            self._show(*self.env.reset(options={"reset_mask": ended.copy()}), ended)
        return [episode for episode in episodes if running is None or running[episode.env]]

    def _final(self, observations: Any, infos: Mapping[str, Any], lane: int) -> Any:
        if self._mode == AutoresetMode.SAME_STEP:
            return _at(infos["final_obs"], lane)
        return _at(observations, lane)

    def _finish(self, lane: int) -> Episode:
        reward, length = float(self._returns[lane]), int(self._lengths[lane])
        episode = Episode(lane, reward, length, info=self._logged[lane])
        self._returns[lane], self._lengths[lane], self._logged[lane] = 0, 0, {}
        return episode

    def _show(self, observations: Any, infos: Any, lanes: np.ndarray | None = None) -> None:
        frame = self._frame
        if lanes is None and not (frame.spec.mask_source or frame.spec.info_leaves):
            for leaf in frame.spec.observation_leaves:
                frame.inputs[leaf.name][:] = leaf.pick(observations)
            return
        masks = self._masks() if self._masks and frame.spec.mask_source == "method" else None
        for lane in np.flatnonzero(frame.acting if lanes is None else lanes):
            method = masks and (lambda mask=masks[lane]: mask)
            self._seats[lane].show(_at(observations, lane), _row(infos, lane), method)

    def close(self) -> None:
        with contextlib.suppress(AttributeError):  # ALE's has no `closed`.
            self.env.close()


def _at(batch: Any, lane: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _at(part, lane) for key, part in batch.items()}
    return tuple(_at(part, lane) for part in batch) if isinstance(batch, tuple) else batch[lane]


def _row(infos: Mapping[str, Any], lane: int) -> dict[str, Any]:
    """One copy's `info`. Gymnasium marks the copies that gave `key` in `_key`."""
    row = {}
    for key, values in infos.items():
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][lane]):
            if isinstance(values, Mapping):
                row[key] = _row(values, lane)
            elif np.ndim(values) and lane < len(values):
                row[key] = values[lane]
    return row
