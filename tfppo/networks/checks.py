"""Refuses a user's network or cell that would not be trained as it was written."""

from collections.abc import Collection, Mapping

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend import graphs, private
from tfppo.config.imports import label
from tfppo.envs.items import FIRST_ROOM, resized
from tfppo.errors import UsageError
from tfppo.networks import batch_norm, rowwise
from tfppo.networks.actor_critic import RESERVED, Trunk
from tfppo.networks.inputs.preprocessor import PROBE_ROWS
from tfppo.networks.layer import Tensors
from tfppo.networks.row_noise import RowNoise
from tfppo.networks.user_network import cause_of


def check_heads(trunk: Trunk, heads: Mapping[str, int], known: Collection[str]) -> None:
    """The outputs must serve the `heads`, which map names to sizes per row.

    `known` are the heads of the whole policy, some of which another trunk may serve.
    """
    outputs = trunk.example()
    for name in outputs.keys() & set(RESERVED) - {"features", *known}:
        raise UsageError(
            f"{trunk.label} returns {name}, which this action space and distribution have no "
            f"use for. They take {', '.join(known)}."
        )
    if missing := [name for name in heads if name not in outputs and name != "log_std"]:
        trunk.require_features(outputs, f"the head for {missing[0]}")
    for name in heads.keys() & outputs.keys():
        size, shape = heads[name], tuple(outputs[name].shape)
        others = {"value": ((PROBE_ROWS,),), "log_std": ((size,), (1, size))}.get(name, ())
        if shape not in [(PROBE_ROWS, size), *others] or outputs[name].dtype != tf.float32:
            raise UsageError(
                f"{trunk.label} returns {name} as {outputs[name].dtype.name} {list(shape)} for "
                f"{PROBE_ROWS} rows. Expected floats of [rows, {size}]."
            )


def check_nothing_is_ignored(trunk: Trunk, heads: Collection[str]) -> None:
    """Looks for misspelt heads, heads that bypass the memory, and losses that Keras collects."""
    network, noise = trunk.encoder, RowNoise(tf.range(PROBE_ROWS), trunk.name)
    early = network.run(trunk.blank(), noise, training=True)
    refuse_added_losses(trunk.label, network)
    outputs = trunk.example(noise)
    refuse_added_losses(trunk.label, network)
    for head in {*heads} - outputs.keys():
        for name in (name for name in outputs if _stem(name) == _stem(head)):
            raise UsageError(
                f"{trunk.label} returns {name}, which is not the head {head}. Call it {head}, or "
                "if it is meant for a loss term, give it a name unlike that."
            )
    late = network.after_memory(outputs, noise, training=False) if trunk.cores else early
    if blind := sorted(early.keys() & {*heads} - late.keys() - {"log_std"}):
        raise UsageError(
            f"{trunk.label} returns {' and '.join(blind)} before the memory, which therefore "
            "cannot inform them. Return them from a method after_memory(self, outputs)."
        )


def check_cell(cell: keras.Layer) -> None:
    """A cell that has been called must have no layer that only works outside the memory."""
    refuse_added_losses(f"The memory {label(cell)}", cell)
    for layer in private.sublayers(cell):
        names = ("rate",) if "Dropout" in type(layer).__name__ else ("dropout", "recurrent_dropout")
        if any(isinstance(rate := getattr(layer, x, 0), float) and rate > 0 for x in names):
            raise UsageError(
                f"The memory {label(cell)} has dropout, which cannot be applied inside a cell. "
                "Put it in the network."
            )


def check_exact(trunk: Trunk) -> None:
    followed = [norm.layer for norm in trunk.batch_norms]
    if any(batch_norm.is_new(x) and x not in followed for x in batch_norm.batch_norms(trunk)):
        raise UsageError(
            f"{trunk.label} has a new BatchNormalization in or after its memory, whose moments "
            "cannot follow the data there. Use LayerNormalization."
        )
    inputs, state = _made_up(trunk)

    def run(rows: np.ndarray) -> Mapping[str, tf.Tensor]:
        some, before = tf.nest.map_structure(lambda x: tf.constant(x[rows]), (inputs, state))
        noise = RowNoise(tf.constant(rows), trunk.name)
        return trunk.run_prepared(some, before, noise=noise, training=True)[0]

    name = f"{trunk.label} or its memory" if trunk.cores else trunk.label
    rowwise.require_exact(name, run, [trunk])


def check_sets(trunk: Trunk, exact: bool, traced: bool) -> None:
    """A network that reads sets must take any room, as an export will, and ignore the padding."""
    inputs, state = _made_up(trunk)
    sets = {key: each.items for key, each in trunk.inputs.items() if each.items}
    wider = inputs | {key: resized(inputs[key], inputs[key].shape[1] + 2) for key in sets}
    specs = {
        k: tf.TensorSpec((None, *trunk.inputs[k].prepared_shape), x.dtype)
        for k, x in inputs.items()
    }

    def run(some: Tensors) -> Tensors:
        return trunk.run_prepared(some, list(map(tf.constant, state)))[0]

    with rowwise.without_zero_weights([trunk]):
        try:
            function = graphs.trace(run, specs) if traced else run
            tight, loose = (
                function(tf.nest.map_structure(tf.constant, x)) for x in (inputs, wider)
            )
        except Exception as error:
            raise UsageError(
                f"{trunk.label} must take any number of items in {min(sets)}. Pool over them, "
                f"and read their number with tf.shape. {cause_of(error)}"
            ) from error
    if masks := exact and sorted({items.mask for items in sets.values() if items.mask}):
        for name in tight.keys() & set(RESERVED):
            ours, theirs = tight[name].numpy(), loose[name].numpy()
            if ours.shape != theirs.shape:  # The logits of the items come first.
                ours, theirs = ours[:, :FIRST_ROOM], theirs[:, :FIRST_ROOM]
            if not np.allclose(ours, theirs, 1e-3, 1e-4 * np.abs(ours).max()):
                raise UsageError(
                    f"{trunk.label} gives other {name} when a set has more padding. Leave the "
                    f"padding out of its pooling and attention, by {' and '.join(masks)}."
                )


def _made_up(trunk: Trunk) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """Prepared inputs and a state, for some rows."""
    rng, inputs = np.random.default_rng(0), {}
    for key, x in trunk.blank().items():
        values = rng.uniform(0, 1 if x.dtype.is_floating else 2, (rowwise.ROWS, *x.shape[1:]))
        inputs[key] = values.astype(x.dtype.as_numpy_dtype)
    return inputs, [rng.random((rowwise.ROWS, size), np.float32) for size in trunk.state_sizes]


def refuse_added_losses(name: str, layer: keras.Layer) -> None:
    """For a layer that has just been called."""
    if len(layer.losses) > sum(x.regularizer is not None for x in layer.trainable_weights):
        raise UsageError(
            f"{name} uses add_loss or an activity regulariser. Those give one number per batch, "
            "which cannot be split into microbatches. Return a penalty per row in the network's "
            "dict, and pass losses=[lambda rows, outputs: {'penalty': outputs.extras['penalty']}]."
        )


def _stem(name: str) -> str:
    return name.lower().replace("_", "").rstrip("s")
