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
from tfppo.config.safe_mode import vet_code
from tfppo.config.settings import POLICY_CODE
from tfppo.config.shareable import LEFT_OUT
from tfppo.envs.attributes import AttributeLog
from tfppo.envs.failures import read_record
from tfppo.envs.make import open_for_evaluation, preset_for
from tfppo.envs.recipe import EnvRecipe, RecipeSettings
from tfppo.errors import UsageError

if TYPE_CHECKING:
    from tfppo.evaluation.players import Player
    from tfppo.networks.policy import Policy

_SETTINGS = (
    *("env", "env_kwargs", "wrappers", "max_episode_steps", "info_keys", "seed", "episode_limit"),
    *("vectorizer", "env_restarts", "env_timeout", "single_instance", "safe_mode", *POLICY_CODE),
    *("reward_weights", "constraints"),
)
_FLAGS = {
    "load_path": (str, "A run, a checkpoint file, a SavedModel, random or module:callable."),
    "opponent": (str, "random, pool, a saved policy or module:callable, to face in each seat."),
    "video": (str, "Also record one episode in this .mp4 file."),
    "record": (str, "Keep the episodes in this .npz, as demonstrations."),
    "replay": (str, "Instead, play the failed episode that an error names, in this process."),
    "episodes": (20, "Whole episodes to play.", 1),
    "deterministic": (True, "Take the most likely action, or else sample."),
    "play": (False, "Show the episodes in the environment's window."),
    **settings.table(_SETTINGS),
}


@command
def main(arguments: list[str]) -> None:
    given = _read(arguments)
    asked = settings.given(given)
    if given.replay:
        _replay(given.replay, asked)
        return

    startup.import_tensorflow(lean=True)
    from tfppo.evaluation import rendering
    from tfppo.evaluation.copies import separate_envs
    from tfppo.evaluation.episodes import Evaluation, evaluate
    from tfppo.evaluation.players import TrainedPlayer

    rival = "" if given.play else given.opponent
    player, opponent, attributes = _players(given.load_path, rival, asked)
    saved = {
        path: each.config
        for path, each in [(given.opponent, opponent), (given.load_path, player)]
        if isinstance(each, TrainedPlayer)
    }
    origin, trained = saved.popitem() if saved else (given.load_path, _preset(asked))
    config = _changed(trained, asked)
    vet_code(config, {"env", "wrappers"} - asked.given.keys(), origin, asked.safe_mode)
    recipe = EnvRecipe.find(str(config.env), config.select(RecipeSettings))
    count, deterministic = given.episodes, given.deterministic
    if video := given.video and Path(given.video).expanduser():
        rendering.require_destination(video)
        rendering.require_video(recipe, config)
    if given.play:
        with contextlib.closing(rendering.play(recipe, config, player, deterministic)) as shown:
            result = Evaluation.of(list(itertools.islice(shown, count)))
    else:
        kept = attributes.for_evaluation if trained.env in (config.env, PYTHON_OBJECT) else {}
        changes = {name: x for name, x in kept.items() if name not in asked.env_kwargs}
        with separate_envs(recipe, config, count, changes) as envs:
            result = evaluate(envs, player, count, deterministic, opponent, given.record, True)
    if video:
        rendering.record(recipe, config, player, video, deterministic, opponent=opponent)
    print(json.dumps(result.summary()))


def _replay(path: str, asked: Config) -> None:
    record = read_record(Path(path).expanduser())
    config = _changed(stored.completed(record["settings"]), asked)
    vet_code(config, {"env", "wrappers"} - asked.given.keys(), path, asked.safe_mode)
    recipe = EnvRecipe.find(str(config.env), config.select(RecipeSettings))
    alone = config.replace(num_env=1, vectorizer="sync")
    with contextlib.closing(open_for_evaluation(recipe, alone)) as envs:
        envs.reproduce(record)
    print("It did not fail: that took more than the episode's seed and actions, or is mended.")


def _players(
    name: str, opponent: str | None, asked: Config
) -> tuple["Player", "Player | None", AttributeLog]:
    """Both sides, and what the run's `set_attr` changed.

    An `opponent` of None is the one trained against, and an empty one is nobody.
    """
    from tfppo.evaluation import loading
    from tfppo.evaluation.players import TrainedPlayer
    from tfppo.opponents.loading import evaluation_opponent, load_opponent

    path, config, parts, attributes = Path(name).expanduser(), asked, {}, AttributeLog()
    policies: dict[str, Policy] = {}
    if name == "random" or not path.exists():
        player = load_opponent(name, asked, {})
    elif isinstance(found := loading.locate(path, asked.given), list):
        player = loading.load_exports(found, asked.safe_mode)
    else:
        (policies, config), parts = loading.read_policies(path, found, asked), found.parts
        player = TrainedPlayer.of(policies, config)
        attributes.restore(found.workers[0]["collector"]["envs"]["attributes"])
        if opponent is None:
            vet_code(config, ["opponent"], path, asked.safe_mode)
            loading.vet_copies({"opponents": parts.get("opponents", {})}, path, config)
    if opponent == "":
        return player, None, attributes
    return player, evaluation_opponent(opponent, policies, config, parts), attributes


def _preset(asked: Config) -> Config:
    """The settings where neither side was trained."""
    if not asked.env:
        raise UsageError(f"--load_path={asked.load_path} knows no environment. Give --env.")
    return presets.load(preset_for(asked)).replace(env=asked.env)


def _read(arguments: list[str]) -> flags.FlagValues:
    given = parse(_FLAGS, arguments, __doc__)
    if given.replay:
        return given
    if not given.load_path:
        raise UsageError("Say what to score: --load_path=RUN, a checkpoint or a SavedModel.")
    is_scripted = given.load_path == "random" or re.fullmatch(r"[\w.-]+:[\w.]+", given.load_path)
    if not (is_scripted or Path(given.load_path).expanduser().exists()):
        raise UsageError(f"--load_path={given.load_path} does not exist.")
    if given.video and not given.video.endswith(".mp4"):
        raise UsageError(f"--video={given.video} must be a file name that ends in .mp4.")
    if given.play and (given.opponent or given.record):
        raise UsageError("--play only shows the policy. Leave out --opponent and --record.")
    return given


def _changed(trained: Config, asked: Config) -> Config:
    """Another environment keeps the wrappers, which shape the spaces, but not the arguments."""
    if trained.env not in (asked.env or trained.env, PYTHON_OBJECT):
        trained = trained.replace(env_kwargs={}, eval_env_kwargs={})
    others = {k: v for k, v in trained.eval_env_kwargs.items() if k not in asked.env_kwargs}
    config = trained.replace(**{"seed": trained.seed or 0, "eval_env_kwargs": others} | asked.given)
    config = config.replace(log_path=None)  # Failures are not recorded in the run.
    if config.env in (PYTHON_OBJECT, LEFT_OUT):
        raise UsageError("The name of this policy's environment is not stored. Give --env.")
    if LEFT_OUT in str([trained.env_kwargs, trained.eval_env_kwargs]):
        config = config.replace(env_kwargs={**trained.env_kwargs, **asked.env_kwargs})
        arguments = {**config.env_kwargs, **others}
        if missing := {key: "..." for key, x in arguments.items() if LEFT_OUT in str(x)}:
            raise UsageError(
                "An export holds no text from env_kwargs, which may be secret. Give it again: "
                f"--env_kwargs='{json.dumps(missing)}'."
            )
    return config


if __name__ == "__main__":
    sys.exit(main())
