"""Takes measurements in fresh processes, one at a time, and keeps every one of them."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.benchmark.peers import CHECKOUT
from tools.benchmark.results import Results

Sample = dict[str, Any]

_PATIENCE = 900  # Seconds after which a process counts as hung.


class ProbeError(Exception):
    """A measuring process failed or hung."""


@dataclass(frozen=True)
class Bench:
    results: Results
    seconds: float
    repeats: int
    peers_python: Path | None  # None leaves the peers out.

    def measure(
        self,
        label: str,
        probe: str,
        *,
        python: Path | None = None,
        cores: int | None = None,
        **arguments: Any,
    ) -> Sample:
        """Calls `probe(**arguments)`, a `module.function` of `probes/`, in a new process.

        With `cores`, that process and its children are pinned to so many cores.
        """
        with tempfile.TemporaryDirectory(prefix="tfppo-benchmark-") as scratch:
            command = [python or sys.executable, "-m", "tools.benchmark.probes", probe, scratch]
            launched_at = time.time()
            _run([*command, json.dumps(arguments)], cores, Path(scratch, "output"), label)
            sample = json.loads(Path(scratch, "sample.json").read_text())
        if "first_update_at" in sample:
            sample["launch_seconds"] = sample.pop("first_update_at") - launched_at
        self.results.add_sample(label, arguments, sample)
        speed = f"{sample['speed']:,.0f} per second" if "speed" in sample else "done"
        print(f"{label}: {speed} ({time.time() - launched_at:.0f} s)", file=sys.stderr)
        return sample

    def interleave(self, *contenders: Callable[[], Sample]) -> list[list[Sample]]:
        """Each contender's samples, taken in turns so that a drifting machine affects all alike."""
        rounds = [[contender() for contender in contenders] for _ in range(self.repeats)]
        return [list(samples) for samples in zip(*rounds, strict=True)]


def median(samples: Sequence[Sample], key: str = "speed") -> float:
    return statistics.median(sample[key] for sample in samples)


def available_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def _run(command: list[str | Path], cores: int | None, output: Path, label: str) -> None:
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
        status = process.wait(_PATIENCE)
    except subprocess.TimeoutExpired:
        raise ProbeError(f"{label} did not end within {_PATIENCE} s.") from None
    finally:  # Nothing that it started may take time from the next measurement.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if status:
        tail = output.read_text(errors="replace")[-3000:]
        raise ProbeError(f"{label} ended with status {status}:\n{tail}")
