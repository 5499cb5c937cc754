"""Whole searches, on workers whose scores are known."""

import collections
import dataclasses

import optuna
import pytest
from optuna.storages import InMemoryStorage

from tests.tuning.fakes import FakeWorker, baseline, hill, run, search
from tfppo.errors import UsageError
from tfppo.tuning import claims
from tfppo.tuning.importance import importances
from tfppo.tuning.study import Study
from tfppo.tuning.worker import Outcome


def test_a_search_starts_from_the_preset_prunes_poor_trials_and_finds_the_hill():
    worker = FakeWorker()
    results = run(
        search("vf_coef=uniform:0:4", "lam=0.9,0.98", trials=24), InMemoryStorage(), worker
    )
    assert "vf_coef" not in worker.tasks[0].settings
    assert results.trials[0].draws == {"vf_coef": 0.5, "lam": "0.98"}
    assert float(results.best.trial.changes["vf_coef"]) == pytest.approx(3, abs=0.3)
    assert results.preset.scores == [-2.5, -2.5]

    pruned = [trial for trial in results.trials if trial.ending == "pruned"]
    assert len(pruned) == worker.stopped > 0
    for trial in pruned:
        earlier = [x.score for x in results.trials[: trial.number] if x.score is not None]
        assert sum(score > hill(trial.changes) for score in earlier) >= len(earlier) // 2
    shares = importances(results)
    assert shares["vf_coef"] > 0.5 > shares["lam"]


def test_lower_is_better_mirrors_a_search():
    higher = run(search(trials=10), InMemoryStorage())
    valley = FakeWorker(lambda settings: -hill(settings))
    lower = run(search(trials=10, lower_is_better=True), InMemoryStorage(), valley)
    assert [x.ending for x in lower.trials] == [x.ending for x in higher.trials]
    assert lower.best.trial.changes == higher.best.trial.changes
    assert lower.chance_against_preset().value == 1


def test_noprune_lets_every_trial_finish():
    results = run(search(trials=10, prune=False), InMemoryStorage())
    assert [trial.ending for trial in results.trials] == ["finished"] * 10


def test_a_lucky_seed_does_not_win():
    plan = search(finalists=3, seeds=3, prune=False)
    plain = run(plan, InMemoryStorage())
    worst = min(plain.trials[1:3], key=lambda trial: trial.score).number
    lucky_seed = str(plan.seed_for("trial", worst))
    worker = FakeWorker(lambda settings: hill(settings) + 100 * (settings["seed"] == lucky_seed))
    results = run(plan, InMemoryStorage(), worker)

    assert results.trials[worst].score > 90
    assert worst in [each.trial.number for each in results.ranking[1:]]
    assert results.best.mean.value == pytest.approx(hill(results.best.trial.changes))
    uses = collections.Counter(task.settings["seed"] for task in worker.tasks)
    assert sorted(uses.values()) == [1] * 6 + [4] * 3  # The finalists share seeds of their own.


def test_a_finalist_that_diverges_on_a_fresh_seed_does_not_win():
    plan = search()
    fragile_seed = str(plan.seed_for("final", 0))

    def objective(settings):
        fragile = "vf_coef" in settings and settings["seed"] == fragile_seed
        return Outcome("diverged", cause="NaN") if fragile else hill(settings)

    results = run(plan, InMemoryStorage(), FakeWorker(objective))
    assert results.best is results.preset
    assert results.ranking[1].failures == 1
    assert results.ranking[1].mean.value > results.preset.mean.value


def test_trials_that_go_wrong_are_recorded_and_the_search_goes_on():
    plan, lines = search(trials=7, prune=False), []
    wrong = {0: "diverged", 2: "failed", 3: "refused"}
    endings = {str(plan.seed_for("trial", number)): how for number, how in wrong.items()}

    def objective(settings):
        how = endings.get(settings["seed"])
        return Outcome(how, cause=f"why {how}") if how else hill(settings)

    workers = FakeWorker(objective), FakeWorker(objective)
    results = run(plan, InMemoryStorage(), *workers, say=lines.append)
    assert [x.ending for x in results.trials] == [wrong.get(n, "finished") for n in range(7)]
    assert results.trials[2].cause == "why failed"
    assert any(line.startswith("trial 2: failed. why failed") for line in lines)
    assert all(worker.tasks for worker in workers)


def test_the_sampler_avoids_settings_that_crash():
    def objective(settings):
        return Outcome("failed") if settings.get("activation") == "relu" else hill(settings)

    plan = search("activation=tanh,relu", "vf_coef=uniform:0:4", trials=30, prune=False)
    results = run(plan, InMemoryStorage(), FakeWorker(objective))
    assert sum(trial.ending == "failed" for trial in results.trials[10:]) <= 5  # Of 20.


def test_a_mistake_in_the_users_flags_stops_the_search_and_can_be_corrected():
    storage = InMemoryStorage()
    with pytest.raises(UsageError, match="no such network"):
        run(search(), storage, FakeWorker(lambda _: Outcome("refused", cause="no such network")))
    corrected = dataclasses.replace(search(), baseline=baseline(num_hidden=8))
    assert len(run(corrected, storage).trials) == 6


def test_an_interrupted_search_ends_as_an_uninterrupted_one_does():
    plan, storage, whole = search(trials=8), InMemoryStorage(), FakeWorker()
    expected = run(plan, InMemoryStorage(), whole)

    def interrupted_in(number):
        def objective(settings):
            if len(worker.tasks) == number and len(worker.left) == 1:
                raise KeyboardInterrupt
            return hill(settings)

        worker = FakeWorker(objective)
        with pytest.raises(KeyboardInterrupt):
            run(plan, storage, worker)
        return worker.tasks[:-1]

    tasks = interrupted_in(4) + interrupted_in(7)  # In a trial, and then among the finalists.
    last = FakeWorker()
    results = run(plan, storage, last)
    assert tasks + last.tasks == whole.tasks
    assert results.best.trial.changes == expected.best.trial.changes


def test_more_trials_extend_a_search_and_other_settings_are_refused():
    storage, worker = InMemoryStorage(), FakeWorker()
    run(search(), storage)
    assert len(run(search(trials=8), storage, worker).trials) == 8
    assert [task.label for task in worker.tasks[:2]] == ["trial 6", "trial 7"]
    assert not any(task.label.startswith("preset") for task in worker.tasks)

    with pytest.raises(UsageError, match="--search was vf_coef=uniform:0:4, not lam"):
        run(search("lam=0.9,1"), storage)
    with pytest.raises(UsageError, match="--num_timesteps was 1000, not 50"):
        run(dataclasses.replace(search(), baseline=baseline(num_timesteps=50)), storage)


def test_somebody_elses_study_is_left_alone():
    storage = InMemoryStorage()
    optuna.create_study(storage=storage, study_name="search").ask()
    with pytest.raises(UsageError, match="not tfppo's"):
        Study(search(), storage, "search")


def test_a_trial_on_another_machine_is_taken_over_only_after_silence(monkeypatch):
    storage, clock = InMemoryStorage(), [0.0]
    monkeypatch.setattr(claims.time, "monotonic", lambda: clock[0])
    machines = []
    for host in ("there", "here"):
        monkeypatch.setattr(claims.socket, "gethostname", lambda host=host: host)
        machines.append(claims.Claims(storage, "search"))
    there, here = machines
    assert there.claim(limit=1) == 0
    for _ in range(3):
        there.beat(0)
        assert here.claim(limit=1) is None
        clock[0] += claims.SILENCE_SECONDS + 1
    assert here.claim(limit=1) == 0
    assert here.holds(0) and not there.holds(0)
