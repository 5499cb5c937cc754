"""Wrote the runs beside this file. Needs Stable-Baselines3, and to be run from this directory.

expected.json holds what SB3's own load_results makes of them.
"""

import json
from pathlib import Path

import gymnasium as gym
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

Path("vecmonitor-0").mkdir(exist_ok=True)
envs = {
    "monitor-0": make_vec_env("CartPole-v1", n_envs=2, seed=0, monitor_dir="monitor-0"),
    "vecmonitor-0": VecMonitor(DummyVecEnv([lambda: gym.make("CartPole-v1")] * 2), "vecmonitor-0"),
}
expected = {"version": sb3.__version__}
for name, env in envs.items():
    model = sb3.PPO("MlpPolicy", env, n_steps=256, n_epochs=2, seed=0)
    model.set_logger(configure(name, ["csv"]))
    model.learn(3072)
    env.close()
    episodes = load_results(name)
    expected[name] = {
        "episodes": len(episodes),
        "steps": int(episodes["l"].sum()),
        "score": episodes["r"].tail(100).mean(),
    }
Path("expected.json").write_text(json.dumps(expected, indent=2) + "\n")
