"""A search in Optuna's storage: which run comes next, and what came of each.

The trials are one study. The runs of a finalist are another, with a trial per seed, so that they
too are shared out and resumed.
"""

import dataclasses
import hashlib
import statistics

import optuna
from optuna.storages import RDBStorage
from optuna.trial import TrialState

from tfppo.config.shareable import shareable
from tfppo.errors import UsageError, brief
from tfppo.experiments.attempts import Attempts, abandon, has_ended, trial_id
from tfppo.experiments.plan import PRESET, Search
from tfppo.experiments.space import Draw
from tfppo.experiments.trial import POINTS, Outcome, Run

_DEFINITION, _SOURCES = "tfppo", "tfppo sources"
_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


@dataclasses.dataclass(frozen=True)
class Trial:
    """One that has ended. Its `curve` is the metric by the fraction of its steps."""

    number: int
    draws: dict[str, Draw]
    score: float | None
    curve: dict[float, float]
    how: str = "failed"
    cause: str = ""
    seconds: float = 0.0

    @property
    def name(self) -> str:
        return "preset" if self.number == PRESET else f"trial {self.number}"

    @property
    def value(self) -> float | None:
        """The score or, for a pruned trial, the last point of its curve."""
        return self.curve[max(self.curve)] if self.how == "pruned" and self.curve else self.score


class Study:
    """The `search` under `name` in `storage`. Refuses a name that another search has.

    `alone` says that no other command is working on it, so no heartbeat need be waited for.
    """

    def __init__(self, search: Search, storage: RDBStorage, name: str, alone: bool) -> None:
        self.search, self._storage, self._name = search, storage, name
        self._finals: dict[int, Attempts] = {}
        self._trials = Attempts(storage, name, search.trials, search)
        if alone and _DEFINITION in self._trials.study.user_attrs:
            for each in [name, *self._stored_finals()]:
                study = optuna.load_study(study_name=each, storage=storage)
                for trial in study.get_trials(states=[TrialState.RUNNING]):
                    abandon(study, trial.number)
        self._require_same_search()
        self.record_sources()

    def next_run(self) -> Run | None:
        """A trial while any is left, then a finalist's run. None if all are taken."""
        search = self.search
        if claimed := self._trials.claim():
            return self._start_trial(*claimed)
        for finalist in self._finalists():
            if claimed := self._final(finalist.number).claim():
                index, trial = claimed
                label = f"{finalist.name}, seed {index + 1} of {search.seeds}"
                changes = search.changes(finalist.number, finalist.draws)
                return Run(label, changes, search.seed_for("final", index), trial)
        return None

    def beat(self, run: Run) -> None:
        self._storage.record_heartbeat(trial_id(self._storage, run.trial.study, run.trial.number))

    def finish(self, run: Run, outcome: Outcome, seconds: float) -> bool:
        """Records the outcome, unless another command has taken the run over."""
        cause = "" if self.search.has_secrets else outcome.cause
        state = _STATES.get(outcome.ending, TrialState.FAIL)
        try:
            end = {"how": outcome.ending, "cause": cause, "seconds": seconds}
            run.trial.set_user_attr("end", end)
            run.trial.study.tell(run.trial, outcome.score, state, skip_if_finished=True)
        except optuna.exceptions.UpdateFinishedTrialError:
            return False
        return True

    def has_ended(self) -> bool:
        finals = (self._final(each.number) for each in self._finalists())
        return self._trials.have_ended() and all(each.have_ended() for each in finals)

    def trials(self) -> list[Trial]:
        ended = []
        for number, each in enumerate(self._trials.latest()):
            if has_ended(each):
                score = each.value if each.state == TrialState.COMPLETE else None
                curve = {k / POINTS: x for k, x in sorted(each.intermediate_values.items())}
                end = each.user_attrs.get("end", {})
                ended.append(Trial(number, each.params, score, curve, **end))
        return ended

    def ranking(self) -> list[tuple[Trial, list[float]]]:
        """The finalists, each with the scores of its runs that finished.

        The fewest failed runs come first, then the best mean. The preset wins a tie.
        """
        sign, found = self.search.sign, []
        for trial in self._finalists():
            runs = self._final(trial.number).latest()
            found.append((trial, [x.values[0] for x in runs if x.state == TrialState.COMPLETE]))
        return sorted(found, key=lambda x: (-len(x[1]), -sign * statistics.fmean(x[1] or [0])))

    def record_sources(self) -> None:
        study = self._trials.study
        recorded = study.user_attrs.get(_SOURCES, {})
        if (known := self.search.baseline.sources.added_to(recorded)) != recorded:
            study.set_user_attr(_SOURCES, known)

    def _require_same_search(self) -> None:
        """The database may be on another machine, so it gets only a digest of any secret."""
        search, name, study = self.search, self._name, self._trials.study
        ours = {key: _concealed(key, text) for key, text in search.definition().items()}
        trials, stored = study.get_trials(deepcopy=False), study.user_attrs.get(_DEFINITION)
        if stored is None:
            if trials:
                raise UsageError(f"The study {name!r} is not tfppo's. Choose another --study.")
            for each in self._stored_finals():  # Those of a study that was deleted.
                optuna.delete_study(study_name=each, storage=self._storage)
            study.set_user_attr(_DEFINITION, ours)
            return
        stored = {key: _concealed(key, text) for key, text in stored.items()}
        edited = search.baseline.sources.changed_since(study.user_attrs.get(_SOURCES, {}))
        differences = [
            f"--{key} was {brief(stored[key], 400) or 'unset'}, not {brief(text, 400) or 'unset'}"
            for key, text in ours.items()
            if stored.get(key, text) != text
        ] + edited
        # A mistake that let no trial score is no reason to refuse the command that corrects it.
        fruitless = all(each.state in (TrialState.FAIL, TrialState.WAITING) for each in trials)
        if fruitless and (differences or self._trials.have_ended()):
            optuna.delete_study(study_name=name, storage=self._storage)
            self._trials = Attempts(self._storage, name, search.trials, search)
            self._require_same_search()
        elif differences:
            raise UsageError(
                f"The study {name!r} began with other flags or files: "
                f"{'; '.join(differences[:5])}. Restore the earlier ones to go on with it, or "
                "choose another --out or, with --storage, another --study."
            )

    def _start_trial(self, number: int, trial: optuna.Trial) -> Run:
        search, study, drawn = self.search, self._trials.study, trial.params  # A retry has some.
        if drawn.keys() != search.space.keys():
            identity = trial_id(self._storage, study, trial.number)
            others = [each for each in self._trials.latest() if each.number != trial.number]
            for name, draw in search.draws(number, others).items():
                if name not in drawn:
                    form = search.space[name]
                    self._storage.set_trial_param(identity, name, form.to_internal_repr(draw), form)
            trial = optuna.Trial(study, identity)
        label = f"trial {number}" + " (preset)" * (number == PRESET)
        changes, seed = search.changes(number, trial.params), search.seed_for("trial", number)
        return Run(label, changes, seed, trial, search.prune and number != PRESET)

    def _finalists(self) -> list[Trial]:
        """The preset, which can run while the last trials do, and after them the best few."""
        search, trials = self.search, self.trials()
        scored = [trial for trial in trials if trial.score is not None]
        if not scored or trials[0].number != PRESET:
            return []
        chosen = [trials[0]]
        if len(trials) == search.trials:
            for trial in sorted(scored, key=lambda each: -search.sign * (each.score or 0)):
                if all(trial.draws != other.draws for other in chosen):
                    chosen.append(trial)
        return chosen[: 1 + search.finalists]

    def _final(self, number: int) -> Attempts:
        search, name = self.search, f"{self._name}/finalist-{number}"
        if number not in self._finals:
            self._finals[number] = Attempts(self._storage, name, search.seeds, search)
        return self._finals[number]

    def _stored_finals(self) -> list[str]:
        names = optuna.get_all_study_names(self._storage)
        return [name for name in names if name.startswith(f"{self._name}/finalist-")]


def _concealed(name: str, text: str) -> str:
    if name == "search" or text.startswith("#") or not shareable({name: text}).left_out:
        return text
    return f"#{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}"
