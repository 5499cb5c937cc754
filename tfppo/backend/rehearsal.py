"""Asks a question that takes TensorFlow to answer, without starting TensorFlow.

Its first op fixes the threads for good. So a fork of this process answers, and ends, and with it
goes all that a user's code did to its memory.
"""

import contextlib
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import NoReturn

import psutil
import tensorflow as tf

from tfppo.backend import graphs, private

#: After this, the fork is interrupted as by Ctrl-C, so that a download can tidy up. After twice
#: as long it is killed: it may wait for a lock that another thread held.
_SECONDS = 20


def holds(claim: Callable[[], bool]) -> bool:
    """False also if it raises, if the threads are settled already, or where forking is unsafe."""
    settled = private.has_started() or tf.config.threading.get_intra_op_parallelism_threads()
    uses_cuda = private.has_listed_devices() and graphs.has_gpu()
    if settled or uses_cuda or sys.platform != "linux":
        return False
    with contextlib.suppress(OSError, psutil.Error), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside other threads.
        fork = psutil.Process(os.fork() or _answer(claim))
        try:
            return fork.wait(2 * _SECONDS) == 0
        finally:
            if fork.is_running():
                fork.kill()
                fork.wait()
    return False


def _answer(claim: Callable[[], bool]) -> NoReturn:
    """By the exit status. It shows nothing, leaves the GPU alone, and finalises nothing."""
    try:
        gc.disable()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(_SECONDS)
        with open(os.devnull, "r+") as null:
            for descriptor in range(3):
                os.dup2(null.fileno(), descriptor)
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
            tf.config.set_visible_devices([], "GPU")
            with contextlib.redirect_stdout(null), contextlib.redirect_stderr(null):
                os._exit(0 if claim() else 1)
    finally:
        os._exit(1)
