"""One process of a search with Optuna and Stable-Baselines3. Runs in the peers' environment.

`python -m tools.benchmark.sb3_search JSON` works on the search that `tools.tuning_speed` describes
there. Like a worker of tfppo-tune, it stays alive between trials. It prints a line for each.
"""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch
from stable_baselines3.common.callbacks import BaseCallback

from tools.benchmark import sb3_agent
from tools.benchmark.recipe import Recipe


class Pruning(BaseCallback):
    """Reports the mean return of the last 100 episodes at `points` evenly spaced points."""

    def __init__(self, trial: optuna.Trial, total_steps: int, points: int) -> None:
        super().__init__()
        self._trial, self._total_steps, self._points = trial, total_steps, points
        self._reported = 0

    def mean_return(self) -> float:
        return float(np.mean([episode["r"] for episode in self.model.ep_info_buffer]))

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        reached = min(self._points, self.num_timesteps * self._points // self._total_steps)
        for index in range(self._reported + 1, reached + 1):
            self._trial.report(self.mean_return(), index)
            if self._trial.number and index < self._points and self._trial.should_prune():
                raise optuna.TrialPruned(f"pruned at {index / self._points:.0%}")
        self._reported = reached


def train(trial: optuna.Trial, plan: dict[str, Any]) -> float:
    """Trial 0 is the preset. A draw for a schedule is its highest value."""
    recipe = Recipe(**plan["recipe"] | {"seed": trial.number})
    for name, draw in trial.params.items():
        shape = getattr(recipe, name)
        value = json.loads(draw) if isinstance(draw, str) else draw
        if isinstance(shape, list):
            value = [value * each / max(shape) for each in shape]
        recipe = dataclasses.replace(recipe, **{name: value})
    pruning = Pruning(trial, recipe.num_timesteps, plan["points"])
    with tempfile.TemporaryDirectory() as logs:
        model = sb3_agent.build(recipe, Path(logs))
        try:
            model.learn(recipe.num_timesteps, callback=pruning, log_interval=None)
        finally:
            model.env.close()
    return pruning.mean_return()


def main(plan: dict[str, Any]) -> None:
    torch.set_num_threads(1)  # Trials go side by side, a core each.
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {k: optuna.distributions.json_to_distribution(x) for k, x in plan["space"].items()}
    study = optuna.load_study(
        study_name=None,
        storage=plan["storage"],
        sampler=optuna.samplers.TPESampler(**plan["sampler"]),
        pruner=optuna.pruners.MedianPruner(**plan["pruner"]),
    )
    while (trial := study.ask(space)).number < plan["trials"]:
        try:
            score = train(trial, plan)
        except optuna.TrialPruned as pruned:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            print(f"trial {trial.number}: {pruned}", flush=True)
        else:
            study.tell(trial, score)
            print(f"trial {trial.number}: scored {score:.4g}", flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
