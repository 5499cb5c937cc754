"""From run directories to the report's page, figures and tables, and text for the terminal."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tfppo.compare import destinations, layout, markup, plots, stamps, terminal
from tfppo.compare.comparison import Comparison
from tfppo.compare.csv_files import csv_files
from tfppo.compare.labels import Labels
from tfppo.compare.options import COLUMN_WIDTH, Options
from tfppo.compare.page import page
from tfppo.compare.paper import Paper
from tfppo.compare.runs import read_runs
from tfppo.compare.sections import Section, sections
from tfppo.compare.terminal import printable
from tfppo.errors import UsageError
from tfppo.storage import files

__all__ = ["Options", "write_report"]

_WIDTH_ON_THE_PAGE = 5.0  # Inches, of the figures across environments.


def write_report(
    paths: Iterable[Path],
    out: Path,
    score: str | None = None,
    warnings: Sequence[str] = (),
    *,
    options: Options | None = None,
) -> str:
    """Reports on the runs under `paths`, into `out`, and returns the tables as plain text.

    `score` is short for `Options(score=...)`. `warnings` are shown ahead of the report's own.
    The text has only characters that `sys.stdout` can encode; others are spelled out.
    """
    options, out = _with_score(options or Options(), score), Path(out)
    destinations.check_report(out, options.paper_formats)
    runs, notes = read_runs(
        paths, options.score, metric=options.metric, axis=options.axis, group_by=options.group_by
    )
    comparison = Comparison(runs, options)
    options.check_environments(comparison.groups)
    labels = Labels(list(comparison.groups), comparison.variants, options.metric)
    warnings = [*warnings, *notes, *comparison.warnings(), *labels.warnings()]
    warnings = [printable(warning) for warning in warnings]
    tables = sections(comparison, options.score)
    contents = dict(_contents(comparison, labels, tables, warnings))
    obstacles = destinations.obstacles(out, contents)
    contents = {name: content for name, content in contents.items() if name not in obstacles}
    _write_together(out, contents)

    warnings += map(printable, obstacles.values())
    if stale := destinations.left_from_earlier(out, contents):
        warnings.append(f"Left from an earlier report, and not updated: {', '.join(stale)}.")
    doubts = "\n".join(f"warning: {warning}" for warning in warnings)
    *others, last = contents
    written = printable(f"Wrote {', '.join(others)} and {last} to {out}")
    text = "\n\n".join(filter(None, [*map(_plain_text, tables), doubts, written]))
    return terminal.encodable(text, sys.stdout)


def _with_score(options: Options, score: str | None) -> Options:
    if score is None:
        return options
    if options.score not in (score, Options.score):
        raise UsageError(f"score={score!r} and Options(score={options.score!r}) differ. Give one.")
    return dataclasses.replace(options, score=score)


def _contents(
    comparison: Comparison, labels: Labels, tables: Sequence[Section], warnings: Sequence[str]
) -> Iterator[tuple[str, bytes]]:
    """The name and the content of each file."""
    options = comparison.options
    png = plots.png(comparison, options.score, labels)
    on_screen = Paper(comparison, labels, _WIDTH_ON_THE_PAGE)
    across = {name: on_screen.draw(name, "png") for name in on_screen.names if name != "curves"}
    yield layout.PAGE, page(tables, warnings, png, across).encode()
    yield layout.FIGURE, png
    in_print = Paper(comparison, labels, options.width or COLUMN_WIDTH)
    for format in options.paper_formats:
        for name in in_print.names:
            yield f"{name}.{format}", in_print.draw(name, format)
    for name, text in csv_files(comparison).items():
        yield name, text.encode()
    yield layout.LATEX, markup.latex(tables[0]).encode()
    yield layout.MARKDOWN, markup.markdown(tables, warnings).encode()


def _write_together(out: Path, contents: Mapping[str, bytes]) -> None:
    """Replaces no file until all are on the disk, so that a full one leaves the old report."""
    with contextlib.ExitStack() as stack:
        for name, content in contents.items():
            file = stack.enter_context(files.replacing(out / name))
            file.write(stamps.stamped(content, Path(name).suffix))
            file.flush()
            os.fsync(file.fileno())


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
