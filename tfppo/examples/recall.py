"""A task that only memory can solve."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Recall(gymnasium.Env):
    """Shows one of four cues, then `delay` steps later asks for it. Guessing earns 0.25.

    Until then it shows random symbols that look the same as cues, and actions do nothing. The last
    two elements of the observation mark the cue and the question.
    """

    def __init__(self, delay: int = 50) -> None:
        self.delay = delay
        self.observation_space = spaces.Box(0, 1, (6,))
        self.action_space = spaces.Discrete(4)

    def reset(
        self, *, seed: int | None = None, options: object = None
    ) -> tuple[np.ndarray, dict[str, object]]:
        super().reset(seed=seed)
        self._symbols, self._time = self.np_random.integers(4, size=self.delay + 2), 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, object]]:
        asked = self._time == self.delay
        self._time += 1
        return self._observe(), float(asked and action == self._symbols[0]), asked, False, {}

    def _observe(self) -> np.ndarray:
        observation = np.zeros(6, np.float32)
        observation[self._symbols[self._time]] = 1
        observation[4:] = self._time == 0, self._time == self.delay
        return observation
