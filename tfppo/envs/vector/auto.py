"""What `vectorizer=auto` goes by: whether workers would give the same run faster, and how many."""

import contextlib
import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np

from tfppo.envs.adapters.kinds import Env
from tfppo.envs.recipe import Copies, EnvRecipe
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import TimeStep
from tfppo.envs.vector import variables
from tfppo.envs.vector.serial import SerialVectorizer

#: Worker processes pay off once they take this much off a step of all copies.
_WORTH_SECONDS = 100e-6
#: On a busy machine they wait for a core at every step, which only steps this long make up for.
_PATIENT_SECONDS = 5e-3
#: A step that waits or varies by this much is worth a worker per copy, up to this many.
_UNEVEN_SECONDS, MOST_WORKERS = 1e-3, 64
_PROBE_STEPS, _PROBE_SECONDS = 24, 0.25


def snapshot(recipe: EnvRecipe) -> bytes | None:
    """What a worker would be sent, if anything can be.

    If using a copy changes this, the copies share something, such as a counter in their module,
    and in other processes they would not.
    """
    try:
        return cloudpickle.dumps((recipe, list(map(variables.get, variables.find(recipe.code)))))
    except Exception:
        return None


def is_uneven(times: np.ndarray) -> bool:
    """Whether steps of these wall and CPU `times` mostly wait, or compute for varying times."""
    wall, cpu = times[np.argsort(times[:, 0])[: max(1, len(times) - 1)]].T  # One may be chance.
    waits = np.mean(wall - cpu) > max(_UNEVEN_SECONDS, cpu.mean())
    return bool(waits or cpu.std() > max(_UNEVEN_SECONDS, cpu.mean() / 2))


def workers_pay(times: np.ndarray, copies: int, count: int, asked: bool) -> bool:
    """Whether `count` workers in lockstep would be faster for steps of these `times`.

    If the user has `asked` for that many, their cores are taken to be free.
    """
    elapsed, computing = np.median(times, axis=0)
    if elapsed * copies * (1 - 1 / count) < _WORTH_SECONDS:
        return False
    needs_cores = computing > elapsed / 2 and elapsed * copies < _PATIENT_SECONDS
    if asked or not needs_cores:
        return True
    return any(_free_cores(count) > 0.85 * count for _ in range(3))


def step_times(env: Env, specs: dict[str, Spec], copies: Copies) -> np.ndarray:
    """[steps, 2]: wall and CPU seconds, with the first legal choices and controls near 0.

    It stops at a failure, which the run itself will report.
    """
    steps = {name: TimeStep(spec, 1) for name, spec in specs.items()}
    vectorizer = SerialVectorizer({0: env}, steps, copies.episodes)
    has_failed, (adapter,) = vectorizer.reset([0], [0]).failures, vectorizer.adapters
    times, deadline = list[tuple[float, float]](), time.perf_counter() + _PROBE_SECONDS
    with contextlib.suppress(Exception), adapter.streams:
        while not has_failed and len(times) < _PROBE_STEPS and time.perf_counter() < deadline:
            for step in steps.values():
                legal = step.spec.legal(step.mask)
                if (step.acting & ~np.all(np.any(legal, axis=2), axis=1)).any():
                    raise ValueError("no legal action")
                step.write_actions(step.spec.actions.arbitrary(legal))
            cpu, wall = time.process_time(), time.perf_counter()
            if adapter.step():
                adapter.begin_next()
            times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return np.array(times or [(0, 0)])


def _free_cores(count: int) -> float:
    """The cores that `count` busy threads get. Hashing runs outside Python's global lock."""
    data, cpu, wall = bytes(2**20), time.process_time(), time.perf_counter()

    def keep_busy(_: int) -> None:
        while time.perf_counter() < wall + 0.05:
            hashlib.sha256(data)

    with ThreadPoolExecutor(count) as threads:
        threads.map(keep_busy, range(count))
    return (time.process_time() - cpu) / (time.perf_counter() - wall)
