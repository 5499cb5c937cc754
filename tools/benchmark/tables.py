"""Markdown tables, and the cells that hold a figure against its target."""

from collections.abc import Sequence

Row = dict[str, str]


def markdown(rows: Sequence[Row]) -> str:
    """A table of every column that some row has."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = [[row.get(column, "") for column in columns] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(columns, *body, strict=True)]
    lines = [columns, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def at_least(value: float, target: float | None, form: str = ".2f") -> str:
    if target is None:
        return f"{value:{form}}"
    return f"{value:{form}} (≥ {target:{form}}: {'met' if value >= target else 'MISSED'})"


def at_most(value: float, target: float | None, form: str = ".2f") -> str:
    if target is None:
        return f"{value:{form}}"
    return f"{value:{form}} (≤ {target:{form}}: {'met' if value <= target else 'MISSED'})"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"
