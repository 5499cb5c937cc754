"""Callbacks: the hooks into `PPO.learn`, and the small ones that settings switch on."""

import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from tfppo.runs.scoreboard import WINDOW

if TYPE_CHECKING:
    from tfppo.agent import PPO


class Callback:
    """Override the hooks that you need. Call `agent.stop()` to end learning after this update."""

    def on_start(self, agent: "PPO") -> None:
        """At the start of each `learn`."""

    def on_rollout(self, agent: "PPO") -> None:
        """After a collection and before its advantages: the time to write into the buffer."""

    def on_update(self, agent: "PPO", statistics: dict[str, float]) -> None:
        """After each update. Numbers added to `statistics` are logged."""

    def on_end(self, agent: "PPO") -> None:
        """When a `learn` has run to its end or was stopped, but not after an error or a signal."""


class OnUpdate(Callback):
    """A plain function as `on_update`. It may also return False to stop."""

    def __init__(self, function: Callable[["PPO", dict[str, float]], Any]) -> None:
        self._function = function

    def on_update(self, agent: "PPO", statistics: dict[str, float]) -> None:
        if self._function(agent, statistics) is False:
            agent.stop()


class StopAtReturn(Callback):
    def on_update(self, agent: "PPO", statistics: dict[str, float]) -> None:
        # A few lucky episodes at the start are no evidence.
        trained = statistics["eprewmean"] if agent.scoreboard.episodes >= WINDOW // 5 else math.nan
        scores = trained, statistics.get("eval_eprewmean", math.nan)
        target = agent.config.stop_at_return
        if target is not None and any(score >= target for score in scores):
            agent.stop()


class ProgressBar(Callback):
    """Return, speed and time left. Outside a terminal, it redraws only now and then."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def on_start(self, agent: "PPO") -> None:
        self._bar = tqdm(
            total=max(agent.goal, agent.timesteps),
            initial=agent.timesteps,
            unit=" steps",
            unit_scale=True,
            smoothing=0.1,
            dynamic_ncols=True,
            mininterval=0.2 if sys.stderr.isatty() else 10,
        )

    def on_update(self, agent: "PPO", statistics: dict[str, float]) -> None:
        if (bar := self._bar) is not None:
            bar.total = max(bar.total, agent.timesteps)
            bar.set_postfix_str(f"return {statistics['eprewmean']:.5g}", refresh=False)
            bar.update(agent.timesteps - bar.n)

    def on_end(self, agent: "PPO") -> None:
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
