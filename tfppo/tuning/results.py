"""What a finished search found, and the choice among its finalists."""

import dataclasses
import functools
import math

import numpy as np

from tfppo.compare import statistics
from tfppo.compare.statistics import Estimate
from tfppo.tuning.search import PRESET, Search
from tfppo.tuning.space import Draw


@dataclasses.dataclass(frozen=True)
class TrialResult:
    number: int
    #: A `worker.Ending`, or `pruned`. Only a finished trial has a score.
    ending: str
    score: float | None
    #: What the sampler drew, and the flags that this became.
    draws: dict[str, Draw]
    changes: dict[str, str]
    #: The metric by the index of each `worker.Point`.
    curve: dict[int, float]
    seconds: float = 0.0
    cause: str = ""

    @property
    def name(self) -> str:
        return "preset" if self.number == PRESET else f"trial {self.number}"

    @property
    def value(self) -> float | None:
        """The score or, for a pruned trial, the last point of its curve."""
        return self.curve[max(self.curve)] if self.ending == "pruned" else self.score

    def rank(self, sign: int) -> tuple[float, float]:
        """Orders finished trials by score, above pruned ones by how far they came."""
        if self.value is None:
            return 0, 0.0
        return max(self.curve) if self.score is None else math.inf, sign * self.value


@dataclasses.dataclass(frozen=True)
class Finalist:
    """A trial's settings on fresh seeds: the `scores` of the runs that finished."""

    trial: TrialResult
    scores: list[float]
    failures: int = 0

    @functools.cached_property
    def mean(self) -> Estimate:
        if not self.scores:
            return Estimate(math.nan, math.nan, math.nan)
        return statistics.mean(np.array(self.scores))


@dataclasses.dataclass(frozen=True)
class Results:
    """The first of the `finalists` is the preset. There are none if no trial finished."""

    search: Search
    trials: list[TrialResult]
    finalists: list[Finalist]

    @property
    def ranking(self) -> list[Finalist]:
        """The fewest failed runs first, then the best mean. The preset wins a tie."""

        def badness(finalist: Finalist) -> tuple[int, float]:
            mean = finalist.mean.value if finalist.scores else 0
            return finalist.failures, -self.search.sign * mean

        return sorted(self.finalists, key=badness)

    @property
    def best(self) -> Finalist:
        return self.ranking[0]

    @property
    def preset(self) -> Finalist:
        return self.finalists[0]

    def chance_against_preset(self) -> Estimate | None:
        """That a run of the best beats a run of the preset, if they differ and both have runs."""
        if self.best is self.preset or not self.preset.scores:
            return None
        best, preset = (self.search.sign * np.array(x.scores) for x in (self.best, self.preset))
        return statistics.probability_of_improvement([best], [preset])
