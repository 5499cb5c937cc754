"""Writes a policy as the next version of a SavedModel, BASE/<n>/, and prints its path.

    tfppo-export --load_path=runs/cartpole --export_path=serving/cartpole

It needs no environment.
"""

import sys
from pathlib import Path

from tfppo.backend import startup
from tfppo.checkpoint import store
from tfppo.cli import settings
from tfppo.cli.command import command, parse
from tfppo.config.settings import POLICY_CODE
from tfppo.errors import UsageError

_FLAGS = {
    "load_path": (str, "A run or a checkpoint file."),
    "export_path": (str, "BASE, the directory of the versions."),
    **settings.table([*POLICY_CODE, "safe_mode"]),
}


@command
def main(arguments: list[str]) -> None:
    given = parse(_FLAGS, arguments, __doc__)
    if not (given.load_path and given.export_path):
        raise UsageError("Give both --load_path=RUN and --export_path=BASE.")
    state = store.read(given.load_path)

    startup.import_tensorflow(lean=True)
    from tfppo.evaluation.loading import read_policies
    from tfppo.export.saved_model import export_next

    policies, config = read_policies(Path(given.load_path), state, settings.given(given))
    for path in export_next(policies, config, given.export_path):
        print(path)


if __name__ == "__main__":
    sys.exit(main())
