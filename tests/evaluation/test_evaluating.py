"""Evaluation from Python and by tfppo-eval, videos, and tfppo-export."""

import csv
import functools
import itertools
import json
import re
import shutil

import gymnasium
import imageio.v2 as imageio
import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfppo
from tests.networks.tasks import Duel, Noise, box, tiny
from tfppo.cli import evaluate, export

HERE = "tests.evaluation.test_evaluating"


class Fuse(gymnasium.Env):
    """Lasts 1 step or 9, by chance, and pays 1 for each. It draws from NumPy's global stream."""

    metadata = {"render_modes": ("rgb_array", "human"), "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = box(1), spaces.Discrete(2)
    shown = 0

    def __init__(self, lengths=(1, 9)):
        self.lengths = lengths

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.choice(self.lengths)
        return np.zeros(1, "f4"), {}

    def step(self, action):
        self.left -= 1
        Fuse.shown += self.render_mode == "human"
        return np.random.random(1).astype("f4"), 1.0, self.left == 0, False, {"left": self.left}

    def render(self):
        return np.full((16, 16, 3), 20 * self.left, np.uint8)


def remembering():
    """The return is the sum of the controls, so it shows any difference in the policy."""

    class Paid(Noise):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action[0] + action[1].sum()), *rest

    return Paid(box(2, low=950, high=1050), spaces.Tuple([spaces.Discrete(3), box(2)]), "info")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    settings = {"network": "gru", "frame_stack": 2, "log_path": path, "log_format": "csv"}
    with tiny(f"{HERE}:remembering", **settings) as agent:
        return agent.learn(16), path


@pytest.fixture(scope="module")
def duel(tmp_path_factory):
    """A run in which `small` always plays 2, and `large` 1."""
    path = tmp_path_factory.mktemp("duel")
    with tiny("tests.networks.tasks:Duel", lr=0, log_path=path, log_format="csv") as agent:
        for name, choice in {"small": 2, "large": 1}.items():
            bias = agent.policies[name].experts[0].policy_head.linear.bias
            bias.assign(100 * np.eye(bias.shape[0])[choice])
        agent.learn(16)
    return path


@pytest.fixture
def score(capsys):
    def score(path, *flags):
        assert evaluate.main([f"--load_path={path}", *flags]) == 0
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    return score


def test_short_episodes_are_not_favoured():
    """The first 10 of 10 copies' episodes to end would nearly all have length 1."""
    agent = tiny(Fuse, eager=False, xla=False)
    results = [agent.evaluate(10, seed=seed) for seed in range(20)]
    assert {result.episodes for result in results} == {10}
    assert np.mean([result.mean_return for result in results]) == pytest.approx(5, abs=0.8)
    assert agent.evaluate(13).episodes == 13


def test_evaluation_equals_a_plain_loop_and_moves_no_statistics():
    class Fixed(gymnasium.Wrapper):
        def reset(self, **_):
            return self.env.reset(seed=3)

    agent = tiny(lambda: Fixed(remembering()), network="lstm").learn(16)
    weights, env = agent.policy.get_weights(), Fixed(remembering())
    (observation, info), state, total, over = env.reset(), None, 0, [False]
    while not any(over):
        (choice, control), state = agent.act([observation], state, [info["action_mask"]])
        observation, reward, *over, info = env.step((choice[0], control[0]))
        total += reward
    np.testing.assert_allclose(agent.evaluate(25).returns, total, rtol=1e-4)  # Memory is reset.
    assert all(map(np.array_equal, weights, agent.policy.get_weights()))


def test_a_run_its_checkpoint_and_its_export_score_alike(run, score):
    agent, path = run
    expected = agent.evaluate(12)
    for source in path, next(path.glob("checkpoints/*.ckpt")), path / "export", path / "export/1":
        result = score(source, "--episodes=12", "--seed=0", f"--env={HERE}:remembering")
        assert result["episodes"] == 12
        assert result["mean_return"] == pytest.approx(np.mean(expected.returns), abs=1e-3)
        assert result["std_return"] == pytest.approx(np.std(expected.returns), abs=1e-3)


@pytest.mark.parametrize("part", ["", "export"])
def test_sampled_scores_differ_from_deterministic_ones_and_repeat(run, score, part):
    sampled = [score(run[1] / part, "--episodes=3", "--nodeterministic") for _ in range(2)]
    assert sampled[0] == sampled[1] != score(run[1] / part, "--episodes=3")


@pytest.mark.parametrize("part", ["", "export"])
def test_a_game_and_its_opponents(duel, score, part):
    result = score(duel / part, "--episodes=2")
    assert (result["mean_return"], result["agent_returns"]) == (4.5, {"small": 6, "large": 3})
    result = score(duel / part, "--episodes=5", f"--opponent={duel / 'export'}")
    assert (result["win_rate"], result["loss_rate"], result["mean_return"]) == (0.6, 0.4, 4.8)
    seats = score(duel / part, "--episodes=200", "--opponent=random")["seats"]
    # Three draws from 0..4 add up to less than 6 in 53 cases of 125; from 0..2 below 3, 10 of 27.
    assert seats["small"]["win_rate"] == pytest.approx(53 / 125, abs=0.13)
    assert seats["large"]["win_rate"] == pytest.approx(10 / 27, abs=0.13)


def plays_zero(observation, action_mask, rng):
    return 0


def test_a_function_as_the_opponent(duel, score):
    result = score(duel, "--episodes=4", f"--opponent={__name__}:plays_zero")
    assert (result["win_rate"], result["mean_return"]) == (1, 4.5)


def test_an_agent_as_its_own_opponent():
    agent = tiny(Duel)
    assert list(agent.evaluate(4, opponent=agent).seats) == ["small", "large"]


def test_a_turn_based_game_scores_alike_from_its_export(tmp_path, score):
    agent = tiny("classic/tictactoe-v3", network="gru", chunk_length=4)
    agent.export(tmp_path)
    result = score(tmp_path, "--episodes=10", "--opponent=random")
    assert result == json.loads(json.dumps(agent.evaluate(10, opponent="random").summary()))


class Contest(Duel):
    """Each round, an agent earns its own number and `share` times the other's."""

    def __init__(self, share):
        self.share = share

    def step(self, actions):
        seen, own, *rest = super().step(actions)
        return seen, {k: x + self.share * (sum(own.values()) - x) for k, x in own.items()}, *rest


@pytest.mark.parametrize(
    ("share", "competitive"), [(-1, True), (-0.7, True), (0, False), (1, False)]
)
def test_self_play_is_scored_against_random_play_if_the_game_is_competitive(share, competitive):
    agent = tiny(functools.partial(Contest, share))
    first, again = agent.evaluate(6), agent.evaluate(6)
    assert first == again and set(first.agent_returns) == {"small", "large"}
    assert (first == agent.evaluate(6, opponent="random")) == competitive
    assert (first.win_rate is not None) == competitive


def test_periodic_evaluation_of_self_play_follows_the_skill():
    agent = tiny(functools.partial(Contest, -1), lr=0, eval_interval=1, eval_episodes=40)
    for choice in (0, -1):
        for policy in agent.policies.values():
            bias = policy.experts[0].policy_head.linear.bias
            bias.assign(100 * np.eye(bias.shape[0])[choice])
        agent.learn(16)
    scores = [row["eval_eprewmean"] for row in agent.history]
    assert scores == pytest.approx([-4.5, 4.5], abs=1)  # Chance plays 1.5 a round, of 0 to 3.


class Stuck(Fuse):
    """Ends at the first action 1."""

    def step(self, action):
        return np.zeros(1, "f4"), 0.0, bool(action), False, {}


def test_a_likeliest_action_that_loops_shows_progress_and_suggests_sampling(
    tmp_path, capsys, monkeypatch
):
    agent = tiny(f"{HERE}:Stuck")
    agent.policy.experts[0].policy_head.linear.bias.assign([0.5, 0])
    agent.save(tmp_path / "agent")
    clock = itertools.count()
    monkeypatch.setattr("tqdm.std.time", lambda: next(clock))
    flags = [f"--load_path={tmp_path / 'agent'}", "--episodes=2", "--episode_limit=40"]
    assert evaluate.main(flags) == 1
    assert re.search(r"0/2 .*at step \d+.*--nodeterministic", capsys.readouterr().err, re.DOTALL)
    assert evaluate.main([*flags, "--nodeterministic"]) == 0


def test_single_instance_evaluates_on_the_copy_that_trains_and_leaves_the_run_unchanged():
    def train(**settings):
        made = []
        agent = tiny(lambda: made.append(1) or remembering(), num_env=1, **settings).learn(32)
        return len(made), agent.history[-1], agent.policy.get_weights()

    opened, row, weights = train(single_instance=True, eval_interval=1, eval_episodes=2)
    assert opened == 1 and row["eval_eplenmean"] > 0
    np.testing.assert_equal(weights, train()[2])


def test_eval_env_kwargs_change_only_the_evaluation():
    agent = tiny(Fuse, env_kwargs={"lengths": [2]}, eval_env_kwargs={"lengths": [5]}).learn(16)
    assert (agent.history[-1]["eprewmean"], agent.evaluate(1).mean_return) == (2, 5)


def test_a_team_reward_makes_any_game_cooperative():
    assert tiny(functools.partial(Contest, -1), team_reward=True).evaluate(1).win_rate is None


def test_video_and_play(tmp_path, score):
    tiny(f"{HERE}:Fuse", env_kwargs={"lengths": [6]}).save(tmp_path / "agent")
    Fuse.shown, video = 0, tmp_path / "videos" / "fuse.mp4"
    result = score(tmp_path / "agent", "--episodes=2", "--play", f"--video={video}")
    assert (result["mean_return"], Fuse.shown) == (6, 12)
    brightness = [frame.mean() for frame in imageio.mimread(video)]
    np.testing.assert_allclose(brightness, [120, 100, 80, 60, 40, 20], atol=4)


@pytest.mark.usefixtures("empty_exports")
def test_periodic_evaluations_and_videos_leave_the_run_unchanged(tmp_path):
    def train(**settings):
        np.random.seed(0)
        with tiny(Fuse, network="gru", value_network="shared", **settings) as agent:
            return agent.learn(64).policy.get_weights()

    watched = {"eval_interval": 2, "save_video_interval": 16, "save_video_length": 3}
    weights = train(log_path=tmp_path, log_format="csv", **watched)
    assert all(map(np.array_equal, weights, train()))
    rows = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))
    assert 1 <= float(rows[1]["eval_eprewmean"]) == float(rows[1]["eval_eplenmean"]) <= 9
    assert sorted(path.name for path in tmp_path.glob("videos/*")) == ["32.mp4", "64.mp4"]


def test_videos_of_what_cannot_be_shown_are_refused_before_training(tmp_path):
    env = functools.partial(Noise, box(1), box(1))
    agent = tiny(env, save_video_interval=1000, log_path=tmp_path, log_format="csv")
    with pytest.raises(tfppo.UsageError, match="cannot be shown"):
        agent.learn(16)


def test_a_run_with_a_nameless_network_plays_from_its_export(tmp_path, score, capsys):
    with tiny("CartPole-v1", keras.layers.Dense(3), log_path=tmp_path, log_format="csv") as agent:
        expected = agent.learn(16).evaluate(3).mean_return
        assert score(tmp_path, "--episodes=3")["mean_return"] == expected
        agent.policy.experts[0].policy_head.linear.bias.assign([5, 0])
        agent.save(tmp_path / "checkpoints/00000009.ckpt")
    assert evaluate.main([f"--load_path={tmp_path}"]) == 2
    assert "since its last export" in capsys.readouterr().err


def test_tfppo_export_writes_the_next_version(duel, tmp_path, capsys):
    (tmp_path / "large" / "9").mkdir(parents=True)
    assert export.main([f"--load_path={duel}", f"--export_path={tmp_path}"]) == 0
    written = [tmp_path / name / "10" for name in ("small", "large")]
    assert capsys.readouterr().out.split() == list(map(str, written))
    assert all((path / "saved_model.pb").exists() for path in written)


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (evaluate, "", "Say what to score"),
        (evaluate, "--load_path={tmp}/nothing", "does not exist"),
        (evaluate, "--load_path={tmp}/empty", "no checkpoint"),
        (evaluate, "--load_path={tmp}/torn", "as an export of tfppo"),
        (evaluate, "--load_path={run} --episodes=0", "episodes"),
        (evaluate, "--load_path={run} --env=CartPole-v1", "does not fit this environment"),
        (evaluate, "--load_path={run} --opponent=random", "two or more agents"),
        (evaluate, "--load_path={run} --opponent=randon", "neither random nor"),
        (evaluate, "--load_path={run} --video={tmp}/a.mp4", "cannot be shown"),
        (export, "--load_path={run}", "Give both"),
        (export, "--load_path={run} --export_path={run}/progress.csv", "Cannot write"),
    ],
)
def test_mistakes_end_with_a_message(run, tmp_path, capsys, command, flags, message):
    (tmp_path / "empty").mkdir()
    shutil.copytree(run[1] / "export/1", tmp_path / "torn")
    (tmp_path / "torn/saved_model.pb").write_bytes(b"torn")
    assert command.main([flag.format(run=run[1], tmp=tmp_path) for flag in flags.split()])
    assert message in capsys.readouterr().err
