"""The adapter for a Gymnasium environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfppo.envs.adapters import kinds
from tfppo.envs.adapters.agent_slot import AgentSlot
from tfppo.envs.adapters.base import EnvAdapter, EpisodeSettings, track
from tfppo.envs.episodes import Episode
from tfppo.envs.time_step import TimeStep


class GymnasiumAdapter(EnvAdapter):
    """One copy, one agent and one lane."""

    def __init__(
        self, env: kinds.Env, index: int, steps: Mapping[str, TimeStep], settings: EpisodeSettings
    ) -> None:
        super().__init__(env, index, settings)
        (self._step,) = steps.values()
        self._slot, spec = AgentSlot(self._step, index), self._step.spec
        self._ledger = settings.ledger({"": self._slot})
        self._reads_info = bool(
            settings.info_keys
            or settings.extra_keys
            or settings.constraints
            or settings.episodic_life
            or spec.info_leaves
            or spec.mask_source == "info"
        )
        self._reads_state = bool(spec.critic_leaves)
        self._return, self._lives = 0.0, 0

    def step(self) -> Episode | None:
        slot, signals = self._slot, self._step.signals
        try:
            observation, reward, terminated, truncated, info = self.env.step(slot.action())
        except (TypeError, ValueError) as error:
            kinds.explain_old_api("step", error)
            raise
        if self._ledger:
            reward = self._ledger.note_step(reward, kinds.checked_info(info, "step"))
        elif not isinstance(reward, float):
            reward = slot.reward(reward)
        if terminated is not False or truncated is not False:
            terminated = slot.flag(terminated, "terminated")
            truncated = slot.flag(truncated, "truncated")
        self._return += reward
        self._length += 1
        died = self._reads_info and self._read(kinds.checked_info(info, "step"))
        if terminated or truncated or self._length >= self._time_limit:
            signals[self.index] = (reward, terminated, True, True, True, True)
            if not terminated:
                slot.write(self._step.final, observation, info)
                self._write_state(self._step.final)
            return self._finish(float(self._return), {})
        signals[self.index] = (reward, died, died, True, True, died)
        slot.show(observation, info, self._mask_method)
        if self._reads_state:
            self._write_state(self._step.inputs)
        return None

    def _read(self, info: Mapping[str, Any]) -> bool:
        """Takes what was asked for from `info`, and returns whether a life was lost."""
        self._slot.write_extras(info)
        track(self._info, [(self._slot, info)])
        before, self._lives = self._lives, info.get("lives", 0)
        return self.settings.episodic_life and 0 < self._lives < before

    def _write_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        if self._reads_state:
            whole = {"state": kinds.state_of(self.env)}
            self._slot.write_leaves(arrays, self._step.spec.critic_leaves, whole)

    def _clear(self) -> None:
        self._step.signals[self.index] = (0, False, False, True, True, True)

    def _begin(self, seed: int | None) -> None:
        observation, info = kinds.reset(self.env, seed)
        self._return, self._lives = 0.0, info.get("lives", 0)
        self._slot.show(observation, info, self._mask_method)
        self._write_state(self._step.inputs)
