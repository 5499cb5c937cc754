"""From whatever names an environment to a `VecEnv`, with the settings that suit it."""

import contextlib
import functools
import math
import secrets
import warnings
from collections.abc import Mapping

import numpy as np
from gymnasium import Space
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tfppo import resources
from tfppo.config import Config, checks, presets
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.envs import spaces as nest
from tfppo.envs.adapters import atari, kinds
from tfppo.envs.adapters.base import EpisodeSettings
from tfppo.envs.adapters.discovery import InputSettings, discover, foresee
from tfppo.envs.adapters.kinds import Env
from tfppo.envs.adapters.ready_vector import GymnasiumVectorizer
from tfppo.envs.adapters.suites import family_by_actions, family_of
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
    """Copies of `env`: an id, a `module:NAME`, a factory or a Gymnasium vector environment.

    The result's `config` is `config` laid over the preset for the environment's family.
    """
    user = config or Config()
    user = user.replace(seed=secrets.randbelow(2**31)) if user.seed is None else user
    if env is None:
        env = user.env or (user.preset and presets.load(user.preset).env)
    if not isinstance(env, VectorEnv) and not env:
        raise UsageError("Name an environment, such as --env=CartPole-v1.")
    envs = _adopt(env, user, rank) if isinstance(env, VectorEnv) else _create(env, user, rank)
    try:
        agents = max(len(spec.agents) for spec in envs.specs.values())
        envs.config = checks.fitted(_with_network(envs, user), user, agents)
        has_controls = any(spec.actions.size for spec in envs.specs.values())
        if user.distribution != "gaussian" and not has_controls:
            raise UsageError(
                f"--distribution={user.distribution} is for Box actions, and this environment has "
                "none. Drop it."
            )
    except UsageError:
        envs.close()
        raise
    return envs


def preset_for(config: Config) -> str:
    """The name of the preset that applies. That may take a look at one copy of the environment."""
    family = "default"
    if config.env and not (config.preset or config.env_type or config.safe_mode):
        with contextlib.closing(
            EnvRecipe.find(config.env, config.select(RecipeSettings)).make()
        ) as env:
            family = family_of(env)
    return str(presets.resolve(config, family).preset)


def open_for_evaluation(env: EnvRecipe | VectorEnv, config: Config) -> VecEnv:
    """Copies for an actor alone, with settings that are resolved already and seeds of their own."""
    seeds = config.seeds("evaluation")
    if isinstance(env, VectorEnv):
        return _wrap(env, config.replace(num_env=env.num_envs), seeds, actor_only=True)
    copies = _copies(env, config, seeds, actor_only=True)
    first = None if config.vectorizer in _STEPPED_BY_OTHERS else copies.open([0])[0]
    return _open(copies, config, seeds, first, None)


def _create(env: EnvLike, user: Config, rank: int) -> VecEnv:
    known = presets.resolve(user, "default") if user.preset else user
    recipe = EnvRecipe.find(env, known.select(RecipeSettings))  # type: ignore[arg-type]
    seeds, before = user.seeds("envs", rank), auto.snapshot(recipe)
    first = open_copy(recipe, _first_seed(seeds), 0)
    try:
        config = _fitting(presets.resolve(user, family_of(first)), user, recipe, first)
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
    config = _on_one_copy(config, user)
    copies = _copies(recipe, config, seeds)
    return _open(copies, config, seeds, copies.open([0])[0], None)


def _fitting(config: Config, user: Config, recipe: EnvRecipe, first: Env) -> Config:
    """The resolved settings, less the preset's choices that this environment rules out."""
    config = config.replace(**_present_inputs(config, user, kinds.spaces_of(first)[0][0]))
    config = _with_trace_decay(config, user, first).replace(env=recipe.name)
    plain = not (recipe.wrappers or recipe.kwargs.keys() - atari.COMMON_KWARGS or recipe.time_limit)
    plain_atari = plain and atari.is_game(recipe.registered)
    if config.vectorizer == "native" and "vectorizer" not in user.given and not plain_atari:
        config = config.replace(vectorizer="auto")
    if config.single_instance and config.num_env > 1:
        if "num_env" in user.given:
            raise UsageError("--single_instance allows one copy. Drop it, or set --num_env=1.")
        return _on_one_copy(config, user)
    return config


def _with_trace_decay(config: Config, user: Config, env: Env | None) -> Config:
    if not config.trace_seconds or "lam" in user.given:
        return config
    if dt := kinds.seconds_per_step(env):
        return config.replace(lam=round(math.exp(-dt / config.trace_seconds), 3))
    if "trace_seconds" in user.given:
        raise UsageError("--trace_seconds needs an environment with the attribute dt. Give --lam.")
    return config.replace(trace_seconds=None)


def _present_inputs(config: Config, user: Config, space: Space) -> dict[str, list[str]]:
    """The preset's `drop_inputs` and `raw_inputs`, as far as the user's wrappers have left them."""
    keys = nest.keys(space)
    grids = {
        key for key, part in (keys or {"observation": space}).items() if not nest.is_image(part)
    }
    present = {
        "drop_inputs": [key for key in config.drop_inputs if key in keys],
        "raw_inputs": [key for key in config.raw_inputs if key in grids],
    }
    return {name: value for name, value in present.items() if name not in user.given}


def _on_one_copy(config: Config, user: Config) -> Config:
    """A preset's rollout keeps its number of rows."""
    longer = config.nsteps and "nsteps" not in user.given
    steps = {"nsteps": config.num_env * (config.nsteps or 0)} if longer else {}
    return config.replace(num_env=1, single_instance=True, **steps)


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
        # Resetting a tensor environment would start TensorFlow before its threads are chosen.
        foreseen = None if name == "process" else foresee(first, copies.inputs)
        specs = foreseen or copies.discover(first)
        free = (
            name == "auto"
            and workers > 1
            and not (config.eager or kinds.is_tensor(first.unwrapped))
        )
        probed = bool(free and before and auto.snapshot(recipe) == before)
        if name != "process" and not probed:
            envs = {0: first} | copies.open(range(1, copies.count), beside_another=True)
            closing_first.pop_all()
            serial = made(_serial(envs, specs, copies.episodes), "sync")
            serial.discover_later = functools.partial(copies.discover, first) if foreseen else None
            return serial
        faster = probed and auto.workers_pay(
            first, specs, copies, workers, bool(config.env_workers)
        )

    if name == "process":
        return made(ProcessVectorizer(copies, specs, workers, config.env_timeout, False), name)
    if faster and auto.snapshot(recipe) == before:
        with contextlib.suppress(UsageError, EnvError):  # It may work only in this process.
            vectorizer = ProcessVectorizer(copies, specs, workers, config.env_timeout, True)
            return made(vectorizer, "process")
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
            "wrappers, env_kwargs and eval_env_kwargs cannot be applied to a ready vector "
            "environment. Pass an id or a factory."
        )
    inner = env.unwrapped
    where = f"{type(inner).__module__} {getattr(inner.spec, 'entry_point', '')}"
    plain = family_by_actions(env.single_action_space)
    family = "atari" if "ale_py" in where else "mujoco" if "mujoco" in where else plain
    first = inner.envs[0] if isinstance(inner, SyncVectorEnv) else None
    family = family if first is None else family_of(first)
    config = presets.resolve(user, family).replace(env=PYTHON_OBJECT, num_env=env.num_envs)
    config = _with_trace_decay(config, user, first)
    config = config.replace(**_present_inputs(config, user, env.single_observation_space))
    checks.require_within_limits(config)
    return _wrap(env, config, config.seeds("envs", rank))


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
            f"--max_episode_steps cannot end episodes inside a {type(env).__name__}. Wrap its "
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
            f"--network={config.network} needs a picture or a board to look at, but the "
            f"observation has the shape {brief(inputs[0].shape)}. Use "
            f"--network={config.cell or 'mlp'}."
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
