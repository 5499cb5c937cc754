"""Usage: tfppo-report DIR... --out=DIR

Compares the runs under the given directories, whether tfppo, baselines or Stable-Baselines3 wrote
them. A run is a directory named <variant>-<seed> with monitor files or a progress.csv.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from absl import flags

from tfppo.cli.command import command, parse
from tfppo.compare import require_extra
from tfppo.errors import UsageError


def define_score(values: flags.FlagValues) -> None:
    flags.DEFINE_enum(
        "score",
        "training",
        ["training", "evaluation"],
        "A run's score: the mean of its last 100 training episodes, or its evaluation.json.",
        flag_values=values,
    )


@contextlib.contextmanager
def closed_pipe_as_exit() -> Iterator[None]:
    """Ends quietly if the output's reader is gone, with the status that shells give SIGPIPE."""
    try:
        yield
    except BrokenPipeError:
        for descriptor in (1, 2):  # Python flushes both once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        raise SystemExit(141) from None


@command
@closed_pipe_as_exit()
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_string(
        "out", "report", "Where to write report.html, curves.png and summary.csv.", values
    )
    define_score(values)
    paths = parse(values, arguments, __doc__)
    if not paths:
        raise UsageError("Name the directories that hold the runs: tfppo-report DIR... --out=DIR")
    require_extra()
    from tfppo.compare.report import write_report

    print(write_report(map(Path, paths), Path(values.out).expanduser(), values.score), flush=True)


if __name__ == "__main__":
    sys.exit(main())
