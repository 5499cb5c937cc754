"""The report's tables as LaTeX and as Markdown, with users' names escaped."""

import re
from collections.abc import Sequence

from tfppo.compare.sections import Section

_LATEX = {letter: f"\\{letter}" for letter in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    "[": "{[}",  # At the start of a row, these two would be read as a part of the \\ before it.
    "*": "{*}",
}
_RULES = "".join(rf"\providecommand{{\{at}rule}}{{\hline}}" for at in ("top", "mid", "bottom"))
_MARKDOWN_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def latex(section: Section) -> str:
    """A tabular that needs no package, and takes booktabs' rules where that is loaded."""

    def row(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    def cell(column: int, text: str) -> str:
        if column in section.numeric:
            return re.sub(r"-?[\d.]+(e[-+]\d+)?", _latex_number, text)
        return _latex_text(text)

    alignment = "".join("lr"[column in section.numeric] for column in range(len(section.header)))
    lines = [
        f"% {section.explanation}",
        f"{_RULES}%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        row([_latex_text(name) for name in section.header]),
        r"\midrule",
        *(row([cell(*each) for each in enumerate(cells)]) for cells in section.rows),
        r"\bottomrule",
        r"\end{tabular}%",
    ]
    return "\n".join(lines) + "\n"


def markdown(sections: Sequence[Section], warnings: Sequence[str]) -> str:
    """In GitHub's dialect."""
    blocks = []
    for section in sections:
        columns = range(len(section.header))
        rule = ["---:" if column in section.numeric else "---" for column in columns]
        header, *rows = (map(_markdown_text, cells) for cells in (section.header, *section.rows))
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
        blocks += [f"## {section.title}", _markdown_text(section.explanation), table]
    if warnings:
        blocks.append("\n".join(f"- Warning: {_markdown_text(each)}" for each in warnings))
    return "\n\n".join(blocks) + "\n\n"


def _latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(letter, letter) for letter in text)
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # Two in a row would make one other sign.


def _latex_number(found: re.Match[str]) -> str:
    digits, _, power = found[0].partition("e")
    return rf"${digits} \times 10^{{{int(power)}}}$" if power else f"${digits}$"


def _markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", text)
    return "".join(_MARKDOWN_ENTITIES.get(letter, letter) for letter in escaped)
