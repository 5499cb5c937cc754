"""Which GPUs local workers are allowed to see."""

import os

import pytest

from tfppo.cli import local_workers
from tfppo.jobs.protocol import Job


class Recorder:
    """An executor whose jobs all succeed without running."""

    def __init__(self):
        self.jobs: list[Job] = []

    def submit(self, job):
        self.jobs.append(job)
        future = local_workers.futures.Future()
        future.set_result(0)
        return future

    def stop(self, seconds):
        """Takes back the sockets that no worker came for."""
        for job in self.jobs:
            for socket in job.function.args[1]:
                os.close(socket.detach())


@pytest.mark.parametrize(
    ("visible", "installed", "expected"),
    [
        ("4, 2,7", "GPU-a", ["4", "2", "7"]),
        (None, "GPU-a GPU-b", ["GPU-a", "GPU-b", "GPU-a"]),
        ("-1", "GPU-a", [None] * 3),
        (None, "", [None] * 3),
    ],
    ids=["chosen", "too few", "hidden", "none"],
)
def test_local_workers_take_the_gpus_in_turn(visible, installed, expected, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '%s\\n' {installed}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr("tfppo.resources.cores", lambda: 3)
    recorder = Recorder()
    monkeypatch.setattr(local_workers, "LocalExecutor", lambda _: recorder)
    assert local_workers.run([], 3) == 0
    assert [job.environment.get("CUDA_VISIBLE_DEVICES") for job in recorder.jobs] == expected
