"""Writes a policy's next version, and prints its path. It needs no environment.

    tfppo-export --load_path=runs/cartpole --export_path=serving/cartpole
    tfppo-export --load_path=runs/ball --export_path=Assets/Ball.onnx --format=unity

A SavedModel goes to BASE/<n>/. The others go to BASE/<policy>-<n>.onnx or .tflite, unless
--export_path names such a file.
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
    "format": ("savedmodel", "savedmodel, onnx, litert, or unity: the ONNX that ML-Agents runs."),
    **settings.table([*POLICY_CODE, "safe_mode"]),
}


@command
def main(arguments: list[str]) -> None:
    given = parse(_FLAGS, arguments, __doc__)
    if not (given.load_path and given.export_path):
        raise UsageError("Give both --load_path=RUN and --export_path=BASE.")
    if given.format not in ("savedmodel", "onnx", "litert", "unity"):
        raise UsageError(f"--format is savedmodel, onnx, litert or unity, not {given.format!r}.")
    if given.format == "savedmodel" and given.export_path.endswith((".onnx", ".tflite")):
        raise UsageError(f"A SavedModel is a directory. For {given.export_path}, give --format.")
    state = store.read(given.load_path)

    startup.import_tensorflow(lean=True)
    from tfppo.evaluation.loading import read_policies
    from tfppo.export import saved_model, single_file

    policies, config = read_policies(Path(given.load_path), state, settings.given(given))
    if given.format == "savedmodel":
        paths = saved_model.export_next(policies, config, given.export_path)
    else:
        paths = single_file.export(policies, config, Path(given.export_path), given.format)
    print(*paths, sep="\n")


if __name__ == "__main__":
    sys.exit(main())
