"""The buffer: one rollout, each key in a `tf.Variable` of shape [capacity, lanes, ...]."""

import collections
import contextlib
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, DTypeLike

from tfppo.backend import private, variables
from tfppo.errors import UsageError, did_you_mean
from tfppo.resources import Layout, require_rollout_memory, row_bytes
from tfppo.rollout import Rollout
from tfppo.rollouts.batches import ceil_div

#: The keys of what an estimator returns.
ESTIMATES = ("advantage", "target")


class Buffer:
    """Stores named arrays with a row per step and lane. A lane is one agent in one environment.

    It has room for `capacity` steps, and holds `size`. If it has a key `valid`, rows where that is
    false are padding.
    """

    def __init__(self, capacity: int, lanes: int = 1, *, device: str | None = None) -> None:
        if capacity < 1 or lanes < 1:
            raise UsageError(f"A buffer needs a step and a lane, not {capacity} and {lanes}.")
        self.capacity, self.lanes, self.size = capacity, lanes, 0
        self._device, self._remade = device, 0
        #: For the sake of GPU kernels, int32 is stored as int64, and booleans are moved whole.
        self._variables: dict[str, tf.Variable] = {}
        self._dtypes: dict[str, tf.DType] = {}
        #: The state before each chunk, for a policy whose rows do not each keep theirs.
        self.starts: Buffer | None = None
        #: How often `write` has been called, by key.
        self.writes: collections.Counter[str] = collections.Counter()
        with self._placed():
            #: What 1 of the environment's reward comes to in the rewards and values stored now.
            self.reward_scale = tf.Variable(1.0, trainable=False)

    def __contains__(self, key: str) -> bool:
        return key in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __getitem__(self, key: str) -> tf.Variable:
        """The variable itself, at full capacity."""
        if key not in self._variables:
            hint = did_you_mean(key, self) or " Register it first."
            raise UsageError(f"Unknown key {key!r}: the buffer does not have it.{hint}")
        return self._variables[key]

    @property
    def layout(self) -> Layout:
        """The shape and dtype of one row, by key."""
        return {k: (tuple(self[k].shape[2:]), t.as_numpy_dtype) for k, t in self._dtypes.items()}

    @property
    def version(self) -> Hashable:
        """Changes whenever the set of variables does."""
        return self.capacity, len(self._variables), self._remade

    def register(
        self, key: str, shape: int | Iterable[int] = (), dtype: DTypeLike = "float32"
    ) -> None:
        """Adds a key, filled with zeros. `shape` is that of one row."""
        if key in self:
            raise UsageError(f"Duplicate key {key!r}: it is already registered.")
        try:
            shape = tuple(shape) if isinstance(shape, Iterable) else (shape,)
            kind = tf.as_dtype(dtype)
            np.broadcast_shapes(shape)
            if kind == tf.string:
                raise TypeError("only numbers and booleans can be stored")
        except (TypeError, ValueError) as error:
            raise UsageError(f"Wrong shape or dtype for {key!r}: {error}.") from None
        size = row_bytes({key: (shape, kind.as_numpy_dtype)})
        require_rollout_memory(size, self.capacity, self.lanes)
        with self._placed():
            zeros = tf.zeros(
                (self.capacity, self.lanes, *shape), tf.int64 if kind == tf.int32 else kind
            )
            self._variables[key] = tf.Variable(zeros, trainable=False)
        self._dtypes[key] = kind

    def reserve(self, capacity: int) -> None:
        """Grows to at least `capacity` steps, keeping the contents."""
        if capacity > self.capacity:
            own = {key: form for key, form in self.layout.items() if key in self._variables}
            require_rollout_memory(row_bytes(own), capacity, self.lanes)
            for key, old in self._variables.items():
                with self._placed():
                    more = tf.zeros((capacity - self.capacity, *old.shape[1:]), old.dtype)
                    self._variables[key] = tf.Variable(tf.concat([old, more], 0), trainable=False)
            self.capacity = capacity

    def grow(self, needed: int, factor: float = 2) -> None:
        """Makes room for `needed` steps. Each new size costs a trace, so there are few."""
        capacity = self.capacity
        while capacity < needed:
            capacity = math.ceil(capacity * factor)
        self.reserve(capacity)

    def reshape(self, layout: Layout) -> None:
        """Gives keys other shapes for a row, by cutting or by padding with zeros."""
        changed = {k: x for k, x in layout.items() if x[0] != self[k].shape[2:]}
        require_rollout_memory(row_bytes(changed), self.capacity, self.lanes)
        for key, (shape, _) in changed.items():
            with self._placed():
                kept = self[key][(..., *map(slice, shape))]
                after = np.subtract((self.capacity, self.lanes, *shape), kept.shape)
                padded = tf.pad(kept, [(0, missing) for missing in after])
                self._variables[key] = tf.Variable(padded, trainable=False)
            self._remade += 1

    def add(self, step: Mapping[str, ArrayLike]) -> None:
        """Writes the next step: `[lanes, ...]` for each of some keys."""
        if self.size == self.capacity:
            raise UsageError(
                f"Overflow: the buffer is full at its capacity of {self.capacity} steps."
            )
        step = {"valid": np.ones(self.lanes, bool), **step} if "valid" in self else step
        rows = {key: self._checked(key, values, (self.lanes,)) for key, values in step.items()}
        self.put(np.full(self.lanes, self.size), np.arange(self.lanes), rows)
        self.size += 1

    def put(self, time: np.ndarray, lane: np.ndarray, rows: Mapping[str, ArrayLike]) -> None:
        """Writes rows in place, at the given times and lanes."""
        if len(time):
            where = tf.constant(np.stack([time, lane], axis=1))
            for key, values in rows.items():
                if (variable := self[key]).dtype == tf.bool:
                    variable.assign(tf.tensor_scatter_nd_update(variable, where, values))
                else:
                    variables.scatter(variable, where, values)

    def assign(self, key: str, values: ArrayLike) -> None:
        """Replaces a key at full capacity, unchecked. It also works inside a program."""
        if isinstance(values, np.ndarray):
            variables.write(self[key], values)
        else:
            self[key].assign(self._widened(key, values), read_value=False)

    def write(self, key: str, values: ArrayLike) -> None:
        """Writes a whole key: `[size, lanes, ...]` or `[capacity, lanes, ...]`."""
        variable, steps = self[key], np.shape(values)[0] if np.ndim(values) else 0
        if steps > self.capacity:
            raise UsageError(
                f"Overflow: {steps} steps of {key!r} exceed the capacity, {self.capacity}."
            )
        expected = steps if steps == self.capacity or not self.size else self.size
        variable[:steps].assign(self._checked(key, values, (expected, self.lanes)))
        if not self.size and key != "valid" and "valid" in self:
            self["valid"][:steps].assign(tf.ones((steps, self.lanes), bool))
        self.size = self.size or steps
        self.writes[key] += 1

    def read(self, key: str) -> tf.Tensor:
        """The values of a key: `[size, lanes, ...]`."""
        return self._narrowed(key, self[key][: self.size])

    def clear(self) -> None:
        """Forgets the rows and keeps the keys."""
        for variable in self._variables.values():
            variable.assign(tf.zeros_like(variable))
        self.size = 0

    def rollout(self) -> Rollout:
        """The keys as a record of the variables themselves, so it shows whatever is stored now."""
        rollout = Rollout.from_keys({k: self._narrowed(k, x) for k, x in self._variables.items()})
        return rollout.replace(reward_scale=self.reward_scale)

    def valid(self) -> np.ndarray:
        """[capacity, lanes]: which rows hold data."""
        written = np.repeat(np.arange(self.capacity)[:, None] < self.size, self.lanes, axis=1)
        return written & variables.read(self["valid"]) if "valid" in self else written

    def valid_counts(self) -> tf.Tensor:
        """[lanes]: how many rows each has. It also works inside a program."""
        return tf.reduce_sum(tf.cast(self["valid"], tf.int32), axis=0)

    def summary(self, keys: str | Iterable[str] | None = None) -> dict[str, dict[str, float]]:
        """The `mean`, `std`, `min` and `max` of the `keys`, or of all, over the valid rows."""
        keys = [keys] if isinstance(keys, str) else keys
        rows, statistics = self._rows(), (np.mean, np.std, np.min, np.max)
        values = ((key, self.take(rows, [key])[key].numpy()) for key in keys or self)
        return {key: {f.__name__: float(f(x)) for f in statistics} for key, x in values}

    def sample(
        self, rows: int, seed: int | np.random.Generator | None = None
    ) -> dict[str, tf.Tensor]:
        """A random batch of different valid rows."""
        available = self._rows()
        if not 0 < rows <= len(available):
            raise UsageError(f"Cannot sample {rows} rows: the buffer holds {len(available)}.")
        return self.take(np.random.default_rng(seed).choice(available, rows, replace=False))

    def minibatches(
        self, size: int, seed: int | np.random.Generator | None = None
    ) -> Iterator[dict[str, tf.Tensor]]:
        """Every valid row once, shuffled, in batches of at most `size` that differ by at most 1."""
        if size < 1:
            raise UsageError(f"A minibatch needs at least 1 row, not {size}.")
        order = np.random.default_rng(seed).permutation(self._rows())
        return map(self.take, np.array_split(order, ceil_div(len(order), size)))

    def take(self, rows: tf.Tensor, keys: Iterable[str] | None = None) -> dict[str, tf.Tensor]:
        """The rows numbered `time * lanes + lane`, without reading the rest of any variable."""
        stored = {key: self[key] for key in (self if keys is None else keys)}
        if private.in_xla():  # XLA reads in place, and has no op that gathers from a variable.
            flat = {key: tf.reshape(v, (-1, *v.shape[2:])) for key, v in stored.items()}
            taken = {key: tf.gather(values, rows) for key, values in flat.items()}
        else:
            where = tf.stack([rows // self.lanes, rows % self.lanes], axis=-1)
            taken = {
                key: tf.gather_nd(v.value(), where) if v.dtype == tf.bool else v.gather_nd(where)
                for key, v in stored.items()
            }
        return {key: self._narrowed(key, values) for key, values in taken.items()}

    def chunk_rows(
        self, chunks: tf.Tensor, length: int, *, fill: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The numbers of the rows of some chunks, and which of them hold data: [length, chunks].

        With `fill`, a real row stands in for each that does not. Whatever is computed from it is
        then finite, which matters because 0 × NaN is NaN.
        """
        time = chunks // self.lanes * length + tf.range(length)[:, None]
        rows = tf.minimum(time, self.capacity - 1) * self.lanes + chunks % self.lanes
        flat = tf.reshape(rows, [-1])
        valid = self.take(flat, ["valid"])["valid"] & tf.reshape(time < self.capacity, [-1])
        if fill:
            real = tf.gather(flat, tf.argmax(tf.cast(valid, tf.int32), output_type=tf.int32))
            flat = tf.where(valid, flat, real)
        return tf.reshape(flat, rows.shape), tf.reshape(valid, rows.shape)

    def chunk_states(self, chunks: tf.Tensor, first_rows: tf.Tensor) -> list[tf.Tensor]:
        """The recurrent state before each of some chunks."""
        source, rows = (self, first_rows) if self.starts is None else (self.starts, chunks)
        taken = source.take(rows, [key for key in source if key.startswith("state/")])
        return list(Rollout.from_keys(taken).state)

    def _widened(self, key: str, values: ArrayLike) -> ArrayLike:
        return tf.cast(values, tf.int64) if self._dtypes[key] == tf.int32 else values

    def _narrowed(self, key: str, values: tf.Tensor) -> tf.Tensor:
        return tf.cast(values, tf.int32) if self._dtypes.get(key) == tf.int32 else values

    def _rows(self) -> np.ndarray:
        rows = np.flatnonzero(self.valid())
        if not len(rows):
            raise UsageError("The buffer is empty.")
        return rows

    def _checked(self, key: str, values: ArrayLike, leading: tuple[int, ...]) -> tf.Tensor:
        variable = self[key]
        expected = (*leading, *variable.shape[2:])
        if tuple(np.shape(values)) != expected:
            raise UsageError(f"Wrong shape for {key!r}: {tuple(np.shape(values))}, not {expected}.")
        return tf.constant(np.asarray(values).astype(variable.dtype.as_numpy_dtype))

    def _placed(self) -> contextlib.AbstractContextManager[object]:
        return tf.device(self._device) if self._device else contextlib.nullcontext()
