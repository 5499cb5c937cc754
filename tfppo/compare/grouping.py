"""Names the variants after the settings in which their runs differ."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tfppo.compare.flags import Flags
from tfppo.compare.options import ALL_SETTINGS
from tfppo.config.settings import SETTINGS
from tfppo.errors import UsageError, brief, did_you_mean

#: These tell runs apart, but not what they learn.
_INCIDENTAL = {"env", "seed"} | {
    name for name, about in SETTINGS.items() if about.bookkeeping or about.per_launch or about.local
} - {"num_workers", "rank_weight"}
_SETTINGS_IN_A_NAME = 3


def essential(settings: Flags) -> frozenset[tuple[str, str]]:
    """The settings that two seeds of one experiment share."""
    return frozenset(item for item in settings.items() if item[1] and item[0] not in _INCIDENTAL)


def variant_names(
    settings: Mapping[Path, Flags], envs: Mapping[Path, str], group_by: Sequence[str]
) -> dict[Path, str]:
    """A name such as `lr=0.001, gamma=0.9` for each run that has recorded its settings."""
    recorded = {path: flags for path, flags in settings.items() if flags}
    if not recorded:
        raise UsageError("--group_by reads each run's config.flags, and none of these has one.")
    shown, hidden = list(group_by), 0
    if ALL_SETTINGS in group_by:
        shown = differing = _differing(recorded, envs)
        if len(differing) > _SETTINGS_IN_A_NAME:
            shown = _enough_to_tell_apart(recorded, envs, differing)
            hidden = len(differing) - len(shown)
    known = {name for flags in recorded.values() for name in flags}
    for name in (name for name in shown if name not in known):
        hint = did_you_mean(name, [*known, ALL_SETTINGS])
        raise UsageError(f"--group_by={brief(name)}: no run has that setting.{hint}")
    more = f" and {hidden} more" if hidden else ""
    return {
        path: ", ".join(f"{name}={flags.get(name) or 'unset'}" for name in shown) + more or "all"
        for path, flags in recorded.items()
    }


def _differing(settings: Mapping[Path, Flags], envs: Mapping[Path, str]) -> list[str]:
    """Those that differ within an environment. Between environments, the presets differ anyway."""
    names = {name for flags in settings.values() for name in flags} - _INCIDENTAL
    alike = _groups(settings, envs, [])
    return sorted(name for name in names if _groups(settings, envs, [name]) > alike)


def _enough_to_tell_apart(
    settings: Mapping[Path, Flags], envs: Mapping[Path, str], names: Sequence[str]
) -> list[str]:
    """A few of the `names` that make the same groups as all of them."""
    chosen: list[str] = []
    while _groups(settings, envs, chosen) < _groups(settings, envs, names):
        chosen.append(max(names, key=lambda name: _groups(settings, envs, [*chosen, name])))
    return sorted(chosen)


def _groups(settings: Mapping[Path, Flags], envs: Mapping[Path, str], names: Sequence[str]) -> int:
    """Into how many groups the environments and those settings divide the runs."""
    return len({(envs[run], *(settings[run].get(name, "") for name in names)) for run in settings})
