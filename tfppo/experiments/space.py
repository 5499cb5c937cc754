"""The values that a searched setting may take, and the flag that each of them becomes."""

import ast
import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from tfppo.config import Config
from tfppo.config.schedule import Schedule
from tfppo.errors import UsageError

#: What the sampler draws for one setting: a number from a range, or the text of a choice.
Draw = float | str


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`. For a schedule, they are its highest value."""

    name: str
    low: float
    high: float
    log: bool = False
    whole: bool = False

    def __str__(self) -> str:
        kind = "log" if self.log else "int" if self.whole else "uniform"
        return f"{kind}:{self.low:.12g}:{self.high:.12g}"

    @property
    def extremes(self) -> tuple[Draw, ...]:
        return self.low, self.high

    def find(self, config: Config) -> Draw | None:
        """The draw that gives the value in `config`, if there is one."""
        value = peak(getattr(config, self.name))
        return value if value is not None and self.low <= value <= self.high else None

    def flag(self, draw: Draw, baseline: Config) -> str:
        """The setting's text. Where the `baseline` has a schedule, it keeps that shape."""
        if self.whole:
            number = str(round(float(draw)))
        else:
            # Enough figures to tell apart a thousand points of the range.
            narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
            rounded = float(f"{draw:.{3 + round(math.log10(narrowness))}g}")
            number = repr(min(max(rounded, self.low), self.high))
        shape = getattr(baseline, self.name)
        return _with_peak(shape, number) if isinstance(shape, Schedule) else number


@dataclasses.dataclass(frozen=True)
class Choice:
    """A list of values, each as the text of its flag."""

    name: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        lists = [x for x in self.values if "," in x and not x.startswith(("{", "lambda"))]
        return ",".join(f"[{x}]" if x in lists else x or "none" for x in self.values)

    @property
    def extremes(self) -> tuple[Draw, ...]:
        return self.values

    def find(self, config: Config) -> Draw | None:
        """The draw that gives the value in `config`, if there is one."""
        wanted = getattr(config, self.name)
        return next((text for text in self.values if value_of(self.name, text) == wanted), None)

    def flag(self, draw: Draw, baseline: Config) -> str:
        """The setting's text. A stored draw that is not in the list could name any code."""
        if draw not in self.values:
            raise UsageError(f"The study holds a value of {self.name} that --search does not list.")
        return str(draw)


Dimension = Range | Choice
Space = Mapping[str, Dimension]


def value_of(name: str, text: str) -> object:
    """A setting's value from the text of its flag. Raises `UsageError` if it cannot be read."""
    return getattr(Config().replace(**{name: text}), name)


def peak(value: object) -> float | None:
    """A number as it is, a schedule's highest value, and None for anything else."""
    if isinstance(value, Schedule):
        return max(value.values)
    return value if isinstance(value, int | float) else None


def _with_peak(schedule: Schedule, number: str) -> str:
    """The text of `schedule`, scaled so that its highest value is `number`."""
    values = np.array(schedule.values)
    if np.allclose(values / values.max(), np.linspace(0, 1, len(values))):
        return f"lambda f: {number}*f"
    function = ast.parse(str(schedule), mode="eval").body
    assert isinstance(function, ast.Lambda), "A schedule that varies is a function."
    variable, body = function.args.args[0].arg, ast.unparse(function.body)
    return f"lambda {variable}: {number}*({body})/{values.max():.12g}"
