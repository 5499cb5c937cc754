"""Lets the recorder drive the `Trackers` callback."""

import types
from collections.abc import Sequence

from tfppo.callbacks.trackers import Trackers
from tfppo.config import Config
from tfppo.logs.counters import Statistics
from tfppo.logs.trackers.protocol import Outcome, TrackedRun


class Tracking(Trackers):
    def __init__(self, config: Config, run: TrackedRun) -> None:
        super().__init__(*run)

    def start(self, config: Config, history: Sequence[Statistics]) -> None:
        self._agent = types.SimpleNamespace(config=config, history=history)
        self.on_start(self._agent)

    def log(self, statistics: Statistics) -> None:
        self.on_update(self._agent, statistics)

    def end(self, config: Config, outcome: Outcome, wait: bool = True) -> None:
        self._agent.config = config
        if self._uploaders:
            self._finish(self._agent, outcome)
