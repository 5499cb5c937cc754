"""Steps per second of the whole loop, against the fastest peer and the environment alone."""

from collections.abc import Iterator

from tools.benchmark.bench import Bench, Sample, Turns, median
from tools.benchmark.studies import screening
from tools.benchmark.tables import Row, at_least, at_most
from tools.benchmark.workloads import WORKLOADS


def study(name: str, bench: Bench) -> Iterator[tuple[str, Row]]:
    workload = WORKLOADS[name]
    screened = screening.screen(name, bench)
    rival = screening.fastest(screened) if screened else None

    contenders = {"tfppo": lambda: _train(name, bench)}
    if rival:
        contenders["peer"] = lambda: rival.turns(name, bench)
    if not workload.env.startswith("tensor/"):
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
        rounds = zip(runs["tfppo"], runs["peer"], strict=True)
        versus["By round"] = ", ".join(f"{a['speed'] / b['speed']:.2f}" for a, b in rounds)
    if "alone" in runs:
        versus["Environment alone"] = f"{median(runs['alone']):,.0f}"
        versus["Share"] = at_least(speed / median(runs["alone"]), workload.target_share, ".0%")
    for library in dict.fromkeys(setup.library for setup in screened):
        launches = [run["launch_seconds"] for s, run in screened.items() if s.library == library]
        launch[library] = f"{min(launches):.1f}"

    yield "Steps per second", versus
    yield "Seconds from launch to the first update (peers: their best run)", launch
    for setup, run in screened.items():
        row = {"Workload": name, "Setup": str(setup), "Steps per second": f"{run['speed']:,.0f}"}
        yield "Peer setups tried (one run each)", row


def _train(name: str, bench: Bench) -> Turns:
    workload = WORKLOADS[name]
    return bench.turns(
        f"{name}, tfppo",
        "ours.speed",
        env=workload.env,
        settings=workload.settings,
        seconds=bench.seconds,
        warmup=workload.warmup,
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


def _with_range(runs: list[Sample]) -> str:
    speeds = [run["speed"] for run in runs]
    spread = f" ({min(speeds):,.0f}–{max(speeds):,.0f})" if len(runs) > 1 else ""
    return f"{median(runs):,.0f}{spread}"
