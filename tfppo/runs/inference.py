"""`PPO.act`: from a user's batch of observations to a batch of actions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfppo.data.actor import Actor
from tfppo.envs.spaces import Leaf, assemble, stored_dtype
from tfppo.envs.spec import MASK, Spec
from tfppo.errors import UsageError


def act(
    actor: Actor,
    observations: Any,
    state: Sequence[Any] | None,
    mask: Any,
    deterministic: bool,
    info: Mapping[str, Any] | None,
    agent: str | None,
) -> tuple[Any, tuple[np.ndarray, ...] | None]:
    spec = actor.spec
    inputs = {leaf.name: _batch(spec, leaf, observations) for leaf in spec.observation_leaves}
    inputs |= {leaf.name: _batch(spec, leaf, info or {}) for leaf in spec.info_leaves}
    rows = len(next(iter(inputs.values())))
    if spec.agent_id:
        if agent is None:
            raise UsageError(f"This policy is told who acts. Pass agent=, one of {spec.agents}.")
        inputs["agent_id"] = np.full(rows, spec.agents.index(agent))
    if stray := actor.stray_task(inputs, True):
        raise UsageError(f"Observation {stray[0]} {stray[1]}")
    if mask is None:
        carriers = [x for x in (observations, info) if isinstance(x, Mapping) and MASK in x]
        mask = carriers[0][MASK] if carriers and spec.mask_size else None

    shapes = [(rows, size) for size in actor.state_sizes]
    before = [
        np.asarray(x, np.float32)
        for x in ([np.zeros(s) for s in shapes] if state is None else state)
    ]
    if [x.shape for x in before] != shapes:
        raise UsageError(
            f"The state must be None or what act() returned: arrays of shapes {shapes}."
        )
    sample, after = actor.decide(inputs, _mask(spec, mask, rows), before, deterministic)
    actions = spec.actions.allocate(rows)
    spec.actions.decode(sample, actions)
    return assemble(spec.action_space, iter(actions.values()).__next__), tuple(
        map(np.array, after)
    ) or None


def _batch(spec: Spec, leaf: Leaf, nested: Any) -> np.ndarray:
    space = spec.inputs[leaf.name]
    try:
        is_lone_leaf = leaf.name == "observation" and not isinstance(nested, Mapping | tuple)
        values = np.asarray(nested if is_lone_leaf else leaf.pick(nested), stored_dtype(space))
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f"act() found no {leaf.name}. Nest the batch like the space, with an array at each leaf."
        ) from None
    if not values.ndim or values.shape[1:] != space.shape:
        expected = ", ".join(map(str, ("batch", *space.shape)))
        raise UsageError(
            f"act() takes a batch: {leaf.name} must be [{expected}], not {values.shape}."
        )
    return values


def _mask(spec: Spec, mask: Any, rows: int) -> np.ndarray:
    """[rows, entries]. A policy that was trained without masks can still be given one."""
    if mask is None:
        return np.ones((rows, spec.mask_size), bool)
    parts = (
        list(mask.values())
        if isinstance(mask, Mapping)
        else mask
        if isinstance(mask, tuple)
        else [mask]
    )
    flat = np.concatenate([np.reshape(part, (rows, -1)) for part in parts], axis=1) != 0
    for row in np.flatnonzero(~spec.legal(flat).any(axis=-1).all(axis=-1)):
        raise UsageError(f"Row {row} of the action mask has no legal action.")
    return flat
