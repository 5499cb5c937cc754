"""Trains Stable-Baselines3 with tfppo's settings, into directories that tfppo-report reads.

    python -m tools.run_sb3 --out=DIR --like DIR/*/base-*
    python -m tools.run_sb3 --out=DIR --envs=CartPole-v1,Acrobot-v1 --seeds=5 -- --num_env=8

The first form repeats tfppo runs, each with the environment, seed and settings in its
config.flags. The second starts from the preset that tfppo-train would choose. In both, tfppo's
flags after `--`, written as --name=value, come last.

Each run goes to DIR/<env>/<variant>-<seed>/. A finished run is skipped, and an interrupted one
starts again.
"""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tfppo.cli.command import command
from tfppo.config import Config, flagfile, presets
from tfppo.envs.make import make_envs
from tfppo.errors import UsageError
from tfppo.storage import files
from tools.benchmark import matching, peers
from tools.benchmark.recipe import Recipe

LOG = "sb3.log"  # Also marks a directory as this tool's own.
SETTINGS, METADATA = "config.flags", "metadata.json"


@dataclasses.dataclass(frozen=True)
class Run:
    directory: Path
    config: Config
    recipe: Recipe

    def is_finished(self) -> bool:
        """Refuses a directory that holds some other run."""
        if not (self.directory / LOG).exists() and any(self.directory.glob("*")):
            raise UsageError(f"{self.directory} holds another run. Choose another --variant.")
        metadata = self.directory / METADATA
        if not (metadata.exists() and json.loads(metadata.read_bytes()).get("finished")):
            return False
        if matching.to_recipe(flagfile.read(self.directory / SETTINGS)) != self.recipe:
            raise UsageError(f"{self.directory} had other settings. Choose another --variant.")
        return True

    def train(self, python: Path, stopping: threading.Event) -> bool:
        with files.storing(self.directory):
            self.directory.mkdir(parents=True, exist_ok=True)
        for stale in self.directory.glob("*.monitor.csv"):
            stale.unlink()
        settings = presets.repeatable(matching.as_followed(self.config))
        recipe = json.dumps(dataclasses.asdict(self.recipe))
        with (self.directory / LOG).open("wb") as log:
            files.write_text(self.directory / SETTINGS, settings)
            files.write_text(self.directory / METADATA, json.dumps({"finished": False}))
            agent = [str(python), "-m", "tools.benchmark.sb3_agent"]
            command = [*agent, str(self.directory.absolute()), recipe]
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=peers.CHECKOUT)
            while (status := process.poll()) is None:
                if stopping.wait(0.1):
                    process.kill()
        print(f"{self.directory}: {f'FAILED, see its {LOG}' if status else 'finished'}", flush=True)
        return status == 0


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tools.run_sb3",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="where the runs go")
    add("--like", type=Path, nargs="+", default=[], metavar="RUN", help="tfppo runs to match")
    add("--envs", help="environment ids, separated by commas")
    add("--seeds", type=int, metavar="N", help="run the seeds 0 to N - 1")
    add("--variant", default="sb3", help="the runs' name in a report (default: sb3)")
    add("--jobs", type=int, default=os.cpu_count(), help="runs at a time (default: one per core)")
    add(
        "--peers",
        type=Path,
        default=peers.DEFAULT_DIRECTORY,
        metavar="DIR",
        help="virtual environment to install SB3 into (default: .venv-peers)",
    )
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_args(arguments[:split])
    options.flags = arguments[split + 1 :]
    if options.jobs < 1 or (options.seeds is not None and options.seeds < 1):
        parser.error("--jobs and --seeds must be positive.")
    return options


def read_flags(flags: list[str]) -> Config:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "flags")
        path.write_text("\n".join(flags), encoding="utf-8")
        try:
            return flagfile.read(path)
        except UsageError as error:
            raise UsageError(str(error).replace(f"{path}, line", "After --, argument")) from None


def resolve(config: Config) -> Config:
    """`config` on its preset, as tfppo-train would run it. The seed is 0 unless given."""
    if not (config.env or config.preset):
        raise UsageError("Name the environments with --envs, or tfppo runs with --like.")
    config = config.replace(seed=config.seed or 0, num_timesteps=config.num_timesteps or 10**6)
    with contextlib.closing(make_envs(None, config.replace(vectorizer="sync"))) as pool:
        return pool.config.replace(vectorizer=config.vectorizer)


def plan(options: argparse.Namespace) -> list[Run]:
    paths = [path / SETTINGS if path.is_dir() else path for path in options.like]
    bases = [flagfile.read(path) for path in paths] or [Config()]
    given = read_flags(options.flags).given
    envs = [{"env": env} for env in options.envs.split(",")] if options.envs else [{}]
    seeds = [{"seed": seed} for seed in range(options.seeds)] if options.seeds else [{}]

    runs: dict[Path, Run] = {}
    for seed, env, base in itertools.product(seeds, envs, bases):
        config = resolve(base.replace(**given | env | seed))
        folder = re.sub(r"^\.|[^\w.-]", "_", config.env)  # As a grid names it.
        directory = options.out / folder / f"{options.variant}-{config.seed}"
        run = Run(directory, config, matching.to_recipe(config))
        if runs.setdefault(directory, run).recipe != run.recipe:
            raise UsageError(f"Two unlike runs would go to {directory}. Match one variant.")
    return list(runs.values())


@command
def main(arguments: list[str]) -> int:
    options = parse_arguments(arguments)
    runs = plan(options)
    to_do = [run for run in runs if not run.is_finished()]
    print(f"{len(runs) - len(to_do)} of {len(runs)} runs are already finished.", flush=True)
    if not to_do:
        return 0
    for text in sorted({d for run in to_do for d in matching.differences(run.config)}):
        print(f"warning: {text}", file=sys.stderr)
    stopping = threading.Event()
    train = functools.partial(Run.train, python=peers.install(options.peers), stopping=stopping)
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            succeeded = list(pool.map(train, to_do))
        finally:
            stopping.set()
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    sys.exit(main())
