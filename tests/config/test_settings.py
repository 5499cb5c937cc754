"""Config, schedules and presets."""

import copy
import dataclasses
import math
import pickle

import pytest

from tfppo import Config, UsageError
from tfppo.config import checks, flagfile, presets, stored


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("num_timesteps", "2e7", 20_000_000),
        ("seed", "18446744073709551615", 2**64 - 1),
        ("hidden_sizes", "[400, 300]", (400, 300)),
        ("memory_budget", "1.5 GiB", 3 * 2**29),
        ("max_grad_norm", "None", None),
        ("clip_value", "False", False),
        ("lr", "0", 0),
        ("cliprange", "lambda _: 0.1", 0.1),
        ("activation", "tf.nn.relu", "relu"),
        ("expert_key", "-1", -1),
    ],
)
def test_text_is_read_as_a_value(name, text, value):
    assert getattr(Config(**{name: text}), name) == value


def test_baselines_name_for_the_rank_weight_is_an_alias():
    assert Config(mpi_rank_weight=0).given == {"rank_weight": (0,)}
    assert Config(rank_weight=3).replace(mpi_rank_weight="1,2").rank_weight == (1, 2)
    assert Config(mpi_rank_weight=2).replace(rank_weight=3).rank_weight == (3,)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_steps": 8}, "no setting n_steps. Did you mean nsteps"),
        ({"gamma": 1.5}, "`gamma=1.5` .* at most 1"),
        ({"nsteps": 0}, "at least 1"),
        ({"nsteps": 2.5}, "whole number"),
        ({"ent_coef": math.nan}, "finite"),
        ({"network": "lsmt"}, "Did you mean lstm"),
        ({"env_kwargs": "{size: 5}"}, "must be JSON"),
        ({"nsteps": 8, "nepisodes": 2}, "`nsteps` and `nepisodes` are alternatives"),
        ({"nminibatches": 8, "minibatch_size": 2}, "alternatives"),
        ({"lr": "lambda f: f - 0.5"}, "at least 0"),
        ({"lr": "lambda f: 1/f"}, "cannot be computed"),
        ({"lr": "9**9**9"}, "cannot be computed"),
        ({"lr": "lambda f: g*f"}, "'g' is not arithmetic"),
        ({"lr": "lambda f:"}, "neither a number"),
    ],
)
def test_a_wrong_value_is_explained(settings, message):
    with pytest.raises(UsageError, match=message):
        Config(**settings)


def test_a_schedule_is_arithmetic_and_never_python(tmp_path):
    assert Config(lr="lambda f: 3e-4*f").lr(0.25) == 7.5e-5
    assert Config(lr="lambda\xa0f:\xa03e−4*f").lr(0.25) == 7.5e-5
    cosine = Config(lr="lambda x: max(0.1, (1 - cos(pi*x))/2)").lr
    assert [cosine(1), cosine(0.5), cosine(0)] == pytest.approx([1, 0.5, 0.1])
    with pytest.raises(UsageError, match="not arithmetic"):
        Config(lr=f"lambda f: open({str(tmp_path / 'made')!r}, 'w') and f")
    assert not list(tmp_path.iterdir())


def test_a_python_schedule_survives_as_text():
    config = Config(lr=lambda f: 1e-3 * f**2)
    for other in (
        Config(**config.as_text()),
        pickle.loads(pickle.dumps(config)),
        copy.copy(config),
    ):
        assert other.lr(0.333) == pytest.approx(1e-3 * 0.333**2, rel=1e-3)


def test_the_users_choice_displaces_the_presets():
    config = presets.resolve(Config(nepisodes=4, nminibatches=2, gamma=0.99), "aiming")
    assert (config.nsteps, config.minibatch_size, config.gamma) == (None, None, 0.99)
    assert config.num_experts == 3


@pytest.mark.parametrize("family", ["mujoco", "continuous"])
def test_a_rate_that_is_given_is_adapted_only_on_request(family):
    assert presets.resolve(Config(), family).adaptive_kl
    assert presets.resolve(Config(lr=1e-4), family).adaptive_kl is None
    assert presets.resolve(Config(lr=1e-4, adaptive_kl=0.02), family).adaptive_kl == 0.02


def test_a_shared_trunk_drops_the_presets_rate_for_the_critic():
    assert presets.resolve(Config(), "mujoco").critic_lr is not None
    assert presets.resolve(Config(value_network="shared"), "mujoco").critic_lr is None


def test_baselines_defaults():
    def resolved(family):
        c = presets.resolve(Config(alg="ppo2"), family)
        lr = (c.lr(1), c.lr(0)) if callable(c.lr) else c.lr
        assert (c.gamma, c.lam, c.vf_coef, c.max_grad_norm, c.clip_value) == (
            0.99,
            0.95,
            0.5,
            0.5,
            1,
        )
        return c.nsteps, c.nminibatches, c.noptepochs, lr, c.cliprange, c.ent_coef, c.value_network

    assert resolved("default") == (2048, 4, 4, 3e-4, 0.2, 0, "shared")
    assert resolved("mujoco") == (2048, 32, 10, (3e-4, 0), 0.2, 0, "copy")
    assert resolved("atari") == (128, 4, 4, (2.5e-4, 0), 0.1, 0.01, "shared")


@pytest.mark.parametrize("preset", presets.names())
def test_a_preset_sets_nothing_for_a_part_that_the_user_may_leave_out(preset):
    config = presets.resolve(Config(preset=preset), "default")
    checks.require_purpose(config)
    with pytest.raises(UsageError, match="pool_interval"):
        checks.require_purpose(config.replace(pool_interval=7))


@pytest.mark.parametrize("preset", presets.names())
def test_the_recorded_flags_repeat_a_run(preset, tmp_path):
    user = Config(preset=preset, max_grad_norm=None, nepisodes=3, env_kwargs={"a": "x # --y"})
    config = presets.resolve(user, "default").replace(precision="bfloat16")  # A run settles it.
    (tmp_path / "config.flags").write_text(
        flagfile.render(stored.recorded(config.replace(log_path="run")))
    )
    assert presets.resolve(flagfile.read(tmp_path / "config.flags"), "atari") == config


def test_too_many_minibatches_are_an_error_only_if_the_user_asked_for_them():
    user = Config(nsteps=32, nminibatches=64)
    with pytest.raises(UsageError, match=r"more than the 32 rows .*\(num_env=1 × nsteps=32\)"):
        checks.fitted(user, user, agents=1)
    assert checks.fitted(user, Config(nsteps=32), agents=1).nminibatches == 32


def test_only_free_settings_change_on_resuming():
    saved = presets.resolve(Config(seed=1, num_timesteps=100), "default")
    assert stored.continued(saved, Config(num_timesteps=200, seed=1)).num_timesteps == 200
    with pytest.raises(UsageError, match=r"`gamma` cannot change .* has 0\.995, not 0\.9\."):
        stored.continued(saved, Config(gamma=0.9))


@pytest.mark.parametrize(
    "changes", [{"seed": 1}, {"normalize_observations": False}, {"nsteps": 2048}, {"nepisodes": 4}]
)
def test_dataclasses_replace_is_config_replace(changes):
    for config in (Config(), Config(gamma=0.9, nepisodes=2), Config(nsteps=8)):
        replaced = dataclasses.replace(config, **changes)
        assert replaced == config.replace(**changes)
        assert replaced.as_text() == config.replace(**changes).as_text()


@pytest.mark.parametrize("word", ["", "none", "None", "off", None, False])
def test_the_compile_cache_can_be_turned_off(word):
    assert Config(compile_cache=word).compile_cache == ""
