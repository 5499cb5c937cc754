"""A run's counters, clock and recent episodes, and the statistics that follow from them."""

import collections
import contextlib
import copy
import math
import statistics
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, cast

from tfppo.checkpoint.state import CountersState
from tfppo.envs.episodes import Episode, info_columns
from tfppo.envs.spec import Spec

#: Means cover this many episodes, as in baselines.
WINDOW = 100
#: Fewer episodes than this may have reached a target by luck.
_EVIDENCE = 20

#: A row of progress.csv.
Statistics = dict[str, float]


class Counters:
    """`specs` are those of the policies, and `copies` the environments per worker."""

    def __init__(self, info_keys: Sequence[str], specs: Collection[Spec], copies: int) -> None:
        self.timesteps = self.updates = self.episodes = 0
        #: When the run began, and the seconds that it has spent learning.
        self.started, self.elapsed = time.time(), 0.0
        #: `elapsed` before and after the latest update.
        self.span = 0.0, 0.0
        #: The step count at which the current `learn` ends, and whether it is to end sooner.
        self.goal, self.stopping = 0, False
        #: Schedules run from here to `num_timesteps`. An open-ended run sets both in each `learn`.
        self.schedule_start, self.open_ended = 0, False
        #: Whether the normalisers have seen their first data.
        self.warm = False
        #: The latest return that counts towards `stop_at_return`.
        self.score: float | None = None
        self.recent: collections.deque[Statistics] = collections.deque(maxlen=WINDOW)
        self.history: list[Statistics] = []
        self.spent = dict.fromkeys(("environment", "acting", "update", "logging"), 0.0)
        self._columns = ["eprewmean", "eplenmean", *(f"info/{k}" for k in info_columns(info_keys))]
        self._columns += [f"eprewmean/{agent}" for spec in specs for agent in spec.agents if agent]
        self._columns += [f"{name}/mean" for name in next(iter(specs)).streams]
        self._copies, self._tick = copies, time.perf_counter()

    @property
    def finishing(self) -> bool:
        """Whether `learn` has no further update to make."""
        return self.stopping or self.timesteps >= self.goal

    def aim(self, steps: int | None, total: int | None, steps_per_update: int) -> int:
        """Sets the goal to that many more `steps`, or the `total`. Returns where schedules end.

        They span the total that the user gave, stretched to the goal if an update would begin
        beyond it. With no total, or once it has been reached, they span this call.
        """
        self.goal = (total or 0) if steps is None else self.timesteps + steps
        is_planned = total is not None and not self.open_ended and self.timesteps < total
        if total is None or not (is_planned or self.finishing or self.goal == total):
            self.schedule_start, self.open_ended = self.timesteps, True
            return self.goal
        last_start = self.goal - 1 - (self.goal - 1 - self.timesteps) % steps_per_update
        return self.goal if not self.finishing and last_start >= total else total

    def change_total(self, old: int | None, new: int) -> None:
        """Schedules then run from the first step to the `new` total, and no goal lies beyond it."""
        self.schedule_start, self.open_ended = 0, False
        self.goal = new if self.goal == old else min(self.goal, new)

    def remaining(self, total: int) -> float:
        """The fraction that is left of schedules that end at `total` steps."""
        return max(
            0.0, 1 - (self.timesteps - self.schedule_start) / max(1, total - self.schedule_start)
        )

    def has_reached(self, target: float | None) -> bool:
        return target is not None and self.score is not None and self.score >= target

    def judge(self, statistics: Mapping[str, float], target: float | None) -> None:
        """Stops the run if the episodes trained on, or an evaluation, have reached the target."""
        scores = [statistics["eval_eprewmean"]] if "eval_eprewmean" in statistics else []
        scores += [statistics["eprewmean"]] if self.episodes >= _EVIDENCE else []
        self.score = max(scores, default=None)
        self.stopping |= self.has_reached(target)

    def log(self, statistics: Statistics, interval: int) -> None:
        """Adds an update's row to the history, if it is one of those that progress.csv has."""
        on_schedule = self.updates == 1 or self.updates % interval == 0
        if on_schedule or self.finishing or "eval_eprewmean" in statistics:
            self.history.append(statistics)

    def has_logged(self, statistics: Statistics) -> bool:
        return bool(self.history) and self.history[-1] is statistics

    @staticmethod
    def report(timesteps: int, episodes: list[Episode]) -> dict[str, Any]:
        """What `record` needs of one worker's rollout."""
        summaries = [
            {"eprewmean": episode.reward, "eplenmean": episode.length}
            | {f"info/{key}": value for key, value in episode.info.items()}
            | {f"eprewmean/{agent}": value for agent, value in episode.agent_rewards.items()}
            | {f"{name}/mean": x for name, x in (episode.sums if episode.streams else {}).items()}
            for episode in episodes[-WINDOW:]
        ]
        return {"timesteps": timesteps, "episodes": len(episodes), "summaries": summaries}

    def start_clock(self) -> None:
        self._tick = time.perf_counter()

    def spend(self, seconds: Mapping[str, float]) -> None:
        for phase, more in seconds.items():
            self.spent[phase] += more

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.spent[phase] += time.perf_counter() - start

    def record(
        self, reports: Sequence[Mapping[str, Any]], results: Mapping[str, Mapping[str, float]]
    ) -> dict[str, float]:
        """Counts an update, and returns its row of progress.csv.

        `reports` has each worker's `report`, and `results` each policy's statistics.
        Several policies are logged under their names and as a mean.
        """
        steps = sum(report["timesteps"] for report in reports)
        seconds = time.perf_counter() - self._tick
        self._tick += seconds
        self.span = self.elapsed, self.elapsed + seconds
        self.elapsed += seconds
        self.updates += 1
        self.timesteps += steps
        self.episodes += sum(report["episodes"] for report in reports)
        # In turns, so that a full window holds every worker's latest.
        ranked = [
            (i - len(r["summaries"]), s) for r in reports for i, s in enumerate(r["summaries"])
        ]
        self.recent.extend(summary for _, summary in sorted(ranked, key=lambda pair: pair[0]))
        own = [report.get("statistics", {}) for report in reports]
        return (
            _merged(results)
            | {k: statistics.fmean(x[k] for x in own if k in x) for each in own for k in each}
            | {column: self.mean(column) for column in self._columns}
            | {f"time/{phase}": spent for phase, spent in self.spent.items()}
            | {
                "fps": round(steps / seconds),
                "misc/nupdates": self.updates,
                "misc/episodes": self.episodes,
                "misc/serial_timesteps": self.timesteps // (self._copies * len(reports)),
                "misc/time_elapsed": self.elapsed,
                "misc/total_timesteps": self.timesteps,
            }
        )

    def mean(self, column: str) -> float:
        values = [episode[column] for episode in self.recent if column in episode]
        return statistics.fmean(values) if values else math.nan

    def state(self) -> CountersState:
        state = {name: copy.copy(getattr(self, name)) for name in CountersState.__annotations__}
        return cast("CountersState", state | {"recent": list(self.recent)})

    def restore(self, state: CountersState) -> None:
        saved: Mapping[str, Any] = state
        vars(self).update({name: copy.copy(saved[name]) for name in CountersState.__annotations__})
        self.recent = collections.deque(state["recent"], WINDOW)


def _merged(results: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    first, *others = results.values()
    if not others:
        return dict(first)
    shared = [key for key in first if all(key in other for other in others)]
    means = {key: statistics.fmean(result[key] for result in results.values()) for key in shared}
    return means | {f"{name}/{k}": v for name, result in results.items() for k, v in result.items()}
