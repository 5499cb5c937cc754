"""Environments with no agent: a plain loop over actions that were drawn beforehand."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tfppo.envs.registry import register
from tools.benchmark.probes.stopwatch import Stopwatch


def single_agent(_: Path, env: str, num_env: int, seconds: float) -> dict[str, float]:
    register(env)
    copies = [gymnasium.make(env) for _ in range(num_env)]
    for seed, copy in enumerate(copies):
        copy.reset(seed=seed)

    def step(actions: list[Any]) -> None:
        for copy, action in zip(copies, actions, strict=True):
            _, _, terminated, truncated, _ = copy.step(action)
            if terminated or truncated:
                copy.reset()

    return _time(step, lambda: [copy.action_space.sample() for copy in copies], num_env, seconds)


def atari(_: Path, env: str, num_env: int, seconds: float) -> dict[str, float]:
    """ALE's own vector environment, whose defaults are the standard preprocessing."""
    from ale_py.vector_env import AtariVectorEnv

    games = AtariVectorEnv(gymnasium.spec(env).kwargs["game"], num_env)
    games.reset(seed=0)
    return _time(games.step, games.action_space.sample, num_env, seconds)


def particles(_: Path, env: str, num_env: int, seconds: float) -> dict[str, float]:
    """A step is one of the world, in which every agent acts."""
    import mpe2  # noqa: F401  Registers the ids.
    import pettingzoo

    worlds = [pettingzoo.make("parallel", env) for _ in range(num_env)]
    for seed, world in enumerate(worlds):
        world.reset(seed=seed)

    def draw() -> list[dict[str, Any]]:
        return [{a: world.action_space(a).sample() for a in world.agents} for world in worlds]

    def step(actions: list[dict[str, Any]]) -> None:
        for world, joint_action in zip(worlds, actions, strict=True):
            world.step(joint_action)
            if not world.agents:
                world.reset()

    return _time(step, draw, num_env, seconds)


def product(_: Path, seconds: float) -> dict[str, float]:
    """GFLOP/s of a large matrix product in float32, by NumPy on every core."""
    matrix, stopwatch, operations = np.ones((2048, 2048), np.float32), Stopwatch(seconds, 1), 0
    while not stopwatch.finished:
        np.matmul(matrix, matrix)
        stopwatch.lap(operations := operations + 2 * 2048**3)
    return {"speed": stopwatch.reading()["speed"] / 1e9}


def _time(
    step: Callable[[Any], object], draw: Callable[[], Any], num_env: int, seconds: float
) -> dict[str, float]:
    actions = itertools.cycle([draw() for _ in range(1000)])
    stopwatch, steps = Stopwatch(seconds, warmup=1), 0
    while not stopwatch.finished:
        for _ in range(20):
            step(next(actions))
        stopwatch.lap(steps := steps + 20 * num_env)
    return stopwatch.reading()
