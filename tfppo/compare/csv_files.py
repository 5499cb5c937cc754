"""The numbers behind the report's tables and figures, as CSV."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence

from tfppo.compare import layout
from tfppo.compare.aggregates import Aggregates
from tfppo.compare.comparison import Comparison

_Row = Sequence[str | float]


def csv_files(comparison: Comparison) -> dict[str, str]:
    """Each file's text by its name."""
    tables = {layout.SUMMARY: _summary(comparison), layout.CURVES: _curves(comparison)}
    if comparison.arrivals:
        tables[layout.THRESHOLDS] = _thresholds(comparison)
    if comparison.aggregates:
        tables[layout.AGGREGATES] = _aggregates(comparison.aggregates)
    axis = comparison.options.axis
    return {name: _text(layout.columns(name, axis), rows) for name, rows in tables.items()}


def _summary(comparison: Comparison) -> Iterator[_Row]:
    for (env, variant), mean in comparison.means.items():
        yield env, variant, len(comparison.scores[env][variant]), *mean


def _curves(comparison: Comparison) -> Iterator[_Row]:
    for env, groups in comparison.groups.items():
        for variant, runs in groups.items():
            band = comparison.mean_curve(env, variant, comparison.options.axis)
            for point in zip(*band, strict=True):
                yield env, variant, len(runs), *point


def _thresholds(comparison: Comparison) -> Iterator[_Row]:
    for (env, variant), each in comparison.arrivals.items():
        yield env, variant, each.seeds, each.threshold, each.reached, *each.median


def _aggregates(aggregates: Aggregates) -> Iterator[_Row]:
    for name, estimates in aggregates.estimates.items():
        for variant, estimate in estimates.items():
            yield name.lower().replace(" ", "_"), variant, math.nan, *estimate
    for name, bands in [("profile", aggregates.profiles), ("efficiency", aggregates.efficiency)]:
        for variant, band in bands.items():
            for point in zip(*band, strict=True):
                yield name, variant, *point


def _text(header: Sequence[str], rows: Iterable[_Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: str | float) -> str:
    """A spreadsheet would run a name that starts with one of these signs."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return "" if math.isnan(value) else f"{value:.10g}"
