"""Hands each trial of an Optuna study to one process, and to another if that one is gone.

Optuna's own heartbeat fails an interrupted trial, and only after a grace period. Here the trial
keeps its number and settings and starts again, at once if its process was on this machine.
"""

import contextlib
import socket
import time

import optuna
import psutil
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

#: A process gives a sign of life this often, and counts as gone after this much silence.
BEAT_SECONDS, SILENCE_SECONDS = 10.0, 90.0
_OWNER, _BEAT = "owner", "beat"
_NOBODY = "nobody"


class Claims:
    """The trials of the study `name`, which is made if it does not exist."""

    def __init__(self, storage: BaseStorage, name: str, lower_is_better: bool = False) -> None:
        self.study = optuna.create_study(
            storage=storage,
            study_name=name,
            direction="minimize" if lower_is_better else "maximize",
            sampler=optuna.samplers.RandomSampler(),
            load_if_exists=True,
        )
        self._storage, self._study_id = storage, storage.get_study_id_from_name(name)
        self._me = _identity(psutil.Process())
        #: Each running trial's last beat, and when it was first seen. Clocks need not agree.
        self._heard: dict[int, tuple[object, float]] = {}

    def trials(self, limit: int | None = None) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)[:limit]

    def are_finished(self, limit: int) -> bool:
        return sum(trial.state.is_finished() for trial in self.trials(limit)) == limit

    def claim(self, limit: int) -> int | None:
        """The number of a trial below `limit` that is now this process's to run, if any is left."""
        trials = self.trials(limit)
        number = next((trial.number for trial in trials if self.is_abandoned(trial)), None)
        if number is None:
            if sum(trial.state != TrialState.WAITING for trial in trials) == limit:
                return None
            number = self.study.ask().number
        # Another process may have taken the last number first. This one waits for a higher limit.
        self.note(number, _OWNER, self._me if number < limit else _NOBODY)
        return number if number < limit else None

    def is_abandoned(self, trial: FrozenTrial) -> bool:
        if trial.state != TrialState.RUNNING:
            return False
        owner = trial.user_attrs.get(_OWNER)
        if owner == self._me:
            return False
        if owner == _NOBODY or (owner and _has_ended(owner)):
            return True
        sign, now = (owner, trial.user_attrs.get(_BEAT)), time.monotonic()
        if trial.number not in self._heard or self._heard[trial.number][0] != sign:
            self._heard[trial.number] = sign, now
        return now - self._heard[trial.number][1] > SILENCE_SECONDS

    def holds(self, number: int) -> bool:
        """Whether the trial is still this process's. After a long silence, it may not be."""
        trial = self._storage.get_trial(self.trial_id(number))
        return trial.state == TrialState.RUNNING and trial.user_attrs.get(_OWNER) == self._me

    def beat(self, number: int) -> None:
        self.note(number, _BEAT, time.time())

    def release(self, number: int) -> None:
        if self.holds(number):
            self.note(number, _OWNER, _NOBODY)

    def note(self, number: int, key: str, value: object) -> None:
        with contextlib.suppress(optuna.exceptions.UpdateFinishedTrialError):
            self._storage.set_trial_user_attr(self.trial_id(number), key, value)

    def trial_id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)


def _identity(process: psutil.Process) -> str:
    """A process's id may be used again, but not with the same time from the machine's start."""
    started = round(process.create_time() - psutil.boot_time(), 2)
    return f"{socket.gethostname()} {process.pid} {started}"


def _has_ended(owner: str) -> bool:
    """Whether `owner` was a process on this machine, and is no more."""
    host, pid, _ = owner.rsplit(" ", 2)
    if host != socket.gethostname():
        return False
    try:
        process = psutil.Process(int(pid))
        return process.status() == psutil.STATUS_ZOMBIE or _identity(process) != owner
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False
