"""One worker's side of test_cluster.py. As a module, it takes a folder and the checks to make."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfppo
from tests import hurry
from tests.backend.compiling import compilations
from tests.networks.tasks import seeing
from tests.networks.test_integer_inputs import TOKENS, embedding
from tests.parts import own
from tests.playground import STEPS, Tasks, Walk, bare, column, rows, tiny, weights
from tfppo.distributed.topology import Topology
from tfppo.export import saved_model as export
from tfppo.launch import join

RANK, SIZE = Topology.read().rank, len(Topology.read().addresses)
#: In episode mode, eager code pays for room up to the time limit.
SHORT = {"nepisodes": 2, "env_kwargs": {"max_episode_steps": 18}}
FOLDER = Path(sys.argv[1], f"host-{RANK}")


def assert_same_everywhere(agent):
    for theirs in agent.cluster.gather(weights(agent)):
        np.testing.assert_equal(theirs, weights(agent))


def large_values():
    gathered = join(tiny()).gather({"numbers": np.arange(3000 * RANK), "rank": RANK})
    expected = [{"numbers": np.arange(3000 * rank), "rank": rank} for rank in range(SIZE)]
    np.testing.assert_equal(gathered, expected)


def gradient(env="CartPole-v1", settings=SHORT, policy=None):
    """Adam's first moment after one step is a tenth of the gradient that the update applied."""
    weight = (1.0, 3.0, 0.5)[RANK]
    config = tiny(**settings, nminibatches=1, rank_weight=weight, microbatch_size=7 + RANK)
    config = config.replace(lr=0, ent_coef=0.1, max_grad_norm=0.1)
    agent = tfppo.PPO(env, config.replace(normalize_observations=False), policy=policy)
    agent.collector.collect(num_episodes=2 + RANK)
    buffer, variables = agent.buffer, agent.policy.trainable_variables
    noise = np.random.default_rng(RANK).normal(0, 0.3, buffer["log_prob"].shape)
    buffer["log_prob"].assign_add(noise.astype(np.float32))  # So that clipping is active.

    keys = "observation/observation", "action/discrete", "log_prob", "advantage", "target"
    mine = [buffer[key].numpy()[buffer["valid"].numpy()] for key in keys]
    everyones = agent.cluster.gather([*mine, np.full(len(mine[0]), weight, np.float32)])
    assert len({len(theirs[0]) for theirs in everyones}) == SIZE
    seen, action, old, advantage, target, w = map(np.concatenate, zip(*everyones, strict=True))
    w /= w.sum()
    advantage -= w @ advantage
    advantage /= np.sqrt(w @ advantage**2) + 1e-8
    with tf.GradientTape() as tape:
        outputs = agent.policy(seen)
        log_p = tf.nn.log_softmax(outputs.parameters["logits"][:, 0])
        ratio = tf.exp(tf.gather(log_p, action[:, 0], batch_dims=1) - old[:, 0])
        surrogate = tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 0.8, 1.2) * advantage)
        entropy = -tf.reduce_sum(tf.exp(log_p) * log_p, axis=1)
        loss = tf.reduce_sum(w * (0.25 * (outputs.value - target) ** 2 - surrogate - 0.1 * entropy))
    dense = map(tf.convert_to_tensor, tape.gradient(loss, variables))
    expected = np.concatenate([np.ravel(each) for each in dense])
    norm = np.linalg.norm(expected)

    statistics = agent.learner.update()
    (cohort,) = agent.learner.optimizer.cohorts
    moments = dict(zip(map(id, cohort.members.values()), cohort.optimizer._momentums, strict=True))
    applied = 10 * np.concatenate([moments[id(each)].numpy().ravel() for each in variables])
    assert norm > 0.1
    assert np.linalg.norm(applied - expected * 0.1 / norm) < 1e-5 * 0.1
    assert statistics["loss/grad_norm"] == pytest.approx(norm, rel=1e-5)
    assert statistics["loss/policy_loss"] == pytest.approx(-w @ surrogate.numpy(), abs=1e-6)


def sparse_gradient():
    """Each worker looks up other rows of an embedding."""
    gradient(seeing(TOKENS), {"nepisodes": 2, "max_episode_steps": 18}, embedding)


def normalisers():
    agent = tfppo.PPO(lambda: Walk(centre=(-10, 10)[RANK]), tiny(seed=None))
    agent.collector.collect(num_timesteps=(8, 24)[RANK])
    agent.learner.update_normalizers()
    mine = agent.buffer["observation/observation"].numpy()[agent.buffer["valid"].numpy()]
    first, second = agent.cluster.gather(mine)
    assert not np.allclose(first + 10, second[:8] - 10, atol=0.01), "The seeds are the same."
    pooled = np.concatenate([first, second])
    normalizer = agent.policy.experts[0].preprocessors["observation"].normalizer
    np.testing.assert_allclose(normalizer.shift.numpy(), pooled.mean(0), rtol=1e-5)
    np.testing.assert_allclose(1 / normalizer.scale.numpy(), pooled.std(0), rtol=1e-5)


def variants():
    for env, settings in [
        ("CartPole-v1", SHORT | {"minibatch_size": 16, "target_kl": 1e-5, "lr": 0.05}),
        ("CartPole-v1", SHORT | {"network": "gru", "nlstm": 4, "chunk_length": 3}),
        (Tasks, {"num_experts": 2, "value_normalizer": "popart"}),
        ("classic/tictactoe-v3", {"network": "mlp", "chunk_length": None}),
    ]:
        agent = tfppo.PPO(env, tiny(rank_weight=(1, 2, 0), num_timesteps=1e6, **settings))
        before = agent.policy.trainable_variables[0].numpy()
        agent.learn(1).learn(1)  # Only the first update is followed by a check of the weights.
        assert_same_everywhere(agent)
        assert not np.array_equal(agent.policy.trainable_variables[0].numpy(), before)


def own_parts():
    """Exact in microbatches, the same on every worker, resumed exactly, and exported."""

    def agent(run, **settings):
        config = tiny(nsteps=4, nminibatches=1, num_timesteps=16 * SIZE)
        config = config.replace(log_path=FOLDER / run, resume=True)
        return tfppo.PPO("Pendulum-v1", config.replace(**settings), **own.everything())

    whole = agent("unbroken").learn()
    assert_same_everywhere(whole)
    agent("halves").learn(8 * SIZE)
    np.testing.assert_equal(weights(agent("halves").learn()), weights(whole))
    pieces = agent("pieces", microbatch_size=2).learn(1)
    for ours, theirs in zip(weights(pieces), weights(agent("one").learn(1))):  # noqa: B905
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    whole.export(FOLDER / "export")
    seen = np.ones((1, 3), "f4")
    state = {"state_0": tf.zeros((1, 3)), "state_1": tf.zeros((1, 2))}
    served = tf.saved_model.load(str(FOLDER / "export")).signatures["serving_default"]
    np.testing.assert_allclose(
        served(observation=seen, **state)["action"], whole.act(seen)[0], 1e-4
    )


def compiled_with_unequal_rows():
    settings = {
        "minibatch_size": 16,
        "noptepochs": 2,
        "recompute_advantages": True,
        "num_layers": 0,
    }
    agent = tfppo.PPO("CartPole-v1", tiny(nepisodes=2, eager=False, num_timesteps=1e6, **settings))
    agent.collector.collect(num_episodes=1 + 3 * RANK)
    before = compilations()
    assert agent.learner.update()["misc/optimizer_steps"] >= 6
    assert 0 < compilations() - before <= 8  # One for each part, and none for each step.
    assert_same_everywhere(agent)


def idle_worker():
    def learned(centre):
        config = tiny(rank_weight=(1, 1, 0))
        return weights(tfppo.PPO(lambda: Walk(centre * (RANK == 2)), config).learn(1))

    np.testing.assert_equal(learned(0), learned(50))


def refusals():
    with pytest.raises(tfppo.UsageError, match=r"`gamma` is 0.5 there and 0.9 on the chief"):
        tfppo.PPO(Walk, tiny(gamma=(0.9, 0.5)[RANK]))
    with pytest.raises(tfppo.UsageError, match="Worker 1's spaces differ"):
        tfppo.PPO(lambda: Walk(size=2 + RANK), tiny())
    with pytest.raises(tfppo.Error, match="Missing"):
        tfppo.PPO(("CartPole-v1", "Missing-v0")[RANK], tiny())


def stopping():
    callbacks = [lambda agent, _: agent.updates == 2 and agent.stop()] * RANK
    assert tfppo.PPO(Walk, bare(), callbacks=callbacks).learn(1e6).updates == 2

    class Poison(tfppo.Callback):
        def on_rollout(self, agent):
            agent.buffer["reward"].assign(np.full((12, 2), (1, np.nan)[RANK], np.float32))

    with pytest.raises(tfppo.NonFiniteError):
        tfppo.PPO(Walk, bare(), callbacks=Poison()).learn(1)


def drift():
    def nudged(amount):
        agent = tfppo.PPO(Walk, bare())
        variable = agent.policy.trainable_variables[0]
        variable.assign(variable + amount * RANK)
        return agent

    assert_same_everywhere(nudged(1e-6).learn(1))
    with pytest.raises(tfppo.ClusterError, match="no longer agree"):
        nudged(0.1).learn(1)


def separate_disks():
    def crash(agent, statistics):
        if agent.updates == 4:
            raise tfppo.NonFiniteError  # One that every worker has, so the cluster stays up.

    config = tiny(num_timesteps=4 * SIZE * STEPS, save_interval=2, eval_interval=3, eval_episodes=1)
    config = config.replace(num_layers=0, nminibatches=1)
    whole = tfppo.PPO("CartPole-v1", config.replace(log_path=FOLDER / "whole")).learn()
    with pytest.raises(tfppo.NonFiniteError):
        tfppo.PPO("CartPole-v1", config.replace(log_path=FOLDER / "run"), callbacks=crash).learn()
    resumed = tfppo.PPO(config=tfppo.Config(log_path=FOLDER / "run", resume=True), callbacks=[])
    assert resumed.updates == 2
    np.testing.assert_equal(weights(resumed.learn()), weights(whole))
    for name in f"{RANK}.0.monitor.csv", f"{RANK}.1.monitor.csv":
        ours, theirs = ([row["r"] for row in rows(FOLDER / run / name)] for run in ("run", "whole"))
        assert ours == theirs
    if RANK:
        assert len(list((FOLDER / "run").iterdir())) == 2
    else:
        assert column(FOLDER / "run", "misc/total_timesteps") == [48, 96, 144, 192]


def failure():
    """Last, since it ends the cluster."""
    agent = tfppo.PPO(Walk, bare(), callbacks=lambda *_: 1 / (1 - RANK))
    error = (tfppo.ClusterError, ZeroDivisionError)[RANK]
    with pytest.raises(error, match="division by zero"):
        agent.learn(1e6)


def death_within_an_update():
    """Last, since it ends the cluster."""
    config = bare(eager=False, xla=False, recompute_advantages=False, num_timesteps=1e6)
    agent = tfppo.PPO(Walk, config).learn(1)
    if RANK:
        print("passed death_within_an_update", flush=True)
        agent.learner._update.program = lambda plan: os._exit(0)
    with pytest.raises(tfppo.ClusterError, match="lost its connection to worker 1"):
        agent.learn(1)


hurry.run_eager_ops_directly()
export.export_next = lambda *_: None
os.environ["XDG_CACHE_HOME"] = str(FOLDER / "cache")
for name in sys.argv[2:]:
    globals()[name]()
    print("passed", name, flush=True)
