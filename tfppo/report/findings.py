"""The report's section on why runs did not learn, with a plot of the evidence for each finding."""

import contextlib
import functools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfppo.config import Config
from tfppo.config.settings import SETTINGS
from tfppo.errors import UsageError, with_flags
from tfppo.logs.diagnosis import RETURN, STEPS, Finding, diagnose
from tfppo.logs.tables import read_table
from tfppo.report import style
from tfppo.report.page import Section
from tfppo.report.runs import Run

Columns = dict[str, np.ndarray]
_MOST_FIGURES = 12


def section(groups: Mapping[tuple[str, str], Sequence[Run]]) -> Section:
    """`groups` has the runs by environment and variant."""
    rows, figures = [], dict[str, bytes]()
    for (env, variant), runs in groups.items():
        causes: dict[str, list[tuple[Finding, Columns]]] = {}
        for run in runs:
            with contextlib.suppress(UsageError):  # The scores need not come from this file.
                for finding in _findings(run, columns := _columns(run)):
                    causes.setdefault(finding.cause, []).append((finding, columns))
        for cause, cases in causes.items():
            first, count = cases[0][0], f"{len(cases)} of {len(runs)}"
            rows.append([env, variant, cause, count, with_flags(first.message, SETTINGS)])
            if len(figures) < _MOST_FIGURES:
                draw = functools.partial(_evidence, first.column, [x for _, x in cases])
                figures[f"{env}, {variant}: {cause}"] = style.render(draw)
    return Section(
        "Diagnosis",
        "Likely causes, from each run's log. The figures in a row are those of its first run.",
        ["Environment", "Variant", "Likely cause", "Runs", "Evidence and advice"],
        rows,
        figures=figures,
    )


def _columns(run: Run) -> Columns:
    """Those of a run of tfppo."""
    table = run.progress and "preset" in run.settings and read_table(run.progress, [STEPS])
    if not (table and table.rows):
        return {}
    ours = (x for x in table.columns if x.startswith(("ep", "loss/", "misc/")))
    columns = {name: table.numbers(table.find(name)) for name in ours}
    whole = np.flatnonzero(np.isfinite(steps := table.numbers(table.find(STEPS))))
    order = whole[steps[whole].argsort(kind="stable")]
    return {name: x[order] for name, x in (columns | {STEPS: steps}).items()}


def _findings(run: Run, columns: Columns) -> list[Finding]:
    if not (columns and columns[STEPS].max(initial=0) > 0):
        return []
    settings = {name: text for name, text in run.settings.items() if name in SETTINGS}
    return diagnose(columns, Config().replace(**settings))


def _evidence(column: str, logs: Sequence[Columns]) -> Figure:
    figure = Figure((7, 2.4))
    names = dict.fromkeys([RETURN, column])
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        lines = [(log[STEPS], log[name]) for log in logs if name in log]
        for steps, values in lines:
            axes.plot(steps, values, color=style.COLOURS[name == column], linewidth=1)
        values = np.concatenate([[], *(x[np.isfinite(x)] for _, x in lines)])
        if len(values) and 0 < 100 * values.min() < values.max():
            axes.set_yscale("log")
        axes.set_title(name, loc="left")
        axes.set_xlabel("Steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure
