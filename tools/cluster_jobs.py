"""Tries grids, searches and workers on a real cluster, and checks what happens to them.

python -m tools.ray_cluster python -m tools.cluster_jobs ray
tools/slurm_cluster.sh python -m tools.cluster_jobs slurm  # As root.
"""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from tfppo.checkpoint import store

ROOT = Path(__file__).parents[1]
#: The user's own module, which only the working directory has. It waits while a file says so.
SIMULATOR = """
import os, time
from gymnasium.envs.classic_control import CartPoleEnv

class Pole(CartPoleEnv):
    def step(self, action):
        time.sleep(0.02 * os.path.exists("slow"))
        return super().step(action)
"""
FLAGS = ["--num_env=2", "--nsteps=32", "--num_timesteps=1280", "--noxla", "--vectorizer=sync"]


def command(name: str, *flags: str) -> list[str]:
    return [sys.executable, "-m", f"tfppo.cli.{name}", *flags]


def grid(executor: str, out: str, seeds: int) -> list[str]:
    own = [f"--executor={executor}", f"--out={out}", f"--seeds={seeds}", "--envs=simulator:Pole"]
    return command("compare", *own, "--", *FLAGS)


def wait_until(condition: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.2)


def trainers() -> list[psutil.Process]:
    found = psutil.process_iter(["cmdline", "cwd"])
    here = (each for each in found if each.info["cwd"] == os.getcwd())
    return [each for each in here if "--resume" in (each.info["cmdline"] or ())]


def updates(out: str) -> list[int]:
    return [len(x.read_text().splitlines()) - 1 for x in Path(out).glob("*/*/progress.csv")]


def most_often(words: str) -> int:
    return max(log.read_text().count(words) for log in Path("there").glob("*/*/output.log"))


def weights(run: Path) -> object:
    return store.read(run).policies["policy"]["weights"]


def pre_empt(executor: str) -> None:
    if executor == "ray":
        node = psutil.Process(int(os.environ["SECOND_NODE_PID"]))
        for process in (node, *node.children()):  # Its workers would go on without it.
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    else:
        urgent = ["--partition=urgent", "-c2", "--wait", "--output=/dev/null", "--wrap=true"]
        subprocess.run(["sbatch", *urgent], check=True)


def a_killed_grid_leaves_no_job(executor: str) -> None:
    Path("slow").touch()
    process = subprocess.Popen(grid(executor, "there", 2))
    wait_until(lambda: len(updates("there")) == 2 and min(updates("there")) > 0)
    process.kill()
    wait_until(lambda: not trainers(), 60)
    if executor == "slurm":
        wait_until(lambda: not subprocess.check_output(["squeue", "-h"]), 60)
    assert len(list(Path("there").glob("*/*/checkpoints"))) == 2


def a_pre_empted_grid_gives_the_runs_of_a_local_one(executor: str) -> None:
    before, process = min(updates("there")), subprocess.Popen(grid(executor, "there", 2))
    wait_until(lambda: min(updates("there")) > before + 1)
    pre_empt(executor)
    wait_until(lambda: most_often("Interrupted") == 2, 60)
    Path("slow").unlink()
    assert process.wait() == 0
    assert Path("there/report.html").exists()
    assert most_often("Resuming at step") == 2
    subprocess.run(grid("local", "here", 2), check=True)
    for run in (each.parent for each in Path("here").glob("*/*/checkpoints")):
        np.testing.assert_equal(weights(Path("there", *run.parts[1:])), weights(run))


def a_search_ends_with_its_report(executor: str) -> None:
    own = [f"--executor={executor}", "--out=search", "--trials=2", "--jobs=1", "--finalists=1"]
    own.append("--seeds=2")
    subprocess.run(command("tune", *own, "--", "--env=simulator:Pole", *FLAGS), check=True)
    assert Path("search/tuning.html").exists()


def the_recipe_for_workers_trains(executor: str) -> None:
    """The script of docs/distributed.md, with both workers on the one node that there is."""
    page = (ROOT / "docs/distributed.md").read_text()
    script = re.findall(r"```bash\n(#!/bin/bash.*?)```", page, re.DOTALL)[0]
    ours = command("train", "--env=simulator:Pole", *FLAGS)
    script = re.sub(r"tfppo-train --env=\S+ --num_timesteps=\S+", shlex.join(ours), script)
    Path("workers.sh").write_text(script)
    subprocess.run(["sbatch", "--wait", "--nodes=1", "--ntasks=2", "workers.sh"], check=True)
    metadata = json.loads(Path("runs/cheetah/metadata.json").read_text())
    assert metadata["finished"] and '"workers": 2' in json.dumps(metadata)


def main(executor: str, *chosen: str) -> None:
    checks = [a_killed_grid_leaves_no_job, a_pre_empted_grid_gives_the_runs_of_a_local_one]
    checks += [a_search_ends_with_its_report]
    checks += [the_recipe_for_workers_trains] * (executor == "slurm")
    os.environ["PYTHONPATH"] = str(ROOT)
    os.chdir(tempfile.mkdtemp(prefix="tfppo-cluster-"))
    Path("simulator.py").write_text(SIMULATOR)
    print(f"Working in {os.getcwd()}")
    for check in (x for x in checks if not chosen or x.__name__ in chosen):
        check(executor)
        print(f"OK: {check.__name__.replace('_', ' ')}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
