"""A search's results as tables of text, which the page and the terminal both show."""

import collections
import math
from collections.abc import Mapping

from tfppo.compare.sections import Section, _cells
from tfppo.compare.statistics import ENOUGH_SEEDS
from tfppo.compare.terminal import printable
from tfppo.tuning.importance import ENOUGH_TRIALS
from tfppo.tuning.results import Results, TrialResult
from tfppo.tuning.search import Search
from tfppo.tuning.worker import POINTS


def score_name(search: Search) -> str:
    metric = "return" if search.metric == "eprewmean" else printable(search.metric)
    names = {"training": f"final {metric}", "auc": f"mean {metric} over the run"}
    return names.get(search.score, "return in evaluation")


def verdict(results: Results) -> str:
    """The outcome of the search in a sentence or two."""
    best, chance = results.best, results.chance_against_preset()
    if best is results.preset:
        return "No trial beat the preset on fresh seeds, so best.flags has the preset's settings."
    start = f"best.flags has the settings of {best.trial.name}."
    if chance is None:
        return f"{start} No run of the preset finished."
    value, interval = _cells(chance, 2)
    seeds = min(len(best.scores), len(results.preset.scores))
    if seeds < ENOUGH_SEEDS:
        judgement = f"Fewer than {ENOUGH_SEEDS} seeds cannot settle which is better."
    else:
        judgement = "It is better." if chance.low > 0.5 else "That is no clear difference."
    return (
        f"{start} The chance that a run of it beats a run of the preset is {value} "
        f"(95% interval: {interval}). {judgement}"
    )


def endings(results: Results) -> str:
    counts = collections.Counter(trial.ending for trial in results.trials)
    return ", ".join(f"{count} {ending}" for ending, count in counts.most_common())


def finalists(results: Results) -> Section:
    return Section(
        "On fresh seeds",
        f"The {score_name(results.search)}, on seeds that no trial had. Intervals are bootstrapped "
        "over seeds. The winner is still the best of several, so confirm it with tfppo-compare.",
        ["Settings", "In the search", "Seeds", "Mean", "95% interval"],
        [
            [
                each.trial.name + " (best)" * (each is results.best),
                each.trial.ending if each.trial.score is None else _number(each.trial.score),
                str(len(each.scores)) + f" (+{each.failures} failed)" * bool(each.failures),
                *(_cells(each.mean) if each.scores else ["none", "none"]),
            ]
            for each in results.ranking
        ],
        numeric=(1, 2, 3, 4),
    )


def settings(results: Results, importances: Mapping[str, float]) -> Section:
    space, preset = results.search.space, results.search.baseline.resolved.as_text()
    best = preset | results.best.trial.changes
    explanation = (
        "A setting's importance is its share in what sets the best quarter of the trials apart. "
        "From a few dozen trials, it is a rough guide."
        if importances
        else f"Importance needs at least {ENOUGH_TRIALS} trials, whose scores differ."
    )
    return Section(
        "Settings",
        explanation,
        ["Setting", "Searched", "Preset", "Best", "Importance"],
        [
            [
                name,
                *(printable(x or "none") for x in (str(space[name]), preset[name], best[name])),
                f"{importances[name]:.2f}" if name in importances else "unknown",
            ]
            for name in sorted(space, key=lambda name: -importances.get(name, 0))
        ],
        numeric=(4,),
    )


def trials(results: Results) -> Section:
    space = results.search.space
    return Section(
        "Trials",
        f"{endings(results)}. Each had one seed.",
        ["Trial", "Result", "Seconds", *space],
        [
            [
                str(trial.number),
                _result(trial),
                f"{trial.seconds:.0f}",
                *(printable(text or "none") for text in flags_of(results, trial)),
            ]
            for trial in results.trials
        ],
        numeric=(0, 1, 2),
    )


def failures(results: Results) -> Section:
    numbers = collections.defaultdict(list)
    for trial in results.trials:
        if trial.cause:
            numbers[printable(trial.cause)].append(str(trial.number))
    return Section(
        "Trials that went wrong",
        "output.log, on the machine that ran the trial, has more.",
        ["Trials", "Cause"],
        [[", ".join(found), cause] for cause, found in numbers.items()],
    )


def flags_of(results: Results, trial: TrialResult) -> list[str]:
    """The trial's value of each searched setting."""
    flags = trial.changes or results.search.baseline.resolved.as_text()
    return [flags[name] for name in results.search.space]


def _result(trial: TrialResult) -> str:
    if trial.score is not None:
        return _number(trial.score)
    if trial.ending == "pruned":
        return f"pruned at {max(trial.curve) / POINTS:.0%}"
    return trial.ending


def _number(value: float) -> str:
    return f"{value:,.0f}" if math.fabs(value) >= 1000 else f"{value:.4g}"
