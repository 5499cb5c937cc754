"""Scores a run, a checkpoint or a SavedModel. The last line of output is JSON.

    tfppo-eval --load_path=runs/cartpole --episodes=20

The environment is the one trained on, unless flags say otherwise.
"""

import itertools
import json
import sys
from pathlib import Path

from absl import flags

from tfppo import runtime
from tfppo.cli import settings
from tfppo.cli.command import command, parse
from tfppo.config.values import PYTHON_OBJECT
from tfppo.envs.source import Source
from tfppo.errors import UsageError

_SETTINGS = ("env", "env_kwargs", "wrappers", "info_keys", "seed", "episode_limit", "vectorizer")


@command
def main(arguments: list[str]) -> None:
    given = settings.define(_SETTINGS)
    flags.DEFINE_string("load_path", None, "A run, a checkpoint file or a SavedModel.", given)
    flags.DEFINE_integer("episodes", 20, "Whole episodes to play.", 1, None, given)
    flags.DEFINE_bool("deterministic", True, "Take the most likely action, or else sample.", given)
    flags.DEFINE_string(
        "opponent", None, "random, or the path of a saved one: play each seat.", given
    )
    flags.DEFINE_string("video", None, "Also record one episode in this .mp4 file.", given)
    flags.DEFINE_bool("play", False, "Show the episodes in the environment's window.", given)
    settings.refuse_positional(parse(given, arguments, __doc__))
    changes = settings.given(given).given
    changes = {name: value for name, value in changes.items() if name in _SETTINGS}
    if not given.load_path:
        raise UsageError("Say what to score: --load_path=RUN, a checkpoint or a SavedModel.")
    if not Path(given.load_path).expanduser().exists():
        raise UsageError(f"--load_path={given.load_path} does not exist.")
    if given.video and not given.video.endswith(".mp4"):
        raise UsageError(f"--video={given.video} must be a file name that ends in .mp4.")
    if given.play and given.opponent:
        raise UsageError("--play shows the policy in every seat. Leave out --opponent.")

    runtime.import_tensorflow()
    from tfppo.runs import evaluation, watching
    from tfppo.runs.actors import Side

    side = Side.load(given.load_path)
    if changes.get("env", side.config.env) != side.config.env and side.config.env != PYTHON_OBJECT:
        changes = {"env_kwargs": {}} | changes
    config = side.config.replace(**{"seed": side.config.seed or 0} | changes)
    if config.env == PYTHON_OBJECT:
        raise UsageError(
            "This policy's environment was made in Python. Name it: --env=module:NAME."
        )
    source = Source.find(config.env, config)
    if given.video:
        watching.record(source, config, side, Path(given.video), given.deterministic)
    if given.play:
        shown = watching.play(source, config, side, given.deterministic)
        result = evaluation.Evaluation.of(list(itertools.islice(shown, given.episodes)))
    else:
        opponent = (
            given.opponent if given.opponent in (None, "random") else Side.load(given.opponent)
        )
        with evaluation.separate_envs(source, config, given.episodes) as pool:
            result = evaluation.evaluate(pool, side, given.episodes, given.deterministic, opponent)
    print(json.dumps(result.summary()))


if __name__ == "__main__":
    sys.exit(main())
