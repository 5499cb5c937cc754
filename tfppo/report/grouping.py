"""Sorts runs into variants, and spells their settings so that a report holds no secret."""

import re
from collections.abc import Sequence

from tfppo.config.settings import SETTINGS
from tfppo.config.shareable import shareable
from tfppo.errors import UsageError, brief, did_you_mean
from tfppo.report.options import ALL_SETTINGS
from tfppo.report.runs import Run

#: These tell runs apart, but not what they learn.
_INCIDENTAL = {"env", "seed"} | {
    name for name, about in SETTINGS.items() if about.bookkeeping or about.per_launch or about.local
} - {"num_workers", "rank_weight", "load_path", "demonstrations"}
_SETTINGS_IN_A_NAME = 3


def hide_secrets(settings: Sequence[dict[str, str]]) -> None:
    """Leaves out what may be secret, in place. Values that differed are numbered to stay apart."""
    shown = [shareable(each)[0] for each in settings]
    originals: dict[tuple[str, str], list[str]] = {}
    for real, safe in zip(settings, shown, strict=True):
        for name, value in real.items():
            if value not in (alike := originals.setdefault((name, safe[name]), [])):
                alike.append(value)
    for real, safe in zip(settings, shown, strict=True):
        for name, value in real.items():
            alike = originals[name, safe[name]]
            real[name] = safe[name] + (f" #{alike.index(value) + 1}" if len(alike) > 1 else "")


def group(runs: Sequence[Run], group_by: Sequence[str], notes: list[str]) -> None:
    """Names the variants after the settings in `group_by`, if any, and refuses copies of a run."""
    hide_secrets([run.settings for run in runs])
    recorded = [run for run in runs if run.settings]
    unnamed = [run for run in recorded if run.seed is None and "seed" in run.settings]
    if group_by:
        _rename(recorded, group_by)
    elif _count(unnamed, _differing(unnamed)) < len(unnamed):
        notes.append("Some runs differ only in their seed. To pool them: `group_by='settings'`.")
    first: dict[tuple[object, ...], Run] = {}
    differing = _differing(recorded)
    for run in runs:
        identity: tuple[object, ...] = run.env, run.variant, run.seed
        if group_by and run.settings:
            identity += (run.path,) if run.seed is None else tuple(map(run.settings.get, differing))
        if (other := first.setdefault(identity, run)) is not run:
            raise UsageError(
                f"{other.path} and {run.path} are the same variant and seed of {run.env}. "
                "Leave one out, or rename it to another <variant>-<seed>."
            )


def _rename(runs: Sequence[Run], group_by: Sequence[str]) -> None:
    """Gives each run its recorded seed, and a variant such as `lr=0.001, gamma=0.9`."""
    if not runs:
        raise UsageError("`group_by` reads each run's config.flags, and none of these has one.")
    shown = names = _differing(runs) if ALL_SETTINGS in group_by else list(group_by)
    if ALL_SETTINGS in group_by and len(names) > _SETTINGS_IN_A_NAME:
        shown = []  # A few that make the same groups as all of them.
        while _count(runs, shown) < _count(runs, names):
            shown = sorted([*shown, max(names, key=lambda name: _count(runs, [*shown, name]))])
    known = {name for run in runs for name in run.settings}
    for name in set(shown) - known:
        hint = did_you_mean(name, [*known, ALL_SETTINGS])
        raise UsageError(f"`group_by`: no run has the setting {brief(name)}.{hint}")
    more = f" and {len(names) - len(shown)} more" if len(shown) < len(names) else ""
    for run in runs:
        values = ", ".join(f"{name}={run.settings.get(name) or 'unset'}" for name in shown)
        run.variant, seed = values + more or "all", run.settings.get("seed", "")
        run.seed = int(seed) if re.fullmatch("[0-9]{1,100}", seed) else None


def _differing(runs: Sequence[Run]) -> list[str]:
    """Those that differ within an environment. Between environments, the presets differ anyway."""
    names = {name for run in runs for name in run.settings} - _INCIDENTAL
    return sorted(name for name in names if _count(runs, [name]) > _count(runs, []))


def _count(runs: Sequence[Run], names: Sequence[str]) -> int:
    """Into how many groups the environments and those settings divide the runs."""
    return len({(run.env, *(run.settings.get(name, "") for name in names)) for run in runs})
