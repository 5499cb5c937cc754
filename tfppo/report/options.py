"""What a report measures and how it shows it."""

import difflib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tfppo.config.settings import SETTINGS
from tfppo.errors import UsageError, brief, did_you_mean

#: As `group_by`: every setting in which the runs differ.
ALL_SETTINGS = "settings"
#: Inches, as in a two-column paper.
COLUMN_WIDTH = 3.25
_LOSSES = "policy_loss value_loss policy_entropy approxkl clipfrac grad_norm"
_MISC = "total_timesteps serial_timesteps nupdates episodes explained_variance optimizer_steps"
USUAL_COLUMNS = [
    *("eprewmean", "eplenmean", "eval_eprewmean", "eval_eplenmean", "fps"),
    *(f"loss/{name}" for name in _LOSSES.split()),
    *(f"misc/{name}" for name in [*_MISC.split(), "lr", "cliprange", "time_elapsed"]),
    *(f"time/{name}" for name in ("environment", "acting", "update", "logging")),
]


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
        _require_choice("score", self.score, ["training", "evaluation", "auc"])
        _require_choice("x_axis", self.x_axis, ["steps", "time"])
        for each in self.format:
            _require_choice("format", each, ["png", "pdf", "svg"])
        if self.metric is not None and not self.metric.strip():
            raise UsageError("`metric` needs a column of progress.csv, such as loss/approxkl.")
        if self.metric and self.score == "evaluation":
            raise UsageError("`score='evaluation'` is always a return. Drop it, or drop `metric`.")
        if ALL_SETTINGS in self.group_by and len(self.group_by) > 1:
            raise UsageError(f"`group_by` takes either {ALL_SETTINGS} or the names of settings.")
        given = self.threshold.values() if isinstance(self.threshold, Mapping) else [self.threshold]
        if not all(math.isfinite(value or 0) for value in given):
            raise UsageError("`threshold` must be a finite number.")
        for env, (zero, one) in self.normalize.items():
            if not 0 < self.sign * (one - zero) < math.inf:
                raise UsageError(f"`normalize` needs two finite scores of {env}, the worse first.")
        if self.width is not None and not self.paper_formats:
            raise UsageError("`width` is that of a paper's figures. Add `format='pdf'` or svg.")
        if self.width is not None and not 2 <= self.width <= 20:
            raise UsageError(f"`width={self.width:g}` must be from 2 to 20 inches.")

    @property
    def axis(self) -> str:
        """`steps` or `seconds`."""
        return "steps" if self.x_axis == "steps" else "seconds"

    @property
    def sign(self) -> int:
        """The factor that makes a higher value the better one."""
        return -1 if self.lower_is_better else 1

    @property
    def paper_formats(self) -> list[str]:
        return [each for each in self.format if each != "png"]

    @property
    def essential_files(self) -> list[str]:
        """The files without which no report is written."""
        curves = [f"curves.{suffix}" for suffix in ("png", "csv", *self.paper_formats)]
        return ["summary.csv", "report.html", *curves]

    def threshold_for(self, env: str) -> float | None:
        return self.threshold.get(env) if isinstance(self.threshold, Mapping) else self.threshold

    def check_environments(self, envs: Collection[str]) -> None:
        """Raises unless `threshold` and `normalize` fit a report on these environments."""
        for env in self.threshold if isinstance(self.threshold, Mapping) else ():
            _require_choice("threshold", env, envs)
        if self.normalize and len(envs) < 2:
            raise UsageError("`normalize` is for scores across environments, but there is one.")
        if self.normalize and (missing := [env for env in envs if env not in self.normalize]):
            raise UsageError(f"`normalize` lacks {brief(', '.join(missing))}. Give each a scale.")

    def check_spelling(self) -> None:
        """Refuses an unknown setting, and a metric that is nearly one of the usual columns.

        Any other metric may be one that the user's code logs, which only a run can show.
        """
        for name in self.group_by:
            if name not in (known := [*SETTINGS, ALL_SETTINGS]):
                hint = did_you_mean(name, known)
                raise UsageError(f"`group_by`: there is no setting {brief(name)}.{hint}")
        metric = (self.metric or "").lower()
        for column in USUAL_COLUMNS:
            if f"/{column}/" in f"/{metric}/":  # Itself, or that of one policy or agent.
                return
        near = difflib.get_close_matches(metric, USUAL_COLUMNS, cutoff=0.88)
        if near or any(column.endswith(f"/{metric}") for column in USUAL_COLUMNS):
            require_metric(metric, USUAL_COLUMNS)


def require_metric(metric: str, columns: Collection[str]) -> None:
    """Raises unless `metric` is among the `columns` that runs log. Capitals do not count."""
    if metric.lower() not in map(str.lower, columns):
        whole = [name for name in columns if name.lower().endswith(f"/{metric.lower()}")]
        hint = did_you_mean(whole[0] if whole else metric, columns)
        hint = hint or f" They log {brief(', '.join(sorted(columns)), 800)}."
        raise UsageError(f"`metric={brief(metric)!r}`: the runs log no such column.{hint}")


def _names(given: Sequence[str]) -> tuple[str, ...]:
    """From a list, or from text with commas between them."""
    names = given.split(",") if isinstance(given, str) else given
    return tuple(dict.fromkeys(name.strip() for name in names if name.strip()))


def _require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        listed, hint = brief(", ".join(choices)), did_you_mean(value, choices)
        raise UsageError(f"`{name}`: {brief(value)} is not one of {listed}.{hint}")
