"""How much faster are two data-parallel workers on two cores than one worker on one?"""

import functools
import math
from collections.abc import Iterator

from tools.benchmark.bench import Bench, ProbeError, Turns, available_cores, median
from tools.benchmark.tables import Row, at_least
from tools.benchmark.workloads import WORKLOADS

TITLE = "Data-parallel workers on cheetah-16, as many cores as workers"
PER_WORKER = {"minibatch_size": 1024, "noptepochs": 4, "threads": 1, "env_workers": 1}
UPDATES_PER_SECOND = 4  # Roughly. It only decides how long a run is.


def study(bench: Bench) -> Iterator[tuple[str, Row]]:
    if len(available_cores()) < 2:
        raise ProbeError("Two workers with a core each need two cores.")
    one, two = bench.interleave(*(functools.partial(_train, bench, count) for count in (1, 2)))
    ratio = at_least(median(two) / median(one), 1.6)
    yield TITLE, {"Workers": "1", "Steps per second": f"{median(one):,.0f}"}
    yield TITLE, {"Workers": "2", "Steps per second": f"{median(two):,.0f}", "Ratio": ratio}


def _train(bench: Bench, count: int) -> Turns:
    cheetah = WORKLOADS["cheetah-16"]
    updates = cheetah.warmup + max(2, math.ceil(bench.seconds * UPDATES_PER_SECOND))
    steps = updates * count * cheetah.settings["num_env"] * cheetah.settings["nsteps"]
    return bench.turns(
        f"workers, {count}",
        "command_line.speed",
        cores=count,
        env=cheetah.env,
        settings=cheetah.settings | PER_WORKER | {"num_workers": count, "num_timesteps": steps},
        warmup=cheetah.warmup,
    )
