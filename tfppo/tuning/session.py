"""One call of tfppo-tune: opens the study, runs what is left of it, and writes the results."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from tfppo import resources
from tfppo.errors import Error
from tfppo.storage import files
from tfppo.tuning import database, destinations
from tfppo.tuning.scheduler import Scheduler
from tfppo.tuning.search import Search
from tfppo.tuning.study import Study
from tfppo.tuning.worker_process import ProcessWorker


@dataclasses.dataclass(frozen=True)
class Place:
    """Where and how this machine works on a search. The machines that share one may differ."""

    out: Path
    storage: str | None = None
    study: str | None = None
    jobs: int | None = None
    trial_timeout: float | None = None


def tune(search: Search, place: Place, say: Callable[[str], None]) -> str:
    """Returns the results as plain text. `say` gets a line for each step on the way."""
    out, resolved = place.out, search.baseline.resolved
    with files.storing(out):
        out.mkdir(parents=True, exist_ok=True)
    url = place.storage or database.embedded_url(out / destinations.DATABASE)
    name = place.study or (str(resolved.env) if place.storage else "search")
    with database.connected(url) as storage:
        study = Study(search, storage, name)
        jobs = place.jobs or resources.cores()
        say(
            f"{resolved.env}, preset {resolved.preset}: {search.trials} trials of "
            f"{resolved.num_timesteps:,} steps, {jobs} at a time. "
            f"{len(study.finished_trials())} ended earlier."
        )
        for setting, dimension in search.space.items():
            say(f"  {setting}={dimension}")
        files.append(out / destinations.LOG, f"{destinations.LOG_HEADING}\n".encode())
        with (out / destinations.LOG).open("ab", buffering=0) as log:
            # An environment that allows one copy may not open a second time in a process.
            reusable = not resolved.single_instance
            workers = [ProcessWorker(log, place.trial_timeout, reusable) for _ in range(jobs)]
            try:
                Scheduler(study, workers, say).run()
            except KeyboardInterrupt:
                say("Interrupted. The same command goes on from here.")
                raise
        results = study.results()
    if not (results.finalists and results.best.scores):
        what = "run on fresh seeds" if results.finalists else "trial"
        raise Error(f"No {what} finished, so there is no best. See {out / destinations.LOG}.")
    from tfppo.tuning.report import write_report

    return write_report(results, out)
