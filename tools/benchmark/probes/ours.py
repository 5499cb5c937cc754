"""tfppo, through its public Python interface."""

import contextlib
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

import tfppo
from tools.benchmark.probes import resident
from tools.benchmark.probes.stopwatch import Stopwatch

_ENDLESS = 10**9


class _Measured(Exception):
    pass


def speed(
    log_path: Path, env: str, settings: dict[str, Any], seconds: float, warmup: int
) -> dict[str, Any]:
    """Steps per second of the whole loop, with logging, and the peak memory up to then."""
    stopwatch = Stopwatch(seconds, warmup)

    def after_update(agent: tfppo.PPO, _: object) -> None:
        stopwatch.lap(agent.timesteps)
        if stopwatch.finished:
            raise _Measured  # `stop` would go on to a checkpoint and an export.

    with _agent(log_path, env, settings, after_update) as agent, contextlib.suppress(_Measured):
        agent.learn(_ENDLESS)
    sample = stopwatch.reading() | {"peak": resident.peak()}
    sample["returns"] = [agent.history[i]["eprewmean"] for i in (0, -1)]
    if workload := getattr(next(iter(agent.policies.values())), "workload", None):
        # An epoch takes a row forwards and twice as far back. Acting and its value are one pass.
        passes = 3 * agent.config.noptepochs + 1
        sample["gflops"] = 2 * workload.multiplications * passes * sample["speed"] / 1e9
    return sample


def whole_run(
    log_path: Path, env: str, steps: int, settings: dict[str, Any], seed: int
) -> dict[str, float]:
    """A Playground task's steps per second after the first update, and its final score."""
    config = tfppo.Config(**settings, num_timesteps=steps, seed=seed, progress=False)
    with tfppo.PPO(f"playground/{env}", config) as agent:
        first, *_, last = agent.learn().history
        steps, seconds = (last[x] - first[x] for x in ("misc/total_timesteps", "misc/time_elapsed"))
        return {"speed": steps / seconds, "score": agent.evaluate(16).mean_return}


def closing(log_path: Path, env: str, widths: list[int]) -> dict[str, Any]:
    """Resident memory after each of some agents has learned and been closed."""
    sizes = []
    for seed, width in enumerate(widths):
        with tfppo.PPO(env, tfppo.Config(num_hidden=width, seed=seed, progress=False)) as agent:
            agent.learn(1)
        del agent
        resident.release_unused()
        sizes.append(resident.current())
    return {"resident": sizes}


def memory(log_path: Path, env: str, settings: dict[str, Any], updates: int) -> dict[str, Any]:
    """Resident memory after each update."""
    sizes: list[int] = []

    def after_update(agent: tfppo.PPO, _: object) -> None:
        sizes.append(resident.current())
        if len(sizes) == updates:
            agent.stop()

    with _agent(log_path, env, settings, after_update) as agent:
        agent.learn(_ENDLESS)
    return {"resident": sizes}


def update(log_path: Path, env: str, settings: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Rows per second and memory of the update alone, repeated on one rollout."""
    rows = settings["num_env"] * settings["nsteps"]
    stopwatch = Stopwatch(seconds, warmup=1)
    with _agent(log_path, env, settings) as agent:
        agent.collector.collect(num_timesteps=rows)
        resident.release_unused()
        floor = resident.current()
        agent.learner.update()
        resident.release_unused()
        resident.reset_peak()  # What tracing took and gave back is not the update's.
        stopwatch.lap(trained := 0)
        while not stopwatch.finished:
            agent.learner.update()
            stopwatch.lap(trained := trained + rows * settings["noptepochs"])
        peak = resident.peak()
    return stopwatch.reading() | {"floor": floor, "peak": peak, "working": peak - floor}


def limited(log_path: Path, env: str, settings: dict[str, Any], limit: int) -> dict[str, Any]:
    """`large`, in a process whose address space may grow only until `limit` bytes are resident."""
    tfppo.PPO  # noqa: B018 (Its libraries take gigabytes of addresses that are never resident.)
    held = psutil.Process().memory_info()
    resource.setrlimit(resource.RLIMIT_AS, (held.vms - held.rss + limit,) * 2)
    return large(log_path, env, settings)


def large(log_path: Path, env: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The peak memory of a collection and two updates, and the second one's rows per second."""
    rows = settings["num_env"] * settings["nsteps"]
    with _agent(log_path, env, settings) as agent:
        agent.collector.collect(num_timesteps=rows)
        agent.learner.update()
        start = time.perf_counter()
        agent.learner.update()
        speed, parameters = rows / (time.perf_counter() - start), agent.policy.count_params()
    sample = {"speed": speed, "peak": resident.peak(), "parameters": parameters}
    return sample | {"microbatch_size": agent.config.microbatch_size}


def _agent(
    log_path: Path, env: str, settings: dict[str, Any], *callbacks: Callable[..., None]
) -> contextlib.closing[tfppo.PPO]:
    config = tfppo.Config(
        **settings, log_path=str(log_path), num_timesteps=_ENDLESS, seed=0, progress=False
    )
    return contextlib.closing(tfppo.PPO(env, config, callbacks=list(callbacks)))
