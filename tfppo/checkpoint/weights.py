"""An agent's policies: building them, and their entry in a checkpoint."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfppo.checkpoint import store as checkpoints
from tfppo.config import Config
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError
from tfppo.networks.policy import Policy
from tfppo.networks.user_network import copies


def describe(policy: Policy) -> dict[str, Any]:
    parts = {name: [np.asarray(v.numpy()) for v in part] for name, part in policy.parts().items()}
    return {"spec": policy.spec.to_json(), "weights": {k: v for k, v in parts.items() if v}}


def build(specs: Mapping[str, Spec], config: Config, network: Any = None) -> dict[str, Policy]:
    """One policy per spec. `network` is the user's own: a part of each, or a whole `Policy`."""
    if isinstance(network, Policy):
        if len(specs) > 1:
            raise UsageError(f"One Policy cannot serve as {', '.join(specs)}. Pass a network.")
        return dict.fromkeys(specs, network)
    own = copies(network)
    return {name: Policy(spec, config, next(own), name=name) for name, spec in specs.items()}


def rebuild(state: checkpoints.State, config: Config, network: Any = None) -> dict[str, Policy]:
    """The saved policies, without any environment."""
    policies = build(checkpoints.specs_of(state), config, network)
    load_weights(policies, state, "the checkpoint")
    return policies


def load_weights(policies: Mapping[str, Policy], state: checkpoints.State, origin: Any) -> None:
    """Copies the saved weights and normalisers into `policies`, if they all fit."""
    saved, specs = state["policies"], checkpoints.specs_of(state)
    if len(saved) != len(policies) or (len(saved) > 1 and saved.keys() != policies.keys()):
        raise UsageError(
            f"Cannot load {origin}: it has the policies {', '.join(saved)}, not "
            f"{', '.join(policies)}."
        )
    pairs: list[tuple[Any, np.ndarray]] = []
    for name, policy in policies.items():
        name = name if name in saved else next(iter(saved))
        if reason := policy.spec.difference(specs[name]):
            raise UsageError(f"Cannot load {origin}: {reason}. It was made for other spaces.")
        ours, theirs = policy.parts(), saved[name]["weights"]
        for part in sorted(ours.keys() | theirs.keys()):
            variables, values = ours.get(part, []), theirs.get(part, [])
            if [tuple(v.shape) for v in variables] != [v.shape for v in values]:
                raise UsageError(
                    f"Cannot load {origin}: its network differs in {part}. Use its settings for "
                    "the network and the normalisers."
                )
            pairs += zip(variables, values, strict=True)
    for variable, value in pairs:
        variable.assign(value)
