"""Calls a network so that each row's output depends on that row alone, or warns that it cannot."""

import warnings
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend import private
from tfppo.networks.row_noise import RowNoise, draw_seeds

Tensors = Mapping[str, tf.Tensor]


class Rowwise:
    """If `exact`, dropout follows the rows' seeds, and batch normalisation its stored moments."""

    def __init__(self, encoder: keras.Layer, name: str, exact: bool) -> None:
        self._encoder, self._name, self._exact = encoder, name, exact
        layers = private.sublayers(encoder)
        self._batch_norms = [x for x in layers if isinstance(x, keras.layers.BatchNormalization)]
        #: Whether the network has dropout or noise, and so needs the rows' seeds.
        self.draws = False

    def __call__(self, inputs: Tensors, seeds: tf.Tensor | None, training: bool) -> Tensors:
        if not self._exact:
            return self._encoder(inputs, training=training)
        if self.draws and seeds is not None:
            return self._call(inputs, RowNoise(seeds, self._name), True)
        return self._call(inputs, None, training and not self.draws)

    def probe(self, blank: Tensors, label: str) -> None:
        """Finds out whether the network `draws`, and whether a row's output is its own."""
        rng, rows = np.random.default_rng(0), 5
        seeds, inputs = tf.constant(draw_seeds(rng, rows)), {}
        for key, x in blank.items():
            values = rng.uniform(0, 1 if x.dtype.is_floating else 2, (rows, *x.shape[1:]))
            inputs[key] = tf.constant(values.astype(x.dtype.as_numpy_dtype))
        state = [(each, each.numpy()) for each in self._encoder.non_trainable_variables]
        if self._exact:
            whole = self._call(inputs, noise := RowNoise(seeds, self._name), True)
            self.draws = noise.draws > 0
        else:
            whole = self(inputs, None, True)
        some = self({key: x[2:] for key, x in inputs.items()}, seeds[2:], True)
        for variable, value in state:
            variable.assign(value)
        by_row = (name for name, x in whole.items() if x.shape[:1] != some[name].shape[:1])
        if not all(_close(whole[name][2:], some[name]) for name in by_row):
            warnings.warn(
                f"In training, a row's output from the network {label} depends on chance or on "
                "other rows. The update then varies with microbatch_size, and the probability "
                "ratio does not start at 1. "
                + ("Use Keras' own dropout and noise." if self._exact else "See --exact_layers."),
                stacklevel=2,
            )

    def _call(self, inputs: Tensors, noise: RowNoise | None, training: bool) -> Tensors:
        with private.stored_moments(self._batch_norms), private.drawing_from(noise):
            return self._encoder(inputs, training=training)


def _close(a: tf.Tensor, b: tf.Tensor) -> bool:
    """To the rounding of bfloat16."""
    a, b = (np.nan_to_num(x.numpy().astype(float)) for x in (a, b))
    return bool(np.linalg.norm(a - b) <= 0.01 * np.linalg.norm(a))
