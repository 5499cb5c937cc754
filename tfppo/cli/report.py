"""Usage: tfppo-report DIR... --out=DIR

Compares the runs under the given directories, whether tfppo, baselines or Stable-Baselines3 wrote
them. A run is a directory named <variant>-<seed> with monitor files or a progress.csv.
"""

import sys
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


@command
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

    print(write_report(map(Path, paths), Path(values.out).expanduser(), values.score))


if __name__ == "__main__":
    sys.exit(main())
