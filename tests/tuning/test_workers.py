import sys
import time

import pytest

from tests.training.playground import STEPS, Walk, tiny
from tests.tuning import fake_process
from tests.tuning.fake_process import CRASH, HANG, RETIRE, SCORE
from tfppo.tuning.worker import POINTS, Outcome, Task
from tfppo.tuning.worker_main import train
from tfppo.tuning.worker_process import ProcessWorker


def outcome_of(worker, job, **settings):
    worker.start(Task("run", {"nstep_horizon": job, **settings}, "eprewmean", "training"))
    while (message := worker.poll()) is None:
        time.sleep(0.01)
    return message


@pytest.fixture
def process_worker(tmp_path):
    workers = []

    def make(**options):
        command = [sys.executable, "-S", fake_process.__file__]
        workers.append(ProcessWorker(log, command=command, **options))
        return workers[-1]

    with (tmp_path / "log").open("ab") as log:
        yield make
        for worker in workers:
            worker.close()


def test_a_process_serves_runs_until_it_dies_retires_or_has_the_wrong_threads(process_worker):
    """Each score is the id of the process."""
    worker = process_worker()
    first = outcome_of(worker, SCORE).score
    assert outcome_of(worker, SCORE).score == first
    assert outcome_of(worker, CRASH) == Outcome(
        "failed", cause="Its process was killed by SIGKILL."
    )
    second = outcome_of(worker, RETIRE).score
    third = outcome_of(worker, SCORE).score
    fourth = outcome_of(worker, SCORE, threads="2").score
    assert len({first, second, third, fourth}) == 4


def test_a_run_that_hangs_fails_at_the_timeout(process_worker):
    assert "--trial_timeout" in outcome_of(process_worker(timeout=0.2), HANG).cause


class Rising(Walk):
    """Episodes last as long as a rollout of `tiny`, and the nth has a return of n."""

    episodes = 0

    def step(self, action):
        self.steps += 1
        over = self.steps == STEPS // 2
        self.episodes += over
        return self.observe(), float(self.episodes * over), over, False, {}


class Broken(Walk):
    def step(self, action):
        raise KeyError("in the user's step")


def task(env="Rising", metric="eprewmean", score="training", **changes):
    config = tiny(env=f"{__name__}:{env}", num_timesteps=4 * STEPS, preset="ppo2", **changes)
    settings = {name: text for name, text in config.as_text().items() if name in config.given}
    return Task("run", settings, metric, score)


def test_a_real_run_reports_its_curve_and_its_area():
    """After each of four updates, the mean of the returns so far is 1, 1.5, 2 and 2.5."""
    points = []
    outcome = train(task(score="auc"), lambda point: points.append(point) or True)
    assert outcome == Outcome("finished", 1.75)
    assert [point.index for point in points] == list(range(1, POINTS + 1))
    assert [point.value for point in points[4::5]] == [1, 1.5, 2, 2.5]


def test_a_real_run_stops_when_it_is_pruned():
    assert train(task(), lambda point: point.index < 8) == Outcome("finished", 1.5)


@pytest.mark.parametrize(
    "options, ending, cause",
    [
        ({"metric": "eprewmen"}, "refused", "Did you mean eprewmean?"),
        ({"lr": 1e30}, "diverged", "finite"),
        ({"env": "Broken"}, "failed", "in the user's step"),
    ],
    ids=["metric", "diverging", "raising"],
)
def test_a_real_run_that_goes_wrong_says_why(options, ending, cause):
    outcome = train(task(**options), lambda point: True)
    assert outcome.ending == ending
    assert cause in outcome.cause
    assert ("raise KeyError" in outcome.traceback) == (ending == "failed")
