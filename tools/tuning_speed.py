"""Trials per hour of tfppo-tune, and of Optuna with Stable-Baselines3, on the same search.

    python -m tools.tuning_speed

Both get the same settings, space, sampler and pruner, an SQLite study, and a long-lived process
per core. The clock runs from the launch to the end of the last trial, so it counts imports and
compiling, from an empty cache. tfppo-tune's runs on fresh seeds are not waited for.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import optuna
import psutil

from tfppo import resources
from tfppo.cli.command import command
from tfppo.config import Config
from tfppo.errors import Error
from tfppo.experiments import attempts, database
from tfppo.experiments.baseline import Baseline
from tfppo.experiments.plan import random_trials
from tfppo.experiments.space import draws_of
from tfppo.experiments.space_parser import parse_space
from tfppo.experiments.trial import POINTS
from tools.benchmark import matching, peers

SPACE = ["lr=log:2e-4:5e-3", "ent_coef=log:1e-4:0.05", "gamma=0.98,0.995", "noptepochs=5,10"]
#: The default preset, without what SB3 lacks.
SETTINGS = {"recompute_advantages": False, "scale_actions": False}
_TRIAL = re.compile(r"trial \d+(?: \(preset\))?: (?:scored|pruned at (?P<percent>\d+)%)")


@dataclasses.dataclass(frozen=True)
class Timing:
    seconds: float
    #: Per trial, the share of its steps that it trained for.
    shares: list[float]

    @property
    def trials_per_hour(self) -> float:
        return 3600 * len(self.shares) / self.seconds


def timed(commands: list[list[str]], trials: int, folder: Path) -> Timing:
    """Runs the commands side by side, until they have printed the ends of that many trials."""
    shares, others = [], []
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    reading, writing = os.pipe()
    with open(reading) as output, contextlib.ExitStack() as processes:
        start = time.perf_counter()
        for each in commands:
            process = subprocess.Popen(
                each, cwd=peers.CHECKOUT, env=environment, stdout=writing, stderr=writing
            )
            processes.callback(end, process)
        os.close(writing)
        for line in output:
            if found := _TRIAL.match(line):
                shares.append(int(found["percent"] or 100) / 100)
            else:
                others.append(line)
            if len(shares) == trials:
                return Timing(time.perf_counter() - start, shares)
    raise Error(f"Only {len(shares)} of {trials} trials ended well:\n{''.join(others[-30:])}")


def end(process: subprocess.Popen) -> None:
    """Waits for its workers too, so that they take no time from the next search."""
    workers = psutil.Process(process.pid).children()
    process.terminate()
    process.wait()
    psutil.wait_procs(workers, timeout=15)


def ours(config: Config, trials: int, jobs: int, folder: Path) -> Timing:
    tune = [sys.executable, "-m", "tfppo.cli.tune", f"--trials={trials}", f"--jobs={jobs}"]
    tune += [f"--out={folder / 'tfppo'}", *(f"--search={each}" for each in SPACE), "--"]
    return timed([[*tune, *(f"--{k}={x}" for k, x in config.given.items())]], trials, folder)


def theirs(config: Config, trials: int, jobs: int, folder: Path, python: Path) -> Timing:
    resolved, space = Baseline.of(config, {}).resolved, parse_space(SPACE)
    url = database.embedded_url(folder / "sb3.db")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    optuna.create_study(storage=url, direction="maximize").enqueue_trial(draws_of(space, resolved))
    plan = {
        "recipe": dataclasses.asdict(matching.to_recipe(resolved)),
        "space": {k: optuna.distributions.distribution_to_json(x) for k, x in space.items()},
        "storage": url,
        "trials": trials,
        "points": POINTS,
        "pruner": attempts.PRUNING,
    }
    commands = []
    for seed in range(jobs):
        sampler = {"seed": seed, "n_startup_trials": random_trials(trials)}
        described = json.dumps(plan | {"sampler": sampler})
        commands.append([str(python), "-m", "tools.benchmark.sb3_search", described])
    return timed(commands, trials, folder)


@command
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tools.tuning_speed",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--env", default="CartPole-v1")
    add("--trials", type=int, default=12)
    add("--steps", type=int, default=40_960, help="per trial")
    add("--jobs", type=int, default=resources.cores())
    add("--peers", type=Path, default=peers.DEFAULT_DIRECTORY, help="environment to install into")
    add("--python", type=Path, help="an interpreter that has SB3 and Optuna, in place of --peers")
    options = parser.parse_args(arguments)
    python = options.python or peers.install(options.peers)
    config = Config(env=options.env, num_timesteps=options.steps, **SETTINGS)
    with tempfile.TemporaryDirectory() as folder:
        search = config, options.trials, options.jobs, Path(folder)
        timings = {"tfppo-tune": ours(*search), "Optuna with SB3": theirs(*search, python)}

    print(f"{options.trials} trials of {options.steps:,} steps, {options.jobs} at a time\n")
    print("| | Seconds | Steps trained | Trials per hour | Ratio |\n|---|---|---|---|---|")
    for name, timing in timings.items():
        steps, rate = sum(timing.shares) * options.steps, timing.trials_per_hour
        ratio = rate / timings["Optuna with SB3"].trials_per_hour
        print(f"| {name} | {timing.seconds:.0f} | {steps:,.0f} | {rate:,.0f} | {ratio:.2f} |")


if __name__ == "__main__":
    sys.exit(main())
