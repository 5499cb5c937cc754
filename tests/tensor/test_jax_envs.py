import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests.playground import assert_same_agents
from tfppo.envs.make import make_envs
from tfppo.rollouts.tensor_collector import TensorCollector

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:Brax", "ignore:scatter"
)
SMALL = tfppo.Config(
    seed=0, progress=False, num_env=4, nsteps=8, minibatch_size=16, noptepochs=1, hidden_sizes=[8]
)


class Counter(tfppo.JaxEnv):
    """Counts up from a random start, and terminates on action 1. Action 2 is never legal."""

    max_episode_steps = 3
    observation_space = spaces.Dict(
        count=spaces.Box(0, 9, (1,)),
        task=spaces.Discrete(2),
        secret=spaces.Box(0, 9, (1,)),
        action_mask=spaces.MultiBinary(3),
    )
    action_space = spaces.Discrete(3)
    critic_inputs = ("secret",)

    def initial(self, key):
        return {"count": jax.random.uniform(key, (1,)), "key": jax.random.key(0), "none": ()}

    def observe(self, state):
        seen = {"count": state["count"], "secret": state["count"] % 1}
        task = (seen["secret"][0] > 0.5).astype(int)
        return seen | {"task": task, "action_mask": jnp.array([1, 1, 0])}

    def transition(self, state, action, key):
        count = state["count"] + 1
        return state | {"count": count}, count[0], action == 1, {"cost": 2.0, "at": count[0]}


def test_everything_at_once_is_right_resumes_exactly_and_exports_without_jax(tmp_path):
    config = SMALL.replace(network="gru", nlstm=4, num_experts=2, expert_key="task")
    config = config.replace(constraints="cost:3", info_keys="at", normalize_rewards=False)
    agent = tfppo.PPO(Counter, config).learn(32)
    assert isinstance(agent.collector, TensorCollector)
    assert len(agent.policy.spec.actor_leaves) == 2
    agent.save(tmp_path / "agent")

    rows = {key: agent.buffer[key].numpy() for key in agent.buffer}
    count, action = rows["observation/observation_count"][..., 0], rows["action/discrete"][..., 0]
    np.testing.assert_allclose(rows["reward"], count + 1)
    np.testing.assert_array_equal(rows["terminated"], action == 1)
    np.testing.assert_array_equal(rows["last"][:-1], ((action == 1) | (count >= 2))[:-1])
    np.testing.assert_array_equal(rows["first"], count < 1)
    assert action.max() == 1 and len(np.unique(count[rows["first"]])) == rows["first"].sum()
    table, cut = agent.collector.value_passes["policy"].bootstraps, ~rows["terminated"]
    final = table.read("observation/observation_count").numpy().ravel()
    np.testing.assert_allclose(final, count[cut & rows["last"]] + 1)
    (logged,) = agent.history
    assert logged["constraint/cost/mean"] == pytest.approx(2 * logged["eplenmean"])
    assert int(logged["info/at"] - logged["eplenmean"]) == 0 < logged["info/at"]

    assert_same_agents(tfppo.PPO.load(tmp_path / "agent").learn(32), agent.learn(32))
    result = agent.evaluate(2)
    assert result.costs == {"cost": 2 * result.mean_length}
    agent.export(tmp_path / "served")
    assert b"XlaCallModule" not in (tmp_path / "served/saved_model.pb").read_bytes()


def gymnax_game(name):
    import gymnax

    game, params = gymnax.make(name)

    def step(state, action, key):
        seen, state, reward, done, _ = game.step_env(key, state, action, params)
        return state, seen, reward, done

    return lambda key: game.reset_env(key, params)[1], step


def robot(simulator):
    def step(state, action, key):
        state = simulator.step(state, action)
        return state, state.obs, state.reward, state.done

    return simulator.reset, step


def brax_robot(name):
    from brax import envs

    return robot(envs.get_environment(name, backend="mjx"))


def playground_robot(name):
    from mujoco_playground import registry

    return robot(registry.load(name, config_overrides={"impl": "jax"}))


PLAIN = {"gymnax": gymnax_game, "brax": brax_robot, "playground": playground_robot}


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"gymnax/{x}"
            for x in ("CartPole-v1", "Pendulum-v1", "Breakout-MinAtar", "Catch-bsuite")
        ),
        *("brax/inverted_pendulum", "brax/hopper", "brax/ant"),
        *("playground/PendulumSwingup", "playground/CartpoleBalance", "playground/CheetahRun"),
    ],
)
@pytest.mark.quick(
    "gymnax/Breakout-MinAtar", "brax/inverted_pendulum", "playground/PendulumSwingup"
)
def test_step_for_step_against_plain_jax(name):
    suite, task = name.split("/")
    reset, step = (jax.jit(jax.vmap(function)) for function in PLAIN[suite](task))
    env = make_envs(name, SMALL.replace(num_env=1)).vectorizer.adapters[0].env.unwrapped
    ours, seeds = env.batched(), np.arange(42, dtype=np.int32).reshape(-1, 2)
    keys = [jax.random.split(seed.astype(np.uint32), 4) for seed in seeds]
    mine, theirs = ours.initial(tf.constant(seeds[0]), 4), reset(keys[0])
    env.action_space.seed(0)
    for seed, key in zip(seeds[1:], keys[1:], strict=True):
        action = np.stack([env.action_space.sample() for _ in range(4)])
        mine, *outcome, _ = ours.transition(mine, tf.constant(action), tf.constant(seed))
        theirs, *expected = step(theirs, action, key)
        for found, wanted in zip([ours.observe(mine), *outcome], expected, strict=True):
            np.testing.assert_allclose(np.float32(found), np.float32(wanted), atol=2e-3, rtol=2e-3)


def test_gymnaxs_time_limit_is_a_truncation():
    config = SMALL.replace(env_kwargs={"parameters": {"max_steps_in_episode": 3}})
    rollout = tfppo.PPO("gymnax/CartPole-v1", config).collector.collect(32)
    assert rollout.last.numpy()[[2, 5]].all() and not rollout.terminated.numpy().any()


@pytest.mark.parametrize(
    ("name", "kwargs", "hint"),
    [
        ("gymnax/CartPol-v1", {}, "CartPole-v1"),
        ("gymnax/CartPole-v1", {"parameters": {"gravit": 1}}, "gravity"),
        ("brax/hoper", {}, "hopper"),
        ("playground/PendulumSwingup", {"ctrl_d": 1}, "ctrl_dt"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(name, kwargs, hint):
    with pytest.raises(tfppo.UsageError, match=f"Did you mean {hint}"):
        make_envs(name, SMALL.replace(env_kwargs=kwargs))


def test_a_state_that_changes_its_form_is_named():
    class Drifting(Counter):
        def transition(self, state, action, key):
            return state | {"count": jnp.zeros(2)}, 0.0, False

    with pytest.raises(tfppo.EnvError, match=r"count.*float32\[1\].*float32\[2\]"):
        tfppo.PPO(Drifting, SMALL).learn(1)
