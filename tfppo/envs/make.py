"""From whatever names an environment to a pool of copies, with the settings that suit it."""

import contextlib
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tfppo.config import Config, checks, presets
from tfppo.config.values import PYTHON_OBJECT
from tfppo.envs.adapters import atari
from tfppo.envs.adapters.discovery import discover, spaces_of
from tfppo.envs.adapters.native import make_native
from tfppo.envs.adapters.ready_vector import Vector
from tfppo.envs.recipe import EnvRecipe, family_of
from tfppo.envs.spaces import is_image, leaves, picture_axes, stored_dtype
from tfppo.envs.spec import MASK, Spec
from tfppo.envs.time_step import TimeStep
from tfppo.envs.vec_env import VecEnv, Vectorizer
from tfppo.envs.vector import auto as pacing
from tfppo.envs.vector.process import Workers, cores
from tfppo.envs.vector.serial import SerialVectorizer
from tfppo.errors import EnvError, UsageError
from tfppo.resources import require_memory, row_bytes

#: What any row takes beside its observation: an action, rewards, values and flags.
_ROW_BYTES = 41


def make_envs(env: Any, config: Config | None = None, *, rank: int = 0) -> VecEnv:
    """Copies of `env`: an id, a `module:NAME`, a factory or a Gymnasium vector environment.

    The pool's `config` is `config` laid over the preset for the environment's family.
    """
    config = config or Config()
    if env is None:
        env = config.env or (config.preset and presets.load(config.preset).env)
    if env is None:
        raise UsageError("Name an environment, such as --env=CartPole-v1.")
    pool = _adopt(env, config, rank) if isinstance(env, VectorEnv) else _create(env, config, rank)
    try:
        agents = max(len(spec.agents) for spec in pool.specs.values())
        pool.config = checks.fitted(_with_network(pool, config), config, agents)
    except UsageError:
        pool.close()
        raise
    return pool


def open_pool(source: EnvRecipe, config: Config, seeds: np.random.SeedSequence) -> VecEnv:
    """A pool for settings that are resolved already."""
    if config.vectorizer in ("native", "envpool"):
        return _open(source, config, seeds, None, None)
    before = pacing.snapshot(source)
    return _open(source, config, seeds, source.make(), before)


def _create(env: Any, user: Config, rank: int) -> VecEnv:
    source = EnvRecipe.find(env, presets.resolve(user, "default") if user.preset else user)
    before, first = pacing.snapshot(source), source.make()
    config = presets.resolve(user, family_of(first)).replace(env=source.name)
    plain_atari = atari.is_game(source.registered) and not (source.wrappers or source.kwargs)
    if config.vectorizer == "native" and "vectorizer" not in user.given and not plain_atari:
        config = config.replace(vectorizer="auto")
    _require_room(first, config)
    pool = _open(source, config, config.seeds("envs", rank), first, before)
    pool.time_limit = _time_limit(first)
    return pool


def _open(
    source: EnvRecipe,
    config: Config,
    seeds: np.random.SeedSequence,
    first: Any,
    before: bytes | None,
) -> VecEnv:
    """`first` is a copy that has been made already, and `before` the source's earlier snapshot."""
    seed = int(seeds.generate_state(1)[0] >> 2)
    count = min(config.env_workers or max(1, cores() // config.num_workers), config.num_env)

    def pool(vectorizer: Vectorizer, name: str) -> VecEnv:
        return VecEnv(vectorizer, source, config.replace(vectorizer=name), seeds)

    if config.vectorizer in ("native", "envpool"):
        if first is not None:
            first.close()
        return pool(Vector(make_native(source, config, count), config, seed), config.vectorizer)
    specs = discover(first, config, seed)
    if config.vectorizer == "process":
        first.close()
        return pool(Workers(source, specs, config, count, seed), "process")

    is_tensor = hasattr(first.unwrapped, "transition")
    free = config.vectorizer == "auto" and count > 1 and not (config.eager or is_tensor)
    if probed := bool(free and before and pacing.snapshot(source) == before):
        faster = pacing.workers_pay(first, specs, config, count)
        first.close()
        if faster and pacing.snapshot(source) == before:
            with contextlib.suppress(UsageError, EnvError):  # It may work only in this process.
                return pool(Workers(source, specs, config, count, seed, helps=True), "process")
    others = [source.make() for _ in range(1, config.num_env)]
    if probed:  # The steps that were timed must leave no trace in the run.
        discover(first := source.make(), config, seed)
    return pool(_block([first, *others], specs, config), "sync")


def _adopt(env: VectorEnv, user: Config, rank: int) -> VecEnv:
    if user.wrappers or user.env_kwargs:
        raise UsageError("wrappers and env_kwargs cannot be applied to a ready vector environment.")
    inner = env.unwrapped
    copies = inner.envs if isinstance(inner, SyncVectorEnv) else None
    where = f"{type(inner).__module__} {getattr(inner.spec, 'entry_point', '')}"
    family = "atari" if "ale_py" in where else "mujoco" if "mujoco" in where else "default"
    config = presets.resolve(user, family_of(copies[0]) if copies else family)
    config = config.replace(env=PYTHON_OBJECT, num_env=env.num_envs)
    seeds = config.seeds("envs", rank)
    if not copies or type(env) is not SyncVectorEnv:
        return VecEnv(Vector(env, config, 0), None, config, seeds)
    # Stepped one by one, its copies can wait and be replayed, whatever its autoreset mode.
    pool = VecEnv(_block(copies, discover(copies[0], config, 0), config), None, config, seeds)
    pool.time_limit = _time_limit(copies[0])
    return pool


def _with_network(pool: VecEnv, user: Config) -> Config:
    """The pool's settings, with a CNN for images unless the user chose otherwise."""
    config, specs = pool.config, pool.specs.values()
    if "network" not in user.given:
        images = any(is_image(leaf.space) for spec in specs for leaf in spec.observation_leaves)
        return config.replace(network="cnn") if images and config.network == "mlp" else config
    inputs = [space for spec in specs for space in spec.inputs.values()]
    chosen = config.network in ("cnn", "cnn_lstm", "cnn_gru")
    if chosen and not any(picture_axes(space, config) for space in inputs):
        raise UsageError(
            f"--network={config.network} needs a picture or a board to look at, but the "
            f"observation has the shape {inputs[0].shape}. Use --network={config.cell or 'mlp'}."
        )
    return config


def _block(envs: Sequence[Any], specs: dict[str, Spec], config: Config) -> SerialVectorizer:
    frames = {name: TimeStep(spec, len(envs)) for name, spec in specs.items()}
    return SerialVectorizer(dict(enumerate(envs)), frames, config)


def _require_room(env: Any, config: Config) -> None:
    """Refuses a rollout that cannot fit even by a low estimate, before more copies are made."""
    sizes = []
    for space, _ in spaces_of(env):
        parts = leaves(space, "observation", without=MASK)
        size = row_bytes({x.name: (x.space.shape, stored_dtype(x.space)) for x in parts})
        sizes.append(size * config.frame_stack + _ROW_BYTES)
    steps = config.nsteps or max(1, (config.nepisodes or 1) // config.num_env)
    require_memory(sum(sizes) // len(sizes), steps, config.num_env * len(sizes))


def _time_limit(env: Any) -> int | None:
    while isinstance(env, gymnasium.Wrapper) and not isinstance(env, gymnasium.wrappers.TimeLimit):
        env = env.env
    return getattr(env, "_max_episode_steps", None) or getattr(env, "max_episode_steps", None)
