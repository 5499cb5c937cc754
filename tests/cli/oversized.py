"""Runs tfppo-train on absurd sizes, under a cap on memory and time, and prints each refusal."""

import resource
import signal
import sys
from pathlib import Path

import numpy as np
from gymnasium import spaces

from tests.playground import Walk
from tfppo.cli import train

CASES = {
    "--num_env=1e6": "limit of 131,072",
    "--num_layers=1e6": "limit of 1,024",
    "--num_hidden=1e6": "limit of 65,536",
    "--hidden_sizes=1,024": "ambiguous",
    "--frame_stack=1e5": "limit of 1,024",
    "--nsteps=1e9": "GB of memory",
    "--env=tests.cli.oversized:many_actions": "limit of 1,048,576",
    "--env=tests.cli.oversized:many_states": "limit of 1,048,576",
    "--env=tests.cli.oversized:deep": "limit of 32",
    "--env_kwargs=" + '{"a":' * 5000 + "1" + "}" * 5000: "limit of 32",
    "--flagfile=huge.flags": "limit of 1 MB",
    "--hidden_sizes=60000,60000": "GB of memory",
}


def walk(**spaces):
    env = Walk()
    vars(env).update(spaces)
    return env


def many_actions():
    return walk(action_space=spaces.Discrete(10**9))


def many_states():
    return walk(observation_space=spaces.Discrete(10**9), observe=lambda: np.int64(0))


def deep():
    space = spaces.Discrete(2)
    for _ in range(3000):
        space = spaces.Dict(a=space)
    return walk(observation_space=space)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with (folder / "huge.flags").open("wb") as file:
        file.truncate(2**30)
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_AS, (12 * 2**30,) * 2)
    for flag in CASES:
        signal.setitimer(signal.ITIMER_PROF, 60)  # Processor time. Its signal ends the process.
        flag = flag.replace("huge.flags", str(folder / "huge.flags"))
        train.main(["--env=CartPole-v1", flag, f"--log_path={folder / 'run'}"])
