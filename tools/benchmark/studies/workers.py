"""How much faster are two data-parallel workers than one, and how much later do they start?"""

import functools
import math
from collections.abc import Iterator
from typing import Any

from tools.benchmark.bench import Bench, ProbeError, Turns, available_cores, median
from tools.benchmark.tables import Row, at_least
from tools.benchmark.workloads import WORKLOADS

TITLE = "Two data-parallel workers against one, on HalfCheetah"
PER_WORKER = {"minibatch_size": 1024, "noptepochs": 4, "threads": 1, "env_workers": 1}
#: The settings, whether a run gets only as many cores as it has workers, and the target.
SETUPS = {
    "cheetah-16, a core each": (WORKLOADS["cheetah-16"].settings | PER_WORKER, True, 1.6),
    "The preset": ({}, False, 1.0),
}
UPDATES_PER_SECOND = 4  # Roughly. It only decides how long a run is.


def study(bench: Bench) -> Iterator[tuple[str, Row]]:
    if len(available_cores()) < 2:
        raise ProbeError("Two workers with a core each need two cores.")
    for name, (settings, pinned, target) in SETUPS.items():
        runs = (functools.partial(_train, bench, settings, pinned, count) for count in (1, 2))
        one, two = bench.interleave(*runs)
        rounds = (f"{b['speed'] / a['speed']:.2f}" for a, b in zip(one, two, strict=True))
        row = {
            "Settings": name,
            "Steps per second": f"{median(one):,.0f} and {median(two):,.0f}",
            "Ratio": at_least(median(two) / median(one), target),
            "By round": ", ".join(rounds),
            "Launch": " and ".join(f"{median(x, 'launch_seconds'):.1f} s" for x in (one, two)),
        }
        yield TITLE, row


def _train(bench: Bench, settings: dict[str, Any], pinned: bool, count: int) -> Turns:
    return bench.turns(
        f"workers, {count}",
        "command_line.train",
        cores=count if pinned else None,
        settings=settings | {"env": "HalfCheetah-v5", "num_workers": count},
        warmup=2,
        updates=max(2, math.ceil(bench.seconds * UPDATES_PER_SECOND)),
    )
