"""Resolves a run's settings: the user's, over the preset, fitted to the environment."""

import math
import numbers
import warnings
from collections.abc import Callable
from typing import Any

from gymnasium import Space
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tfppo import resources
from tfppo.config import Config, checks, presets
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.envs import registry, wrappers
from tfppo.envs import spaces as nest
from tfppo.envs.adapters import atari, kinds, ready_vector
from tfppo.envs.adapters.kinds import Env
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError, brief

Specs = dict[str, Spec]
Changes = dict[str, Any]
#: What any row takes beside its observation: an action, rewards, values and flags.
_ROW_BYTES = 41


def resolve(
    user: Config, env: Env, recipe: EnvRecipe | None, discover: Callable[[Config], Specs]
) -> tuple[Config, Specs]:
    """Every setting of a run in `env`, and the specs that `discover` finds under them.

    `env` is a copy that `recipe` made, or else a ready vector environment. A preset's choice gives
    way to what the environment allows, and the `user`'s is refused.
    """
    config = presets.resolve(user, registry.family_of(env, user))
    changes = _for_copies(config, user, env, recipe) if recipe else _for_vector(config, user, env)
    config = config.replace(**changes)
    is_one_block = config.vectorizer in ("native", "envpool") or not recipe
    is_one_block = is_one_block or kinds.is_tensor(env.unwrapped)
    if config.practice_steps and (is_one_block or config.nepisodes or config.constraints):
        if not _is_presets("practice_steps", config, user):
            raise UsageError(
                "`practice_steps` cannot cut episodes inside a vector or tensor environment, and "
                "`nepisodes` and `constraints` need whole ones. Drop it."
            )
        config = config.replace(practice_steps=0)
    if config.env_restarts and is_one_block:
        raise UsageError(
            "`env_restarts` cannot replace a copy inside a vector or tensor environment. Drop it, "
            "or pass an id or a factory with `vectorizer='auto'`."
        )
    if recipe:
        _require_room(env, config)
    checks.require_within_limits(config)
    specs = discover(config)
    if user.distribution != "gaussian" and not any(x.actions.size for x in specs.values()):
        raise UsageError(
            f"`distribution={user.distribution!r}` is for Box actions, and this environment has "
            "none. Drop it."
        )
    config = config.replace(network=_network(config, user, specs))
    return checks.fitted(config, user, max(len(x.agents) for x in specs.values())), specs


def _for_copies(config: Config, user: Config, env: Env, recipe: EnvRecipe) -> Changes:
    changes = _for_task(config, user, kinds.spaces_of(env)[0][0], env) | {"env": recipe.name}
    if recipe.replaces_normalizers:
        changes |= wrappers.replace_normalizers(kinds.layers(env)[1:])
    if config.vectorizer == "native" and "vectorizer" not in user.given:
        altered = recipe.wrappers or recipe.kwargs.keys() - atari.COMMON_KWARGS or recipe.time_limit
        if altered or config.env_restarts or not registry.is_atari(recipe.registered):
            changes["vectorizer"] = "auto"
    if kinds.is_tensor(env.unwrapped) and "critic_inputs" not in user.given:
        seen = nest.keys(nest.without(env.observation_space, config.drop_inputs))
        changes["critic_inputs"] = [key for key in env.unwrapped.critic_inputs if key in seen]
    # MO-Gymnasium's, unless a wrapper may have made a number of it.
    shape = getattr(getattr(env.unwrapped, "reward_space", None), "shape", None)
    if shape and not (config.reward_weights or wrappers.may_change_rewards(kinds.layers(env)[1:])):
        changes["reward_weights"] = [1] * shape[0]
        warnings.warn("The objectives count equally. `reward_weights` changes that.", stacklevel=2)
    if config.single_instance and config.num_env > 1:
        if "num_env" in user.given:
            raise UsageError("`single_instance` allows one copy. Drop it, or set `num_env=1`.")
        changes["num_env"] = 1
        if config.nsteps and "nsteps" not in user.given:  # The rollout keeps its number of rows.
            changes["nsteps"] = config.num_env * config.nsteps
    return changes


def _for_vector(config: Config, user: Config, env: VectorEnv) -> Changes:
    first = env.unwrapped.envs[0] if isinstance(env.unwrapped, SyncVectorEnv) else None
    changes = _for_task(config, user, env.single_observation_space, first)
    if config.replace_normalizers:
        changes |= ready_vector.replace_normalizers(env)
    return changes | {"env": PYTHON_OBJECT, "num_env": env.num_envs}


def _for_task(config: Config, user: Config, space: Space, env: Env | None) -> Changes:
    """Fits the inputs and the trace decay to an observation `space`, and to `env` if it is seen."""
    keys, changes = nest.keys(space), Changes()
    if config.raw_inputs and _is_presets("raw_inputs", config, user):
        # The user's wrappers may have taken them.
        grids = {key for key, x in (keys or {"observation": space}).items() if not nest.is_image(x)}
        changes["raw_inputs"] = [key for key in config.raw_inputs if key in grids]
    if "drop_inputs" not in user.given and registry.has_one_mission(keys.get("mission"), env):
        changes["drop_inputs"] = ["mission"]
    if config.trace_seconds and "lam" not in user.given:
        dt = None if env is None else getattr(env.unwrapped, "dt", None)
        if isinstance(dt, numbers.Real) and float(dt) > 0:
            changes["lam"] = round(math.exp(-float(dt) / config.trace_seconds), 3)
        elif _is_presets("trace_seconds", config, user):
            changes["trace_seconds"] = None
        else:
            raise UsageError("`trace_seconds` needs the environment's attribute dt. Give `lam`.")
    return changes


def _is_presets(name: str, config: Config, user: Config) -> bool:
    """A preset's flagfile gives its values as the user's own."""
    own = name in user.given
    return not own or getattr(presets.load(str(config.preset)), name) == getattr(config, name)


def _network(config: Config, user: Config, specs: Specs) -> str:
    """The network that suits sets, graphs or images, unless the user chose one."""
    inputs = [space for spec in specs.values() for space in spec.inputs.values()]
    blind = config.convolves and not any(
        nest.picture_axes(x, config.frame_stack > 1, True, config.image_layout) for x in inputs
    )
    sets = [x for spec in specs.values() for x in spec.sets.values()]
    suited = "graph" if any(x.links for x in sets) else "set" if sets else None
    if "network" not in user.given:
        if suited and config.network == "mlp":
            return suited
        seen = (leaf.space for spec in specs.values() for leaf in spec.observation_leaves)
        if config.network in ("mlp", "lstm", "gru") and any(map(nest.is_image, seen)):
            return f"cnn_{config.network}".removesuffix("_mlp")
        return (config.network[4:] or "mlp") if blind else config.network
    if config.network in ("set", "graph") and suited not in (config.network, "graph"):
        needs = "a Graph" if config.network == "graph" else "a Sequence, a Graph or `point_at`"
        raise UsageError(f"`network={config.network!r}` needs {needs}. Drop it.")
    if config.network == "mlp" and any(x.set_of.keys() & x.actor_inputs for x in specs.values()):
        raise UsageError(f"`network='mlp'` cannot read {sets[0].name}. Use `network={suited!r}`.")
    if blind:
        raise UsageError(
            f"`network={config.network!r}` needs a picture or a board to look at, but the "
            f"observation has the shape {brief(inputs[0].shape)}. Use "
            f"`network={config.cell or 'mlp'!r}`."
        )
    return config.network


def _require_room(env: Env, config: Config) -> None:
    """Refuses a rollout that cannot fit even by a low estimate, before more copies are made."""
    sizes = []
    for space, _ in kinds.spaces_of(env):
        leaves = nest.leaves(nest.without(space, config.drop_inputs), "observation", nest.MASK)
        layout = {leaf.name: (leaf.shape, nest.stored_dtype(leaf.space)) for leaf in leaves}
        sizes.append(resources.row_bytes(layout) * config.frame_stack + _ROW_BYTES)
    steps = config.nsteps or max(1, (config.nepisodes or 1) // config.num_env)
    resources.require_rollout_memory(sum(sizes) // len(sizes), steps, config.num_env * len(sizes))
