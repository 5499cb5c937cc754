"""What a search is: its space, its budget, and the settings and seeds of its runs."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
import optuna
from optuna import distributions
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tfppo.config.settings import SETTINGS
from tfppo.experiments.baseline import Baseline
from tfppo.experiments.space import Choice, Dimension, Draw, Space

#: The trial that runs the baseline as it is.
PRESET = 0


@dataclasses.dataclass(frozen=True)
class Search:
    """`trials` runs on a seed each. Then the preset and the `finalists` run on `seeds` new ones."""

    baseline: Baseline
    space: Space
    trials: int
    finalists: int
    seeds: int
    metric: str = "eprewmean"
    score: str = "training"
    lower_is_better: bool = False
    prune: bool = True

    @property
    def direction(self) -> StudyDirection:
        return StudyDirection.MINIMIZE if self.lower_is_better else StudyDirection.MAXIMIZE

    @property
    def against_random(self) -> bool:
        """Whether the return is that of games against random play, the same for every trial."""
        if "opponent" in self.space:
            return self.metric in ("eprewmean", "eval_eprewmean")
        return self.baseline.self_play and self.metric == "eprewmean"

    def draws(self, number: int, others: Iterable[FrozenTrial]) -> dict[str, Draw]:
        """What trial `number` tries, given the `others`. The preset has what lies in the space."""
        if number == PRESET:
            found = {name: each.find(self.baseline.resolved) for name, each in self.space.items()}
            return {name: draw for name, draw in found.items() if draw is not None}
        # A seed per trial, or commands that share the study would draw the same settings.
        sampler = optuna.samplers.TPESampler(
            seed=self.seed_for("sampler", number), n_startup_trials=random_trials(self.trials)
        )
        evidence = optuna.create_study(direction=self.direction, sampler=sampler)
        evidence.add_trials(_as_evidence(trial) for trial in others if trial.params)
        return evidence.ask({name: distribution(each) for name, each in self.space.items()}).params

    def changes(self, number: int, draws: Mapping[str, Draw]) -> dict[str, str]:
        """The flags in which a trial differs from the baseline."""
        if number == PRESET:
            return {}
        resolved = self.baseline.resolved
        return {name: each.flag(draws[name], resolved) for name, each in self.space.items()}

    def seed_for(self, purpose: str, number: int) -> int:
        """A seed of 31 random bits, so none of the small ones that comparisons count through."""
        key = (number, *purpose.encode())
        stream = np.random.SeedSequence(self.baseline.given.seed or 0, spawn_key=key)
        return int(stream.generate_state(1)[0] >> 1)

    def definition(self) -> dict[str, str]:
        """All that must be equal for two commands to work on one search, by the flag's name."""
        settings = {
            name: text
            for name, text in self.baseline.resolved.as_text().items()
            if name in ("load_path", "demonstrations", "callbacks")
            or not (SETTINGS[name].local or SETTINGS[name].bookkeeping)
        }
        return settings | {
            "search": " ".join(f"{name}={self.space[name]}" for name in sorted(self.space)),
            "metric": self.metric,
            "score": self.score + " against random play" * self.against_random,
            "lower_is_better": str(self.lower_is_better).lower(),
        }


def random_trials(trials: int) -> int:
    """How many of a search's trials end before the sampler stops drawing at random."""
    return min(10, 1 + trials // 3)


def distribution(dimension: Dimension) -> distributions.BaseDistribution:
    if isinstance(dimension, Choice):
        return distributions.CategoricalDistribution(dimension.values)
    if dimension.whole:
        low, high = int(dimension.low), int(dimension.high)
        return distributions.IntDistribution(low, high, log=dimension.log)
    return distributions.FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _as_evidence(trial: FrozenTrial) -> FrozenTrial:
    """The sampler ignores a failed trial, and so would return to its settings as unexplored.

    It ranks one that was pruned before any report as the worst.
    """
    if trial.state != TrialState.FAIL:
        return trial
    return optuna.create_trial(
        state=TrialState.PRUNED, params=trial.params, distributions=trial.distributions
    )
