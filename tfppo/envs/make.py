"""From whatever names an environment to a pool of copies, with the settings that suit it."""

import os
import time
from typing import Any

import gymnasium
import numpy as np

from tfppo.config import Config, checks, presets
from tfppo.config.values import PYTHON_OBJECT
from tfppo.envs.block import Block
from tfppo.envs.discovery import discover
from tfppo.envs.frame import Frame
from tfppo.envs.native import make_native
from tfppo.envs.pool import Pool, Stepper
from tfppo.envs.source import Source, family_of
from tfppo.envs.spaces import is_image
from tfppo.envs.spec import Spec
from tfppo.envs.vector import Vector
from tfppo.envs.workers import Workers
from tfppo.errors import EnvError, UsageError

#: Worker processes pay off once they take this much off a step of all copies.
_WORTH_SECONDS = 100e-6
_PROBE_STEPS = 12


def make_envs(env: Any, config: Config | None = None, *, rank: int = 0) -> Pool:
    """Copies of `env`: an id, a `module:NAME`, a factory or a Gymnasium vector environment.

    The pool's `config` is `config` laid over the preset for the environment's family.
    """
    config = config or Config()
    if env is None:
        env = config.env or (config.preset and presets.load(config.preset).env)
    if env is None:
        raise UsageError("Name an environment, such as --env=CartPole-v1.")
    if isinstance(env, gymnasium.vector.VectorEnv):
        pool = _adopt(env, config, rank)
    else:
        early = presets.load(config.preset).replace(**config.given) if config.preset else config
        source = Source.find(env, early)
        first = source.make()
        resolved = presets.resolve(config, family_of(first)).replace(env=source.name)
        if "vectorizer" not in config.given and (source.wrappers or not source.registered):
            resolved = resolved.replace(vectorizer="auto")
        pool = open_pool(source, resolved, resolved.seeds("envs", rank), first)
        pool.time_limit = _time_limit(first)
    seen = [leaf.space for spec in pool.specs.values() for leaf in spec.observation_leaves]
    if "network" not in config.given and pool.config.network == "mlp" and any(map(is_image, seen)):
        pool.config = pool.config.replace(network="cnn")
    pool.config = checks.fitted(
        pool.config, config, max(len(s.agents) for s in pool.specs.values())
    )
    return pool


def open_pool(
    source: Source, config: Config, seeds: np.random.SeedSequence, first: Any = None
) -> Pool:
    """A pool for resolved settings. `first` is a copy that has been made already."""
    seed = int(seeds.generate_state(1)[0] >> 2)
    count = min(config.env_workers or max(1, cores() // config.num_workers), config.num_env)
    stepper: Stepper | None = None
    if config.vectorizer in ("native", "envpool"):
        stepper = Vector(make_native(source, config, count), config, seed)
    else:
        first = source.make() if first is None else first
        specs = discover(first, config, seed)
        if config.vectorizer == "process":
            stepper = Workers(source, specs, config, count)
        elif config.vectorizer == "auto" and _workers_pay(first, specs, config, count):
            try:
                stepper = Workers(source, specs, config, count)
            except (UsageError, EnvError):
                pass  # It cannot be made in another process, but it can be here.
        if stepper is None:
            envs = {i: source.make() if i else first for i in range(config.num_env)}
            frames = {name: Frame(spec, config.num_env) for name, spec in specs.items()}
            return Pool(
                Block(envs, frames, config), source, config.replace(vectorizer="sync"), seeds
            )
        config = config.replace(vectorizer="process")
    if first is not None:
        first.close()
    return Pool(stepper, source, config, seeds)


def _time_limit(env: Any) -> int | None:
    while isinstance(env, gymnasium.Wrapper) and not isinstance(env, gymnasium.wrappers.TimeLimit):
        env = env.env
    return getattr(env, "_max_episode_steps", None) or getattr(env, "max_episode_steps", None)


def _adopt(env: gymnasium.vector.VectorEnv, config: Config, rank: int) -> Pool:
    if config.wrappers or config.env_kwargs:
        raise UsageError("wrappers and env_kwargs cannot be applied to a ready vector environment.")
    inner = env.unwrapped
    where = f"{type(inner).__module__} {getattr(inner.spec, 'entry_point', '')}"
    family = "atari" if "ale_py" in where else "mujoco" if "mujoco" in where else "default"
    config = presets.resolve(config, family).replace(env=PYTHON_OBJECT, num_env=env.num_envs)
    return Pool(Vector(env, config, 0), None, config, config.seeds("envs", rank))


def _workers_pay(env: Any, specs: dict[str, Spec], config: Config, count: int) -> bool:
    """Times a few steps of one copy, with the first legal choices and controls near 0."""
    if count == 1 or config.eager or hasattr(env.unwrapped, "transition"):
        return False
    frames = {name: Frame(spec, 1) for name, spec in specs.items()}
    probe = Pool(
        Block({0: env}, frames, config), None, config.replace(num_env=1), config.seeds("probe")
    )
    probe.reset()
    seconds = []
    for _ in range(_PROBE_STEPS):
        for frame in frames.values():
            controls = np.zeros((frame.lanes, frame.spec.actions.size), np.float32)
            choices = (
                frame.spec.legal(frame.mask).argmax(-1) if frame.spec.actions.heads else controls
            )
            frame.spec.actions.decode({"discrete": choices, "continuous": controls}, frame.action)
        start = time.perf_counter()
        probe.stepper.step(None)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)) * config.num_env * (1 - 1 / count) > _WORTH_SECONDS


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
