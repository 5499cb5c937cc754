"""Writes a release's test data. Run it once, with that release installed, from the checkout.

python -P tests/release/record.py tests/release/VERSION
"""

import inspect
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfppo

PARTS = "tests.release.parts"
COMMON = {"seed": 1, "num_env": 2, "nsteps": 12, "nminibatches": 2, "noptepochs": 2}
COMMON |= {"num_hidden": 8, "nlstm": 4, "num_timesteps": 96, "progress": False, "xla": False}
COMMON |= {"env": f"{PARTS}:Drift", "vectorizer": "sync", "log_format": "csv", "policy_gain": 1}
RUNS = {
    "feed_forward": {},
    "recurrent_masked": {"network": "lstm", "chunk_length": 4, "env_kwargs": {"masked": True}},
    "experts": {"num_experts": 2, "ratio_groups": "kind", "critic_lr": 3e-3},
    "mappo": {"env": f"{PARTS}:Pair", "network": "gru"},
    "own_network": {"network": f"{PARTS}:network"},
    "transformer": {"memory_cell": "transformer", "memory_window": 3, "memory_heads": 2},
    "reference": {"kl_coef": 0.1, "adaptive_kl": 0.01, "eval_interval": 1, "eval_episodes": 2},
    "pool": {"env": f"{PARTS}:Pair", "opponent": "pool", "pool_size": 4, "pool_interval": 1},
    "own_parts": {"callbacks": f"{PARTS}:Counter", "losses": f"{PARTS}:small_values"},
}
TINY = "--num_timesteps=128 --num_env=2 --nsteps=32 --num_hidden=8 --noxla --log_format=csv"
COMMANDS = [
    "compare --envs=CartPole-v1 --seeds=2 --variant=base: --variant=slow:--lr=1e-4 --out=grid",
    "tune --env=CartPole-v1 --trials=3 --finalists=1 --seeds=2 --search=lr=log:1e-4:1e-2 "
    "--out=search",
]
OBSERVATIONS = np.array([[0, 0.3, -1.2], [1, -0.7, 0.4], [1, 2.0, 0.1], [0, -0.1, -0.2]], "f4")


def behaviour(agent):
    """What `act` answers to the observations, when it sees them for the second time."""
    mask = np.ones((4, 3), bool) if agent.config.env_kwargs.get("masked") else None
    _, state = agent.act(OBSERVATIONS, None, mask)
    actions, state = agent.act(OBSERVATIONS, state, mask)
    return [np.asarray(part).tolist() for part in tf.nest.flatten([actions, state or ()])]


def weights(agent):
    return np.concatenate([np.ravel(array) for array in agent.policy.get_weights()]).tolist()


def served(path):
    """Each signature's inputs, and its outputs for them."""
    answers = {}
    for name, signature in tf.saved_model.load(str(path)).signatures.items():
        specs = signature.structured_input_signature[1]
        inputs = {key: tf.ones((2, *spec.shape[1:]), spec.dtype) for key, spec in specs.items()}
        tensors = inputs | signature(**inputs)
        answers[name] = {key: [x.dtype.name, x.numpy().tolist()] for key, x in tensors.items()}
    return answers


def record_run(folder, settings):
    """Stops the run halfway, and notes how it acts there and where it would have ended."""
    with tempfile.TemporaryDirectory() as scratch:
        config = tfppo.Config(**COMMON | settings, log_path=Path(scratch, "run"))
        agent = tfppo.PPO(config=config).learn(48)
        shutil.copytree(config.log_path, folder, ignore=shutil.ignore_patterns(".lock"))
        expected = {"acts": behaviour(agent), "served": served(folder / "export/1")}
        return expected | {"final_weights": weights(agent.learn())}


def interface():
    """The parameters of each public function and method."""
    found = {}
    for name in tfppo.__all__:
        thing = getattr(tfppo, name)
        members = vars(thing) if inspect.ismodule(thing) else {}
        if inspect.isclass(thing) and not issubclass(thing, Exception):
            ours = [base for base in thing.__mro__ if base.__module__.startswith("tfppo")]
            members = {key: getattr(thing, key) for base in ours for key in vars(base)}
        found[name] = parameters(thing)
        for key, member in members.items():
            if not key.startswith("_") and key in getattr(thing, "__all__", [key]):
                found[f"{name}.{key}"] = parameters(member)
    return found


def parameters(thing):
    try:
        listed = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[each.name, each.kind.name, each.default is each.empty] for each in listed]


def programs():
    """The Python programs in the docs, by page and number."""
    found = {}
    for page in [Path("README.md"), *sorted(Path("docs").glob("*.md"))]:
        blocks = re.findall(r"(?s)```python\n(.*?)```", page.read_text(encoding="utf-8"))
        found |= {f"{page.stem}-{number}": code for number, code in enumerate(blocks)}
    return found


if __name__ == "__main__":
    sys.path.append(".")
    out = Path(sys.argv[1])
    runs = {name: record_run(out / name, settings) for name, settings in RUNS.items()}
    record = {"runs": runs, "interface": interface(), "settings": tfppo.Config().as_text()}
    (out / "expected.json").write_text(json.dumps(record) + "\n")
    (out / "programs.json").write_text(json.dumps(programs(), indent=1) + "\n")
    for command in COMMANDS:
        name, *flags = f"{command} -- {TINY}".split()
        subprocess.run([sys.executable, "-m", f"tfppo.cli.{name}", *flags], cwd=out, check=True)
