"""CartPole as a slow, uneven and unreliable simulator."""

import math
import os
import random
import time
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

_LEAST, _MOST = 0.005, 0.2
#: Waits are even on a log scale.
MEAN_WAIT = (_MOST - _LEAST) / math.log(_MOST / _LEAST)
ID = f"{__name__}:SlowPole-v0"


class SlowPole(CartPoleEnv):
    """That share of its steps `fails`: they raise, hang or abort."""

    def __init__(self, fails: float = 0.0) -> None:
        super().__init__()
        self._fails = fails

    def step(self, action: Any) -> Any:
        chance = random.SystemRandom()
        time.sleep(_LEAST * (_MOST / _LEAST) ** chance.random())
        if chance.random() < self._fails:
            chance.choice([lambda: 1 / 0, lambda: time.sleep(3600), os.abort])()
        return super().step(action)


gymnasium.register("SlowPole-v0", SlowPole, max_episode_steps=500)
