"""A worker process: trains one run after another, so that TensorFlow starts only once.

Its argument is the address at which the scheduler connects. Every message is JSON.
"""

import contextlib
import dataclasses
import faulthandler
import functools
import gc
import json
import math
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection, Listener

import psutil

from tfppo.backend import startup
from tfppo.config import Config
from tfppo.errors import Error, NonFiniteError, UsageError, brief
from tfppo.ppo.cluster import Cluster
from tfppo.training import launch
from tfppo.tuning.scoring import Scorer
from tfppo.tuning.worker import Outcome, Point, Task

#: XLA never releases a program, so a worker that has grown by this much makes way for a new one.
_GROWTH_BYTES = 2**30


def train(task: Task, report: Callable[[Point], bool]) -> Outcome:
    """Runs `task` in this process. No error of the run's gets out."""
    try:
        score = _score(task, report)
    except NonFiniteError as error:
        return Outcome("diverged", cause=brief(error, 600))
    except UsageError as error:
        return Outcome("refused", cause=brief(error, 1000))
    except Error as error:
        return Outcome("failed", cause=brief(error, 600), traceback=str(error))
    except Exception as error:
        cause = brief(f"{type(error).__name__}: {error}", 600)
        # After an error of TensorFlow's own, a device may be in any state.
        spent = isinstance(error, MemoryError) or type(error).__module__.startswith("tensorflow")
        return Outcome("failed", cause=cause, traceback=traceback.format_exc(), spent=spent)
    if not math.isfinite(score):
        fix = "If no episode ended, raise --num_timesteps or set --max_episode_steps."
        return Outcome("failed", cause=f"{task.metric} never had a value. {fix}")
    return Outcome("finished", score)


def _score(task: Task, report: Callable[[Point], bool]) -> float:
    startup.import_tensorflow(lean=True)
    from tfppo.agent import PPO

    scorer = Scorer(task.metric, report)
    with PPO(launch.prepare(None, Config().replace(**task.settings), Cluster())) as agent:
        agent.learn(callbacks=scorer)
        if task.score == "evaluation" and not scorer.pruned:
            return agent.evaluate(agent.config.eval_episodes).mean_return
        return (
            scorer.mean(agent.config.num_timesteps or 0) if task.score == "auc" else scorer.latest
        )


def serve(connection: Connection) -> None:
    """Trains what comes in, until the scheduler closes the connection."""

    def report(point: Point) -> bool:
        try:
            connection.send_bytes(json.dumps({"point": dataclasses.asdict(point)}).encode())
            return json.loads(connection.recv_bytes())
        except (EOFError, OSError):
            raise SystemExit(0) from None

    first_size = 0
    while True:
        task = Task(**json.loads(connection.recv_bytes()))
        print(f"{task.label}: starting with seed {task.settings['seed']}", flush=True)
        with warnings.catch_warnings():  # Which lets each run give the same warning again.
            warnings.showwarning = functools.partial(_show_warning, task.label)
            outcome = train(task, report)
        if outcome.cause:
            print(f"{task.label}: {outcome.traceback or outcome.cause}", flush=True)
        gc.collect()
        size = psutil.Process().memory_info().rss
        first_size = first_size or size
        if size > first_size + _GROWTH_BYTES:
            outcome = dataclasses.replace(outcome, spent=True)
        connection.send_bytes(json.dumps({"outcome": dataclasses.asdict(outcome)}).encode())


def _show_warning(label: str, message: object, *_: object, **__: object) -> None:
    print(f"{label}: warning: {message}", flush=True)


def main(address: str) -> None:
    faulthandler.enable()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with Listener(address) as listener:
        connection = listener.accept()
    with contextlib.suppress(EOFError, ConnectionError):
        serve(connection)


if __name__ == "__main__":
    main(sys.argv[1])
