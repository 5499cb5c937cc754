"""What is trained, in tfppo's vocabulary, and the ratio that tfppo aims for."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    env: str
    settings: dict[str, Any]
    peers: tuple[str, ...] = ()
    target_ratio: float | None = None  # Steps per second over those of the fastest peer.
    target_share: float | None = None  # Steps per second over those of the environment alone.
    target_launch: float | None = None  # Seconds from launch to the end of the first update.
    warmup: int = 2  # Updates before the clock starts.
    own_networks: tuple[str, ...] = ()  # The same network as users write it, in probes/parts.py.
    is_arithmetic: bool = False  # Matrix products bound it, and not the environment.


def _shape(num_env: int, nsteps: int, minibatch_size: int, noptepochs: int) -> dict[str, int]:
    return {
        "num_env": num_env,
        "nsteps": nsteps,
        "minibatch_size": minibatch_size,
        "noptepochs": noptepochs,
    }


_MLP = {"preset": "ppo2", "value_network": "copy", "log_interval": 1}
_NORMALIZED = _MLP | {"normalize_observations": True, "normalize_rewards": True}
_LSTM = _MLP | {"network": "lstm", "nlstm": 64}
_WIDE = _MLP | {"hidden_sizes": [512, 256, 128]}
_GRID = {"preset": "ppo2", "network": "cnn", "log_interval": 1}
_ATARI = {"preset": "ppo2_atari", "env_kwargs": {"repeat_action_probability": 0.0}}

OWN_NETWORK_TARGET = 3
WORKLOADS = {
    "cartpole": Workload(
        "CartPole-v1",
        _MLP | _shape(8, 128, 256, 4),
        peers=("sb3", "sbx"),
        target_ratio=4,
        target_launch=12,
        own_networks=("sequential", "functional", "Subclassed"),
    ),
    "wide": Workload(
        "CartPole-v1", _WIDE | _shape(8, 128, 256, 4), ("sb3", "sbx"), 2, is_arithmetic=True
    ),
    "breakout": Workload(
        "MinAtar/Breakout-v1", _GRID | _shape(32, 64, 256, 3), ("sb3",), 2, is_arithmetic=True
    ),
    "cheetah-1": Workload(
        "HalfCheetah-v5", _NORMALIZED | _shape(1, 2048, 64, 10), ("sb3", "sbx"), target_ratio=7
    ),
    "cheetah-16": Workload(
        "HalfCheetah-v5", _NORMALIZED | _shape(16, 128, 512, 10), ("sb3", "sbx"), target_ratio=2.5
    ),
    "lstm": Workload(
        "CartPole-v1", _LSTM | _shape(8, 128, 256, 4), ("sb3-contrib",), target_ratio=5
    ),
    "pong": Workload(
        "ALE/Pong-v5", _ATARI | _shape(8, 128, 256, 4), ("sb3",), 1.5, warmup=1, is_arithmetic=True
    ),
    "tensor": Workload(
        "tensor/CartPole-v1", _MLP | _shape(64, 128, 2048, 4), ("rejax",), target_ratio=1.2
    ),
    "gymnax-cartpole": Workload(
        "gymnax/CartPole-v1", _MLP | _shape(64, 128, 2048, 4), ("rejax",), target_ratio=1.5
    ),
    "gymnax-breakout": Workload(
        "gymnax/Breakout-MinAtar", _MLP | _shape(64, 128, 2048, 4), ("rejax",), target_ratio=1.5
    ),
    "spread": Workload("mpe/simple_spread-v4", {}, target_share=0.6),
}
