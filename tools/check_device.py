"""Shows on this machine that training is placed on its GPU, is exact in microbatches, and resumes.

    python tools/check_device.py [--device=GPU:1]

It needs only an installed tfppo, and takes about two minutes. The runs have deterministic_ops on.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfppo

RUNS: dict[str, dict[str, Any]] = {
    "mlp": {"drop_inputs": "picture"},
    "cnn_lstm": {"network": "cnn_lstm", "nlstm": 8, "chunk_length": 4},
    "buffer_on_host": {"drop_inputs": "picture", "buffer_on_host": True},
}
_TOLERANCE, _STEPS = 1e-5, 64


class Static(gymnasium.Env[Any, Any]):
    """Random pictures, numbers and masks, with a hybrid action."""

    def __init__(self) -> None:
        picture, numbers = spaces.Box(0, 255, (12, 12, 3), np.uint8), spaces.Box(-1, 1, (3,))
        self.observation_space = spaces.Dict(picture=picture, numbers=numbers)
        self.action_space = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        observation, info = self._observe()
        terminated, truncated = self.np_random.random(2) < 0.1
        return observation, float(action[0] - action[1][0] ** 2), terminated, truncated, info

    def _observe(self) -> tuple[Any, Any]:
        return self.observation_space.sample(), {"action_mask": self.np_random.permutation(3) > 0}


def checks(device: str, settings: dict[str, Any], folder: Path) -> Iterator[tuple[bool, str]]:
    config = tfppo.Config(num_env=4, nsteps=_STEPS // 4, nminibatches=2, noptepochs=2, seed=0)
    config = config.replace(num_timesteps=2 * _STEPS, vectorizer="sync", progress=False)
    config = config.replace(deterministic_ops=True, **settings)
    agent = tfppo.PPO(Static, config).learn(_STEPS)

    whole, _ = agent.learner.gradient()
    found = {
        "weights": _devices(variable.value for variable in agent.policy.weights),
        "optimiser": _devices(each.value for each in agent.learner.optimizer.variables),
        "gradient": _devices(whole),
        "buffer": _devices(agent.buffer[key] for key in agent.buffer),
    }
    wanted = dict.fromkeys(found, device) | ({"buffer": "CPU:0"} if config.buffer_on_host else {})
    yield found == wanted, ", ".join(f"{name} on {where}" for name, where in found.items())

    pieces, _ = tfppo.Learner(agent.collector, agent.config.replace(microbatch_size=4)).gradient()
    error = np.linalg.norm(_flat(whole) - _flat(pieces)) / np.linalg.norm(_flat(whole))
    yield bool(error < _TOLERANCE), f"microbatches of 4 change the gradient by {error:.1e}"

    agent.save(folder / "agent")
    resumed = tfppo.PPO.load(folder / "agent", Static).learn()
    gap = np.abs(_flat(resumed.policy.weights) - _flat(agent.learn().policy.weights)).max()
    yield bool(gap == 0), f"a resumed run's weights differ by {gap:.1e}"


def _devices(tensors: Any) -> str:
    return " and ".join(sorted({tensor.device.partition("device:")[2] for tensor in tensors}))


def _flat(tensors: Any) -> np.ndarray:
    return np.concatenate([np.ravel(tensor.numpy()) for tensor in tensors]).astype(float)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="default: GPU:0, or CPU:0 if TensorFlow sees no GPU")
    parser.add_argument("--runs", nargs="+", choices=list(RUNS), default=list(RUNS))
    options = parser.parse_args(arguments)
    device = options.device or ("GPU:0" if tf.config.list_physical_devices("GPU") else "CPU:0")
    if not device.startswith("GPU"):
        print(f"Checking {device}, and no GPU. On Linux, CUDA comes with: pip install '.[gpu]'")
    failed = False
    for name in options.runs:
        with tempfile.TemporaryDirectory() as folder, tf.device(device):
            for passed, finding in checks(device, RUNS[name], Path(folder)):
                print(f"{'ok' if passed else 'FAILED':6} {name}: {finding}", flush=True)
                failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
