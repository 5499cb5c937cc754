"""Scores a run, a checkpoint or a SavedModel. The last line of output is JSON.

    tfppo-eval --load_path=runs/cartpole --episodes=20

The environment is the one trained on, unless flags say otherwise. With --env, --load_path also
takes random or module:callable.
"""

import contextlib
import itertools
import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from tfppo.backend import startup
from tfppo.cli import settings
from tfppo.cli.command import command, parse
from tfppo.config import Config, presets, stored
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.config.settings import POLICY_CODE
from tfppo.envs.make import preset_for
from tfppo.envs.recipe import EnvRecipe, RecipeSettings
from tfppo.errors import UsageError
from tfppo.evaluation import recording

if TYPE_CHECKING:
    from tfppo.evaluation.players import Player

_SETTINGS = (
    *("env", "env_kwargs", "wrappers", "max_episode_steps", "info_keys", "seed", "episode_limit"),
    *("vectorizer", "single_instance", "safe_mode", *POLICY_CODE),
)


@command
def main(arguments: list[str]) -> None:
    given = _read(arguments)
    asked = settings.given(given)

    startup.import_tensorflow(lean=True)
    from tfppo.evaluation import rendering
    from tfppo.evaluation.copies import separate_envs
    from tfppo.evaluation.episodes import Evaluation, evaluate
    from tfppo.evaluation.players import TrainedPlayer

    video = given.video and Path(given.video).expanduser()
    if video:
        rendering.require_destination(video)
    trained, opponent = _players(given.load_path, "" if given.play else given.opponent, asked)
    saved = [each.config for each in (trained, opponent) if isinstance(each, TrainedPlayer)]
    config = _changed(saved[0] if saved else _preset(asked), asked)
    stored.vet_code(
        config, {"env", "wrappers"} - asked.given.keys(), given.load_path, asked.safe_mode
    )
    recipe = EnvRecipe.find(str(config.env), config.select(RecipeSettings))
    if video:
        rendering.record(recipe, config, trained, video, given.deterministic, opponent=opponent)
    if given.play:
        with contextlib.closing(
            rendering.play(recipe, config, trained, given.deterministic)
        ) as shown:
            result = Evaluation.of(list(itertools.islice(shown, given.episodes)))
    else:
        with separate_envs(recipe, config, given.episodes) as envs:
            result = evaluate(
                envs, trained, given.episodes, given.deterministic, opponent, given.record
            )
    print(json.dumps(result.summary()))


def _players(path: str, opponent: str | None, asked: Config) -> tuple["Player", "Player | None"]:
    from tfppo.checkpoint import store
    from tfppo.evaluation.players import TrainedPlayer
    from tfppo.training import loading

    if opponent == "pool":
        state = store.read(path)
        policies, config = loading.read_policies(Path(path), state, asked)
        return TrainedPlayer.of(policies, config), loading.load_pool(policies, config, state.parts)
    careful = Config(safe_mode=asked.safe_mode)
    own = loading.load_opponent(path, asked)
    if opponent is None and isinstance(own, TrainedPlayer) and own.config.opponent:
        stored.vet_code(own.config, ["opponent"], path, asked.safe_mode)
        opponent = str(own.config.yardstick)
    return own, loading.load_opponent(opponent, careful) if opponent else None


def _preset(asked: Config) -> Config:
    """The settings where neither side was trained."""
    if not asked.env:
        raise UsageError(f"--load_path={asked.load_path} knows no environment. Give --env.")
    return presets.load(preset_for(asked)).replace(env=asked.env)


def _read(arguments: list[str]) -> flags.FlagValues:
    given = settings.define(_SETTINGS)
    flags.DEFINE_string(
        "load_path",
        None,
        "A run, a checkpoint file, a SavedModel, random or module:callable.",
        given,
    )
    flags.DEFINE_integer("episodes", 20, "Whole episodes to play.", 1, None, given)
    flags.DEFINE_bool("deterministic", True, "Take the most likely action, or else sample.", given)
    flags.DEFINE_string(
        "opponent",
        None,
        "random, pool, a saved policy or module:callable, to face in each seat.",
        given,
    )
    flags.DEFINE_string("video", None, "Also record one episode in this .mp4 file.", given)
    flags.DEFINE_string("record", None, "Keep the episodes in this .npz, as demonstrations.", given)
    flags.DEFINE_bool("play", False, "Show the episodes in the environment's window.", given)
    settings.refuse_positional(parse(given, arguments, __doc__))
    if not given.load_path:
        raise UsageError("Say what to score: --load_path=RUN, a checkpoint or a SavedModel.")
    is_scripted = given.load_path == "random" or re.fullmatch(r"[\w.-]+:[\w.]+", given.load_path)
    if not (is_scripted or Path(given.load_path).expanduser().exists()):
        raise UsageError(f"--load_path={given.load_path} does not exist.")
    if given.video and not given.video.endswith(".mp4"):
        raise UsageError(f"--video={given.video} must be a file name that ends in .mp4.")
    if given.play and given.opponent:
        raise UsageError("--play shows the policy in every seat. Leave out --opponent.")
    if given.play and given.record:
        raise UsageError("--play only shows episodes. Leave it out to --record them.")
    if given.record:
        recording.require_destination(Path(given.record).expanduser())
    return given


def _changed(trained: Config, asked: Config) -> Config:
    """Another environment keeps the wrappers, which shape the spaces, but not the arguments."""
    if trained.env not in (asked.env or trained.env, PYTHON_OBJECT):
        trained = trained.replace(env_kwargs={}, eval_env_kwargs={})
    others = {k: v for k, v in trained.eval_env_kwargs.items() if k not in asked.env_kwargs}
    config = trained.replace(**{"seed": trained.seed or 0, "eval_env_kwargs": others} | asked.given)
    if config.env == PYTHON_OBJECT:
        raise UsageError("This policy's environment was made in Python. Give --env=module:NAME.")
    return config


if __name__ == "__main__":
    sys.exit(main())
