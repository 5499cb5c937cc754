"""What a report measures and how it shows it. Checking these needs none of the compare extra."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tfppo.errors import UsageError, brief, did_you_mean

SCORES = ("training", "evaluation", "auc")
FORMATS = ("png", "pdf", "svg")
#: Each choice of `x_axis`, and the attribute of a `Curve` that holds it.
AXES = {"steps": "steps", "time": "seconds"}
#: As `group_by`: every setting in which the runs differ.
ALL_SETTINGS = "settings"
#: Inches, as in a two-column paper.
COLUMN_WIDTH = 3.25
_WIDTHS = 2, 20


@dataclass(frozen=True)
class Options:
    """The flags of tfppo-report, under the same names. Raises for those that cannot work.

    Attributes:
        score: A run's score: its curve's last value (`training`), its `evaluation`, or the area
            under its curve (`auc`).
        metric: The column of progress.csv that makes the curve. If None, the episodes' return.
        lower_is_better: For a loss or a cost.
        x_axis: `steps` or `time`, for the area, the threshold, curves.csv and a paper's figures.
        threshold: A value of the metric to reach, for all environments or by environment.
        normalize: By environment, the scores that count as 0 and 1.
        group_by: The settings that make a variant, or `settings` for all that differ. If empty,
            the directories' names do.
        format: `pdf` and `svg` add figures for a paper. curves.png is always written.
        width: Of those figures, in inches. If None, a column's.
    """

    score: str = "training"
    metric: str | None = None
    lower_is_better: bool = False
    x_axis: str = "steps"
    threshold: float | Mapping[str, float] | None = None
    normalize: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    group_by: Sequence[str] = ()
    format: Sequence[str] = ()
    width: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "group_by", _names(self.group_by))
        object.__setattr__(self, "format", _names([x.lower() for x in _names(self.format)]))
        _require_choice("score", self.score, SCORES)
        _require_choice("x_axis", self.x_axis, AXES)
        for each in self.format:
            _require_choice("format", each, FORMATS)
        if self.metric is not None and not self.metric.strip():
            raise UsageError("--metric needs a column of progress.csv, such as loss/approxkl.")
        if self.metric and self.score == "evaluation":
            raise UsageError(
                "--score=evaluation is the return in evaluation.json, and cannot score --metric. "
                "Drop one of the two."
            )
        if ALL_SETTINGS in self.group_by and len(self.group_by) > 1:
            raise UsageError(f"--group_by takes either {ALL_SETTINGS} or the names of settings.")
        self._check_numbers()

    @property
    def axis(self) -> str:
        """`steps` or `seconds`."""
        return AXES[self.x_axis]

    @property
    def sign(self) -> int:
        """The factor that makes a higher value the better one."""
        return -1 if self.lower_is_better else 1

    @property
    def paper_formats(self) -> list[str]:
        return [each for each in self.format if each != "png"]

    def threshold_for(self, env: str) -> float | None:
        return self.threshold.get(env) if isinstance(self.threshold, Mapping) else self.threshold

    def check_environments(self, envs: Collection[str]) -> None:
        """Raises unless `threshold` and `normalize` fit a report on these environments."""
        thresholds = self.threshold if isinstance(self.threshold, Mapping) else {}
        for env in (env for env in thresholds if env not in envs):
            hint = did_you_mean(env, envs) or f" They are of {brief(', '.join(envs))}."
            raise UsageError(f"--threshold names {brief(env)}, but no run is of it.{hint}")
        if not self.normalize:
            return
        if len(envs) < 2:
            raise UsageError("--normalize is for scores across environments, but there is one.")
        if missing := [env for env in envs if env not in self.normalize]:
            raise UsageError(
                f"--normalize lacks {brief(', '.join(missing))}. Give every environment a scale, "
                f"as in --normalize={missing[0]}=0:500."
            )

    def _check_numbers(self) -> None:
        given = self.threshold
        for value in given.values() if isinstance(given, Mapping) else [given]:
            if value is not None and not math.isfinite(value):
                raise UsageError(f"--threshold={value} must be a finite number.")
        for env, (zero, one) in self.normalize.items():
            if not 0 < self.sign * (one - zero) < math.inf:
                raise UsageError(
                    f"--normalize={brief(env)}={zero:g}:{one:g} needs two finite scores, the worse "
                    "one first."
                )
        if self.width is not None and not self.paper_formats:
            raise UsageError("--width is that of a paper's figures. Add --format=pdf or svg.")
        if self.width is not None and not _WIDTHS[0] <= self.width <= _WIDTHS[1]:
            raise UsageError(
                f"--width={self.width:g} must be from {_WIDTHS[0]} to {_WIDTHS[1]} inches."
            )


def _names(given: Sequence[str]) -> tuple[str, ...]:
    """From a list, or from text with commas between them."""
    names = given.split(",") if isinstance(given, str) else given
    return tuple(dict.fromkeys(name.strip() for name in names if name.strip()))


def _require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(
            f"--{name}={brief(value)} is not one of {', '.join(choices)}."
            f"{did_you_mean(value, choices)}"
        )
