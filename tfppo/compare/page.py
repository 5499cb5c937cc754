"""The report as one HTML page that needs no other file, no script and no network."""

import base64
from collections.abc import Mapping, Sequence
from html import escape

from tfppo.compare.sections import ACROSS_ENVIRONMENTS, Section

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>tfppo report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1e21; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin: 2rem 0 0; font-size: 1.2rem; }
p { margin: .25rem 0 .75rem; max-width: 48rem; color: #555; }
img { width: 100%; min-width: 44rem; }
.across { display: flex; flex-wrap: wrap; gap: 1rem 2rem; margin-top: 1.5rem; }
figure { margin: 0; flex: 0 1 35rem; }
figure img { min-width: 0; }
figcaption { color: #555; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .8rem; text-align: left; border-bottom: 1px solid #ddd; }
th { border-bottom-color: #888; }
.number { text-align: right; white-space: nowrap; }
.wide { overflow-x: auto; }
.warnings { padding: .6rem 1rem .6rem 2rem; background: #fff6e0; border-left: 4px solid #e69f00;
            overflow-wrap: anywhere; }
</style>
<h1>tfppo report</h1>"""

_CURVES = """<h2>Learning curves</h2>
<p>The mean over seeds with a 95% band, as far as the shortest run goes. Thin lines are single runs
beyond that. On the right, each run's score, and their mean with its interval.</p>
<div class="wide"><img alt="Learning curves and final scores" src="data:image/png;base64,{}"></div>\
"""


_CAPTIONS = {
    "profiles": "Performance profiles: the share of runs above each score. Higher is better.",
    "efficiency": "Sample efficiency: the IQM of the normalised curves.",
    "aggregates": "The aggregates, with their 95% intervals.",
}


def page(
    sections: Sequence[Section],
    warnings: Sequence[str],
    png: bytes,
    across: Mapping[str, bytes] | None = None,
) -> str:
    """`png` has the curves, and `across` any figures across environments, by name."""
    parts = [_HEAD]
    if warnings:
        items = "".join(f"<li>{escape(warning)}</li>" for warning in warnings)
        parts.append(f'<ul class="warnings" aria-label="Warnings">{items}</ul>')
    parts.append(_CURVES.format(base64.b64encode(png).decode()))
    for section in sections:
        parts.append(_section(section))
        if across and section.title == ACROSS_ENVIRONMENTS:
            figures = "".join(_figure(_CAPTIONS[name], across[name]) for name in _CAPTIONS)
            parts.append(f'<div class="across">{figures}</div>')
    return "\n".join([*parts, "</html>\n"])


def _figure(caption: str, png: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return (
        f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'
    )


def _section(section: Section) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = (' class="number"' * (column in section.numeric) for column in range(len(cells)))
        pairs = zip(kinds, map(escape, cells), strict=True)
        return f"<tr>{''.join(f'<{tag}{kind}>{cell}</{tag}>' for kind, cell in pairs)}</tr>"

    return "\n".join(
        [
            f"<h2>{escape(section.title)}</h2>",
            f"<p>{escape(section.explanation)}</p>",
            '<div class="wide"><table>',
            row("th", section.header),
            *(row("td", cells) for cells in section.rows),
            "</table></div>",
        ]
    )
