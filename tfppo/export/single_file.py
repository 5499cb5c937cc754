"""Writes a policy as one ONNX or LiteRT file, which is run and compared with the policy first."""

import functools
import itertools
import logging
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Arrays, Tensors
from tfppo.backend.startup import held_stderr
from tfppo.config import Config
from tfppo.config.imports import import_module
from tfppo.errors import Error, UsageError, brief
from tfppo.export import saved_model, unity
from tfppo.export.signatures import decide, signatures
from tfppo.networks.policy import Decision, Policy
from tfppo.rollouts.actor import agree, parameters_of
from tfppo.storage import files

SUFFIXES = {"onnx": ".onnx", "unity": ".onnx", "litert": ".tflite"}
#: The newest that Unity's Sentis is sure to read.
_OPSET = 15
_CHECKED_ROWS = 128


def export(policies: Mapping[str, Policy], config: Config, path: Path, kind: str) -> list[Path]:
    """`path` is a new file, or else a folder that gets the next `<policy>-<n>` of each policy."""
    path, suffix = path.expanduser(), SUFFIXES[kind]
    if path.suffix.lower() not in SUFFIXES.values():
        versions = ([path / f"{x}-{n}{suffix}" for x in policies] for n in itertools.count(1))
        targets = next(each for each in versions if not any(x.exists() for x in each))
    elif len(policies) > 1 or path.suffix.lower() != suffix:
        names = ", ".join(name + suffix for name in policies)
        raise UsageError(f"{path} cannot hold {names}. Name a folder.")
    else:
        targets = [path]
    for target in targets:
        files.require_writable(target, lambda _: False, "An export needs a new name.")
    convert = {"onnx": _onnx, "unity": _unity}.get(kind) or functools.partial(_litert, config)
    contents = []
    for name, policy in policies.items():
        try:
            with held_stderr(shown_on_failure=False):
                contents.append(convert(policy))
        except Error:
            raise
        except Exception as error:  # Each converter and runtime has errors of its own.
            problem = f"{name} has something that {kind} lacks: {brief(error, 400)}"
            raise UsageError(f"Nothing was exported. {problem}") from None
    for target, data in zip(targets, contents, strict=True):
        with files.replacing(target) as file:
            file.write(data)
    return targets


def _rows(policy: Policy) -> int:
    return min(_CHECKED_ROWS, policy.config.microbatch_size or _CHECKED_ROWS)


def _onnx(policy: Policy) -> bytes:
    specs, examples = signatures(policy)["serving_default"].inputs, policy.examples(_rows(policy))
    converted = _to_onnx(functools.partial(decide, policy), lambda x: x.outputs, specs, examples)
    return converted.SerializeToString()


def _unity(policy: Policy) -> bytes:
    model = unity.UnityModel(policy)
    specs = {k: tf.TensorSpec((None, *shape), name=k) for k, shape in model.shapes.items()}
    converted = _to_onnx(model.decide, model.outputs, specs, model.examples(_rows(policy)))
    for kind in sorted({node.op_type for node in converted.graph.node} & {"If", "Loop", "Scan"}):
        raise UsageError(f"The network needs ONNX's {kind}, which Unity's runtime does not have.")
    return converted.SerializeToString()


def _to_onnx(
    decision_of: Callable[[Tensors], Decision],
    outputs_of: Callable[[Decision], Tensors],
    specs: Mapping[str, tf.TensorSpec],
    examples: Arrays,
) -> Any:
    """The distribution's parameters are outputs until they have been compared."""
    tf2onnx, runtime = (import_module(name, users=False) for name in ("tf2onnx", "onnxruntime"))
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)

    def function(*tensors: tf.Tensor) -> Tensors:
        decision = decision_of(dict(zip(specs, tensors, strict=True)))
        return outputs_of(decision) | parameters_of(decision)

    examples = {name: examples[name].astype(x.dtype.as_numpy_dtype) for name, x in specs.items()}
    expected = function(*map(tf.constant, examples.values()))
    traced = tf.function(function, autograph=False)
    model, _ = tf2onnx.convert.from_function(traced, list(specs.values()), opset=_OPSET)
    for node in model.graph.node:
        for seed in [each for each in node.attribute if each.name == "seed"]:
            node.attribute.remove(seed)  # Every game would draw the same numbers.
    session = runtime.InferenceSession(model.SerializeToString())
    _require_same(dict(zip(expected, session.run([*expected], examples), strict=True)), expected)
    for output in [x for x in model.graph.output if x.name.startswith("parameter/")]:
        model.graph.output.remove(output)
    return model


def _litert(config: Config, policy: Policy) -> bytes:
    """With the SavedModel's signatures. A Beta's `sample` needs functions that LiteRT lacks."""
    from ai_edge_litert.interpreter import Interpreter

    endpoints = signatures(policy)
    keys = [key for key in endpoints if (key, config.distribution) != ("sample", "beta")]
    with tempfile.TemporaryDirectory() as scratch:
        (saved,) = saved_model.export({policy.name: policy}, config, scratch)
        data = tf.lite.TFLiteConverter.from_saved_model(str(saved), keys).convert()
    interpreter = Interpreter(model_content=data)
    examples = saved_model.examples_for(policy, endpoints, _rows(policy))
    for key in keys:
        given = {name: x.numpy() for name, x in examples[key].items()}
        outputs = interpreter.get_signature_runner(key)(**given)
        _require_same(outputs, endpoints[key].function(examples[key]))
    return data


def _require_same(outputs: Arrays, expected: Tensors) -> None:
    for name, tensor in expected.items():
        found, wanted = outputs[name], tensor.numpy()
        fits = found.shape == wanted.shape and np.isfinite(found).all()
        if not (fits and (name in unity.SAMPLED or agree(found, wanted))):
            raise Error(
                f"The export's {name} is NaN or differs from the policy's, so it was discarded. "
                "Look for NaN weights, or for chance in your own network."
            )
