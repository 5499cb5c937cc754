"""A `Recipe` as a Stable-Baselines3, sb3-contrib or SBX model. Runs in the peers' environment.

`python -m tools.benchmark.sb3_agent DIRECTORY JSON` trains one to the end.
"""

import functools
import importlib
import itertools
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common import logger, vec_env
from stable_baselines3.common.atari_wrappers import AtariWrapper, ClipRewardEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import nn

from tools.benchmark.probes.versions import versions
from tools.benchmark.recipe import Recipe, Scheduled

ACTIVATIONS = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "leaky_relu": functools.partial(nn.LeakyReLU, 0.2),  # Keras' slope.
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "sigmoid": nn.Sigmoid,
}
POLICIES = {
    "mlp": "MlpPolicy",
    "cnn": "CnnPolicy",
    "lstm": "MlpLstmPolicy",
    "cnn_lstm": "CnnLstmPolicy",
}


def build(
    recipe: Recipe, log_path: Path, vector: str = "DummyVecEnv", sbx: bool = False
) -> BaseAlgorithm:
    """A model that writes monitor files and progress.csv to `log_path`."""
    log_path.mkdir(parents=True, exist_ok=True)
    envs = _make_envs(recipe, log_path, vector)  # First: a process must not fork once JAX runs.
    cliprange = _schedule(recipe.cliprange, recipe)
    model = _algorithm(recipe, sbx)(
        POLICIES[recipe.network],
        envs,
        learning_rate=_schedule(recipe.lr, recipe),
        n_steps=recipe.nsteps,
        batch_size=recipe.minibatch_size or recipe.rows // recipe.nminibatches,
        n_epochs=recipe.noptepochs,
        gamma=recipe.gamma,
        gae_lambda=recipe.lam,
        clip_range=cliprange,
        clip_range_vf=cliprange if recipe.clip_value else None,
        normalize_advantage=recipe.normalize_advantages,
        ent_coef=recipe.ent_coef,
        vf_coef=recipe.vf_coef / 2,  # tfppo's value loss is half the squared error, SB3's all.
        max_grad_norm=recipe.max_grad_norm or math.inf,
        target_kl=recipe.target_kl,
        policy_kwargs=_sbx_architecture(recipe) if sbx else _architecture(recipe),
        seed=recipe.seed,
    )
    envs.seed(recipe.seed * recipe.num_env)  # Or neighbouring seeds would share environments.
    model.set_logger(logger.configure(str(log_path), ["csv"]))
    return model


def train(recipe: Recipe, log_path: Path) -> None:
    torch.set_num_threads(1)  # Runs go side by side, a core each.
    model = build(recipe, log_path)
    model.learn(recipe.num_timesteps)
    model.env.close()
    metadata = {"library": "stable-baselines3", "versions": versions(), "finished": True}
    (log_path / "metadata.json").write_text(json.dumps(metadata, indent=1) + "\n")


def _algorithm(recipe: Recipe, sbx: bool) -> type[BaseAlgorithm]:
    """Imports only what is used, since the time to start is measured too."""
    if sbx:
        from sbx import PPO

        return PPO
    if recipe.network.endswith("lstm"):
        from sb3_contrib import RecurrentPPO

        return RecurrentPPO
    return stable_baselines3.PPO


def _make_envs(recipe: Recipe, log_path: Path, vector: str) -> vec_env.VecEnv:
    factories = [
        functools.partial(_make_env, recipe, log_path / f"0.{index}.monitor.csv")
        for index in range(recipe.num_env)
    ]
    if vector == "SubprocVecEnv":  # Forking saves each worker the import of PyTorch.
        envs = vec_env.SubprocVecEnv(factories, start_method="fork")
    else:
        envs = vec_env.DummyVecEnv(factories)
    if (frames := 4 if _is_atari(recipe) else recipe.frame_stack) > 1:
        envs = vec_env.VecFrameStack(envs, frames)
    if recipe.normalize_observations or recipe.normalize_rewards:
        envs = vec_env.VecNormalize(
            envs,
            norm_obs=recipe.normalize_observations,
            norm_reward=recipe.normalize_rewards,
            gamma=recipe.gamma,
        )
    return envs


def _make_env(recipe: Recipe, monitor_path: Path) -> gymnasium.Env:
    """The monitor is innermost, to see whole games and true scores."""
    if _is_atari(recipe):
        game = gymnasium.make(f"ale_py:{recipe.env}", **recipe.env_kwargs | {"frameskip": 1})
        return AtariWrapper(
            Monitor(game, str(monitor_path)),
            frame_skip=recipe.env_kwargs.get("frameskip", 4),
            terminal_on_life_loss=recipe.episodic_life,
            clip_reward=recipe.clip_rewards,
        )
    if recipe.env.startswith("MinAtar/") and recipe.env not in gymnasium.registry:
        importlib.import_module("minatar.gym").register_envs()
    env = Monitor(gymnasium.make(recipe.env, **recipe.env_kwargs), str(monitor_path))
    return ClipRewardEnv(env) if recipe.clip_rewards else env


def _is_atari(recipe: Recipe) -> bool:
    return recipe.env.startswith("ALE/") or "NoFrameskip" in recipe.env


def _sbx_architecture(recipe: Recipe) -> dict[str, Any] | None:
    """Its own default is 2 × 64 tanh, or the Nature CNN."""
    return {"net_arch": recipe.hidden_sizes} if recipe.hidden_sizes else None


def _architecture(recipe: Recipe) -> dict[str, Any]:
    shared = recipe.value_network != "copy"
    sizes = recipe.hidden_sizes or [recipe.num_hidden] * recipe.num_layers
    activation = ACTIVATIONS[recipe.activation]
    options: dict[str, Any] = {
        "net_arch": [],
        "share_features_extractor": shared,
        "log_std_init": recipe.initial_log_std,
    }
    if recipe.network.endswith("lstm"):
        options.update(
            lstm_hidden_size=recipe.nlstm,
            n_lstm_layers=recipe.memory_layers,
            shared_lstm=shared,
            enable_critic_lstm=not shared,
        )
    if recipe.env.startswith("MinAtar/"):
        return options | {"features_extractor_class": _GridTrunk}
    convolves = recipe.network.startswith("cnn")
    if convolves and not recipe.hidden_sizes:
        return options
    return options | {
        "features_extractor_class": _NatureTrunk if convolves else _Trunk,
        "features_extractor_kwargs": {"sizes": sizes, "activation": activation},
    }


class _Trunk(BaseFeaturesExtractor):
    """Dense layers that actor and critic can share and an LSTM can follow, unlike `net_arch`."""

    def __init__(
        self, space: gymnasium.Space, sizes: list[int], activation: Callable[[], nn.Module]
    ) -> None:
        widths = [gymnasium.spaces.flatdim(space), *sizes]
        super().__init__(space, widths[-1])
        self.layers = nn.Sequential(nn.Flatten())
        for inputs, outputs in itertools.pairwise(widths):
            self.layers.extend([nn.Linear(inputs, outputs), activation()])

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


class _NatureTrunk(_Trunk):
    """The same after the Nature CNN."""

    def __init__(
        self, space: gymnasium.Space, sizes: list[int], activation: Callable[[], nn.Module]
    ) -> None:
        super().__init__(gymnasium.spaces.Box(0, 1, (512,)), sizes, activation)
        self.layers.insert(0, NatureCNN(space, 512))


class _GridTrunk(BaseFeaturesExtractor):
    """tfppo's CNN for a small grid, which comes with its channels last."""

    def __init__(self, space: gymnasium.Space) -> None:
        super().__init__(space, 128)
        height, width, channels = space.shape
        self.layers = nn.Sequential(
            *(nn.Conv2d(channels, 16, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * height * width, 128), nn.ReLU()),
        )

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations.permute(0, 3, 1, 2))


def _schedule(values: Scheduled, recipe: Recipe) -> float | Callable[[float], float]:
    """SB3 counts the rollout at hand as spent, and tfppo does not: give that rollout back."""
    if not isinstance(values, list):
        return values
    fractions = np.linspace(0, 1, len(values))
    rollout = recipe.rows / recipe.num_timesteps
    return lambda remaining: float(np.interp(remaining + rollout, fractions, values))


if __name__ == "__main__":
    train(Recipe(**json.loads(sys.argv[2])), Path(sys.argv[1]))
