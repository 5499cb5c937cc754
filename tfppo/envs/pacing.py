"""What `vectorizer=auto` goes by: whether worker processes would give the same run, faster."""

import time
from typing import Any

import cloudpickle
import numpy as np

from tfppo.config import Config
from tfppo.envs.block import Block
from tfppo.envs.frame import Frame
from tfppo.envs.source import Source
from tfppo.envs.spec import Spec

#: Worker processes pay off once they take this much off a step of all copies.
_WORTH_SECONDS = 100e-6
_PROBE_STEPS, _PROBE_SECONDS = 12, 0.25


def snapshot(source: Source) -> bytes | None:
    """What a worker would be sent, if anything can be.

    If using a copy changes this, the copies share something (a counter or a list that the factory
    closes over, say), and in other processes they would not.
    """
    try:
        return cloudpickle.dumps(source)
    except Exception:
        return None


def workers_pay(env: Any, specs: dict[str, Spec], config: Config, count: int) -> bool:
    """Times a few steps of one copy, with the first legal choices and controls near 0."""
    frames = {name: Frame(spec, 1) for name, spec in specs.items()}
    block = Block({0: env}, frames, config)
    block.reset([0], [0])
    seconds: list[float] = []
    while len(seconds) < _PROBE_STEPS and sum(seconds) < _PROBE_SECONDS:
        for frame in frames.values():
            spec = frame.spec
            controls = np.zeros((frame.lanes, spec.actions.size), np.float32)
            choices = spec.legal(frame.mask).argmax(-1) if spec.actions.heads else controls
            spec.actions.decode({"discrete": choices, "continuous": controls}, frame.action)
        if any((f.acting & ~f.mask.any(axis=1)).any() for f in frames.values() if f.mask.size):
            return False  # No legal action. The pool will say so.
        start = time.perf_counter()
        block.step(None)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)) * config.num_env * (1 - 1 / count) > _WORTH_SECONDS
