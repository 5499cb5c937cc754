"""A run's command.json: what a grid asked for, and how that differs from what it asks for now."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from tfppo.config import flagfile, presets
from tfppo.config.settings import DEFAULT_TIMESTEPS, SETTINGS
from tfppo.experiments import flags
from tfppo.experiments.flags import Flags
from tfppo.storage import files
from tfppo.storage.text import read_json

NAME = "command.json"
_KINDS: dict[str, type] = {"flags": list, "given": dict, "preset": dict, "sources": dict}
_KINDS |= {"model": str, "scoring": list, "finished": bool}
#: Where these are not given, the environment has a say in them.
_FITTED = {"preset", "env_type", "network", "lam", "num_env", "nsteps", "nminibatches"}
_FITTED |= {"vectorizer", "xla", "drop_inputs", "raw_inputs", "trace_seconds", "practice_steps"}


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The fields with defaults are missing from the files of earlier releases.

    Attributes:
        flags: The arguments, as they were written.
        given: The flags by name, with those of their flagfiles.
        preset: The settings that the run's preset held, once the run has said which it is.
        sources: A digest of each module and input file.
        model: Where the trainer was told to save the final model.
        scoring: The flags of the evaluation in evaluation.json.
    """

    flags: list[str]
    given: Flags
    preset: Flags | None = None
    sources: dict[str, str] = dataclasses.field(default_factory=dict)
    model: str | None = None
    scoring: list[str] | None = None
    finished: bool = True

    def write(self, run: Path, **changes: Any) -> "Manifest":
        changed = dataclasses.replace(self, **changes)
        files.write_text(run / NAME, json.dumps(dataclasses.asdict(changed)) + "\n")
        return changed


def read(run: Path) -> Manifest | None:
    """None if the run has no command.json, or one that no grid wrote."""
    content = read_json(run / NAME)
    fields = {name: content[name] for name in _KINDS if isinstance(content.get(name), _KINDS[name])}
    if "flags" not in fields:
        return None
    if "given" not in fields:  # Its flagfiles may have been edited, so the run's settings count.
        actual, given = settings_of(run), flags.of_command(list(map(str, fields["flags"])))
        fields |= {"given": given | {k: actual[k] for k in given if k in actual}, "preset": {}}
    fields["given"] = {name: str(text) for name, text in fields["given"].items()}
    return Manifest(**fields)


def settings_of(run: Path) -> Flags:
    """The settings that tfppo-train recorded. Empty for a run of another trainer."""
    path = run / "config.flags"
    found = flagfile.entries(path.read_text(errors="replace")) if path.is_file() else {}
    return flags.to_config(found).as_text() if "preset" in found else {}


def preset_of(settings: Flags) -> Flags | None:
    """What the preset that a run's `settings` name holds today."""
    name = settings.get("preset")
    return flags.of_config(presets.load(name)) if name and name in presets.names() else None


def changes(earlier: Manifest, now: Flags, actual: Flags) -> dict[str, tuple[str, str]]:
    """Old and new values where the flags `now` differ from a run that has the `actual` ones."""
    before, old, new = earlier.given, dict(earlier.given), dict(now)
    if actual:  # Another trainer's defaults are unknown, so its flags must be equal.
        old, new = _resolved(before, actual["preset"]), _resolved(now, actual["preset"])
        today = preset_of(actual) or {}
        then = today if earlier.preset is None else earlier.preset
        then = then or {name: today[name] for name in today.keys() & _FITTED}
        edited = {name for name, _ in then.items() ^ today.items() if name not in before}
        old |= {name: actual.get(name, "") for name in edited | (now.keys() - before.keys())}
        removed = (name for name in before.keys() - now.keys() if before[name])
        new |= {name: "" for name in removed if name in _FITTED or now.get("load_path")}
    return {
        name: (old.get(name, ""), new.get(name, ""))
        for name in sorted(old.keys() | new.keys(), key=lambda name: (name != "preset", name))
        if old.get(name, "") != new.get(name, "")
        if not (name in SETTINGS and SETTINGS[name].bookkeeping)
    }


def _resolved(given: Flags, preset: str) -> Flags:
    family = preset.removeprefix("ppo2").lstrip("_") or "default"
    resolved = presets.resolve(flags.to_config(given), family).as_text() | given
    return resolved | {"num_timesteps": resolved["num_timesteps"] or str(DEFAULT_TIMESTEPS)}
