"""All that surrounds the updates of one `PPO.learn`: callbacks, records, signals and consensus."""

import contextlib
import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfppo.distributed import agreement
from tfppo.errors import ClusterError, EnvError, NonFiniteError, UsageError
from tfppo.evaluation.rendering import Watcher
from tfppo.logs.counters import Counters
from tfppo.ppo.cluster import reason_for
from tfppo.rollouts.collector import Interrupted
from tfppo.training.callbacks import Callback
from tfppo.training.progress import ProgressBar
from tfppo.training.recorder import Recorder
from tfppo.training.signals import Signals

if TYPE_CHECKING:
    from tfppo.agent import PPO

#: Updates between checks that the workers' weights agree.
_CHECK_INTERVAL = 10


class Session:
    def __init__(
        self, agent: "PPO", callbacks: Sequence[Callback], recorder: Recorder | None
    ) -> None:
        self._agent, self._callbacks, self._recorder = agent, callbacks, recorder
        self._cluster, self._board = agent.cluster, agent.counters
        self._watcher, self._signals = Watcher(), Signals(self._interrupt)
        self._bar = ProgressBar(agent.config.progress and agent.cluster.rank == 0)
        self._interrupted = self._warned = False

    @contextlib.contextmanager
    def running(self) -> Iterator["Session"]:
        """Ends with a checkpoint and an export or, after a signal, with just a checkpoint."""
        agent, recorder = self._agent, self._recorder
        agent.collector.interrupt = False
        self._watcher.on_start(agent)
        recording = recorder.writing() if recorder else contextlib.nullcontext()
        with self._signals, self._telling_the_others(), recording:
            for callback in self._callbacks:
                callback.on_start(agent)
            self._board.start_clock()
            with self._saving_if_cut_short(), self._bar.showing(agent.timesteps, self._board.goal):
                yield self
            if agent.finishing:
                self._finish()
            elif recorder:
                recorder.checkpoint()
            self._cluster.gather(None)  # Nobody leaves before the chief has written everything.

    def continues(self) -> bool:
        return not (self._agent.finishing or self._interrupted)

    def remaining(self) -> float:
        """The fraction of the run that is left, at which schedules are read."""
        config = self._agent.config
        remaining = max(0.0, 1 - self._board.timesteps / (config.num_timesteps or 1))
        schedules = config.lr, config.critic_lr, config.cliprange
        if not (remaining or self._warned) and any(callable(x) and x(0) == 0 for x in schedules):
            self._warned = True
            warnings.warn(
                f"A schedule reached 0 at num_timesteps={config.num_timesteps}, so further steps "
                "teach nothing. Set Config.num_timesteps to the total that you plan.",
                stacklevel=3,
            )
        return remaining

    def after_rollout(self) -> None:
        self._board.spend(self._agent.collector.seconds)
        for callback in self._callbacks:
            callback.on_rollout(self._agent)

    def after_update(self, results: Mapping[str, Mapping[str, float]]) -> None:
        """`results` has each policy's statistics. Workers usually need one exchange here."""
        agent, board = self._agent, self._board
        with board.timing("logging"):
            reports = self._cluster.gather(self._report())
            if len({report["weights"] for report in reports}) > 1:
                agreement.follow_chief(self._cluster, agent.policies, must_agree=True)
            self._interrupted |= self._signals.share(max(report["signal"] for report in reports))

            statistics = board.record(reports, results)
            self._watcher.on_update(agent, statistics)
            for callback in self._callbacks:
                callback.on_update(agent, statistics)
            statistics = _numbers(statistics)
            if "eval_eprewmean" in statistics or any(report["callbacks"] for report in reports):
                stops, rows = zip(*self._cluster.gather([board.stopping, statistics]), strict=True)
                board.stopping, statistics = any(stops), rows[0]
            board.judge(statistics)

            self._bar.show(agent.timesteps, statistics["eprewmean"])
            if self._recorder:
                self._recorder.log(statistics, overdue=reports[0]["overdue"])

    def _report(self) -> dict[str, Any]:
        agent = self._agent
        check = self._cluster.size > 1 and agent.updates % _CHECK_INTERVAL == 0
        return Counters.report(agent.collector.timesteps, agent.collector.episodes) | {
            "signal": self._signals.received,
            "callbacks": bool(self._callbacks),
            "overdue": bool(self._recorder and self._recorder.overdue),
            "weights": agreement.checksum(agent.policies) if check else None,
        }

    def _interrupt(self) -> None:
        """A worker alone drops its rollout. A cluster finishes the update, to stop as one."""
        if self._cluster.size == 1:
            self._interrupted = self._agent.collector.interrupt = True

    def _finish(self) -> None:
        agent = self._agent
        for callback in self._callbacks:
            callback.on_end(agent)
        if self._recorder:
            self._recorder.finish()
        if path := self._cluster.broadcast(agent.config.save_path):
            agent.save(path)

    @contextlib.contextmanager
    def _saving_if_cut_short(self) -> Iterator[None]:
        """A collection that fails leaves the agent as it was before, which is worth keeping."""
        agent = self._agent
        try:
            yield
        except BaseException as error:
            # A scheduler's SIGTERM may have ended the environments' processes too.
            if self._interrupted and isinstance(error, Interrupted | EnvError):
                return
            intact = agent.updates and agent.collector.cut_short and self._cluster.size == 1
            if self._recorder and intact:
                self._recorder.checkpoint()
            raise
        finally:
            agent.collector.interrupt = False

    @contextlib.contextmanager
    def _telling_the_others(self) -> Iterator[None]:
        try:
            yield
        except (ClusterError, NonFiniteError):
            raise  # They all have it.
        except BaseException as error:
            self._cluster.abandon(reason_for(error))
            raise


def _numbers(statistics: Mapping[str, Any]) -> dict[str, float]:
    """Callbacks may have added NumPy's or TensorFlow's scalars."""
    plain: dict[str, float] = {}
    for key, value in statistics.items():
        try:
            plain[str(key)] = int(value) if isinstance(value, numbers.Integral) else float(value)
        except (TypeError, ValueError):
            raise UsageError(f"A callback logged {key}={value!r}. Log single numbers.") from None
    return plain
