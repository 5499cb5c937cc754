"""How much faster are two data-parallel workers than one, and how much later do they start?"""

import functools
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
#: An update takes up to half a second, so these runs are timed for longer than others.
_LONGER = 3


def study(bench: Bench) -> Iterator[tuple[str, Row]]:
    if len(available_cores()) < 2:
        raise ProbeError("Two workers with a core each need two cores.")
    for name, (settings, pinned, target) in SETUPS.items():
        train = functools.partial(_train, bench, settings)
        one, two, apart = bench.interleave(
            functools.partial(train, 1, cores=1 if pinned else None),
            functools.partial(train, 2, cores=2 if pinned else None),
            functools.partial(train, 1, apart=2),
        )
        rounds = (f"{b['speed'] / a['speed']:.2f}" for a, b in zip(one, two, strict=True))
        row = {
            "Settings": name,
            "Steps per second": f"{median(one):,.0f} and {median(two):,.0f}",
            "Ratio": at_least(median(two) / median(one), target),
            "By round": ", ".join(rounds),
            "Two separate runs": f"{median(apart) / median(one):.2f}",
            "Launch": " and ".join(f"{median(x, 'launch_seconds'):.1f} s" for x in (one, two)),
        }
        yield TITLE, row
        for who, samples in {"One": one, "Two": two, "Two separate runs": apart}.items():
            shares = [sample["shares"] for sample in samples]
            phases = {phase: f"{median(shares, phase):.0%}" for phase in shares[0]}
            yield "Where a worker's time goes", {"Settings": name, "Workers": who} | phases


def _train(
    bench: Bench, settings: dict[str, Any], count: int, cores: int | None = None, apart: int = 0
) -> Turns:
    # A worker that waits for its turn must not count as lost.
    common = {"env": "HalfCheetah-v5", "num_workers": count, "worker_timeout": 900}
    return bench.turns(
        f"workers, {apart} apart" if apart else f"workers, {count}",
        "command_line.speed",
        cores=cores,
        settings=settings | common,
        seconds=_LONGER * bench.seconds,
        apart=apart,
    )
