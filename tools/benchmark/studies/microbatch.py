"""What do microbatches save in memory, and cost in speed, for the Nature CNN?

Working memory is the peak during an update, less what the process held with a full buffer before
its first update. Memory that an allocator keeps between updates therefore counts as working.
"""

import functools
from collections.abc import Iterator

from tools.benchmark.bench import Bench, Sample, Turns, median
from tools.benchmark.tables import Row, at_least, megabytes
from tools.benchmark.workloads import WORKLOADS

MINIBATCH = 4096
MICROBATCH = 64
TITLE = f"Nature CNN, one minibatch of {MINIBATCH}"


def study(bench: Bench) -> Iterator[tuple[str, Row]]:
    whole, split = bench.interleave(
        functools.partial(_update, bench, MINIBATCH), functools.partial(_update, bench, MICROBATCH)
    )
    saving = median(whole, "working") / max(median(split, "working"), 1)
    ratios = {
        "Times less memory": at_least(saving, 8, ".1f"),
        "Relative speed": at_least(median(split) / median(whole), 0.9),
    }
    yield TITLE, _row("whole", whole)
    yield TITLE, _row(str(MICROBATCH), split) | ratios


def _update(bench: Bench, microbatch_size: int) -> Turns:
    pong = WORKLOADS["pong"]
    shape = {
        "nsteps": MINIBATCH // pong.settings["num_env"],
        "minibatch_size": MINIBATCH,
        "microbatch_size": microbatch_size,
        "noptepochs": 1,
    }
    return bench.turns(
        f"microbatch, {microbatch_size} rows",
        "ours.update",
        env=pong.env,
        settings=pong.settings | shape,
        seconds=bench.seconds,
    )


def _row(name: str, runs: list[Sample]) -> Row:
    return {
        "Microbatch": name,
        "Held before": megabytes(median(runs, "floor")),
        "Peak": megabytes(median(runs, "peak")),
        "Working memory": megabytes(median(runs, "working")),
        "Rows per second": f"{median(runs):,.0f}",
    }
