"""A search in Optuna's storage: which run comes next, which to prune, and what came of each.

The trials are one study. The runs of a finalist are another, with a trial per seed, so that they
too are shared out and resumed.
"""

import contextlib
import dataclasses
import time

import optuna
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from tfppo.errors import UsageError, brief
from tfppo.tuning.claims import Claims
from tfppo.tuning.results import Finalist, Results, TrialResult
from tfppo.tuning.sampling import distribution, draws_for
from tfppo.tuning.search import PRESET, Search
from tfppo.tuning.worker import POINTS, Outcome, Point

#: No trial is pruned before this many have finished, or before this point of its curve.
PRUNING = {"n_startup_trials": 4, "n_warmup_steps": 6}
_DEFINITION = "tfppo"
_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


@dataclasses.dataclass
class Run:
    """A run that this process has claimed: a trial, or one seed of a finalist."""

    label: str
    changes: dict[str, str]
    seed: int
    claims: Claims
    trial: optuna.Trial
    prunable: bool = False
    #: The point of its curve at which it was pruned.
    pruned: Point | None = None
    started: float = dataclasses.field(default_factory=time.monotonic)

    def report(self, point: Point) -> bool:
        """Records a point of the learning curve, and says whether to go on."""
        if point.index > (self._last_recorded or 0):
            self.trial.report(point.value, point.index)
            if self.prunable and point.index < POINTS and self.trial.should_prune():
                self.pruned = point
        return self.pruned is None

    def finish(self, outcome: Outcome) -> None:
        number = self.trial.number
        ending = "pruned" if self.pruned and outcome.ending == "finished" else outcome.ending
        seconds = time.monotonic() - self.started
        self.claims.note(number, "end", {"how": ending, "cause": outcome.cause, "seconds": seconds})
        score = outcome.score if ending == "finished" else None
        state = _STATES.get(ending, TrialState.FAIL)
        with contextlib.suppress(optuna.exceptions.UpdateFinishedTrialError):
            self.claims.study.tell(number, score, state, skip_if_finished=True)

    def __post_init__(self) -> None:
        # A run that starts again has the same seed, so it retraces what is recorded.
        self._last_recorded = self.claims.trials()[self.trial.number].last_step


class Study:
    """The `search` under `name` in `storage`. Refuses a name that another search has."""

    def __init__(self, search: Search, storage: BaseStorage, name: str) -> None:
        self.search, self._storage, self._name = search, storage, name
        self._trials = self._open()
        self._trials.study.pruner = optuna.pruners.MedianPruner(**PRUNING)
        self._finals: dict[int, Claims] = {}

    def next_run(self) -> Run | None:
        """A trial while any is left, then a finalist's run. None if all are taken."""
        search = self.search
        if (number := self._trials.claim(search.trials)) is not None:
            return self._trial(number)
        for finalist in self._finalists():
            claims = self._final(finalist.number)
            if (index := claims.claim(search.seeds)) is not None:
                return Run(
                    f"{finalist.name}, seed {index + 1} of {search.seeds}",
                    finalist.changes,
                    search.seed_for("final", index),
                    claims,
                    optuna.Trial(claims.study, claims.trial_id(index)),
                )
        return None

    def is_finished(self) -> bool:
        return self._trials.are_finished(self.search.trials) and all(
            self._final(each.number).are_finished(self.search.seeds) for each in self._finalists()
        )

    def finished_trials(self) -> list[TrialResult]:
        trials = self._trials.trials(self.search.trials)
        return [self._result(trial) for trial in trials if trial.state.is_finished()]

    def results(self) -> Results:
        finalists = []
        for trial in self._finalists():
            runs = self._final(trial.number).trials(self.search.seeds)
            scores = [run.values[0] for run in runs if run.state == TrialState.COMPLETE]
            finalists.append(Finalist(trial, scores, failures=len(runs) - len(scores)))
        return Results(self.search, self.finished_trials(), finalists)

    def _open(self) -> Claims:
        claims, ours = self._claims(self._name), self.search.definition()
        trials, stored = claims.trials(), claims.study.user_attrs.get(_DEFINITION)
        if stored is None:
            if trials:
                raise UsageError(
                    f"The study {self._name!r} is not tfppo's. Choose another --study."
                )
            claims.study.set_user_attr(_DEFINITION, ours)
            return claims
        differing = [name for name in ours if stored.get(name, ours[name]) != ours[name]]
        # A mistake that let no trial score is no reason to refuse the command that corrects it.
        failed = [trial.state == TrialState.FAIL for trial in trials]
        fruitless = all(x or claims.is_abandoned(t) for x, t in zip(failed, trials, strict=True))
        if trials and fruitless and (differing or sum(failed) >= self.search.trials):
            self._delete()
            return self._open()
        if differing:
            was = "; ".join(
                f"--{name} was {brief(stored[name], 400) or 'unset'}, "
                f"not {brief(ours[name], 400) or 'unset'}"
                for name in differing[:5]
            )
            raise UsageError(
                f"The study {self._name!r} began with other flags: {was}. Give the earlier ones "
                "to go on with it, or choose another --out or, with --storage, another --study."
            )
        return claims

    def _claims(self, name: str) -> Claims:
        return Claims(self._storage, name, self.search.lower_is_better)

    def _delete(self) -> None:
        names = optuna.get_all_study_names(self._storage)
        for name in {self._name, self._final_name(PRESET)}.intersection(names):
            optuna.delete_study(study_name=name, storage=self._storage)

    def _trial(self, number: int) -> Run:
        search, claims = self.search, self._trials
        others = claims.trials()
        draws = others.pop(number).params  # A trial that starts again has them.
        trial_id = claims.trial_id(number)
        if draws.keys() != search.space.keys():
            for name, draw in draws_for(search, number, others).items():
                form = distribution(search.space[name])
                if name not in draws:
                    self._storage.set_trial_param(trial_id, name, form.to_internal_repr(draw), form)
        trial = optuna.Trial(claims.study, trial_id)
        return Run(
            f"trial {number}" + " (preset)" * (number == PRESET),
            search.changes(number, trial.params),
            search.seed_for("trial", number),
            claims,
            trial,
            prunable=search.prune and number != PRESET,
        )

    def _finalists(self) -> list[TrialResult]:
        """The preset, which can run while the last trials do, and after them the best few."""
        trials = self.finished_trials()
        scored = [trial for trial in trials if trial.score is not None]
        if not scored or trials[0].number != PRESET:
            return []
        chosen = [trials[0]]
        if len(trials) == self.search.trials:
            for trial in sorted(scored, key=lambda each: each.rank(self.search.sign), reverse=True):
                if all(trial.draws != other.draws for other in chosen):
                    chosen.append(trial)
        return chosen[: 1 + self.search.finalists]

    def _final(self, number: int) -> Claims:
        if number not in self._finals:
            self._finals[number] = self._claims(self._final_name(number))
        return self._finals[number]

    def _final_name(self, number: int) -> str:
        return f"{self._name}/finalist-{number}"

    def _result(self, trial: FrozenTrial) -> TrialResult:
        end = trial.user_attrs.get("end", {})
        return TrialResult(
            number=trial.number,
            ending=end.get("how", "failed"),
            score=trial.value if trial.state == TrialState.COMPLETE else None,
            draws=trial.params,
            changes=self.search.changes(trial.number, trial.params),
            curve=dict(sorted(trial.intermediate_values.items())),
            seconds=end.get("seconds", 0.0),
            cause=end.get("cause", ""),
        )
