"""A policy's entry in a `TrainState`."""

import dataclasses
from collections.abc import Mapping, Sequence

import keras
import numpy as np

from tfppo.checkpoint.state import PolicyState, TrainState
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError
from tfppo.networks.policy import Policy

#: Parts that acting does without, or that a run may gain or lose.
_OPTIONAL = ("losses/", "subclass")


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
        if reason := spec.difference(old):
            raise UsageError(f"Cannot load {origin}: {reason}. It was made for other spaces.")
        bounds = {"observation_space": old.observation_space, "critic_space": old.critic_space}
        trained = dataclasses.replace(spec, **bounds)  # type: ignore[arg-type]
        result[name] = old if spec.difference(trained) else trained
    return result


def load(policies: Mapping[str, Policy], state: TrainState, origin: object) -> None:
    """Copies the stored weights and normalisers into `policies`, if they all fit."""
    as_trained({name: policy.spec for name, policy in policies.items()}, state, origin)
    pairs: list[tuple[keras.Variable, np.ndarray]] = []
    for name, policy in policies.items():
        ours, theirs = policy.parts(), entry_of(state, name)["weights"]
        for part in sorted(ours.keys() | theirs.keys()):
            variables, values = ours.get(part, []), theirs.get(part, [])
            if part.startswith(_OPTIONAL) and not (variables and values):
                continue
            if [tuple(v.shape) for v in variables] != list(map(np.shape, values)):
                raise UsageError(
                    f"Cannot load {origin}: its network differs in {part}. Use its settings for "
                    "the network and the normalisers."
                )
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
