"""An environment whose reward comes from variables outside it."""

import time

from tests.envs.toys import Counter

LEVEL = 0
BONUS = {"step": 0}
RESETS = []


def level():
    return LEVEL


class Levelled(Counter):
    scale = 1

    def __init__(self):
        super().__init__()
        self.bonus = BONUS

    def step(self, action):
        time.sleep(0.002)
        observation, _, *rest = super().step(action)
        return observation, self.scale * level() + self.bonus["step"], *rest


class Counted(Levelled):
    def reset(self, **keywords):
        RESETS.append(1)
        return super().reset(**keywords)
