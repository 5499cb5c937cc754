"""How long does it take from the command to a given score?"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from tools.benchmark.bench import Bench, Turns, median
from tools.benchmark.tables import Row, at_least, at_most

TITLE = "Seconds from the command to a mean return in training"
#: The environment, the score, the steps that schedules span, and the target beside the best peer.
TASKS = {
    "cartpole": ("CartPole-v1", 475, 1e5, None),
    "lander": ("LunarLander-v3", 200, 1e6, 0.2),
    "cheetah": ("HalfCheetah-v5", 3000, 1e6, 0.2),
}
#: Brax's PPO with small networks, in tfppo's words. probes/brax_ppo.py has the same in its own.
_AS_BRAX = {
    "preset": "ppo2",
    "num_env": 256,
    "nsteps": 32,
    "nminibatches": 8,
    "noptepochs": 4,
    "hidden_sizes": [64, 64],
    "activation": "silu",
    "value_network": "copy",
    "lr": 1e-3,
    "distribution": "tanh",
    "ent_coef": 1e-2,
    "cliprange": 0.3,
    "clip_value": False,
    "gamma": 0.99,
    "max_grad_norm": None,
    "normalize_observations": True,
    "log_interval": 1,
}


def study(name: str, bench: Bench) -> Iterator[tuple[str, Row]]:
    """tfppo has no flag but the steps, and the peers RL Zoo's settings. Each gets every core."""
    env, score, steps, target = TASKS[name]
    task = {"env": env, "score": score, "steps": steps}
    contenders = {"tfppo": _seeded(bench, "arrival.ours", **task)}
    for library in ("sb3", "sbx") if bench.peers_python else ():
        contenders[library] = _seeded(
            bench, "arrival.zoo", python=bench.peers_python, library=library, **task
        )
    runs = zip(contenders, bench.interleave(*contenders.values()), strict=True)
    seconds = {who: median(samples, "seconds") for who, samples in runs}
    row = {"Task": f"{env} to {score:,}"} | {who: f"{x:.0f}" for who, x in seconds.items()}
    ours = seconds.pop("tfppo")
    yield TITLE, row | {"Ratio": at_most(ours / min(seconds.values(), default=math.nan), target)}


def minatar(bench: Bench) -> Iterator[tuple[str, Row]]:
    """Through gymnax, beside the game in Python under any `release`."""
    train = functools.partial(_seeded, bench, "arrival.ours", score=20, steps=3e6)
    release = bench.release and str(bench.release)
    runs = bench.interleave(
        train(env="gymnax/Breakout-MinAtar"), train(env="MinAtar/Breakout-v1", release=release)
    )
    ours, before = (median(each, "seconds") for each in runs)
    row = {"Task": "Breakout to 20", "tfppo": f"{ours:.0f}", "In Python": f"{before:.0f}"}
    yield TITLE, row | {"Ratio": at_most(ours / before, 1 / 3)}


def brax(bench: Bench) -> Iterator[tuple[str, Row]]:
    """Speeds leave out compiling. Scores are of 16 deterministic episodes."""
    task = {"env": "CartpoleBalance", "steps": 120 * 8192}
    ours, theirs = bench.interleave(
        _seeded(bench, "ours.whole_run", settings=_AS_BRAX, **task),
        _seeded(bench, "brax_ppo.whole_run", **task),
    )
    row = {
        "Steps per second": f"{median(ours):,.0f} and {median(theirs):,.0f}",
        "Ratio": at_least(median(ours) / median(theirs), 1.2),
        "Score": " and ".join(f"{median(each, 'score'):.0f}" for each in (ours, theirs)),
    }
    yield "Playground's CartpoleBalance in tfppo and in Brax's PPO", row


def _seeded(bench: Bench, probe: str, **arguments: Any) -> Callable[[], Turns]:
    seeds, label = itertools.count(), f"{probe}, {arguments['env']}"
    return lambda: bench.turns(label, probe, seed=next(seeds), **arguments)
