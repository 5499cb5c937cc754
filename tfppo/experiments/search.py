"""Runs a search: opens the study, keeps every slot busy with its runs, and writes the results."""

import contextlib
import dataclasses
import functools
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path

import filelock
import optuna

from tfppo import resources
from tfppo.errors import Error, UsageError
from tfppo.experiments import database, trial
from tfppo.experiments.baseline import WITHOUT_OUTPUT, Baseline
from tfppo.experiments.flags import of_config
from tfppo.experiments.plan import Search
from tfppo.experiments.study import Run, Study
from tfppo.experiments.trial import Outcome, Task
from tfppo.jobs.protocol import Executor, Job, JobFailed
from tfppo.report import check_search_report, write_search_report
from tfppo.storage import files

DATABASE, LOG = "study.db", "output.log"
_HEADING = b"Output of tfppo-tune's runs\n"
#: Between looks for work, while other commands hold all that is left.
_IDLE_SECONDS = 2.0
#: How long an interrupted run gets to close its environments.
_STOP_SECONDS = 10.0


@dataclasses.dataclass(frozen=True)
class Place:
    """Where and how one command works on a search. The commands that share one may differ."""

    out: Path
    executor: Executor
    #: Gets a line for each step on the way.
    say: Callable[[str], None]
    storage: str | None = None
    study: str | None = None
    trial_timeout: float | None = None


def run_search(search: Search, place: Place) -> str:
    """Runs what is left of `search`, writes its report, and returns the summary as plain text."""
    out, resolved, fix = place.out, search.baseline.resolved, "Move it, or choose another --out."
    check_search_report(out)
    files.require_writable(out / LOG, lambda path: path.read_bytes().startswith(_HEADING[:-1]), fix)
    if not place.storage:
        files.require_writable(out / DATABASE, database.is_study, fix)
    with _opened(search, place) as study:
        place.say(
            f"{resolved.env}, preset {resolved.preset}: {search.trials} trials of "
            f"{resolved.num_timesteps:,} steps, {place.executor.slots} at a time. "
            f"{len(study.ended_trials())} ended earlier."
        )
        if search.against_random:
            place.say("Runs are scored by their games against random play.")
        for setting, dimension in search.space.items():
            place.say(f"  {setting}={dimension}")
        files.append(out / LOG, _HEADING)
        work_on(study, place)
        results = study.results()
    if not (results.finalists and results.best.scores):
        what = "run on fresh seeds" if results.finalists else "trial"
        raise Error(f"No {what} finished, so there is no best. See {out / LOG}.")
    best = results.best.trial
    changes = search.changes(best.number, best.draws)
    job = Job(functools.partial(Baseline.of, search.baseline.given.replace(**changes), {}))
    return write_search_report(results, out, place.executor.submit(job).result().as_flagfile())


def work_on(study: Study, place: Place) -> None:
    """Returns once every run has ended. On an error, the live runs are left to be repeated."""
    running: dict[futures.Future[Outcome], Run] = {}
    shown: set[str] = set()
    try:
        while running or not study.has_ended():
            while len(running) < place.executor.slots and (run := study.next_run()):
                running[place.executor.submit(_job(study.search, run, place))] = run
            if not running:
                time.sleep(_IDLE_SECONDS)
            done, _ = futures.wait(running, database.BEAT_SECONDS, futures.FIRST_COMPLETED)
            for future in done:
                study.search.baseline.sources.require_unedited()
                outcome = _record(running[future], future, place.say)
                del running[future]
                if "\n" in outcome.traceback and outcome.cause not in shown:
                    shown.add(outcome.cause)
                    for line in outcome.traceback.splitlines():
                        place.say(f"    {line}")
            for run in running.values():
                run.attempts.beat(run.trial.number)
    except BaseException:
        place.executor.stop(_STOP_SECONDS)
        for run in running.values():
            run.attempts.abandon(run.trial.number)
        raise
    finally:
        study.record_sources()


@contextlib.contextmanager
def _opened(search: Search, place: Place) -> Iterator[Study]:
    """A command that gets the lock beside study.db knows that no earlier one is still alive."""
    place.out.mkdir(parents=True, exist_ok=True)
    url = place.storage or database.embedded_url(place.out / DATABASE)
    name = place.study or (str(search.baseline.resolved.env) if place.storage else "search")
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        warnings.filterwarnings("ignore", "Heartbeat of storage")  # `work_on` gives the beats.
        warnings.filterwarnings("ignore", "A worker was restarted")  # XLA frees no program.
        storage, alone = stack.enter_context(database.connected(url)), False
        if not place.storage:
            with contextlib.suppress(filelock.Timeout):
                stack.enter_context(filelock.FileLock(place.out / ".study.lock", blocking=False))
                alone = True
        yield Study(search, storage, name, alone)


def _job(search: Search, run: Run, place: Place) -> Job[Outcome]:
    config = search.baseline.given.replace(**run.changes).replace(seed=run.seed, **WITHOUT_OUTPUT)
    if place.executor.slots > 1:
        share = max(1, resources.cores() // place.executor.slots)
        config = config.replace(
            threads=config.threads or share, env_workers=config.env_workers or share
        )
    scoring = search.metric, search.score, search.against_random
    task = Task(run.label, of_config(config), *scoring, prunable=run.prunable)
    # TensorFlow fixes these when it starts, and some environments open only once in a process.
    reuse = config.threads, config.deterministic_ops
    return Job(
        functools.partial(trial.run, task, run.trial),
        log=place.out / LOG,
        timeout=place.trial_timeout,
        reuse=None if search.baseline.resolved.single_instance else reuse,
    )


def _record(run: Run, future: futures.Future[Outcome], say: Callable[[str], None]) -> Outcome:
    try:
        outcome = future.result()
    except JobFailed as error:
        outcome = Outcome("failed", cause=str(error))
    if outcome.ending == "refused" and not run.changes:
        raise UsageError(outcome.cause)  # The user's own flags, which every trial has.
    seconds = time.monotonic() - run.started
    if not run.attempts.finish(run.trial, outcome, seconds):
        result = "another command has taken it over"
    elif outcome.score is not None:
        result = f"scored {outcome.score:.4g}"
    else:
        result = f"{outcome.ending}{'' if outcome.ending == 'pruned' else '.'} {outcome.cause}"
    say(f"{run.label}: {result} ({seconds:.0f} s)")
    return outcome
