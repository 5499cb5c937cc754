"""What `vectorizer=auto` goes by: whether worker processes would give the same run, faster."""

import statistics
import time

import cloudpickle

from tfppo.envs.adapters.kinds import Env
from tfppo.envs.recipe import Copies, EnvRecipe
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import CopyError, TimeStep
from tfppo.envs.vector import variables
from tfppo.envs.vector.serial import SerialVectorizer

#: Worker processes pay off once they take this much off a step of all copies.
_WORTH_SECONDS = 100e-6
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


def workers_pay(env: Env, specs: dict[str, Spec], copies: Copies, count: int) -> bool:
    """Whether `count` workers would be faster. It steps `env` to find out."""
    try:
        return _step_seconds(env, specs, copies) * copies.count * (1 - 1 / count) >= _WORTH_SECONDS
    except CopyError:
        return False  # The run itself will say at which step.


def _step_seconds(env: Env, specs: dict[str, Spec], copies: Copies) -> float:
    """The median time of a step, with the first legal choices and controls near 0."""
    steps = {name: TimeStep(spec, 1) for name, spec in specs.items()}
    vectorizer = SerialVectorizer({0: env}, steps, copies.episodes)
    vectorizer.reset([0], [0])
    (adapter,) = vectorizer.adapters
    times, deadline = [], time.perf_counter() + _PROBE_SECONDS
    for _ in range(_PROBE_STEPS):
        for step in steps.values():
            if step.spec.mask_size and (step.acting & ~step.mask.any(axis=1)).any():
                return 0  # No legal action. The run will say so.
            step.write_actions(step.spec.actions.arbitrary(step.spec.legal(step.mask)))
        with adapter.streams:
            start = time.perf_counter()
            adapter.step()
            times.append(time.perf_counter() - start)
        if time.perf_counter() > deadline:
            break
    return statistics.median(times)
