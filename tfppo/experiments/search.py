"""Runs a search: opens the study, keeps every slot busy with its runs, and writes the results."""

import contextlib
import functools
import time
import warnings
from concurrent import futures
from pathlib import Path

import filelock
import optuna

from tfppo import resources
from tfppo.errors import Error, UsageError
from tfppo.experiments import database, search_report
from tfppo.experiments.attempts import abandon
from tfppo.experiments.baseline import WITHOUT_OUTPUT, Baseline
from tfppo.experiments.console import resumable, say
from tfppo.experiments.plan import Search
from tfppo.experiments.space import spelled
from tfppo.experiments.study import Study
from tfppo.experiments.trial import Outcome, Run, attempt
from tfppo.jobs.protocol import Executor, Job, JobFailed
from tfppo.report import manifest
from tfppo.storage import files

_HEADING = b"Output of tfppo-tune's runs"
#: Between looks for work, while other commands hold all that is left.
_IDLE_SECONDS = 2.0
#: How long an interrupted run gets to close its environments.
_STOP_SECONDS = 10.0


@resumable()
def run_search(
    search: Search, executor: Executor, out: Path, url: str | None = None, name: str | None = None
) -> str:
    """Runs what is left of `search`, writes its report, and returns the summary as plain text.

    The study is the one of that `name` at `url`, or else the one in `out`.
    """
    resolved, log = search.baseline.resolved, out / "output.log"
    fix = "Move it, or choose another --out."
    manifest.check(out, manifest.OF_A_SEARCH)
    files.require_writable(log, lambda path: path.read_bytes().startswith(_HEADING), fix)
    if not url:
        files.require_writable(out / "study.db", database.is_study, fix)
    out.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        warnings.filterwarnings("ignore", "Heartbeat of storage")  # `work_on` gives the beats.
        warnings.filterwarnings("ignore", "A worker was restarted")  # XLA frees no program.
        connection = database.connected(url or database.embedded_url(out / "study.db"))
        storage, alone = stack.enter_context(connection), False
        if not url:  # A command that gets this lock knows that no earlier one is still alive.
            with contextlib.suppress(filelock.Timeout):
                stack.enter_context(filelock.FileLock(out / ".study.lock", blocking=False))
                alone = True
        study = Study(search, storage, name or (str(resolved.env) if url else "search"), alone)
        say(
            f"{resolved.env}, preset {resolved.preset}: {search.trials} trials of "
            f"{resolved.num_timesteps:,} steps, {executor.slots} at a time. "
            f"{len(study.trials())} ended earlier."
        )
        for setting, dimension in search.space.items():
            say(f"  {setting}={spelled(dimension)}")
        files.append(log, _HEADING + b"\n")
        work_on(study, executor, log)
        trials, ranking = study.trials(), study.ranking()
    if not (ranking and ranking[0][1]):
        what = "run on fresh seeds" if ranking else "trial"
        raise Error(f"No {what} finished, so there is no best. See {log}.")
    best = ranking[0][0]
    given = search.baseline.given.replace(**search.changes(best.number, best.draws))
    winner = executor.submit(Job(functools.partial(Baseline.of, given, {}))).result()
    return search_report.write(search, trials, ranking, winner.as_flagfile(), out)


def work_on(study: Study, executor: Executor, log: Path) -> None:
    """Returns once every run has ended. On an error, the live runs are left to be repeated."""
    running: dict[futures.Future[Outcome], tuple[Run, float]] = {}
    shown: set[str] = set()
    try:
        while running or not study.has_ended():
            while len(running) < executor.slots and (run := study.next_run()):
                job = _job(study.search, run, executor, log)
                running[executor.submit(job)] = run, time.monotonic()
            for run, _ in running.values():
                study.beat(run)
            if not running:
                time.sleep(_IDLE_SECONDS)
            done, _ = futures.wait(running, database.BEAT_SECONDS, futures.FIRST_COMPLETED)
            for future in done:
                study.search.baseline.sources.require_unedited()
                outcome = _record(study, future, *running[future])
                del running[future]
                if "\n" in outcome.traceback and outcome.cause not in shown:
                    shown.add(outcome.cause)
                    for line in outcome.traceback.splitlines():
                        say(f"    {line}")
    except BaseException:
        executor.stop(_STOP_SECONDS)
        for run, _ in running.values():
            abandon(run.trial.study, run.trial.number)
        raise
    finally:
        study.record_sources()


def _job(search: Search, run: Run, executor: Executor, log: Path) -> Job[Outcome]:
    config = search.baseline.given.replace(**run.changes).replace(seed=run.seed, **WITHOUT_OUTPUT)
    share = executor.cores_each(executor.slots)
    if executor.slots > 1 or share != resources.cores():
        config = config.replace(
            threads=config.threads or share, env_workers=config.env_workers or share
        )
    # TensorFlow fixes these when it starts, and some environments open only once in a process.
    reuse = config.threads, config.deterministic_ops
    return Job(
        functools.partial(attempt, search, run, config),
        log=log,
        timeout=search.trial_timeout,
        reuse=None if search.baseline.resolved.single_instance else reuse,
    )


def _record(study: Study, future: futures.Future[Outcome], run: Run, started: float) -> Outcome:
    try:
        outcome = future.result()
    except JobFailed as error:
        outcome = Outcome("failed", cause=str(error))
    if outcome.ending == "refused" and not run.changes:
        raise UsageError(outcome.cause)  # The user's own flags, which every trial has.
    if not study.finish(run, outcome, seconds := time.monotonic() - started):
        result = "another command has taken it over"
    elif outcome.score is not None:
        result = f"scored {outcome.score:.4g}"
    else:
        result = f"{outcome.ending}{'' if outcome.ending == 'pruned' else '.'} {outcome.cause}"
    say(f"{run.label}: {result} ({seconds:.0f} s)")
    return outcome
