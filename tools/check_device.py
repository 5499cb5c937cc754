"""Reports whether each kind of run is placed on the GPU, is exact in microbatches, and resumes.

    python tools/check_device.py [--device=GPU:1] [--runs mlp experts]

The runs have deterministic_ops on. Without --runs, the benchmark's speeds follow, on Linux. It all
takes about five minutes.
"""

import argparse
import importlib.util
import platform
import subprocess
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
from tfppo.errors import brief

_NUMBERS = {"drop_inputs": "picture"}
RUNS: dict[str, dict[str, Any]] = {
    "mlp": _NUMBERS,
    "cnn_lstm": {"network": "cnn_lstm", "nlstm": 8, "chunk_length": 4},
    "transformer": _NUMBERS | {"memory_cell": "transformer", "nlstm": 8, "memory_window": 4},
    "experts": _NUMBERS | {"num_experts": 2, "expert_key": "task", "value_normalizer": "popart"},
    "episodes": _NUMBERS | {"nsteps": None, "nepisodes": 8, "distribution": "beta"},
    "constraints": _NUMBERS | {"constraints": "cost:1", "duration_key": "cost"},
    "sets": {"env": "tfppo/Salesman-v0", "point_at": "cities"},
    "tensor": {"env": "tensor/Pendulum-v1"},
    "buffer_on_host": _NUMBERS | {"buffer_on_host": True},
}
if importlib.util.find_spec("mpe2"):
    RUNS["mappo"] = {"env": "mpe/simple_spread-v4"}
_WORKLOADS = [
    "cartpole",
    "wide",
    "lstm",
    "tensor",
    *["pong"] * bool(importlib.util.find_spec("ale_py")),
]
_TOLERANCE, _STEPS = 1e-5, 64


class Static(gymnasium.Env[Any, Any]):
    """Random pictures, numbers and masks, with a hybrid action."""

    def __init__(self) -> None:
        picture, numbers = spaces.Box(0, 255, (12, 12, 3), np.uint8), spaces.Box(-1, 1, (3,))
        self.observation_space = spaces.Dict(
            picture=picture, numbers=numbers, task=spaces.Discrete(2)
        )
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
        info = {"action_mask": self.np_random.permutation(3) > 0, "cost": self.np_random.random()}
        return self.observation_space.sample(), info


def checks(device: str, settings: dict[str, Any], folder: Path) -> Iterator[tuple[bool, str]]:
    config = tfppo.Config(num_env=4, nsteps=_STEPS // 4, nminibatches=2, noptepochs=2, seed=0)
    config = config.replace(num_timesteps=9 * _STEPS, vectorizer="sync", progress=False)
    config = config.replace(deterministic_ops=True, **settings)
    env = config.env or Static
    agent = tfppo.PPO(env, config).learn(_STEPS)

    whole, _ = agent.learner.gradient()
    found = {
        "weights": _devices(variable.value for variable in agent.policy.weights),
        "optimiser": _devices(each.value for each in agent.learner.optimizer.variables),
        "gradient": _devices(whole),
        "buffer": _devices(agent.buffer[key] for key in agent.buffer),
    }
    wanted = dict.fromkeys(found, device) | ({"buffer": "CPU:0"} if config.buffer_on_host else {})
    yield found == wanted, ", ".join(f"{name} on {where}" for name, where in found.items())

    small = tfppo.Learner(agent.collector, agent.config.replace(microbatch_size=4))
    if small.multipliers:
        small.multipliers.restore(agent.learner.multipliers.state())
    pieces, _ = small.gradient()
    error = np.linalg.norm(_flat(whole) - _flat(pieces)) / np.linalg.norm(_flat(whole))
    yield bool(error < _TOLERANCE), f"microbatches of 4 change the gradient by {error:.1e}"

    agent.save(folder / "agent")
    resumed = tfppo.PPO.load(folder / "agent", env).learn(_STEPS)
    gap = np.abs(_flat(resumed.policy.weights) - _flat(agent.learn(_STEPS).policy.weights)).max()
    yield bool(gap == 0), f"a resumed run's weights differ by {gap:.1e}"


def _whatever_happens(findings: Iterator[tuple[bool, str]]) -> Iterator[tuple[bool, str]]:
    try:
        yield from findings
    except Exception as error:
        yield False, f"{type(error).__name__}: {brief(error, 400)}"


def _devices(tensors: Any) -> str:
    return " and ".join(sorted({tensor.device.partition("device:")[2] for tensor in tensors}))


def _flat(tensors: Any) -> np.ndarray:
    return np.concatenate([np.ravel(tensor.numpy()) for tensor in tensors]).astype(float)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="default: GPU:0, or CPU:0 if TensorFlow sees no GPU")
    parser.add_argument("--runs", nargs="+", choices=list(RUNS))
    options = parser.parse_args(arguments)
    device = options.device or ("GPU:0" if tf.config.list_physical_devices("GPU") else "CPU:0")
    if not device.startswith("GPU"):
        print(f"Checking {device}, and no GPU. On Linux, CUDA comes with: pip install '.[gpu]'")
    gpus = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    print(f"{platform.platform()}, Python {platform.python_version()}, GPUs: {list(gpus)}")
    print(f"TensorFlow {tf.__version__}, CUDA {tf.sysconfig.get_build_info().get('cuda_version')}")
    failed = False
    for name in options.runs or RUNS:
        with tempfile.TemporaryDirectory() as folder, tf.device(device):
            for passed, finding in _whatever_happens(checks(device, RUNS[name], Path(folder))):
                print(f"{'ok' if passed else 'FAILED':6} {name}: {finding}", flush=True)
                failed |= not passed
    if not options.runs and sys.platform == "linux":
        benchmark = [sys.executable, "-m", "tools.benchmark", "--only_tfppo", *_WORKLOADS]
        failed |= bool(subprocess.call(benchmark, cwd=Path(__file__).parents[1]))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
