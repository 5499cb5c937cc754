"""Brax's own PPO on a Playground task. It needs the jax extra, and not the peers' environment."""

import functools
import statistics
from pathlib import Path

import jax
from brax.training.agents.ppo import networks, train
from mujoco_playground import registry, wrapper


def whole_run(_: Path, env: str, steps: int, seed: int) -> dict[str, float]:
    """The steps per second of its training after the first part, and its final score."""
    # Brax 0.14 calls this, and JAX 0.10 has removed it. There is one device.
    jax.device_put_replicated = lambda tree, _: jax.tree.map(lambda x: jax.numpy.stack([x]), tree)
    reports: list[dict] = []
    sizes = {"policy_hidden_layer_sizes": (64, 64), "value_hidden_layer_sizes": (64, 64)}
    train.train(
        registry.load(env, config_overrides={"impl": "jax"}),
        steps,
        wrap_env_fn=wrapper.wrap_for_brax_training,
        network_factory=functools.partial(networks.make_ppo_networks, **sizes),
        episode_length=1000,
        num_envs=256,
        unroll_length=32,
        batch_size=32,
        num_minibatches=8,
        num_updates_per_batch=4,
        learning_rate=1e-3,
        entropy_cost=1e-2,
        discounting=0.99,
        normalize_observations=True,
        num_evals=6,
        num_eval_envs=16,
        deterministic_eval=True,
        seed=seed,
        progress_fn=lambda _, metrics: reports.append(metrics),
    )
    speed = statistics.median(float(each["training/sps"]) for each in reports[3:])
    return {"speed": speed, "score": float(reports[-1]["eval/episode_reward"])}
