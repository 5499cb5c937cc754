"""Answers pickled requests with TensorFlow alone, through both of its loaders."""

import gc
import pickle
import sys
from pathlib import Path

sys.modules["tfppo"] = sys.modules["tensorflow_probability"] = sys.modules["gymnasium"] = None
gc.disable()  # It would take seconds of this short life.

import tensorflow as tf  # noqa: E402


def eagerly(path, requests):
    model = tf.saved_model.load(path)
    answers = [
        model.signatures[name](**{key: tf.constant(x) for key, x in inputs.items()})
        for name, inputs in requests
    ]
    return [{key: tensor.numpy() for key, tensor in answer.items()} for answer in answers]


def in_a_session(path, requests):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signatures = tf.compat.v1.saved_model.loader.load(session, ["serve"], path).signature_def
        return [
            session.run(
                {key: tensor.name for key, tensor in signatures[name].outputs.items()},
                {tensor.name: inputs[key] for key, tensor in signatures[name].inputs.items()},
            )
            for name, inputs in requests
        ]


if __name__ == "__main__":
    file = Path(sys.argv[1])
    asked = pickle.loads(file.read_bytes())
    answers = {
        path: [load(path, asked[path]) for load in (eagerly, in_a_session)] for path in asked
    }
    file.write_bytes(pickle.dumps(answers))
