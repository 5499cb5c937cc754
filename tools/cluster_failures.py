"""Trains across two network namespaces, kills a worker, cuts the link, and resumes after each.

    sudo python -m tools.cluster_failures [--worker_timeout=10] [-- TRAIN_FLAGS]

The two hosts share no files, and their only link is to each other. At the end, the weights and
episodes must equal those of an undisturbed run. It needs Linux, iproute2 and root.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tfppo.checkpoint import store
from tfppo.distributed.topology import Topology

HOSTS = [f"tfppo-{os.getpid()}-{rank}" for rank in range(2)]
ADDRESSES = ("10.0.0.1", "10.0.0.2")
FLAGS = ["--env=CartPole-v1", "--seed=1", "--num_env=2", "--nsteps=8", "--noptepochs=1"]
RECORDS = ["--num_timesteps=1600", "--save_interval=5", "--noprogress", "--resume"]

Workers = list[subprocess.Popen[str]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--worker_timeout", type=float, default=10)
    parser.add_argument("flags", nargs="*", help="for tfppo-train, such as --eager")
    options = parser.parse_args()
    flags = [*FLAGS, *RECORDS, f"--worker_timeout={options.worker_timeout}", *options.flags]
    limit = 1.5 * options.worker_timeout + 10

    with two_hosts(), tempfile.TemporaryDirectory() as folder:
        broken, whole = Path(folder, "broken"), Path(folder, "whole")
        with training(broken, flags) as workers:
            disturb("Killed worker 1", workers, broken, 7, workers[1].kill, limit)
        with training(broken, flags) as workers:
            disturb("Cut the link", workers, broken, 17, lambda: set_link("down"), limit)
        set_link("up")
        for path in broken, whole:
            with training(path, flags) as workers:
                for worker in workers:
                    output = worker.communicate()[0]
                    require(worker.returncode == 0, output)
        np.testing.assert_equal(result(broken), result(whole))
    print("Resumed after both. The weights and episodes are those of an undisturbed run.")
    return 0


def disturb(
    what: str, workers: Workers, path: Path, update: int, act: Callable[[], None], limit: float
) -> None:
    """Calls `act` after that update. Every survivor must end within `limit` seconds and say why."""
    progress = path / "0" / "progress.csv"
    while not progress.exists() or progress.read_text().count("\n") <= update:
        for worker in workers:
            require(worker.poll() is None, "" if worker.poll() is None else worker.communicate()[0])
        time.sleep(0.02)
    act()
    began = time.monotonic()
    for rank, worker in enumerate(workers):
        output = worker.communicate(timeout=began + limit - time.monotonic())[0]
        if worker.returncode != -9:
            require(worker.returncode == 1 and "lost its connection" in output, output)
            seconds, last = time.monotonic() - began, output.splitlines()[-1]
            print(
                f"{what}. Worker {rank} had ended after {seconds:.1f} s with\n  {last}", flush=True
            )


def result(path: Path) -> list[object]:
    episodes = {
        monitor.name: [line.rsplit(",", 1)[0] for line in monitor.read_text().splitlines()[1:]]
        for monitor in path.glob("*/*.monitor.csv")
    }
    return [store.read(path / "0").policies, episodes]


@contextlib.contextmanager
def training(path: Path, flags: Sequence[str]) -> Iterator[Workers]:
    ports, workers = tuple(f"{address}:2222" for address in ADDRESSES), []
    with contextlib.ExitStack() as stack:
        for rank, host in enumerate(HOSTS):
            command = [sys.executable, "-m", "tfppo.cli.train", f"--log_path={path / str(rank)}"]
            worker = subprocess.Popen(
                ["ip", "netns", "exec", host, *command, *flags],
                env=os.environ | {"TF_CONFIG": Topology(ports, rank).text()},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        yield workers


@contextlib.contextmanager
def two_hosts() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for host in HOSTS:
            ip(f"netns add {host}")
            stack.callback(ip, f"netns delete {host}")
        ip(f"-n {HOSTS[0]} link add wire type veth peer name wire netns {HOSTS[1]}")
        for host, address in zip(HOSTS, ADDRESSES, strict=True):
            ip(f"-n {host} address add {address}/24 dev wire")
            ip(f"-n {host} link set lo up")
        set_link("up")
        yield


def set_link(state: str) -> None:
    for host in HOSTS:
        ip(f"-n {host} link set wire {state}")


def ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


def require(condition: bool, output: str) -> None:
    if not condition:
        raise SystemExit(f"A worker did not end as it should:\n{output}")


if __name__ == "__main__":
    sys.exit(main())
