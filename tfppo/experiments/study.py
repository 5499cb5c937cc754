"""A search in Optuna's storage: which run comes next, and what came of each.

The trials are one study. The runs of a finalist are another, with a trial per seed, so that they
too are shared out and resumed.
"""

import dataclasses
import hashlib
import time

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from tfppo.config.shareable import shareable
from tfppo.errors import UsageError, brief
from tfppo.experiments.attempts import Attempts, has_ended
from tfppo.experiments.plan import PRESET, Search, distribution
from tfppo.experiments.space import Choice
from tfppo.experiments.trial import POINTS
from tfppo.report.search import Dimension, Finalist, SearchResults, Trial

_DEFINITION, _SOURCES = "tfppo", "tfppo sources"


@dataclasses.dataclass(frozen=True)
class Run:
    """A run that this command has claimed: a trial, or one seed of a finalist."""

    label: str
    changes: dict[str, str]
    seed: int
    attempts: Attempts
    trial: optuna.Trial
    prunable: bool = False
    started: float = dataclasses.field(default_factory=time.monotonic)


class Study:
    """The `search` under `name` in `storage`. Refuses a name that another search has.

    `alone` says that no other command is working on it, so no heartbeat need be waited for.
    """

    def __init__(self, search: Search, storage: RDBStorage, name: str, alone: bool) -> None:
        self.search, self._storage, self._name = search, storage, name
        self._finals: dict[str, Attempts] = {}
        self._trials = Attempts(storage, name, search.trials, search.direction)
        if alone and _DEFINITION in self._trials.study.user_attrs:
            for attempts in [self._trials, *map(self._final, self._stored_finalists())]:
                attempts.abandon_all()
        self._require_same_search()
        self.record_sources()

    def next_run(self) -> Run | None:
        """A trial while any is left, then a finalist's run. None if all are taken."""
        search = self.search
        if claimed := self._trials.claim():
            return self._start_trial(*claimed)
        for finalist in self._finalists():
            if claimed := (attempts := self._final(finalist.number)).claim():
                index, trial = claimed
                label = f"{finalist.name}, seed {index + 1} of {search.seeds}"
                changes = search.changes(finalist.number, finalist.draws)
                return Run(label, changes, search.seed_for("final", index), attempts, trial)
        return None

    def has_ended(self) -> bool:
        finals = (self._final(each.number) for each in self._finalists())
        return self._trials.have_ended() and all(each.have_ended() for each in finals)

    def ended_trials(self) -> list[Trial]:
        trials = enumerate(self._trials.latest())
        return [self._result(number, trial) for number, trial in trials if has_ended(trial)]

    def results(self) -> SearchResults:
        search, resolved, finalists = self.search, self.search.baseline.resolved, []
        for trial in self._finalists():
            runs = self._final(trial.number).latest()
            scores = [run.values[0] for run in runs if run.state == TrialState.COMPLETE]
            finalists.append(Finalist(trial, scores, failures=search.seeds - len(scores)))
        space = {
            name: Dimension(str(each), each.values)
            if isinstance(each, Choice)
            else Dimension(str(each), low=each.low, high=each.high, log=each.log)
            for name, each in search.space.items()
        }
        return SearchResults(
            env=str(resolved.env),
            preset=str(resolved.preset),
            space=space,
            trials=self.ended_trials(),
            finalists=finalists,
            metric=search.metric,
            score="evaluation" if search.against_random and search.score != "auc" else search.score,
            lower_is_better=search.lower_is_better,
            env_kwargs={"training": resolved.env_kwargs, "evaluation": resolved.eval_env_kwargs},
        )

    def record_sources(self) -> None:
        study = self._trials.study
        recorded = study.user_attrs.get(_SOURCES, {})
        if (known := self.search.baseline.sources.added_to(recorded)) != recorded:
            study.set_user_attr(_SOURCES, known)

    def _require_same_search(self) -> None:
        """The database may be on another machine, so it gets only a digest of any secret."""
        plain, study = self.search.definition(), self._trials.study
        ours = {name: _concealed(name, text) for name, text in plain.items()}
        trials, stored = study.get_trials(deepcopy=False), study.user_attrs.get(_DEFINITION)
        if stored is None:
            if trials:
                raise UsageError(
                    f"The study {self._name!r} is not tfppo's. Choose another --study."
                )
            self._finals.clear()
            for number in self._stored_finalists():  # Those of a study that was deleted.
                name = f"{self._name}/finalist-{number}"
                optuna.delete_study(study_name=name, storage=self._storage)
            study.set_user_attr(_DEFINITION, ours)
            return
        sources = self.search.baseline.sources
        differences = [
            f"--{name} was {brief(_concealed(name, stored[name]), 400) or 'unset'}, "
            f"not {brief(ours[name], 400) or 'unset'}"
            for name in ours
            if stored.get(name, ours[name]) not in (ours[name], plain[name])
        ] + [f"{x} has changed" for x in sources.changed_since(study.user_attrs.get(_SOURCES, {}))]
        # A mistake that let no trial score is no reason to refuse the command that corrects it.
        fruitless = all(each.state in (TrialState.FAIL, TrialState.WAITING) for each in trials)
        if fruitless and (differences or self._trials.have_ended()):
            optuna.delete_study(study_name=self._name, storage=self._storage)
            count, direction = self.search.trials, self.search.direction
            self._trials = Attempts(self._storage, self._name, count, direction)
            self._require_same_search()
        elif differences:
            raise UsageError(
                f"The study {self._name!r} began with other flags or files: "
                f"{'; '.join(differences[:5])}. Restore the earlier ones to go on with it, or "
                "choose another --out or, with --storage, another --study."
            )

    def _start_trial(self, number: int, trial: optuna.Trial) -> Run:
        search, attempts = self.search, self._trials
        others = [each for each in attempts.latest() if each.number != trial.number]
        draws, trial_id = trial.params, attempts.trial_id(trial.number)  # A retry has its draws.
        if draws.keys() != search.space.keys():
            for name, draw in search.draws(number, others).items():
                form = distribution(search.space[name])
                if name not in draws:
                    self._storage.set_trial_param(trial_id, name, form.to_internal_repr(draw), form)
            trial = optuna.Trial(attempts.study, trial_id)
        label = f"trial {number}" + " (preset)" * (number == PRESET)
        changes, seed = search.changes(number, trial.params), search.seed_for("trial", number)
        return Run(label, changes, seed, attempts, trial, search.prune and number != PRESET)

    def _finalists(self) -> list[Trial]:
        """The preset, which can run while the last trials do, and after them the best few."""
        trials = self.ended_trials()
        scored = [trial for trial in trials if trial.score is not None]
        if not scored or trials[0].number != PRESET:
            return []
        chosen = [trials[0]]
        if len(trials) == self.search.trials:
            scored.sort(key=lambda each: each.score or 0, reverse=not self.search.lower_is_better)
            for trial in scored:
                if all(trial.draws != other.draws for other in chosen):
                    chosen.append(trial)
        return chosen[: 1 + self.search.finalists]

    def _final(self, number: int | str) -> Attempts:
        search, name = self.search, f"{self._name}/finalist-{number}"
        if name not in self._finals:
            self._finals[name] = Attempts(self._storage, name, search.seeds, search.direction)
        return self._finals[name]

    def _stored_finalists(self) -> list[str]:
        prefix, names = f"{self._name}/finalist-", optuna.get_all_study_names(self._storage)
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    def _result(self, number: int, trial: FrozenTrial) -> Trial:
        end, search = trial.user_attrs.get("end", {}), self.search
        text = search.baseline.resolved.as_text() | search.changes(number, trial.params)
        return Trial(
            number=number,
            ending=end.get("how", "failed"),
            score=trial.value if trial.state == TrialState.COMPLETE else None,
            draws=trial.params,
            settings={name: text[name] for name in search.space},
            curve={k / POINTS: value for k, value in sorted(trial.intermediate_values.items())},
            steps=int(text["num_timesteps"]),
            seconds=end.get("seconds", 0.0),
            cause=end.get("cause", ""),
        )


def _concealed(name: str, text: str) -> str:
    if name == "search" or text.startswith("#") or not shareable({name: text}).left_out:
        return text
    return f"#{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}"
