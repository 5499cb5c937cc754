"""Are time per step and memory per row no worse with ten times the rollout?"""

import functools
from collections.abc import Iterator

from tools.benchmark.bench import Bench, median
from tools.benchmark.tables import Row, at_most, megabytes
from tools.benchmark.workloads import WORKLOADS


def study(bench: Bench) -> Iterator[tuple[str, Row]]:
    cartpole = WORKLOADS["cartpole"]
    num_env, nsteps = cartpole.settings["num_env"], cartpole.settings["nsteps"]
    shapes = [(num_env, nsteps), (10 * num_env, nsteps), (num_env, 10 * nsteps)]
    contenders = [
        functools.partial(
            bench.turns,
            f"scaling, {envs} × {steps}",
            "ours.speed",
            env=cartpole.env,
            settings=cartpole.settings | {"num_env": envs, "nsteps": steps},
            seconds=bench.seconds,
            warmup=cartpole.warmup,
        )
        for envs, steps in shapes
    ]
    samples = bench.interleave(*contenders)
    base, base_rows = samples[0], num_env * nsteps

    for (envs, steps), runs in zip(shapes, samples, strict=True):
        rows, peak, base_peak = envs * steps, median(runs, "peak"), median(base, "peak")
        row = {
            "Environments × steps": f"{envs} × {steps}",
            "µs per step": f"{1e6 / median(runs):.1f}",
            "Peak memory": megabytes(peak),
        }
        if runs is not base:
            row["Relative time per step"] = at_most(median(base) / median(runs), 1)
            row["Relative memory per row"] = at_most((peak / rows) / (base_peak / base_rows), 1)
            # The process's fixed cost flatters the ratio above. This figure leaves it out.
            row["Bytes per added row"] = f"{(peak - base_peak) / (rows - base_rows):,.0f}"
        yield "Ten times the rollout, on cartpole", row
