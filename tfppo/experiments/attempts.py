"""Shares out the runs of one Optuna study, and repeats those that were cut short."""

import contextlib
import copy

import optuna
from optuna.storages import RDBStorage
from optuna.storages import RetryHeartbeatStaleTrialCallback as Retry
from optuna.trial import FrozenTrial, TrialState

from tfppo.experiments.plan import Search

#: No trial is pruned before this many have finished, or before this point of its curve.
PRUNING = {"n_startup_trials": 4, "n_warmup_steps": 6}


class Attempts:
    """The first `count` runs of the study `name`, which is made if it does not exist.

    A run is an Optuna trial or, if that was interrupted or its heartbeat stopped, a retry of it.
    """

    def __init__(self, storage: RDBStorage, name: str, count: int, search: Search) -> None:
        self.study = optuna.create_study(
            storage=storage,
            study_name=name,
            direction=search.direction,
            sampler=optuna.samplers.RandomSampler(),
            pruner=optuna.pruners.MedianPruner(**PRUNING),
            load_if_exists=True,
        )
        self._storage, self._count = storage, count
        self._seen: set[int] = set()

    def latest(self) -> list[FrozenTrial]:
        """The latest attempt at each run, in the order of the runs."""
        attempts = {}
        for trial in self.study.get_trials(deepcopy=False):
            first = Retry.retried_trial_number(trial)
            attempts[trial.number if first is None else first] = trial
        return list(attempts.values())[: self._count]

    def have_ended(self) -> bool:
        return sum(map(has_ended, self.latest())) == self._count

    def claim(self) -> tuple[int, optuna.Trial] | None:
        """The index and the trial of a run that is now this command's, if any is left."""
        optuna.storages.fail_stale_trials(self.study)
        for each in self.latest():
            if each.state == TrialState.RUNNING and each.number not in self._seen:
                self._seen.add(each.number)  # One that never had a heartbeat would never go stale.
                self._storage.record_heartbeat(trial_id(self._storage, self.study, each.number))
            elif each.state == TrialState.FAIL and not has_ended(each):
                Retry()(self.study, copy.deepcopy(each))
        if sum(each.state != TrialState.WAITING for each in self.latest()) == self._count:
            return None
        trial = self.study.ask()
        numbers = [each.number for each in self.latest()]
        if trial.number not in numbers:  # Another command was quicker.
            abandon(self.study, trial.number)
            return None
        return numbers.index(trial.number), trial


def trial_id(storage: RDBStorage, study: optuna.Study, number: int) -> int:
    study_id = storage.get_study_id_from_name(study.study_name)
    return storage.get_trial_id_from_study_id_trial_number(study_id, number)


def abandon(study: optuna.Study, number: int) -> None:
    """Leaves a run to be repeated."""
    with contextlib.suppress(optuna.exceptions.UpdateFinishedTrialError):
        study.tell(number, state=TrialState.FAIL, skip_if_finished=True)


def has_ended(trial: FrozenTrial) -> bool:
    """Whether it has a result, or failed for a cause of its own."""
    if trial.state == TrialState.FAIL:
        return trial.user_attrs.get("end", {}).get("how") in ("failed", "diverged", "refused")
    return trial.state.is_finished()
