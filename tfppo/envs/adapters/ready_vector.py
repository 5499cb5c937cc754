"""Vector environments that step their own copies: Gymnasium's, ALE's and EnvPool's."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tfppo.config import Config
from tfppo.envs.adapters.agent_slot import AgentSlot
from tfppo.envs.adapters.discovery import SOLO, check_spaces, describe
from tfppo.envs.spaces import assemble
from tfppo.envs.spec import MASK
from tfppo.envs.time_step import Episode, TimeStep
from tfppo.errors import EnvError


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
        self._masks = masks = _mask_method(inner)

        spaces = env.single_observation_space, env.single_action_space
        check_spaces(*spaces)
        observations, infos = env.reset(seed=seed)
        first, method = _at(observations, 0), (lambda: masks()[0]) if masks else None
        self._frame = TimeStep(
            describe(*spaces, first, _row(infos, 0), method, config), env.num_envs
        )
        self.frames = {SOLO: self._frame}
        self._seats = [AgentSlot(self._frame, lane) for lane in range(env.num_envs)]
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

        for lane in np.flatnonzero(
            played if self.config.info_keys or frame.extras else ended
        ).tolist():
            info = _row(infos, lane)
            if ended[lane] and self._mode == AutoresetMode.SAME_STEP:
                info = info.get("final_info", info)
            self._seats[lane].note(info)
            self._logged[lane] |= self._seats[lane].logged(info, self.config.info_keys)
            if ended[lane] and not terminated[lane]:
                self._seats[lane].write(frame.final, self._final(observations, infos, lane), info)
        episodes = [self._finish(lane) for lane in np.flatnonzero(ended).tolist()]

        died = self.config.episodic_life and self._lost_life(infos, ended)
        frame.terminated[:], frame.ended[:] = terminated | died, ended | died
        frame.acting[:] = frame.active[:] = ~ended | (self._mode != AutoresetMode.NEXT_STEP)
        frame.first[:] = frame.ended | ~played
        self._show(observations, infos, ~ended if self._mode == AutoresetMode.DISABLED else None)
        if self._mode == AutoresetMode.DISABLED and episodes:
            observations, infos = self.env.reset(options={"reset_mask": ended.copy()})
            self._show(observations, infos, ended)
        return [episode for episode in episodes if running is None or running[episode.env]]

    def _lost_life(self, infos: Any, ended: np.ndarray) -> np.ndarray:
        counted = isinstance(infos, Mapping) and "lives" in infos
        before, self._lives = self._lives, np.where(ended, 0, infos["lives"] if counted else 0)
        return (self._lives > 0) & (self._lives < before)

    def _final(self, observations: Any, infos: Any, lane: int) -> Any:
        if self._mode != AutoresetMode.SAME_STEP:
            return _at(observations, lane)
        try:
            listed = isinstance(infos, list)
            return infos[lane]["final_obs"] if listed else _at(infos["final_obs"], lane)
        except KeyError:
            raise EnvError(
                f"Environment {lane} was truncated in SAME_STEP mode without info['final_obs']. "
                "Give it, or correct the vector environment's autoreset_mode."
            ) from None

    def _finish(self, lane: int) -> Episode:
        reward, length = float(self._returns[lane]), int(self._lengths[lane])
        episode = Episode(lane, reward, length, info=self._logged[lane])
        self._returns[lane], self._lengths[lane], self._logged[lane] = 0, 0, {}
        return episode

    def _show(self, observations: Any, infos: Any, lanes: np.ndarray | None = None) -> None:
        frame = self._frame
        if lanes is None and not (
            frame.spec.mask_source or frame.spec.info_leaves or MASK in infos
        ):
            for leaf in frame.spec.observation_leaves:
                frame.inputs[leaf.name][:] = leaf.pick(observations)
            return
        masks = self._masks() if self._masks and frame.spec.mask_source == "method" else None
        for lane in np.flatnonzero(frame.acting if lanes is None else lanes).tolist():
            method = None if masks is None else functools.partial(masks.__getitem__, lane)
            self._seats[lane].show(_at(observations, lane), _row(infos, lane), method)

    def close(self) -> None:
        with contextlib.suppress(AttributeError):  # ALE's has no `closed`.
            self.env.close()
        self.env = None  # ALE reports a leak if its own is still held at exit.


def _mask_method(env: Any) -> Callable[[], Any] | None:
    """What gives a mask per copy: the vector environment's `action_masks`, or its copies'."""
    if isinstance(env, SyncVectorEnv | AsyncVectorEnv) and all(
        env.call("has_wrapper_attr", "action_masks")
    ):
        return functools.partial(env.call, "action_masks")
    return getattr(env, "action_masks", None)


def _at(batch: Any, lane: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _at(part, lane) for key, part in batch.items()}
    return tuple(_at(part, lane) for part in batch) if isinstance(batch, tuple) else batch[lane]


def _row(infos: Any, lane: int) -> dict[str, Any]:
    """One copy's `info`. Gymnasium marks the copies that gave `key` in `_key`."""
    if isinstance(infos, list):
        return infos[lane]
    row = {}
    for key, values in infos.items():
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][lane]):
            if isinstance(values, Mapping):
                row[key] = _row(values, lane)
            elif np.ndim(values) and lane < len(values):
                row[key] = values[lane]
    return row
