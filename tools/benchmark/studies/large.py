"""How large a model can learn, and what does bfloat16 gain?

Peak memory is the whole process's, from its launch through a collection and two updates.
"""

import functools
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from tfppo.backend.processor import lacks_bfloat16
from tfppo.config import Config, presets
from tools.benchmark import matching
from tools.benchmark.bench import Bench, Sample, available_cores, median
from tools.benchmark.tables import Row, at_least, at_most
from tools.benchmark.workloads import WORKLOADS

MINIBATCH = 8192
MICROBATCHES = (64, 256, 1024, MINIBATCH)
_SHAPE = {"num_env": 32, "nsteps": MINIBATCH // 32, "minibatch_size": MINIBATCH, "noptepochs": 1}
_SETTINGS = (
    WORKLOADS["pong"].settings | _SHAPE | {"hidden_sizes": [4096, 4096], "activation": "relu"}
)
_ENV, _GIGABYTES = WORKLOADS["pong"].env, 4
_BFLOAT16_NETWORKS = {
    "512, 256, 128": ("wide", {}),
    "1024, 1024, 1024": ("wide", {"hidden_sizes": [1024] * 3}),
    "Nature CNN": ("pong", {}),
}


def study(bench: Bench) -> Iterator[tuple[str, Row]]:
    """One process at a time, since several may not fit."""
    title, runs = f"Pong, a Nature CNN and two layers of 4,096, minibatches of {MINIBATCH}", {}
    for size in MICROBATCHES:
        label, settings = f"large, {size} rows", _SETTINGS | {"microbatch_size": size}
        start = functools.partial(bench.turns, label, "ours.large", env=_ENV, settings=settings)
        (runs[size],) = bench.interleave(start)
        whole = size == MINIBATCH
        yield (
            title,
            _row("whole" if whole else str(size), runs[size], None if whole else _GIGABYTES),
        )
    peer = None
    if bench.peers_python:
        config = presets.resolve(
            Config(env=_ENV, seed=0, num_timesteps=10**9, **_SETTINGS), "atari"
        )
        recipe, threads = asdict(matching.to_recipe(config)), len(available_cores())
        arguments = {"python": bench.peers_python, "recipe": recipe, "threads": threads}
        (peer,) = bench.interleave(lambda: bench.turns("large, sb3", "sb3.large", **arguments))
        yield title, _row("SB3", peer, None)
    _plot(runs, peer, bench.results.path.with_name("microbatches.png"))


def fitting(bench: Bench) -> Iterator[tuple[str, Row]]:
    """A minibatch that needs about 20 GB, with no flag and with sizes set by hand."""
    rows, speeds = 8192, {}
    shape = {"num_env": 32, "nsteps": rows // 32, "minibatch_size": rows, "noptepochs": 1}
    for size in (None, 32, 128, 512):
        settings = (
            WORKLOADS["pong"].settings | shape | {"network": "impala", "microbatch_size": size}
        )
        how = {"env": _ENV, "settings": settings, "limit": _GIGABYTES * 10**9}
        (runs,) = bench.interleave(functools.partial(bench.turns, "fitting", "ours.limited", **how))
        speeds[size] = median(runs)
        name = str(size) if size else f"{runs[0]['microbatch_size']}, with no flag"
        yield f"A ResNet on Pong in {_GIGABYTES} GB", _row(name, runs, _GIGABYTES)
    ratio = at_least(speeds.pop(None) / max(speeds.values()), 0.85)
    yield "With no flag, beside the best size", {"Ratio": ratio}


def bfloat16(bench: Bench) -> Iterator[tuple[str, Row]]:
    """The update alone. The target holds only where the processor has the instructions."""
    for name, (workload, changes) in _BFLOAT16_NETWORKS.items():
        env, settings = WORKLOADS[workload].env, WORKLOADS[workload].settings | changes
        full, half = bench.interleave(
            *(
                functools.partial(
                    bench.turns,
                    f"{name}, {precision}",
                    "ours.update",
                    env=env,
                    settings=settings | {"precision": precision, "minibatch_size": 1024},
                    seconds=bench.seconds,
                )
                for precision in ("float32", "bfloat16")
            )
        )
        row = {
            "Network": name,
            "Has the instructions": "no" if lacks_bfloat16() else "yes",
            "float32, rows per second": f"{median(full):,.0f}",
            "Ratio": at_least(median(half) / median(full), None if lacks_bfloat16() else 1.4),
        }
        yield "bfloat16 against float32", row


def _row(name: str, runs: list[Sample], limit: float | None) -> Row:
    return {
        "Microbatch": name,
        "Parameters": f"{runs[0]['parameters']:,}",
        "Peak, GB": at_most(median(runs, "peak") / 1e9, limit),
        "Rows per second": f"{median(runs):,.0f}",
    }


def _plot(runs: dict[int, list[Sample]], peer: list[Sample] | None, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.6), layout="constrained")
    panels = [("peak", 1e9, "Peak memory (GB)"), ("speed", 1, "Rows per second")]
    for axes, (key, unit, label) in zip(figure.subplots(1, 2), panels, strict=True):
        values = [median(each, key) / unit for each in runs.values()]
        axes.semilogx(list(runs), values, "o-", color="#0072B2", label="tfppo")
        if peer:
            axes.plot(MINIBATCH, median(peer, key) / unit, "s", color="#D55E00", label="SB3")
        axes.set_xticks(list(runs), list(map(str, runs)))
        axes.minorticks_off()
        axes.set(xlabel="Rows per microbatch", ylabel=label, ylim=(0, 1.1 * axes.get_ylim()[1]))
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=130)
