"""Periodic evaluations and videos. They have environments and random streams of their own."""

from pathlib import Path

from tfppo.callbacks.base import Agent, Callback
from tfppo.errors import UsageError
from tfppo.evaluation import rendering
from tfppo.evaluation.copies import allows_another_copy
from tfppo.logs.counters import Statistics


class Evaluator(Callback):
    """Adds the result of `agent.evaluate` to the statistics, every `eval_interval` updates."""

    def on_start(self, agent: Agent) -> None:
        config = agent.config
        if config.eval_interval and agent.envs.recipe is None:
            raise _needs_own_copies("eval_interval")
        if config.eval_interval and config.eval_env_kwargs:
            agent.evaluate(1)  # A wrong argument stops the run now, and not after hours.

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        config = agent.config
        if config.eval_interval and agent.updates % config.eval_interval == 0:
            result = agent.evaluate(config.eval_episodes)
            statistics.update(eval_eprewmean=result.mean_return, eval_eplenmean=result.mean_length)
            statistics.update({f"eval_info/{key}": x for key, x in result.info.items()})
            if config.env_restarts or result.failures:
                statistics["eval_failures"] = len(result.failures)
            for name, values in [
                ("objective/{}/mean", result.objectives),
                ("constraint/{}/mean", result.costs),
                ("constraint/{}/upper", result.cost_bounds),
            ]:
                statistics.update({f"eval_{name.format(key)}": x for key, x in values.items()})
            if result.win_rate is not None:
                rates = ("win_rate", "draw_rate", "loss_rate")
                statistics.update({f"eval_{name}": getattr(result, name) for name in rates})


class VideoRecorder(Callback):
    """Films the agent every `save_video_interval` steps of each copy."""

    def on_start(self, agent: Agent) -> None:
        if agent.config.save_video_interval:
            if not agent.config.log_path:
                raise UsageError("`save_video_interval` needs a `log_path` for its videos.")
            if not allows_another_copy(agent.envs):
                raise _needs_own_copies("save_video_interval")
            rendering.require_video(agent.envs.recipe, agent.config)
        self._filmed = _videos_due(agent)

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        config, recipe = agent.config, agent.envs.recipe
        if _videos_due(agent) > self._filmed:
            self.on_start(agent)  # `configure` may have turned videos on.
            path = Path(config.log_path, "videos", f"{agent.timesteps}.mp4")
            rendering.record(recipe, config, agent.player, path, False, config.save_video_length)


def _videos_due(agent: Agent) -> int:
    interval = agent.config.save_video_interval * agent.config.num_env * agent.cluster.size
    return interval and agent.timesteps // interval


def _needs_own_copies(setting: str) -> UsageError:
    return UsageError(
        f"`{setting}` needs environments of its own. Pass an id or a factory that can open another "
        "copy, in place of a vector environment."
    )
