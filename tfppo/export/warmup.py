"""The requests that TensorFlow Serving plays to a new version before it takes traffic."""

from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

FILE = "assets.extra/tf_serving_warmup_requests"


def write(model: Path, requests: Mapping[str, Mapping[str, tf.Tensor]]) -> None:
    """Writes one request per signature, as a TFRecord of `PredictionLog`s.

    Each has one row, since a batching server refuses more than its `max_batch_size`.
    """
    with tf.io.TFRecordWriter(str(model / FILE)) as records:
        for signature, inputs in requests.items():
            records.write(_prediction_log(signature, inputs))


def _prediction_log(signature: str, inputs: Mapping[str, tf.Tensor]) -> bytes:
    """The message in protobuf's wire format, which spares a dependency on the server's package.

    PredictionLog.predict_log is field 6, and PredictLog.request 1. A PredictRequest has its
    model_spec in 1, with the signature's name in 3, and a map of inputs in 2.
    """
    request = _field(1, _field(3, signature.encode()))
    for name, tensor in inputs.items():
        proto = tf.make_tensor_proto(tensor.numpy()[:1]).SerializeToString()
        request += _field(2, _field(1, name.encode()) + _field(2, proto))
    return _field(6, _field(1, request))


def _field(number: int, payload: bytes) -> bytes:
    """A length-delimited field: its tag, the size as a varint, and the payload."""
    size, varint = len(payload), b""
    while size > 127:
        size, varint = size >> 7, varint + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + varint + bytes([size]) + payload
