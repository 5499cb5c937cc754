"""The flags that say what a report shows, which tfppo-report and tfppo-compare share."""

from collections.abc import Iterator, Sequence

from absl import flags

from tfppo.errors import UsageError, brief
from tfppo.report.options import ALL_SETTINGS, COLUMN_WIDTH, Options


def define(values: flags.FlagValues) -> None:
    for name, default, meaning in [
        ("metric", None, "Any column of progress.csv. If unset, the episodes' return."),
        (
            "score",
            "training",
            "A run's score: training (its curve's last value, by default the mean of its last 100 "
            "episodes), evaluation (its evaluation.json) or auc (the area under its curve).",
        ),
        ("x_axis", "steps", "steps or time: for auc, --threshold, curves.csv and --format."),
        ("format", "png", "pdf, svg or pdf,svg: figures for a paper, beside curves.png."),
        (
            "group_by",
            None,
            f"Make the variants from these settings, or with '{ALL_SETTINGS}' from all in which "
            "the runs differ. If unset, from the directories' names.",
        ),
    ]:
        flags.DEFINE_string(name, default, meaning, values)
    flags.DEFINE_float(
        "width", None, f"Of those figures, in inches. If unset, {COLUMN_WIDTH}.", flag_values=values
    )
    flags.DEFINE_boolean("lower_is_better", False, "For a metric such as a loss or a cost.", values)
    flags.DEFINE_multi_string(
        "threshold", [], "VALUE, or ENV=VALUE for each: report how soon runs reach it", values
    )
    flags.DEFINE_multi_string(
        "normalize", [], "ENV=ZERO:ONE for each: the scores that count as 0 and 1", values
    )


def options(values: flags.FlagValues) -> Options:
    return Options(
        score=values.score.lower(),
        metric=values.metric,
        lower_is_better=values.lower_is_better,
        x_axis=values.x_axis.lower(),
        threshold=_threshold(values.threshold),
        normalize=_scales(values.normalize),
        group_by=values.group_by or (),
        format=values.format,
        width=values.width,
    )


def _threshold(given: Sequence[str]) -> float | dict[str, float] | None:
    form = "--threshold=200, or --threshold=CartPole-v1=475 for each environment"
    found = {env: numbers[0] for env, numbers in _by_environment("threshold", given, 1, form)}
    if "" in found and len(found) > 1:
        raise UsageError(f"--threshold is given for all environments and for one. Write {form}.")
    return found.get("", found or None)


def _scales(given: Sequence[str]) -> dict[str, tuple[float, float]]:
    form = "--normalize=CartPole-v1=22:500 for each environment"
    found = {env: (x[0], x[1]) for env, x in _by_environment("normalize", given, 2, form)}
    if "" in found:
        raise UsageError(f"--normalize needs the environment's id. Write {form}.")
    return found


def _by_environment(
    flag: str, given: Sequence[str], count: int, form: str
) -> Iterator[tuple[str, list[float]]]:
    """Reads `ENV=NUMBER:...` entries of `count` numbers. Without `ENV=`, the id is empty."""
    seen = set()
    for text in given:
        for entry in text.split(","):
            env, _, rest = (part.strip() for part in entry.rpartition("="))
            try:
                numbers = [float(number) for number in rest.split(":")]
            except ValueError:
                numbers = []
            if len(numbers) != count:
                raise UsageError(f"Cannot read --{flag}={brief(text)}. Write {form}.")
            if env in seen:
                raise UsageError(f"--{flag} has two values for {env or 'all'}. Write {form}.")
            seen.add(env)
            yield env, numbers
