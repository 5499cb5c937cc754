"""From run directories to report.html, curves.png, summary.csv and text for the terminal."""

import contextlib
import csv
import io
import math
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfppo.compare import destinations, layout, plots, terminal
from tfppo.compare.comparison import Comparison
from tfppo.compare.labels import Labels
from tfppo.compare.page import page
from tfppo.compare.runs import read_runs
from tfppo.compare.sections import Section, sections
from tfppo.compare.terminal import printable
from tfppo.storage import files

__all__ = ["write_report"]


def write_report(
    paths: Iterable[Path], out: Path, score: str = "training", warnings: Sequence[str] = ()
) -> str:
    """Reports on the runs under `paths`, into `out`, and returns the tables as plain text.

    `score` is `training` or `evaluation`. `warnings` are shown ahead of the report's own.
    The text has only characters that `sys.stdout` can encode; others are spelled out.
    """
    destinations.check_report(out)
    runs, notes = read_runs(paths, score)
    comparison = Comparison(runs)
    labels = Labels(list(comparison.groups), comparison.variants)
    warnings = [*warnings, *notes, *comparison.warnings(), *labels.warnings()]
    warnings = [printable(warning) for warning in warnings]
    tables = sections(comparison, score)
    png = plots.png(comparison, score, labels)
    _write_together(
        {
            out / layout.PAGE: page(tables, warnings, png).encode(),
            out / layout.FIGURE: png,
            out / layout.SUMMARY: _summary(comparison).encode(),
        }
    )
    doubts = "\n".join(f"warning: {warning}" for warning in warnings)
    written = printable(f"Wrote report.html, curves.png and summary.csv to {out}")
    text = "\n\n".join(filter(None, [*map(_plain_text, tables), doubts, written]))
    return terminal.encodable(text, sys.stdout)


def _write_together(contents: dict[Path, bytes]) -> None:
    """Replaces no file until all are on the disk, so that a full one leaves the old report."""
    with contextlib.ExitStack() as stack:
        for path, content in contents.items():
            file = stack.enter_context(files.replacing(path))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def _summary(comparison: Comparison) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(destinations.SUMMARY_COLUMNS)
    for (env, variant), mean in comparison.means.items():
        numbers = ["" if math.isnan(number) else f"{number:.10g}" for number in mean]
        seeds = len(comparison.scores[env][variant])
        writer.writerow([_no_formula(env), _no_formula(variant), seeds, *numbers])
    return text.getvalue()


def _no_formula(name: str) -> str:
    """A spreadsheet would run a cell that starts with one of these signs."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _plain_text(section: Section) -> str:
    rows = [
        [terminal.encodable(cell, sys.stdout) for cell in row]
        for row in (section.header, *section.rows)
    ]
    widths = [max(map(terminal.width, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - terminal.width(cell))
        return padding + cell if column in section.numeric else cell + padding

    lines = ("  ".join(padded(column, cell) for column, cell in enumerate(row)) for row in rows)
    return "\n".join([section.title, *(f"  {line.rstrip()}" for line in lines)])
