"""Settings that change over a run, as functions of the fraction of the run that remains."""

import ast
import math
import operator
from collections.abc import Callable

import numpy as np

_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "cos": math.cos,
    "sin": math.sin,
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
    "table": lambda f, *values: float(np.interp(f, np.linspace(0, 1, len(values)), values)),
}
_GRID = np.linspace(0, 1, 101).tolist()


class Schedule:
    """A number, a Python function of the remaining fraction, or text such as `lambda f: 3e-4*f`.

    Text is read as arithmetic and never run as Python. A Python function is called anew each time,
    so it may read anything. `str(schedule)` is text that reads back as the same schedule; for a
    Python function, that is a table of the 101 values that it gives now.
    """

    def __init__(self, value: object) -> None:
        if any(base.__name__ == "LearningRateSchedule" for base in type(value).__mro__):
            raise ValueError(
                "Keras' schedules count steps. Give a function such as lambda f: 3e-4*f"
            )
        self.is_python = callable(value)
        self._function: Callable[[float], float]
        if callable(value):
            self._function, self._text = value, ""
        else:
            self._text = " ".join(str(value).split()).replace("−", "-")  # As pasted from a page.
            self._function = _read(self._text)

    @property
    def values(self) -> list[float]:
        return [self(remaining) for remaining in _GRID]

    def __call__(self, remaining: float) -> float:
        return float(self._function(remaining))

    def __str__(self) -> str:
        return self._text or f"lambda f: table(f, {', '.join(map(repr, self.values))})"

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Schedule, (str(self),)

    def __repr__(self) -> str:
        return f"Schedule({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schedule):
            return NotImplemented
        if self.is_python or other.is_python:
            return self._function is other._function
        return self.values == other.values


def _read(text: str) -> Callable[[float], float]:
    try:
        node = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError("it is neither a number nor like 'lambda f: 3e-4*f'") from None
    if isinstance(node, ast.Lambda) and len(node.args.args) == 1:
        name, body = node.args.args[0].arg, node.body
        return lambda f: _calculate(body, {name: f, "pi": math.pi})
    return lambda f: _calculate(node, {})


def _calculate(node: ast.expr, names: dict[str, float]) -> float:
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return float(value)
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_calculate(operand, names))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_calculate(left, names), _calculate(right, names))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*(_calculate(argument, names) for argument in args))
    raise ValueError(
        f"{ast.unparse(node)!r} is not arithmetic. Write a number or a schedule such as "
        f"'lambda f: 3e-4*f', with + - * / ** and {', '.join(_FUNCTIONS)}"
    )
