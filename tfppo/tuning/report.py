"""From a search's results to best.flags, tuning.html, trials.csv and text for the terminal."""

import csv
import io
import sys
from pathlib import Path

from tfppo.compare import terminal
from tfppo.compare.report import _plain_text
from tfppo.logs.tables import heading
from tfppo.storage import files
from tfppo.tuning import destinations, sections
from tfppo.tuning.best_flags import best_flags
from tfppo.tuning.importance import importances
from tfppo.tuning.page import page
from tfppo.tuning.results import Results
from tfppo.tuning.worker import POINTS


def write_report(results: Results, out: Path) -> str:
    """Writes the three files into `out`, and returns the main tables as plain text."""
    flags = best_flags(results.search.config(results.best.trial.changes))
    shares = importances(results)
    contents = {
        destinations.BEST: destinations.signed(flags),
        destinations.PAGE: page(results, shares),
        destinations.TABLE: _table(results),
    }
    destinations.check(out, embedded=False)  # Again, since the search may have taken days.
    for name, text in contents.items():
        files.write_text(out / name, text)
    parts = [
        f"{len(results.trials)} trials: {sections.endings(results)}.",
        _plain_text(sections.settings(results, shares)),
        _plain_text(sections.finalists(results)),
        sections.verdict(results),
        terminal.printable(f"Wrote {', '.join(contents)} to {out}"),
    ]
    return terminal.encodable("\n\n".join(parts), sys.stdout)


def _table(results: Results) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*destinations.TABLE_COLUMNS, *results.search.space])
    for trial in results.trials:
        index, last = max(trial.curve.items(), default=(0, None))
        numbers = [trial.score, last, index / POINTS, round(trial.seconds, 1)]
        texts = map(_cell, [trial.cause, *sections.flags_of(results, trial)])
        writer.writerow([trial.number, trial.ending, *numbers, *texts])
    return text.getvalue()


def _cell(text: str) -> str:
    """A negative number stays a number. Other text must not pass for a formula."""
    try:
        float(text)
    except ValueError:
        return heading(text)
    return text
