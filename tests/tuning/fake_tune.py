"""tfppo-tune on fake workers: python -m tests.tuning.fake_tune FOLDER HANG ARGUMENTS...

Each run is noted in FOLDER, in a file named for this process. The first waits until there are two
such files, and the one that is number HANG in this process never ends.
"""

import os
import sys
from pathlib import Path

from tests.tuning.fakes import FakeWorker
from tfppo.cli import tune
from tfppo.tuning import session


class NotingWorker(FakeWorker):
    folder, hang = Path(sys.argv[1]), int(sys.argv[2])

    def start(self, task):
        super().start(task)
        with (self.folder / str(os.getpid())).open("a") as file:
            print(task.label, task.settings.get("vf_coef"), file=file)

    def poll(self):
        alone = len(list(self.folder.iterdir())) < 2
        return None if alone or len(self.tasks) == self.hang else super().poll()


if __name__ == "__main__":
    session.ProcessWorker = lambda *_: NotingWorker()
    sys.exit(tune.main(sys.argv[3:]))
