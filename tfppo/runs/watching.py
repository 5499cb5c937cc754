"""Watching a policy: in a window, in a video, or by evaluations during training."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfppo.config import Config
from tfppo.envs.frame import Episode
from tfppo.envs.source import Source
from tfppo.errors import UsageError, missing_extra
from tfppo.runs import files
from tfppo.runs.actors import Side
from tfppo.runs.callbacks import Callback
from tfppo.runs.evaluation import begin, separate_envs

if TYPE_CHECKING:
    from tfppo.agent import PPO


def play(source: Source, config: Config, side: Side, deterministic: bool) -> Iterator[Episode]:
    """Shows episode after episode in the environment's own window."""
    with separate_envs(_rendering(source, "human"), config, 1) as pool:
        step = begin(pool, side, deterministic)
        while True:
            yield from step(None)


def record(
    source: Source,
    config: Config,
    side: Side,
    path: Path,
    deterministic: bool,
    steps: int | None = None,
) -> None:
    """Writes an MP4 of `steps` steps, or else of one episode."""
    imageio = _imageio()
    with separate_envs(_rendering(source, "rgb_array"), config, 1) as pool, files.storing(path):
        env, step = pool.stepper.games[0].env, begin(pool, side, deterministic)  # type: ignore[attr-defined]
        path.parent.mkdir(parents=True, exist_ok=True)
        fps = env.metadata.get("render_fps", 30)
        with imageio.get_writer(
            path, fps=fps, macro_block_size=2, ffmpeg_log_level="error"
        ) as video:
            for _ in itertools.repeat(None, steps or config.episode_limit):
                if (picture := env.render()) is None:
                    raise UsageError(f"{source.label} does not render pictures (rgb_array).")
                video.append_data(picture)
                if step(None) and not steps:
                    break


class Watcher(Callback):
    """Periodic evaluations and videos. They use their own environments and random streams."""

    def on_start(self, agent: "PPO") -> None:
        config = agent.config
        if (config.eval_interval or config.save_video_interval) and agent.envs.source is None:
            raise UsageError(
                "eval_interval and save_video_interval need environments of their own. "
                "Pass an id or a factory in place of a vector environment."
            )
        if config.save_video_interval:
            _imageio()
        self._filmed = self._video_number(agent)

    def on_update(self, agent: "PPO", statistics: dict[str, float]) -> None:
        config, source = agent.config, agent.envs.source
        if config.eval_interval and agent.updates % config.eval_interval == 0:
            result = agent.evaluate(config.eval_episodes)
            statistics |= {
                "eval_eprewmean": result.mean_return,
                "eval_eplenmean": result.mean_length,
            }
        number = self._video_number(agent)
        if number > self._filmed and source and config.log_path and agent.cluster.rank == 0:
            self._filmed, path = number, Path(config.log_path, "videos", f"{agent.timesteps}.mp4")
            record(source, config, agent.side, path, False, config.save_video_length)

    def _video_number(self, agent: "PPO") -> int:
        interval = agent.config.save_video_interval * agent.config.num_env * agent.cluster.size
        return interval and agent.timesteps // interval


def _rendering(source: Source, mode: str) -> Source:
    return dataclasses.replace(source, kwargs={**source.kwargs, "render_mode": mode})


def _imageio() -> Any:
    try:
        import imageio.v2
        import imageio_ffmpeg  # noqa: F401
    except ImportError:
        raise missing_extra("Recording a video", "video") from None
    return imageio.v2
