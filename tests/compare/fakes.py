"""Grids that run the fake trainer, and ways to see what they did."""

import functools
import json
import sys
from pathlib import Path

from tfppo.compare import Grid

FAKE = (sys.executable, "-S", str(Path(__file__).with_name("fake_trainer.py")))
FakeGrid = functools.partial(Grid, trainer=FAKE, evaluator=FAKE)


def calls(run):
    return [json.loads(line) for line in (run / "calls").read_text().splitlines()]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
