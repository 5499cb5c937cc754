"""Tries a distribution on a few rows, so that one that breaks the protocol is refused by name."""

import inspect

import numpy as np
import tensorflow as tf

from tfppo.config.imports import label
from tfppo.distributions.base import Distribution
from tfppo.distributions.noise import NoiseLayout
from tfppo.errors import UsageError, brief

_ROWS = 3


def check_distribution(kind: object, low: np.ndarray, high: np.ndarray) -> None:
    name = f"The distribution {label(kind)}"
    if not (inspect.isclass(kind) and issubclass(kind, Distribution)):
        raise UsageError(f"{name} must be a subclass of tfppo.Distribution. Pass the class itself.")
    if missing := sorted(kind.__abstractmethods__):
        raise UsageError(f"{name} lacks {', '.join(missing)}. Each returns [rows, controls].")
    if not len(low):
        return
    if kind.bounded and not (np.abs([low, high]) < 1e30).all():
        raise UsageError(f"{name} needs finite bounds. Use `distribution='gaussian'`.")

    shape = (_ROWS, len(low))
    distribution = kind(low, high, **dict.fromkeys(kind.parameters, tf.zeros(shape)))
    layout = NoiseLayout.of(distribution.sample, _ROWS, 0, 0, len(low))
    drawn = layout.draw(np.random.default_rng(0), (_ROWS,))
    sample, again = (distribution.sample(layout.noise(drawn)) for _ in range(2))
    _require(name, "sample", sample, shape)
    _require(name, "mode", distribution.mode(), shape)
    _require(name, "log_prob", distribution.log_prob(sample), shape)
    _require(name, "entropy", distribution.entropy(), shape)
    if kind.kl is not Distribution.kl:
        _require(name, "kl", distribution.kl(distribution), shape)
    if not np.array_equal(sample, again):
        raise UsageError(
            f"{name} draws random numbers of its own in sample(), so no run could repeat. Take "
            "them from noise.normal() and noise.uniform()."
        )


def _require(name: str, method: str, result: tf.Tensor, shape: tuple[int, int]) -> None:
    if tf.is_tensor(result) and result.shape == shape and result.dtype == tf.float32:
        return
    found = f"{result.dtype.name} {list(result.shape)}" if tf.is_tensor(result) else brief(result)
    raise UsageError(
        f"{name} returned {found} from {method}(). Expected float32 [rows, controls], here "
        f"{list(shape)}. tfppo sums over the controls itself."
    )
