"""Real PettingZoo games with no other setting, and who shares a policy."""

from collections import Counter
from contextlib import closing

import pytest
from pettingzoo.utils import BaseWrapper

from tests.envs.games import Unequal
from tests.envs.toys import play
from tfppo import Config, UsageError, make_envs

GAMES = {
    "mpe/simple-v3": ["agent"],
    "mpe/simple_adversary-v3": ["adversary", "agent"],
    "mpe/simple_crypto-v3": ["eve", "shared"],
    "mpe/simple_reference-v3": ["agent"],
    "mpe/simple_speaker_listener-v4": ["speaker", "listener"],
    "mpe/simple_spread-v4": ["agent"],
    "mpe/simple_tag-v4": ["adversary", "agent"],
    "mpe/simple_world_comm-v3": ["leadadversary", "adversary", "agent"],
    "classic/chess-v6": ["player"],
    "classic/connect_four-v3": ["player"],
    "classic/go-v6": ["shared"],
    "classic/hanabi-v5": ["player"],
    "classic/leduc_holdem-v4": ["player"],
    "classic/rps-v2": ["player"],
    "classic/texas_holdem-v4": ["player"],
    "classic/texas_holdem_no_limit-v6": ["player"],
    "classic/tictactoe-v3": ["player"],
}


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.quick(
    "mpe/simple_adversary-v3",
    "mpe/simple_spread-v4",
    "classic/connect_four-v3",
    "classic/hanabi-v5",
)
def test_a_real_game_plays_and_replays(game):
    if "hanabi" in game:
        pytest.importorskip("pyspiel")  # It has no build for Python 3.10.
    with closing(make_envs(game, Config(seed=0, num_env=1))) as envs:
        assert list(envs.specs) == GAMES[game]
        assert all(spec.critic_space is not None for spec in envs.specs.values())
        envs.reset()
        _, episodes = play(envs, 52)
        assert episodes or game in ("classic/chess-v6", "classic/go-v6")
        assert envs.restore(envs.state())


class Ledger(BaseWrapper):
    """Adds up the rewards of every move, which tfppo takes from `last()` instead."""

    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.totals = [*vars(self).get("totals", ()), Counter()]

    def step(self, action):
        super().step(action)
        self.totals[-1].update(self.rewards if action is not None else {})


@pytest.mark.parametrize("game", ["connect_four-v3", "leduc_holdem-v4", "hanabi-v5"])
def test_logged_returns_are_the_sums_of_the_games_own_rewards(game):
    if "hanabi" in game:
        pytest.importorskip("pyspiel")
    envs = make_envs(f"classic/{game}", Config(seed=0, num_env=1, wrappers=[Ledger]))
    envs.reset()
    episodes, (_, *totals, _) = play(envs, 100)[1], envs.vectorizer.adapters[0].env.totals
    assert len(episodes) > 2
    assert [Counter(episode.agent_rewards) for episode in episodes] == totals


def test_a_game_of_tic_tac_toe_is_zero_sum_and_counts_moves():
    envs = make_envs("classic/tictactoe-v3", Config(seed=0, num_env=1))
    envs.reset()
    episodes = play(envs, 100)[1]
    assert sum(episode.length for episode in episodes) + envs.lengths[0] == 100
    for episode in episodes:
        first = episode.agent_rewards["player_1"]
        assert (episode.reward, episode.agent_rewards["player_2"]) == (0, -first)
        assert first == (1 if episode.length % 2 else -1) or (first, episode.length) == (0, 9)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("spaces", {"player": ("player_1", "player_2")}),
        ("prefix", {"player": ("player_1", "player_2")}),
        ("agent", {"player_1": ("player_1",), "player_2": ("player_2",)}),
        ('{"../x": ["player_1"], "o": "player_2"}', {"___x": ("player_1",), "o": ("player_2",)}),
    ],
)
def test_policy_groups(rule, expected):
    envs = make_envs("classic/tictactoe-v3", Config(num_env=1, policy_groups=rule))
    assert {name: spec.agents for name, spec in envs.specs.items()} == expected


@pytest.mark.parametrize(
    ("groups", "message"),
    [({"all": ["small", "large"]}, "unequal spaces"), ({"one": ["small"]}, "exactly once")],
)
def test_impossible_groups_are_refused(groups, message):
    with pytest.raises(UsageError, match=message):
        make_envs(Unequal, Config(policy_groups=groups))
