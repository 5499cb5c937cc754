"""Policies to and from the `policies` entry of a checkpoint."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfppo.config import Config
from tfppo.errors import UsageError
from tfppo.models.policy import Policy
from tfppo.runs import checkpoints


def describe(policy: Policy) -> dict[str, Any]:
    parts = {name: [np.asarray(v.numpy()) for v in part] for name, part in policy.parts().items()}
    return {"spec": policy.spec.to_json(), "weights": {k: v for k, v in parts.items() if v}}


def rebuild(state: checkpoints.State, config: Config, network: Any = None) -> dict[str, Policy]:
    """The saved policies, without any environment."""
    specs = checkpoints.specs_of(state)
    policies = {name: Policy(spec, config, network, name=name) for name, spec in specs.items()}
    load_weights(policies, state, "the checkpoint")
    return policies


def load_weights(policies: Mapping[str, Policy], state: checkpoints.State, origin: Any) -> None:
    """Copies the saved weights and normalisers into `policies`, if they all fit."""
    saved, specs = state["policies"], checkpoints.specs_of(state)
    if len(saved) != len(policies) or (len(saved) > 1 and saved.keys() != policies.keys()):
        raise UsageError(
            f"Cannot load {origin}: it has the policies {', '.join(saved)}, not {', '.join(policies)}."
        )
    pairs = []
    for name, policy in policies.items():
        name = name if name in saved else next(iter(saved))
        if reason := policy.spec.difference(specs[name]):
            raise UsageError(f"Cannot load {origin}: {reason}. It was made for other spaces.")
        ours, theirs = policy.parts(), saved[name]["weights"]
        for part in sorted(ours.keys() | theirs.keys()):
            variables, values = ours.get(part, []), theirs.get(part, [])
            if [tuple(v.shape) for v in variables] != [v.shape for v in values]:
                raise UsageError(
                    f"Cannot load {origin}: its network differs in {part}. Use its settings for the "
                    "network and the normalisers."
                )
            pairs += zip(variables, values, strict=True)
    for variable, value in pairs:
        variable.assign(value)
