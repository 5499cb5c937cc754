"""Grids and searches that train nothing, and run their jobs in the test's own process."""

import collections
import dataclasses
import functools
import json
import sys
from concurrent.futures import Future
from pathlib import Path

from tfppo.compare import Grid
from tfppo.config import Config
from tfppo.experiments.baseline import Baseline
from tfppo.experiments.flags import of_config
from tfppo.experiments.plan import Search
from tfppo.experiments.space_parser import parse_space
from tfppo.experiments.trial import POINTS, Outcome
from tfppo.jobs.local import LocalExecutor

FAKE = (sys.executable, "-S", str(Path(__file__).with_name("fake_trainer.py")))
FakeGrid = functools.partial(Grid, trainer=FAKE, evaluator=FAKE)
Task = collections.namedtuple("Task", "label settings prunable")


class InlineExecutor:
    cores_each = LocalExecutor.cores_each

    def __init__(self, slots=1, orphan_seconds=0):
        self.slots = slots

    def submit(self, job):
        future = Future()
        try:
            future.set_result(job.function())
        except BaseException as error:
            future.set_exception(error)
        return future

    def stop(self, seconds):
        """Every job has ended by the time that it is submitted."""


def calls(run):
    return [json.loads(line) for line in (run / "calls").read_text().splitlines()]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def baseline(*space, **settings):
    given = Config(env="CartPole-v1", num_timesteps=1000).replace(**settings)
    return Baseline.of(given, parse_space(space))


def search(*space, **options):
    defaults = {"trials": 6, "finalists": 2, "seeds": 2, "baseline": baseline()}
    return Search(space=parse_space(space or ["vf_coef=uniform:0:4"]), **defaults | options)


def hill(settings):
    """Highest at vf_coef=3. The preset has 0.5."""
    return -abs(float(settings.get("vf_coef", 0.5)) - 3)


@dataclasses.dataclass
class FakeTraining:
    """Stands in for `trial.train`. Its curve is flat at `objective(settings)`, or an `Outcome`."""

    objective: object = hill
    tasks: list = dataclasses.field(default_factory=list)

    def __call__(self, search, run, config):
        self.tasks.append(task := Task(run.label, of_config(config), run.prunable))
        if isinstance(value := self.objective(task.settings), Outcome):
            return value
        run.trial.report(value, POINTS // 2)
        if task.prunable and run.trial.should_prune():
            return Outcome("pruned")
        return Outcome("finished", value)
