"""Stable-Baselines3 and its relatives, writing monitor files and a CSV row per update."""

from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback

from tools.benchmark import sb3_agent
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
