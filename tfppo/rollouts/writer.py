"""Writes environment steps into the buffer as rows, one per decision.

Each step is only copied. Sorting the copies into rows is done for a block of steps at once: a lane
gets a row when it acts, and rewards add up in its newest row until it acts again or its trajectory
ends. A row that is still *open* when a rollout ends is carried over as the next one's first.
"""

import itertools
from collections.abc import Mapping

import numpy as np

from tfppo.backend.programs import Arrays
from tfppo.config import Config
from tfppo.envs.items import resized
from tfppo.envs.time_step import SIGNALS, TimeStep
from tfppo.resources import Layout, row_bytes
from tfppo.rollout import DURATION, STREAMS, SUMMED
from tfppo.rollouts.buffer import Buffer
from tfppo.rollouts.layout import extras_layout
from tfppo.rollouts.sharing import ENTRY, SharingBuffer, Table

#: At most this much of a rollout is on the host at once.
_STAGE_BYTES = 16 * 2**20


class RolloutWriter:
    """Call `begin`, then `note_decision` and `note_outcome` around each step, then `finish`."""

    def __init__(
        self,
        time_step: TimeStep,
        decisions: Layout,
        buffer: Buffer,
        bootstraps: Buffer,
        config: Config,
    ) -> None:
        self.time_step, self.buffer, self.bootstraps = time_step, buffer, bootstraps
        self._config, self._layout, self._longest = config, decisions, buffer.capacity
        #: The open rows, by buffer key, and under `lanes` whose they are.
        self.carried: Arrays = {}
        self._tables = [Table(x) for x in (buffer, bootstraps) if isinstance(x, SharingBuffer)]
        self._shared = list(self._tables[0].store) if self._tables else []
        self._agents = buffer.lanes // (
            self._tables[0].store.lanes if self._tables else buffer.lanes
        )
        self._make_stage()

    @property
    def stores(self) -> list[Buffer]:
        """All that it writes to."""
        return [self.buffer, self.bootstraps, *(table.store for table in self._tables)]

    def _make_stage(self) -> None:
        """Makes the arrays for a block of steps, with the time step's room for items."""
        time_step = self.time_step
        self._rooms = time_step.rooms
        seen = {f"observation/{key}": array for key, array in time_step.inputs.items()}
        seen |= {"action_mask": time_step.mask} if time_step.spec.mask_size else {}
        by_copy = {key: seen.pop(key)[:: self._agents] for key in self._shared}
        decisions = {**self._layout, **{key: (x.shape[1:], x.dtype) for key, x in seen.items()}}
        decisions = {key: form for key, form in decisions.items() if key not in by_copy}
        for buffer in (self.buffer, self.bootstraps):
            buffer.reshape({key: decisions[key] for key in seen if key in buffer})
        size = row_bytes(decisions) * time_step.lanes + sum(x.nbytes for x in by_copy.values())
        self._block = min(self._longest, 1 + _STAGE_BYTES // size)
        self._by_copy = {k: np.zeros((self._block, *x.shape), x.dtype) for k, x in by_copy.items()}
        self._decisions = self._zeros(self._block, decisions)
        self._extras = self._zeros(self._block, extras_layout(time_step.spec))
        self._before, self._after = np.zeros((2, self._block, time_step.lanes), SIGNALS)
        # As bytes, records are copied several times faster than field by field.
        self._signals, self._after_bytes = time_step.signals.view("u1"), self._after.view("u1")
        self._copies = [(self._decisions[key], array) for key, array in seen.items()]
        self._copies += [(self._by_copy[key], array) for key, array in by_copy.items()]
        self._copies.append((self._before.view("u1"), self._signals))
        self._states = [key for key in decisions if key.startswith("state/")]
        #: What the actor drew.
        self._samples = [key for key in decisions if key not in (*seen, *self._states)]

    def _zeros(self, steps: int, layout: Layout) -> Arrays:
        return {k: np.zeros((steps, self.time_step.lanes, *s), t) for k, (s, t) in layout.items()}

    def begin(self) -> None:
        """Starts a rollout with the rows that the last one left open."""
        if self._rooms is not self.time_step.rooms:
            self._make_stage()
        outcomes = ("reward", "first", "terminated", "last", "active", *self._extras)
        layout = self.buffer.layout
        self._rows = self._zeros(self.buffer.capacity, {key: layout[key] for key in outcomes})
        self._count = np.zeros(self.time_step.lanes, np.int64)
        self._step = 0
        #: Observations to bootstrap from: their steps in this block, lanes and values.
        self._finals: list[tuple[int, np.ndarray, Arrays]] = []
        self._cuts: list[tuple[int, np.ndarray, Arrays]] = []
        self._bootstraps: list[Arrays] = []
        for table in self._tables:
            table.clear()
        if self.carried:
            lanes = self.carried["lanes"]
            self._count[lanes] = 1
            kept = {key: self.carried[key] for key in (*self._decisions, "log_prob")}
            if self._tables:
                shared = {key: self.carried[key] for key in self._shared}
                kept[ENTRY] = self._tables[0].append(lanes // self._agents, shared)
            self.buffer.put(0 * lanes, lanes, kept)
            for key, rows in self._rows.items():
                rows[0, lanes] = self.carried[key]

    def note_decision(self, outputs: Mapping[str, np.ndarray], state: list[np.ndarray]) -> None:
        """Takes an actor's `outputs`, and the `state` that they were based on."""
        step = self._step
        for stage, array in self._copies:
            stage[step] = array
        for key in self._samples:
            self._decisions[key][step] = outputs[key]
        for key, array in zip(self._states, state, strict=False):
            self._decisions[key][step] = array

    def note_cut(self, copies: np.ndarray) -> None:
        """Before the outcome: these copies failed, so they are truncated at what they last saw."""
        lanes = np.flatnonzero(copies.repeat(self.time_step.lanes // len(copies)))
        seen = {k: x[self._step] for k, x in self._decisions.items() if k in self.bootstraps}
        shared = {key: x[self._step] for key, x in self._by_copy.items()}
        self._cuts.append((self._step, lanes, self._picked(seen, shared, lanes)))

    def note_outcome(self, running: np.ndarray | None) -> None:
        time_step, step = self.time_step, self._step
        self._after_bytes[step] = self._signals
        if running is not None:
            waiting = ~running.repeat(time_step.lanes // len(running))
            self._before[step, waiting] = self._after[step, waiting] = 0
        for key, stage in self._extras.items():
            stage[step] = time_step.extras[key]
            if running is not None:
                stage[step, waiting] = 0
        if np.count_nonzero(time_step.ended) > np.count_nonzero(time_step.terminated):
            lanes = np.flatnonzero(self._after[step]["ended"] & ~time_step.terminated)
            self._finals.append((step, lanes, self._seen(time_step.final, lanes)))
        self._step += 1
        if self._rooms is not time_step.rooms:
            self._flush()
            self._make_stage()
        elif self._step == self._block:
            self._flush()

    def finish(self) -> None:
        """Completes the buffer, all but what the networks and the estimator have to add."""
        self._flush()
        rows, lanes, newest = self._rows, np.arange(self.time_step.lanes), self._count - 1
        unfinished = (newest >= 0) & ~rows["last"][newest, lanes]
        # A lane that is about to act shows what followed its newest row. Another's row stays open,
        # and sits in the buffer as padding, where the row before it finds its next value. It stays
        # `active`, so that the networks run on it as they did when acting.
        closed = lanes[unfinished & self.time_step.acting]
        self._open = lanes[unfinished & ~self.time_step.acting]
        self._bootstrap(newest[closed], closed, self._seen(self.time_step.inputs, closed))
        self._count[self._open] -= 1
        rows["last"][self._count[self._count > 0] - 1, self._count > 0] = True
        valid = np.arange(self.buffer.capacity)[:, None] < self._count
        for key, array in (rows | {"valid": valid}).items():
            self.buffer.assign(key, array)
        self.buffer.size = int(self._count.max())

        for part, (name, room) in itertools.product(self._bootstraps, self._rooms.items()):
            if (key := f"observation/{name}") in part:
                part[key] = resized(part[key], room)
        keys = (key for key in self.bootstraps if key not in self._shared)
        table = {key: np.concatenate([part[key] for part in self._bootstraps]) for key in keys}
        self.bootstraps.size = size = len(table["row"])
        self.bootstraps.grow(size)
        places = np.argsort(np.argsort(table["row"]))  # Not by which copy was the faster.
        self.bootstraps.put(places, np.zeros(size, np.int64), table)

    def carry(self) -> None:
        """Keeps the open rows, once they have their log-probabilities."""
        lanes, self.carried = self._open, {}
        if len(lanes):
            time = self._count[lanes]
            keys = (*self._decisions, *self._shared, "log_prob")
            stored = self.buffer.take(time * self.time_step.lanes + lanes, keys)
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
        if len(acted[0]) == self.buffer.capacity * self.time_step.lanes:  # Lockstep, in one block.
            for key, stage in self._decisions.items():
                self.buffer.assign(key, stage)
        else:
            self.buffer.put(*where, {key: stage[acted] for key, stage in self._decisions.items()})
        if self._tables:
            self.buffer.put(*where, {ENTRY: self._share(before["acting"])[acted]})
        for key in ("first", "active"):
            self._rows[key][where] = before[key][acted]
        for key in self._extras.keys() - SUMMED:
            self._rows[key][where] = self._extras[key][acted]

        reward = np.sign(after["reward"]) if self._config.clip_rewards else after["reward"]
        lane = np.broadcast_to(np.arange(self.time_step.lanes), newest.shape)
        if DURATION in self._extras:
            reward = reward * self._config.gamma ** self._pass_time(newest, lane)
        np.add.at(self._rows["reward"], (newest, lane), reward)
        if STREAMS in self._extras:
            np.add.at(self._rows[STREAMS], (newest, lane), self._extras[STREAMS][:steps])
        for key, signal in (("last", "ended"), ("terminated", "terminated")):
            self._rows[key][newest[after[signal]], lane[after[signal]]] = True
        for step, lanes, observation in self._finals:
            self._bootstrap(newest[step, lanes], lanes, observation)
        for step, lanes, observation in self._cuts:
            time = newest[step, lanes]
            unfinished = (time >= 0) & ~self._rows["last"][time, lanes]
            where = time[unfinished], lanes[unfinished]
            self._rows["last"][where] = True
            self._bootstrap(*where, {key: x[unfinished] for key, x in observation.items()})
        self._finals, self._cuts = [], []

    def _share(self, acting: np.ndarray) -> np.ndarray:
        """Stores what each copy showed whenever it had a decision. Returns each lane's entry."""
        deciding = acting.reshape(len(acting), -1, self._agents).any(axis=2)
        steps, copies = np.nonzero(deciding)
        shown = {key: stage[steps, copies] for key, stage in self._by_copy.items()}
        entries = np.zeros(deciding.shape, np.int64)
        entries[steps, copies] = self._tables[0].append(copies, shown)
        return entries.repeat(self._agents, axis=1)

    def _pass_time(self, newest: np.ndarray, lane: np.ndarray) -> np.ndarray:
        """Adds each step's duration to its row. Returns how old the row was when the step began."""
        ages = np.zeros(newest.shape, np.float32)
        for step, row in enumerate(zip(newest, lane, strict=True)):
            ages[step] = self._rows[DURATION][row]
            self._rows[DURATION][row] += self._extras[DURATION][step]
        return ages

    def _make_room(self) -> None:
        # With `nsteps`, a lane overruns only by the few steps that others spent on resets.
        growth = (
            1.25 if self._config.nsteps and self._count.max() < 1.25 * self.buffer.capacity else 2
        )
        self.buffer.grow(int(self._count.max()), growth)
        for key, rows in self._rows.items():
            if missing := self.buffer.capacity - len(rows):
                self._rows[key] = np.pad(rows, [(0, missing)] + [(0, 0)] * (rows.ndim - 1))

    def _seen(self, observation: Arrays, lanes: np.ndarray) -> Arrays:
        keyed = {f"observation/{key}": array for key, array in observation.items()}
        shared = {key: keyed.pop(key)[:: self._agents] for key in self._shared}
        return self._picked({k: x for k, x in keyed.items() if k in self.bootstraps}, shared, lanes)

    def _picked(self, by_lane: Arrays, by_copy: Arrays, lanes: np.ndarray) -> Arrays:
        """The rows of the bootstraps for some `lanes`."""
        rows = {key: array[lanes] for key, array in by_lane.items()}
        if self._tables:
            copies, which = np.unique(lanes // self._agents, return_inverse=True)
            shown = {key: array[copies] for key, array in by_copy.items()}
            rows[ENTRY] = self._tables[1].append(0 * copies, shown)[which]
        return rows

    def _bootstrap(self, time: np.ndarray, lanes: np.ndarray, observation: Arrays) -> None:
        self._bootstraps.append(observation | {"row": time * self.time_step.lanes + lanes})
