"""A sick run says so once, with the setting to try."""

import warnings

import numpy as np
import pytest

import tfppo
from tests.playground import STEPS, Walk, tiny
from tfppo.logs.diagnosis import diagnose
from tfppo.report import write_report

ROWS = np.arange(1.0, 101)
#: A run that has gone nowhere, for no reason that its log shows.
FLAT = {
    "misc/nupdates": ROWS,
    "misc/total_timesteps": 1024 * ROWS,
    "misc/serial_timesteps": 128 * ROWS,
    "misc/episodes": 20 * ROWS,
    "eprewmean": 7,
    "eplenmean": 50,
    "misc/return_std": 2,
    "misc/reward_max": 1,
    "misc/reward_median": 1,
    "loss/approxkl": 0.01,
    "loss/clipfrac": 0.1,
    "loss/policy_entropy": np.linspace(0.7, 0.3, 100),
    "loss/value_loss": 1,
    "misc/explained_variance": 0.8,
    "misc/lr": 3e-4,
    "misc/cliprange": 0.2,
}
MASTERED = {"eprewmean": np.minimum(20 * ROWS, 500), "misc/return_std": 0}
LONG = MASTERED | {"eplenmean": 1000, "misc/start_value": 50}


def findings(changes, **settings):
    columns = {name: x + np.zeros(100) for name, x in (FLAT | changes).items()}
    return diagnose(columns, tfppo.Config(num_timesteps=102_400, **settings))


def said(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run()
    return [str(each.message) for each in caught if each.category is UserWarning]


class Barren(Walk):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 0.0, *rest


class Endless(Walk):
    def step(self, action):
        return self.observe(), 1.0, False, False, {}


def test_a_wild_rate_is_named_once():
    agent = tfppo.PPO(
        "Pendulum-v1", tiny(lr=3, noptepochs=3, num_layers=2, normalize_observations=False)
    )
    (message,) = said(lambda: agent.learn(2 * STEPS))
    assert "`lr=0.3`" in message


@pytest.mark.parametrize(
    ("changes", "settings", "advice"),
    [
        ({"loss/approxkl": 0.3}, {"target_kl": 0.02}, "Try `lr=3e-05`."),
        ({"loss/approxkl": 1e-6}, {}, "Try `lr=0.003`."),
        ({"loss/clipfrac": 0.8, "misc/cliprange": 0.01}, {"cliprange": 0.01}, "`cliprange=0.2`"),
        ({"misc/reward_max": 0, "eprewmean": 0}, {}, "Every reward"),
        ({"misc/reward_max": ROWS % 9 == 0}, {}, "`novelty_bonus"),
        ({"misc/reward_max": 1 + 1e4 * (ROWS % 9 == 0)}, {}, "`clip_rewards=True`"),
        ({"misc/episodes": 0, "eprewmean": np.nan}, {}, "`max_episode_steps"),
        ({"loss/policy_entropy": 0.7 * 0.9**ROWS}, {"ent_coef": 0.01}, "`ent_coef=0.03`"),
        ({"misc/policy_std": 0.9**ROWS}, {}, "Try `ent_coef=0.01`."),
        ({"loss/policy_entropy": 0.69}, {"ent_coef": 1}, "`ent_coef=0.01`"),
        ({"misc/saturation": 0.9}, {"scale_actions": True}, "Try `initial_log_std=-1`."),
        ({"misc/explained_variance": 0}, {"network": "lstm"}, "Try `frame_stack=4`."),
        ({"misc/explained_variance": 0, "loss/value_loss": 1e6}, {}, "`normalize_rewards=True`"),
        ({"eprewmean": 100 - 2 * abs(ROWS - 50)}, {}, "lost most"),
        ({}, {"gamma": 0.8}, "`gamma=0.99`"),
        ({"misc/reward_max": 1 + 1e4 * (ROWS == 9)}, {}, "If it is the goal"),
        (LONG | {"misc/start_value": 250}, {}, "Try `gamma=0.999` with `lam=0.98`."),
    ],
)
def test_a_cause_is_named_with_a_setting_that_the_run_lacks(changes, settings, advice):
    (finding,) = findings(changes, **settings)
    assert advice in finding.message


def test_a_mastered_task_may_look_like_anything_and_findings_do_not_hide_each_other():
    signs = {"misc/explained_variance": 0, "loss/policy_entropy": 0.7 * 0.9**ROWS}
    assert findings({}) == findings(signs | MASTERED) == findings(LONG) == []
    assert len(findings(signs | {"loss/approxkl": 9}, gamma=0.5)) == 4


def test_a_runs_signs_are_logged_in_the_environments_units():
    agent = tfppo.PPO("Pendulum-v1", tiny(reward_scale=100, initial_log_std=2, lr=0))
    seen = []

    class Reader(tfppo.Callback):
        def on_rollout(self, agent):
            seen.append(abs(agent.buffer["reward"].numpy()).max())
            seen.append(agent.buffer["value"].numpy()[0].mean())

    (row,) = agent.learn(STEPS, callbacks=Reader()).history
    assert row["misc/reward_median"] < row["misc/reward_max"] == seen[0] < 17
    assert row["misc/start_value"] == pytest.approx(seen[1])
    assert row["misc/policy_std"] == pytest.approx(2 * np.e**2, rel=1e-4)
    assert 0.7 < row["misc/saturation"] <= 1


def test_the_report_plots_the_evidence(tmp_path, empty_exports):
    config = tiny(log_path=tmp_path / "barren-0", nsteps=250, nminibatches=1, num_timesteps=500)
    (message,) = said(tfppo.PPO(Barren, config).learn)
    assert message.startswith("No rewards")
    assert "--novelty_bonus=0.1" in write_report([tmp_path], tmp_path / "out")
    assert "barren: No rewards" in (tmp_path / "out/report.html").read_text()


def test_long_episodes_in_a_short_run_raise_no_alarm():
    agent = tfppo.PPO(Endless, tiny(nsteps=400, nminibatches=1))
    assert said(lambda: agent.learn(1)) == []


def test_a_misspelt_key_to_log_gets_the_nearest():
    agent = tfppo.PPO(Walk, tiny(info_keys="sucess"))
    (message,) = said(lambda: agent.learn(STEPS))
    assert "Did you mean success" in message


def test_a_misspelt_key_to_train_on_is_refused():
    with pytest.raises(tfppo.UsageError, match="Did you mean success"):
        tfppo.PPO(Walk, tiny(extra_keys="sucess")).learn(STEPS)
