"""Moves arrays into and out of variables by one op each, outside any program.

A variable's own methods take three times as long, which slows a small network's run by 6%.
"""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike


def read(variable: tf.Variable) -> np.ndarray:
    return tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype).numpy()


def write(variable: tf.Variable, values: ArrayLike) -> None:
    value = _copy(values, variable)
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value, validate_shape=True)


def scatter(variable: tf.Variable, where: tf.Tensor, values: ArrayLike) -> None:
    updates = _copy(values, variable)
    tf.raw_ops.ResourceScatterNdUpdate(ref=variable.handle, indices=where, updates=updates)


def _copy(values: ArrayLike, variable: tf.Variable) -> np.ndarray:
    """TensorFlow may keep the very memory that it is given."""
    return np.array(values, variable.dtype.as_numpy_dtype, order="C")
