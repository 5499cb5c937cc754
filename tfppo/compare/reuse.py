"""Compares the settings that a grid asks for with those of the run that is there already."""

from typing import NamedTuple

from tfppo.compare import flags, layout, record
from tfppo.compare.flags import Flags
from tfppo.compare.grid import Cell
from tfppo.compare.record import Record
from tfppo.config import presets
from tfppo.config.checks import SEPARATE_CRITIC
from tfppo.config.settings import DEFAULT_TIMESTEPS, SETTINGS

_BOOKKEEPING = {name for name, about in SETTINGS.items() if about.bookkeeping}
#: A run that ran out of memory may go on with other values. The update is the same.
_MEMORY = {"microbatch_size", "memory_budget"}


class Change(NamedTuple):
    """A setting's value in the run and in the grid. Empty means unset."""

    name: str
    before: str
    now: str

    def __str__(self) -> str:
        return f"--{self.name} was {self.before[:60] or 'unset'}, now {self.now[:60] or 'unset'}"


def changes(cell: Cell, earlier: Record | None) -> list[Change]:
    """The settings in which the cell differs from the run in its directory."""
    actual = flags.of_run(cell.path)
    before = _given_before(cell, earlier)
    found = []
    if "preset" in actual:
        found = _resolved_changes(cell.given, before or {}, actual, earlier)
    if before is not None:  # Another trainer's defaults are unknown, so its flags must be equal.
        found += [
            Change(name, before.get(name, ""), cell.given.get(name, ""))
            for name in sorted(before.keys() | cell.given.keys())
            if before.get(name) != cell.given.get(name)
            and not ("preset" in actual and flags.is_setting(name))
        ]
    if earlier and earlier.given is None and "preset" not in actual:
        edited = earlier.flagfiles != record.flagfile_digests(earlier.flags)
        found += [Change("flagfile", "one text", "another")] if edited else []
    return [change for change in found if change.name not in _BOOKKEEPING]


def is_allowed(change: Change, cell: Cell, finished: bool) -> bool:
    """Whether the trainer, on resuming, makes the run into the one that the grid asks for."""
    if not cell.given.get(change.name):
        return False  # On resuming, a setting that is not given keeps its old value.
    if change.name == "num_timesteps":
        known = change.before.isdecimal() and change.now.isdecimal()
        return known and int(change.now) > int(change.before)
    return change.name in _MEMORY and not finished


def preset_of(run: Flags) -> Flags | None:
    """What the preset that a run names holds today."""
    if run.get("preset") not in presets.names():
        return None
    return flags.of_config(presets.load(run["preset"]))


def _resolved_changes(
    now: Flags, before: Flags, actual: Flags, earlier: Record | None
) -> list[Change]:
    """For a run of tfppo-train, whose config.flags holds the `actual` settings."""
    chosen = actual["preset"]
    by_family = not (before.get("preset") or before.get("env_type"))
    asked = now.get("preset") or now.get("env_type")
    if not (asked or by_family):  # Only the environment itself could tell its family.
        name = "preset" if before.get("preset") else "env_type"
        return [Change(name, before[name], "")]
    if now.get("preset") and now["preset"] not in presets.names():
        return [Change("preset", chosen, now["preset"])]

    family = chosen.removeprefix("ppo2").lstrip("_") or "default"
    wanted = presets.resolve(flags.to_config(now), family).as_text()
    wanted |= {name: text for name, text in now.items() if name in wanted}
    wanted["num_timesteps"] = wanted["num_timesteps"] or str(DEFAULT_TIMESTEPS)
    old_preset = earlier.preset if earlier and earlier.preset is not None else preset_of(actual)
    requested = flags.to_config(old_preset or {}).replace(**flags.to_config(before).given).as_text()

    found = []
    for name, value in wanted.items():
        # Unless given, images decide the network, and --load_path brings settings of its own.
        inherited = bool(now.get("load_path")) and name != "num_timesteps"
        open_ended = inherited or (name == "network" and value == "mlp")
        if open_ended and name in before and name not in now:
            found.append(Change(name, actual[name], ""))
        elif value != actual[name]:
            as_before = requested[name] == value
            fitted = (inherited and name not in now) or _is_fitted(name, wanted, actual, now)
            if not (as_before and fitted):
                found.append(Change(name, actual[name], value))
    return found


def _is_fitted(name: str, wanted: Flags, actual: Flags, given: Flags) -> bool:
    """Whether tfppo-train may record the `actual` value when asked for the `wanted` one."""
    value, recorded = wanted[name], actual[name]
    if name == "network":  # The observation decides whether it convolves.
        pairs = ({"mlp", "cnn"}, {"lstm", "cnn_lstm"}, {"gru", "cnn_gru"})
        return name not in given and {value, recorded} in pairs
    if name in ("drop_inputs", "raw_inputs", "trace_seconds", "xla", "precision"):
        return name not in given
    if name in ("single_instance", "num_env", "nsteps"):
        return name not in given and actual["single_instance"] == "true"
    if name == "value_network":
        return any(wanted[each] for each in SEPARATE_CRITIC)
    if name == "lam":
        return name not in given and bool(wanted["trace_seconds"])
    if name == "nminibatches":
        numbers = value.isdecimal() and recorded.isdecimal()
        return name not in given and numbers and int(recorded) < int(value)
    if name == "microbatch_size":
        return bool(wanted["memory_budget"])
    if name == "vectorizer":
        return value == "auto" or (value == "native" and name not in given)
    return name in ("env", "threads", "env_workers", "rank_weight")


def _given_before(cell: Cell, earlier: Record | None) -> Flags | None:
    """The flags with which the run was trained, as far as they can be known."""
    if earlier and earlier.given is not None:
        return earlier.given
    arguments = earlier.flags if earlier else _trainers_arguments(cell)
    if arguments is None:
        return None
    return flags.of_command(arguments, missing_ok=True)


def _trainers_arguments(cell: Cell) -> list[str] | None:
    """From tfppo-train's own metadata, without the share of the cores that a grid puts first."""
    command = layout.read_json(cell.path / layout.METADATA).get("command")
    if not isinstance(command, list):
        return None
    arguments = list(map(str, command[1:]))
    if [name for name, _ in flags.pairs(arguments[:2])] == ["threads", "env_workers"]:
        return arguments[2:]
    return arguments if any(each.startswith("--log_path") for each in arguments) else None
