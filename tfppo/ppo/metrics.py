"""What an update adds up as it goes, and the statistics that follow from that."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfppo.errors import NonFiniteError
from tfppo.ppo.terms import Tensors
from tfppo.ppo.weights import RowWeights


class UpdateMetrics(NamedTuple):
    #: By name, [experts]: each value's weighted sum over rows.
    sums: Tensors
    #: [experts]: the weight of those rows.
    rows: RowWeights
    minibatches: tf.Tensor
    steps: tf.Tensor
    #: The sum of the gradients' norms before clipping.
    norms: tf.Tensor
    #: False once the KL limit or a non-finite value has ended the update.
    going: tf.Tensor

    @classmethod
    def empty(cls, no_sums: Tensors) -> "UpdateMetrics":
        zero, no_rows = tf.zeros(()), no_sums["value_loss"]
        return cls(no_sums, RowWeights(no_rows, no_rows), zero, zero, zero, tf.constant(True))

    def add(
        self, sums: Tensors, rows: RowWeights, norm: tf.Tensor, going: tf.Tensor
    ) -> "UpdateMetrics":
        return UpdateMetrics(
            sums={name: self.sums[name] + x for name, x in sums.items()},
            rows=RowWeights(*map(tf.add, self.rows, rows)),
            minibatches=self.minibatches + 1,
            steps=self.steps + tf.cast(going, tf.float32),
            norms=self.norms + norm,
            going=going,
        )

    def statistics(self) -> dict[str, float]:
        """Means over all rows and over each expert's. Raises if any sum is not finite."""
        sums, rows, minibatches, steps, norms, _ = tf.nest.map_structure(np.asarray, self)
        broken = [name for name, x in sums.items() if not np.isfinite(x).all()]
        if broken or not np.isfinite(norms):
            losses = [name for name in broken if not name.startswith(("approxkl", "clipfrac"))]
            raise NonFiniteError(
                f"The update met a non-finite {' and '.join(losses) or 'gradient'} and was undone. "
                "Look for very large rewards or observations, a high `lr`, or NaN from a part of "
                "your own."
            )
        with np.errstate(invalid="ignore"):  # A mean over no rows is NaN.
            statistics = {"loss/grad_norm": norms / minibatches, "misc/optimizer_steps": steps}
            for name, x in sums.items():
                count = rows.of(name)
                statistics[f"loss/{name}"] = x.sum() / count.sum()
                if len(x) > 1:
                    statistics |= {f"expert_{i}/{name}": mean for i, mean in enumerate(x / count)}
        return {name: float(value) for name, value in statistics.items()}


def is_finite(sums: Tensors, norm: tf.Tensor) -> tf.Tensor:
    return tf.math.is_finite(tf.reduce_sum(tf.add_n(list(sums.values()))) + norm)
