"""Makes the user's loss terms for a policy, and refuses one that breaks the protocol."""

import dataclasses
import inspect
import warnings
from collections.abc import Iterable, Mapping

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend import private
from tfppo.config.imports import label, load, required_parameters
from tfppo.errors import UsageError, brief, did_you_mean
from tfppo.networks.layer import seeded
from tfppo.networks.policy import Policy
from tfppo.ppo.terms import LossTerm, Outputs, Tensors
from tfppo.resources import Layout
from tfppo.rollout import Rollout

_ROWS = 3
_EXPECTED = "A term is called as term(rows, outputs) and returns {name: a tensor of [rows]}"


class MissingExtra(UsageError, KeyError):
    """A term reads an entry of `extras` that is not there."""

    def __str__(self) -> str:
        return str(self.args[0])


def make_terms(
    policy: Policy, sources: Iterable[object], layout: Layout, seeds: np.random.SeedSequence
) -> list[LossTerm]:
    """The terms that `sources` are, name or make. Those with weights become part of the policy.

    A policy makes each once, so several learners share them. `layout` is that of the buffer.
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
        private.take_records(term)
        private.reseed_initializers(term)
        policy.loss_layers.append(term)
        checked(term, *example(policy, layout, _ROWS))  # Builds it.
    return term


def names_of(
    terms: Iterable[LossTerm], policy: Policy, layout: Layout, taken: list[str]
) -> list[str]:
    """The names that are `taken` already, followed by those of the terms' values."""
    names = list(taken)
    for term in terms:
        for name in _try_out(term, policy, layout):
            if name in (*names, "grad_norm"):
                problem = f"The loss term {label(term)} returns {name}, which is logged already."
                raise UsageError(f"{problem} Rename it.")
            names.append(name)
    return names


def _try_out(term: LossTerm, policy: Policy, layout: Layout) -> list[str]:
    """Runs a term on a few made-up rows, and returns the names of its values."""
    values = checked(term, *example(policy, layout, _ROWS))
    fewer = checked(term, *example(policy, layout, _ROWS - 1))
    for name, x in fewer.items():
        if not np.allclose(x, values[name][:-1], 1e-2, 1e-4, equal_nan=True):
            warnings.warn(
                f"The loss term {label(term)}'s {name} depends on chance or on other rows, as with "
                "a mean. The update then varies with microbatch_size.",
                stacklevel=2,
            )
    return list(values)


def checked(term: LossTerm, rows: Rollout, outputs: Outputs) -> Tensors:
    """The term's values, as float32."""
    name, count = f"The loss term {label(term)}", outputs.value.shape[0]
    rows = rows.replace(extras=_Extras(rows.extras, f"{name} reads rows.extras"))
    outputs = dataclasses.replace(
        outputs, extras=_Extras(outputs.extras, f"{name} reads outputs.extras")
    )
    try:
        inspect.signature(getattr(term, "call", term)).bind(rows, outputs)
    except TypeError:
        raise UsageError(f"{name} takes other arguments. {_EXPECTED}.") from None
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


def example(policy: Policy, layout: Layout, count: int) -> tuple[Rollout, Outputs]:
    """The first `count` of a few plausible rows, and the policy's outputs for them."""
    inputs = {name: tf.constant(x[:count]) for name, x in policy.examples(_ROWS).items()}
    state = [inputs[f"state_{i}"] for i in range(len(policy.state_sizes))]
    outputs = Outputs.of(policy, policy.forward(inputs, state), inputs.get("action_mask"))
    rng, keys = np.random.default_rng(0), {}
    for key, (shape, dtype) in layout.items():
        is_float = np.dtype(dtype).kind == "f"
        values = rng.uniform(0.1, 1, (_ROWS, *shape)) if is_float else np.zeros((_ROWS, *shape))
        keys[key] = tf.constant(values[:count].astype(dtype))
    keys |= {f"observation/{name}": inputs[name] for name in policy.spec.inputs}
    keys |= {f"action/{kind}": x for kind, x in outputs.distribution.mode().items()}
    keys |= dict.fromkeys(("valid", "active"), tf.ones(count, bool))
    keys |= {"action_mask": inputs["action_mask"]} if "action_mask" in inputs else {}
    return Rollout.from_keys(keys), outputs


class _Extras(dict[str, tf.Tensor]):
    """Says who asked for an entry that is not there."""

    def __init__(self, entries: Mapping[str, tf.Tensor], reader: str) -> None:
        super().__init__(entries)
        self._reader = reader

    def __missing__(self, key: str) -> tf.Tensor:
        hint = did_you_mean(key, self) or f" It has {', '.join(self) or 'nothing'}."
        error = MissingExtra if "rows.extras" in self._reader else UsageError
        declare = " Declare keys of your own in --extra_keys." * (error is MissingExtra)
        raise error(f"{self._reader}[{key!r}], which is not there.{hint}{declare}")
