"""Keeps every worker busy with the runs of a study, until the study is finished."""

import contextlib
import time
from collections.abc import Callable, Sequence

from tfppo import resources
from tfppo.errors import UsageError
from tfppo.tuning.baseline import WITHOUT_OUTPUT
from tfppo.tuning.claims import BEAT_SECONDS
from tfppo.tuning.study import Run, Study
from tfppo.tuning.worker import POINTS, Outcome, Point, Task, Worker

#: Between looks at the workers, and between looks for work while others hold all that is left.
_POLL_SECONDS, _IDLE_SECONDS = 0.01, 2.0


class Scheduler:
    """`say` gets a line for each run that ends."""

    def __init__(self, study: Study, workers: Sequence[Worker], say: Callable[[str], None]) -> None:
        self._study, self._workers, self._say = study, workers, say
        self._running: dict[Worker, Run] = {}
        self._next_look = self._next_beat = 0.0
        self._shown_causes: set[str] = set()

    def run(self) -> None:
        """However it ends, the workers are closed and unfinished runs are left to others."""
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._release)
            for worker in self._workers:
                cleanup.callback(worker.close)
            while self._start_runs():
                self._beat()
                messages = [self._serve(worker) for worker in list(self._running)]
                if not any(messages):
                    time.sleep(_POLL_SECONDS)

    def _start_runs(self) -> bool:
        """Gives idle workers what there is to do. False once the study is finished."""
        if time.monotonic() < self._next_look:
            return True
        self._next_look = time.monotonic() + _IDLE_SECONDS
        for worker in self._workers:
            if worker not in self._running and (run := self._study.next_run()):
                self._running[worker] = run
                worker.start(self._task(run))
        return bool(self._running) or not self._study.is_finished()

    def _task(self, run: Run) -> Task:
        search, jobs = self._study.search, len(self._workers)
        config = search.config(run.changes).replace(seed=run.seed, **WITHOUT_OUTPUT)
        if jobs > 1:
            share = max(1, resources.cores() // jobs)
            config = config.replace(
                threads=config.threads or share, env_workers=config.env_workers or share
            )
        settings = {name: text for name, text in config.as_text().items() if name in config.given}
        return Task(run.label, settings, search.metric, search.score)

    def _beat(self) -> None:
        if time.monotonic() >= self._next_beat:
            self._next_beat = time.monotonic() + BEAT_SECONDS
            for worker, run in list(self._running.items()):
                if self._keeps(worker):
                    run.claims.beat(run.trial.number)

    def _serve(self, worker: Worker) -> bool:
        """Handles the worker's next message, and says whether it had one."""
        message, run = worker.poll(), self._running[worker]
        if message is None or not self._keeps(worker):
            return False
        if isinstance(message, Point):
            worker.answer(run.report(message))
            return True
        if message.ending == "refused" and not run.changes:
            raise UsageError(message.cause)  # The user's own flags, which every trial has.
        run.finish(message)
        del self._running[worker]
        self._next_look = 0.0
        self._announce(run, message)
        return True

    def _keeps(self, worker: Worker) -> bool:
        """Drops the worker's run if another process has taken it over."""
        run = self._running[worker]
        if run.claims.holds(run.trial.number):
            return True
        worker.close()
        del self._running[worker]
        self._say(f"{run.label}: another process has taken it over.")
        return False

    def _announce(self, run: Run, outcome: Outcome) -> None:
        if outcome.score is None:
            result = f"{outcome.ending}. {outcome.cause}"
        elif run.pruned:
            result = f"pruned at {run.pruned.index / POINTS:.0%} with {run.pruned.value:.4g}"
        else:
            result = f"scored {outcome.score:.4g}"
        self._say(f"{run.label}: {result} ({time.monotonic() - run.started:.0f} s)")
        if "\n" in outcome.traceback and outcome.cause not in self._shown_causes:
            self._shown_causes.add(outcome.cause)
            for line in outcome.traceback.splitlines():
                self._say(f"    {line}")

    def _release(self) -> None:
        for run in self._running.values():
            run.claims.release(run.trial.number)
