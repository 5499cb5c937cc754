"""Steps per second of the whole loop, against the fastest peer and the environment alone."""

import functools
from collections.abc import Iterator

from tools.benchmark.bench import Bench, Sample, Turns, median
from tools.benchmark.studies import screening
from tools.benchmark.tables import Row, at_least, at_most
from tools.benchmark.workloads import OWN_NETWORK_TARGET, WORKLOADS


def study(name: str, bench: Bench) -> Iterator[tuple[str, Row]]:
    workload = WORKLOADS[name]
    heats = screening.screen(name, bench)
    rival = screening.fastest(heats[-1]) if heats else None
    screened = [(i, setup, run) for i, heat in enumerate(heats, 1) for setup, run in heat.items()]

    contenders = {"tfppo": lambda: _train(name, bench)}
    if rival:
        contenders["peer"] = lambda: rival.turns(name, bench)
    for network in workload.own_networks:
        own = {"network": f"tools.benchmark.probes.parts:{network}"}
        contenders[network] = functools.partial(_train, name, bench, own)
    if bench.release:
        contenders["release"] = lambda: _train(name, bench, source=str(bench.release))
    if workload.is_arithmetic:
        contenders["product"] = lambda: bench.turns("product", "alone.product", seconds=2)
    if not workload.env.startswith(("tensor/", "gymnax/")):
        contenders["alone"] = lambda: _step_alone(name, bench)
    runs = dict(zip(contenders, bench.interleave(*contenders.values()), strict=True))

    speed = median(runs["tfppo"])
    versus = {"Workload": name, "tfppo": _with_range(runs["tfppo"])}
    launch = {
        "Workload": name,
        "tfppo": at_most(median(runs["tfppo"], "launch_seconds"), workload.target_launch, ".1f"),
    }
    if rival:
        versus["Fastest peer"] = _with_range(runs["peer"])
        versus["Its setup"] = str(rival)
        versus["Ratio"] = at_least(speed / median(runs["peer"]), workload.target_ratio)
        versus["By round"] = _by_round(runs["tfppo"], runs["peer"])
    if "release" in runs:
        versus["Beside the release"] = f"{speed / median(runs['release']):.2f}"
    if "product" in runs:
        ours, limit = median(runs["tfppo"], "gflops"), median(runs["product"])
        versus["GFLOP/s"] = f"{ours:.0f} of {limit:.0f}: {ours / limit:.0%}"
    if "alone" in runs:
        versus["Environment alone"] = f"{median(runs['alone']):,.0f}"
        versus["Share"] = at_least(speed / median(runs["alone"]), workload.target_share, ".0%")
    for library in dict.fromkeys(setup.library for _, setup, _ in screened):
        launches = [run["launch_seconds"] for _, s, run in screened if s.library == library]
        launch[library] = f"{min(launches):.1f}"

    yield "Steps per second", versus
    for network in workload.own_networks:
        row = {"Workload": f"{name}, {network}", "tfppo": _with_range(runs[network])}
        if rival:
            row["Ratio"] = at_least(
                median(runs[network]) / median(runs["peer"]), OWN_NETWORK_TARGET
            )
            row["By round"] = _by_round(runs[network], runs["peer"])
        row["Share"] = f"{median(runs[network]) / median(runs['alone']):.0%}"
        yield "Steps per second", row
    yield "Seconds from launch to the first update (peers: their best run)", launch
    for heat, setup, run in screened:
        row = {"Workload": name, "Heat": str(heat), "Setup": str(setup)}
        yield "Peer setups tried", row | {"Steps per second": f"{run['speed']:,.0f}"}


def _train(name: str, bench: Bench, changes: dict[str, str] | None = None, **how: str) -> Turns:
    workload = WORKLOADS[name]
    return bench.turns(
        f"{name}, tfppo",
        "ours.speed",
        env=workload.env,
        settings=workload.settings | (changes or {}),
        seconds=bench.seconds,
        warmup=workload.warmup,
        **how,
    )


def _step_alone(name: str, bench: Bench) -> Turns:
    """One core, except for ALE's vector environment, which has threads of its own."""
    workload = WORKLOADS[name]
    family = workload.env.partition("/")[0]
    return bench.turns(
        f"{name}, environment alone",
        {"ALE": "alone.atari", "mpe": "alone.particles"}.get(family, "alone.single_agent"),
        cores=None if family == "ALE" else 1,
        env=workload.env,
        num_env=workload.settings.get("num_env", 1),
        seconds=bench.seconds / 2,
    )


def _by_round(ours: list[Sample], theirs: list[Sample]) -> str:
    return ", ".join(f"{a['speed'] / b['speed']:.2f}" for a, b in zip(ours, theirs, strict=True))


def _with_range(runs: list[Sample]) -> str:
    speeds = [run["speed"] for run in runs]
    spread = f" ({min(speeds):,.0f}–{max(speeds):,.0f})" if len(runs) > 1 else ""
    return f"{median(runs):,.0f}{spread}"
