"""The report on a search: its tables and its files."""

import collections
import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import optuna

from tfppo.config.shareable import LEFT_OUT
from tfppo.report import manifest, page, search_figures, statistics
from tfppo.report.grouping import hide_secrets
from tfppo.report.page import Section
from tfppo.report.search import SearchResults, Trial
from tfppo.report.text import numbers, printable, to_csv, with_interval

#: With fewer trials, the best quarter is one or two of them.
_ENOUGH_TRIALS = 8
_COLUMNS = ["trial", "ending", "score", "last_value", "fraction_trained", "seconds", "cause"]


def write(results: SearchResults, out: Path, best_flags: str) -> str:
    """See `tfppo.report.write_search_report`."""
    shares, results = importances(results), _without_secrets(results)
    history, by_setting = search_figures.pngs(results, shares)
    counts = collections.Counter(trial.ending for trial in results.trials).most_common()
    endings = f"{len(results.trials)} trials: {', '.join(f'{n} {x}' for x, n in counts)}."
    finalists, settings, verdict = (
        _finalists(results),
        _settings(results, shares),
        _verdict(results),
    )
    finalists.figures = {"The line in the history is the best score so far.": history}
    settings.figures = {"Each trial's score against each setting.": by_setting}
    trials = Section(
        "Trials",
        "Each had one seed.",
        ["Trial", "Result", "Seconds", *results.space],
        [
            [str(x.number), _result(x), f"{x.seconds:.0f}", *_flags(results, x)]
            for x in results.trials
        ],
        numeric=(0, 1, 2),
    )
    causes = [[str(trial.number), trial.cause] for trial in results.trials if trial.cause]
    failures = Section("Trials that went wrong", "See output.log.", ["Trial", "Cause"], causes)
    lead = [f"{results.env}, from the preset {results.preset}. {endings}", verdict]
    rows = []
    for x in results.trials:
        fraction, last = max(x.curve.items(), default=(0, None))
        measured = [x.score, last, fraction, round(x.seconds, 1)]
        rows.append([x.number, x.ending, *measured, x.cause, *map(x.settings.get, results.space)])
    contents = {
        "best.flags": best_flags.encode(errors="backslashreplace"),
        "tuning.html": page.html("tfppo search", lead, [], [finalists, settings, trials, failures]),
        "trials.csv": to_csv([*_COLUMNS, *results.space], rows),
    }
    manifest.write(out, contents)
    written = printable(f"Wrote {', '.join(contents)} to {out}")
    return page.terminal(endings, settings, finalists, verdict, written)


def importances(results: SearchResults) -> dict[str, float]:
    """Shares that add up to 1, largest first, by PED-ANOVA (Watanabe et al. 2023).

    It needs only the trials' order, so those that were pruned or failed count too, as the worst.
    """
    usable = [trial for trial in results.trials if trial.draws.keys() == results.space.keys()]
    ranks = [trial.rank(results.sign) for trial in usable]
    order = sorted(set(ranks))
    if len(usable) < _ENOUGH_TRIALS or len(order) < 2:
        return {}
    forms: dict[str, optuna.distributions.BaseDistribution] = {
        name: optuna.distributions.CategoricalDistribution(each.choices)
        if each.choices
        else optuna.distributions.FloatDistribution(each.low, each.high, each.log)
        for name, each in results.space.items()
    }
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        optuna.create_trial(params=trial.draws, distributions=forms, value=order.index(rank))
        for trial, rank in zip(usable, ranks, strict=True)
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _without_secrets(results: SearchResults) -> SearchResults:
    """With shareable settings and choices, and no text of `env_kwargs` in a failure's cause."""
    choices = {name: [{name: x} for x in each.choices] for name, each in results.space.items()}
    settings = [dict(trial.settings) for trial in results.trials]
    hide_secrets([*(each for own in choices.values() for each in own), *settings])
    space = dict(results.space)
    for name, own in choices.items():
        if (shown := tuple(each[name] for each in own)) != space[name].choices:
            space[name] = dataclasses.replace(space[name], text=",".join(shown), choices=shown)
    trials = []
    for trial, safe in zip(results.trials, settings, strict=True):
        kwargs = [json.dumps(results.env_kwargs, default=str), trial.settings.get("env_kwargs")]
        texts = [x for each in kwargs for x in _texts(json.loads(each or "{}"))]
        cause = trial.cause
        for secret in sorted(filter(None, texts), key=len, reverse=True):
            cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", LEFT_OUT, cause)
        draws = {name: safe[name] if space[name].choices else x for name, x in trial.draws.items()}
        trials.append(dataclasses.replace(trial, settings=safe, draws=draws, cause=cause))
    return dataclasses.replace(results, space=space, trials=trials)


def _texts(value: object) -> list[str]:
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return [text for each in inner for text in _texts(each)]
    return [value] if isinstance(value, str) else []


def _verdict(results: SearchResults) -> str:
    best, preset = results.best, results.finalists[0]
    if best is preset:
        return "No trial beat the preset on fresh seeds, so best.flags has the preset's settings."
    a, b = (results.sign * np.array(results.scores(each)) for each in (best, preset))
    chance = statistics.probability_of_improvement([a], [b])
    value, interval = with_interval(chance, 2)
    judgement = "It is better." if chance.low > 0.5 else "That is no clear difference."
    if min(len(a), len(b)) < statistics.ENOUGH_SEEDS:
        judgement = f"Fewer than {statistics.ENOUGH_SEEDS} seeds cannot settle which is better."
    return (
        f"best.flags has the settings of {best.trial.name}. The chance that a run of it beats a "
        f"run of the preset is {value} (95% interval: {interval}). {judgement}"
    )


def _finalists(results: SearchResults) -> Section:
    rows = []
    for each in results.ranking:
        scores, name = results.scores(each), each.trial.name + " (best)" * (each is results.best)
        seeds = ", ".join(numbers(each.scores) + ["failed"] * each.failures)
        mean = with_interval(statistics.mean(np.array(scores)))
        rows.append([name, _result(each.trial), str(len(scores)), *mean, seeds])
    return Section(
        "On fresh seeds",
        f"The {results.score_name}, on seeds that no trial had. A failed run counts as the worst "
        "value seen. The winner is still the best of several, so confirm it with tfppo-compare.",
        ["Settings", "In the search", "Seeds", "Mean", "95% interval", "Each seed"],
        rows,
        numeric=(1, 2, 3, 4),
    )


def _settings(results: SearchResults, shares: Mapping[str, float]) -> Section:
    trials = {trial.number: trial.settings for trial in results.trials}
    preset, best = trials[0], trials[results.best.trial.number]
    rows = []
    for name in shares or results.space:
        share = f"{shares[name]:.2f}" if shares else "unknown"
        values = [results.space[name].text, preset[name] or "none", best[name] or "none"]
        rows.append([name, *values, share])
    return Section(
        "Settings",
        "A setting's importance is its share in what sets the best quarter of the trials apart. "
        f"It needs {_ENOUGH_TRIALS} trials, and from a few dozen it is a rough guide.",
        ["Setting", "Searched", "Preset", "Best", "Importance"],
        rows,
        numeric=(4,),
    )


def _flags(results: SearchResults, trial: Trial) -> list[str]:
    return [trial.settings.get(name) or "none" for name in results.space]


def _result(trial: Trial) -> str:
    if trial.ending == "pruned":
        return f"pruned at {max(trial.curve, default=0):.0%}"
    return trial.ending if trial.score is None else numbers([trial.score])[0]
