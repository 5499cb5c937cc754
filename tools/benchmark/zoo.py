"""Trains Stable-Baselines3 or SBX with RL Zoo's tuned settings, in the peers' environment.

Usage: python -m tools.benchmark.zoo sb3|sbx ENV STEPS SEED DIRECTORY
"""

import sys
from pathlib import Path

import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

#: The copies, and the settings beyond the defaults.
TUNED = {
    "CartPole-v1": (
        8,
        {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
        | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    ),
    "LunarLander-v3": (
        16,
        {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98}
        | {"ent_coef": 0.01},
    ),
    "HalfCheetah-v5": (
        1,
        {"n_steps": 512, "batch_size": 64, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.92}
        | {"learning_rate": 2.06e-5, "clip_range": 0.1, "ent_coef": 4e-4, "vf_coef": 0.58}
        | {"max_grad_norm": 0.8},
    ),
}


def main(library: str, env: str, steps: str, seed: str, directory: str) -> None:
    if library == "sbx":
        from flax.linen import relu
        from sbx import PPO
    else:
        from stable_baselines3 import PPO

        relu = torch.nn.ReLU
    torch.set_num_threads(1)  # For networks this small, that is the fastest.
    (copies, settings), network = TUNED[env], None
    Path(directory).mkdir(parents=True)
    # With SB3's usual render mode, LunarLander would pile up exhaust particles and slow down.
    envs = make_vec_env(env, copies, copies * int(seed), env_kwargs={"render_mode": None})
    envs = VecMonitor(envs, f"{directory}/monitor.csv")
    if env.startswith("HalfCheetah"):
        envs = VecNormalize(envs, gamma=settings["gamma"])
        network = {"net_arch": [256, 256], "activation_fn": relu, "log_std_init": -2}
        network |= {"ortho_init": False}
    PPO("MlpPolicy", envs, policy_kwargs=network, seed=int(seed), **settings).learn(int(steps))


if __name__ == "__main__":
    main(*sys.argv[1:])
