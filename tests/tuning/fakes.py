"""Workers that train nothing, and searches for them."""

import dataclasses

from tfppo.config import Config
from tfppo.tuning.baseline import Baseline
from tfppo.tuning.parsing import parse_space
from tfppo.tuning.scheduler import Scheduler
from tfppo.tuning.search import Search
from tfppo.tuning.study import Study
from tfppo.tuning.worker import POINTS, Outcome, Point


def baseline(**settings):
    return Baseline.of(Config(env="CartPole-v1", num_timesteps=1000).replace(**settings))


def search(*space, **options):
    defaults = {"trials": 6, "finalists": 2, "seeds": 2}
    return Search(baseline(), parse_space(space or ["vf_coef=uniform:0:4"]), **defaults | options)


def hill(settings):
    """Highest at vf_coef=3. The preset has 0.5."""
    return -abs(float(settings.get("vf_coef", 0.5)) - 3)


@dataclasses.dataclass(eq=False)
class FakeWorker:
    """Its curves are flat at `objective(settings)`, which may also give an `Outcome`."""

    objective: object = hill
    points: tuple = (POINTS // 2, POINTS)
    tasks: list = dataclasses.field(default_factory=list)
    stopped: int = 0

    def start(self, task):
        self.tasks.append(task)
        self.task, self.left = task, list(self.points)

    def poll(self):
        value = self.objective(self.task.settings)
        if isinstance(value, Outcome):
            return value
        return Point(self.left.pop(0), value) if self.left else Outcome("finished", value)

    def answer(self, go_on):
        if not go_on:
            self.left, self.stopped = [], self.stopped + 1

    def close(self):
        self.task = None


def run(search, storage, *workers, say=lambda line: None):
    study = Study(search, storage, "search")
    Scheduler(study, workers or [FakeWorker()], say).run()
    return study.results()
