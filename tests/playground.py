"""Tiny runs, and readers for what they leave behind."""

import csv
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

import tfppo

ROOT = Path(__file__).parents[1]
#: One update of `tiny` takes this many steps.
STEPS = 24
_TINY = {
    "seed": 3,
    "num_env": 2,
    "nsteps": 12,
    "nminibatches": 2,
    "noptepochs": 1,
    "num_hidden": 8,
    "num_layers": 1,
    "eager": True,
    "progress": False,
}
FLAGS = [f"--{name}={value}" for name, value in _TINY.items()]
_BARE = {name: value for name, value in _TINY.items() if name != "num_hidden"} | {
    "nminibatches": 1,
    "num_layers": 0,
    "value_network": "shared",
    "normalize_observations": False,
    "normalize_rewards": False,
}
BARE_FLAGS = [f"--{name}={value}" for name, value in _BARE.items()]


def tiny(**settings):
    return tfppo.Config(**_TINY).replace(**settings)


def bare(**settings):
    """Like `tiny` at half the cost, for tests of what goes on around the learning."""
    return tfppo.Config(**_BARE).replace(**settings)


class Walk(gymnasium.Env):
    """Seven steps of reward 1, among observations drawn around `centre`."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, centre=0.0, size=2):
        self.centre = centre
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), 1.0, self.steps == 7, False, {"success": 0.5}

    def observe(self):
        noise = self.np_random.normal(size=self.observation_space.shape)
        return (self.centre + noise).astype(np.float32)


class Unrepeatable(Walk):
    """Ignores its seed."""

    _clock = itertools.count()

    def observe(self):
        return np.full(2, next(self._clock), np.float32)


class Tasks(Walk):
    """The first element says which of two tasks this episode is."""

    def observe(self):
        self.task = self.task if self.steps else self.np_random.integers(2)
        return np.array([self.task, self.np_random.normal()], np.float32)


class Interfering(Walk):
    """Calls `then` on its `at`-th step."""

    def __init__(self, at, then):
        super().__init__()
        self.countdown, self.then = itertools.count(at - 1, -1), then

    def step(self, action):
        if next(self.countdown) == 0:
            self.then()
        return super().step(action)


def rows(path):
    lines = Path(path).read_text().splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


def column(run, name):
    return [float(row[name]) for row in rows(Path(run, "progress.csv"))]


def files(run):
    return {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}


def weights(agent):
    return [variable.numpy() for each in agent.policies.values() for variable in each.weights]


def assert_same_agents(one, other):
    """Weights, moments, counters, random streams and open episodes."""

    def essence(state):
        counters = {
            key: state.counters[key] for key in ("timesteps", "updates", "episodes", "recent")
        }
        return state.policies, state.optimizers, state.workers, counters

    np.testing.assert_equal(essence(one.train_state()), essence(other.train_state()))


def start(module, *arguments, **variables):
    """A Python process with nothing of the tests' own quietening of TensorFlow."""
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"} | variables
    command = [sys.executable, "-m", module, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **pipes)


def finish(process):
    """Its status and output."""
    try:
        output = process.communicate(timeout=900)[0]
    finally:
        process.kill()
    return process.returncode, output


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)
