"""The job of one run of a search: trains an agent, reports its learning curve, and scores it."""

import errno
import gc
import math
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

import optuna

import tfppo
from tfppo.backend import startup
from tfppo.callbacks.base import Callback
from tfppo.config import Config
from tfppo.config.ranking import WITHIN_BUDGET
from tfppo.config.settings import SETTINGS
from tfppo.errors import Error, NonFiniteError, UsageError, brief, with_flags
from tfppo.experiments import database
from tfppo.experiments.plan import Search
from tfppo.jobs import worker
from tfppo.jobs.protocol import JobFailed
from tfppo.report.options import require_metric

#: A run reports its metric at this many evenly spaced points.
POINTS = 20
#: The fewest games by which a run of self-play is scored at its end.
_GAMES = 100
#: Errors that say something about the machine, and nothing about the settings.
_PASSING = (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ESTALE)


class Run(NamedTuple):
    """A trial, or one seed of a finalist. `changes` are its flags on top of the baseline's."""

    label: str
    changes: dict[str, str]
    seed: int
    trial: optuna.Trial
    prunable: bool = False


class Outcome(NamedTuple):
    """How a run ended. Only one that `finished` has a score.

    The others were `pruned`, were `refused` for a mistake in the settings, `diverged` or `failed`.
    """

    ending: str
    score: float | None = None
    cause: str = ""
    traceback: str = ""


class Scorer(Callback):
    """Follows the search's metric, reports it to Optuna, and stops the run if that prunes it."""

    def __init__(self, search: Search, run: Run) -> None:
        self._search, self._run = search, run
        #: The metric's latest value, which is NaN while it has none.
        self.latest, self.pruned = math.nan, False
        self.columns: set[str] = set()
        self._area, self._steps, self.reported = 0.0, 0, 0

    def on_update(self, agent: "tfppo.PPO", statistics: Mapping[str, float]) -> None:
        metric, trial, config = self._search.metric, self._run.trial, agent.config
        reached = min(POINTS, agent.timesteps * POINTS // (config.num_timesteps or 1))
        self.columns |= statistics.keys()
        first_full_row = config.eval_interval if metric.startswith("eval_") else 1
        if agent.updates >= first_full_row and not config.callbacks:  # Those may log it later.
            require_metric(metric, self.columns)
        if not self._search.against_random:
            self.latest = float(statistics.get(metric, self.latest))
        elif reached > self.reported:
            self.latest = agent.evaluate(config.eval_episodes, opponent="random").mean_return
        if not math.isfinite(self.latest):
            self.reported = reached
            return
        self._area += self.latest * (agent.timesteps - self._steps)
        self._steps = agent.timesteps
        while self.reported < reached and not self.pruned:
            self.reported += 1
            trial.report(self.latest, self.reported)
            if self._run.prunable and self.reported < POINTS and trial.should_prune():
                self.pruned = True
                agent.stop()

    def on_interrupt(self, agent: "tfppo.PPO") -> None:
        if worker.checkpoint:
            agent.save(worker.checkpoint)

    def get_state(self) -> object:
        return [self.latest, self._area, self._steps, self.reported, *self.columns]

    def set_state(self, state: Any) -> None:
        self.latest, self._area, self._steps, self.reported, *columns = state
        self.columns = set(columns)

    def mean(self, total_steps: int) -> float:
        """The area under the curve, per step. The first and last values fill in the two ends."""
        steps = max(total_steps, self._steps)
        return (self._area + self.latest * (steps - self._steps)) / steps


def attempt(search: Search, run: Run, config: Config) -> Outcome:
    """Raises only for an error that may pass, which leaves the run to be done again."""
    print(f"{run.label}: starting with seed {run.seed}", flush=True)
    try:
        return train(search, run, config)
    except Exception as error:
        for cause in (error, error.__cause__, error.__context__):
            if isinstance(cause, database.ERRORS) or getattr(cause, "errno", 0) in _PASSING:
                raise
        is_ours = isinstance(error, Error)
        text = with_flags(str(error), SETTINGS) if is_ours else f"{type(error).__name__}: {error}"
        details = text if is_ours else traceback.format_exc()
        print(f"{run.label}: {details}", flush=True)
        # After these, the process or its device may be in any state, and so is replaced.
        if isinstance(error, MemoryError) or type(error).__module__.startswith("tensorflow"):
            raise JobFailed(brief(text, 1000)) from None
        if isinstance(error, NonFiniteError | UsageError):
            ending = "refused" if isinstance(error, UsageError) else "diverged"
            return Outcome(ending, cause=brief(text, 1000))
        return Outcome("failed", cause=brief(text, 1000), traceback=details)
    finally:
        gc.collect()


def train(search: Search, run: Run, config: Config) -> Outcome:
    startup.import_tensorflow(lean=True)
    scorer, saved = Scorer(search, run), worker.checkpoint
    if saved and saved.exists():
        agent = tfppo.PPO.load(saved, **config.given)
        print(f"{run.label}: going on from step {agent.timesteps:,}", flush=True)
    else:
        agent = tfppo.PPO(config=config)
    with agent:
        config, score = agent.learn(callbacks=scorer).config, scorer.latest
        require_metric(search.metric, scorer.columns)
        if scorer.pruned:
            return Outcome("pruned", cause=f"at {scorer.reported / POINTS:.0%} with {score:.4g}")
        if search.score == "auc":
            score = scorer.mean(config.num_timesteps or 1)
        elif search.against_random:
            score = agent.evaluate(max(config.eval_episodes, _GAMES), opponent="random").mean_return
        elif search.score == "evaluation":
            score = agent.evaluate(config.eval_episodes).mean_return
    if not math.isfinite(score):
        fix = "If no episode ended, raise --num_timesteps or set --max_episode_steps."
        fix = "No evaluation kept the budgets." if search.metric == WITHIN_BUDGET else fix
        return Outcome("failed", cause=f"{search.metric} had no finite value at the end. {fix}")
    return Outcome("finished", score)
