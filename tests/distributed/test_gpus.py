"""Which GPUs the processes that tfppo starts are allowed to see."""

import os

import gymnasium

import tfppo


def test_environment_workers_see_no_gpu(monkeypatch):
    def make():
        env = gymnasium.make("CartPole-v1")
        env.unwrapped.gpus = os.getenv("CUDA_VISIBLE_DEVICES")
        return env

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    envs = tfppo.make_envs(make, tfppo.Config(num_env=2, vectorizer="process", env_workers=2))
    seen = envs.get_attr("gpus")
    envs.close()
    assert seen == ("-1", "-1")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1"
