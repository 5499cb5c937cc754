"""tfppo-tune with fake training: python -m tests.experiments.fake_tune FOLDER HANG ARGUMENTS...

Each run is noted in FOLDER, in a file named for this process. The first waits until there are two
such files, and the one that is number HANG in this process never ends.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.experiments.fakes import FakeTraining, InlineExecutor
from tfppo.cli import tune
from tfppo.experiments import database, trial
from tfppo.jobs import executors

FOLDER, HANG = Path(sys.argv[1]), int(sys.argv[2])
training, thread = FakeTraining(), ThreadPoolExecutor(1)


def train(search, run, config):
    with (FOLDER / str(os.getpid())).open("a") as file:
        print(run.label, run.changes.get("vf_coef"), file=file)
    while len(list(FOLDER.iterdir())) < 2 or len(training.tasks) + 1 == HANG:
        time.sleep(0.01)
    return training(search, run, config)


class ThreadExecutor(InlineExecutor):
    def submit(self, job):
        return thread.submit(job.function)


if __name__ == "__main__":
    trial.train, executors.LocalExecutor = train, ThreadExecutor
    database.BEAT_SECONDS, database.SILENCE_SECONDS = 1, 8
    sys.exit(tune.main(sys.argv[3:]))
