"""Scores the runs of one environment, so that a run that went wrong never flatters its variant."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfppo.errors import UsageError
from tfppo.report.curves import Curve, shared_span
from tfppo.report.options import Options
from tfppo.report.runs import Run


def score(runs: Sequence[Run], options: Options, notes: list[str]) -> list[Run]:
    """The runs that count, each with a curve and a score. Warnings are added to `notes`.

    A run that failed, is unfinished or lacks the score that its variant's other runs have counts as
    the worst: the untrained policy or the worst run. Until one run has finished, all that are
    under way are scored at the last step that they share.
    """
    env, evaluated = runs[0].env, options.score == "evaluation"
    if any(_plays_itself(run, options.metric) for run in runs):
        evaluated = _use_fixed_opponent(runs, options, notes)
    _mark_short_runs(runs)
    logged = {run: run.curve for run in runs if run.curve}
    usable = [run for run in logged if not evaluated or run.evaluation is not None]
    judged = [run for run in usable if run.complete]
    if not judged and not evaluated:
        judged = [run for run in usable if run.status == "unfinished"]
    missing = "evaluation.json with a mean_return" if evaluated else options.metric or "episodes"
    if not judged:
        notes += [f"{env}: {run.path.name} is left out: {_reason(run, missing)}." for run in runs]
        return []

    start, end = shared_span([logged[run] for run in judged], options.axis)
    for run in judged:
        if evaluated:
            run.score = float(run.evaluation or 0)
        elif options.score == "auc":
            run.score = logged[run].mean_height(options.axis, start, end)
        else:
            shared = logged[run].at(options.axis, [end])[0]
            run.score = float(logged[run].values[-1] if run.complete else shared)
    if not judged[0].complete:
        notes.append(f"{env}: no run has finished. Scores are as of {end:,.0f} {options.axis}.")

    candidates = [float(np.mean([curve.untrained for curve in logged.values()]))]
    candidates += [run.score for run in judged]
    candidates += [float(logged[run].values[-1]) for run in logged if run not in judged]
    worst = (max if options.lower_is_better else min)(candidates)
    counted = list(judged)
    for run in (run for run in runs if run not in judged):
        reason = _reason(run, missing)
        if run.complete and all(other.variant != run.variant for other in usable):
            notes.append(f"{env}: {run.path.name} is left out: {reason}.")
            continue
        notes.append(f"{env}: {run.path.name} counts as the worst score, {worst:.4g}: {reason}.")
        run.score, run.curve = worst, _ending_at(worst, run.curve, [logged[x] for x in judged])
        run.status = "failed" if run.status == "failed" else "unfinished"
        counted.append(run)
    return counted


def _reason(run: Run, missing: str) -> str:
    reasons = {"failed": "it failed or diverged", "unfinished": "it is unfinished"}
    return reasons.get(run.status, f"it has logged no {missing}")


def _mark_short_runs(runs: Sequence[Run]) -> None:
    """Where the trainer does not say, a run is unfinished if another seed came twice as far."""
    lengths = {run: run.curve.steps[-1] for run in runs if run.curve}
    for run, length in lengths.items():
        longest = max(steps for other, steps in lengths.items() if other.variant == run.variant)
        if run.status == "unknown" and length < longest / 2:
            run.status = "unfinished"


def _ending_at(worst: float, curve: Curve | None, others: Sequence[Curve]) -> Curve:
    """A curve that falls to `worst` where it ends, and stays there as long as the others go on."""
    if curve is None:  # It has logged nothing, so it reaches no threshold either.
        curve = Curve(np.zeros(1), np.zeros(1), np.full(1, worst), worst, tentative=3)

    def extended(axis: str) -> np.ndarray:
        end = curve.along(axis)[-1] + (1 if axis == "steps" else 0.001)
        return np.append(curve.along(axis), [end, max(end, *(x.along(axis)[-1] for x in others))])

    values = np.append(curve.values, [worst, worst])
    return replace(curve, steps=extended("steps"), seconds=extended("seconds"), values=values)


def _plays_itself(run: Run, metric: str | None) -> bool:
    """Whether its curve is of games against itself or its past, which say nothing of its skill."""
    opponent = run.settings.get("opponent")
    if not metric and (opponent == "pool" or (run.competitive and not opponent)):
        return True
    if not run.curve or not (metric or "eprewmean").endswith("eprewmean"):
        return False
    by_agent = (run.column(name) for name in run.columns if name.startswith("eprewmean/"))
    cancels = np.allclose(run.curve.values, 0, atol=1e-6)
    return cancels and not opponent and any(curve and curve.values.any() for curve in by_agent)


def _use_fixed_opponent(runs: Sequence[Run], options: Options, notes: list[str]) -> bool:
    """Puts evaluations in the place of training returns. True if evaluation.json is to score."""
    during = [run.column("eval_eprewmean") for run in runs]
    why = f"{runs[0].env}: training returns do not measure skill in self-play"
    if options.score != "evaluation" and any(curve and curve.values.any() for curve in during):
        for run, curve in zip(runs, during, strict=True):
            run.curve = curve
        notes.append(f"{why}, so the curves and scores are those of eval_eprewmean.")
        return False
    if options.score != "auc" and any(run.evaluation for run in runs):
        notes.append(f"{why}, so the scores are those in evaluation.json.")
        return True
    raise UsageError(
        f"{why}, and no run was evaluated against a fixed opponent. Train with `eval_interval`, "
        "save the output of tfppo-eval as each run's evaluation.json, or choose a `metric`."
    )
