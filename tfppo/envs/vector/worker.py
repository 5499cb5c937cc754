"""The program of one environment worker. `ProcessVectorizer` starts it."""

import contextlib
import ctypes
import os
import pickle
import signal
import sys
import threading
import time
import traceback

import cloudpickle

from tfppo.envs.random_streams import RandomStreams
from tfppo.envs.vector import variables
from tfppo.envs.vector.channel import Channel, Failure, shared_time_steps, with_items
from tfppo.envs.vector.serial import SerialVectorizer
from tfppo.errors import Error

_SET_PARENT_DEATH_SIGNAL = 1


def serve(channel: Channel, memory: int, index: int) -> None:
    sys.path[:], task, blocks = channel.receive()
    try:
        copies, specs, values = pickle.loads(task)
        for place, value in values:
            if cloudpickle.dumps(variables.get(place)) != cloudpickle.dumps(value):
                variables.put(place, value, in_place=False)
        envs = copies.open(blocks[index])
        if 0 in envs:
            copies.discover(envs[0])  # It has the same past as it would in-process.
        time_steps = shared_time_steps(memory, specs, copies.count)
        vectorizer = SerialVectorizer(envs, time_steps, copies.episodes)
    except Exception as error:
        channel.send(_failure(error))
        return
    channel.send(None)
    with contextlib.closing(vectorizer), RandomStreams(copies.seed + index):
        while True:
            method, *arguments = channel.receive() or ("step", None)
            try:
                if method == "each":
                    channel.send(vectorizer.each(*pickle.loads(*arguments)), cloudpickle.dumps)
                elif method == "share":
                    for number, change in pickle.loads(*arguments).items():
                        variables.put(values[number][0], *change)
                    channel.send(None)
                else:
                    episodes = getattr(vectorizer, method)(*arguments)
                    channel.send(with_items(episodes or [], time_steps) or None)
            except Exception as error:
                channel.send(_failure(error, asked=method == "each"))


def _failure(error: Exception, asked: bool = False) -> Failure:
    """Our own errors travel whole, and so does the lack of an attribute that was `asked` for."""
    if isinstance(error, Error):
        return Failure(str(error), error)
    lacking = asked and isinstance(error, AttributeError)
    return Failure(traceback.format_exc(), AttributeError(str(error)) if lacking else None)


def end_with(parent: int) -> None:
    """Ends this process soon after its parent, even from inside an environment that hangs."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    index, connection, memory, parent, from_main_thread = map(int, sys.argv[1:])
    # Signals to the process group are for the parent, which needs us until its checkpoint is made.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=end_with, args=[parent], daemon=True).start()
    # Linux can end even a worker that hangs in C, but goes by the thread that started it.
    if from_main_thread and sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Channel(connection), memory, index)
