"""Training against opponents: whose decisions become rows, the pool, and matches."""

import json
import shutil
from pathlib import Path

import numpy as np
import pettingzoo
import pytest

import tfppo
from tests.networks.tasks import Duel
from tests.playground import assert_same_agents, tiny
from tfppo.cli import evaluate
from tfppo.envs.spaces import MASK
from tfppo.examples.board_games import perfect_tictactoe, two_moves_ahead
from tfppo.opponents.pool import Pool

RELEASE = Path(__file__).parents[1] / "release/0.2.0"
GAME = "classic/tictactoe-v3"


def highest(observation, mask, rng):
    return 2 if len(observation) == 2 else 4


def test_in_turns_only_the_learners_moves_are_rows_and_seats_alternate():
    agent = tfppo.PPO(GAME, tiny(opponent=perfect_tictactoe, nsteps=40, num_env=1))
    rollout, games = agent.collector.collect(40), agent.collector.episodes
    valid, seats = agent.buffer.valid(), [next(iter(game.agent_rewards)) for game in games]
    assert seats[:4] == ["player_2", "player_1"] * 2
    pieces = rollout.observation["observation"].numpy()[valid].sum(axis=(1, 2, 3))
    assert pieces[rollout.first.numpy()[valid]][:4].tolist() == [1, 0, 1, 0]
    assert set(np.diff(pieces)[~rollout.first.numpy()[valid][1:]]) == {2}
    ends = rollout.reward.numpy()[valid & rollout.terminated.numpy()]
    assert ends.tolist() == [game.reward for game in games] and set(ends) <= {0, -1}
    assert [game.score for game in games] == ((ends + 1) / 2).tolist()


def test_at_once_each_policy_learns_only_from_its_own_seat():
    agent = tfppo.PPO(Duel, tiny(opponent=highest, num_env=1, nsteps=6, nminibatches=1)).learn(12)
    for buffer in agent.collector.buffers.values():
        valid = buffer.valid()
        assert valid.sum() == 3
        np.testing.assert_equal(
            buffer["reward"].numpy()[valid], buffer["action/discrete"].numpy()[valid][:, 0]
        )
    assert list(agent.evaluate(2).seats) == ["small", "large"]
    assert agent.history[-1]["loss_rate"] >= 0.5 and "elo" not in agent.history[-1]


@pytest.mark.parametrize(
    "settings",
    [{"network": "gru", "nlstm": 3}, {"eager": False, "xla": False}],
    ids=["memory", "fast"],
)
@pytest.mark.quick("memory")
def test_a_pool_is_bounded_resumes_exactly_and_can_be_played(settings, tmp_path, capsys):
    config = tiny(
        opponent="pool", pool_size=2, pool_interval=1, nsteps=7, num_timesteps=42, **settings
    )
    agent = tfppo.PPO(GAME, config.replace(lr=0.05, normalize_observations=False)).learn(28)
    agent.save(tmp_path / "saved")
    loaded = tfppo.PPO.load(tmp_path / "saved").learn()
    assert_same_agents(loaded, agent.learn())
    np.testing.assert_equal(loaded.train_state().parts, agent.train_state().parts)
    row = loaded.history[-1]
    assert row["pool_size"] == 2 and row["elo"] == agent.history[-1]["elo"]
    assert row["win_rate"] + row["draw_rate"] + row["loss_rate"] == pytest.approx(1)
    assert evaluate.main([f"--load_path={tmp_path}/saved", "--opponent=pool", "--episodes=2"]) == 0
    assert len(json.loads(capsys.readouterr().out.splitlines()[-1])["seats"]) == 2


@pytest.mark.parametrize(
    "settings", [{}, {"eager": False}, {"eager": False, "host_actor": False, "xla": False}]
)
def test_a_past_version_keeps_its_weights(settings):
    agent = tfppo.PPO(GAME, tiny(policy_gain=5, **settings))
    pool = Pool(agent.policies, agent.config.replace(pool_interval=5))
    inputs = agent.policy.examples(11)
    before = agent.act(inputs["observation"], action_mask=inputs[MASK])[0]
    head = agent.policy.experts[0].policy_head.linear
    head.kernel.assign(-head.kernel)
    pool.record([], (), updates=5)
    old, new = (x.decide(inputs, True)["action"] for x in pool.actors["player"])
    assert (old == before).all() and (new != before).all()


def test_the_pool_prefers_and_keeps_whom_the_learner_loses_to():
    agent = tfppo.PPO(GAME, tiny())
    pool = Pool(agent.policies, agent.config.replace(pool_size=3, pool_interval=5))
    rng = np.random.default_rng(0)
    pool.draw(rng)
    assert pool.record([(0, 1.0)], (), updates=5)["elo"] == 1201
    pool.record([], (), updates=10)
    pool.record([(0, 1.0), (1, 0.0), (2, 1.0)] * 200, (), updates=11)
    assert np.bincount([pool.draw(rng) for _ in range(1000)])[1] == pytest.approx(910, abs=30)
    pool.record([], (), updates=15)
    assert [round(x["score"], 1) for x in pool.state()["versions"]] == [1, 0, 0.5]


class Long(Duel):
    """Games of 14 rounds, whose actions are kept."""

    def reset(self, seed=None, options=None):
        results = super().reset(seed, options)
        self.round, self.played = -11, []
        return results

    def step(self, actions):
        self.played.append(actions)
        return super().step(actions)


@pytest.mark.parametrize("size", [1, 2])
def test_a_game_keeps_its_opponent(size):
    """Each version plays one number, and a game outlasts several versions."""
    settings = {"pool_size": size, "pool_interval": 1, "nsteps": 3, "nminibatches": 1, "lr": 0}
    plain = {"normalize_observations": False, "normalize_rewards": False, "vectorizer": "sync"}
    agent, games = tfppo.PPO(Long, tiny(opponent="pool", num_env=1, **settings, **plain)), {}

    def change(agent, statistics=None):
        for policy in agent.policies.values():
            bias = policy.experts[0].policy_head.linear.bias
            bias.assign(100 * np.eye(bias.shape[0])[agent.updates % 3])
        for played in agent.envs.get_attr("played") if statistics else ():
            games[id(played)] = played

    change(agent)
    agent.learn(48, callbacks=change)
    assert len(games) == 4 and {row["pool_size"] for row in agent.history} == {size}
    for played in list(games.values())[:3]:
        kinds = sorted(len({int(each[seat]) for each in played}) for seat in Duel.possible_agents)
        assert kinds == [1, 3]
    assert len(agent.train_state().parts["opponents"]["roster"]["versions"]) <= size + 1


def saved_opponent(path, choice, write):
    """Always plays `choice`."""
    agent = tfppo.PPO(Duel, tiny())
    for policy in agent.policies.values():
        bias = policy.experts[0].policy_head.linear.bias
        bias.assign(100 * np.eye(bias.shape[0])[choice])
    write(agent, path)


def test_a_run_keeps_its_opponent_when_the_file_changes_or_goes(tmp_path):
    saved_opponent(path := tmp_path / "opponent", 0, tfppo.PPO.save)
    agent = tfppo.PPO(Duel, tiny(opponent=path, nsteps=3, nminibatches=1, num_timesteps=12))
    agent.learn(6).save(tmp_path / "agent")
    saved_opponent(path, -1, tfppo.PPO.save)
    loaded = tfppo.PPO.load(tmp_path / "agent", Duel).learn()
    assert loaded.history[-1]["loss_rate"] == agent.learn().history[-1]["loss_rate"] == 0
    assert loaded.evaluate(2, opponent=path).win_rate < 1
    path.unlink()
    assert tfppo.PPO.load(tmp_path / "agent", Duel).evaluate(6, False).loss_rate == 0


def test_an_export_that_changed_is_refused_as_the_opponent_of_a_resumed_run(tmp_path):
    shutil.copytree(RELEASE / "pool/export", path := tmp_path / "opponent")
    agent = tfppo.PPO("tests.release.parts:Pair", tiny(opponent=path))
    agent.save(tmp_path / "agent")
    shutil.copytree(path / "1", path / "2")
    (path / "2/saved_model.pb").write_bytes(b"A newer version is not looked at.")
    assert tfppo.PPO.load(tmp_path / "agent").evaluate(2) == agent.evaluate(2)
    with (path / "1/variables/variables.index").open("ab") as file:
        file.write(b"changed")
    with pytest.raises(tfppo.UsageError, match="has changed or gone"):
        tfppo.PPO.load(tmp_path / "agent")


def test_two_scripts_play_each_other_with_intervals(capsys):
    perfect = "tfppo.examples.board_games:perfect_tictactoe"
    assert evaluate.main([f"--env={GAME}", f"--load_path={perfect}", f"--opponent={perfect}"]) == 0
    result = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert result["draw_rate"] == 1  # Wilson's bound for 0 of 20 is 3.84 / 23.84.
    assert result["intervals"]["loss_rate"] == pytest.approx([0, 0.1611], abs=1e-4)


@pytest.mark.parametrize(("moves", "best"), [("010101", 0), ("01010", 0), ("06162", 3)])
def test_the_searcher_wins_or_blocks(moves, best):
    env = pettingzoo.make("aec", "classic/connect_four-v3")
    env.reset()
    for move in moves:
        env.step(int(move))
    seen = env.last()[0]
    assert {two_moves_ahead(seen, seen[MASK], np.random.default_rng(i)) for i in range(9)} == {best}


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"opponent": "random"}, "two or more agents"),
        (GAME, {"opponent": "randon"}, "neither random nor pool"),
        (GAME, {"opponent": lambda seen: 0}, "must take"),
        (GAME, {"opponent": "random", "pool_size": 3}, "is for .*opponent=pool"),
        (GAME, {"opponent": "pool", "team_reward": True}, "team_reward"),
    ],
)
def test_an_opponent_that_cannot_play_is_refused(env, settings, message):
    with pytest.raises(tfppo.UsageError, match=message):
        tfppo.PPO(env, tiny(**settings))
