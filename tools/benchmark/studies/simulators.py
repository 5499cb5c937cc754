"""How much of the rate that a slow simulator allows is reached, also with failures and on Ray?"""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tfppo.config import Config, presets
from tools.benchmark import matching
from tools.benchmark.bench import Bench, Sample, median
from tools.benchmark.probes import slow
from tools.benchmark.tables import Row, at_least

TITLE = "Copies whose steps wait 5 to 200 ms"
_FAILING = {"env_kwargs": {"fails": 1 / 500}, "env_restarts": 1000, "env_timeout": 0.5}
#: An update takes eight seconds.
_LONGER = 6


def study(bench: Bench) -> Iterator[tuple[str, Row]]:
    """One at a time, since a stopped trainer would take its copies for hung."""

    def ours(copies: int, **settings: Any) -> list[Sample]:
        settings |= {"num_env": copies}
        how = {"env": slow.ID, "settings": settings, "seconds": _LONGER * bench.seconds}
        return bench.interleave(lambda: bench.turns("slow", "ours.speed", warmup=1, **how))[0]

    def row(name: str, runs: list[Sample], against: str, ratio: str) -> tuple[str, Row]:
        speed = {"Run": name, "Steps per second": f"{median(runs):.0f}"}
        return TITLE, speed | {"Against": against, "Ratio": ratio}

    plain = ours(16)
    speed = median(plain)
    yield row("16", plain, "what the waits allow", at_least(speed * slow.MEAN_WAIT / 16, 0.8))
    if bench.peers_python:
        config = presets.resolve(Config(env=slow.ID, num_env=16, num_timesteps=10**9), "default")
        how = {"library": "sb3", "threads": 1, "vector": "SubprocVecEnv", "seconds": 1, "warmup": 1}
        how |= {"python": bench.peers_python, "recipe": asdict(matching.to_recipe(config))}
        (peer,) = bench.interleave(lambda: bench.turns("slow, sb3", "sb3.speed", **how))
        yield row("16, SubprocVecEnv", peer, "tfppo over this", at_least(speed / median(peer), 2))
    failing = ours(16, **_FAILING)
    title, cells = row("16, failing", failing, "16", at_least(median(failing) / speed, 0.8))
    yield title, cells | {"Return": " to ".join(f"{x:.0f}" for x in failing[0]["returns"])}
    on_ray = ours(64, vectorizer="ray")
    yield row("64 on Ray", on_ray, "16", at_least(median(on_ray) / speed, 3))
