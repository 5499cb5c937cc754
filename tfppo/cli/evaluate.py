"""Scores a run, a checkpoint or a SavedModel. The last line of output is JSON.

    tfppo-eval --load_path=runs/cartpole --episodes=20

The environment is the one trained on, unless flags say otherwise.
"""

import contextlib
import itertools
import json
import sys
from pathlib import Path

from absl import flags

from tfppo.backend import startup
from tfppo.cli import settings
from tfppo.cli.command import command, parse
from tfppo.config import Config, stored
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.config.settings import POLICY_CODE
from tfppo.envs.recipe import EnvRecipe, RecipeSettings
from tfppo.errors import UsageError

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
    from tfppo.training.loading import load_opponent, load_trained

    video = given.video and Path(given.video).expanduser()
    if video:
        rendering.require_destination(video)
    trained = load_trained(given.load_path, asked)
    opponent = given.opponent and load_opponent(given.opponent, Config(safe_mode=asked.safe_mode))
    config = _changed(trained.config, asked)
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
            result = evaluate(envs, trained, given.episodes, given.deterministic, opponent or None)
    print(json.dumps(result.summary()))


def _read(arguments: list[str]) -> flags.FlagValues:
    given = settings.define(_SETTINGS)
    flags.DEFINE_string("load_path", None, "A run, a checkpoint file or a SavedModel.", given)
    flags.DEFINE_integer("episodes", 20, "Whole episodes to play.", 1, None, given)
    flags.DEFINE_bool("deterministic", True, "Take the most likely action, or else sample.", given)
    flags.DEFINE_string(
        "opponent", None, "random, a saved policy or module:callable, to face in each seat.", given
    )
    flags.DEFINE_string("video", None, "Also record one episode in this .mp4 file.", given)
    flags.DEFINE_bool("play", False, "Show the episodes in the environment's window.", given)
    settings.refuse_positional(parse(given, arguments, __doc__))
    if not given.load_path:
        raise UsageError("Say what to score: --load_path=RUN, a checkpoint or a SavedModel.")
    if not Path(given.load_path).expanduser().exists():
        raise UsageError(f"--load_path={given.load_path} does not exist.")
    if given.video and not given.video.endswith(".mp4"):
        raise UsageError(f"--video={given.video} must be a file name that ends in .mp4.")
    if given.play and given.opponent:
        raise UsageError("--play shows the policy in every seat. Leave out --opponent.")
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
