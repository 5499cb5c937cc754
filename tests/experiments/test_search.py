"""Whole searches, on runs whose scores are known."""

import collections
import statistics
from pathlib import Path

import optuna
import pytest
import sqlalchemy
from optuna.storages import InMemoryStorage, RDBStorage

from tests.experiments.fakes import InlineExecutor, baseline, hill, search
from tfppo.errors import UsageError
from tfppo.experiments.search import work_on
from tfppo.experiments.study import Study
from tfppo.experiments.trial import Outcome

pytestmark = pytest.mark.filterwarnings(
    "ignore::optuna.exceptions.ExperimentalWarning", "ignore:Heartbeat of storage"
)
Results = collections.namedtuple("Results", "trials finals best")


class QuickStorage(InMemoryStorage):
    def record_heartbeat(self, trial_id):
        """Only a database has heartbeats."""


@pytest.fixture
def storage():
    return QuickStorage()


@pytest.fixture
def database():
    return RDBStorage("sqlite:///:memory:", heartbeat_interval=5, grace_period=60)


def run(plan, storage=None, slots=1):
    """The trials, and the finalists' scores by their numbers, the best first."""
    study = Study(plan, storage or QuickStorage(), "search", alone=True)
    work_on(study, InlineExecutor(slots), Path())
    trials, finals = study.trials(), {trial.number: scores for trial, scores in study.ranking()}
    return Results(trials, finals, trials[next(iter(finals))])


def test_a_search_starts_from_the_preset_prunes_poor_trials_and_finds_the_hill(training):
    results = run(search("vf_coef=uniform:0:4", "lam=0.9,0.98", trials=20))
    assert "vf_coef" not in training.tasks[0].settings
    assert results.trials[0].draws == {"vf_coef": 0.5, "lam": "0.98"}
    assert results.best.draws["vf_coef"] == pytest.approx(3, abs=0.3)
    assert results.finals[0] == [-2.5, -2.5]

    pruned = [trial for trial in results.trials if trial.how == "pruned"]
    assert pruned
    for trial in pruned:
        earlier = [x.score for x in results.trials[: trial.number] if x.score is not None]
        assert trial.score is None and hill(trial.draws) < statistics.median(earlier)


def test_lower_is_better_mirrors_a_search(training):
    higher = run(search(trials=8))
    training.objective = lambda settings: -hill(settings)
    lower = run(search(trials=8, lower_is_better=True))
    assert [x.how for x in lower.trials] == [x.how for x in higher.trials]
    assert lower.best.draws == higher.best.draws


def test_a_lucky_seed_does_not_win(training):
    plan = search(finalists=3, seeds=3, prune=False)
    worst = min(run(plan).trials[1:3], key=lambda trial: trial.score).number
    lucky_seed = str(plan.seed_for("trial", worst))
    training.objective = lambda settings: hill(settings) + 100 * (settings["seed"] == lucky_seed)
    training.tasks.clear()
    results = run(plan)

    assert not any(task.prunable for task in training.tasks)
    assert results.trials[worst].score > 90
    assert worst in list(results.finals)[1:]
    uses = collections.Counter(task.settings["seed"] for task in training.tasks)
    assert sorted(uses.values()) == [1] * 6 + [4] * 3  # The finalists share seeds of their own.


def test_a_finalist_that_diverges_on_a_fresh_seed_does_not_win(training):
    plan = search()
    fragile_seed = str(plan.seed_for("final", 0))

    def objective(settings):
        fragile = "vf_coef" in settings and settings["seed"] == fragile_seed
        return Outcome("diverged", cause="NaN") if fragile else hill(settings)

    training.objective = objective
    (winner, preset), (_, second), _ = run(plan).finals.items()
    assert (winner, len(preset), len(second)) == (0, 2, 1)
    assert second[0] > preset[0]


def test_trials_that_go_wrong_are_recorded_and_the_search_goes_on(training, capsys):
    plan = search(trials=7, prune=False)
    wrong = {0: "diverged", 2: "failed", 3: "refused"}
    endings = {str(plan.seed_for("trial", number)): how for number, how in wrong.items()}

    def objective(settings):
        how = endings.get(settings["seed"])
        return Outcome(how, cause=f"why {how}") if how else hill(settings)

    training.objective = objective
    results = run(plan, slots=2)
    assert [x.how for x in results.trials] == [wrong.get(n, "finished") for n in range(7)]
    assert results.trials[2].cause == "why failed"
    assert "trial 2: failed. why failed" in capsys.readouterr().err


def test_the_sampler_avoids_settings_that_crash(training):
    training.objective = lambda x: Outcome("failed") if x.get("activation") == "relu" else hill(x)
    results = run(search("activation=tanh,relu", "vf_coef=uniform:0:4", trials=30, prune=False))
    assert sum(trial.how == "failed" for trial in results.trials[10:]) <= 5  # Of 20.


def test_a_mistake_in_the_users_flags_stops_the_search_and_can_be_corrected(training, storage):
    training.objective = lambda _: Outcome("refused", cause="no such network")
    with pytest.raises(UsageError, match="no such network"):
        run(search(), storage)
    training.objective = hill
    assert len(run(search(baseline=baseline(num_hidden=8)), storage).trials) == 6


def test_an_interrupted_search_ends_as_an_uninterrupted_one_does(training, storage):
    plan = search(trials=8)
    expected, whole = run(plan), list(training.tasks)
    training.tasks.clear()
    interruptions = [4, 10]  # In a trial, and then among the finalists.

    def objective(settings):
        if len(training.tasks) in interruptions:
            interruptions.remove(len(training.tasks))
            training.tasks.pop()
            raise KeyboardInterrupt
        return hill(settings)

    training.objective = objective
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(plan, storage)
    results = run(plan, storage)
    assert training.tasks == whole
    assert [(x.number, x.score) for x in results.trials] == [
        (x.number, x.score) for x in expected.trials
    ]


def test_more_trials_extend_a_search_and_other_settings_are_refused(training, storage):
    run(search(), storage)
    training.tasks.clear()
    assert len(run(search(trials=8), storage).trials) == 8
    assert [task.label for task in training.tasks[:2]] == ["trial 6", "trial 7"]
    assert not any(task.label.startswith("preset") for task in training.tasks)

    with pytest.raises(UsageError, match="--search was vf_coef=uniform:0:4, not lam"):
        run(search("lam=0.9,1"), storage)
    with pytest.raises(UsageError, match="--num_timesteps was 1000, not 50"):
        run(search(baseline=baseline(num_timesteps=50)), storage)


def test_a_deleted_study_takes_its_finalists_along(training, storage):
    run(search(), storage)
    optuna.delete_study(study_name="search", storage=storage)
    training.objective = lambda settings: 100 - hill(settings)
    results = run(search(), storage)
    assert all(min(scores) >= 100 for scores in results.finals.values())


def test_somebody_elses_study_is_left_alone(storage):
    optuna.create_study(storage=storage, study_name="search").ask()
    with pytest.raises(UsageError, match="not tfppo's"):
        Study(search(), storage, "search", alone=True)
    assert optuna.load_study(storage=storage, study_name="search").trials[0].state.name == "RUNNING"


def test_a_stored_trial_cannot_name_code(training, storage):
    plan = search("network=mlp,gru", trials=2)
    Study(plan, storage, "search", alone=True)
    study = optuna.load_study(storage=storage, study_name="search")
    form = {"network": optuna.distributions.CategoricalDistribution(["os:getcwd"])}
    draws = {"network": "os:getcwd"}
    study.add_trial(optuna.create_trial(value=0.0))
    study.add_trial(optuna.create_trial(params=draws, distributions=form, value=9.0))
    with pytest.raises(UsageError, match="--search does not list"):
        run(plan, storage)
    assert not any("os:" in str(task.settings) for task in training.tasks)


def test_a_run_of_another_command_is_taken_over_only_after_silence(database):
    plan = search(trials=1)
    there, here = (Study(plan, database, "search", alone=False) for _ in range(2))
    theirs = there.next_run()
    assert here.next_run() is None
    with database.engine.begin() as connection:
        silence = "UPDATE trial_heartbeats SET heartbeat = datetime('now', '-2 minutes')"
        connection.execute(sqlalchemy.text(silence))
    ours = here.next_run()
    assert (ours.label, ours.seed) == (theirs.label, theirs.seed)
    assert not there.finish(theirs, Outcome("finished", 1.0), 0)
    assert here.finish(ours, Outcome("finished", 2.0), 0)
    assert [trial.score for trial in there.trials()] == [2.0]


def test_searched_opponents_are_ranked_against_one():
    assert search("opponent=random,pool").against_random
    assert not search().against_random
