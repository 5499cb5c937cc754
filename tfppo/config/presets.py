"""Presets: the flagfiles in configs/, and how a user's settings are laid over them."""

import secrets
from pathlib import Path

from tfppo.config import flagfile
from tfppo.config.settings import RIVALS, SETTINGS, Config
from tfppo.errors import UsageError, did_you_mean

_PACKAGE = Path(__file__).parents[1]
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.flags"))


def load(name: str) -> Config:
    if name not in names():
        hint = did_you_mean(name, names())
        raise UsageError(f"There is no --preset={name}.{hint} Choose from {', '.join(names())}.")
    return flagfile.read(_FOLDER / f"{name}.flags")


def resolve(config: Config, family: str) -> Config:
    """`config` on top of its preset, with the preset's name and a seed filled in."""
    family = config.env_type or family
    if config.preset:
        name = config.preset
    elif config.alg == "ppo2":
        name = f"ppo2_{family}" if f"ppo2_{family}" in names() else "ppo2"
    else:
        name = family if family in names() else "default"
    seed = secrets.randbelow(2**31) if config.seed is None else config.seed
    preset = load(name)
    if config.given.get("value_network") == "shared":
        preset = preset.replace(critic_lr=None)
    return preset.replace(**config.given | {"preset": name, "seed": seed})


def repeatable(config: Config) -> str:
    """The text of a flagfile that repeats a run of the resolved `config` somewhere else."""
    preset = load(config.preset or "ppo2")
    rivals = {name for pair in RIVALS for name in pair}
    settings = {
        name: text
        for name, text in config.as_text().items()
        if name not in ("log_path", "resume")
        and (text or (getattr(preset, name) and name not in rivals))
    }
    return flagfile.render(settings)


def continued(saved: Config, config: Config) -> Config:
    """The settings of a resumed run: the `saved` ones, with the changes that are allowed."""
    before, after = saved.as_text(), saved.replace(**config.given).as_text()
    changes = {}
    for name, value in config.given.items():
        same = before[name] == after[name] or getattr(saved, name) == value
        if name == "vectorizer" and not same:
            same = {before[name], value} <= {"auto", "sync", "process"}
        elif SETTINGS[name].metadata["free"]:
            same = True
        if value is None and name in ("seed", "preset", "env", "num_timesteps"):
            continue
        if not same:
            raise UsageError(
                f"--{name} cannot change on resuming: the run has {before[name] or 'it unset'}, "
                f"not {after[name] or 'unset'}. "
                "To go on with other settings, start a new run with --load_path."
            )
        if not (name == "memory_budget" and value == saved.memory_budget):
            changes[name] = value
    return saved.replace(**changes)
