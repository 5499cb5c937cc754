"""The job of one run of a search: trains an agent, reports its learning curve, and scores it."""

import dataclasses
import errno
import gc
import math
import re
import traceback
from collections.abc import Mapping

import optuna

import tfppo
from tfppo.backend import startup
from tfppo.callbacks.base import Callback
from tfppo.config import Config
from tfppo.config.settings import SETTINGS
from tfppo.config.shareable import LEFT_OUT
from tfppo.errors import Error, NonFiniteError, UsageError, brief, with_flags
from tfppo.experiments import database
from tfppo.experiments.flags import texts_in
from tfppo.jobs.protocol import JobFailed
from tfppo.report.options import require_metric

#: A run reports its metric at this many evenly spaced points.
POINTS = 20
#: The fewest games by which a run of self-play is scored at its end.
_GAMES = 100
#: Errors that say something about the machine, and nothing about the settings.
_PASSING = (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ESTALE)


@dataclasses.dataclass(frozen=True)
class Task:
    """One run.

    Attributes:
        settings: Those that it is given, as the text of their flags.
        metric: A column of progress.csv.
        score: `training` is the metric's last value, `auc` its mean over the run, and
            `evaluation` the mean return of deterministic episodes at the end.
        against_random: Games against random play take the place of the metric.
    """

    label: str
    settings: dict[str, str]
    metric: str = "eprewmean"
    score: str = "training"
    against_random: bool = False
    prunable: bool = False


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How a run ended. Only one that `finished` has a score.

    The others were `pruned`, were `refused` for a mistake in the settings, `diverged` or `failed`.
    """

    ending: str
    score: float | None = None
    cause: str = ""
    traceback: str = ""


class Scorer(Callback):
    """Follows the metric, reports it to `trial`, and stops the run if Optuna prunes it."""

    def __init__(self, task: Task, trial: optuna.Trial) -> None:
        self._task, self._trial = task, trial
        #: Where it was pruned, in words, if it was.
        self.pruned = ""
        #: The metric's latest value, which is NaN while it has none.
        self.latest = math.nan
        self.columns: set[str] = set()
        self._area, self._steps, self._reported = 0.0, 0, 0

    def on_update(self, agent: "tfppo.PPO", statistics: Mapping[str, float]) -> None:
        task, config = self._task, agent.config
        reached = min(POINTS, agent.timesteps * POINTS // (config.num_timesteps or 1))
        self.columns |= statistics.keys()
        first_full_row = config.eval_interval if task.metric.startswith("eval_") else 1
        if agent.updates >= first_full_row and not config.callbacks:  # Those may log it later.
            require_metric(task.metric, self.columns)
        if not task.against_random:
            self.latest = float(statistics.get(task.metric, self.latest))
        elif reached > self._reported:
            self.latest = agent.evaluate(config.eval_episodes, opponent="random").mean_return
        if not math.isfinite(self.latest):
            self._reported = reached
            return
        self._area += self.latest * (agent.timesteps - self._steps)
        self._steps = agent.timesteps
        while self._reported < reached and not self.pruned:
            self._reported += 1
            self._trial.report(self.latest, self._reported)
            if task.prunable and self._reported < POINTS and self._trial.should_prune():
                self.pruned = f"at {self._reported / POINTS:.0%} with {self.latest:.4g}"
                agent.stop()

    def mean(self, total_steps: int) -> float:
        """The area under the curve, per step. The first and last values fill in the two ends."""
        steps = max(total_steps, self._steps)
        return (self._area + self.latest * (steps - self._steps)) / steps


def run(task: Task, trial: optuna.Trial) -> Outcome:
    """Raises only for an error that may pass, which leaves the run to be done again."""
    print(f"{task.label}: starting with seed {task.settings['seed']}", flush=True)
    try:
        return train(task, trial)
    except Exception as error:
        causes = (error, error.__cause__, error.__context__)
        if any(
            isinstance(x, database.ERRORS) or getattr(x, "errno", 0) in _PASSING for x in causes
        ):
            raise
        # After these, the process or its device may be in any state, and so is replaced.
        if isinstance(error, MemoryError) or type(error).__module__.startswith("tensorflow"):
            traceback.print_exc()
            raise JobFailed(brief(f"{type(error).__name__}: {error}", 600)) from None
        text = with_flags(str(error), SETTINGS)
        details = text if isinstance(error, Error) else traceback.format_exc()
        print(f"{task.label}: {details}", flush=True)
        for secret in (x for each in task.settings.items() for x in texts_in(*each) if x):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", LEFT_OUT, text)  # It is shared.
        if isinstance(error, NonFiniteError | UsageError):
            ending = "refused" if isinstance(error, UsageError) else "diverged"
            return Outcome(ending, cause=brief(text, 1000))
        cause = text if isinstance(error, Error) else f"{type(error).__name__}: {text}"
        return Outcome("failed", cause=brief(cause, 600), traceback=details)
    finally:
        gc.collect()


def train(task: Task, trial: optuna.Trial) -> Outcome:
    startup.import_tensorflow(lean=True)
    scorer = Scorer(task, trial)
    with tfppo.PPO(config=Config().replace(**task.settings)) as agent:
        config = agent.learn(callbacks=scorer).config
        require_metric(task.metric, scorer.columns)
        if scorer.pruned:
            return Outcome("pruned", cause=scorer.pruned)
        if task.score == "auc":
            score = scorer.mean(config.num_timesteps or 1)
        elif task.against_random:
            score = agent.evaluate(max(config.eval_episodes, _GAMES), opponent="random").mean_return
        elif task.score == "evaluation":
            score = agent.evaluate(config.eval_episodes).mean_return
        else:
            score = scorer.latest
    if not math.isfinite(score):
        fix = "If no episode ended, raise --num_timesteps or set --max_episode_steps."
        return Outcome("failed", cause=f"{task.metric} had no finite value at the end. {fix}")
    return Outcome("finished", score)
