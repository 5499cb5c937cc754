"""Measures tfppo against Stable-Baselines3, sb3-contrib, SBX and rejax. Needs Linux.

Prints Markdown tables with each target beside its figure, and writes every measurement as JSON.
Run it from the checkout, on an otherwise idle machine. Only the ratios carry over to another.
"""

import argparse
import functools
import os
import sys
from pathlib import Path

from tools.benchmark import peers, tables
from tools.benchmark.bench import Bench, ProbeError
from tools.benchmark.results import Results
from tools.benchmark.studies import (
    arrival,
    large,
    launch,
    memory,
    microbatch,
    scaling,
    simulators,
    speed,
    workers,
)
from tools.benchmark.workloads import WORKLOADS

STUDIES = {
    **{name: functools.partial(speed.study, name) for name in WORKLOADS},
    "launch": launch.study,
    "closing": launch.closing,
    "large": large.study,
    "fitting": large.fitting,
    "bfloat16": large.bfloat16,
    "memory": memory.study,
    "microbatch": microbatch.study,
    "scaling": scaling.study,
    "workers": workers.study,
    "simulators": simulators.study,
    **{f"score-{name}": functools.partial(arrival.study, name) for name in arrival.TASKS},
    "score-minatar": arrival.minatar,
    "brax": arrival.brax,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(STUDIES)} (default: all)")
    add("--only_tfppo", action="store_true", help="for tuning: no peers, and one run by default")
    add("--repeats", type=int, help="interleaved runs per contender (default: 3)")
    add("--release", type=os.path.abspath, metavar="DIR", help="a checkout to measure as well")
    add("--seconds", type=float, default=4, help="time measured in a run (default: 4)")
    add(
        "--peers",
        type=Path,
        default=peers.DEFAULT_DIRECTORY,
        metavar="DIR",
        help="virtual environment to install the peers into (default: .venv-peers)",
    )
    add(
        "--out",
        type=Path,
        default=Path("runs/benchmark.json"),
        metavar="FILE",
        help="where the JSON goes (default: runs/benchmark.json)",
    )
    arguments = parser.parse_args()
    arguments.names = list(dict.fromkeys(arguments.names or STUDIES))
    if arguments.repeats is None:
        arguments.repeats = 1 if arguments.only_tfppo else 3
    if unknown := [name for name in arguments.names if name not in STUDIES]:
        parser.error(f"there is no workload {unknown[0]}. Choose from {', '.join(STUDIES)}.")
    if arguments.repeats < 1 or arguments.seconds <= 0:
        parser.error("--repeats and --seconds must be positive.")
    if sys.platform != "linux":
        parser.error("the benchmark pins cores and reads /proc, so it needs Linux.")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    has_peers = any(WORKLOADS[name].peers for name in arguments.names if name in WORKLOADS)
    has_peers |= any(x.startswith(("large", "simulators", "score-")) for x in arguments.names)
    python = peers.install(arguments.peers) if has_peers and not arguments.only_tfppo else None
    results = Results(arguments.out)
    bench = Bench(results, arguments.seconds, arguments.repeats, python, arguments.release)

    try:
        for name in arguments.names:
            try:
                for title, row in STUDIES[name](bench):
                    results.add_row(title, row)
            except ProbeError as error:
                print(f"error: {error}", file=sys.stderr)
                results.add_failure(name, str(error))
    except KeyboardInterrupt:
        results.add_failure(name, "Interrupted.")

    print("{processor}, {cores} cores, {memory_gb} GB.".format(**results.hardware), end=" ")
    print(f"Timings are medians of {bench.repeats}. Every measurement is in {results.path}.")
    for title, rows in results.tables.items():
        print(f"\n### {title}\n\n{tables.markdown(rows)}")
    if results.failures:
        print(f"\nNot finished: {', '.join(results.failures)}.")
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
