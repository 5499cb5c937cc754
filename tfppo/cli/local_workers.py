"""`--num_workers`: the same command once per worker, as a cluster on this machine."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
import time
import warnings
from collections.abc import Sequence

from tfppo import resources
from tfppo.config.imports import python_command
from tfppo.distributed.local import PIPES
from tfppo.distributed.topology import Topology
from tfppo.errors import ClusterError, UsageError
from tfppo.training.signals import stop_signals

#: Once a worker has failed, the others get this long to say what they know.
_GRACE_SECONDS = 10.0


def run(arguments: Sequence[str], count: int) -> int:
    """Starts the workers, passes signals on to them, and returns their exit status."""
    if os.name != "posix":  # Elsewhere, no signal could ask them for a checkpoint.
        raise UsageError("--num_workers needs Linux or macOS. On Windows, use WSL.")
    if count > (cores := resources.cores()):
        problem = f"{count} workers share {cores} core(s), so fewer would be faster."
        warnings.warn(f"{problem} Lower --num_workers.", stacklevel=2)
    addresses, gpus = free_addresses(count), _gpus()
    command = [*python_command("tfppo.cli.train"), *arguments]
    workers: list[subprocess.Popen[bytes]] = []
    passed_on: set[int] = set()

    def pass_on(number: int, frame: object) -> None:
        passed_on.add(number)
        for worker in workers:
            worker.send_signal(number)

    usual = {number: signal.signal(number, pass_on) for number in stop_signals()}
    try:
        chiefs, others = zip(*(socket.socketpair() for _ in range(1, count)), strict=True)
        for rank, ends in enumerate([chiefs, *zip(others)]):
            pipes = [end.fileno() for end in ends]
            own = {"TF_CONFIG": Topology(addresses, rank).text(), PIPES: ",".join(map(str, pipes))}
            if gpus:
                own["CUDA_VISIBLE_DEVICES"] = gpus[rank % len(gpus)]
            workers.append(
                subprocess.Popen(
                    command, stdin=subprocess.PIPE, env=os.environ | own, pass_fds=pipes
                )
            )
            for end in ends:
                end.close()
        return _outcome(workers, passed_on)
    finally:
        for worker in workers:
            with worker:
                worker.kill()
        for number, handler in usual.items():
            signal.signal(number, handler)


def follow_launcher() -> None:
    """In a local worker: ends it as soon as the launcher is gone, even by SIGKILL."""

    def watch() -> None:
        os.read(0, 1)  # The launcher holds the other end, and never writes.
        os._exit(1)

    if PIPES in os.environ:
        threading.Thread(target=watch, daemon=True).start()


def _outcome(workers: Sequence["subprocess.Popen[bytes]"], passed_on: set[int]) -> int:
    deadline = float("inf")
    while None in (statuses := [each.poll() for each in workers]) and time.monotonic() < deadline:
        if any(statuses):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        time.sleep(0.05)
    for rank, status in enumerate(statuses):
        if status and status < 0 and -status not in passed_on:
            raise ClusterError(
                f"Worker {rank} died of signal {-status} ({signal.strsignal(-status)}). Use "
                "--resume to go on from the last checkpoint."
            )
    return max(128 - status if status < 0 else status for status in statuses if status is not None)


def free_addresses(count: int) -> tuple[str, ...]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return tuple(f"127.0.0.1:{each.getsockname()[1]}" for each in sockets)


def _gpus() -> list[str]:
    """The ids of the GPUs that this process may use, found without TensorFlow."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [each for each in visible.replace(" ", "").split(",") if each not in ("", "-1")]
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []
