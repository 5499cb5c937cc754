"""Arithmetic on learning curves: their mean over seeds, their area, and when they reach a value.

`axis` is `steps` or `seconds`. Between its points, a curve is a straight line.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfppo.compare.logs import Curve


class Band(NamedTuple):
    """A line with its 95% interval at each `x`. The bounds are NaN for a single seed."""

    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def shared_span(curves: Sequence[Curve], axis: str) -> tuple[float, float]:
    """From the latest start to the earliest end. If they do not overlap, just that end."""
    end = min(curve.along(axis)[-1] for curve in curves)
    return min(max(curve.along(axis)[0] for curve in curves), end), end


def sampled(curves: Sequence[Curve], axis: str, x: np.ndarray) -> np.ndarray:
    """The curves' values at `x`, as [points, curves]."""
    return np.column_stack([np.interp(x, curve.along(axis), curve.returns) for curve in curves])


def area(curve: Curve, axis: str, span: tuple[float, float]) -> float:
    """The area under the curve over the `span`, divided by its length: the curve's mean height."""
    (start, end), x = span, curve.along(axis)
    first, last = np.interp(span, x, curve.returns)
    if start == end:
        return float(last)
    inside = (start < x) & (x < end)
    widths = np.diff([start, *x[inside], end])
    heights = np.concatenate([[first], curve.returns[inside], [last]])
    # Measured from the first height, so that equal flat curves tie exactly.
    return float(first + widths @ ((heights[:-1] + heights[1:]) / 2 - first) / (end - start))


def first_reaching(curve: Curve, axis: str, threshold: float, sign: int = 1) -> float:
    """The first point at or above the threshold, or below for a `sign` of -1. Infinite if none."""
    reached = sign * curve.returns >= sign * threshold
    reached[: curve.tentative] = False
    return float(curve.along(axis)[reached.argmax()]) if reached.any() else math.inf
