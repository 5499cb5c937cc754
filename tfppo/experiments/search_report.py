"""The report on a search: its tables and its files."""

import collections
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import optuna

from tfppo.config.shareable import shareable
from tfppo.experiments import search_figures
from tfppo.experiments.plan import PRESET, Search
from tfppo.experiments.space import Choice, spelled
from tfppo.experiments.study import Trial
from tfppo.report import manifest, page, statistics, style
from tfppo.report.grouping import hide_secrets
from tfppo.report.page import Section
from tfppo.report.text import numbers, printable, to_csv, with_interval

#: With fewer trials, the best quarter is one or two of them.
_ENOUGH_TRIALS = 8
_COLUMNS = ["trial", "ending", "score", "last_value", "fraction_trained", "seconds", "cause"]


def write(
    search: Search,
    trials: Sequence[Trial],
    ranking: Sequence[tuple[Trial, list[float]]],
    best_flags: str,
    out: Path,
) -> str:
    """Writes best.flags, tuning.html and trials.csv, and returns the main tables as plain text."""
    resolved, best = search.baseline.resolved, ranking[0][0].number
    seen = [x for trial in trials for x in (trial.score, *trial.curve.values()) if x is not None]
    worst = min(seen + [x for _, own in ranking for x in own], key=lambda x: search.sign * x)
    finals = {x.number: np.array(own + [worst] * (search.seeds - len(own))) for x, own in ranking}
    preset = {name: resolved.as_text()[name] for name in search.space}
    flags = [preset | search.changes(trial.number, trial.draws) for trial in trials]
    hide_secrets(flags)
    flags = [{name: text or "none" for name, text in each.items()} for each in flags]

    finalists = _finalists(search, ranking, finals)
    settings = _settings(search, trials, flags, best)
    history = style.render(lambda: search_figures.history(search, trials, finals))
    finalists.figures = {"The line in the history is the best score so far.": history}
    points = style.render(lambda: search_figures.by_setting(search, trials, flags, best))
    settings.figures = {"Each trial's score against each setting.": points}
    shown, rows, has_secrets = [], [], search.has_secrets
    for x, own in zip(trials, flags, strict=True):
        fraction, last = max(x.curve.items(), default=(0, None))
        cause = "" if has_secrets else x.cause  # Release 0.2 stored it even then.
        shown.append([str(x.number), _result(x), f"{x.seconds:.0f}", *own.values(), cause])
        seconds = round(x.seconds, 1)
        rows.append([x.number, x.how, x.score, last, fraction, seconds, cause, *own.values()])
    header = ["Trial", "Result", "Seconds", *search.space, "Cause"]
    every = Section("Trials", "Each had one seed.", header, shown, numeric=(0, 1, 2))
    counts = collections.Counter(trial.how for trial in trials).most_common()
    endings = f"{len(trials)} trials: {', '.join(f'{n} {x}' for x, n in counts)}."
    verdict = _verdict(search, best, finals)
    lead = [f"{resolved.env}, from the preset {resolved.preset}. {endings}", verdict]
    contents = {
        "best.flags": best_flags.encode(errors="backslashreplace"),
        "tuning.html": page.html("tfppo search", lead, [], [finalists, settings, every]),
        "trials.csv": to_csv([*_COLUMNS, *search.space], rows),
    }
    manifest.write(out, contents)
    written = printable(f"Wrote {', '.join(contents)} to {out}")
    return page.terminal(endings, settings, finalists, verdict, written)


def importances(search: Search, trials: Sequence[Trial]) -> dict[str, float]:
    """Shares that add up to 1, largest first, by PED-ANOVA (Watanabe et al. 2023).

    It needs only the trials' order: finished ones by score, above pruned ones by how far they came,
    above those that failed.
    """
    usable = [trial for trial in trials if trial.draws.keys() == search.space.keys()]
    ranks = [(_reach(trial), search.sign * (trial.value or 0)) for trial in usable]
    order = sorted(set(ranks))
    if len(usable) < _ENOUGH_TRIALS or len(order) < 2:
        return {}
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        optuna.create_trial(params=x.draws, distributions={**search.space}, value=order.index(rank))
        for x, rank in zip(usable, ranks, strict=True)
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _reach(trial: Trial) -> float:
    if trial.how == "pruned":
        return max(trial.curve, default=0)
    return 0 if trial.score is None else math.inf


def _verdict(search: Search, best: int, finals: Mapping[int, np.ndarray]) -> str:
    if best == PRESET:
        return "No trial beat the preset on fresh seeds, so best.flags has the preset's settings."
    a, b = (search.sign * finals[number] for number in (best, PRESET))
    chance = statistics.probability_of_improvement([a], [b])
    value, interval = with_interval(chance, 2)
    judgement = "It is better." if chance.low > 0.5 else "That is no clear difference."
    if search.seeds < statistics.ENOUGH_SEEDS:
        judgement = f"Fewer than {statistics.ENOUGH_SEEDS} seeds cannot settle which is better."
    return (
        f"best.flags has the settings of trial {best}. The chance that a run of it beats a run of "
        f"the preset is {value} (95% interval: {interval}). {judgement}"
    )


def _finalists(
    search: Search, ranking: Sequence[tuple[Trial, list[float]]], finals: Mapping[int, np.ndarray]
) -> Section:
    rows: list[list[str]] = []
    for trial, own in ranking:
        name = trial.name if rows else f"{trial.name} (best)"
        seeds = ", ".join(numbers(own) + ["failed"] * (search.seeds - len(own)))
        mean = with_interval(statistics.mean(finals[trial.number]))
        rows.append([name, _result(trial), str(search.seeds), *mean, seeds])
    metric = "return against random play" if search.against_random else search.metric
    meaning = {"training": f"final {metric}", "auc": f"mean {metric} over the run"}
    return Section(
        "On fresh seeds",
        f"The {meaning.get(search.score, 'return in evaluation')}, on seeds that no trial had. A "
        "failed run counts as the worst value seen. The winner is still the best of several, so "
        "confirm it with tfppo-compare.",
        ["Settings", "In the search", "Seeds", "Mean", "95% interval", "Each seed"],
        rows,
        numeric=(1, 2, 3, 4),
    )


def _settings(
    search: Search, trials: Sequence[Trial], flags: Sequence[Mapping[str, str]], best: int
) -> Section:
    shares, rows = importances(search, trials), []
    for name in shares or search.space:
        if isinstance(each := search.space[name], Choice):
            each = Choice([shareable({name: str(x)}).settings[name] for x in each.choices])
        share = f"{shares[name]:.2f}" if shares else "unknown"
        rows.append([name, spelled(each), flags[PRESET][name], flags[best][name], share])
    return Section(
        "Settings",
        "A setting's importance is its share in what sets the best quarter of the trials apart. "
        f"It needs {_ENOUGH_TRIALS} trials, and from a few dozen it is a rough guide.",
        ["Setting", "Searched", "Preset", "Best", "Importance"],
        rows,
        numeric=(4,),
    )


def _result(trial: Trial) -> str:
    if trial.how == "pruned":
        return f"pruned at {_reach(trial):.0%}"
    return trial.how if trial.score is None else numbers([trial.score])[0]
