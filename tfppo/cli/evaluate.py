"""Scores a run, a checkpoint or a SavedModel. The last line of output is JSON.

    tfppo-eval --load_path=runs/cartpole --episodes=20

The environment is the one trained on, unless flags say otherwise.
"""

import contextlib
import itertools
import json
import sys
from pathlib import Path
from typing import Any

from absl import flags

from tfppo.backend import startup
from tfppo.cli import settings
from tfppo.cli.command import command, parse
from tfppo.config import Config
from tfppo.config.values import PYTHON_OBJECT
from tfppo.envs.recipe import EnvRecipe
from tfppo.errors import UsageError

_SETTINGS = ("env", "env_kwargs", "wrappers", "info_keys", "seed", "episode_limit", "vectorizer")


@command
def main(arguments: list[str]) -> None:
    given = _read(arguments)
    changes = {k: v for k, v in settings.given(given).given.items() if k in _SETTINGS}

    startup.import_tensorflow()
    from tfppo.evaluation import episodes as evaluation
    from tfppo.evaluation import rendering as watching
    from tfppo.evaluation.players import Contestant

    side = Contestant.load(given.load_path)
    opponent = (
        given.opponent if given.opponent in (None, "random") else Contestant.load(given.opponent)
    )
    config = _changed(side.config, changes)
    source = EnvRecipe.find(config.env, config)
    if given.video:
        path = Path(given.video).expanduser()
        watching.record(source, config, side, path, given.deterministic, opponent=opponent)
    if given.play:
        with contextlib.closing(watching.play(source, config, side, given.deterministic)) as shown:
            result = evaluation.Evaluation.of(list(itertools.islice(shown, given.episodes)))
    else:
        with evaluation.separate_envs(source, config, given.episodes) as pool:
            result = evaluation.evaluate(pool, side, given.episodes, given.deterministic, opponent)
    print(json.dumps(result.summary()))


def _read(arguments: list[str]) -> flags.FlagValues:
    given = settings.define(_SETTINGS)
    flags.DEFINE_string("load_path", None, "A run, a checkpoint file or a SavedModel.", given)
    flags.DEFINE_integer("episodes", 20, "Whole episodes to play.", 1, None, given)
    flags.DEFINE_bool("deterministic", True, "Take the most likely action, or else sample.", given)
    flags.DEFINE_string("opponent", None, "random or a saved policy, to face in each seat.", given)
    flags.DEFINE_string("video", None, "Also record one episode in this .mp4 file.", given)
    flags.DEFINE_bool("play", False, "Show the episodes in the environment's window.", given)
    settings.refuse_positional(parse(given, arguments, __doc__))
    if not given.load_path:
        raise UsageError("Say what to score: --load_path=RUN, a checkpoint or a SavedModel.")
    if not Path(given.load_path).expanduser().exists():
        raise UsageError(f"--load_path={given.load_path} does not exist.")
    if given.opponent not in (None, "random") and not Path(given.opponent).expanduser().exists():
        raise UsageError(f"--opponent={given.opponent} is neither random nor a path that exists.")
    if given.video and not given.video.endswith(".mp4"):
        raise UsageError(f"--video={given.video} must be a file name that ends in .mp4.")
    if given.play and given.opponent:
        raise UsageError("--play shows the policy in every seat. Leave out --opponent.")
    return given


def _changed(trained: Config, changes: dict[str, Any]) -> Config:
    """Another environment keeps the wrappers, which shape the spaces, but not the arguments."""
    if trained.env not in (changes.get("env", trained.env), PYTHON_OBJECT):
        changes = {"env_kwargs": {}} | changes
    config = trained.replace(**{"seed": trained.seed or 0} | changes)
    if config.env == PYTHON_OBJECT:
        raise UsageError("This policy's environment was made in Python. Give --env=module:NAME.")
    return config


if __name__ == "__main__":
    sys.exit(main())
