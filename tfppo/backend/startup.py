"""Starts TensorFlow: quietly, and with the threads that suit the model."""

import contextlib
import gc
import importlib
import os
import platform
import sys
import tempfile
from collections.abc import Iterator

from tfppo.config import Config

#: Below this many multiplications per layer and step, a second thread costs more than it saves.
_SMALL_PRODUCT = 4e6


def import_tensorflow() -> None:
    """Imports TensorFlow without its start-up notices, unless TF_CPP_MIN_LOG_LEVEL wants them."""
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if platform.machine() in ("x86_64", "AMD64"):
        # oneDNN speeds up convolutions, which run outside XLA. It does not touch what XLA runs.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    with _held_stderr() if quiet else contextlib.nullcontext(), _without_collecting():
        importlib.import_module("tensorflow")


def start(config: Config, cores: int) -> None:
    """Chooses thread counts, if TensorFlow has not run yet in this process."""
    import_tensorflow()
    import tensorflow as tf

    rows = config.minibatch_size or config.num_env * (config.nsteps or 0) // (
        config.nminibatches or 1
    )
    width = max(config.hidden_sizes or (config.num_hidden,))
    small = config.network in ("mlp", "lstm", "gru") and rows * width**2 < _SMALL_PRODUCT
    with contextlib.suppress(RuntimeError):
        if not tf.config.threading.get_intra_op_parallelism_threads():
            tf.config.threading.set_intra_op_parallelism_threads(
                config.threads or (1 if small else cores)
            )
        if config.threads:
            tf.config.threading.set_inter_op_parallelism_threads(config.threads)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Modules are never garbage, but looking through TensorFlow's again and again takes seconds."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        if enabled:
            gc.enable()


@contextlib.contextmanager
def _held_stderr() -> Iterator[None]:
    """Holds back what native code writes to stderr, and shows it only if something fails."""
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
