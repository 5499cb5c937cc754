"""Periodic evaluations and videos. They have environments and random streams of their own."""

from collections.abc import Callable
from pathlib import Path

from tfppo.config import Config
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.evaluation import rendering
from tfppo.evaluation.copies import allows_another_copy
from tfppo.evaluation.episodes import Evaluation
from tfppo.evaluation.players import Contestant
from tfppo.logs.counters import Counters, Statistics
from tfppo.training.callbacks import Agent, Callback

#: From a number of episodes to their result.
Evaluate = Callable[[int], Evaluation]


class PeriodicEvaluation(Callback):
    """Adds the result of `evaluate(eval_episodes)` to the statistics, every `eval_interval`."""

    def __init__(self, envs: VecEnv, counters: Counters, evaluate: Evaluate) -> None:
        self._envs, self._counters, self._evaluate = envs, counters, evaluate

    def on_start(self, agent: Agent) -> None:
        config = self._envs.config
        if config.eval_interval and self._envs.recipe is None:
            raise _needs_own_copies("eval_interval")
        if config.eval_interval and config.eval_env_kwargs:
            self._evaluate(1)  # A wrong argument stops the run now, and not after hours.

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        config = self._envs.config
        if config.eval_interval and self._counters.updates % config.eval_interval == 0:
            result = self._evaluate(config.eval_episodes)
            statistics.update(eval_eprewmean=result.mean_return, eval_eplenmean=result.mean_length)
            statistics.update({f"eval_info/{key}": x for key, x in result.info.items()})


class PeriodicVideo(Callback):
    """Films the `contestant` every `save_video_interval` steps of each of the `workers`' copies."""

    def __init__(
        self, envs: VecEnv, counters: Counters, contestant: Contestant, workers: int
    ) -> None:
        self._envs, self._counters = envs, counters
        self._contestant, self._workers, self._filmed = contestant, workers, 0

    def on_start(self, agent: Agent) -> None:
        config, recipe = self._envs.config, self._envs.recipe
        if config.save_video_interval:
            if recipe is None or not allows_another_copy(self._envs):
                raise _needs_own_copies("save_video_interval")
            rendering.require_video(recipe, config)
        self._filmed = self._number(config)

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        config, recipe = self._envs.config, self._envs.recipe
        if self._number(config) > self._filmed and recipe and config.log_path:
            self._filmed = self._number(config)
            path = Path(config.log_path, "videos", f"{self._counters.timesteps}.mp4")
            rendering.record(
                recipe, config, self._contestant, path, False, config.save_video_length
            )

    def _number(self, config: Config) -> int:
        interval = config.save_video_interval * config.num_env * self._workers
        return interval and self._counters.timesteps // interval


def _needs_own_copies(setting: str) -> UsageError:
    return UsageError(
        f"{setting} needs environments of its own. Pass an id or a factory that can open another "
        "copy, in place of a vector environment."
    )
