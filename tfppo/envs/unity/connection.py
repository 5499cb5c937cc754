"""The line to one player. The trainer is a gRPC server, which the player calls at every step."""

import contextlib
import itertools
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any

import grpc

from tfppo.envs.unity import messages
from tfppo.envs.unity.messages import Message, Proto
from tfppo.errors import EnvError, NotFoundError, UsageError

#: Ends a build and its children when its input closes, which it does however the trainer ends.
_GUARD = "import os, sys; sys.stdin.read(); getattr(os, 'killpg', os.kill)(int(sys.argv[1]), 9)"
_SECONDS_TO_QUIT = 3
_ports_in_use: set[int] = set()


def find_build(name: str) -> Path:
    """The program, which may be named without its suffix."""
    path = Path(name).expanduser().absolute()
    for found in (Path(f"{path}{suffix}") for suffix in ("", ".x86_64", ".exe", ".app")):
        found = next(found.glob("Contents/MacOS/*"), found)
        if found.is_file():
            return found
    raise NotFoundError(
        f"There is no Unity build at {path}. Name its program, as in `env='unity/Build/Game'` or "
        "`env='unity//home/me/Game.x86_64'`, or use `env='unity/editor'`."
    )


class _Daemons(futures.Executor):
    """A pool's threads would keep Python from exiting while a player waits for its answer."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future:
        future: futures.Future = futures.Future()

        def run() -> None:
            future.set_result(function(*args, **kwargs))

        threading.Thread(target=run, daemon=True).start()
        return future


class Connection:
    """Listens on loopback, on the first port from `base_port` that this process is not using.

    With 0, the system chooses one. Without a `command` to launch, it waits for the editor.
    """

    def __init__(self, command: list[str] | None, base_port: int, timeout: float) -> None:
        self._calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._timeout, self._failed = timeout, False
        self._build: subprocess.Popen | None = None
        self.log = "the editor's console"
        options = {"grpc.so_reuseport": 0, "grpc.max_receive_message_length": -1}
        methods = {messages.METHOD: grpc.unary_unary_rpc_method_handler(self._serve)}
        handler = grpc.method_handlers_generic_handler(messages.SERVICE, methods)
        self._server = grpc.server(_Daemons(), [handler], options=list(options.items()))
        port = next(x for x in itertools.count(base_port) if not (command and x in _ports_in_use))
        try:
            self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        except RuntimeError:
            raise UsageError(
                f"Port {port} is in use, perhaps by another trainer, so no Unity player was "
                "started. End that, or give another base_port in `env_kwargs`."
            ) from None
        self._server.start()
        _ports_in_use.add(self.port)
        if command:
            self._launch(command)
        else:
            print(f"Listening on port {self.port}. Press Play in Unity's editor.", file=sys.stderr)
            self._calls.put(self._calls.get())

    def _serve(self, request: bytes, context: object) -> bytes:
        self._calls.put(request)
        return self._answers.get()

    def _launch(self, command: list[str]) -> None:
        descriptor, self.log = tempfile.mkstemp(".log", "unity-player-")
        os.close(descriptor)
        command = [*command, "--mlagents-port", str(self.port), "-logFile", self.log]
        try:
            with open(self.log, "ab") as log:
                apart: dict[str, Any] = {"stdout": log, "stderr": log, "start_new_session": True}
                self._build = subprocess.Popen(command, stdin=subprocess.DEVNULL, **apart)
        except OSError as error:
            self.close()
            os.remove(self.log)
            raise UsageError(f"Cannot start the build {command[0]}: {error.strerror}.") from None
        guard = [sys.executable, "-I", "-S", "-c", _GUARD, str(self._build.pid)]
        self._guard = subprocess.Popen(
            guard, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        )

    def send(self, **content: object) -> None:
        answer = Message(header={"status": messages.OK}, input=content)
        self._answers.put(answer.SerializeToString())

    def receive(self, read: Callable[[Proto], Any]) -> Any:
        """What `read` makes of the player's next message. If it raises, that is malformed."""
        data = self._next_call()
        try:
            message = Message.FromString(data)
            if not message.header.status:
                raise ValueError("it has no header")
            if message.header.status == messages.OK:
                return read(message.output)
        except Exception as error:  # Damage can surface as almost any error.
            raise self.error(f"sent a malformed message: {error}.") from None
        raise self.error("has quit.")

    def _next_call(self) -> bytes:
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            with contextlib.suppress(queue.Empty):
                return self._calls.get(timeout=0.1)
            if self._build and (status := self._build.poll()) is not None:
                how = f"signal {-status}" if status < 0 else f"exit status {status}"
                raise self.error(f"ended with {how}.")
        raise self.error(
            f"has been silent for {self._timeout:g} seconds. It needs an agent whose Behavior Type "
            "is Default. If it is only slow, raise `env_timeout`."
        )

    def error(self, problem: str) -> EnvError:
        self._failed = True
        return EnvError(f"The Unity player on port {self.port} {problem} Its log is {self.log}")

    def close(self) -> None:
        """The log is kept only if an error has named it."""
        for _ in range(2):  # The player may call once more, to say that it is closing too.
            self._answers.put(Message(header={"status": messages.CLOSING}).SerializeToString())
        if self._build:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._build.wait(_SECONDS_TO_QUIT)
            self._guard.communicate()
            self._build.wait()
            if not self._failed:
                Path(self.log).unlink(missing_ok=True)
        self._server.stop(0.2).wait()
        _ports_in_use.discard(self.port)
