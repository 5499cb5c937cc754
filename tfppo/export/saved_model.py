"""SavedModels: written aside, checked against the live policy, then renamed into place."""

import contextlib
import json
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfppo.config import Config
from tfppo.envs.spaces import categories, stored_dtype
from tfppo.envs.spec import Spec
from tfppo.errors import Error, UsageError
from tfppo.export import signatures as serving
from tfppo.export import warmup
from tfppo.networks.policy import Policy
from tfppo.storage import files

FORMAT = 1
DESCRIPTION = "assets.extra/tfppo.json"
#: The settings that decide what a policy is shown, so that it can be evaluated from its export.
_SETTINGS = (
    *("env", "env_kwargs", "wrappers", "frame_stack", "input_keys", "preset", "vectorizer"),
    *("agent_id", "policy_groups", "centralized_critic", "team_reward"),
)
_CHECKED_ROWS = 5

Examples = dict[str, dict[str, tf.Tensor]]


def export(policies: Mapping[str, Policy], config: Config, path: str | Path) -> list[Path]:
    """Writes `path`. Several policies go to `<path>/<policy>`, or `<base>/<policy>/<version>`."""
    path = Path(path).expanduser().absolute()
    if len(policies) == 1:
        targets = [path]
    elif path.name.isdecimal():
        targets = [path.parent / name / path.name for name in policies]
    else:
        targets = [path / name for name in policies]
    for target in targets:
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise UsageError(f"{target} already exists. Export to a new version, or remove it.")
    for (name, policy), target in zip(policies.items(), targets, strict=True):
        _write(name, policy, config, target)
    return targets


def export_next(policies: Mapping[str, Policy], config: Config, base: str | Path) -> list[Path]:
    """Writes the next version under `base`."""
    base = Path(base).expanduser()
    folders = [base] if len(policies) == 1 else [base / name for name in policies]
    names = [path.name for folder in folders for path in folder.glob("*")]
    taken = [int(name) for name in names if name.isdecimal()]
    return export(policies, config, base / str(max(taken, default=0) + 1))


def find(path: Path) -> list[Path]:
    """The SavedModel at `path`, or its newest version there, or that of each policy there."""

    def newest(folder: Path) -> list[Path]:
        versions = [p.parent for p in folder.glob("*/saved_model.pb") if p.parent.name.isdecimal()]
        versions = sorted(versions, key=lambda version: int(version.name))[-1:]
        return [folder] if (folder / "saved_model.pb").exists() else versions

    folders = sorted(folder for folder in path.glob("*") if not folder.name.startswith("."))
    return newest(path) or [model for folder in folders for model in newest(folder)]


def load(path: Path) -> tuple[str, Spec, Config, Any]:
    """The policy's name, its spec, the settings of its environment, and the loaded model."""
    try:
        about = json.loads((path / DESCRIPTION).read_bytes())
        model = tf.saved_model.load(str(path))
    except Exception as error:
        raise UsageError(f"{path} is damaged, or is not an export of tfppo's ({error}).") from None
    if about["format"] > FORMAT:
        raise UsageError(f"{path} was exported by a newer tfppo. Upgrade to evaluate it.")
    return about["policy"], Spec.from_json(about["spec"]), Config(**about["settings"]), model


def _write(name: str, policy: Policy, config: Config, target: Path) -> None:
    signatures = serving.signatures(policy)
    examples = _examples(policy, signatures)
    archive = keras.export.ExportArchive()
    archive.track(policy)
    for key, (function, inputs) in signatures.items():
        archive.add_endpoint(key, function, [inputs])
    with _staged(target) as partial:
        try:
            archive.write_out(str(partial), verbose=False)
            files.write_text(partial / DESCRIPTION, _description(name, policy, config))
            warmup.write(partial, examples)
        except tf.errors.OpError as error:
            raise OSError(error.message) from None
        _check(tf.saved_model.load(str(partial)), signatures, examples)


@contextlib.contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """A directory that a server ignores, which becomes `target` if all goes well."""
    partial = target.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        with files.storing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            for path in partial.rglob("*"):
                files.sync(path)
            partial.rename(target)
            files.sync(target.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _description(name: str, policy: Policy, config: Config) -> str:
    text = config.as_text()
    settings = {key: text[key] for key in _SETTINGS}
    about = {"format": FORMAT, "policy": name, "spec": policy.spec.to_json(), "settings": settings}
    return json.dumps(about) + "\n"


def _examples(policy: Policy, signatures: Mapping[str, serving.Signature]) -> Examples:
    """A small batch of plausible inputs for each signature."""
    rows = min(_CHECKED_ROWS, policy.config.microbatch_size or _CHECKED_ROWS)
    rng, values = np.random.default_rng(0), {}
    for key, space in policy.spec.inputs.items():
        values[key] = _plausible(space, rows, rng).astype(stored_dtype(space))
    if len(policy.experts) > 1:
        key, index, start = policy.task_element()
        values[key].reshape(rows, -1)[:, index] = start + np.arange(rows) % len(policy.experts)
    for i, size in enumerate(policy.state_sizes):
        values[f"state_{i}"] = rng.uniform(-1, 1, (rows, size))
    values["action_mask"] = np.ones((rows, policy.spec.mask_size), bool)
    values["seed"] = rng.integers(2**31, size=(rows, 2))
    return {
        key: {name: tf.constant(values[name], spec.dtype) for name, spec in inputs.items()}
        for key, (_, inputs) in signatures.items()
    }


def _plausible(space: Any, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Values in the space. Those of a Box are small, since its bounds often stand for none."""
    shape = (rows, *space.shape)
    if not isinstance(space, spaces.Box):
        counts, starts = categories(space)
        return rng.integers(starts, starts + counts, (rows, len(counts))).reshape(shape)
    values = rng.normal(size=shape) if space.dtype.kind == "f" else rng.integers(256, size=shape)
    return np.clip(values, space.low.astype(float), space.high.astype(float))


def _check(model: Any, signatures: Mapping[str, serving.Signature], examples: Examples) -> None:
    for key, (live, _) in signatures.items():
        served = model.signatures[key](**examples[key])
        for name, expected in live(examples[key]).items():
            if not np.allclose(served[name], expected, rtol=1e-3, atol=1e-3):
                raise Error(
                    f"The export's {name} in {key} is NaN or differs from the policy's, so it was "
                    "discarded. Look for NaN weights, or for chance in your own network."
                )
