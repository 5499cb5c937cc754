"""`point_at`: a logit for each item of a set, by weights that do not depend on their number."""

import tensorflow as tf

from tfppo.distributions.action import ILLEGAL
from tfppo.envs.items import Items
from tfppo.errors import UsageError
from tfppo.networks.inputs.sets import present
from tfppo.networks.layer import Layer, Tensors, dense


class Pointer(Layer):
    """Scores a network's `items` against a query from its `features`, which any memory has seen.

    The `example` is what the network returns for the `inputs`. Its own `logits` replace the scores.
    """

    def __init__(
        self, items: Items, gain: float, inputs: Tensors, example: Tensors, label: str
    ) -> None:
        super().__init__(name="pointer", autocast=False)
        self.items, slots = items, tuple(present(items, inputs).shape)
        shapes = {name: tuple(x.shape) for name, x in example.items()}
        scored = "features" in shapes and shapes.get("items", ())[:-1] == slots
        if not (shapes["logits"] == slots if "logits" in shapes else scored):
            found = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
            raise UsageError(
                f"{label} returns {found} for {slots[0]} rows of {slots[1]} items. `point_at` "
                "needs items [rows, items, size] beside the features, or logits [rows, items]."
            )
        self.query = None if "logits" in shapes else dense(shapes["items"][-1], gain)

    def call(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """The `outputs` with `item_logits` [rows, room], in which the padding is illegal."""
        outputs = dict(outputs)
        if self.query is None:
            logits = outputs.pop("logits")
        else:
            query = self.query(outputs["features"]) * self.query.units**-0.5
            logits = tf.reduce_sum(outputs["items"] * query[:, None], axis=-1)
        return outputs | {"item_logits": tf.where(present(self.items, inputs), logits, ILLEGAL)}
