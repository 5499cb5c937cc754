"""Draws a trial's settings with Optuna's TPE sampler."""

from collections.abc import Iterable

import optuna
from optuna import distributions
from optuna.trial import FrozenTrial, TrialState

from tfppo.tuning.search import PRESET, Search
from tfppo.tuning.space import Choice, Dimension, Draw


def draws_for(search: Search, number: int, others: Iterable[FrozenTrial]) -> dict[str, Draw]:
    """What trial `number` tries, given the `others`. The preset has only what lies in the space."""
    if number == PRESET:
        found = {name: each.find(search.baseline.resolved) for name, each in search.space.items()}
        return {name: draw for name, draw in found.items() if draw is not None}
    # A seed per trial, or processes that share the study would draw the same settings.
    sampler = optuna.samplers.TPESampler(
        seed=search.seed_for("sampler", number), n_startup_trials=random_trials(search.trials)
    )
    evidence = optuna.create_study(
        direction="minimize" if search.lower_is_better else "maximize", sampler=sampler
    )
    evidence.add_trials(_as_evidence(trial) for trial in others if trial.params)
    return evidence.ask({name: distribution(each) for name, each in search.space.items()}).params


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
