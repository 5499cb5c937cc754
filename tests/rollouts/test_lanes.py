"""Agents that take turns, come and go: the buffer against each game's own record."""

import numpy as np
import pytest

import tfppo
from tests.envs.games import DictState, Duel, ParallelChaos, Scripted, TurnChaos, Unequal
from tfppo import Config

GAMMA, LAM = 0.9, 0.8
SMALL = {"preset": "ppo2", "vectorizer": "sync", "num_hidden": 8, "nlstm": 4, "nminibatches": 1}


def collector_for(env, **settings):
    config = Config(**SMALL | {"seed": 0, "eager": True, "gamma": GAMMA, "lam": LAM} | settings)
    pool = tfppo.make_envs(env, config)
    policies = {name: tfppo.Policy(spec, pool.config) for name, spec in pool.specs.items()}
    return tfppo.Collector(pool, policies), policies


def lanes_of(buffer):
    """The valid rows of each lane, each as a dict by key."""
    keys, valid = {key: buffer[key].numpy() for key in buffer}, buffer.valid()
    return [
        [{key: x[t, lane] for key, x in keys.items()} for t in np.flatnonzero(valid[:, lane])]
        for lane in range(buffer.lanes)
    ]


def column(rows, key):
    return [np.squeeze(row[key]).tolist() for row in rows]


class Oracle:
    """One agent's networks, run on one row at a time with a state of their own."""

    def __init__(self, policy, index):
        self.policy, self.index = policy, index
        self.state = None

    def __call__(self, seen, state, first=False, active=True, advance=True):
        inputs = {"observation": seen, "critic_state": state, "critic_agent_id": self.index}
        inputs = {key: np.asarray(inputs[key])[None] for key in self.policy.spec.inputs}
        zeros = [np.zeros((1, size), np.float32) for size in self.policy.state_sizes]
        before = zeros if first else self.state
        outputs = self.policy.forward(inputs, before)
        if advance:
            self.state = list(outputs.state)
            if not active:
                self.state[self.policy.actor_states] = before[self.policy.actor_states]
        logits = np.ravel(outputs.parameters["logits"])
        return logits - np.log(np.exp(logits).sum()), float(outputs.value[0])


def check_records(collector, lanes, team):
    """Every decision is one row, with all that it earned. Its last row is marked with it."""
    for lane, rows in enumerate(lanes):
        env = collector.envs.vectorizer.adapters[lane // 3].env
        record = env.record[f"a_{lane % 3}"]
        starts = [i for i, row in enumerate(rows) if row["active"]]
        assert team or len(starts) == len(rows)
        assert len(starts) == len(record)
        for decision, start, end in zip(record, starts, [*starts, len(rows)][1:], strict=True):
            own = rows[start:end]  # Under a team reward, a ghost's rows follow its last decision.
            np.testing.assert_array_equal(own[0]["observation/observation"], decision.seen)
            assert own[0]["action/discrete"] == decision.action
            assert column(own, "first") == [decision.first] + [False] * (len(own) - 1)
            assert sum(column(own, "reward")) == pytest.approx(decision.reward, abs=1e-5)
            assert own[-1]["terminated"] == (decision.ending == "terminated")
            assert own[-1]["last"] or not decision.ending
            assert not any(column(own[:-1], "terminated"))
            assert not np.any(column(own[1:], "observation/observation"))
            if "observation/critic_state" in own[0]:
                np.testing.assert_array_equal(own[0]["observation/critic_state"], decision.state)
            own[-1]["decision"] = decision


def collect_in_pieces(collector, rng, between=lambda: None, rollouts=5):
    """Each lane's rows over rollouts of random lengths, and last the one that is still open."""
    lanes = [[] for _ in range(collector.buffer.lanes)]
    for number in range(rollouts + 1):
        collector.collect(int(rng.integers(1, 9)) * collector.envs.num_env)
        for rows, more in zip(lanes, lanes_of(collector.buffer), strict=True):
            rows += [row | {"rollout": number} for row in more]
        between()
    carried = collector.writers["a"].carried
    for i, lane in enumerate(carried.get("lanes", ())):
        lanes[lane].append({key: values[i] for key, values in carried.items()} | {"rollout": None})
    return lanes


@pytest.mark.parametrize("team", [False, True])
@pytest.mark.parametrize("game", [ParallelChaos, TurnChaos])
@pytest.mark.parametrize(
    ("seed", "settings"),
    [
        (0, {}),
        (1, {"centralized_critic": False}),
        (2, {"network": "gru"}),
        (3, {"network": "lstm", "chunk_length": 3}),
        (4, {"network": "gru", "centralized_critic": False, "value_network": "copy"}),
        (5, {"network": "lstm", "centralized_critic": False, "chunk_length": 2}),  # One trunk.
    ],
)
@pytest.mark.quick(
    "0-settings0-ParallelChaos-False",
    "1-settings1-TurnChaos-True",
    "2-settings2-ParallelChaos-True",
    "2-settings2-TurnChaos-False",
)
def test_every_decision_is_stored_once_with_the_oracles_advantage(game, team, seed, settings):
    if team and seed == 5:  # A shared trunk's memory stands still for a ghost's critic too.
        settings = settings | {"value_network": "copy"}
    collector, policies = collector_for(
        lambda: game(team),
        seed=seed,
        team_reward=team,
        num_env=2,
        nsteps=8,
        policy_gain=1,
        **settings,
    )
    lanes = collect_in_pieces(collector, np.random.default_rng(seed), rollouts=4)
    settle(collector)
    check_records(collector, lanes, team)

    for lane, rows in enumerate(lanes):
        oracle, values, finals = Oracle(policies["a"], lane % 3), [], {}
        for i, row in enumerate(rows):
            seen, state = row["observation/observation"], row.get("observation/critic_state")
            log_probs, value = oracle(seen, state, row["first"], row["active"])
            values.append(value)
            if row["active"]:
                expected = log_probs[row["action/discrete"][0]]
                assert row["log_prob"][0] == pytest.approx(expected, abs=1e-5)
            if (decision := row.get("decision")) and decision.ending == "truncated":
                # Without a central critic, what a ghost is taken to see is not in the record.
                known = not team or state is not None
                final = oracle(decision.final_seen, decision.final_state, advance=False)[1]
                finals[i] = final if known else row["next_value"]
        advantage = 0.0
        for i, row in reversed(list(enumerate(rows))):
            if row["rollout"] is None:
                continue
            newest = i + 1 == len(rows)  # What follows it has not been recorded yet.
            follows = row["next_value"] if newest else values[i + 1]
            follows = 0.0 if row["terminated"] else finals.get(i, follows)
            cut = newest or rows[i + 1]["rollout"] != row["rollout"] or rows[i + 1]["first"]
            assert row["last"] == cut
            delta = row["reward"] + GAMMA * follows - values[i]
            advantage = delta + (0 if cut else GAMMA * LAM * advantage)
            assert row["advantage"] == pytest.approx(advantage, abs=1e-4)


def settle(collector):
    """A turn-based game pays an agent on its turn: takes what is still owed out of the record."""
    for game in collector.envs.vectorizer.adapters:
        env = game.env
        for agent, owed in getattr(env, "_cumulative_rewards", {}).items():
            if not env.team and agent != env.agent_selection and agent in env.open:
                env.open[agent].reward -= owed


@pytest.mark.parametrize("team", [False, True])
@pytest.mark.parametrize("game", [ParallelChaos, TurnChaos])
@pytest.mark.quick("TurnChaos-True")
def test_the_compiled_path_stores_every_decision_once_over_many_rollouts(game, team):
    collector, _ = collector_for(
        lambda: game(team), team_reward=team, num_env=6, nsteps=8, eager=False, xla=team
    )
    lanes = collect_in_pieces(collector, np.random.default_rng(7), rollouts=80)
    settle(collector)
    check_records(collector, lanes, team)
    endings = [row["decision"].ending for rows in lanes for row in rows if "decision" in row]
    assert min(map(endings.count, [None, "terminated", "truncated"])) > 50


def test_a_carried_row_keeps_the_log_probability_that_it_was_sampled_with():
    collector, policies = collector_for(TurnChaos, num_env=3, nsteps=8, policy_gain=1)
    policy, rng, sampled_with = policies["a"], np.random.default_rng(0), {}

    def note_then_change_the_policy():
        for game in collector.envs.vectorizer.adapters:
            for decision in (each for record in game.env.record.values() for each in record):
                if id(decision) not in sampled_with:
                    log_probs, _ = Oracle(policy, 0)(decision.seen, decision.state, first=True)
                    sampled_with[id(decision)] = log_probs[decision.action], len(changes)
        changes.append(None)
        for variable in policy.trainable_variables:
            variable.assign_add(0.3 * rng.normal(size=variable.shape))

    changes = []
    lanes = collect_in_pieces(collector, rng, note_then_change_the_policy)
    settle(collector)
    check_records(collector, lanes, team=False)
    carried = 0
    for row in (row for rows in lanes for row in rows):
        log_prob, rollout = sampled_with[id(row["decision"])]
        assert row["log_prob"][0] == pytest.approx(log_prob, abs=1e-5)
        carried += row["rollout"] not in (rollout, None)
    assert carried > 5


@pytest.mark.parametrize("game", [ParallelChaos, TurnChaos])
def test_whole_episodes_leave_nothing_open_and_log_each_agents_return(game):
    collector, _ = collector_for(game, num_env=2, nepisodes=6)
    collector.collect(num_episodes=6)
    check_records(collector, lanes_of(collector.buffer), team=False)
    for index, played in enumerate(collector.envs.vectorizer.adapters):
        episodes = [episode for episode in collector.episodes if episode.env == index]
        assert len(episodes) == 3
        for episode, returns in zip(episodes, played.env.returns, strict=True):
            assert dict.fromkeys(returns, 0) | episode.agent_rewards == returns


def test_a_reward_on_the_others_move_ends_the_last_decision():
    collector, _ = collector_for(Duel, nsteps=2)
    collector.collect(2)
    a, b = lanes_of(collector.buffer)
    assert [(row["reward"], row["terminated"], row["target"]) for row in a + b] == [
        (-1, True, pytest.approx(-1)),
        (1, True, pytest.approx(1)),
    ]
    assert collector.timesteps == 2


def test_a_death_a_late_joiner_and_a_time_limit():
    collector, policies = collector_for(
        Scripted, nsteps=5, centralized_critic=False, extra_keys="cost", input_keys="skill"
    )
    collector.collect(5)
    a, b, c = lanes = lanes_of(collector.buffer)
    assert [column(rows, "observation/observation") for rows in lanes] == [
        [0, 1],
        [3, 4],
        [0, 1, 2, 3, 4],
    ]
    assert column(b, "observation/info_skill") == [4, 5]
    assert [column(rows, "cost") for rows in lanes] == [[0] * 2, [1] * 2, [2] * 5]
    assert [sum(column(rows, "first")) for rows in lanes] == [1, 1, 1]
    final = {"observation": np.float32([[5]]), "info_skill": np.float32([6])}
    value = float(policies["shared"](final).value[0])
    assert (a[-1]["terminated"], a[-1]["next_value"]) == (True, 0)
    for row in (b[-1], c[-1]):
        assert (row["terminated"], row["next_value"]) == (False, pytest.approx(value, abs=1e-6))


def test_without_a_state_the_critic_sees_everybody_and_zeros_for_the_absent():
    collector, _ = collector_for(Scripted, nsteps=5)
    collector.collect(5)
    c = lanes_of(collector.buffer)[2]
    seen = [column(c, f"observation/critic_observations_{i}") for i in range(3)]
    assert seen == [[0, 1, 0, 0, 0], [0, 0, 0, 3, 4], [0, 1, 2, 3, 4]]
    assert column(c, "observation/critic_agent_id") == [2] * 5


def test_the_state_may_be_a_dict_and_is_read_before_the_reset():
    collector, policies = collector_for(DictState, nsteps=5)
    collector.collect(5)
    c = lanes_of(collector.buffer)[2]
    assert column(c, "observation/critic_state_clock") == [0, 1, 2, 3, 4]
    assert column(c, "observation/critic_state_alive")[2:4] == [[0, 0, 1], [0, 1, 1]]
    final = {"critic_state_clock": [5], "critic_state_alive": [[0, 0, 0]], "critic_agent_id": [2]}
    final = {key: np.array(value) for key, value in final.items()}
    value = policies["shared"].forward(final, [], actor=False).value[0]
    assert c[-1]["next_value"] == pytest.approx(float(value), abs=1e-6)


def test_agents_with_unequal_spaces_both_learn():
    config = Config(seed=0, num_env=8, nsteps=32, xla=False, progress=False)
    config = config.replace(num_layers=0, lr=0.02, recompute_advantages=False)
    with tfppo.PPO(Unequal, config.replace(vectorizer="sync")) as agent:
        returns = agent.learn(1500).evaluate(50).agent_returns
    assert returns == {"small": 1, "large": 1}


def test_a_policy_whose_agent_has_not_moved_yet_sits_the_update_out():
    settings = {"nsteps": 2, "policy_groups": "agent", "eager": True, "progress": False}
    with tfppo.PPO(Scripted, Config(**SMALL, **settings, seed=0)) as agent:
        before = {name: policy.get_weights() for name, policy in agent.policies.items()}
        agent.learn(2)
        moved = {
            name: any((x != y).any() for x, y in zip(before[name], p.get_weights(), strict=True))
            for name, p in agent.policies.items()
        }
    assert moved == {"a": True, "b": False, "c": True}


@pytest.mark.parametrize("amount", [{"nsteps": 7}, {"nepisodes": 3}])
@pytest.mark.quick("amount0")
def test_a_saved_agent_goes_on_exactly_with_open_rows_ghosts_and_memory(
    tmp_path, monkeypatch, amount
):
    monkeypatch.setattr("tfppo.rollouts.collector._EPISODE_ROOM", 16)  # So that the buffer grows.
    settings = {"network": "gru", "team_reward": True, "noptepochs": 1, "num_env": 2, "seed": 0}
    config = Config(**SMALL, **settings, **amount, eager=True, progress=False)
    agent = tfppo.PPO(TurnChaos, config).learn(14)
    assert bool(agent.collector.writers["a"].carried) == ("nsteps" in amount)
    agent.save(tmp_path / "agent")
    before, loaded = agent.policy.get_weights(), tfppo.PPO.load(tmp_path / "agent").learn(14)
    np.testing.assert_equal(loaded.policy.get_weights(), agent.learn(14).policy.get_weights())
    assert any((x != y).any() for x, y in zip(before, agent.policy.get_weights(), strict=True))
