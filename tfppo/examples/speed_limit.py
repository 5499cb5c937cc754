"""A cost for `constraints`, on MuJoCo's robots."""

from typing import Any

import gymnasium


class SpeedLimit(gymnasium.Wrapper):
    """Costs 1 for each step faster than 3.2 m/s."""

    def step(self, action: Any) -> tuple[Any, ...]:
        *outcome, info = self.env.step(action)
        return *outcome, info | {"cost": float(info["x_velocity"] > 3.2)}
