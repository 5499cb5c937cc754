"""Chooses the largest microbatch whose working memory fits a budget, by measuring it.

Working memory is what one microbatch takes beyond what the process holds anyway: the weights, the
optimiser and the buffer are not part of it.
"""

import contextlib
import ctypes
import functools
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import tensorflow as tf

from tfppo.backend.graphs import has_gpu
from tfppo.backend.programs import Execution, Program
from tfppo.config import Config
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.networks.policy import Policy
from tfppo.ppo.hyperparameters import Hyperparameters
from tfppo.ppo.loss import Loss
from tfppo.ppo.recompute import Gradient
from tfppo.rollouts.batches import BatchSettings, BatchSizes
from tfppo.rollouts.collector import first_capacity
from tfppo.rollouts.layout import make_buffers

#: Sizes are tried in steps of this factor, so that no trial goes far beyond the budget.
_GROWTH = 4
_CANNOT_MEASURE = (
    "`memory_budget` needs Linux's /proc or a GPU to measure with. Set `microbatch_size`."
)


def fit(
    policies: Mapping[str, Policy],
    envs: VecEnv,
    config: Config,
    losses: Mapping[str, Sequence[object]],
) -> tuple[Config, str]:
    """`config` with a `microbatch_size` for its `memory_budget`, and a line that reports it."""
    if not (has_gpu() or sys.platform == "linux"):
        raise UsageError(_CANNOT_MEASURE)
    budget, choices = config.memory_budget or 0, []
    for name, policy in policies.items():
        shape = first_capacity(envs, config), envs.time_steps[name].lanes
        sizes = BatchSizes.of(config.select(BatchSettings), *shape, bool(policy.state_sizes))
        measure = functools.partial(
            working_memory, policy, config, losses[name], sizes.length, lanes=shape[1]
        )
        most = sizes.minibatch * sizes.length
        rows, used = largest(measure, most, budget, sizes.length)
        if used > budget:
            raise UsageError(
                f"`memory_budget={_megabytes(budget)!r}` is too small: a microbatch of one row "
                f"needs {_megabytes(used)}, most of it for the gradient. Raise it."
            )
        choices.append((rows == most, rows, used))
    whole = all(choice[0] for choice in choices)
    _, rows, used = max(choices) if whole else min(choices)
    report = (
        f"memory_budget={_megabytes(budget)}: microbatch_size={rows}"
        f"{', a whole minibatch,' * whole} needs {_megabytes(used)}."
    )
    return config.replace(microbatch_size=rows), report


def largest(
    measure: Callable[[int], int], most: int, budget: int, unit: int = 1
) -> tuple[int, int]:
    """A size up to `most`, near the largest that `measure` finds within `budget`, and its memory.

    Memory is close to linear in the size, so the last two trials say where to try next. A size
    beyond one `unit` is a multiple of it.
    """
    size, used, ceiling, slope = 1, measure(1), most, 0.0
    while used <= budget:
        room = 0.95 * (budget - used) / slope if slope > 0 else most
        trial = int(min(ceiling, max(16, _GROWTH * size), size + room))
        trial -= trial % unit if trial > unit else 0
        if trial < min(1.1 * size, most) or trial == size:
            break
        needed = measure(trial)
        slope = (needed - used) / (trial - size)
        if needed <= budget:
            size, used = trial, needed
        else:
            ceiling = (size + trial) // 2
    return size, used


def working_memory(
    policy: Policy, config: Config, losses: Sequence[object], length: int, rows: int, lanes: int = 1
) -> int:
    """The peak bytes of the real programs, on a microbatch of blank `rows` in chunks of `length`.

    The gradient takes more than the value pass and than acting, except that acting holds the whole
    window of each of its `lanes`.
    """
    chunks = max(1, rows // length)
    config = config.replace(nsteps=length, nminibatches=1, microbatch_size=rows)
    execution = config.select(Execution)
    loss = Loss(policy, make_buffers(policy, length, chunks)[0], config, losses)
    totals = tf.ones((4, len(policy.experts)), tf.float64)
    packed = Hyperparameters.of(config, len(policy.experts), 1.0).pack()

    def gradient(order: tf.Tensor) -> Gradient:
        hyperparameters = Hyperparameters.unpack(tf.constant(packed))
        return loss.gradient(order, 0, chunks, totals, hyperparameters, any_size=True)

    program = Program(gradient, xla=lambda: execution.uses_xla(loss.suits_xla))
    run = functools.partial(program, tf.range(chunks))
    before = [variable.numpy() for variable in policy.non_trainable_variables]
    run()  # Compiling takes memory too, but only once.
    peak = _peak_of(run)
    for variable, value in zip(policy.non_trainable_variables, before, strict=True):
        variable.assign(value)  # Without `exact_layers`, batch normalisation saw blank rows.
    if any(policy.state_windows):
        inputs = tf.nest.map_structure(tf.constant, policy.examples(min(rows, lanes)))
        state = [inputs[f"state_{i}"] for i in range(len(policy.state_sizes))]
        step = functools.partial(
            Program(lambda x, state: policy.forward(x, state)[:3]), inputs, state
        )
        step()
        peak = max(peak, _peak_of(step))
    return peak


def _peak_of(run: Callable[[], object]) -> int:
    """TensorFlow's pooling allocators count for themselves. Others show in resident memory."""
    device = "GPU:0" if has_gpu() else "CPU:0"
    peak = 0
    with contextlib.suppress(ValueError):  # This allocator keeps no statistics.
        tf.config.experimental.reset_memory_stats(device)
        before = tf.config.experimental.get_memory_info(device)["current"]
        run()
        peak = tf.config.experimental.get_memory_info(device)["peak"] - before
    return peak if has_gpu() else max(peak, _resident_peak_of(run))


def _resident_peak_of(run: Callable[[], object]) -> int:
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # Or the run would reuse freed memory, unseen.
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    except OSError:
        raise UsageError(_CANNOT_MEASURE) from None
    before = _status("VmRSS")
    run()
    return max(0, _status("VmHWM") - before)


def _status(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def _megabytes(size: float) -> str:
    return f"{size / 2**20:.4g}MB"
