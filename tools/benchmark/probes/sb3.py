"""Stable-Baselines3 and its relatives, writing monitor files and a CSV row per update."""

import time
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback

from tools.benchmark import sb3_agent
from tools.benchmark.probes import resident
from tools.benchmark.probes.stopwatch import Stopwatch
from tools.benchmark.recipe import Recipe


class _Laps(BaseCallback):
    def __init__(self, stopwatch: Stopwatch) -> None:
        super().__init__()
        self._stopwatch = stopwatch

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps:  # Each rollout but the first follows an update.
            self._stopwatch.lap(self.model.num_timesteps)

    def _on_step(self) -> bool:
        return not self._stopwatch.finished


def speed(
    log_path: Path,
    recipe: dict[str, Any],
    seconds: float,
    warmup: int,
    library: str,
    threads: int,
    vector: str,
) -> dict[str, float]:
    torch.set_num_threads(threads)
    model = sb3_agent.build(Recipe(**recipe), log_path, vector=vector, sbx=library == "sbx")
    stopwatch = Stopwatch(seconds, warmup)
    model.learn(recipe["num_timesteps"], callback=_Laps(stopwatch))
    model.env.close()
    return stopwatch.reading()


def large(log_path: Path, recipe: dict[str, Any], threads: int) -> dict[str, float]:
    """The peak memory of a collection and two updates, and the second one's rows per second."""
    torch.set_num_threads(threads)
    rows = Recipe(**recipe).rows
    model = sb3_agent.build(Recipe(**recipe), log_path, vector="DummyVecEnv").learn(rows)
    start = time.perf_counter()
    model.train()
    speed = rows / (time.perf_counter() - start)
    model.env.close()
    parameters = sum(each.numel() for each in model.policy.parameters())
    return {"speed": speed, "peak": resident.peak(), "parameters": parameters}
