"""Trains and scores the tasks of docs/scheduling.md, with default settings and on one core.

    python -m tools.structured_tasks WORK salesman job_shop speed_limit treasure

Every score is that of the run's export. job_shop needs job-shop-lib, for Taillard's instances.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np

from tfppo.examples.job_shop import JobShop
from tfppo.examples.salesman import Salesman

Choose = Callable[[dict], int]


def train(run: Path, seed: int, *flags: str) -> Path:
    """Returns the export. A run that has finished is not trained again."""
    start = time.time()
    usual = [f"--log_path={run}", f"--seed={seed}", "--threads=1", "--env_workers=1", "--resume"]
    tfppo("train", *flags, *usual, "--noprogress")
    print(f"{run.name}: trained in {time.time() - start:.0f} s", flush=True)
    return run


def tfppo(command: str, *flags: str) -> str:
    program = [sys.executable, "-m", f"tfppo.cli.{command}", *flags]
    return subprocess.check_output(program, text=True).strip().rpartition("\n")[2]


def export(run: Path, load_path: Path | None = None) -> str:
    return tfppo("export", f"--load_path={load_path or run}", f"--export_path={run / 'served'}")


def served(path: str, items: str, context: str) -> Choose:
    import tensorflow as tf

    model = tf.saved_model.load(path)

    def choose(seen: dict) -> int:
        inputs = {
            f"observation_{items}": seen[items][None],
            f"observation_{items}_mask": np.ones((1, len(seen[items])), bool),
            f"observation_{context}": seen[context][None],
        }
        return int(model.signatures["serving_default"](**inputs)["action"][0])

    return choose


def play(env: gymnasium.Env, choose: Choose, **reset: object) -> tuple[float, dict]:
    (seen, info), total, done = env.reset(**reset), 0.0, False
    while not done:
        seen, reward, done, _, info = env.step(choose(seen))
        total += reward
    return total, info


def salesman(run: Path, seed: int) -> dict[str, float]:
    flags = ["--env=tfppo/Salesman-v0", "--point_at=cities", "--num_timesteps=3e5"]
    players = {
        "tfppo": served(export(train(run, seed, *flags)), "cities", "tour"),
        "nearest neighbour": lambda seen: seen["cities"][:, 2].argmin(),
    }
    return {
        f"{name} on {cities}": -np.mean(
            [play(Salesman(cities), x, seed=i)[0] for i in range(tours)]
        )
        for cities, tours in {20: 1000, 50: 200}.items()
        for name, x in players.items()
    }


def job_shop(run: Path, seed: int) -> dict[str, float]:
    from job_shop_lib.benchmarking import load_benchmark_instance
    from job_shop_lib.dispatching.rules import DispatchingRuleSolver, DispatchingRuleType

    flags = ["--env=tfppo/JobShop-v0", "--point_at=jobs", "--num_timesteps=2e5"]
    choose, rows = served(export(train(run, seed, *flags)), "jobs", "shop"), []
    rules = [rule for rule in DispatchingRuleType if rule != "random"]
    for instance in (load_benchmark_instance(f"ta{i:02}") for i in range(1, 11)):
        options = {
            "durations": [[step.duration for step in job] for job in instance.jobs],
            "routes": [[step.machine_id for step in job] for job in instance.jobs],
        }
        row = {x.value: DispatchingRuleSolver(x).solve(instance).makespan() for x in rules}
        row["tfppo"] = play(JobShop(), choose, options=options)[1]["makespan"]
        rows.append(row | {"best known": instance.metadata["upper_bound"]})
    return {name: np.mean([row[name] for row in rows]) for name in rows[0]}


def speed_limit(run: Path, seed: int) -> dict[str, float]:
    flags = ["--env=HalfCheetah-v5", "--wrappers=tfppo.examples.speed_limit:SpeedLimit"]
    train(run, seed, *flags, "--constraints=cost:25", "--num_timesteps=1e6")
    result = json.loads(tfppo("evaluate", f"--load_path={export(run)}", "--episodes=50"))
    return {"return": result["mean_return"], **result["costs"]}


def treasure(run: Path, seed: int) -> dict[str, list[float]]:
    points = {}
    for weights in ("0.1,0.9", "0.5,0.5", "0.9,0.1"):
        flags = ["--env=deep-sea-treasure-v0", f"--reward_weights={weights}", "--num_timesteps=1e5"]
        trained = train(run / weights, seed, *flags)
        result = json.loads(tfppo("evaluate", f"--load_path={export(trained)}", "--episodes=1"))
        points[weights] = list(result["objectives"].values())
    return points


def main() -> None:
    tasks = {task.__name__: task for task in (salesman, job_shop, speed_limit, treasure)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("tasks", nargs="+", choices=tasks)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    for name in options.tasks:
        for seed in options.seeds:
            scores = tasks[name](options.work / f"{name}-{seed}", seed)
            print(f"{name}, seed {seed}:", json.dumps(scores), flush=True)


if __name__ == "__main__":
    main()
