"""Decides where a call of `learn` ends, and what its schedules span."""

import math
import warnings

from tfppo.config import Config, values
from tfppo.errors import UsageError
from tfppo.logs.counters import Counters


def set_goal(counters: Counters, config: Config, num_timesteps: float | None) -> int:
    """Aims `counters` at that many more steps, or at the run's total, and returns the new total.

    Schedules span the total that the user gave. With none, or beyond it, they span this call.
    """
    total = config.num_timesteps
    if num_timesteps is not None:
        counters.goal = counters.timesteps + _count(num_timesteps)
    elif total is not None:
        counters.goal = total
    else:
        raise UsageError("Say how long to learn: learn(100_000), or Config(num_timesteps=...).")
    counters.stopping = num_timesteps is None and counters.has_reached(config.stop_at_return)

    planned = total is not None and not counters.open_ended and counters.timesteps < total
    if total is None or not (planned or counters.finishing or counters.goal == total):
        counters.schedule_start, counters.open_ended = counters.timesteps, True
        return counters.goal
    schedules = config.lr, config.critic_lr, config.cliprange
    overshoot = counters.goal - total
    if (
        planned
        and overshoot >= config.num_env * (config.nsteps or 1)
        and any(callable(x) and x(0) == 0 for x in schedules)
    ):
        warnings.warn(
            f"A schedule reaches 0 at num_timesteps={total}, so the last {overshoot:,} steps "
            "teach nothing. Set Config.num_timesteps to the total that you plan.",
            stacklevel=3,
        )
    return total


def _count(num_timesteps: object) -> int:
    try:
        return math.ceil(values.number(0)(num_timesteps))
    except ValueError as error:
        raise UsageError(f"num_timesteps={num_timesteps!r} cannot be used: {error}.") from None
