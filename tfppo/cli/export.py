"""Writes a policy as the next version of a SavedModel, BASE/<n>/, and prints its path.

    tfppo-export --load_path=runs/cartpole --export_path=serving/cartpole

It needs no environment.
"""

import sys

from absl import flags

from tfppo.backend import startup
from tfppo.checkpoint import store as checkpoints
from tfppo.cli import settings
from tfppo.cli.command import command, parse
from tfppo.errors import UsageError


@command
def main(arguments: list[str]) -> None:
    given = settings.define(())
    flags.DEFINE_string("load_path", None, "A run or a checkpoint file.", given)
    flags.DEFINE_string("export_path", None, "BASE, the directory of the versions.", given)
    settings.refuse_positional(parse(given, arguments, __doc__))
    if not (given.load_path and given.export_path):
        raise UsageError("Give both --load_path=RUN and --export_path=BASE.")
    state = checkpoints.read(given.load_path)

    startup.import_tensorflow()
    from tfppo.checkpoint import weights as policies
    from tfppo.export import saved_model as export

    config = checkpoints.config_of(state)
    for path in export.export_next(policies.rebuild(state, config), config, given.export_path):
        print(path)


if __name__ == "__main__":
    sys.exit(main())
