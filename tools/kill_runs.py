"""Kills runs with SIGKILL at random moments, and checks that resuming them changes nothing.

    python -m tools.kill_runs [--kills=32] [--kinds=recurrent,turn-based] [-- TRAIN_FLAGS]

Each kind of run is trained once without a break, and once as a chain: killed, resumed, killed
again. Both must end with the same weights, optimiser, episodes and logs. A chain's first kill comes
before any checkpoint and its last during the export; every third lands inside a save. The runs are
forks of this process, which spares each the import of TensorFlow. It needs Linux or macOS.
"""

import argparse
import csv
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfppo.backend import startup
from tfppo.checkpoint import store
from tfppo.cli import train

KINDS = {
    "feed-forward": ["--env=Pendulum-v1", "--frame_stack=2", "--value_normalizer=popart"],
    "recurrent": ["--env=CartPole-v1", "--network=lstm", "--nlstm=8", "--chunk_length=4"],
    "multi-agent": ["--env=mpe/simple_spread-v4", "--network=mlp", "--chunk_length="],
    "turn-based": ["--env=classic/tictactoe-v3", "--network=mlp", "--chunk_length="],
}
_SMALL = ["--seed=1", "--num_env=2", "--nsteps=12", "--nminibatches=2", "--noptepochs=1"]
_RECORDS = ["--num_hidden=16", "--log_interval=1", "--save_interval=3", "--noprogress"]
_STEPS_PER_UPDATE, _UPDATES_PER_KILL = 24, 4


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=32, help="over all kinds")
    parser.add_argument("--kinds", default=",".join(KINDS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("flags", nargs="*", help="for tfppo-train, such as --eager")
    options = parser.parse_args()
    kinds, rng, failed = options.kinds.split(","), random.Random(options.seed), False
    startup.import_tensorflow(lean=True)
    import tfppo.agent  # noqa: F401

    for kind in kinds:
        kills = max(3, -(-options.kills // len(kinds)))
        total = f"--num_timesteps={_STEPS_PER_UPDATE * _UPDATES_PER_KILL * kills}"
        flags = [*KINDS[kind], *_SMALL, *_RECORDS, total, *options.flags]
        with tempfile.TemporaryDirectory() as folder:
            whole, broken = Path(folder, "whole"), Path(folder, "broken")
            run(whole, flags)
            killed, in_a_save = chain(broken, flags, kills, rng)
            faults = differences(whole, broken)
        faults += ["a kill came too late"] * (killed < kills)
        verdict = f"DIFFERENT: {', '.join(faults)}" if faults else "identical"
        print(f"{kind}: {killed} kills, {in_a_save} during a save: {verdict}", flush=True)
        failed |= bool(faults)
    return int(failed)


def chain(path: Path, flags: Sequence[str], kills: int, rng: random.Random) -> tuple[int, int]:
    """Returns how many kills there were, and how many of them left half a checkpoint behind."""
    killed = in_a_save = 0
    for i in range(kills):
        if i == kills - 1:
            fuse = _after_opening("tfppo.json", 1, _within(rng))
        elif i % 3 == 1:
            fuse = _after_opening(".ckpt.partial", rng.randint(1, 2), _calls(rng.randint(1, 2000)))
        else:
            fuse = _after_opening("progress.csv", rng.randint(2, 6) if i else 2, _within(rng))
        killed += run(path, flags, fuse) == -signal.SIGKILL
        in_a_save += any(path.glob("checkpoints/*.partial"))
    run(path, flags)
    return killed, in_a_save


def run(path: Path, flags: Sequence[str], fuse: Callable[..., None] | None = None) -> int | None:
    def child() -> None:
        if fuse:
            sys.addaudithook(fuse)
        sys.exit(train.main([*flags, f"--log_path={path}", "--resume"]))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        raise SystemExit(f"The run in {path} failed with status {process.exitcode}.")
    return process.exitcode


def differences(whole: Path, broken: Path) -> list[str]:
    ours, theirs = contents(whole), contents(broken)
    faults = []
    for name in sorted(ours.keys() | theirs.keys()):
        try:
            np.testing.assert_equal(ours.get(name), theirs.get(name))
        except AssertionError:
            faults.append(name)
    return faults


def contents(run: Path) -> dict[str, Any]:
    """All that a run leaves behind, apart from times."""

    def table(path: Path) -> list[dict[str, str]]:
        lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
        return [{k: v for k, v in row.items() if not _is_time(k)} for row in csv.DictReader(lines)]

    state = store.read(run)
    found = {key: getattr(state, key) for key in ("policies", "optimizers", "workers", "updates")}
    found |= {path.name: table(path) for path in run.glob("*.csv")}
    found["files"] = sorted(str(path.relative_to(run)) for path in run.glob("[ce]*/*"))
    return found | {"events": _event_steps(run)}


def _event_steps(run: Path) -> list[int]:
    """Reads the TFRecord framing itself, since TensorFlow must not run before a fork."""
    from tensorflow.core.util.event_pb2 import Event

    data, steps = b"".join(path.read_bytes() for path in sorted(run.glob("tb/*"))), []
    while data:
        end = 12 + int.from_bytes(data[:8], "little")
        steps.append(Event.FromString(data[12:end]).step)
        data = data[end + 4 :]
    return [step for step in steps if step]


def _is_time(column: str) -> bool:
    return column in ("t", "fps", "misc/time_elapsed") or column.startswith("time/")


def _after_opening(name: str, count: int, light: Callable[[], None]) -> Callable[..., None]:
    """An audit hook that calls `light` when a file of that name is opened for the count-th time."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal count
        if event == "open" and name in str(arguments[0]) and "r" not in str(arguments[1]):
            count -= 1
            if count == 0:
                light()

    return hook


def _within(rng: random.Random) -> Callable[[], None]:
    """Some time in the next 20 ms of work, so that a busy machine does not shift the moment."""
    seconds = rng.uniform(0, 0.02)

    def wait(until: float) -> None:
        while time.process_time() < until:
            time.sleep(0.0005)
        _die()

    return lambda: threading.Thread(target=wait, args=[time.process_time() + seconds]).start()


def _calls(count: int) -> Callable[[], None]:
    """After so many function calls. A save is too short for a timer."""

    def countdown(*_: Any) -> None:
        nonlocal count
        count -= 1
        if count == 0:
            _die()

    return lambda: sys.setprofile(countdown)


def _die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main())
