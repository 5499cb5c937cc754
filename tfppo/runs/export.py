"""SavedModels: written aside, checked against the live policy, then renamed into place."""

import copy
import json
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gymnasium.vector.utils import batch_space

from tfppo.config import Config
from tfppo.envs.spaces import stored_dtype
from tfppo.envs.spec import Spec
from tfppo.errors import Error, UsageError
from tfppo.models.policy import Policy
from tfppo.runs import files, serving

DESCRIPTION = "assets.extra/tfppo.json"
#: The settings that decide what a policy is shown, so that it can be evaluated from its export.
_SETTINGS = (
    *("env", "env_kwargs", "wrappers", "frame_stack", "input_keys", "preset", "vectorizer"),
    *("agent_id", "policy_groups", "centralized_critic", "team_reward"),
)
_CHECKED_ROWS = 5


def export(policies: Mapping[str, Policy], config: Config, path: str | Path) -> list[Path]:
    """Writes `path`. Several policies go to `<path>/<policy>`, or `<base>/<policy>/<version>`."""
    path = Path(path).expanduser()
    if len(policies) == 1:
        targets = [path]
    else:
        targets = [
            path.parent / n / path.name if path.name.isdigit() else path / n for n in policies
        ]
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
    taken = [
        int(path.name) for folder in folders for path in folder.glob("*") if path.name.isdecimal()
    ]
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
    return about["policy"], Spec.from_json(about["spec"]), Config(**about["settings"]), model


def _write(name: str, policy: Policy, config: Config, target: Path) -> None:
    signatures = serving.signatures(policy)
    archive = keras.export.ExportArchive()
    archive.track(policy)
    for key, (function, inputs) in signatures.items():
        archive.add_endpoint(key, _plain(function), [inputs])
    examples = _examples(policy, signatures)
    settings = config.as_text()
    about = {
        "format": 1,
        "policy": name,
        "spec": policy.spec.to_json(),
        "settings": {key: settings[key] for key in _SETTINGS},
    }
    partial = target.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        with files.storing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                archive.write_out(str(partial), verbose=False)
                files.write_text(partial / DESCRIPTION, json.dumps(about) + "\n")
                with tf.io.TFRecordWriter(
                    str(partial / "assets.extra/tf_serving_warmup_requests")
                ) as log:
                    for key, example in examples.items():
                        log.write(_prediction_log(key, example))
            except tf.errors.OpError as error:
                raise OSError(error.message) from None
            _check(tf.saved_model.load(str(partial)), signatures, examples)
            for path in partial.rglob("*"):
                files.sync(path)
            os.rename(partial, target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _plain(function: Any) -> Any:
    """Hides a partial's bound arguments, which a SavedModel would try to store."""
    return lambda tensors: function(tensors)


def _examples(
    policy: Policy, signatures: Mapping[str, serving.Signature]
) -> dict[str, dict[str, Any]]:
    """A small batch of plausible inputs for each signature."""
    rng, values = np.random.default_rng(0), {}
    for key, space in policy.spec.inputs.items():
        batch: Any = batch_space(copy.deepcopy(space), _CHECKED_ROWS)
        batch.seed(0)
        sample = batch.sample()
        sample = sample.clip(-1e4, 1e4) if sample.dtype.kind == "f" else sample
        values[key] = sample.astype(stored_dtype(space))
    if len(policy.experts) > 1:
        key, index, start = policy.task_element()
        values[key].reshape(_CHECKED_ROWS, -1)[:, index] = start + np.arange(_CHECKED_ROWS) % len(
            policy.experts
        )

    def example(name: str, spec: tf.TensorSpec) -> tf.Tensor:
        shape = (_CHECKED_ROWS, *spec.shape[1:])
        made_up = {tf.bool: np.ones(shape, bool), tf.int32: rng.integers(99, size=shape)}
        return tf.constant(
            values.get(name, made_up.get(spec.dtype, rng.uniform(-1, 1, shape))), spec.dtype
        )

    return {
        key: {n: example(n, spec) for n, spec in inputs.items()}
        for key, (_, inputs) in signatures.items()
    }


def _check(
    model: Any, signatures: Mapping[str, serving.Signature], examples: Mapping[str, Any]
) -> None:
    for key, (live, _) in signatures.items():
        served = model.signatures[key](**examples[key])
        for name, expected in live(examples[key]).items():
            if not np.allclose(served[name], expected, rtol=1e-3, atol=1e-3):
                raise Error(
                    f"The export's {name} in {key} differs from the policy's. It was discarded."
                )


def _prediction_log(signature: str, inputs: Mapping[str, tf.Tensor]) -> bytes:
    """TensorFlow Serving's `PredictionLog` for one request, without depending on its package.

    PredictionLog.predict_log is field 6, and PredictLog.request 1. A PredictRequest has its
    model_spec in 1, with the signature's name in 3, and a map of inputs in 2.
    """

    def field(number: int, payload: bytes) -> bytes:
        size, varint = len(payload), b""
        while size > 127:
            size, varint = size >> 7, varint + bytes([size & 127 | 128])
        return bytes([number << 3 | 2]) + varint + bytes([size]) + payload

    request = field(1, field(3, signature.encode()))
    for name, tensor in inputs.items():
        proto = tf.make_tensor_proto(tensor.numpy()).SerializeToString()
        request += field(2, field(1, name.encode()) + field(2, proto))
    return field(6, field(1, request))
