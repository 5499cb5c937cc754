"""The randomness of sampling, drawn beforehand, so that a sample is a pure function of its inputs.

The same sampler then runs in LiteRT, in XLA and in an export, and only the noise's source differs.
"""

import dataclasses
import math
import statistics
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

#: Products of two residues fit in an int64, and x⁵ permutes the residues.
_PRIME = 2**31 - 1
_OFFSETS = (1_013_904_223, 1_518_500_249, 1_859_775_393, 1_732_584_193)
#: The evenly spaced quantiles that stand for all noise in an average.
QUANTILES = 64


class Noise:
    """Hands out noise for one batch. Each call gives new, independent numbers."""

    def __init__(self, take: Callable[[str, int], tf.Tensor]) -> None:
        self._take = take
        self.calls = {"gumbel": 0, "normal": 0, "uniform": 0}

    @classmethod
    def at_quantile(cls, point: tf.Tensor, shape: tf.Tensor) -> "Noise":
        """As `point` counts up to `QUANTILES`, each call runs through them in its own order."""

        def take(kind: str, call: int) -> tf.Tensor:
            order = np.random.default_rng([call, kind == "normal"]).permutation(QUANTILES)
            values = (order + 0.5) / QUANTILES
            if kind == "normal":
                values = np.vectorize(statistics.NormalDist().inv_cdf)(values)
            return tf.zeros(shape) + tf.gather(values.astype(np.float32), point)

        return cls(take)

    def normal(self) -> tf.Tensor:
        """Standard normal, [rows, controls]."""
        return self._next("normal")

    def uniform(self) -> tf.Tensor:
        """Strictly between 0 and 1, [rows, controls]."""
        return self._next("uniform")

    def gumbel(self) -> tf.Tensor:
        """Standard Gumbel, [rows, heads, width], for the discrete heads."""
        return self._next("gumbel")

    def _next(self, kind: str) -> tf.Tensor:
        self.calls[kind] += 1
        return self._take(kind, self.calls[kind] - 1)


@dataclasses.dataclass(frozen=True)
class NoiseLayout:
    """How much noise of each kind one row's sample takes, and the three ways to draw it."""

    #: The shape of one row, by kind. Successive calls take successive columns.
    shapes: dict[str, tuple[int, ...]]
    controls: int

    @classmethod
    def of(
        cls, sample: Callable[[Noise], object], rows: int, heads: int, width: int, controls: int
    ) -> "NoiseLayout":
        """Runs `sample` once, and counts what it asks for."""
        shapes = {"gumbel": (heads, width), "normal": (controls,), "uniform": (controls,)}
        noise = Noise(lambda kind, _: tf.fill((rows, *shapes[kind]), 0.5))
        sample(noise)
        used = {
            kind: (*shapes[kind][:-1], calls * shapes[kind][-1])
            for kind, calls in noise.calls.items()
            if calls
        }
        return cls(used, controls)

    def widened(self, width: int) -> "NoiseLayout":
        """For logits of that `width`."""
        shapes = {k: (x[0], width) if k == "gumbel" else x for k, x in self.shapes.items()}
        return dataclasses.replace(self, shapes=shapes)

    def noise(self, drawn: Mapping[str, tf.Tensor]) -> Noise:
        def take(kind: str, call: int) -> tf.Tensor:
            values = tf.convert_to_tensor(drawn[kind])
            if kind == "gumbel" or values.shape[-1] == self.controls:
                return values
            return values[:, call * self.controls : (call + 1) * self.controls]

        return Noise(take)

    def draw(self, rng: np.random.Generator, batch: tuple[int, ...]) -> dict[str, np.ndarray]:
        """From a NumPy generator, for an actor on the host."""
        draws: dict[str, Callable[[tuple[int, ...]], np.ndarray]] = {
            "gumbel": lambda shape: rng.gumbel(size=shape).astype(np.float32),
            "normal": lambda shape: rng.standard_normal(shape, np.float32),
            "uniform": lambda shape: np.maximum(rng.random(shape, np.float32), 2**-25),
        }
        return {kind: draws[kind]((*batch, *shape)) for kind, shape in self.shapes.items()}

    def draw_stateless(self, seed: tf.Tensor, batch: tuple[int, ...]) -> dict[str, tf.Tensor]:
        """From one stateless seed, for a tensor environment."""
        first, second = tf.unstack(tf.random.split(seed, 2))
        third = tf.random.fold_in(second, 1)
        draws = {
            "gumbel": lambda shape: _to_gumbel(tf.random.stateless_uniform(shape, first, 1e-20)),
            "normal": lambda shape: tf.random.stateless_normal(shape, second),
            "uniform": lambda shape: tf.random.stateless_uniform(shape, third, 2**-25),
        }
        return {kind: draws[kind]((*batch, *shape)) for kind, shape in self.shapes.items()}

    def draw_per_row(self, seed: tf.Tensor, width: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        """From each row's own int32 `seed` [rows, 2], so that batching changes no served answer.

        TensorFlow's stateless generators take one seed per call, and LiteRT lacks them. This one
        hashes the seed and the column with integer arithmetic alone. For logits of a `width` that
        varies, each choice has its own column, so that padding changes no answer either.
        """
        sizes = [math.prod(self.shapes.get(k, (0,))) for k in ("gumbel", "normal", "uniform")]
        edges = np.cumsum([0, sizes[0], sizes[1], sizes[1], sizes[2]])
        uniform = _uniform(seed, np.arange(edges[-1], dtype=np.int64))

        def columns(i: int) -> tf.Tensor:
            return uniform[:, edges[i] : edges[i + 1]]

        def normal() -> tf.Tensor:  # Box and Muller 1958.
            return tf.sqrt(-2 * tf.math.log(columns(1))) * tf.cos(math.tau * columns(2))

        draws = {
            "gumbel": lambda: _to_gumbel(columns(0)),
            "normal": normal,
            "uniform": lambda: columns(3),
        }
        drawn = {k: tf.reshape(draws[k](), (-1, *shape)) for k, shape in self.shapes.items()}
        if width is not None:
            heads = self.shapes["gumbel"][0]
            own = _uniform(seed, 2**24 + tf.range(tf.cast(width * heads, tf.int64)))
            drawn["gumbel"] = _to_gumbel(
                tf.transpose(tf.reshape(own, (-1, width, heads)), (0, 2, 1))
            )
        return drawn


def _to_gumbel(uniform: tf.Tensor) -> tf.Tensor:
    return -tf.math.log(-tf.math.log(uniform))


def _uniform(seed: tf.Tensor, columns: np.ndarray | tf.Tensor) -> tf.Tensor:
    """[rows, columns], strictly between 0 and 1."""
    seed, bits = tf.cast(seed, tf.int64), columns[None]
    for word, offset in zip((0, seed[:, :1], seed[:, 1:], 0), _OFFSETS, strict=True):
        bits = (bits + offset + word) % _PRIME
        square = bits * bits % _PRIME
        bits = square * square % _PRIME * bits % _PRIME
    return (tf.cast(bits % 2**23, tf.float32) + 0.5) / 2**23
