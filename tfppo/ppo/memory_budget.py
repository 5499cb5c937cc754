"""Chooses the largest microbatch that fits in the `memory_budget`, or else in the free memory.

A pass's working memory is counted from the shapes in its traced graph, so nothing is compiled or
run, and nothing can run out of memory while choosing.
"""

import math
import sys
from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf

from tfppo import resources
from tfppo.backend import graphs
from tfppo.config import Config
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


def fit(
    policies: Mapping[str, Policy],
    envs: VecEnv,
    config: Config,
    losses: Mapping[str, Sequence[object]],
) -> Config:
    """`config` with a `microbatch_size` if it has a budget or needs one. One line says so."""
    if config.microbatch_size or ((config.eager or graphs.has_gpu()) and not config.memory_budget):
        return config
    policies = {name: policy for name, policy in policies.items() if not policy.spec.sets}
    steps = first_capacity(envs, config)
    lanes = {name: step.lanes for name, step in envs.time_steps.items()}
    budget = config.memory_budget or _free_bytes(policies, steps, lanes, config.num_workers)
    pieces = []
    for name, policy in policies.items():
        recurrent = bool(policy.state_sizes)
        sizes = BatchSizes.of(config.select(BatchSettings), steps, lanes[name], recurrent)
        minibatch = sizes.minibatch * sizes.length
        cloned = config.imitation_batch_size if config.demonstrations else 0
        most = max(minibatch, lanes[name], min(SWEPT_ROWS, steps * lanes[name]), cloned)
        # A step attends to one window, and a chunk also to all of itself.
        windows = 1 + sizes.length / min(filter(None, policy.state_windows), default=math.inf)
        clearly_fits = 2 * most * windows * policy.workload.bytes < budget and not losses[name]
        if clearly_fits and not config.memory_budget:
            continue

        def needs(rows: int, name: str = name, length: int = sizes.length) -> int:
            return working_memory(policies[name], config, losses[name], length, rows)

        rows = largest(needs, sizes.length, budget)
        if not rows and config.memory_budget:
            raise UsageError(
                f"`memory_budget={_megabytes(budget)!r}` is too small: a microbatch of one row "
                f"needs {_megabytes(needs(1))}. Raise it."
            )
        if rows < most or config.memory_budget:
            pieces.append(_even(max(1, min(rows, most)), minibatch, sizes.length))
    if not pieces:
        return config
    room = "the memory_budget" if config.memory_budget else "the memory that is free for it"
    print(
        f"A pass takes at most microbatch_size={min(pieces)} rows, to fit in {room}, "
        f"{_megabytes(budget)}. The update is the same.",
        file=sys.stderr,
    )
    return config.replace(microbatch_size=min(pieces))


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
    policy: Policy, config: Config, losses: Sequence[object], length: int, rows: int
) -> int:
    """The bytes that the gradient of so many `rows` takes, in chunks of at most `length`."""
    length, chunks = min(length, rows), max(1, rows // length)
    config = config.replace(nsteps=length, nminibatches=1, microbatch_size=rows)
    loss = Loss(policy, make_buffers(policy, length, chunks)[0], config, losses)
    packed = Hyperparameters.of(config, len(policy.experts), 1.0).pack()

    def forward() -> object:
        totals = tf.ones((4, len(policy.experts)), tf.float64)
        hyperparameters = Hyperparameters.unpack(tf.constant(packed))
        return loss.gradient(tf.range(chunks), 0, chunks, totals, hyperparameters, variables=[])

    return graphs.gradient_bytes(graphs.trace(forward).graph)


def _free_bytes(
    policies: Mapping[str, Policy], steps: int, lanes: Mapping[str, int], workers: int
) -> int:
    """What one worker's passes can have, beside all that the run has yet to allocate."""
    free = resources.available_bytes() // workers - _COMPILER_BYTES
    for name, policy in policies.items():
        free -= _BYTES_PER_WEIGHT * policy.count_params()
        free -= steps * lanes[name] * resources.row_bytes(decision_layout(policy))
    return max(_LEAST_BYTES, int(_SHARE * free))


def _even(rows: int, minibatch: int, length: int) -> int:
    """As many pieces as `rows` make of a minibatch, but of one size, so that none is padding."""
    if not length <= rows < minibatch:
        return rows
    return length * math.ceil(minibatch / length / math.ceil(minibatch / rows))


def _megabytes(size: float) -> str:
    return f"{size / 2**20:.4g}MB"
