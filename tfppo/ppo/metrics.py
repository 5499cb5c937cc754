"""What an update adds up as it goes, and the statistics that follow from that."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfppo.errors import NonFiniteError

_LOSSES = ("value_loss", "policy_loss", "policy_entropy")


class UpdateMetrics(NamedTuple):
    #: [terms, experts]: weighted sums over rows. Term 0 is the value's; the others the policy's.
    sums: tf.Tensor
    #: [2, experts]: the weight of the value's rows, and of the policy's.
    rows: tf.Tensor
    minibatches: tf.Tensor
    steps: tf.Tensor
    #: The sum of the gradients' norms before clipping.
    norms: tf.Tensor
    #: False once the KL limit or a non-finite value has ended the update.
    going: tf.Tensor

    @classmethod
    def empty(cls, terms: int, experts: int) -> "UpdateMetrics":
        zero = tf.zeros(())
        sums, rows = tf.zeros((terms, experts)), tf.zeros((2, experts))
        return cls(sums, rows, zero, zero, zero, going=tf.constant(True))

    def add(
        self, sums: tf.Tensor, rows: tf.Tensor, norm: tf.Tensor, going: tf.Tensor
    ) -> "UpdateMetrics":
        return UpdateMetrics(
            sums=self.sums + sums,
            rows=self.rows + rows,
            minibatches=self.minibatches + 1,
            steps=self.steps + tf.cast(going, tf.float32),
            norms=self.norms + norm,
            going=going,
        )

    def is_finite(self) -> tf.Tensor:
        return tf.math.is_finite(tf.reduce_sum(self.sums) + self.norms)

    def statistics(self, terms: list[str]) -> dict[str, float]:
        """Means over all rows and over each expert's. Raises if any sum is not finite."""
        sums, rows, minibatches, steps, norms, _ = (tensor.numpy() for tensor in self)
        if not np.isfinite(sums.sum() + norms):
            finite = dict(zip(terms, np.isfinite(sums.sum(axis=1)), strict=True))
            named = " and ".join(term for term in _LOSSES if not finite[term]) or "gradient"
            raise NonFiniteError(
                f"The update met a non-finite {named}, and was undone. Look for very large "
                "rewards or observations, a high --lr, or NaN from your network or estimator."
            )
        rows = rows[[0] + [1] * (len(terms) - 1)]
        with np.errstate(invalid="ignore"):  # A mean over no rows is NaN.
            means = {"loss": sums.sum(axis=1) / rows.sum(axis=1)}
            if sums.shape[1] > 1:
                means |= {f"expert_{i}": column for i, column in enumerate((sums / rows).T)}
            statistics = {"loss/grad_norm": norms / minibatches, "misc/optimizer_steps": steps}
        for prefix, values in means.items():
            statistics |= {f"{prefix}/{term}": x for term, x in zip(terms, values, strict=True)}
        return {name: float(value) for name, value in statistics.items()}
