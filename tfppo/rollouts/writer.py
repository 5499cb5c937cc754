"""From the steps of a frame to the rows of a buffer.

Each step is only copied. Sorting the copies into rows is done for a block of steps at once: a lane
gets a row when it acts, and rewards add up in its newest row until it acts again or its trajectory
ends. A row that is still *open* when a rollout ends is carried over as the next one's first.
"""

import math
from typing import Any

import numpy as np

from tfppo.backend.programs import has_gpu
from tfppo.config import Config
from tfppo.envs.spaces import stored_dtype
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import SIGNALS, TimeStep
from tfppo.networks.policy import Policy
from tfppo.resources import Layout, require_memory, row_bytes
from tfppo.rollouts.buffer import Buffer

Arrays = dict[str, np.ndarray]

#: At most this much of a rollout is on the host at once.
_STAGE_BYTES = 16 * 2**20
_FLAGS = ("first", "terminated", "last", "valid", "active")


def make_buffers(
    policy: Policy, config: Config, capacity: int, lanes: int
) -> tuple[Buffer, Buffer]:
    """The buffer for a policy's rows, and one for the observations that rows bootstrap from."""
    spec, number = policy.spec, ((), np.float32)
    layout = _decision_layout(policy)
    layout |= {f"state/{i}": ((size,), np.float32) for i, size in enumerate(policy.state_sizes)}
    layout |= dict.fromkeys(_FLAGS, ((), bool)) | {"expert": ((), np.int64)}
    layout |= {"log_prob": ((len(policy.ratio_groups),), np.float32)}
    layout |= dict.fromkeys(("reward", "value", "next_value", "advantage", "target"), number)
    layout |= {"running_return": number} if policy.reward_normalizer else {}
    layout |= _extras_layout(spec)
    require_memory(row_bytes(layout), capacity, lanes)

    seen = {
        key: form
        for key, form in layout.items()
        if key.removeprefix("observation/") in spec.critic_inputs
    }
    if len(policy.experts) > 1:
        task = f"observation/{policy.task_element()[0]}"
        seen[task] = layout[task]
    # Room for every row while that is cheap, so that it never has to grow.
    room = min(capacity * lanes, max(2 * lanes, _STAGE_BYTES // row_bytes(seen)))
    device = "/CPU:0" if config.buffer_on_host and has_gpu() else None
    buffer, bootstraps = Buffer(capacity, lanes, device=device), Buffer(room, device=device)
    for key, form in layout.items():
        buffer.register(key, *form)
    for key, form in (seen | {"row": ((), np.int64)}).items():
        bootstraps.register(key, *form)
    return buffer, bootstraps


def _decision_layout(policy: Policy) -> dict[str, tuple[tuple[int, ...], Any]]:
    """The keys that are known when a decision is made."""
    spec, actions = policy.spec, policy.spec.actions
    layout = {f"observation/{k}": (v.shape, stored_dtype(v)) for k, v in spec.inputs.items()}
    vectors: dict[str, tuple[int, Any]] = {
        "action_mask": (spec.mask_size, bool),
        "action/discrete": (actions.heads, np.int64),
        "action/continuous": (actions.size, np.float32),
    }
    for i, size in enumerate(policy.state_sizes[policy.actor_states]):
        vectors[f"state/{i}"] = size, np.float32
    return layout | {key: ((size,), dtype) for key, (size, dtype) in vectors.items() if size}


def _extras_layout(spec: Spec) -> Layout:
    return {key: (shape, dtype) for key, shape, dtype in spec.extras}


class RolloutWriter:
    """Call `begin`, then `note_decision` and `note_outcome` around each step, then `finish`."""

    def __init__(
        self, policy: Policy, frame: TimeStep, buffer: Buffer, bootstraps: Buffer, config: Config
    ) -> None:
        self.frame, self.buffer, self.bootstraps, self.config = frame, buffer, bootstraps, config
        decisions = _decision_layout(policy)
        self._block = min(buffer.capacity, 1 + _STAGE_BYTES // (row_bytes(decisions) * frame.lanes))
        self._decisions = self._zeros(self._block, decisions)
        self._extras = self._zeros(self._block, _extras_layout(frame.spec))
        self._before, self._after = np.zeros((2, self._block, frame.lanes), SIGNALS)
        # As bytes, records are copied several times faster than field by field.
        self._signals, self._after_bytes = frame.signals.view("u1"), self._after.view("u1")
        seen = {f"observation/{key}": array for key, array in frame.inputs.items()}
        seen |= {"action_mask": frame.mask} if frame.spec.mask_size else {}
        self._copies = [(self._decisions[key], array) for key, array in seen.items()]
        self._copies.append((self._before.view("u1"), self._signals))
        #: The open rows, by buffer key, and under `lanes` whose they are.
        self.carried: Arrays = {}

    def _zeros(self, steps: int, layout: Layout) -> Arrays:
        return {k: np.zeros((steps, self.frame.lanes, *s), t) for k, (s, t) in layout.items()}

    def begin(self) -> None:
        """Starts a rollout with the rows that the last one left open."""
        outcomes = ("reward", "first", "terminated", "last", "active", *self._extras)
        layout = self.buffer.layout
        self._rows = self._zeros(self.buffer.capacity, {key: layout[key] for key in outcomes})
        self._count = np.zeros(self.frame.lanes, np.int64)
        self._step = 0
        #: Observations to bootstrap from: their steps in this block, lanes and values.
        self._finals: list[tuple[int, np.ndarray, Arrays]] = []
        self._bootstraps: list[Arrays] = []
        if self.carried:
            lanes = self.carried["lanes"]
            self._count[lanes] = 1
            self.buffer.put(
                0 * lanes, lanes, {k: self.carried[k] for k in (*self._decisions, "log_prob")}
            )
            for key, rows in self._rows.items():
                rows[0, lanes] = self.carried[key]

    def note_decision(self, sample: Arrays, state: list[np.ndarray]) -> None:
        step = self._step
        for stage, array in self._copies:
            stage[step] = array
        for kind, array in sample.items():
            self._decisions[f"action/{kind}"][step] = array
        for i, array in enumerate(state):
            self._decisions[f"state/{i}"][step] = array

    def note_outcome(self, running: np.ndarray | None) -> None:
        frame, step = self.frame, self._step
        self._after_bytes[step] = self._signals
        if running is not None:
            waiting = ~running.repeat(len(frame.spec.agents))
            self._before[step, waiting] = self._after[step, waiting] = 0
        for key, stage in self._extras.items():
            stage[step] = frame.extras[key]
        if np.count_nonzero(frame.ended) > np.count_nonzero(frame.terminated):
            lanes = np.flatnonzero(self._after[step]["ended"] & ~frame.terminated)
            self._finals.append((step, lanes, self._seen(frame.final, lanes)))
        self._step += 1
        if self._step == self._block:
            self._flush()

    def finish(self) -> None:
        """Completes the buffer, all but what the networks and the estimator have to add."""
        self._flush()
        rows, lanes, newest = self._rows, np.arange(self.frame.lanes), self._count - 1
        unfinished = (newest >= 0) & ~rows["last"][newest, lanes]
        # A lane that is about to act shows what followed its newest row. Another's row stays open,
        # and sits in the buffer as padding, where the row before it finds its next value. It stays
        # `active`, so that the networks run on it as they did when acting.
        closed = lanes[unfinished & self.frame.acting]
        self._open = lanes[unfinished & ~self.frame.acting]
        self._bootstrap(newest[closed], closed, self._seen(self.frame.inputs, closed))
        self._count[self._open] -= 1
        rows["last"][self._count[self._count > 0] - 1, self._count > 0] = True
        valid = np.arange(self.buffer.capacity)[:, None] < self._count
        for key, array in (rows | {"valid": valid}).items():
            self.buffer[key].assign(array, read_value=False)
        self.buffer.size = int(self._count.max())

        table = {k: np.concatenate([part[k] for part in self._bootstraps]) for k in self.bootstraps}
        self.bootstraps.size = size = len(table["row"])
        self.bootstraps.reserve(_grown(self.bootstraps, size))
        self.bootstraps.put(np.arange(size), np.zeros(size, np.int64), table)

    def carry(self) -> None:
        """Keeps the open rows, once they have their log-probabilities."""
        lanes, self.carried = self._open, {}
        if len(lanes):
            time = self._count[lanes]
            stored = self.buffer.take(
                time * self.frame.lanes + lanes, (*self._decisions, "log_prob")
            )
            self.carried = {key: values.numpy() for key, values in stored.items()}
            self.carried |= {key: rows[time, lanes] for key, rows in self._rows.items()}
            self.carried["lanes"] = lanes

    def _flush(self) -> None:
        steps, self._step = self._step, 0
        if not steps:
            return
        before, after = self._before[:steps], self._after[:steps]
        newest = self._count + np.cumsum(before["acting"], axis=0) - 1  # [steps, lanes]
        self._count = newest[-1] + 1
        self._make_room()

        acted = np.nonzero(before["acting"])
        where = newest[acted], acted[1]
        if len(acted[0]) == self.buffer.capacity * self.frame.lanes:  # Lockstep, in one block.
            for key, stage in self._decisions.items():
                self.buffer[key].assign(stage, read_value=False)
        else:
            self.buffer.put(*where, {key: stage[acted] for key, stage in self._decisions.items()})
        for key in ("first", "active"):
            self._rows[key][where] = before[key][acted]
        for key, stage in self._extras.items():
            self._rows[key][where] = stage[acted]

        reward = np.sign(after["reward"]) if self.config.clip_rewards else after["reward"]
        lane = np.broadcast_to(np.arange(self.frame.lanes), newest.shape)
        np.add.at(self._rows["reward"], (newest, lane), self.config.reward_scale * reward)
        for key, signal in (("last", "ended"), ("terminated", "terminated")):
            self._rows[key][newest[after[signal]], lane[after[signal]]] = True
        for step, lanes, observation in self._finals:
            self._bootstrap(newest[step, lanes], lanes, observation)
        self._finals = []

    def _make_room(self) -> None:
        # With `nsteps`, a lane overruns only by the few steps that others spent on resets.
        growth = (
            1.25 if self.config.nsteps and self._count.max() < 1.25 * self.buffer.capacity else 2
        )
        self.buffer.reserve(_grown(self.buffer, int(self._count.max()), growth))
        for key, rows in self._rows.items():
            if missing := self.buffer.capacity - len(rows):
                self._rows[key] = np.pad(rows, [(0, missing)] + [(0, 0)] * (rows.ndim - 1))

    def _seen(self, observation: Arrays, lanes: np.ndarray) -> Arrays:
        keyed = {f"observation/{key}": array for key, array in observation.items()}
        return {key: array[lanes] for key, array in keyed.items() if key in self.bootstraps}

    def _bootstrap(self, time: np.ndarray, lanes: np.ndarray, observation: Arrays) -> None:
        self._bootstraps.append(observation | {"row": time * self.frame.lanes + lanes})


def _grown(buffer: Buffer, needed: int, growth: float = 2) -> int:
    """A capacity for `needed` steps. Each new size costs a trace, so there are few."""
    capacity = buffer.capacity
    while capacity < needed:
        capacity = math.ceil(capacity * growth)
    return capacity
