"""From whatever names an environment to a `VecEnv`, with the settings that suit it."""

import contextlib
import functools
import math
import numbers
import secrets
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tfppo import resources
from tfppo.config import Config, checks, presets, resolve
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.envs import registry, wrappers
from tfppo.envs import spaces as nest
from tfppo.envs.adapters import atari, kinds, ready_vector
from tfppo.envs.adapters.base import EpisodeSettings
from tfppo.envs.adapters.discovery import InputSettings, discover
from tfppo.envs.adapters.kinds import Env
from tfppo.envs.adapters.ready_vector import GymnasiumVectorizer
from tfppo.envs.recipe import Copies, EnvLike, EnvRecipe, RecipeSettings, SecondCopyError, open_copy
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import TimeStep
from tfppo.envs.vec_env import VecEnv, Vectorizer
from tfppo.envs.vector import auto
from tfppo.envs.vector.native import make_native
from tfppo.envs.vector.process import ProcessVectorizer
from tfppo.envs.vector.serial import SerialVectorizer, require_distinct
from tfppo.errors import EnvError, UsageError, brief

#: What any row takes beside its observation: an action, rewards, values and flags.
_ROW_BYTES = 41
_STEPPED_BY_OTHERS = ("native", "envpool")


def make_envs(env: EnvLike | None, config: Config | None = None, *, rank: int = 0) -> VecEnv:
    """Opens copies of `env`: an id, a `module:NAME`, a factory or a Gymnasium vector environment.

    The result's `config` is `config` laid over the preset for the environment's family.
    """
    user = config or Config()
    user = user.replace(seed=secrets.randbelow(2**31)) if user.seed is None else user
    if env is None:
        env = user.env or (user.preset and presets.load(user.preset).env)
    if not isinstance(env, VectorEnv) and not env:
        raise UsageError("Name an environment, such as `env='CartPole-v1'`.")
    envs = _adopt(env, user, rank) if isinstance(env, VectorEnv) else _create(env, user, rank)
    try:
        agents = max(len(spec.agents) for spec in envs.specs.values())
        envs.config = checks.fitted(_with_network(envs, user), user, agents)
        has_controls = any(spec.actions.size for spec in envs.specs.values())
        if user.distribution != "gaussian" and not has_controls:
            raise UsageError(
                f"`distribution={user.distribution!r}` is for Box actions, and this environment "
                "has none. Drop it."
            )
    except UsageError:
        envs.close()
        raise
    return envs


def preset_for(config: Config) -> str:
    """The name of the preset that applies. That may take a look at one copy of the environment."""
    family = "default"
    if config.env and not (config.preset or config.env_type or config.safe_mode):
        recipe = EnvRecipe.find(config.env, config.select(RecipeSettings))
        with contextlib.closing(recipe.make()) as env:
            family = registry.family_of(env)
    return str(resolve(config, family).preset)


def open_for_evaluation(env: EnvRecipe | VectorEnv, config: Config) -> VecEnv:
    """Copies for an actor alone, with settings that are resolved already and seeds of their own."""
    seeds = config.seeds("evaluation")
    if isinstance(env, VectorEnv):
        _without_normalizers(env, config)
        return _wrap(env, config.replace(num_env=env.num_envs), seeds, actor_only=True)
    copies = _copies(env, config, seeds, actor_only=True)
    first = None if config.vectorizer in _STEPPED_BY_OTHERS else copies.open([0])[0]
    return _open(copies, config, seeds, first, None)


def _create(env: EnvLike, user: Config, rank: int) -> VecEnv:
    recipe = EnvRecipe.find(env, user.select(RecipeSettings))  # type: ignore[arg-type]
    seeds = user.seeds("envs", rank)
    before = auto.snapshot(recipe)
    first = open_copy(recipe, _first_seed(seeds), 0)
    try:
        config = _fitting(user, recipe, first)
        _require_room(first, config)
        checks.require_within_limits(config)
    except UsageError:
        first.close()
        raise
    try:
        return _open(_copies(recipe, config, seeds), config, seeds, first, before)
    except SecondCopyError as error:
        if "num_env" in user.given:
            raise
        warnings.warn(f"{error} This run has one copy.", stacklevel=3)
    config = config.replace(**_one_copy(config, user))
    copies = _copies(recipe, config, seeds)
    return _open(copies, config, seeds, copies.open([0])[0], None)


def _fitting(user: Config, recipe: EnvRecipe, first: Env) -> Config:
    """The resolved settings, less the preset's choices that this environment rules out."""
    config = resolve(user, registry.family_of(first))
    changes = _suited(config, user, kinds.spaces_of(first)[0][0], first) | {"env": recipe.name}
    if recipe.replaces_normalizers:
        changes |= wrappers.replace_normalizers(kinds.layers(first)[1:])
    plain = not (recipe.wrappers or recipe.kwargs.keys() - atari.COMMON_KWARGS or recipe.time_limit)
    plain_atari = plain and registry.is_atari(recipe.registered)
    if config.vectorizer == "native" and "vectorizer" not in user.given:
        changes["vectorizer"] = "native" if plain_atari else "auto"
    if config.single_instance and config.num_env > 1:
        if "num_env" in user.given:
            raise UsageError("`single_instance` allows one copy. Drop it, or set `num_env=1`.")
        changes |= _one_copy(config, user)
    return config.replace(**changes)


def _suited(config: Config, user: Config, space: Space, env: Env | None) -> dict[str, Any]:
    """The changes that fit the inputs and the trace decay to an environment."""

    def is_presets(name: str) -> bool:
        """A preset's flagfile gives its values as the user's own."""
        own = name in user.given
        return not own or getattr(presets.load(str(config.preset)), name) == getattr(config, name)

    keys, changes = nest.keys(space), dict[str, Any]()
    if config.raw_inputs and is_presets("raw_inputs"):  # The user's wrappers may have taken them.
        grids = {key for key, x in (keys or {"observation": space}).items() if not nest.is_image(x)}
        changes["raw_inputs"] = [key for key in config.raw_inputs if key in grids]
    if "drop_inputs" not in user.given and registry.has_one_mission(keys.get("mission"), env):
        changes["drop_inputs"] = ["mission"]
    if config.trace_seconds and "lam" not in user.given:
        dt = None if env is None else getattr(env.unwrapped, "dt", None)
        if isinstance(dt, numbers.Real) and float(dt) > 0:
            changes["lam"] = round(math.exp(-float(dt) / config.trace_seconds), 3)
        elif is_presets("trace_seconds"):
            changes["trace_seconds"] = None
        else:
            raise UsageError("`trace_seconds` needs the environment's attribute dt. Give `lam`.")
    return changes


def _one_copy(config: Config, user: Config) -> dict[str, Any]:
    """The changes for a single copy. A preset's rollout keeps its number of rows."""
    longer = config.nsteps and "nsteps" not in user.given
    steps = {"nsteps": config.num_env * (config.nsteps or 0)} if longer else {}
    return {"num_env": 1, "single_instance": True, **steps}


def _first_seed(seeds: np.random.SeedSequence) -> int:
    return int(seeds.generate_state(1)[0] >> 2)


def _copies(
    recipe: EnvRecipe, config: Config, seeds: np.random.SeedSequence, actor_only: bool = False
) -> Copies:
    inputs = config.select(InputSettings, actor_only=actor_only)
    episodes = config.select(EpisodeSettings)
    return Copies(recipe, config.num_env, _first_seed(seeds), inputs, episodes)


def _open(
    copies: Copies, config: Config, seeds: np.random.SeedSequence, first: Env, before: bytes | None
) -> VecEnv:
    """`first` is a copy that is open already, and `before` the recipe's snapshot from before it."""
    recipe, name = copies.recipe, config.vectorizer
    limit = first is not None and kinds.time_limit_of(first)
    limit = min(filter(None, [limit, config.max_episode_steps]), default=None)
    workers = config.env_workers or max(1, resources.cores() // config.num_workers)
    workers = min(workers, copies.count)

    def made(vectorizer: Vectorizer, name: str) -> VecEnv:
        return VecEnv(vectorizer, recipe, config.replace(vectorizer=name), seeds, limit)

    if name in _STEPPED_BY_OTHERS:
        if first is not None:
            first.close()
        native = make_native(recipe, name, copies.count, workers)
        return made(GymnasiumVectorizer(native, copies.inputs, copies.episodes, copies.seed), name)

    with contextlib.ExitStack() as closing_first:
        closing_first.callback(first.close)
        specs = copies.discover(first)
        free = name == "auto" and not (config.eager or kinds.is_tensor(first.unwrapped))
        probed = bool(free and workers > 1 and before and auto.snapshot(recipe) == before)
        if name != "process" and not probed:
            envs = {0: first} | copies.open(range(1, copies.count), beside_another=True)
            closing_first.pop_all()
            return made(_serial(envs, specs, copies.episodes), "sync")
        classes, asked = list(map(type, kinds.layers(first))), bool(config.env_workers)
        faster = probed and auto.workers_pay(first, specs, copies, workers, asked)

    spread = functools.partial(ProcessVectorizer, copies, specs, classes, workers)
    if name == "process":
        return made(spread(config.env_timeout, helps=False), name)
    if faster and auto.snapshot(recipe) == before:
        with contextlib.suppress(UsageError, EnvError):  # It may work only in this process.
            return made(spread(config.env_timeout, helps=True), "process")
    envs = copies.open([*range(1, copies.count), 0])  # The steps that were timed leave no trace.
    copies.discover(envs[0])
    return made(_serial(dict(sorted(envs.items())), specs, copies.episodes), "sync")


def _serial(
    envs: Mapping[int, Env], specs: Mapping[str, Spec], settings: EpisodeSettings
) -> SerialVectorizer:
    time_steps = {name: TimeStep(spec, len(envs)) for name, spec in specs.items()}
    return SerialVectorizer(envs, time_steps, settings)


def _adopt(env: VectorEnv, user: Config, rank: int) -> VecEnv:
    if user.wrappers or user.env_kwargs or user.eval_env_kwargs:
        raise UsageError(
            "`wrappers`, `env_kwargs` and `eval_env_kwargs` cannot be applied to a ready vector "
            "environment. Pass an id or a factory."
        )
    inner = env.unwrapped
    first = inner.envs[0] if isinstance(inner, SyncVectorEnv) else None
    config = resolve(user, registry.family_of(env))
    changes = _suited(config, user, env.single_observation_space, first)
    changes |= _without_normalizers(env, config)
    config = config.replace(env=PYTHON_OBJECT, num_env=env.num_envs, **changes)
    checks.require_within_limits(config)
    return _wrap(env, config, config.seeds("envs", rank))


def _without_normalizers(env: VectorEnv, config: Config) -> dict[str, bool]:
    replaces = config.select(RecipeSettings).replace_normalizers
    return ready_vector.replace_normalizers(env) if replaces else {}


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


def _with_network(envs: VecEnv, user: Config) -> Config:
    """The settings, with a CNN for images and none without, unless the user chose the network."""
    config, specs = envs.config, envs.specs.values()
    inputs = [space for spec in specs for space in spec.inputs.values()]
    stacked = config.frame_stack > 1
    blind = config.convolves and not any(
        nest.picture_axes(space, stacked, True, config.image_layout) for space in inputs
    )
    if "network" not in user.given:
        images = any(nest.is_image(x.space) for spec in specs for x in spec.observation_leaves)
        if images and config.network in ("mlp", "lstm", "gru"):
            return config.replace(network=f"cnn_{config.network}".removesuffix("_mlp"))
        return config.replace(network=config.network[4:] or "mlp") if blind else config
    if blind:
        raise UsageError(
            f"`network={config.network!r}` needs a picture or a board to look at, but the "
            f"observation has the shape {brief(inputs[0].shape)}. Use "
            f"`network={config.cell or 'mlp'!r}`."
        )
    return config


def _require_room(env: Env, config: Config) -> None:
    """Refuses a rollout that cannot fit even by a low estimate, before more copies are made."""
    sizes = []
    for space, _ in kinds.spaces_of(env):
        leaves = nest.leaves(nest.without(space, config.drop_inputs), "observation", nest.MASK)
        layout = {leaf.name: (leaf.shape, nest.stored_dtype(leaf.space)) for leaf in leaves}
        sizes.append(resources.row_bytes(layout) * config.frame_stack + _ROW_BYTES)
    steps = config.nsteps or max(1, (config.nepisodes or 1) // config.num_env)
    resources.require_rollout_memory(sum(sizes) // len(sizes), steps, config.num_env * len(sizes))
