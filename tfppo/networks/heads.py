"""The heads: from a trunk's outputs to the parameters of a distribution, and to a value.

Whatever the user's network returns under a head's name takes the place of that head's layer.
"""

from collections.abc import Collection, Mapping

import keras
import numpy as np
import tensorflow as tf

from tfppo.distributions import Distribution
from tfppo.envs.masks import Tables
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError
from tfppo.networks.inputs.normalizer import Normalizer
from tfppo.networks.layer import Layer, Tensors, dense
from tfppo.networks.settings import NetworkSettings

#: An entropy bonus would raise `log_std` for ever, and a sure reward would lower it.
LOG_STD_RANGE = (-20.0, 2.0)
#: Bounds further apart than this stand for "no limit", and do not set the scale of actions.
_WIDEST = 1e4


def parameter_sizes(spec: Spec, distribution: type[Distribution]) -> dict[str, int]:
    """How many numbers per row a network gives for each parameter. Logits are flat, like a mask."""
    actions, tables = spec.actions, spec.tables
    room = spec.first_rooms[spec.pointed.inputs[0]] if spec.pointed else None
    size = tables.size(tables.heads, room) if tables else int(actions.counts.sum())
    logits = {"logits": size} if actions.heads else {}
    return logits | dict.fromkeys(distribution.parameters if actions.size else (), actions.size)


class _WithinRange(keras.constraints.Constraint):
    def __call__(self, log_std: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(log_std, *LOG_STD_RANGE)


class TableHead(Layer):
    """One head's logits, flat: a row that all choices of its parents share, plus a row for each.

    The rows for an item that is pointed at come from its embedding, so they suit any count.
    """

    def __init__(self, tables: Tables, head: int, settings: NetworkSettings) -> None:
        super().__init__(name=f"head_{head}")
        gain, parents = settings.policy_gain, tables.parents[head]
        self.by_item = tables.points and 0 in parents
        self.shared = dense(tables.counts[head], gain)
        self.rows = (
            dense(tables.size([head], 1 if self.by_item else None), gain) if parents else None
        )
        if self.by_item:
            self.item, self.context = (dense(settings.num_hidden, 1.0) for _ in range(2))

    def call(self, outputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        x = outputs["features"]
        shared, rows = self.shared(x), keras.ops.shape(x)[0]
        if self.rows is None:
            return shared
        if self.by_item:
            items, width = outputs["items"], self.item.units
            each = tf.reshape(
                self.item(tf.reshape(items, (-1, items.shape[-1]))), (rows, -1, width)
            )
            x = tf.reshape(tf.tanh(each + self.context(x)[:, None]), (-1, width))
        table = tf.reshape(self.rows(x), (rows, -1, self.shared.units)) + shared[:, None]
        return tf.reshape(table, (rows, -1))


class PolicyHead(Layer):
    """Gives the parameters of a `Prediction`. A head that points takes the `item_logits`."""

    def __init__(
        self,
        spec: Spec,
        distribution: type[Distribution],
        settings: NetworkSettings,
        given: Collection[str],
    ) -> None:
        super().__init__(name="policy_head")
        actions, tables, sizes = spec.actions, spec.tables, parameter_sizes(spec, distribution)
        self.actions, self.tables, self.by_table = actions, tables, []
        self._given = tuple(name for name in sizes if name in given)
        if tables:
            del sizes["logits"]
            heads = () if "logits" in given else tables.heads[tables.points :]
            self.by_table = [TableHead(tables, head, settings) for head in heads]
            if "items" not in given and any(head.by_item for head in self.by_table):
                raise UsageError(
                    "A head depends on the item that is pointed at, so the network must return "
                    "items, [rows, items, features]."
                )
        elif actions.heads:
            sizes["logits"] = actions.heads * actions.width
        computed = [name for name in sizes if name != "log_std" and name not in given]
        self._computed, self._sizes = tuple(computed), tuple(sizes[name] for name in computed)
        self.linear = dense(sum(self._sizes), settings.policy_gain) if computed else None

        half = actions.high.astype(float) / 2 - actions.low.astype(float) / 2
        scales = settings.scale_actions and not distribution.bounded
        scaled = scales & (half > 0) & (half < _WIDEST)
        self.radius = np.where(scaled, half, 1).astype(np.float32)
        self.centre = np.where(scaled, actions.low + self.radius, 0).astype(np.float32)
        self.log_std = None
        if "log_std" in sizes and "log_std" not in given:
            self.log_std = self.add_weight(
                (actions.size,),
                keras.initializers.Constant(settings.initial_log_std),
                constraint=_WithinRange(),
                name="log_std",
            )

    def call(self, outputs: Mapping[str, tf.Tensor]) -> Tensors:
        actions, parameters = self.actions, {name: outputs[name] for name in self._given}
        if self.tables and "logits" not in parameters:
            first = [outputs["item_logits"]] if self.tables.points else []
            parameters["logits"] = tf.concat(first + [head(outputs) for head in self.by_table], 1)
        if "logits" in parameters and not self.tables:  # Any entry will do for illegal padding.
            size = int(actions.counts.sum())
            index = np.minimum(actions.mask_index(size), size - 1)
            parameters["logits"] = tf.gather(parameters["logits"], index.ravel(), axis=1)
        if "log_std" in parameters:
            parameters["log_std"] = tf.clip_by_value(parameters["log_std"], *LOG_STD_RANGE)
        if self.linear is not None:
            joint = self.linear(outputs["features"])
            split = tf.split(joint, list(self._sizes), axis=-1) if self._sizes[1:] else [joint]
            parameters |= zip(self._computed, split, strict=True)
        if self.log_std is not None:
            parameters["log_std"] = self.log_std.value

        if actions.heads and not self.tables:
            shape = (-1, actions.heads, actions.width)
            parameters["logits"] = tf.reshape(parameters["logits"], shape)
        if "mean" in parameters:
            parameters["mean"] = self.centre + self.radius * parameters["mean"]
        if "log_std" in parameters:
            others = [x for name, x in parameters.items() if name not in ("logits", "log_std")]
            rows = tf.zeros_like(others[0] if others else outputs["features"][:, :1])
            parameters["log_std"] = rows + (parameters["log_std"] + np.log(self.radius))
        return parameters


class ValueHead(Layer):
    """Gives a value [rows] in reward units. Its layers learn in the normaliser's units."""

    def __init__(
        self, normalizer: Normalizer | None, preserves: bool, gain: float, given: bool = False
    ) -> None:
        super().__init__(name="value_head")
        self.preserves, self._given = preserves, given
        self.linear = None if given else dense(1, gain)
        if given and self.preserves:  # PopArt needs a last layer to rescale.
            self.linear = keras.layers.Dense(1, kernel_initializer="ones", dtype="float32")
        self.normalizer = normalizer

    @classmethod
    def for_reward(cls, settings: NetworkSettings, given: bool) -> "ValueHead":
        kind, normalizer = settings.value_normalizer, None
        if kind != "none":
            normalizer = Normalizer(memory=0.99, epsilon=1e-4, name="normalizer")
        return cls(normalizer, kind == "popart", settings.value_gain, given)

    @classmethod
    def for_stream(cls) -> "ValueHead":
        """PopArt from zero, with no constant that has a unit: it learns the same in any."""
        return cls(Normalizer(epsilon=0, name="normalizer"), preserves=True, gain=0)

    def call(self, outputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        x = tf.reshape(outputs["value"], (-1, 1)) if self._given else outputs["features"]
        value = (x if self.linear is None else self.linear(x))[:, 0]
        return value if self.normalizer is None else self.normalizer.invert(value)

    def absorb(self, sums: tf.Tensor) -> None:
        """Follows new targets. PopArt (van Hasselt et al. 2016) keeps every value as it was."""
        if (normalizer := self.normalizer) is None:
            return
        shift, scale = tf.identity(normalizer.shift.value), tf.identity(normalizer.scale.value)
        normalizer.absorb(sums)
        if self.preserves and self.linear is not None:
            stretch = normalizer.scale.value / scale
            self.linear.kernel.assign(self.linear.kernel.value * stretch)
            self.linear.bias.assign(self.linear.bias.value * stretch + normalizer(shift))
