"""`num_workers`: tfppo-train once per worker, as a cluster on this machine."""

import contextlib
import functools
import importlib
import os
import socket
import subprocess
import warnings
from collections.abc import Sequence
from concurrent import futures
from multiprocessing import resource_sharer

from tfppo import resources
from tfppo.distributed.local import PIPES
from tfppo.distributed.topology import Topology
from tfppo.errors import ClusterError, UsageError
from tfppo.jobs.local import LocalExecutor, signals_as_exits
from tfppo.jobs.protocol import Job, JobFailed

#: Once a worker has failed, the others get this long to say what they know.
_GRACE_SECONDS = 10.0


def run(arguments: Sequence[str], count: int) -> int:
    """Runs the workers and returns their exit status. A signal has them write a checkpoint."""
    if os.name != "posix":  # Elsewhere, no signal could ask them for a checkpoint.
        raise UsageError("`num_workers` needs Linux or macOS. On Windows, use WSL.")
    if count > (cores := resources.cores()):
        problem = f"{count} workers share {cores} core(s), so fewer would be faster."
        warnings.warn(f"{problem} Lower `num_workers`.", stacklevel=2)
    executor, patience = LocalExecutor(count), None
    with signals_as_exits():
        try:
            workers = list(map(executor.submit, _jobs(arguments, count)))
            for worker in futures.as_completed(workers):
                if worker.exception() or worker.result():
                    break
            done, patience = futures.wait(workers, _GRACE_SECONDS).done, 0
        finally:
            executor.stop(patience)
    statuses = []
    for worker in sorted(done, key=workers.index):
        try:
            statuses.append(worker.result())
        except JobFailed as error:
            raise ClusterError(
                f"Worker {workers.index(worker)} failed: {error} Use `resume` to go on from the "
                "last checkpoint."
            ) from None
    return max(statuses)


def _jobs(arguments: Sequence[str], count: int) -> list[Job[int]]:
    """Each worker has a socket to the chief, and takes the next GPU."""
    addresses, gpus, jobs = free_addresses(count), _gpus(), []
    chiefs, others = zip(*(socket.socketpair() for _ in range(1, count)), strict=True)
    for rank, ends in enumerate([chiefs, *zip(others)]):
        environment = {"TF_CONFIG": Topology(addresses, rank).text()}
        if gpus:
            environment["CUDA_VISIBLE_DEVICES"] = gpus[rank % len(gpus)]
        sockets = [resource_sharer.DupFd(end.fileno()) for end in ends]
        jobs.append(Job(functools.partial(_train, arguments, sockets), environment=environment))
        for end in ends:
            end.close()
    return jobs


def _train(arguments: Sequence[str], sockets: Sequence["resource_sharer.DupFd"]) -> int:
    os.environ[PIPES] = ",".join(str(each.detach()) for each in sockets)
    try:
        return importlib.import_module("tfppo.cli.train").main(arguments)  # Which imports this.
    except SystemExit as error:  # One worker had a signal, and all have stopped at a checkpoint.
        if isinstance(error.code, int):
            return error.code
        raise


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
