"""Starts TensorFlow: quietly, with the threads that suit the model, and sharing any GPU."""

import contextlib
import gc
import importlib
import os
import platform
import sys
import tempfile
import warnings
from collections.abc import Iterator
from threading import RLock

#: Two threads that redirect stderr at once would leave it redirected.
_STDERR = RLock()


def import_tensorflow() -> None:
    """Imports TensorFlow without its start-up notices, unless TF_CPP_MIN_LOG_LEVEL wants them."""
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Otherwise a process takes nearly all of a GPU's memory, whatever it needs.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if platform.machine() in ("x86_64", "AMD64"):
        # oneDNN speeds up convolutions, which run outside XLA. It does not touch what XLA runs.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    with held_stderr() if quiet else contextlib.nullcontext(), _without_collecting():
        importlib.import_module("tensorflow")


def start(threads: int | None, default_threads: int, deterministic: bool) -> None:
    """Sets TensorFlow up for a run. `threads` is the user's choice, if there is one.

    Threads and memory growth are fixed once TensorFlow has run anything in this process.
    """
    import_tensorflow()
    import tensorflow as tf

    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in tf.config.get_visible_devices("GPU"):
            if os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") != "false":
                tf.config.experimental.set_memory_growth(gpu, True)
    if deterministic:
        tf.config.experimental.enable_tensor_float_32_execution(False)
        tf.config.experimental.enable_op_determinism()

    threading = tf.config.threading
    with contextlib.suppress(RuntimeError):
        if threads or not threading.get_intra_op_parallelism_threads():
            threading.set_intra_op_parallelism_threads(threads or default_threads)
        if threads:
            threading.set_inter_op_parallelism_threads(threads)
    if threads and threads != (current := threading.get_intra_op_parallelism_threads()):
        warnings.warn(
            f"threads={threads} has no effect: TensorFlow is already running in this process with "
            f"{current or 'its default number of'} thread(s). Set it for the first agent.",
            stacklevel=2,
        )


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
def held_stderr(shown_on_failure: bool = True) -> Iterator[None]:
    """Holds back what native code writes to stderr."""
    with _STDERR, tempfile.TemporaryFile() as held:
        original = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read() * shown_on_failure)
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
