"""Chooses the largest microbatch that fits in the `memory_budget`, or else in the free memory.

A pass's working memory is counted from the shapes in its traced graph, so nothing is compiled or
run, and nothing can run out of memory while choosing.
"""

import dataclasses
import math
import sys
from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf

from tfppo import resources
from tfppo.backend import graphs
from tfppo.config import Config
from tfppo.envs.items import Rooms, sized
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.networks.policy import Policy
from tfppo.ppo.hyperparameters import Hyperparameters
from tfppo.ppo.loss import Loss
from tfppo.rollouts.batches import BatchSettings, BatchSizes
from tfppo.rollouts.collector import first_capacity
from tfppo.rollouts.layout import decision_layout, make_buffers
from tfppo.rollouts.sweep import SWEPT_ROWS

#: What a run takes later: per weight for gradients, Adam and the copy that undoes an update, and
#: for compiling.
_BYTES_PER_WEIGHT, _COMPILER_BYTES = 32, 512 * 2**20
#: Passes get this share of what is left, and never less than so many bytes.
_SHARE, _LEAST_BYTES = 0.9, 128 * 2**20


@dataclasses.dataclass
class Budget:
    """The passes of a run, by policy name. `teachers` are the references' networks."""

    policies: Mapping[str, Policy]
    teachers: Mapping[str, Policy]
    losses: Mapping[str, Sequence[object]]
    envs: VecEnv
    config: Config

    def fit(self) -> Config:
        """The settings, with a `microbatch_size` if they have a budget or need one."""
        if not self.config.microbatch_size:
            self.refit()
        return self.config

    def refit(self) -> int | None:
        """A smaller size than before, if the sets' present rooms need one. One line says so."""
        config = self.config
        if (config.eager or graphs.has_gpu()) and not config.memory_budget:
            return None
        budget = config.memory_budget or self._free_bytes()
        size = min(filter(None, (self._rows(name, budget) for name in self.policies)), default=0)
        if not 0 < size < (config.microbatch_size or math.inf):
            return None
        room = "the memory_budget" if config.memory_budget else "the memory that is free for it"
        print(
            f"A pass takes at most microbatch_size={size} rows, to fit in {room}, "
            f"{_megabytes(budget)}. The update is the same.",
            file=sys.stderr,
        )
        self.config = config.replace(microbatch_size=size)
        return size

    def _rows(self, name: str, budget: int) -> int | None:
        """The most that one policy's passes may take, or None if they fit as they are."""
        config, policy, step = self.config, self.policies[name], self.envs.time_steps[name]
        steps, losses = first_capacity(self.envs, config), self.losses[name]
        recurrent = bool(policy.state_sizes)
        sizes = BatchSizes.of(config.select(BatchSettings), steps, step.lanes, recurrent)
        minibatch = sizes.minibatch * sizes.length
        cloned = config.imitation_batch_size if config.demonstrations else 0
        most = max(minibatch, step.lanes, min(SWEPT_ROWS, steps * step.lanes), cloned)

        def row_bytes(model: Policy) -> float:
            # A step attends to one window, and a chunk also to all of itself.
            windows = 1 + sizes.length / min(filter(None, model.state_windows), default=math.inf)
            return windows * model.workload_with(step.rooms).bytes

        def needs(rows: int) -> int:
            return working_memory(policy, config, losses, sizes.length, rows, step.rooms)

        rows = most
        if config.memory_budget or losses or 2 * most * row_bytes(policy) >= budget:
            rows = largest(needs, sizes.length, budget)
        if not rows and config.memory_budget:
            raise UsageError(
                f"`memory_budget={_megabytes(budget)!r}` is too small: a microbatch of one row "
                f"needs {_megabytes(needs(1))}. Raise it."
            )
        if name in self.teachers:
            rows = min(rows, int(budget / row_bytes(self.teachers[name])))
        if rows >= most and not config.memory_budget:
            return None
        return _even(max(1, min(rows, most)), minibatch, sizes.length)

    def _free_bytes(self) -> int:
        """What one worker's passes can have, beside all that the run has yet to allocate."""
        free = resources.available_bytes() // self.config.num_workers - _COMPILER_BYTES
        for name, policy in self.policies.items():
            step = self.envs.time_steps[name]
            row = resources.row_bytes(sized(decision_layout(policy), step.rooms, "observation/"))
            free -= first_capacity(self.envs, self.config) * step.lanes * row
            free -= _BYTES_PER_WEIGHT * policy.count_params()
        return max(_LEAST_BYTES, int(_SHARE * free))


def largest(needs: Callable[[int], int], length: int, budget: int) -> int:
    """The most rows that fit: whole chunks of `length`, a segment of one, or else 0."""
    one, two = needs(length), needs(2 * length)
    if one <= budget:
        return length * (1 + (budget - one) // max(1, two - one))
    rows, needed = length, one
    while rows and needed > budget:
        rows = min(rows * budget // needed, rows * 3 // 4) or int(rows > 1)
        needed = rows and needs(rows)
    return rows


def working_memory(
    policy: Policy, config: Config, losses: Sequence[object], length: int, rows: int, rooms: Rooms
) -> int:
    """The bytes that the gradient of so many `rows` takes, in chunks of at most `length`."""
    length, chunks = min(length, rows), max(1, rows // length)
    config = config.replace(nsteps=length, nminibatches=1, microbatch_size=rows)
    buffer = make_buffers(policy, length, chunks)[0]
    buffer.reshape(sized(buffer.layout, rooms, "observation/"))
    loss = Loss(policy, buffer, config, losses)
    packed = Hyperparameters.of(config, len(policy.experts), 1.0).pack()

    def forward() -> object:
        totals = tf.ones((4, len(policy.experts)), tf.float64)
        hyperparameters = Hyperparameters.unpack(tf.constant(packed))
        return loss.gradient(tf.range(chunks), 0, chunks, totals, hyperparameters, variables=[])

    return graphs.gradient_bytes(graphs.trace(forward).graph)


def _even(rows: int, minibatch: int, length: int) -> int:
    """As many pieces as `rows` make of a minibatch, but of one size, so that none is padding."""
    if not length <= rows < minibatch:
        return rows
    return length * math.ceil(minibatch / length / math.ceil(minibatch / rows))


def _megabytes(size: float) -> str:
    return f"{size / 2**20:.4g}MB"
