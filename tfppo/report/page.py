"""The parts of a report, and their layout as a page, as Markdown, as LaTeX and on a terminal."""

import base64
import functools
import re
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from tabulate import tabulate

from tfppo.report import text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: text.printable(str(value)),
)
_TEMPLATES.filters["base64"] = lambda png: base64.b64encode(png).decode()
_RULES = "".join(rf"\providecommand{{\{at}rule}}{{\hline}}" for at in ("top", "mid", "bottom"))


@dataclass
class Section:
    """A table, figures or both. The `numeric` columns are aligned on the right."""

    title: str
    explanation: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    numeric: Collection[int] = ()
    #: PNG files by their captions.
    figures: dict[str, bytes] = field(default_factory=dict)

    def table(self, style: str, escape: Callable[[str], str]) -> str:
        """In one of tabulate's styles."""
        header, *rows = ([escape(text.printable(x)) for x in r] for r in (self.header, *self.rows))
        sides = ["right" if column in self.numeric else "left" for column in range(len(header))]
        return tabulate(rows, header, style, disable_numparse=True, colalign=sides)


def html(title: str, lead: Sequence[str], warnings: Sequence[str], parts: list[Section]) -> bytes:
    """One page that needs no other file, no script and no network."""
    template = _TEMPLATES.get_template("page.html.jinja")
    return template.render(title=title, lead=lead, warnings=warnings, sections=parts).encode()


def markdown(sections: Sequence[Section], warnings: Sequence[str]) -> bytes:
    blocks = []
    for each in (each for each in sections if each.rows):
        table = each.table("pipe", text.markdown)
        blocks += [f"## {each.title}", text.markdown(each.explanation), table]
    blocks.append("".join(f"- Warning: {text.markdown(warning)}\n" for warning in warnings))
    return "\n\n".join(blocks).encode()


def latex(section: Section) -> bytes:
    """A tabular that needs no package, and takes booktabs' rules where that is loaded."""
    table = re.sub(r"(?<= )-(?=\d)", "$-$", section.table("latex_booktabs", str))
    return f"% {section.explanation}\n{_RULES}%\n{table}%\n".encode()


def terminal(*blocks: Section | str) -> str:
    """Tables and lines, with the characters spelled out that `sys.stdout` cannot encode."""
    shown = functools.partial(text.encodable, stream=sys.stdout)
    return "\n\n".join(
        shown(each) if isinstance(each, str) else f"{each.title}\n{each.table('plain', shown)}"
        for each in blocks
        if getattr(each, "rows", each)
    )
