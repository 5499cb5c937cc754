"""What `vectorizer=auto` goes by: whether worker processes would give the same run, faster."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cloudpickle
import numpy as np

from tfppo.config import Config
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import TimeStep
from tfppo.envs.vector.serial import SerialVectorizer

#: Worker processes pay off once they take this much off a step of all copies.
_WORTH_SECONDS = 100e-6
#: On a busy machine they wait for a core at every step, which only steps this long make up for.
_PATIENT_SECONDS = 5e-3
_PROBE_STEPS, _PROBE_SECONDS = 12, 0.25


def snapshot(source: EnvRecipe) -> bytes | None:
    """What a worker would be sent, if anything can be.

    If using a copy changes this, the copies share something (a counter or a list that the factory
    closes over, say), and in other processes they would not.
    """
    try:
        return cloudpickle.dumps(source)
    except Exception:
        return None


def workers_pay(env: Any, specs: dict[str, Spec], config: Config, count: int) -> bool:
    """Whether `count` workers would be faster. It steps `env` to find out."""
    elapsed, computing = _step_seconds(env, specs, config)
    if elapsed * config.num_env * (1 - 1 / count) < _WORTH_SECONDS:
        return False
    needs_cores = computing > elapsed / 2 and elapsed * config.num_env < _PATIENT_SECONDS
    if config.env_workers or not needs_cores:
        return True
    return any(_free_cores(count) > 0.85 * count for _ in range(3))


def _step_seconds(env: Any, specs: dict[str, Spec], config: Config) -> tuple[float, float]:
    """The median wall and CPU time of a step, with the first legal choices and controls near 0."""
    frames = {name: TimeStep(spec, 1) for name, spec in specs.items()}
    block = SerialVectorizer({0: env}, frames, config)
    block.reset([0], [0])
    times, deadline = [], time.perf_counter() + _PROBE_SECONDS
    for _ in range(_PROBE_STEPS):
        for frame in frames.values():
            spec = frame.spec
            if spec.mask_size and (frame.acting & ~frame.mask.any(axis=1)).any():
                return 0, 0  # No legal action. The pool will say so.
            controls = np.zeros((frame.lanes, spec.actions.size), np.float32)
            choices = spec.legal(frame.mask).argmax(-1) if spec.actions.heads else controls
            spec.actions.decode({"discrete": choices, "continuous": controls}, frame.action)
        cpu, wall = time.process_time(), time.perf_counter()
        block.step(None)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
        if time.perf_counter() > deadline:
            break
    return tuple(np.median(times, axis=0))


def _free_cores(count: int) -> float:
    """The cores that `count` busy threads get. Hashing runs outside Python's global lock."""
    data, cpu, wall = bytes(2**20), time.process_time(), time.perf_counter()

    def keep_busy(_: int) -> None:
        while time.perf_counter() < wall + 0.05:
            hashlib.sha256(data)

    with ThreadPoolExecutor(count) as threads:
        threads.map(keep_busy, range(count))
    return (time.process_time() - cpu) / (time.perf_counter() - wall)
