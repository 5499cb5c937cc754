"""Makes the user's loss terms for a policy, and refuses one that breaks the protocol."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend import private
from tfppo.config.imports import label, load, required_parameters
from tfppo.errors import UsageError, brief, did_you_mean
from tfppo.networks import batch_norm, checks, rowwise
from tfppo.networks.layer import seeded
from tfppo.networks.policy import Policy
from tfppo.networks.row_noise import RowNoise
from tfppo.ppo.terms import LossTerm, Outputs, Tensors
from tfppo.resources import Layout
from tfppo.rollout import Rollout

_EXPECTED = "A term is called as term(rows, outputs) and returns {name: a tensor of [rows]}"


class MissingExtra(UsageError, KeyError):
    """A term reads an entry of `extras` that is not there."""

    def __str__(self) -> str:
        return str(self.args[0])


def make_terms(
    policy: Policy, sources: Iterable[object], layout: Layout, seeds: np.random.SeedSequence
) -> list[LossTerm]:
    """Makes a term of each source: a term, its class, its factory or its `module:callable`.

    Keras layers become part of the policy, so its learners share them. `layout` is the buffer's.
    """
    terms = []
    for source, seed in zip(sources := list(sources), seeds.spawn(len(sources)), strict=True):
        made = [term for origin, term in policy.loss_terms.made if origin == source]
        if not made:
            with seeded(seed):
                made = [_make(source, policy, layout)]
            policy.loss_terms.made.append((source, made[0]))
        terms.append(made[0])
    return terms


def _make(source: object, policy: Policy, layout: Layout) -> LossTerm:
    term = load(source, "losses") if isinstance(source, str) else source
    if inspect.isclass(term) and required_parameters(term):
        raise UsageError(f"The loss term {label(term)} needs arguments. Pass an instance of it.")
    if inspect.isclass(term) or (inspect.isfunction(term) and not required_parameters(term)):
        term = term()
    if not callable(term) or isinstance(term, keras.losses.Loss):
        raise UsageError(f"{brief(repr(term))} is no loss term. {_EXPECTED}.")
    if isinstance(term, keras.Layer):
        private.reseed_initializers(term)
        policy.loss_layers.append(term)
        try_on(term, policy, layout)(np.arange(2))  # Builds it.
        if not policy.config.legacy_networks:
            checks.refuse_added_losses(_called(term), term)
        if _is_exact(policy) and any(map(batch_norm.is_new, batch_norm.batch_norms(term))):
            raise UsageError(
                f"{_called(term)} has a new BatchNormalization, whose moments only a network's "
                "data would move. Use LayerNormalization."
            )
    return term


def names_of(
    terms: Iterable[LossTerm], policy: Policy, layout: Layout, taken: list[str]
) -> list[str]:
    """The names of the terms' values. One that is `taken` already is refused."""
    names: list[str] = []
    for term in terms:
        run = try_on(term, policy, layout)
        for name in run(np.arange(3)):
            if name in (*taken, *names, "grad_norm"):
                problem = f"{_called(term)} returns {name}, which is logged already."
                raise UsageError(f"{problem} Rename it.")
            names.append(name)
        if _is_exact(policy):
            rowwise.require_exact(_called(term), run, [term] * isinstance(term, keras.Layer))
    return names


def checked(term: LossTerm, rows: Rollout, outputs: Outputs, seeds: tf.Tensor) -> Tensors:
    """The term's values, as float32. Any dropout in it follows the rows' `seeds`."""
    name, count, policy = _called(term), outputs.value.shape[0], outputs.policy
    rows = rows.replace(extras=_Extras(rows.extras, f"{name} reads rows.extras"))
    outputs = dataclasses.replace(
        outputs, extras=_Extras(outputs.extras, f"{name} reads outputs.extras")
    )
    try:
        bound = inspect.signature(getattr(term, "call", term)).bind(rows, outputs)
    except TypeError:
        raise UsageError(f"{name} takes other arguments. {_EXPECTED}.") from None
    with contextlib.ExitStack() as stack:
        if exact := _is_exact(policy):
            stack.enter_context(private.drawing_from(RowNoise(seeds, label(term))))
        if isinstance(term, keras.Layer):  # Keras takes what is no tensor only by keyword.
            stack.enter_context(
                batch_norm.stored_moments(term) if exact else contextlib.ExitStack()
            )
            values = term(
                **bound.arguments, training=None if policy.config.legacy_networks else True
            )
        else:
            values = term(rows, outputs)
    if not (isinstance(values, Mapping) and all(isinstance(key, str) for key in values)):
        raise UsageError(f"{name} returned a {type(values).__name__}, not a dict. {_EXPECTED}.")
    for key, x in values.items():
        if not (tf.is_tensor(x) and x.shape.is_compatible_with([count])):
            found = f"the shape {list(x.shape)}" if tf.is_tensor(x) else f"a {type(x).__name__}"
            raise UsageError(
                f"{name} returned {found} as {key} for {count} rows. Expected a tensor of [rows]: "
                "take no mean, since tfppo weights the rows itself."
            )
    return {key: tf.cast(x, tf.float32) for key, x in values.items()}


def try_on(term: LossTerm, policy: Policy, layout: Layout) -> Callable[[np.ndarray], Tensors]:
    """The term's values as a function of indices into a few made-up rows."""
    rng, count = np.random.default_rng(0), rowwise.ROWS
    rooms = {name: layout[f"observation/{name}"][0][0] for name in policy.spec.set_of}
    inputs = {name: tf.constant(x) for name, x in policy.examples(count, rooms).items()}
    state = [inputs[f"state_{i}"] for i in range(len(policy.state_sizes))]
    forward = policy.forward(inputs, state)
    # A new policy gives all rows nearly the same parameters, which would hide a mean.
    varied = {k: x + rng.uniform(0, 0.5, x.shape) for k, x in forward.parameters.items()}
    forward, keys = forward._replace(parameters=varied), {}
    for key, (shape, dtype) in layout.items():  # Integers and booleans are 0.
        keys[key] = (rng.uniform(0.1, 1, (count, *shape)) * (np.dtype(dtype).kind == "f")).astype(
            dtype
        )
    keys |= {f"observation/{name}": inputs[name] for name in policy.spec.inputs}
    keys |= dict.fromkeys(("valid", "active"), np.ones(count, bool))
    keys |= {"action_mask": inputs["action_mask"]} if "action_mask" in inputs else {}

    def run(indices: np.ndarray) -> Tensors:
        some, passed = tf.nest.map_structure(
            lambda x: None if x is None else tf.gather(x, indices), (keys, forward)
        )
        outputs = Outputs.of(policy, passed, some.get("action_mask"))
        rows = Rollout.from_keys(some).replace(action=outputs.distribution.mode())
        return checked(term, rows, outputs, tf.constant(indices))

    return run


def _is_exact(policy: Policy) -> bool:
    return policy.config.exact_layers and not policy.config.legacy_networks


def _called(term: LossTerm) -> str:
    return f"The loss term {label(term)}"


class _Extras(dict[str, tf.Tensor]):
    """Says who asked for an entry that is not there."""

    def __init__(self, entries: Mapping[str, tf.Tensor], reader: str) -> None:
        super().__init__(entries)
        self._reader = reader

    def __missing__(self, key: str) -> tf.Tensor:
        hint = did_you_mean(key, self) or f" It has {', '.join(self) or 'nothing'}."
        error = MissingExtra if "rows.extras" in self._reader else UsageError
        declare = " Declare keys of your own in `extra_keys`." * (error is MissingExtra)
        raise error(f"{self._reader}[{key!r}], which is not there.{hint}{declare}")
