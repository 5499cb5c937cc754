"""Usage: tfppo-report DIR... --out=DIR

Compares the runs under the given directories, whether tfppo, baselines or Stable-Baselines3 wrote
them. A run is a directory with monitor files or a progress.csv. Name it <variant>-<seed>, or use
--group_by=settings.
"""

import sys
from pathlib import Path

from absl import flags

from tfppo.cli import report_flags
from tfppo.cli.command import command, parse
from tfppo.errors import UsageError, with_flags
from tfppo.report import write_report


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_string("out", "report", "The directory for report.html and the rest.", values)
    report_flags.define(values)
    paths = parse(values, arguments, __doc__)
    if not paths:
        raise UsageError("Name the directories that hold the runs: tfppo-report DIR... --out=DIR")
    options, out = report_flags.options(values), Path(values.out).expanduser()
    summary = write_report(map(Path, paths), out, options=options)
    print(with_flags(summary, list(values)), flush=True)


if __name__ == "__main__":
    sys.exit(main())
