"""Asks a question that takes TensorFlow to answer, without starting TensorFlow.

Its first op fixes the threads for good. So a fork of this process answers, and ends, and with it
goes all that a user's code did to its memory.
"""

import contextlib
import gc
import os
import signal
import stat
import sys
import threading
import warnings
from collections.abc import Callable
from typing import NoReturn

import psutil
import tensorflow as tf

from tfppo.backend import graphs, private

#: After this, the fork is interrupted as by Ctrl-C, so that a download can tidy up. After twice
#: as long it is killed: it may wait for a lock that another thread held.
_SECONDS = 20


def confirms(claim: Callable[[], bool]) -> bool:
    """Whether a fork finds the `claim` true. Without a fork or an answer, it is not confirmed."""
    if not _is_possible():
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside native threads.
            child = os.fork()
        if not child:
            _answer(claim)
        return _status(psutil.Process(child)) == 0
    except (OSError, psutil.Error):
        return False


def _is_possible() -> bool:
    """The threads must still be open. CUDA and a pool of threads do not survive a fork."""
    settled = private.has_started() or tf.config.threading.get_intra_op_parallelism_threads()
    uses_cuda = private.has_listed_devices() and graphs.has_gpu()
    alone = all(x.daemon or x is threading.current_thread() for x in threading.enumerate())
    return sys.platform == "linux" and alone and not (settled or uses_cuda)


def _status(fork: psutil.Process) -> int | None:
    try:
        return fork.wait(2 * _SECONDS)
    finally:
        if fork.is_running():
            fork.kill()
            fork.wait()


def _answer(claim: Callable[[], bool]) -> NoReturn:
    """By the exit status. It shows nothing, leaves the GPU alone, and finalises nothing."""
    try:
        gc.disable()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(_SECONDS)
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if os.path.lexists(f"/proc/self/fd/{descriptor}"):  # The listing's own is gone.
                _detach(descriptor)
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        tf.config.set_visible_devices([], "GPU")
        with (
            open(os.devnull, "w") as null,
            contextlib.redirect_stdout(null),
            contextlib.redirect_stderr(null),
        ):
            os._exit(0 if claim() else 1)
    finally:
        os._exit(1)


def _detach(descriptor: int) -> None:
    """A file that is only read gets a position of its own. Any other descriptor leads nowhere."""
    import fcntl

    reads_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    if reads_only and stat.S_ISREG(os.fstat(descriptor).st_mode):
        own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
        os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    else:
        own = os.open(os.devnull, os.O_RDWR)
    os.dup2(own, descriptor)
    os.close(own)
