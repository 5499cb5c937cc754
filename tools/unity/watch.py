"""Actions that depend only on what is seen, and a form of what was seen that can be compared.

Both the official client and ours use it, so it runs under either's Python.
"""

import numpy as np

STEPS = 70
#: `bonus` is 0.5 at first, and changes to 2 before this step.
CHANGE = 20


def act(sensors, legal, controls, branches):
    """The continuous and the discrete actions. `legal` is flat."""
    rng = np.random.default_rng(int(1e4 * abs(float(np.ravel(sensors[-1]).astype(float).sum()))))
    heads = np.split(np.asarray(legal, bool), np.cumsum(branches)[:-1]) if len(branches) else []
    choices = [int(rng.choice(np.flatnonzero(head))) for head in heads]
    return rng.uniform(-1, 1, controls).astype(np.float32), np.array(choices, np.int32)


def digest(sensors):
    """For each sensor, its shape and a sum in which every element has a weight of its own."""
    return [
        [*x.shape, float(np.ravel(x) @ np.random.default_rng(0).normal(size=x.size))]
        for x in sensors
    ]
