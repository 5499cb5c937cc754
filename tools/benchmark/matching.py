"""From a resolved `Config` to a `Recipe`, with a word on all that SB3 would do differently."""

import dataclasses
from collections.abc import Iterator

from tfppo.config import Config
from tfppo.config.schedule import Schedule
from tfppo.config.settings import SETTINGS
from tfppo.errors import UsageError
from tools.benchmark.recipe import Recipe

_FOLLOWED = [field.name for field in dataclasses.fields(Recipe)]
_NETWORKS = ("mlp", "cnn", "lstm", "cnn_lstm")

# These change how a run is computed or recorded, and not what it learns.
_IMMATERIAL = {
    *(name for name, setting in SETTINGS.items() if setting.resumable),
    *("preset", "alg", "env_type", "reseed_episodes", "info_keys"),
} - {
    "stop_at_return",
    "train_experts",
    "num_workers",
    "rank_weight",
    "losses",
    "callbacks",
    "opponent",
}


def to_recipe(config: Config) -> Recipe:
    if config.network not in _NETWORKS:
        raise UsageError(f"SB3 has no --network={config.network}. It has {', '.join(_NETWORKS)}.")
    if config.nsteps is None:
        raise UsageError("SB3 cannot collect whole episodes. Give --nsteps in their place.")
    values = {name: getattr(config, name) for name in _FOLLOWED}
    tables = {name: value.values for name, value in values.items() if isinstance(value, Schedule)}
    return Recipe(**values | tables)


def as_followed(config: Config) -> Config:
    """`config` as SB3 runs it: without what SB3 lacks."""
    lacking = [*_unmatched(config), "microbatch_size", "memory_budget"]
    return config.replace(**{name: getattr(Config(), name) for name in lacking})


def differences(config: Config) -> Iterator[str]:
    for name in _unmatched(config):
        yield f"SB3 has no match for --{name}={config.as_text()[name]}, and runs without it."
    if config.clip_value:
        yield "SB3 uses the clipped value loss alone, where tfppo takes the larger of the two."
    if config.normalize_observations or config.normalize_rewards:
        yield "SB3's normalisers change at every step, where tfppo's are frozen during a rollout."
    if config.target_kl:
        yield "SB3 holds --target_kl against another estimate of the divergence."


def _unmatched(config: Config) -> list[str]:
    others = SETTINGS.keys() - _FOLLOWED - _IMMATERIAL
    return sorted(name for name in others if getattr(config, name) != getattr(Config(), name))
