"""The keys of a policy's buffer."""

from collections.abc import Sequence

import numpy as np

from tfppo.envs.items import Rooms, sized
from tfppo.envs.spec import Spec
from tfppo.networks.policy import Policy
from tfppo.networks.row_noise import DROPOUT_SEED
from tfppo.resources import Layout, require_rollout_memory, row_bytes
from tfppo.rollouts.batches import ceil_div
from tfppo.rollouts.buffer import Buffer
from tfppo.rollouts.sharing import SharingBuffer

_FLAGS = ("first", "terminated", "last", "valid", "active")
_NUMBERS = ("reward", "value", "next_value", "advantage", "target")
#: Up to this size, the bootstraps have room for every row, so that they never have to grow.
_CHEAP_BYTES = 16 * 2**20


def make_buffers(
    policy: Policy,
    capacity: int,
    lanes: int,
    device: str | None = None,
    acts: bool = True,
    copies: int | None = None,
) -> tuple[Buffer, Buffer]:
    """The buffer for a policy's rows, and one for the observations that rows bootstrap from.

    Rows keep their recurrent state if the policy `acts` on them and `keeps_states`. Otherwise the
    value pass computes the state before each chunk. If the lanes are those of fewer `copies` of a
    game, what they share is stored by copy.
    """
    layout, states = _row_layout(policy), _state_layout(policy.state_sizes)
    by_row = acts and keeps_states(policy)
    layout = {key: form for key, form in layout.items() if by_row or key not in states}
    layout = sized(layout, policy.spec.first_rooms, "observation/")
    agents = lanes // (copies or lanes)
    shared = {f"observation/{name}" for name in policy.spec.shared_inputs if agents > 1}

    def made(layout: Layout, size: tuple[int, int], table_size: tuple[int, int]) -> Buffer:
        require_rollout_memory(row_bytes({k: layout[k] for k in layout.keys() - shared}), *size)
        table = Buffer(*table_size, device=device) if shared else None
        buffer = SharingBuffer(*size, table, device) if table else Buffer(*size, device=device)
        for key, form in layout.items():
            (table if table and key in shared else buffer).register(key, *form)
        return buffer

    task = [policy.task_element()[0]] if len(policy.experts) > 1 else []
    keys = (f"observation/{name}" for name in (*policy.spec.critic_inputs, *task))
    seen = {key: layout[key] for key in keys}
    cheap = _CHEAP_BYTES // (64 if policy.spec.sets else 1)  # Their rows will grow.
    room = min(capacity * lanes, max(2 * lanes, cheap // row_bytes(seen)))
    buffer = made(layout, (capacity, lanes), (capacity, lanes // agents))
    bootstraps = made({**seen, "row": ((), np.int64)}, (room, 1), (ceil_div(room, agents), 1))
    if states and not by_row:
        buffer.starts = Buffer(1, lanes, device=device)
        for key, form in states.items():
            buffer.starts.register(key, *form)
    return buffer, bootstraps


def rooms_of(policy: Policy, buffer: Buffer) -> Rooms:
    return {name: buffer[f"observation/{name}"].shape[2] for name in policy.spec.set_of}


def keeps_states(policy: Policy) -> bool:
    """Whether rows keep their state. A window of past steps would be copied into each."""
    return not any(policy.state_windows)


def _row_layout(policy: Policy) -> Layout:
    numbers, streams = [*_NUMBERS], len(policy.spec.streams)
    if policy.reward_normalizer:
        numbers.append("running_return")
    if policy.values_drift:
        numbers.append("normalized_value")
    return {
        **decision_layout(policy),
        **_state_layout(policy.state_sizes),
        **dict.fromkeys(_FLAGS, ((), bool)),
        "expert": ((), np.int64),
        "log_prob": ((len(policy.ratio_groups),), np.float32),
        **dict.fromkeys(numbers, ((), np.float32)),
        **{f"streams/{key}": ((streams,), np.float32) for key in _NUMBERS if streams},
        **extras_layout(policy.spec),
    }


def decision_layout(policy: Policy) -> Layout:
    """The keys that are known when a decision is made."""
    spec, actions = policy.spec, policy.spec.actions
    vectors: dict[str, tuple[int, type]] = {
        "action_mask": (spec.mask_size, bool),
        "action/discrete": (actions.heads, np.int64),
        "action/continuous": (actions.size, np.float32),
    }
    layout = {f"observation/{name}": form for name, form in spec.layout.items()}
    if policy.has_dropout:
        layout[f"observation/{DROPOUT_SEED}"] = (), np.int64
    layout |= {key: ((size,), dtype) for key, (size, dtype) in vectors.items() if size}
    if keeps_states(policy):
        layout |= _state_layout(policy.state_sizes[policy.actor_states])
    return layout


def _state_layout(sizes: Sequence[int]) -> Layout:
    return {f"state/{i}": ((size,), np.float32) for i, size in enumerate(sizes)}


def extras_layout(spec: Spec) -> Layout:
    return {key: (shape, dtype) for key, shape, dtype in spec.extras}
