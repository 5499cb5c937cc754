"""An aiming game with hybrid actions, a mask and one expert per type of target."""

import gymnasium
import numpy as np
from gymnasium import spaces

STILL, DRIFTING, ARMOURED = range(3)
Observation = dict[str, int | np.ndarray]


class Aiming(gymnasium.Env):
    """A gunner on a rail, below a target. Each step it may move, aim and fire.

    A *still* target is hit by aiming at it. A *drifting* one has moved on by the time the shot
    arrives, so the aim must lead it. An *armoured* one yields only from right underneath. A hit
    pays 1 and brings a target of any type; a miss pays up to 0.1, more the closer it was. After
    a shot the gun reloads for a step, which the action mask says.
    """

    max_episode_steps = 64

    def __init__(self) -> None:
        self._drift = 0.0
        self.observation_space = spaces.Dict(
            type=spaces.Discrete(3),
            offset=spaces.Box(-2, 2, (2,)),
            drift=spaces.Box(-0.1, 0.1, (1,)),
            action_mask=spaces.MultiBinary(5),
        )
        self.action_space = spaces.Dict(
            move=spaces.Discrete(3, start=-1), fire=spaces.Discrete(2), aim=spaces.Box(-2, 2, (2,))
        )

    def reset(
        self, *, seed: int | None = None, options: object = None
    ) -> tuple[Observation, dict[str, int]]:
        super().reset(seed=seed)
        self._gunner, self._loaded, self._steps, self._hits = 0.0, True, 0, 0
        self._new_target()
        return self._observe(), {}

    def step(
        self, action: dict[str, np.ndarray]
    ) -> tuple[Observation, float, bool, bool, dict[str, int]]:
        reward, fired = 0.0, bool(action["fire"]) and self._loaded
        if fired:
            offset = self._target - [self._gunner, 0]
            lead = np.array([5 * self._drift, 0])
            miss = float(np.linalg.norm(action["aim"] - offset - lead))
            hit = miss < 0.25 and (self._type != ARMOURED or abs(offset[0]) < 0.2)
            reward = 1.0 if hit else 0.1 * max(0.0, 1 - miss / 2)
            if hit:
                self._hits += 1
                self._new_target()
        self._loaded = not fired
        self._gunner = float(np.clip(self._gunner + 0.2 * action["move"], -1, 1))
        if abs(self._target[0] + self._drift) > 1:
            self._drift = -self._drift
        self._target[0] += self._drift
        self._steps += 1
        truncated = self._steps >= self.max_episode_steps
        return self._observe(), reward, False, truncated, {"hits": self._hits}

    def _new_target(self) -> None:
        self._type = int(self.np_random.integers(3))
        self._target = self.np_random.uniform([-1, 0.5], [1, 1.5])
        self._drift = self.np_random.uniform(-0.09, 0.09) if self._type == DRIFTING else 0.0

    def _observe(self) -> Observation:
        return {
            "type": self._type,
            "offset": (self._target - [self._gunner, 0]).astype(np.float32),
            "drift": np.array([self._drift], np.float32),
            "action_mask": np.array([1, 1, 1, 1, self._loaded], np.int8),  # Move, then fire.
        }
