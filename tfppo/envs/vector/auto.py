"""What `vectorizer=auto` goes by: whether worker processes would give the same run, faster."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np

from tfppo.envs.adapters.kinds import Env
from tfppo.envs.recipe import Copies, EnvRecipe
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import CopyError, TimeStep
from tfppo.envs.vector import variables
from tfppo.envs.vector.serial import SerialVectorizer

#: Worker processes pay off once they take this much off a step of all copies.
_WORTH_SECONDS = 100e-6
#: On a busy machine they wait for a core at every step, which only steps this long make up for.
_PATIENT_SECONDS = 5e-3
_PROBE_STEPS, _PROBE_SECONDS = 12, 0.25


def snapshot(recipe: EnvRecipe) -> bytes | None:
    """What a worker would be sent, if anything can be.

    If using a copy changes this, the copies share something, such as a counter in their module,
    and in other processes they would not.
    """
    try:
        return cloudpickle.dumps((recipe, list(map(variables.get, variables.find(recipe.code)))))
    except Exception:
        return None


def workers_pay(env: Env, specs: dict[str, Spec], copies: Copies, count: int, asked: bool) -> bool:
    """Whether `count` workers would be faster. It steps `env` to find out.

    If the user has `asked` for that many, their cores are taken to be free.
    """
    try:
        elapsed, computing = _step_seconds(env, specs, copies)
    except CopyError:
        return False  # The run itself will say at which step.
    if elapsed * copies.count * (1 - 1 / count) < _WORTH_SECONDS:
        return False
    needs_cores = computing > elapsed / 2 and elapsed * copies.count < _PATIENT_SECONDS
    if asked or not needs_cores:
        return True
    return any(_free_cores(count) > 0.85 * count for _ in range(3))


def _step_seconds(env: Env, specs: dict[str, Spec], copies: Copies) -> tuple[float, float]:
    """The median wall and CPU time of a step, with the first legal choices and controls near 0."""
    steps = {name: TimeStep(spec, 1) for name, spec in specs.items()}
    vectorizer = SerialVectorizer({0: env}, steps, copies.episodes)
    vectorizer.reset([0], [0])
    (adapter,) = vectorizer.adapters
    times, deadline = [], time.perf_counter() + _PROBE_SECONDS
    for _ in range(_PROBE_STEPS):
        for step in steps.values():
            legal = step.spec.legal(step.mask)
            if (step.acting & ~legal.any(axis=2).all(axis=1)).any():
                return 0, 0  # No legal action. The run will say so.
            step.write_actions(step.spec.actions.arbitrary(legal))
        with adapter.streams:
            cpu, wall = time.process_time(), time.perf_counter()
            adapter.step()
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
