"""From run directories to report.html, curves.png, summary.csv and text for the terminal."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfppo.compare import plots
from tfppo.compare.comparison import Comparison
from tfppo.compare.page import page
from tfppo.compare.runs import printable, read_runs
from tfppo.compare.sections import Section, sections
from tfppo.errors import UsageError

__all__ = ["write_report"]


def write_report(
    paths: Iterable[Path], out: Path, score: str = "training", warnings: Sequence[str] = ()
) -> str:
    """Reports on the runs under `paths`, into `out`, and returns the tables as plain text.

    `score` is `training` or `evaluation`. `warnings` are shown ahead of the report's own.
    """
    runs, notes = read_runs(paths, score)
    comparison = Comparison(runs)
    warnings = [printable(warning) for warning in (*warnings, *notes, *comparison.warnings())]
    tables = sections(comparison, score)
    png = plots.png(comparison, score)
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / "report.html").write_bytes(page(tables, warnings, png).encode())
        (out / "curves.png").write_bytes(png)
        (out / "summary.csv").write_bytes(_summary(comparison).encode())
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename or out}: {error.strerror}.") from None
    doubts = "\n".join(f"warning: {warning}" for warning in warnings)
    written = printable(f"Wrote report.html, curves.png and summary.csv to {out}")
    return "\n\n".join(filter(None, [*map(_plain_text, tables), doubts, written]))


def _summary(comparison: Comparison) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["env", "variant", "seeds", "mean", "ci_low", "ci_high"])
    for (env, variant), mean in comparison.means.items():
        numbers = ["" if math.isnan(number) else f"{number:.10g}" for number in mean]
        seeds = len(comparison.scores[env][variant])
        writer.writerow([_no_formula(env), _no_formula(variant), seeds, *numbers])
    return text.getvalue()


def _no_formula(name: str) -> str:
    """A spreadsheet would run a cell that starts with one of these signs."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _plain_text(section: Section) -> str:
    rows = [section.header, *section.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.rjust if i in section.numeric else str.ljust for i in range(len(widths))]
    lines = (
        "  ".join(
            align(cell, width) for cell, align, width in zip(row, aligns, widths, strict=True)
        )
        for row in rows
    )
    return "\n".join([section.title, *(f"  {line.rstrip()}" for line in lines)])
