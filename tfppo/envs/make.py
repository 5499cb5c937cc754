"""From whatever names an environment to a `VecEnv`."""

import contextlib
import secrets
import warnings
from collections.abc import Mapping

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tfppo import resources
from tfppo.config import Config, presets
from tfppo.config.imports import UNITY
from tfppo.envs import instance, registry
from tfppo.envs.adapters import kinds, ready_vector
from tfppo.envs.adapters.base import EpisodeSettings
from tfppo.envs.adapters.discovery import InputSettings, discover
from tfppo.envs.adapters.kinds import Env
from tfppo.envs.adapters.ready_vector import GymnasiumVectorizer
from tfppo.envs.recipe import Copies, EnvLike, EnvRecipe, RecipeSettings, SecondCopyError, open_copy
from tfppo.envs.resolution import Specs, resolve
from tfppo.envs.time_step import TimeStep
from tfppo.envs.vec_env import VecEnv
from tfppo.envs.vector import auto
from tfppo.envs.vector.native import make_native
from tfppo.envs.vector.on_ray import Actors
from tfppo.envs.vector.pool import WorkerPool
from tfppo.envs.vector.process import Processes
from tfppo.envs.vector.serial import SerialVectorizer, require_distinct
from tfppo.envs.vectorizer import Vectorizer
from tfppo.errors import EnvError, UsageError

_STEPPED_BY_OTHERS = ("native", "envpool")


def make_envs(env: EnvLike | None, config: Config | None = None, *, rank: int = 0) -> VecEnv:
    """Opens copies of `env`: an id, a `module:NAME`, a factory, an instance or a vector of them.

    The result's `config` is `config` laid over the preset for the environment's family.
    """
    user = config or Config()
    user = user.replace(seed=secrets.randbelow(2**31)) if user.seed is None else user
    if env is None:
        env = user.env or (user.preset and presets.load(user.preset).env)
    if env is None or env == "":
        raise UsageError("Name an environment, such as `env='CartPole-v1'`.")
    if isinstance(env, VectorEnv):
        return _adopt(env, user, rank)
    recipe = EnvRecipe.find(env, user.select(RecipeSettings))
    if recipe.name.startswith(UNITY):
        from tfppo.envs.unity.builds import open_builds

        return open_builds(recipe, user, rank)
    if recipe.instance is None:
        return _create(recipe, user, rank)
    env, seeds = recipe.make(), user.seeds("envs", rank)
    config, specs = resolve(
        instance.one_copy(user), env, recipe, lambda x: _copies(recipe, x, seeds).discover(env)
    )
    return _borrow(env, recipe, specs, config, seeds)


def preset_for(config: Config) -> str:
    """The name of the preset that applies. That may take a look at one copy of the environment."""
    family = "default"
    if config.env and not (config.preset or config.env_type or config.safe_mode):
        recipe = EnvRecipe.find(config.env, config.select(RecipeSettings))
        with contextlib.closing(recipe.make()) as env:
            family = registry.family_of(env, config)
    return str(presets.resolve(config, family).preset)


def open_for_evaluation(env: EnvRecipe | VectorEnv, config: Config) -> VecEnv:
    """Copies for an actor alone, with settings that are resolved already and seeds of their own."""
    seeds = config.seeds("evaluation")
    if isinstance(env, VectorEnv):
        if config.replace_normalizers:
            ready_vector.replace_normalizers(env)
        return _wrap(env, config.replace(num_env=env.num_envs), seeds, actor_only=True)
    if env.name.startswith(UNITY):
        from tfppo.envs.unity.builds import open_builds

        return open_builds(env, config, actor_only=True)
    copies = _copies(env, config, seeds, actor_only=True)
    if env.instance is not None:
        own = env.make()
        return _borrow(own, env, copies.discover(own), config.replace(num_env=1), seeds)
    before = auto.snapshot(env) if config.vectorizer == "auto" else None
    first = None if config.vectorizer in _STEPPED_BY_OTHERS else copies.open([0])[0]
    return _open(copies, config, seeds, first, before)


def _create(recipe: EnvRecipe, user: Config, rank: int) -> VecEnv:
    seeds, before = user.seeds("envs", rank), auto.snapshot(recipe)
    first = open_copy(recipe, _first_seed(seeds), 0)
    try:
        config, specs = resolve(
            user, first, recipe, lambda config: _copies(recipe, config, seeds).discover(first)
        )
    except BaseException:
        first.close()
        raise
    try:
        return _open(_copies(recipe, config, seeds), config, seeds, first, before, specs)
    except SecondCopyError as error:
        if "num_env" in user.given or user.single_instance:
            raise
        warnings.warn(f"{error} This run has one copy.", stacklevel=3)
    return _create(recipe, user.replace(single_instance=True), rank)


def _first_seed(seeds: np.random.SeedSequence) -> int:
    return int(seeds.generate_state(1)[0] >> 2)


def _copies(
    recipe: EnvRecipe, config: Config, seeds: np.random.SeedSequence, actor_only: bool = False
) -> Copies:
    inputs = config.select(InputSettings, actor_only=actor_only)
    episodes = config.select(EpisodeSettings)
    return Copies(recipe, config.num_env, _first_seed(seeds), inputs, episodes)


def _open(
    copies: Copies,
    config: Config,
    seeds: np.random.SeedSequence,
    first: Env,
    before: bytes | None = None,
    specs: Specs | None = None,
) -> VecEnv:
    """`first` is a copy that is open already, and `before` the recipe's snapshot from before it."""
    recipe, name = copies.recipe, config.vectorizer
    limit = first is not None and kinds.time_limit_of(first)
    limit = min(filter(None, [limit, config.max_episode_steps]), default=None)
    cores = max(1, resources.cores() // config.num_workers)
    per_core = min(config.env_workers or cores, copies.count)
    per_copy = min(config.env_workers or max(cores, auto.MOST_WORKERS), copies.count)

    def made(vectorizer: Vectorizer, name: str, **chosen: int) -> VecEnv:
        return VecEnv(vectorizer, recipe, config.replace(vectorizer=name, **chosen), seeds, limit)

    if name in _STEPPED_BY_OTHERS:
        if first is not None:
            first.close()
        native = make_native(recipe, name, copies.count, per_core)
        return made(GymnasiumVectorizer(native, copies.inputs, copies.episodes, copies.seed), name)

    with contextlib.ExitStack() as closing_first:
        closing_first.callback(first.close)
        specs = specs or copies.discover(first)
        free = name == "auto" and not (config.eager or kinds.is_tensor(first.unwrapped))
        movable = free and before and auto.snapshot(recipe) == before
        if name in ("auto", "sync") and not (movable and (per_copy > 1 or config.env_restarts)):
            envs = {0: first} | copies.open(range(1, copies.count), beside_another=True)
            closing_first.pop_all()
            return made(_in_process(envs, specs, copies, config), "sync")
        classes = list(map(type, kinds.layers(first)))
        # One that may crash or hang takes no step in this process.
        probed = name == "auto" and not config.env_restarts
        times = auto.step_times(first, specs, copies) if probed else None

    def in_processes(count: int, helps: bool = False) -> WorkerPool:
        transport = Processes(cores - count + helps, apart=bool(config.env_restarts))
        return WorkerPool(copies, specs, classes, count, config.env_timeout, transport, helps)

    if name == "ray":
        actors = Actors()
        count = min(config.env_workers or max(actors.cores, auto.MOST_WORKERS), copies.count)
        return made(WorkerPool(copies, specs, classes, count, config.env_timeout, actors), name)
    if name == "process":
        return made(in_processes(per_copy if config.env_restarts else per_core), name)
    if auto.snapshot(recipe) == before:
        with contextlib.suppress(UsageError, EnvError):  # It may work only in this process.
            if times is None or auto.is_uneven(times):
                return made(in_processes(per_copy), "process", env_workers=per_copy)
            if auto.workers_pay(times, copies.count, per_core, bool(config.env_workers)):
                return made(in_processes(per_core, helps=True), "process")
    envs = copies.open_as_first([*range(1, copies.count), 0])  # The timed steps leave no trace.
    return made(_in_process(dict(sorted(envs.items())), specs, copies, config), "sync")


def _in_process(
    envs: Mapping[int, Env], specs: Specs, copies: Copies, config: Config
) -> SerialVectorizer:
    if config.env_restarts and config.vectorizer == "auto" and not config.eager:
        warnings.warn(
            "The copies stay in this process, so `env_restarts` covers errors but no crash or "
            "hang. `vectorizer='process'` moves them anyway, or says why it cannot.",
            stacklevel=2,
        )
    return _serial(envs, specs, copies.episodes, copies)


def _serial(
    envs: Mapping[int, Env], specs: Specs, settings: EpisodeSettings, copies: Copies | None = None
) -> SerialVectorizer:
    time_steps = {name: TimeStep(spec, len(envs)) for name, spec in specs.items()}
    return SerialVectorizer(envs, time_steps, settings, copies)


def _borrow(
    env: Env, recipe: EnvRecipe, specs: Specs, config: Config, seeds: np.random.SeedSequence
) -> VecEnv:
    limit = min(filter(None, [kinds.time_limit_of(env), config.max_episode_steps]), default=None)
    vectorizer = _serial({0: env}, specs, config.select(EpisodeSettings))
    return instance.InstanceVecEnv(vectorizer, recipe, config, seeds, limit)


def _adopt(env: VectorEnv, user: Config, rank: int) -> VecEnv:
    if user.wrappers or user.env_kwargs or user.eval_env_kwargs:
        raise UsageError(
            "`wrappers`, `env_kwargs` and `eval_env_kwargs` cannot be applied to a ready vector "
            "environment. Pass an id or a factory."
        )
    seeds = user.seeds("envs", rank)
    config, _ = resolve(user, env, None, lambda config: _wrap(env, config, seeds).specs)
    return _wrap(env, config, seeds)


def _wrap(
    env: VectorEnv, config: Config, seeds: np.random.SeedSequence, actor_only: bool = False
) -> VecEnv:
    inputs = config.select(InputSettings, actor_only=actor_only)
    episodes = config.select(EpisodeSettings)
    if type(env) is SyncVectorEnv:
        # Stepped one by one, its copies can wait and be replayed, whatever its autoreset mode.
        specs, limit = discover(env.envs[0], inputs, 0), kinds.time_limit_of(env.envs[0])
        vectorizer = _serial(dict(enumerate(env.envs)), specs, episodes)
        return VecEnv(vectorizer, None, config, seeds, config.max_episode_steps or limit)
    if config.max_episode_steps:
        raise UsageError(
            f"`max_episode_steps` cannot end episodes inside a {type(env).__name__}. Wrap its "
            "copies in gymnasium.wrappers.TimeLimit, or pass an id or a factory."
        )
    if isinstance(env.unwrapped, SyncVectorEnv):
        require_distinct(env.unwrapped.envs)
    return VecEnv(GymnasiumVectorizer(env, inputs, episodes, 0), None, config, seeds)
