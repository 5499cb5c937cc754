"""The program of one worker process. `Processes` starts it."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection

from tfppo.envs.vector.host import Host
from tfppo.envs.vector.process import Waiter

_SET_PARENT_DEATH_SIGNAL = 1


def serve(connection: Connection, waiter: Waiter) -> None:
    sys.path[:] = connection.recv()
    with contextlib.closing(Host()) as host:
        while waiter.readable([connection.fileno()]):
            connection.send_bytes(host.answer(connection.recv_bytes()))


def end_with(parent: int) -> None:
    """Ends this process soon after its parent, even from inside an environment that hangs."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    descriptor, parent, from_main_thread, spins = map(int, sys.argv[1:])
    os.set_inheritable(descriptor, False)  # A simulator's own child would hide this one's death.
    # Signals to the process group are for the parent, which needs us until its checkpoint is made.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=end_with, args=[parent], daemon=True).start()
    # Linux can end even a worker that hangs in C, but goes by the thread that started it.
    if from_main_thread and sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(descriptor), Waiter(bool(spins)))
