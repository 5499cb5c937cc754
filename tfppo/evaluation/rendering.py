"""Watching a policy: in a window, in a video, or by evaluations during training."""

import dataclasses
import functools
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from tfppo.config import Config
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.time_step import Episode
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError, missing_extra
from tfppo.evaluation.episodes import begin, seats_of, separate_envs
from tfppo.evaluation.players import Contestant
from tfppo.storage import files
from tfppo.training.callbacks import Callback

if TYPE_CHECKING:
    from tfppo.agent import PPO


def play(
    source: EnvRecipe, config: Config, side: Contestant, deterministic: bool
) -> Generator[Episode, None, None]:
    """Shows episode after episode in the environment's own window."""
    with separate_envs(_rendering(source, "human"), config, 1) as pool:
        step = begin(pool, side, deterministic)
        while True:
            yield from step(None)


def record(
    source: EnvRecipe,
    config: Config,
    side: Contestant,
    path: Path,
    deterministic: bool,
    steps: int | None = None,
    opponent: Contestant | str | None = None,
) -> None:
    """Writes an MP4 of `steps` steps, or else of one episode. An opponent leaves the first seat."""
    imageio = _imageio()
    with separate_envs(_rendering(source, "rgb_array"), config, 1) as pool:
        step = begin(pool, side, deterministic, opponent, seats_of(pool)[0] if opponent else None)
        fps, picture = _only_env(pool).metadata.get("render_fps", 30), _picture(pool, source)
        with files.storing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()  # ffmpeg would fail less clearly.
        with imageio.get_writer(path, fps=fps, macro_block_size=2, ffmpeg_log_level="error") as mp4:
            for _ in range(steps or config.episode_limit):
                mp4.append_data(picture)
                if step(None) and not steps:
                    break
                picture = _picture(pool, source)


class Watcher(Callback):
    """Periodic evaluations and videos. They use their own environments and random streams."""

    def on_start(self, agent: "PPO") -> None:
        config = agent.config
        if (config.eval_interval or config.save_video_interval) and agent.envs.source is None:
            raise UsageError(
                "eval_interval and save_video_interval need environments of their own. "
                "Pass an id or a factory in place of a vector environment."
            )
        if config.save_video_interval and (source := agent.envs.source):
            _imageio()  # Whatever would stop the first video stops the run now.
            with separate_envs(_rendering(source, "rgb_array"), config, 1) as pool:
                pool.reset()
                _picture(pool, source)
        self._filmed = self._video_number(agent)

    def on_update(self, agent: "PPO", statistics: dict[str, float]) -> None:
        config, source = agent.config, agent.envs.source
        if config.eval_interval and agent.updates % config.eval_interval == 0:
            result = agent.evaluate(config.eval_episodes)
            statistics.update(eval_eprewmean=result.mean_return, eval_eplenmean=result.mean_length)
        number = self._video_number(agent)
        if number > self._filmed and source and config.log_path and agent.cluster.rank == 0:
            self._filmed, path = number, Path(config.log_path, "videos", f"{agent.timesteps}.mp4")
            record(source, config, agent.side, path, False, config.save_video_length)

    def _video_number(self, agent: "PPO") -> int:
        interval = agent.config.save_video_interval * agent.config.num_env * agent.cluster.size
        return interval and agent.timesteps // interval


def _rendering(source: EnvRecipe, mode: str) -> EnvRecipe:
    factory = functools.partial(_make_rendering, source.factory)
    return dataclasses.replace(
        source, factory=factory, kwargs={**source.kwargs, "render_mode": mode}
    )


def _make_rendering(factory: Callable[..., Any], /, render_mode: str, **kwargs: Any) -> Any:
    """A factory that takes no `render_mode` may still make an environment that has that mode."""
    try:
        return factory(render_mode=render_mode, **kwargs)
    except TypeError as error:
        if "render_mode" not in str(error):
            raise
        env = factory(**kwargs)
        if render_mode not in getattr(env, "metadata", {}).get("render_modes", ()):
            env.close()
            raise
    env.unwrapped.render_mode = render_mode
    return env


def _only_env(pool: VecEnv) -> Any:
    vectorizer: Any = pool.vectorizer
    return vectorizer.games[0].env


def _picture(pool: VecEnv, source: EnvRecipe) -> Any:
    try:
        picture = _only_env(pool).render()
    except NotImplementedError:
        picture = None
    except gymnasium.error.DependencyNotInstalled:
        raise missing_extra(f"Rendering {source.label}", "video") from None
    if not hasattr(picture, "shape"):
        raise UsageError(f"{source.label} does not render pictures (render_mode rgb_array).")
    return picture


def _imageio() -> Any:
    try:
        import imageio.v2
        import imageio_ffmpeg  # noqa: F401
    except ImportError:
        raise missing_extra("Recording a video", "video") from None
    return imageio.v2
