"""Runs the callbacks of one `PPO.learn`, and keeps workers and signals in step with them."""

import contextlib
import errno
import numbers
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import SupportsFloat

from tfppo.aliases import StoredDict
from tfppo.distributed import agreement
from tfppo.errors import ClusterError, EnvError, NonFiniteError, UsageError
from tfppo.logs.counters import Counters, Statistics
from tfppo.networks.policy import Policy
from tfppo.ppo.cluster import Cluster, reason_for
from tfppo.rollouts.collector import Collector, Interrupted
from tfppo.training.callbacks import Agent, Callback
from tfppo.training.recorder import Recorder
from tfppo.training.signals import Signals

#: Updates between checks that the workers' weights agree.
_CHECK_INTERVAL = 10


class Session:
    """`ours` and the user's `callbacks` may add statistics or stop the run.

    The `observers` see what came of that. The `agent` is only handed on to them all.
    """

    def __init__(
        self,
        agent: Agent,
        collector: Collector,
        policies: Mapping[str, Policy],
        counters: Counters,
        cluster: Cluster,
        ours: Sequence[Callback],
        callbacks: Sequence[Callback],
        observers: Sequence[Callback],
        recorder: Recorder | None,
    ) -> None:
        self._agent, self._collector, self._policies = agent, collector, policies
        self._counters, self._cluster, self._recorder = counters, cluster, recorder
        self._callbacks, self._contributors = callbacks, [*ours, *callbacks]
        self._observers = [*observers, *filter(None, [recorder])]
        self._signals, self._interrupted = Signals(self._interrupt), False
        self._closed_output: OSError | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator["Session"]:
        """Ends with a checkpoint and an export or, after a signal, with just a checkpoint."""
        callbacks = [*self._contributors, *self._observers]
        self._collector.interrupt = False
        with self._signals, self._telling_the_others(), contextlib.ExitStack() as exits:
            # The directory is taken before any other callback can act on the run.
            for callback in sorted(callbacks, key=lambda each: each is not self._recorder):
                exits.callback(callback.on_exit, self._agent)
                self._call(callback.on_start)
            self._counters.start_clock()
            with self._saving_if_cut_short():
                yield self
            if self._counters.finishing:
                for callback in callbacks:
                    self._call(callback.on_end)
            elif self._recorder:
                self._recorder.on_signal()
            self._cluster.gather(None)  # Nobody leaves before the chief has written everything.
            if self._closed_output and not self._counters.finishing:
                raise self._closed_output

    def continues(self) -> bool:
        return not (self._counters.finishing or self._interrupted)

    def after_rollout(self) -> None:
        self._counters.spend(self._collector.seconds)
        for callback in (*self._contributors, *self._observers):
            self._call(callback.on_rollout)

    def after_update(self, results: Mapping[str, Mapping[str, float]]) -> None:
        """`results` has each policy's statistics. Workers usually need one exchange here."""
        counters = self._counters
        with counters.timing("logging"):
            reports = self._cluster.gather(self._report())
            if len({report["weights"] for report in reports}) > 1:
                agreement.follow_chief(self._cluster, self._policies, must_agree=True)
            self._interrupted |= self._signals.share(max(report["signal"] for report in reports))

            statistics = counters.record(reports, results)
            for callback in self._contributors:
                self._call(callback.on_update, statistics)
            statistics = _numbers(statistics)
            if "eval_eprewmean" in statistics or any(report["callbacks"] for report in reports):
                opinions = self._cluster.gather((counters.stopping, statistics))
                counters.stopping, statistics = any(stop for stop, _ in opinions), opinions[0][1]
            config = self._collector.config
            counters.judge(statistics, config.stop_at_return)
            counters.log(statistics, config.log_interval)

            if self._recorder:
                self._recorder.due = reports[0]["overdue"]
            for callback in self._observers:
                self._call(callback.on_update, statistics)

    def _call(self, hook: Callable[..., object], *arguments: object) -> None:
        """Output that nobody reads any more stops the run as a signal does."""
        try:
            hook(self._agent, *arguments)
        except OSError as error:
            if not (isinstance(error, BrokenPipeError) or error.errno == errno.EIO):
                raise
            self._closed_output = error
            self._signals.share(getattr(signal, "SIGPIPE", signal.SIGTERM))
            self._interrupted |= self._cluster.size == 1

    def _report(self) -> StoredDict:
        check = self._cluster.size > 1 and self._counters.updates % _CHECK_INTERVAL == 0
        return Counters.report(self._collector.timesteps, self._collector.episodes) | {
            "signal": self._signals.received,
            "callbacks": bool(self._callbacks),
            "overdue": bool(self._recorder and self._recorder.overdue),
            "weights": agreement.checksum(self._policies) if check else None,
        }

    def _interrupt(self) -> None:
        """A worker alone drops its rollout. A cluster finishes the update, to stop as one."""
        if self._cluster.size == 1:
            self._interrupted = self._collector.interrupt = True

    @contextlib.contextmanager
    def _saving_if_cut_short(self) -> Iterator[None]:
        """A collection that fails leaves the agent as it was before, which is worth keeping."""
        try:
            yield
        except BaseException as error:
            # A scheduler's SIGTERM may have ended the environments' processes too.
            if self._interrupted and isinstance(error, Interrupted | EnvError):
                return
            intact = (
                self._counters.updates and self._collector.cut_short and self._cluster.size == 1
            )
            if self._recorder and intact:
                self._recorder.checkpoint()
            raise
        finally:
            self._collector.interrupt = False

    @contextlib.contextmanager
    def _telling_the_others(self) -> Iterator[None]:
        try:
            yield
        except (ClusterError, NonFiniteError):
            raise  # They all have it.
        except BaseException as error:
            if error is not self._closed_output:
                self._cluster.abandon(reason_for(error))
            raise


def _numbers(statistics: Mapping[str, SupportsFloat]) -> Statistics:
    """Callbacks may have added NumPy's or TensorFlow's scalars."""
    plain: Statistics = {}
    for key, value in statistics.items():
        try:
            plain[str(key)] = int(value) if isinstance(value, numbers.Integral) else float(value)
        except (TypeError, ValueError):
            raise UsageError(f"A callback logged {key}={value!r}. Log single numbers.") from None
    return plain
