"""From names to environments, and what is said when that fails."""

import subprocess
import sys

import gymnasium
import pytest

from tests.envs.toys import Counter, Doubled, play
from tfppo import Config, UsageError, make_envs
from tfppo.config import presets

TOYS = "tests.envs.toys"


def test_a_module_in_the_working_directory_may_register_or_make(tmp_path, monkeypatch):
    (tmp_path / "my_envs.py").write_text(
        f"import gymnasium\nfrom {TOYS} import Counter\n"
        "gymnasium.register('Mine-v0', Counter, kwargs={'length': 4})\n"
        "def make(length): return Counter(length)\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, kwargs, length in [("Mine-v0", "{}", 4), ("make", '{"length": 6}', 6)]:
        envs = make_envs(f"my_envs:{name}", Config(num_env=1, env_kwargs=kwargs))
        envs.reset()
        assert play(envs, 6)[1][0].length == length
    with pytest.raises(UsageError, match="needs 'length' in `env_kwargs`"):
        make_envs("my_envs:make")
    with pytest.raises(UsageError, match=r"Use `env='my_envs:Mine-v0'`\."):
        make_envs("my_envs:Mine-v1")


def test_wrappers_apply_innermost_first():
    envs = make_envs(Counter, Config(num_env=1, wrappers=[f"{TOYS}:PlusOne", Doubled]))
    envs.reset()
    assert play(envs, 3)[1][0].reward == 2 * (2 + 3 + 4)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPol-v1", {}, "no environment CartPol-v1. Did you mean CartPole-v1"),
        ("CartPole", {}, "has no version. Use `env='CartPole-v1'`"),
        ("HalfCheetah-v2", {}, "retired.*`env='HalfCheetah-v5'`"),
        ("Pendulum-v0", {}, "`env='Pendulum-v1'`"),
        ("LunarLander-v2", {}, "`env='LunarLander-v3'`"),
        ("PongDeterministic-v4", {}, "`env='ALE/Pong-v5'`"),
        ("mpe/simple_spread-v3", {}, "`env='mpe/simple_spread-v4'`"),
        ("tictactoe_v3", {}, "`env='classic/tictactoe-v3'`"),
        ("nowhere:Env", {}, "no module nowhere"),
        ("envs/mine.py:Env", {}, "Write folder.file"),
        (f"{TOYS}:Countr", {}, "Did you mean Counter"),
        (f"{TOYS}:np", {}, "cannot be called"),
        ("builtins:dict", {}, "not dict"),
        (Counter(), {"num_env": 2}, "is the only copy"),
        (None, {}, "Name an environment"),
        ("CartPole-v1", {"env_kwargs": {"size": 5}}, "no argument size. Check `env_kwargs`"),
        ("classic/rps-v2", {"env_kwargs": {"size": 5}}, "no argument size"),
        (Counter, {"wrappers": [print]}, "from the wrapper print, not NoneType"),
        (Counter, {"wrappers": f"{TOYS}:Dubled"}, "wrappers=.*Did you mean Doubled"),
        (Counter, {"extra_keys": "reward"}, "duplicate a key"),
        (Counter, {"extra_keys": "cost:two"}, r"not key\[:shape"),
        (Counter, {"input_keys": "cost"}, "not in the info that reset"),
        (Counter, {"vectorizer": "native"}, "needs a Gymnasium id"),
        ("Acrobot-v1", {"vectorizer": "native"}, "no vector environment of its own"),
        (Counter, {"network": "cnn_gru"}, "needs a picture.*`network='gru'`"),
        (gymnasium.Env, {}, "must set its observation_space"),
    ],
)
def test_a_mistake_names_its_fix(env, settings, message):
    with pytest.raises(UsageError, match=message):
        make_envs(env, Config(**settings))


WITHOUT = """
import sys, tfppo
sys.modules.update(dict.fromkeys("ale_py mpe2 pettingzoo mujoco Box2D envpool".split()))
for env in "ALE/Pong-v5 mpe/simple-v3 classic/rps-v2 Hopper-v5 LunarLander-v3 Acrobot-v1".split():
    try:
        tfppo.make_envs(env, tfppo.Config(vectorizer="envpool"))
    except tfppo.UsageError as error:
        print(str(error).rpartition("pip install ")[2])
"""


def test_a_missing_package_names_its_extra():
    said = subprocess.run([sys.executable, "-c", WITHOUT], capture_output=True, text=True)
    extras = ["atari", "multiagent", "multiagent", "mujoco", "box2d", "envpool"]
    assert said.stdout.split() == [f"'.[{extra}]'" for extra in extras], said.stderr


@pytest.mark.parametrize("settings", [{"nsteps": 1e11}, {"num_env": 1e9}, {"nepisodes": 1e12}])
def test_a_rollout_too_large_is_refused_with_its_size_after_one_copy(settings):
    made = []
    with pytest.raises(UsageError, match=r"needs at least [\d,.]+ GB.*Lower .*nsteps"):
        make_envs(lambda: made.append(0) or Counter(), Config(**settings))
    assert len(made) == 1


@pytest.mark.parametrize(
    ("env", "settings", "preset"),
    [
        ("CartPole-v1", {}, "default"),
        ("CartPole-v1", {"alg": "ppo2"}, "ppo2"),
        ("CartPole-v1", {"env_type": "mujoco"}, "mujoco"),
        ("Pendulum-v1", {}, "continuous"),
        ("Pendulum-v1", {"alg": "ppo2"}, "ppo2"),
        ("Hopper-v5", {}, "mujoco"),
        ("Hopper-v5", {"alg": "ppo2"}, "ppo2_mujoco"),
        ("classic/rps-v2", {}, "mappo"),
        ("mpe/simple_spread-v4", {}, "mappo"),
        ("classic/tictactoe-v3", {}, "turn_based"),
        ("classic/tictactoe-v3", {"opponent": "random"}, "opponent"),
        (None, {"preset": "aiming"}, "aiming"),
    ],
)
def test_the_family_chooses_the_preset(env, settings, preset):
    assert make_envs(env, Config(num_env=1, **settings)).config.preset == preset


@pytest.mark.parametrize(
    ("env", "settings", "lam"),
    [
        ("Pendulum-v1", {"trace_seconds": 0.05}, 0.368),  # One step of 50 ms.
        ("Pendulum-v1", {"trace_seconds": 0.05, "lam": 0.5}, 0.5),
        ("Hopper-v5", {"trace_seconds": 0.8}, 0.99),
        ("Hopper-v5", {}, 0.961),
        ("Hopper-v5", {"lam": 0.5}, 0.5),
        ("CartPole-v1", {"preset": "mujoco"}, 0.95),  # Its steps have no duration.
    ],
)
def test_the_trace_decay_follows_the_time_that_a_step_takes(env, settings, lam):
    assert make_envs(env, Config(num_env=1, **settings)).config.lam == lam
    copies = gymnasium.make_vec(env, 1, "sync")
    assert make_envs(copies, Config(**settings)).config.lam == lam


def test_a_trace_in_seconds_is_refused_where_steps_have_no_duration():
    with pytest.raises(UsageError, match="attribute dt"):
        make_envs("CartPole-v1", Config(trace_seconds=1))


@pytest.mark.parametrize(
    ("env", "preset"), [("CartPole-v1", "mujoco"), ("MiniGrid-Empty-5x5-v0", "minigrid")]
)
def test_a_presets_flagfile_acts_as_the_preset(env, preset):
    by_file, by_name = (
        make_envs(env, config.replace(num_env=1, seed=0)).config
        for config in (presets.load(preset), Config(preset=preset))
    )
    assert by_file.as_text() == by_name.as_text()
