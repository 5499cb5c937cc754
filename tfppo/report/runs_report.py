"""The report on a set of runs: its tables and its files."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfppo.report import findings, manifest, page, statistics
from tfppo.report.comparison import Comparison
from tfppo.report.figures import Figures
from tfppo.report.options import COLUMN_WIDTH, Options
from tfppo.report.page import Section
from tfppo.report.text import numbers, printable, to_csv, with_interval

_CAPTIONS = {
    "profiles": "Performance profiles: the share of runs above each score. Higher is better.",
    "efficiency": "Sample efficiency: the IQM of the normalised curves.",
    "aggregates": "The aggregates, with their 95% intervals.",
}


def write(paths: Iterable[Path], out: Path, options: Options, failed: Mapping[Path, str]) -> str:
    """See `tfppo.report.write_report`."""
    manifest.check(out, options.essential_files)
    comparison = Comparison(paths, options, failed)
    figures = Figures(comparison)
    warnings = list(map(printable, comparison.warnings))
    overview, drawn = figures.overview(), list(_CAPTIONS) if comparison.aggregates else []
    scores, across = _scores(comparison), _across_environments(comparison)
    across.figures = {_CAPTIONS[name]: figures.for_print(name, "png", 5) for name in drawn}
    about = "The mean over seeds with a 95% band, as far as the shortest finished run goes."
    caption = "Thin lines are single runs. On the right, each run's score, and their mean."
    sections = [Section("Learning curves", about, figures={caption: overview}), scores]
    sections += [_arrivals(comparison), _contests(comparison), across, _settings(comparison)]
    sections.append(findings.section(comparison.groups))

    contents = {"report.html": page.html("tfppo report", [], warnings, sections)}
    contents["curves.png"] = overview
    for suffix in options.paper_formats:
        for name in ("curves", *drawn):
            width = options.width or COLUMN_WIDTH
            contents[f"{name}.{suffix}"] = figures.for_print(name, suffix, width)
    contents.update(_csv_files(comparison))
    means = [row[:-1] for row in scores.rows]  # A paper has no room for each seed.
    contents["summary.tex"] = page.latex(replace(scores, header=scores.header[:-1], rows=means))
    contents["summary.md"] = page.markdown(sections, warnings)
    for name, problem in manifest.obstacles(out, contents.keys() - options.essential_files).items():
        warnings.append(printable(problem))
        del contents[name]
    manifest.write(out, contents)
    earlier = manifest.read(out).keys() - manifest.OF_A_SEARCH
    if stale := sorted(name for name in earlier - contents.keys() if (out / name).exists()):
        warnings.append(f"Left from an earlier report, and not updated: {', '.join(stale)}.")
    warnings += [printable(f"{Path(path).name} failed: {why}") for path, why in failed.items()]
    doubts = "\n".join(f"warning: {warning}" for warning in warnings)
    return page.terminal(*sections, doubts, printable(f"Wrote {', '.join(contents)} to {out}"))


def _scores(comparison: Comparison) -> Section:
    options = comparison.options
    metric = printable(options.metric or "")
    meaning = {
        "training": f"its last {metric}" if metric else "the mean return of its last 100 episodes",
        "evaluation": "its mean return in evaluation, after training",
        "auc": f"the mean height of its curve of {metric or 'returns'}, over the {options.axis} "
        "that all runs of the environment cover",
    }[options.score]
    rows = []
    for key, runs in comparison.groups.items():
        scores = zip(runs, numbers([run.score for run in runs]), strict=True)
        each = ", ".join(
            score if run.complete else f"{score} ({run.status})" for run, score in scores
        )
        mean = with_interval(statistics.mean(comparison.scores[key]))
        rows.append([*key, str(len(runs)), *mean, each])
    direction = " Lower is better." if options.lower_is_better else ""
    return Section(
        "Area under the curve" if options.score == "auc" else "Final scores",
        f"A run's score is {meaning}.{direction} Intervals are Student's t over seeds.",
        ["Environment", "Variant", "Seeds", "Mean", "95% interval", "Each seed"],
        rows,
        numeric=(2, 3, 4),
    )


def _arrivals(comparison: Comparison) -> Section:
    axis = comparison.options.axis
    decimals = 0 if axis == "steps" else 1
    return Section(
        f"{axis.capitalize()} to the threshold",
        "When a run's curve first reaches the threshold. A run that never did counts as last.",
        ["Environment", "Variant", "Threshold", "Reached", "Median", "95% interval"],
        [
            [env, variant, f"{level:g}", f"{reached} of {seeds}", *with_interval(median, decimals)]
            for env, variant, seeds, level, reached, median in comparison.arrivals()
        ],
        numeric=(2, 3, 4, 5),
    )


def _contests(comparison: Comparison) -> Section:
    return Section(
        "Which is better?",
        "The chance that a run of A beats a run of B, averaged over the environments that both "
        "ran. A is called better if the interval lies above 0.5. No clear difference does not "
        "mean that the two are equal.",
        ["A", "B", "Environments", "P(A beats B)", "95% interval", "Verdict"],
        [
            [a, b, str(envs), *with_interval(chance, 2), verdict]
            for a, b, envs, chance, verdict in comparison.contests()
        ],
        numeric=(2, 3, 4),
    )


def _across_environments(comparison: Comparison) -> Section:
    scale = "1 is the best run here, and 0 the untrained policy or the worst run"
    if comparison.options.normalize:
        scale = "0 and 1 are the scores that were given"
    return Section(
        "Across environments",
        f"Aggregates of normalised scores. On each environment, {scale}. The interquartile mean "
        "(IQM) is the steadiest. The optimality gap is the mean shortfall from 1.",
        ["Statistic", "Variant", "Value", "95% interval"],
        [
            [name, variant, *with_interval(estimate, 2)]
            for name, variants in comparison.aggregates.items()
            for variant, estimate in variants.items()
        ],
        numeric=(2, 3),
    )


def _settings(comparison: Comparison) -> Section:
    groups = comparison.groups
    variants = sorted({key[1] for key, runs in groups.items() if any(x.settings for x in runs)})
    places: dict[tuple[str, ...], list[str]] = {}
    for env in comparison.envs:
        for name, values in comparison.settings(env).items():
            if len(set(map(tuple, values.values()))) > 1:
                row = (name, *(" / ".join(values.get(variant, ())) for variant in variants))
                places.setdefault(row, []).append(env)
    return Section(
        "Settings that differ",
        "Among the variants whose runs have a config.flags. Text that may be secret is left out.",
        ["Setting", *variants, "Environments"],
        [
            [*row, "all" if envs == comparison.envs else ", ".join(envs)]
            for row, envs in sorted(places.items())
        ],
    )


def _csv_files(comparison: Comparison) -> Iterator[tuple[str, bytes]]:
    axis, scores = comparison.options.axis, comparison.scores

    def table(header: str, rows: Iterable[Sequence[str | float]]) -> bytes:
        return to_csv([*header.split(","), "ci_low", "ci_high"], rows)

    means = ((*key, len(own), *statistics.mean(own)) for key, own in scores.items())
    yield "summary.csv", table("env,variant,seeds,mean", means)
    points = (
        (*key, len(scores[key]), *point)
        for key in scores
        for point in zip(*comparison.mean_curve(*key, axis), strict=True)
    )
    yield "curves.csv", table(f"env,variant,seeds,{axis},mean", points)
    if times := [(*row[:-1], *row[-1]) for row in comparison.arrivals()]:
        yield "thresholds.csv", table(f"env,variant,seeds,threshold,reached,median_{axis}", times)
    rows = [
        (name.lower().replace(" ", "_"), variant, math.nan, *estimate)
        for name, estimates in comparison.aggregates.items()
        for variant, estimate in estimates.items()
    ]
    for name, bands in [("profile", comparison.profiles), ("efficiency", comparison.efficiency)]:
        rows += [(name, x, *point) for x in bands for point in zip(*bands[x], strict=True)]
    if rows:
        yield "aggregates.csv", table("statistic,variant,x,value", rows)
