"""Real runs as the trials of a search."""

import errno

import optuna
import pytest

import tfppo
from tests.playground import STEPS, Walk, tiny
from tfppo.experiments import trial
from tfppo.experiments.baseline import Baseline
from tfppo.experiments.plan import Search
from tfppo.experiments.sources import Sources
from tfppo.experiments.trial import POINTS, Outcome, Run


class Rising(Walk):
    """Episodes last as long as a rollout of `tiny`, and the nth has a return of n."""

    episodes = 0

    def step(self, action):
        self.steps += 1
        over = self.steps == STEPS // 2
        self.episodes += over
        return self.observe(), float(self.episodes * over), over, False, {}


class Broken(Walk):
    def step(self, action):
        raise KeyError("in the user's step")


class Unreadable(Walk):
    def step(self, action):
        raise OSError(errno.EIO, "Input/output error")


def spoil(agent, statistics):
    statistics["quality"] = 5.0 if agent.updates < 4 else float("nan")


def run(env="Rising", metric="eprewmean", score="training", pruner=None, **changes):
    """The outcome, and the curve."""
    config = tiny(env=f"{__name__}:{env}", num_timesteps=4 * STEPS, preset="ppo2", **changes)
    study = optuna.create_study(pruner=pruner)
    plan = Search(Baseline(config, config, Sources()), {}, 1, 1, 1, metric, score)
    outcome = trial.attempt(plan, Run("run", {}, 0, study.ask(), bool(pruner)), config)
    return outcome, study.trials[0].intermediate_values


def test_a_run_reports_its_curve_and_its_area():
    """After each of four updates, the mean of the returns so far is 1, 1.5, 2 and 2.5."""
    outcome, curve = run(score="auc")
    assert outcome == Outcome("finished", 1.75)
    assert list(curve) == list(range(1, POINTS + 1))
    assert list(curve.values())[4::5] == [1, 1.5, 2, 2.5]


def test_a_pruned_run_stops_and_has_no_score():
    outcome, curve = run(pruner=optuna.pruners.ThresholdPruner(upper=1.2))
    assert outcome == Outcome("pruned", None, "at 30% with 1.5")
    assert max(curve) == 6


@pytest.mark.parametrize(
    "options, ending, cause",
    [
        ({"metric": "eprewmen"}, "refused", "Did you mean eprewmean?"),
        ({"lr": 1e30}, "diverged", "finite"),
        ({"env": "Broken"}, "failed", "in the user's step"),
        ({"metric": "quality", "callbacks": f"{__name__}:spoil"}, "failed", "no finite value"),
    ],
    ids=["metric", "diverging", "raising", "ending in NaN"],
)
def test_a_run_that_goes_wrong_says_why_and_has_no_score(options, ending, cause):
    outcome, _ = run(**options)
    assert (outcome.ending, outcome.score) == (ending, None)
    assert cause in outcome.cause
    assert ("raise KeyError" in outcome.traceback) == ("env" in options)


def test_a_read_error_is_not_held_against_the_settings():
    with pytest.raises(Exception, match="Input/output error"):
        run(env="Unreadable")


def test_self_play_is_scored_against_random_play():
    """Against itself the return is 0."""
    settings = {"env": "classic/tictactoe-v3", "num_timesteps": STEPS, "eval_episodes": 2}
    start = Baseline.of(tiny(**settings), {})
    plan = Search(start, {}, trials=1, finalists=1, seeds=2)
    assert plan.against_random and plan.definition()["score"] != "training"
    outcome = trial.attempt(plan, Run("run", {}, 0, optuna.create_study().ask()), start.given)
    with tfppo.PPO(config=start.given) as agent:
        expected = agent.learn().evaluate(100, opponent="random").mean_return
    assert outcome.score == expected != 0
