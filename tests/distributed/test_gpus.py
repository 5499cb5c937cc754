"""Which GPUs the processes that tfppo starts are allowed to see."""

import json
import os
import sys

import gymnasium
import pytest

import tfppo
from tfppo.cli import local_workers

REPORT = """
import json, os, pathlib, sys
rank = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
pathlib.Path(sys.argv[1], str(rank)).write_text(json.dumps(os.getenv("CUDA_VISIBLE_DEVICES")))
"""


@pytest.mark.parametrize(
    ("visible", "installed", "expected"),
    [
        ("4, 2,7", "GPU-a", ["4", "2", "7"]),
        (None, "GPU-a GPU-b", ["GPU-a", "GPU-b", "GPU-a"]),
        ("-1", "GPU-a", ["-1"] * 3),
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
    monkeypatch.setattr(local_workers, "python_command", lambda _: [sys.executable, "-c", REPORT])
    assert local_workers.run([str(tmp_path)], 3) == 0
    assert [json.loads((tmp_path / rank).read_text()) for rank in "012"] == expected


def test_environment_workers_see_no_gpu(monkeypatch):
    def make():
        env = gymnasium.make("CartPole-v1")
        env.unwrapped.gpus = os.getenv("CUDA_VISIBLE_DEVICES")
        return env

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    envs = tfppo.make_envs(make, tfppo.Config(num_env=2, vectorizer="process", env_workers=2))
    seen = envs.get_attr("gpus")
    envs.close()
    assert seen == ("-1", "-1")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1"
