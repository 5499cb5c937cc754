"""The aiming game keeps Gymnasium's rules, rewards skill, and trains with its preset."""

import numpy as np
from gymnasium.utils.env_checker import check_env

import tfppo
from tfppo.examples.aiming import ARMOURED, Aiming


def marksman(observation):
    x, y = observation["offset"]
    in_reach = observation["type"] != ARMOURED or abs(x) < 0.2
    aim = np.array([x + 5 * observation["drift"][0], y], np.float32)
    return {"move": 0 if in_reach else int(np.sign(x)), "fire": int(in_reach), "aim": aim}


def mean_return(policy, episodes=100):
    env, total = Aiming(), 0.0
    for seed in range(episodes):
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            observation, reward, _, over, _ = env.step(policy(observation))
            total += reward
    return total / episodes


def test_it_is_a_proper_environment():
    check_env(Aiming(), skip_render_check=True)


def test_skill_pays_and_chance_does_not():
    actions = Aiming().action_space
    actions.seed(0)
    assert mean_return(lambda _: actions.sample()) < 2 < 24 < mean_return(marksman) <= 32


def test_the_preset_logs_each_expert_each_kind_of_ratio_and_the_hits():
    logged = {}
    config = tfppo.Config(preset="aiming", num_env=2, nsteps=32, noptepochs=1, eager=True, seed=0)
    tfppo.PPO(config=config, callbacks=lambda _, statistics: logged.update(statistics)).learn(1)
    assert {"expert_2/policy_loss", "loss/clipfrac/continuous"} <= logged.keys()
    assert any("hits" in key for key in logged)
