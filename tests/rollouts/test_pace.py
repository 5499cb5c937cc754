"""Whatever each copy's pace, and whenever one fails, a run is the one that lockstep gives."""

import functools
from contextlib import closing

import numpy as np
import pytest

import tfppo
from tests.envs.games import ParallelChaos, TurnChaos
from tests.envs.toys import Flaky, Walk
from tests.playground import bare
from tfppo.envs.vector import pool
from tfppo.envs.vector.host import Host
from tfppo.rollouts.lane_noise import LaneNoise

pytestmark = pytest.mark.filterwarnings("ignore:Environment")


class Erratic:
    """A transport in this process, whose workers answer in an order that a seed decides."""

    def __init__(self, *_, **__):
        self.rng, self.answers = np.random.default_rng(0), {}

    def start(self):
        return Host()

    def send(self, worker, request):
        self.answers[worker] = worker.answer(request)

    def ready(self, workers, seconds):
        return [workers[min(self.rng.integers(len(workers), size=2)) - 1]]

    def receive(self, worker):
        return self.answers.pop(worker)

    def stop(self, workers, seconds): ...

    def close(self): ...


@pytest.fixture
def erratic(monkeypatch):
    monkeypatch.setattr("tfppo.envs.make.Processes", Erratic)
    monkeypatch.setattr(pool, "_MOST_GRACE", 0)


class FlakyTurns(TurnChaos):
    def step(self, action):
        if self.rng.random() < 0.05:
            raise ZeroDivisionError
        super().step(action)


RESTARTS = {"env_restarts": 999}
CASES = {
    "memory": (Walk, {"network": "lstm", "nlstm": 3, "frame_stack": 2}),
    "episodes": (Walk, {"nepisodes": 5, "max_episode_steps": 5, "network": "gru", "nlstm": 3}),
    "team": (
        ParallelChaos,
        {"team_reward": True, "value_network": "copy", "critic_inputs": "state"},
    ),
    "blocks": (Walk, {"env_workers": 2}),
    "failing steps": (Flaky, RESTARTS | {"network": "lstm", "nlstm": 3}),
    "failing resets": (functools.partial(Flaky, at=0), RESTARTS | {"frame_stack": 2}),
    "failing episodes": (Flaky, RESTARTS | {"nepisodes": 5, "max_episode_steps": 6}),
    "failing turns": (FlakyTurns, RESTARTS),
}


def collected(env, vectorizer, settings):
    config = bare(num_env=3, env_workers=3, vectorizer=vectorizer, policy_gain=3).replace(
        **settings
    )
    with closing(tfppo.make_envs(env, config)) as envs:
        collector = tfppo.Collector(envs, tfppo.Policy(envs.spec, envs.config))
        step, calls, results = envs.step, [], []
        envs.step = lambda *args, **kwargs: calls.append(1) or step(*args, **kwargs)
        for _ in range(2):
            collector.collect(None if config.nepisodes else 24, config.nepisodes)
            rows = {key: collector.buffer[key].numpy() for key in collector.buffer}
            results.append((rows, collector.episodes, collector.timesteps, collector.state()))
    return results, len(calls)


@pytest.mark.parametrize("case", CASES)
def test_rollouts_episodes_and_states_are_those_of_lockstep(erratic, case):
    env, settings = CASES[case]
    expected, rounds = collected(env, "sync", settings)
    results, paced_rounds = collected(env, "process", settings)
    assert paced_rounds > 1.5 * rounds
    assert bool(expected[-1][-1]["envs"]["replaced"]) == case.startswith("failing")
    np.testing.assert_equal(results, expected)


def test_each_lane_gets_its_own_draws_in_turn_and_no_more_are_drawn():
    draws = ({"x": np.arange(3) + 10 * turn} for turn in range(99))
    noise, rng, got = LaneNoise(draws), np.random.default_rng(0), [[], [], []]
    waiting = np.zeros(3, bool)
    while (running := np.array(list(map(len, got))) < 9).any():
        noise.hold(waiting, running)
        drawn, waiting = noise.take()["x"], rng.random(3) < [0.1, 0.5, 0.8]
        for lane in np.flatnonzero(running & ~waiting):
            got[lane].append(drawn[lane])
    assert got == [list(range(lane, 90, 10)) for lane in range(3)]
    assert next(draws)["x"][0] == 90


def test_a_failed_episode_is_truncated_at_its_last_good_step():
    envs = tfppo.make_envs(Flaky, bare(num_env=1, nsteps=60, vectorizer="sync", **RESTARTS))
    policy = tfppo.Policy(envs.spec, envs.config)
    collector = tfppo.Collector(envs, policy)
    collector.collect(60)
    rows = {key: collector.buffer[key].numpy()[:-1, 0] for key in collector.buffer}
    t, seed = rows["observation/observation"].T
    cut = (seed % 4 == 0) & (t == 1)
    assert rows["valid"].all()
    assert 0 < cut.sum() == len(envs.failures.replaced)
    assert t[seed % 4 == 0].max() == 1
    np.testing.assert_array_equal(rows["reward"], t + 1)
    np.testing.assert_array_equal(rows["terminated"], t == 5)
    np.testing.assert_array_equal(rows["last"], cut | (t == 5))
    last_seen = np.float32([[2, each] for each in seed[cut]])
    np.testing.assert_allclose(rows["next_value"][cut], policy(last_seen).value, rtol=1e-5)
    assert [x.reward for x in collector.episodes] == [21] * (t == 5).sum()


def test_a_resume_goes_past_the_failure_as_a_restart_would_have(tmp_path):
    config = bare(vectorizer="sync", env_kwargs={"every": 7}, num_timesteps=96, log_interval=1)
    with tfppo.PPO(Flaky, config.replace(**RESTARTS)) as whole:
        restarts = whole.learn().history[-1]["misc/env_restarts"]
    assert restarts == len(whole.envs.failures.replaced) > 0
    config = config.replace(log_path=tmp_path, resume=True)
    for _ in range(restarts):
        with tfppo.PPO(Flaky, config) as agent, pytest.raises(tfppo.EnvError, match="the seed"):
            agent.learn()
    with tfppo.PPO(Flaky, config) as agent:
        assert agent.learn().history[-1]["misc/env_restarts"] == restarts
        np.testing.assert_equal(agent.policy.get_weights(), whole.policy.get_weights())


def test_evaluations_report_their_failures_at_any_pace(erratic):
    def evaluated(vectorizer):
        settings = {"eval_interval": 1, "eval_episodes": 8, "network": "lstm", "nlstm": 3}
        with tfppo.PPO(Flaky, bare(vectorizer=vectorizer, **settings, **RESTARTS)) as agent:
            return agent.learn(24).history[-1]["eval_failures"], agent.evaluate(8)

    logged, result = evaluated("sync")
    assert result.returns == (21,) * 8
    assert logged == result.summary()["failures"] == len(result.failures) > 0
    assert all(seed % 4 == 0 for seed in result.failures)
    assert evaluated("process") == (logged, result)


def test_a_run_against_an_opponent_is_the_same_with_workers_that_fail(erratic):
    def trained(vectorizer):
        config = bare(vectorizer=vectorizer, opponent="random", nsteps=30, **RESTARTS)
        with tfppo.PPO(FlakyTurns, config) as agent:
            assert agent.learn(120).history[-1]["misc/env_restarts"]
            return agent.policy.get_weights(), agent.collector.episodes

    np.testing.assert_equal(trained("process"), trained("sync"))
