"""Usage: tfppo-report DIR... --out=DIR

Compares the runs under the given directories, whether tfppo, baselines or Stable-Baselines3 wrote
them. A run is a directory with monitor files or a progress.csv. Name it <variant>-<seed>, or use
--group_by=settings.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfppo.cli.command import command, parse, respelt
from tfppo.errors import UsageError, brief
from tfppo.report import Options, write_report

#: tfppo-compare has these too.
FLAGS: dict[str, tuple] = {
    "out": ("report", "The directory for report.html and the rest."),
    "metric": (str, "Any column of progress.csv. If unset, the runs' best_metric or return."),
    "score": ("training", "training (a curve's end), auc (its area) or evaluation (.json)."),
    "lower_is_better": (False, "For a metric such as a loss or a cost."),
    "x_axis": ("steps", "steps or time: for auc, --threshold, curves.csv and --format."),
    "threshold": (list, "VALUE, or ENV=VALUE for each: report how soon runs reach it"),
    "normalize": (list, "ENV=ZERO:ONE for each: the scores that count as 0 and 1"),
    "group_by": (str, "Name variants after these settings, or with 'settings' all that differ."),
    "format": ("png", "pdf, svg or pdf,svg: figures for a paper, beside curves.png."),
    "width": (float, "Of those figures, in inches. If unset, a column's."),
}


@command
def main(arguments: list[str]) -> None:
    paths: list[str] = []
    values = parse(FLAGS, arguments, __doc__, paths)
    if not paths:
        raise UsageError("Name the directories that hold the runs: tfppo-report DIR... --out=DIR")
    out = Path(values.out).expanduser()
    print(respelt(write_report(map(Path, paths), out, options=options(values))), flush=True)


def options(values: flags.FlagValues) -> Options:
    form = "--threshold=200, or --threshold=CartPole-v1=475 for each environment"
    thresholds = {env: x for env, (x,) in _by_environment(values.threshold, 1, form).items()}
    scales = _by_environment(values.normalize, 2, "--normalize=CartPole-v1=22:500 for each one")
    return Options(
        score=values.score.lower(),
        metric=values.metric,
        lower_is_better=values.lower_is_better,
        x_axis=values.x_axis.lower(),
        threshold=thresholds.get("", thresholds or None),
        normalize={env: (zero, one) for env, (zero, one) in scales.items()},
        group_by=values.group_by or (),
        format=values.format,
        width=values.width,
    )


def _by_environment(given: Sequence[str] | None, count: int, form: str) -> dict[str, list[float]]:
    """Reads `ENV=NUMBER:...` entries of `count` numbers. Without `ENV=`, the id is empty."""
    found: dict[str, list[float]] = {}
    for entry in (entry for text in given or () for entry in text.split(",")):
        env, _, rest = (part.strip() for part in entry.rpartition("="))
        if found and (env in found or "" in (env, *found)):
            raise UsageError(f"There are two values for {env or 'all'}. Write {form}.")
        try:
            found[env] = [float(number) for number in rest.split(":")]
        except ValueError:
            found[env] = []
        if len(found[env]) != count:
            raise UsageError(f"Cannot read {brief(entry)!r}. Write {form}.")
    return found


if __name__ == "__main__":
    sys.exit(main())
