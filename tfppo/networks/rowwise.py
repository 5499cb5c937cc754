"""Refuses a part whose result for a row would depend on chance or on the other rows."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend import graphs
from tfppo.errors import UsageError

#: `require_exact` picks among this many made-up rows.
ROWS = 7
_RANDOM_OPS = ("Random", "Rng", "Multinomial", "TruncatedNormal")

#: From the indices of some rows to the part's named results for them, as in training.
Run = Callable[[np.ndarray], Mapping[str, tf.Tensor]]


def require_exact(label: str, run: Run, layers: Iterable[keras.Layer]) -> None:
    """Tries a part, whose `layers` are left as they were, on some rows in different company."""
    with without_zero_weights(layers) as before:
        exact = _is_rowwise(run) and not _is_random(run)
        for variable, value in before:
            if variable.name == "seed_generator_state":  # It moves on draws that are not by row.
                exact &= np.array_equal(variable.numpy(), value)
    if not exact:
        raise UsageError(
            f"{label} gives a row a result that depends on chance or on other rows, as with "
            "tf.nn.dropout or a mean over the batch. The update would vary with `microbatch_size`. "
            "Use Keras' own dropout, noise and normalisation layers, or accept that with "
            "`exact_layers=False`."
        )


@contextlib.contextmanager
def without_zero_weights(
    layers: Iterable[keras.Layer],
) -> Iterator[list[tuple[keras.Variable, np.ndarray]]]:
    """A gate that starts shut would hide a fault. Gives each variable, and its value outside."""
    before = [(variable, variable.numpy()) for layer in layers for variable in layer.variables]
    rng = np.random.default_rng(0)
    try:
        for variable, value in before:
            if variable.trainable and not value.any():
                variable.assign(rng.uniform(0, 0.1, value.shape))
        yield before
    finally:
        for variable, value in before:
            variable.assign(value)


def _is_rowwise(run: Run) -> bool:
    first, second, fewer = (run(np.array(x)) for x in ([0, 1, 2, 3, 4], [5, 6, 2, 3, 4], [2, 3, 4]))
    # A batch of another size may take other kernels, and so round differently.
    return all(
        _close(x, second[name], 1e-5)
        if x.shape == fewer[name].shape
        else _close(x[2:], second[name][2:], 1e-5) and _close(x[2:], fewer[name], 0.02)
        for name, x in first.items()
        if x.shape[:1] == [5] or x.shape == fewer[name].shape
    )


def _is_random(run: Run) -> bool:
    """Finds a rare draw too, which a few rows would miss."""
    with contextlib.suppress(Exception):  # The part may work only with `eager`.
        graph = graphs.trace(lambda: run(np.arange(ROWS))).graph
        return any(op.type.startswith(_RANDOM_OPS) for op in graphs.operations(graph))
    return False


def _close(a: tf.Tensor, b: tf.Tensor, tolerance: float) -> bool:
    a, b = (np.nan_to_num(np.asarray(x, float), posinf=0, neginf=0) for x in (a, b))
    return bool(np.linalg.norm(a - b) <= tolerance * np.linalg.norm(a) + 1e-6)
