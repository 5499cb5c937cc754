"""Shows a policy playing: in the environment's window, or as a video."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator
from pathlib import Path
from types import ModuleType

import gymnasium
import numpy as np

from tfppo.config import Config
from tfppo.envs.adapters.kinds import Env
from tfppo.envs.episodes import Episode
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError, missing_extra
from tfppo.evaluation.copies import separate_envs
from tfppo.evaluation.episodes import begin, seats_of
from tfppo.evaluation.players import Player
from tfppo.storage import files

#: In the metadata of our videos, which tells them from a user's own.
_SIGNATURE = "recorded-by-tfppo"


def play(
    recipe: EnvRecipe, config: Config, player: Player, deterministic: bool
) -> Generator[Episode, None, None]:
    """Shows episode after episode in the environment's own window."""
    with separate_envs(_rendering(recipe, "human"), config, 1) as envs:
        step = begin(envs, player, deterministic)
        while True:
            yield from step(None)


def record(
    recipe: EnvRecipe,
    config: Config,
    player: Player,
    path: Path,
    deterministic: bool,
    steps: int | None = None,
    opponent: Player | None = None,
) -> None:
    """Writes an MP4 of `steps` steps, or else of one episode. An opponent leaves the first seat."""
    ffmpeg = _ffmpeg()
    require_destination(path)
    with separate_envs(_rendering(recipe, "rgb_array"), config, 1) as envs, envs.playing():
        step = begin(envs, player, deterministic, opponent, seats_of(envs)[0] if opponent else None)
        options = {
            "fps": envs.get_attr("metadata")[0].get("render_fps", 30),
            "output_params": ["-f", "mp4", "-metadata", f"comment={_SIGNATURE}"],
        }
        picture = _picture(envs, recipe)
        with files.staged(path) as partial:
            writer = ffmpeg.write_frames(
                str(partial.absolute()),
                picture.shape[1::-1],
                macro_block_size=2,
                ffmpeg_log_level="error",
                **options,
            )
            with contextlib.closing(writer):
                writer.send(None)
                for _ in range(steps or config.episode_limit):
                    writer.send(picture)
                    if step(None) and not steps:
                        break
                    picture = _picture(envs, recipe)


def require_destination(path: Path) -> None:
    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 4096))
            return _SIGNATURE.encode() in file.read()

    files.require_writable(path, is_ours, "Name another file for the video.")


def require_video(recipe: EnvRecipe, config: Config) -> None:
    """Whatever would stop a video stops the caller now."""
    _ffmpeg()
    with separate_envs(_rendering(recipe, "rgb_array"), config, 1) as envs:
        envs.reset()
        _picture(envs, recipe)


def _rendering(recipe: EnvRecipe, mode: str) -> EnvRecipe:
    factory = functools.partial(_make_rendering, recipe.factory)
    return dataclasses.replace(
        recipe, factory=factory, kwargs={**recipe.kwargs, "render_mode": mode}
    )


def _make_rendering(factory: Callable[..., Env], /, render_mode: str, **kwargs: object) -> Env:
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


def _picture(envs: VecEnv, recipe: EnvRecipe) -> np.ndarray:
    try:
        (picture,) = envs.call("render")
    except NotImplementedError:
        picture = None
    except gymnasium.error.DependencyNotInstalled:
        raise missing_extra(f"Rendering {recipe.label}", "video") from None
    if not hasattr(picture, "shape"):
        raise UsageError(f"{recipe.label} does not render pictures (render_mode rgb_array).")
    picture = np.asarray(picture)
    if picture.dtype.kind == "f" and picture.max() <= 1:
        picture = 255 * picture
    colours = np.broadcast_to(np.atleast_3d(picture)[..., :3], (*picture.shape[:2], 3))
    return np.ascontiguousarray(colours, np.uint8)


def _ffmpeg() -> ModuleType:
    try:
        import imageio_ffmpeg
    except ImportError:
        raise missing_extra("Recording a video", "video") from None
    return imageio_ffmpeg
