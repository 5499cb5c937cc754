"""Presets: the flagfiles in configs/, and how a user's settings are laid over them."""

import functools
import secrets
from pathlib import Path

from tfppo.config import flagfile
from tfppo.config.settings import SETTINGS, Config
from tfppo.errors import UsageError, did_you_mean

_PACKAGE = Path(__file__).parents[1]
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.flags"))


@functools.cache
def load(name: str) -> Config:
    if name not in names():
        hint = did_you_mean(name, names())
        raise UsageError(f"There is no `preset={name}`.{hint} Choose from {', '.join(names())}.")
    return flagfile.read(_FOLDER / f"{name}.flags")


def resolve(config: Config, family: str) -> Config:
    """`config` on top of its preset, with a seed. In the result, every setting is given."""
    family = config.env_type or family
    if config.preset:
        name = config.preset
    elif config.alg == "ppo2":
        name = f"ppo2_{family}" if f"ppo2_{family}" in names() else "ppo2"
    elif family in ("mappo", "turn_based") and config.opponent:
        name = "opponent"
    else:
        name = family if family in names() else "default"
    seed = secrets.randbelow(2**31) if config.seed is None else config.seed
    preset = load(name)
    settings = config.given | {"preset": name, "seed": seed}
    resolved = _giving_way(preset, config).replace(**settings)
    return Config(**{name: getattr(resolved, name) for name in SETTINGS})


def _giving_way(preset: Config, config: Config) -> Config:
    """The preset, as the user's other choices bend it."""
    if config.given.get("value_network") == "shared":
        preset = preset.replace(critic_lr=None)
    if "lr" in config.given:
        preset = preset.replace(adaptive_kl=None)
    if "lam" in config.given:
        preset = preset.replace(advantage="gae")
    is_raw = config.given.get("normalize_rewards") is False
    if preset.novelty_steps and (is_raw or "novelty_bonus" in config.given):
        preset = preset.replace(novelty_bonus=0, novelty_steps=None)
    if config.alg == "ppo2" and "keep_checkpoints" not in config.given:
        preset = preset.replace(keep_periodic=True)
    if "memory_cell" in config.given and preset.cell:
        preset = preset.replace(network="cnn" if preset.convolves else "mlp")
    return preset
