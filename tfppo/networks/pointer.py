"""`point_at`: a logit for each item of a set, by weights that do not depend on their number."""

import tensorflow as tf

from tfppo.distributions.action import ILLEGAL
from tfppo.envs.items import Items
from tfppo.errors import UsageError
from tfppo.networks.inputs.sets import present
from tfppo.networks.items import room_of
from tfppo.networks.layer import Layer, Tensors, dense


class Pointer(Layer):
    """Scores a network's `items` against a query from its `features`, which any memory has seen.

    The `example` is what the network returns for the `inputs`. It may have `logits` of its own.
    """

    def __init__(
        self, items: Items, gain: float, inputs: Tensors, example: Tensors, label: str
    ) -> None:
        super().__init__(name="pointer", autocast=False)
        shapes = {name: list(x.shape) for name, x in example.items()}
        rows, room = present(items, inputs).shape
        if "logits" not in shapes and shapes.get("items", [])[:-1] != [rows, room]:
            found = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
            raise UsageError(
                f"{label} returns {found} for {rows} rows of {room} items. `point_at` needs items "
                "[rows, items, size] beside the features, or logits."
            )
        self.items = items
        self.query = None if "logits" in shapes else dense(shapes["items"][-1], gain)

    def call(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """`item_logits` [rows, room], or else the network's own. The padding is illegal."""
        real = present(self.items, inputs)
        if self.query is None:
            first, later = tf.split(outputs["logits"], [room_of(real), -1], axis=1)
            return {"logits": tf.concat([tf.where(real, first, ILLEGAL), later], axis=1)}
        query = self.query(outputs["features"]) * self.query.units**-0.5
        scores = tf.reduce_sum(outputs["items"] * query[:, None], axis=-1)
        return {"item_logits": tf.where(real, scores, ILLEGAL)}
