"""What a search hands to its report, as plain records."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dimension:
    """A searched setting: its `choices`, or else a range. `text` is how the user wrote it."""

    text: str
    choices: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 0.0
    log: bool = False


@dataclass(frozen=True)
class Trial:
    """One run of a search. Number 0 is the preset, and only a finished trial has a score."""

    number: int
    ending: str
    score: float | None
    #: What the sampler drew, and the text of each searched setting.
    draws: dict[str, float | str]
    settings: dict[str, str]
    #: The metric, by the fraction of the trial's `steps`.
    curve: dict[float, float]
    steps: int
    seconds: float = 0.0
    cause: str = ""

    @property
    def name(self) -> str:
        return f"trial {self.number}" if self.number else "preset"

    @property
    def value(self) -> float | None:
        """The score or, for a pruned trial, the last point of its curve."""
        return self.curve[max(self.curve)] if self.ending == "pruned" and self.curve else self.score

    def rank(self, sign: int) -> tuple[float, float]:
        """Orders finished trials by score, above pruned ones by how far they came."""
        if self.value is None:
            return 0, 0
        return max(self.curve) if self.score is None else math.inf, sign * self.value


@dataclass(frozen=True)
class Finalist:
    """A trial's settings on fresh seeds: the `scores` of the runs that finished, and the rest."""

    trial: Trial
    scores: list[float]
    failures: int = 0


@dataclass(frozen=True)
class SearchResults:
    """The first finalist is the preset. The text in `env_kwargs` is kept out of the report."""

    env: str
    preset: str
    space: Mapping[str, Dimension]
    trials: list[Trial]
    finalists: list[Finalist]
    metric: str = "eprewmean"
    score: str = "training"
    lower_is_better: bool = False
    env_kwargs: Mapping[str, object] = field(default_factory=dict)

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1

    @property
    def ranking(self) -> list[Finalist]:
        """The fewest failed runs first, then the best mean. The preset wins a tie."""
        return sorted(
            self.finalists,
            key=lambda x: (x.failures, -self.sign * statistics.fmean(x.scores or [0])),
        )

    @property
    def best(self) -> Finalist:
        return self.ranking[0]

    @property
    def score_name(self) -> str:
        metric = "return" if self.metric == "eprewmean" else self.metric
        names = {"training": f"final {metric}", "auc": f"mean {metric} over the run"}
        return names.get(self.score, "return in evaluation")

    def scores(self, finalist: Finalist) -> list[float]:
        """Those of all its runs. One that failed counts as the worst value seen in the search."""
        seen = [score for each in self.finalists for score in each.scores]
        for trial in self.trials:
            seen += [] if trial.score is None else [trial.score]
            seen += trial.curve.values()
        worst = (max if self.lower_is_better else min)(seen)
        return finalist.scores + [worst] * finalist.failures
