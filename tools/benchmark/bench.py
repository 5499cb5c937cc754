"""Takes measurements in fresh processes, of which one runs at a time, and keeps them all."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.benchmark.peers import CHECKOUT
from tools.benchmark.results import Results

Sample = dict[str, Any]
#: A measurement under way. Each `next` lets its process run for one turn.
Turns = Generator[None, None, Sample]

_PATIENCE = 3600  # Seconds after which a process counts as hung.


class ProbeError(Exception):
    """A measuring process failed or hung."""


@dataclass(frozen=True)
class Bench:
    results: Results
    seconds: float
    repeats: int
    peers_python: Path | None  # None leaves the peers out.
    release: Path | None = None  # A checkout of an earlier tfppo, to measure beside this one.

    def turns(
        self,
        label: str,
        probe: str,
        *,
        python: Path | None = None,
        cores: int | None = None,
        **arguments: Any,
    ) -> Turns:
        """Calls `probe(**arguments)`, a `module.function` of `probes/`, in a new process.

        With `cores`, that process and its children are pinned to so many cores.
        """
        with tempfile.TemporaryDirectory(prefix="tfppo-benchmark-") as scratch:
            command = [python or sys.executable, "-m", "tools.benchmark.probes", probe, scratch]
            launched_at = time.time()
            yield from _run(
                [*command, json.dumps(arguments)], cores, Path(scratch, "output"), label
            )
            sample = json.loads(Path(scratch, "sample.json").read_text())
        if "first_update_at" in sample:
            sample["launch_seconds"] = sample.pop("first_update_at") - launched_at
        self.results.add_sample(label, arguments, sample)
        speed = f"{sample['speed']:,.0f} per second" if "speed" in sample else "done"
        print(f"{label}: {speed}", file=sys.stderr)
        return sample

    def interleave(self, *contenders: Callable[[], Turns]) -> list[list[Sample]]:
        """Each contender's samples, over `repeats` rounds of fresh processes."""
        rounds = [in_turns(*(start() for start in contenders)) for _ in range(self.repeats)]
        return [list(samples) for samples in zip(*rounds, strict=True)]


def in_turns(*measurements: Turns) -> list[Sample]:
    """A shared machine's speed can halve in a minute. In short turns, that hits all alike."""
    samples: dict[Turns, Sample] = {}
    with contextlib.ExitStack() as stack:
        for each in measurements:
            stack.callback(each.close)
        while waiting := [each for each in measurements if each not in samples]:
            for each in waiting:
                try:
                    next(each)
                except StopIteration as end:
                    samples[each] = end.value
    return [samples[each] for each in measurements]


def median(samples: Sequence[Sample], key: str = "speed") -> float:
    return statistics.median(sample[key] for sample in samples)


def available_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def _run(command: list[str | Path], cores: int | None, output: Path, label: str) -> Iterator[None]:
    with output.open("w") as stream:
        process = subprocess.Popen(
            command,
            cwd=CHECKOUT,
            stdout=stream,
            stderr=stream,
            start_new_session=True,
            preexec_fn=lambda: os.sched_setaffinity(0, available_cores()[:cores]),
        )
    try:
        while _stops(process, label):
            yield
            process.send_signal(signal.SIGCONT)
    finally:  # Nothing that it started may take time from the next measurement.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if status := process.returncode:
        tail = output.read_text(errors="replace")[-3000:]
        raise ProbeError(f"{label} ended with status {status}:\n{tail}")


def _stops(process: subprocess.Popen, label: str) -> bool:
    """Waits for the end of its turn. False if the process itself has ended."""
    deadline, events = time.monotonic() + _PATIENCE, os.WSTOPPED | os.WEXITED
    while not (event := os.waitid(os.P_PID, process.pid, events | os.WNOHANG | os.WNOWAIT)):
        if time.monotonic() > deadline:
            raise ProbeError(f"{label} did not end its turn within {_PATIENCE} s.")
        time.sleep(0.05)
    return event.si_code == os.CLD_STOPPED
