"""`python -m tests.training.own_sizes NETWORK [THREADS]` trains in a process that is still new."""

import hashlib
import os
import signal
import sys
import tempfile

import tfppo
from tests.training.playground import STEPS, Walk, tiny, weights
from tfppo import resources
from tfppo.backend import startup

startup.import_tensorflow(lean=True)
import keras  # noqa: E402

from tfppo.backend import rehearsal  # noqa: E402

SHARED = keras.layers.Dense(8, kernel_initializer=keras.initializers.GlorotUniform(0))
PROCESS, SOURCE = os.getpid(), os.open(__file__, os.O_RDONLY)
LOG = tempfile.TemporaryFile("w+")  # noqa: SIM115


class Small(keras.Model):
    def __init__(self):
        super().__init__()
        print("Making a network after", os.read(SOURCE, 3))
        print("Made", file=LOG, flush=True)
        self.shared = SHARED

    def call(self, x):
        return self.shared(x)


def large():
    return keras.Sequential([keras.layers.Dense(1024), keras.layers.Dense(1024)])


def stuck():
    if os.getpid() != PROCESS:
        os.kill(os.getpid(), signal.SIGSTOP)
    return Small()


if __name__ == "__main__":
    name, *count = sys.argv[1:]
    resources.cores = lambda: 3
    rehearsal._SECONDS = 0 if name == "stuck" else 300
    parts = {"critic": large} if name == "critic" else {"policy": globals()[name]}
    config = tiny(threads=int(*count) or None)
    with tfppo.PPO(Walk, config, **parts) as agent:
        agent.learn(STEPS)
    digest = hashlib.sha256(b"".join(each.tobytes() for each in weights(agent))).hexdigest()
    LOG.seek(0)
    print(LOG.read(), "Result", agent.config.threads, digest)
