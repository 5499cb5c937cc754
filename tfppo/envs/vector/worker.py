"""The program of one environment worker. `Workers` starts it."""

import contextlib
import ctypes
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback

from tfppo.envs.adapters.discovery import discover
from tfppo.envs.vector.process import Channel, shared_frames
from tfppo.envs.vector.serial import SerialVectorizer
from tfppo.errors import Error

_SET_PARENT_DEATH_SIGNAL = 1


def serve(channel: Channel, memory: int, index: int) -> None:
    sys.path[:], recipe, blocks = channel.receive()
    try:
        source, specs, config, seed = pickle.loads(recipe)
        frames = shared_frames(memory, specs, config.num_env)
        envs = {env: source.make() for env in blocks[index]}
        if 0 in envs:
            discover(envs[0], config, seed)  # It has the same past as it would in-process.
        block = SerialVectorizer(envs, frames, config)
    except Exception:
        channel.send(traceback.format_exc())
        return
    channel.send(None)
    with contextlib.closing(block):
        while True:
            method, *arguments = channel.receive() or ("step", None)
            try:
                reply = getattr(block, method)(*arguments) or None
            except Error as error:
                reply = str(error)
            except Exception:
                reply = traceback.format_exc()
            channel.send(reply)


def end_with(parent: int) -> None:
    """Ends this process soon after its parent, even from inside an environment that hangs."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    index, connection, memory, parent, from_main_thread = map(int, sys.argv[1:])
    # Signals to the process group are for the parent, which needs us until its checkpoint is made.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    end_with(parent)
    # Linux can end even a worker that hangs in C, but goes by the thread that started it.
    if from_main_thread and sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Channel(socket.socket(fileno=connection)), memory, index)
