"""A search as one HTML page that needs no other file, no script and no network."""

import base64
from collections.abc import Mapping
from html import escape

from tfppo.compare.page import _HEAD, _section
from tfppo.compare.terminal import printable
from tfppo.tuning import figures, sections
from tfppo.tuning.destinations import PAGE_TITLE
from tfppo.tuning.results import Results


def page(results: Results, importances: Mapping[str, float]) -> str:
    config, failures = results.search.baseline.resolved, sections.failures(results)
    history, by_setting = figures.pngs(results, importances)
    about = (
        f"{printable(str(config.env))}, from the preset {config.preset}: {len(results.trials)} "
        f"trials of {config.num_timesteps:,} steps."
    )
    return "\n".join(
        [
            _HEAD.replace("tfppo report", PAGE_TITLE),
            f"<p>{escape(about)}</p>",
            f"<p><strong>{escape(sections.verdict(results))}</strong></p>",
            _section(sections.finalists(results)),
            "<h2>The search</h2>",
            "<p>The line in the history is the best score so far. On the right, each run on a "
            "fresh seed, and their mean with its interval.</p>",
            _image(history, "The trials' scores and learning curves"),
            _section(sections.settings(results, importances)),
            "<p></p>",
            _image(by_setting, "Scores against each setting"),
            _section(sections.trials(results)),
            _section(failures) if failures.rows else "",
            "</html>\n",
        ]
    )


def _image(png: bytes, description: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<div class="wide"><img alt="{escape(description)}" src="{source}"></div>'
