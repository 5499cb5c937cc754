"""Writes, finds and loads SavedModels. A new one is checked against the live policy."""

import contextlib
import json
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend import private
from tfppo.config import Config, stored
from tfppo.config.settings import SETTINGS
from tfppo.config.shareable import shareable
from tfppo.envs.spec import Spec
from tfppo.errors import Error, UsageError, brief
from tfppo.export import safety, warmup
from tfppo.export.signatures import Signature, signatures
from tfppo.networks.policy import Policy
from tfppo.storage import files

FORMAT = 1
DESCRIPTION = "assets.extra/tfppo.json"
_CHECKED_ROWS = 5

Examples = dict[str, dict[str, tf.Tensor]]


class Export(NamedTuple):
    """A loaded SavedModel, its policy's name and spec, and the settings of its environment."""

    name: str
    spec: Spec
    config: Config
    model: tf.Module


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
        if target.is_symlink() or target.is_file() or files.listing(target):
            raise UsageError(f"{target} already exists. Export to a new version, or remove it.")
        if not target.exists():
            files.require_writable(target, bool, "Name another directory.")
    for (name, policy), target in zip(policies.items(), targets, strict=True):
        _write(name, policy, config, target)
    return targets


def export_next(policies: Mapping[str, Policy], config: Config, base: str | Path) -> list[Path]:
    """Writes the next version under `base`."""
    base = Path(base).expanduser()
    folders = [base] if len(policies) == 1 else [base / name for name in policies]
    names = [path.name for folder in folders for path in files.listing(folder)]
    taken = [int(name) for name in names if name.isdecimal()]
    return export(policies, config, base / str(max(taken, default=0) + 1))


def find(path: Path) -> list[Path]:
    """The SavedModel at `path`, or its newest version there, or that of each policy there."""

    def newest(folder: Path) -> list[Path]:
        versions = [x for x in files.listing(folder) if x.name.isdecimal()]
        versions = [x for x in versions if (x / "saved_model.pb").exists()]
        versions = sorted(versions, key=lambda version: int(version.name))[-1:]
        return [folder] if (folder / "saved_model.pb").exists() else versions

    folders = files.listing(path, "[!.]*")
    return newest(path) or [model for folder in folders for model in newest(folder)]


def load(path: Path, safe_mode: bool | None = None) -> Export:
    """Refuses a model that does more than arithmetic, unless `safe_mode` is False."""
    with _reading(path):
        about = json.loads((path / DESCRIPTION).read_bytes())
        if about["format"] > FORMAT:
            raise UsageError(f"{path} was exported by a newer tfppo. Upgrade to evaluate it.")
        if safe_mode is not False:
            safety.require_only_arithmetic(path)
        settings = {k: v for k, v in about["settings"].items() if SETTINGS[k].shapes_inputs}
        with _temporary_copy(path) as copy:
            model = tf.saved_model.load(copy)
        spec = Spec.from_json(about["spec"])
        return Export(about["policy"], spec, stored.completed(settings), model)


def have_weights(models: Iterable[Path], weights: Iterable[np.ndarray]) -> bool:
    """Whether each of the `weights` is the value of a variable in one of the `models`."""
    found: set[bytes] = set()
    for model in models:
        with _reading(model), _temporary_copy(model) as copy:
            reader = tf.train.load_checkpoint(f"{copy}/variables/variables")
            values = map(reader.get_tensor, reader.get_variable_to_shape_map())
            found.update(np.asarray(each).tobytes() for each in values)
    return all(each.tobytes() in found for each in weights)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with files.reading(path):
            yield
    except Error:
        raise
    except Exception as error:  # Damage can surface as almost any error.
        raise UsageError(f"Cannot load {path} as an export of tfppo: {brief(error)}.") from None


def _write(name: str, policy: Policy, config: Config, target: Path) -> None:
    endpoints = signatures(policy)
    rows = min(_CHECKED_ROWS, policy.config.microbatch_size or _CHECKED_ROWS)
    examples = examples_for(policy, endpoints, rows)
    archive = keras.export.ExportArchive()
    archive.track(policy)
    for value in (x for layer in private.sublayers(policy) for x in vars(layer).values()):
        if isinstance(value, tf.saved_model.experimental.TrackableResource):
            archive.track(value)  # Keras 3.12 does not find a layer's lookup table.
    for key, (function, inputs) in endpoints.items():
        archive.add_endpoint(key, function, [inputs])
    partial = target.with_name(f".partial-{uuid.uuid4().hex}")  # A server ignores this name.
    with files.storing(target), tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        try:
            archive.write_out(str(model), verbose=False)
            files.write_text(model / DESCRIPTION, _description(name, policy, config))
            warmup.write(model, examples)
            _check(tf.saved_model.load(str(model)), endpoints, examples)
            for path in shutil.copytree(model, partial).rglob("*"):
                files.sync(path)
            with contextlib.suppress(FileNotFoundError):
                target.rmdir()  # Windows renames over nothing, not even an empty directory.
            partial.rename(target)
            files.sync(target.parent)
        except tf.errors.OpError as error:
            raise OSError(error.message) from None
        finally:
            shutil.rmtree(partial, ignore_errors=True)


@contextlib.contextmanager
def _temporary_copy(model: Path) -> Iterator[str]:
    """TensorFlow reads paths as patterns, so it is never given the user's own."""
    with tempfile.TemporaryDirectory() as scratch:
        yield shutil.copytree(model, f"{scratch}/model")


def _description(name: str, policy: Policy, config: Config) -> str:
    """What a caller must know, and the environment's settings without any that may be secret."""
    settings = {k: x for k, x in config.as_text().items() if SETTINGS[k].shapes_inputs}
    normalizer = policy.reward_normalizer
    scale = config.reward_scale * (float(normalizer.scale.numpy()) if normalizer else 1.0)
    about = {
        "format": FORMAT,
        "policy": name,
        "wrappers": policy.spec.wrappers,
        "reward_scale": scale,
        "spec": policy.spec.to_json(),
        "settings": shareable(settings).settings,
    }
    return json.dumps(about, indent=2) + "\n"


def examples_for(policy: Policy, endpoints: Mapping[str, Signature], rows: int) -> Examples:
    """A batch of plausible inputs for each signature."""
    values = policy.examples(rows) | {"seed": np.arange(2 * rows).reshape(rows, 2)}
    return {
        key: {name: tf.constant(values[name], spec.dtype) for name, spec in inputs.items()}
        for key, (_, inputs) in endpoints.items()
    }


def _check(model: tf.Module, endpoints: Mapping[str, Signature], examples: Examples) -> None:
    for key, (live, _) in endpoints.items():
        served = model.signatures[key](**examples[key])
        for name, expected in live(examples[key]).items():
            if not np.allclose(served[name], expected, rtol=1e-3, atol=1e-3):
                raise Error(
                    f"The export's {name} in {key} is NaN or differs from the policy's, so it was "
                    "discarded. Look for NaN weights, or for chance in your own network."
                )
