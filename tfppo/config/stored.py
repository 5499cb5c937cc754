"""The settings of a stored run: recording them, reading them back, and going on from them."""

import dataclasses
from collections.abc import Mapping

from tfppo.aliases import SettingValue
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.config.safe_mode import vet_code  # noqa: F401
from tfppo.config.schedule import Schedule
from tfppo.config.settings import REMEMBERED, RIVALS, SETTINGS, Config
from tfppo.errors import UsageError, brief

#: These give the same run, however they step the copies.
_EQUIVALENT_VECTORIZERS = {"auto", "sync", "process"}


def completed(stored: Mapping[str, SettingValue]) -> Config:
    """A run's settings. Those that it does not mention get the value that it behaved by.

    All of them count as given, so today's presets add nothing.
    """
    rivals = {name for pair in RIVALS for name in pair}
    missing = {
        name: about.earlier(stored) if about.earlier else about.default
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
        if not (
            getattr(saved, name) == value or _may_become(name, before[name], after[name], value)
        ):
            raise UsageError(
                f"--{name} cannot change on resuming: the run has {before[name] or 'it unset'}, "
                f"not {after[name] or 'unset'}. "
                "To go on with other settings, start a new run with --load_path."
            )
        changes[name] = value
    if changes.get("num_workers", saved.num_workers) != saved.num_workers:
        changes.setdefault("threads", None)  # They were a worker's share of the cores.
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


@dataclasses.dataclass(frozen=True)
class Difference:
    """One setting in which a run differs from the run that lent it its weights."""

    name: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"--{self.name}={brief(self.new)} (was {brief(self.old) or 'unset'})"


def differences(source: Config, config: Config) -> list[Difference]:
    """All that differs, apart from where the files go and what concerns only this host."""
    old, new = source.as_text(), config.as_text()
    return [
        Difference(name, old[name], new[name])
        for name, about in SETTINGS.items()
        if old[name] != new[name] and not (about.local or about.per_launch)
    ]
