"""The settings of a stored run: recording them, reading them back, and going on from them."""

from collections.abc import Mapping
from typing import Any

from tfppo.config import arguments
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.config.schedule import Schedule
from tfppo.config.settings import REMEMBERED, RIVALS, SETTINGS, Config
from tfppo.errors import UsageError, brief
from tfppo.storage import migrate

#: No file says how far it is trusted, or where compiled programs come from.
_NEVER_STORED = ("safe_mode", "compile_cache")
#: These give the same run, however they step the copies.
_EQUIVALENT_VECTORIZERS = {"auto", "sync", "process", "ray"}


def completed(stored: Mapping[str, Any]) -> Config:
    """A run's settings. Those that it does not mention get the value that it behaved by.

    All of them count as given, so today's presets add nothing.
    """
    stored = migrate.earlier_settings({k: x for k, x in stored.items() if k not in _NEVER_STORED})
    rivals = {name for pair in RIVALS for name in pair}
    missing = {
        name: about.default
        for name, about in SETTINGS.items()
        if name not in stored and name not in rivals and not (about.per_launch or about.local)
    }
    return Config(**missing, **stored)


def is_record(settings: Mapping[str, object]) -> bool:
    """Whether a flagfile's settings are a run's config.flags, which lists all that were set."""
    return "preset" in settings and "seed" in settings and len(settings) >= 45


def recorded(config: Config) -> dict[str, str]:
    """What config.flags holds: all that repeats a run of the resolved `config` somewhere else."""
    defaults, rivals = Config().as_text(), {name for pair in RIVALS for name in pair}
    return {
        name: text
        for name, text in config.as_text().items()
        if not SETTINGS[name].per_launch and (text or (defaults[name] and name not in rivals))
    }


def continued(saved: Config, asked: Config, initial: Mapping[str, str] | None = None) -> Config:
    """The settings of a resumed run: the `saved` ones, with the changes that are allowed.

    `initial` has the first values of what `configure` changed. Asking for those again, as a
    restarted script does, changes nothing.
    """
    before, after = saved.as_text(), saved.replace(**asked.given).as_text()
    changes = {}
    for name, value in asked.given.items():
        if value is None and name in ("seed", "preset", "env", "num_timesteps"):
            continue
        as_at_first = name in REMEMBERED and (initial or {}).get(name) == after[name]
        if as_at_first or (name == "memory_budget" and value == saved.memory_budget):
            continue
        old = getattr(saved, name)
        if isinstance(old, dict) and isinstance(value, dict):
            is_same = arguments.untyped(old) == arguments.untyped(value)
        else:
            is_same = old == value
        if not (is_same or _may_become(name, before[name], after[name], value)):
            raise UsageError(
                f"`{name}` cannot change on resuming: the run has {before[name] or 'it unset'}, "
                f"not {after[name] or 'unset'}. "
                "To go on with other settings, start a new run with `load_path`."
            )
        changes[name] = value
    if changes.get("num_workers", saved.num_workers) != saved.num_workers:
        changes.setdefault("threads", None)  # They were a worker's share of the cores.
    if changes.get("env_restarts") and not saved.env_restarts and saved.vectorizer == "sync":
        changes.setdefault("vectorizer", "auto")  # Only a worker's crash can be survived.
    return saved.replace(**changes)


def _may_become(name: str, before: str, after: str, value: object) -> bool:
    if before == after:
        return True
    if name == "vectorizer":
        return {before, after} <= _EQUIVALENT_VECTORIZERS
    # Python code cannot be compared with what was stored of it.
    if isinstance(value, Schedule) and value.is_python:
        return True
    if ":" in before and ":" in after and PYTHON_OBJECT in (before, after):
        return True
    return SETTINGS[name].resumable


def inherited(config: Config, source: Config, has_env: bool) -> Config:
    """What shapes the network comes with its weights, and so does the environment unless named."""
    names = [name for name, about in SETTINGS.items() if about.shapes_network]
    if not has_env and source.env != PYTHON_OBJECT:
        names += ["env", "env_kwargs", "eval_env_kwargs", "wrappers", "max_episode_steps"]
    inherited = {name: getattr(source, name) for name in (*names, "initial_log_std")}
    inherited["reset_log_std"] = "initial_log_std" in config.given
    return Config(**inherited).replace(**config.given)


def differences(source: Config, config: Config) -> list[str]:
    """A line for each setting that differs, apart from those that concern only this launch."""
    old, new = source.as_text(), config.as_text()
    return [
        f"{name}={brief(new[name])} (was {brief(old[name]) or 'unset'})"
        for name, about in SETTINGS.items()
        if old[name] != new[name] and not (about.local or about.per_launch)
    ]
