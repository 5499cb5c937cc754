"""Turns a user's batch of observations into a batch of actions, for `PPO.act`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from tfppo.envs.checks import conform, conform_items, outside, value_range
from tfppo.envs.items import resized, room_for
from tfppo.envs.masks import flatten_mask, mask_parts
from tfppo.envs.spaces import MASK, Leaf, assemble, stored_dtype
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError, brief
from tfppo.rollouts.actor import Actor, PolicyActor, stray_task

_OTHER_COUNTS = " For other numbers of items, train with `point_at`, or use PPO.load(path, env)."


def actor_for(actors: Collection[Actor], agent: str | None) -> PolicyActor:
    fitting = [actor for actor in actors if agent in (None, *actor.spec.agents)]
    if len(fitting) != 1:
        known = [name for actor in actors for name in actor.spec.agents]
        raise UsageError(f"Say who acts: agent= must be one of {known}.")
    return cast("PolicyActor", fitting[0])


def act(
    actor: PolicyActor,
    observations: Any,
    state: Sequence[ArrayLike] | None,
    mask: Any,
    deterministic: bool,
    info: Mapping[str, Any] | None,
    agent: str | None,
) -> tuple[Any, tuple[np.ndarray, ...] | None]:
    """A batch is nested like its space with an array at each leaf, or is a list of single ones."""
    spec = actor.spec
    inputs = {leaf.name: _batch(spec, leaf, observations) for leaf in spec.actor_leaves}
    inputs |= {leaf.name: _batch(spec, leaf, info) for leaf in spec.actor_info_leaves}
    sizes = {name: len(values) for name, values in inputs.items()}
    if (rows := max(sizes.values())) != min(sizes.values()) or not rows:
        raise UsageError(f"act() needs the same number of rows, 1 or more, in each of {sizes}.")
    if spec.agent_id:
        if agent is None:
            raise UsageError(f"This policy is told who acts. Pass agent=, one of {spec.agents}.")
        inputs["agent_id"] = np.full(rows, spec.agents.index(agent))
    if stray := stray_task(actor.policy, inputs, True):
        raise UsageError(f"Observation {stray[0]} {stray[1]}.{stray[2]}")
    if mask is None and spec.mask_size:
        mask = _carried_mask(observations if spec.mask_source == "observation" else info)
        if mask is None:
            raise UsageError(
                "This policy was trained with action masks, and would play illegal actions "
                f"without one. Pass action_mask=, of shape [{rows}, {spec.mask_size}]."
            )

    before = _state(state, [(rows, size) for size in actor.state_sizes])
    inputs |= {f"state_{i}": part for i, part in enumerate(before)}
    mask = _mask(spec, mask, rows, inputs)
    if spec.pointed:
        for row in np.flatnonzero(~spec.legal(spec.within_items(inputs, mask))[:, 0].any(axis=1)):
            raise UsageError(f"Observation {row} has no legal item in {spec.pointed.name}.")
    outputs = actor.decide(inputs | {MASK: mask}, deterministic)
    actions = [outputs[leaf.name].astype(leaf.space.dtype) for leaf in spec.actions.leaves]
    after = tuple(outputs[f"next_state_{i}"] for i in range(len(before)))
    return assemble(spec.action_space, actions), after or None


def _batch(spec: Spec, leaf: Leaf, batch: Any) -> np.ndarray:
    space = spec.inputs[leaf.name]
    where = "info=" if leaf in spec.info_leaves else "the observations"
    try:
        if leaf.among:
            return _padded(leaf, _pick(leaf, batch))
        values = np.asarray(_pick(leaf, batch))
    except UsageError:
        raise
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f"act() found no {leaf.name} in {where}. Nest the batch like the space, with an array "
            "at each leaf, or pass a list."
        ) from None
    axes = ("batch", "items") if leaf.name in spec.set_of else ("batch",)
    if values.ndim < len(axes) or values.shape[len(axes) :] != space.shape:
        expected = ", ".join(map(str, (*axes, *(space.shape or ()))))
        raise UsageError(
            f"act() takes a batch: {leaf.name} must be [{expected}], not {list(values.shape)}."
            + _OTHER_COUNTS * (values.ndim > 2 and values.shape[2:] == (space.shape or ())[1:])
        )
    try:
        values = conform(values, values.shape, stored_dtype(space)).astype(stored_dtype(space))
    except ValueError as error:
        raise UsageError(f"act() cannot take {leaf.name}: {error}.") from None
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UsageError(f"act() was given NaN or infinity in {leaf.name}.")
    if len(values) and not isinstance(space, spaces.Box):
        for row in np.flatnonzero(outside(values, *value_range(space))):
            problem = f"Row {row} of {leaf.name} is {brief(values[row], 60)}"
            raise UsageError(f"{problem}, which is outside {brief(space, 80)}.")
    return values


def _padded(leaf: Leaf, batch: Any) -> np.ndarray:
    """From a Sequence or a Graph for each row."""
    if isinstance(batch, Mapping | spaces.GraphInstance) or not len(batch):
        raise UsageError("act() takes a batch: give a list of observations, 1 or more.")
    rows = []
    for row, whole in enumerate(batch):
        try:
            rows.append(conform_items(leaf, whole))
        except (LookupError, TypeError, ValueError) as error:
            problem = f"act() takes a batch, and cannot take row {row} of {leaf.name}"
            raise UsageError(f"{problem}: {brief(error)}.") from None
    room = room_for(max(map(len, rows)))
    return np.stack([resized(row, room, axis=0) for row in rows])


def _pick(leaf: Leaf, batch: Any) -> Any:
    if isinstance(batch, Mapping | tuple):
        return leaf.pick(batch)
    if leaf.among:
        return [leaf.pick(row) for row in batch]
    if leaf.name == "observation" and not _is_list_of_dicts(batch):
        return batch  # The only leaf, which may come without its Dict.
    return [leaf.pick(row) for row in batch]


def _is_list_of_dicts(batch: object) -> bool:
    return isinstance(batch, list) and any(isinstance(row, Mapping) for row in batch[:1])


def _carried_mask(batch: Any) -> Any:
    if _is_list_of_dicts(batch) and MASK in batch[0]:
        return [row[MASK] for row in batch]
    return batch.get(MASK) if isinstance(batch, Mapping) else None


def _state(state: Sequence[ArrayLike] | None, shapes: list[tuple[int, int]]) -> list[np.ndarray]:
    if state is None:
        return [np.zeros(shape, np.float32) for shape in shapes]
    if list(map(np.shape, state)) != shapes:
        raise UsageError(f"The state must be None or what act() returned: arrays of {shapes}.")
    return [np.asarray(part, np.float32) for part in state]


def _mask(spec: Spec, mask: Any, rows: int, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """[rows, entries]. A policy that was trained without masks can still be given one."""
    if mask is None:
        return np.ones((rows, 0), bool)
    space, parts = spec.action_space, []
    room = inputs[spec.pointed.inputs[0]].shape[1] if spec.pointed else None
    counts = spec.pointed.counts(inputs) if spec.pointed else np.zeros(rows, int)
    for part in mask_parts(mask, space, batched=True):
        if isinstance(part, list) and not any(map(np.isscalar, part)):  # A mask for each row.
            each = [flatten_mask(row, space) != 0 for row in part]
            if room and part is mask and len(each) == rows:  # Their counts may differ.
                each = [
                    _fitted(spec, row[None], room, n)[0]
                    for row, n in zip(each, counts, strict=True)
                ]
            if len({row.size for row in each}) > 1:
                raise UsageError("The rows' action masks differ in size.")
            parts.append(np.array(each))
        else:
            parts.append(np.asarray(part))
    if any(part.ndim < 2 or len(part) != rows for part in parts):
        shapes = " and ".join(str(list(part.shape)) for part in parts)
        raise UsageError(f"The action mask must be a batch, [{rows}, entries], not {shapes}.")
    flat = np.concatenate([part.reshape(rows, -1) for part in parts], axis=1) != 0
    flat = _fitted(spec, flat, room, counts.max())
    for row in np.flatnonzero(~spec.legal(flat).any(axis=-1).all(axis=-1)):
        raise UsageError(f"Row {row} of the action mask has no legal action.")
    return flat


def _fitted(spec: Spec, flat: np.ndarray, room: int | None, count: int) -> np.ndarray:
    """With an entry for each place in the `room` that is pointed at, of which `count` are real."""
    if spec.tables and spec.tables.count(spec.tables.masked, flat.shape[1]) < count:
        raise UsageError(f"The action mask has {flat.shape[1]} entries, too few for {count} items.")
    if spec.tables and not spec.tables.fits(flat.shape[1]):
        declared = spec.tables.size(spec.tables.masked)
        raise UsageError(f"The action mask has {flat.shape[1]} entries, not {declared}.")
    return spec.tables.resized(flat, room) if spec.tables and room else flat
