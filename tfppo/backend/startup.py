"""Starts TensorFlow: quietly, with the threads that suit the model, and sharing any GPU."""

import contextlib
import gc
import importlib
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from threading import RLock

from tfppo.backend import compile_cache

#: Two threads that redirect stderr at once would leave it redirected.
_STDERR = RLock()
#: What Keras imports if it is installed, in a quarter of the time of the whole import.
_NEEDLESS = ("matplotlib", "scipy.signal")


def set_variables() -> None:
    """Sets what TensorFlow reads as it is imported, whether by us or by a user's module."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Otherwise a process takes nearly all of a GPU's memory, whatever it needs.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if platform.machine() in ("x86_64", "AMD64"):
        # oneDNN speeds up convolutions, which run outside XLA. It does not touch what XLA runs.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def import_tensorflow(lean: bool = False) -> None:
    """Imports TensorFlow without its start-up notices, unless TF_CPP_MIN_LOG_LEVEL wants them.

    If `lean`, Keras does without plots and audio, which is for commands to ask and not libraries.
    """
    if "tensorflow" in sys.modules:
        return
    set_variables()
    quiet = os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3"
    hidden = [name for name in _NEEDLESS if lean and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        with held_stderr() if quiet else contextlib.nullcontext(), _without_collecting():
            importlib.import_module("tensorflow")
    finally:
        for name in hidden:
            del sys.modules[name]


def start(threads: int | None, default: int, deterministic: bool, cache: str) -> int | None:
    """Sets TensorFlow up for a run, and returns the threads that it has, if they are limited.

    They are the user's `threads`, or else what the script has set, or else the `default`. Threads
    and memory growth are fixed once TensorFlow has run anything in this process.
    """
    import_tensorflow()
    import tensorflow as tf

    compile_cache.use(cache)  # First, since TensorFlow reads XLA's flags on any question.
    threading = tf.config.threading
    with contextlib.suppress(RuntimeError):
        if threads or not threading.get_intra_op_parallelism_threads():
            threading.set_intra_op_parallelism_threads(threads or default)
        if not threading.get_inter_op_parallelism_threads():
            threading.set_inter_op_parallelism_threads(threading.get_intra_op_parallelism_threads())
    compile_cache.offer(f"{tf.__version__} {threading.get_intra_op_parallelism_threads()}")
    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in tf.config.get_visible_devices("GPU"):
            if os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") != "false":
                tf.config.experimental.set_memory_growth(gpu, True)
    if deterministic:
        tf.config.experimental.enable_tensor_float_32_execution(False)
        tf.config.experimental.enable_op_determinism()
    return threading.get_intra_op_parallelism_threads() or None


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
