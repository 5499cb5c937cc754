"""Measures what one sum over workers costs, by the size of the gradient.

    python -m tools.allreduce_cost [--workers=2] [--sizes=11000,1700000] [--repeats=200]

It starts local workers on loopback. With TF_CONFIG set, it is one worker of that cluster instead:
run it on every host. The default sizes are those of the MLP for HalfCheetah and of the Nature CNN.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

from tfppo.cli.local_workers import free_addresses
from tfppo.config import Config
from tfppo.distributed.topology import Topology
from tfppo.launch import join


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--sizes", default="11000,1700000", help="float32 numbers per sum")
    parser.add_argument("--repeats", type=int, default=200)
    options = parser.parse_args()
    if options.workers < 2:
        parser.error("--workers must be at least 2")
    if Topology.read():
        measure([int(size) for size in options.sizes.split(",")], options.repeats)
        return 0
    addresses = free_addresses(options.workers)
    command = [sys.executable, "-m", "tools.allreduce_cost", *sys.argv[1:]]
    workers = [
        subprocess.Popen(command, env=os.environ | {"TF_CONFIG": Topology(addresses, rank).text()})
        for rank in range(options.workers)
    ]
    return max(abs(worker.wait()) for worker in workers)


def measure(sizes: list[int], repeats: int) -> None:
    cluster = join(Config(threads=1))
    import tensorflow as tf

    for size in sizes:
        gradient, milliseconds = tf.ones(size), []
        cluster.sum(gradient)  # Traces it.
        for _ in range(repeats):
            began = time.perf_counter()
            cluster.sum(gradient)
            milliseconds.append(1000 * (time.perf_counter() - began))
        if cluster.rank == 0:
            median, mean = statistics.median(milliseconds), statistics.fmean(milliseconds)
            about = f"{cluster.size} workers, {size:,} numbers"
            print(f"{about}: median {median:.2f} ms, mean {mean:.2f} ms", flush=True)


if __name__ == "__main__":
    sys.exit(main())
