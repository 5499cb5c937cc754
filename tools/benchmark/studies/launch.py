"""How long does a launch take, and what does a closed agent leave behind?"""

import functools
import itertools
import tempfile
from collections.abc import Iterator
from typing import Any

from tools.benchmark.bench import Bench, Turns, in_turns, median
from tools.benchmark.tables import Row, at_most

TITLE = "Seconds from the launch of tfppo-train to its first update on CartPole"
_PARTS = "tools.benchmark.probes.parts"
#: Launches with nothing in the cache, and the most that each may take beside a plain one.
VARIANTS = {
    "A user's estimator": ({"advantage": f"{_PARTS}:estimator"}, 1.5),
    "A user's loss term": ({"losses": f"{_PARTS}:loss_term"}, 1.5),
    "Two workers": ({"num_workers": 2}, 2.0),
}


def study(bench: Bench) -> Iterator[tuple[str, Row]]:
    with tempfile.TemporaryDirectory() as folder:
        caches = (f"{folder}/{i}" for i in itertools.count())
        shared = itertools.chain.from_iterable([each] * 2 for each in caches)
        launch = functools.partial(_launch, bench)
        contenders = {
            "The first": lambda: launch({"compile_cache": next(shared)}),
            "A second, with another seed": lambda: launch(
                {"compile_cache": next(shared), "seed": 1}
            ),
        }
        for name, (settings, _) in VARIANTS.items():
            contenders[name] = lambda x=settings: launch(x | {"compile_cache": next(caches)})
        if bench.release:
            for name in ("The release", "The release again"):
                contenders[name] = lambda: launch(
                    {"compile_cache": next(shared)}, release=str(bench.release)
                )
        runs = zip(contenders, bench.interleave(*contenders.values()), strict=True)
    seconds = {name: median(samples, "launch_seconds") for name, samples in runs}
    for name, value in seconds.items():
        row = {"Launch": name, "Seconds": f"{value:.1f}"}
        if name in VARIANTS:
            row["Beside the first"] = at_most(value / seconds["The first"], VARIANTS[name][1])
        elif bench.release and "release" not in name:
            theirs = seconds["The release again" if "second" in name else "The release"]
            row["Beside the release"] = at_most(value / theirs, 0.7)
        yield TITLE, row


def closing(bench: Bench) -> Iterator[tuple[str, Row]]:
    widths = [64, 64, 64, 64, 32, 48]
    (sample,) = in_turns(bench.turns("closing", "ours.closing", env="CartPole-v1", widths=widths))
    sizes = [size / 1e6 for size in sample["resident"]]
    row = {
        "Like an earlier one": at_most((sizes[3] - sizes[0]) / 3, 10, ".1f"),
        "Of a new shape": at_most((sizes[5] - sizes[3]) / 2, 10, ".1f"),
    }
    yield "MB that a closed agent leaves behind", row


def _launch(bench: Bench, settings: dict[str, Any], **how: str) -> Turns:
    settings = settings | {"env": "CartPole-v1"}
    return bench.turns("launch", "command_line.launch", settings=settings, **how)
