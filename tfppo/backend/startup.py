"""Imports and starts TensorFlow. Only a command changes the process around it."""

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
from tfppo.errors import UsageError

#: What Keras imports if it is installed, in a fifth of the time of the whole import.
_NEEDLESS = ("matplotlib", "scipy.signal", "jax")
#: oneDNN speeds up convolutions. TensorFlow by itself leaves it off on some x86 processors.
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS", "1" if platform.machine() in ("x86_64", "AMD64") else ""
#: Two threads that redirect stderr at once would leave it redirected.
_STDERR = RLock()
_in_command = False


def set_variables() -> None:
    """For commands: sets what TensorFlow reads on import, whether by us or by a user's module."""
    global _in_command
    _in_command = True
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Otherwise a process takes nearly all of a GPU's memory, whatever it needs.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if _ONEDNN[1]:
        os.environ.setdefault(*_ONEDNN)


def import_tensorflow(lean: bool = False) -> None:
    """Imports TensorFlow and Keras, and refuses a Keras that has another backend.

    `lean` is for commands. It is quiet and faster, and Keras then does without plots and audio.
    """
    if lean:
        set_variables()
    if "keras" not in sys.modules:
        _require_backend(os.environ.get("KERAS_BACKEND") or "tensorflow")
        with contextlib.ExitStack() as stack:
            if _in_command:
                stack.enter_context(_hurried())
            if _ONEDNN[1] and _ONEDNN[0] not in os.environ:
                stack.enter_context(_native_variable(*_ONEDNN))
            with held_stderr():
                importlib.import_module("tensorflow")
    _require_backend(importlib.import_module("keras").backend.backend())


def start(threads: int | None, default: int, deterministic: bool, cache: str) -> int | None:
    """Sets TensorFlow up for a run, and returns its number of threads, if that is limited.

    That is the user's `threads`, or else what the script has set, or else the `default`. Threads
    and memory growth are fixed once TensorFlow has run anything in this process.
    """
    import_tensorflow()
    import tensorflow as tf

    if flags := compile_cache.use(cache):
        with _native_variable("TF_XLA_FLAGS", flags):
            tf.config.list_physical_devices()  # The first listing in a process reads them.
    threading = tf.config.threading
    with contextlib.suppress(RuntimeError):
        if threads or not threading.get_intra_op_parallelism_threads():
            threading.set_intra_op_parallelism_threads(threads or default)
        if not threading.get_inter_op_parallelism_threads():
            threading.set_inter_op_parallelism_threads(threading.get_intra_op_parallelism_threads())
    gpus = list(
        map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    )
    compile_cache.offer(f"{tf.__version__} {threading.get_intra_op_parallelism_threads()} {gpus}")
    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in tf.config.get_visible_devices("GPU"):
            if os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") != "false":
                tf.config.experimental.set_memory_growth(gpu, True)
    if tf.config.get_visible_devices("GPU"):  # With TF32, microbatches agree only to 1e-3.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if deterministic:
        tf.config.experimental.enable_op_determinism()
    return threading.get_intra_op_parallelism_threads() or None


def _require_backend(backend: str) -> None:
    if backend != "tensorflow":
        raise UsageError(
            f"Keras has the backend {backend}, and tfppo needs tensorflow. Set the environment "
            "variable KERAS_BACKEND=tensorflow before Keras is imported."
        )


@contextlib.contextmanager
def _hurried() -> Iterator[None]:
    """Hides needless modules, and keeps the garbage collector from searching the new ones."""
    hidden = [name for name in _NEEDLESS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def _native_variable(name: str, value: str) -> Iterator[None]:
    """Shows native code an environment variable during the block. `os.environ` never changes."""
    os.putenv(name, value)
    try:
        yield
    finally:
        if name in os.environ:
            os.putenv(name, os.environ[name])
        else:
            os.unsetenv(name)


@contextlib.contextmanager
def held_stderr(shown_on_failure: bool = True) -> Iterator[None]:
    """In a command, holds back native code's notices, unless TF_CPP_MIN_LOG_LEVEL wants them."""
    if not (_in_command and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3"):
        yield
        return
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
