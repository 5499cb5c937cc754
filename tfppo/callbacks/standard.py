"""The callbacks that every agent has, in the order in which they run."""

import contextlib
from collections.abc import Callable, Sequence

from tfppo.callbacks.base import Callback
from tfppo.callbacks.checkpointer import Checkpointer, Describer
from tfppo.callbacks.evaluator import Evaluator, VideoRecorder
from tfppo.callbacks.exporter import Exporter, SaveAtEnd
from tfppo.callbacks.health import Health, Signs
from tfppo.callbacks.history import History
from tfppo.callbacks.info_keys import InfoKeys
from tfppo.callbacks.logger import Logger
from tfppo.callbacks.progress import Progress
from tfppo.callbacks.trackers import Tracking
from tfppo.config.settings import TRACKERS
from tfppo.launch import Launch


class Standard:
    """`on_closed_output` is called with a signal's number when nobody reads the output any more."""

    def __init__(
        self, launch: Launch, opponents: Callback | None, on_closed_output: Callable[[int], None]
    ) -> None:
        self._directory, self._is_chief = launch.directory, launch.cluster.rank == 0
        self._scorers: list[Callback] = [Signs(), Evaluator(), *([opponents] if opponents else [])]
        self._displays: list[Callback] = []
        if self._is_chief:
            self._displays = [VideoRecorder(), InfoKeys(), Health(), Progress(on_closed_output)]
        #: Those that write the run's files.
        self.keepers: list[Callback] = [SaveAtEnd()]
        self._trackers: list[Tracking] = []
        if directory := launch.directory:
            resumed = launch.resumed if launch.continues else None
            logger = Logger(directory, resumed.logs.get("marks", {}) if resumed else {})
            exporter = Exporter(directory.path / "export", resumed)
            checkpointer = Checkpointer(directory, logger, exporter, resumed)
            self.keepers = [logger, checkpointer, exporter, SaveAtEnd()]
            self.keepers.append(Describer(directory, exporter))
            names = [x for x in TRACKERS if x in launch.config.log_format and self._is_chief]
            self._trackers = [Tracking(x, directory.run_id, directory.path) for x in names]

    def around(self, users: Sequence[Callback]) -> list[Callback]:
        """The user's see the evaluation, and what they add to the statistics is logged."""
        first = [*self._scorers, *users, History()]
        return [*first, *self._displays, *self.keepers, *self._trackers]

    def note_new_weights(self) -> None:
        """Cloning changes them without an update, so neither checkpoint nor export shows them."""
        for keeper in self.keepers:
            if isinstance(keeper, Checkpointer | Exporter):
                keeper.written = None

    def claimed(self) -> contextlib.AbstractContextManager[None]:
        """The chief's hold on the run directory."""
        if self._directory and self._is_chief:
            return self._directory.claimed()
        return contextlib.nullcontext()

    def close(self) -> None:
        for tracking in self._trackers:
            tracking.uploader.close()
