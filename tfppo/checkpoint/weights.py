"""A policy's entry in a `TrainState`."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import keras
import numpy as np

from tfppo.checkpoint.state import PolicyState, TrainState
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.envs.spaces import with_shapes
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError
from tfppo.networks.policy import Policy

#: Parts that acting does without, or that a run may gain or lose.
_OPTIONAL = re.compile(r"losses/|subclass|expert_\d+/streams/")


def describe(policy: Policy, as_built: Sequence[bool] | None = None) -> PolicyState:
    """`as_built` is what `trainable` gave for the new policy, so that changes since can be kept."""
    parts = {name: [np.asarray(v.numpy()) for v in part] for name, part in policy.parts().items()}
    switched = as_built is not None and trainable(policy) != as_built
    return PolicyState(
        spec=policy.spec.to_json(),
        weights={name: arrays for name, arrays in parts.items() if arrays},
        trainable=trainable(policy) if switched else None,
    )


def trainable(policy: Policy) -> list[bool]:
    return [each.trainable for each in policy.switches()]


def restore_trainable(policy: Policy, entry: PolicyState) -> None:
    """Freezes and thaws what had been frozen and thawed since the stored policy was built."""
    switches, flags = policy.switches(), entry["trainable"]
    if flags is None:
        return
    if len(flags) != len(switches):
        raise UsageError(
            "The run froze or thawed layers, and this network has other layers. Pass the one "
            "that it had, or start a new run with `load_path`."
        )
    for each, flag in zip(switches, flags, strict=True):
        each.trainable = flag


def as_trained(specs: Mapping[str, Spec], state: TrainState, origin: object) -> dict[str, Spec]:
    """An environment's `specs`, with the bounds that the stored policies scale their inputs by."""
    saved, result = state.specs, {}
    if len(saved) != len(specs) or (len(saved) > 1 and saved.keys() != specs.keys()):
        raise UsageError(
            f"Cannot load {origin}: it has the policies {', '.join(saved)}, not {', '.join(specs)}."
        )
    for name, spec in specs.items():
        old = saved.get(name) or next(iter(saved.values()))
        reason, network = spec.difference(old), state.config.network
        is_own = ":" in network or network == PYTHON_OBJECT
        if reason and not (is_own and _has_another_count(spec, old)):
            raise UsageError(f"Cannot load {origin}: {reason}. It was made for other spaces.")
        now = {leaf.name: leaf.shape for leaf in spec.leaves}
        observed, whole = (
            {x.path: now[x.name] for x in leaves if now.get(x.name, x.shape) != x.shape}
            for leaves in (old.observation_leaves, old.critic_leaves)
        )
        trained = dataclasses.replace(
            spec,
            observation_space=with_shapes(old.observation_space, observed),
            critic_space=with_shapes(old.critic_space, whole),
        )
        result[name] = old if spec.difference(trained) else trained
    return result


def _has_another_count(spec: Spec, old: Spec) -> bool:
    """Whether the inputs have only grown, or only shrunk. The weights then show if that matters."""
    if spec.difference(old, any_size=True):
        return False
    shapes = ((x.shape or (), old.inputs[name].shape or ()) for name, x in spec.inputs.items())
    return len({a > b for pair in shapes for a, b in zip(*pair, strict=True) if a != b}) == 1


def load(policies: Mapping[str, Policy], state: TrainState, origin: object) -> None:
    """Copies the stored weights and normalisers into `policies`, if they all fit."""
    as_trained({name: policy.spec for name, policy in policies.items()}, state, origin)
    pairs: list[tuple[keras.Variable, np.ndarray]] = []
    for name, policy in policies.items():
        ours, theirs = policy.parts(), entry_of(state, name)["weights"]
        for part in sorted(ours.keys() | theirs.keys()):
            variables, values = ours.get(part, []), theirs.get(part, [])
            if _OPTIONAL.match(part) and not (variables and values):
                continue
            if [tuple(v.shape) for v in variables] != list(map(np.shape, values)):
                fix = "Use its settings for the network and the normalisers"
                if reason := policy.spec.difference(Spec.from_json(entry_of(state, name)["spec"])):
                    fix = f"It was made for other spaces: {reason}"
                raise UsageError(f"Cannot load {origin}: its network differs in {part}. {fix}.")
            pairs += zip(variables, values, strict=True)
    for variable, value in pairs:
        variable.assign(value)


def entry_of(state: TrainState, name: str) -> PolicyState:
    """A lone policy fits whatever its name was."""
    return state.policies.get(name) or next(iter(state.policies.values()))


def updated(state: TrainState, entries: Mapping[str, PolicyState]) -> TrainState:
    """`state` with newer weights, from policies that were built without their loss terms."""
    policies = {
        name: old | {"weights": old["weights"] | entries[name]["weights"]}
        for name, old in state.policies.items()
    }
    return dataclasses.replace(state, policies=policies)
