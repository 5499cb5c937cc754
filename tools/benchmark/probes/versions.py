"""The versions that a measurement or a run was made with."""

import platform
from importlib import metadata

PACKAGES = (
    *("tfppo", "tensorflow", "keras"),
    *("stable-baselines3", "sb3-contrib", "torch", "sbx-rl", "rejax", "jax", "gymnax"),
    *("numpy", "gymnasium", "mujoco", "ale-py", "pettingzoo", "mpe2"),
)


def versions() -> dict[str, str]:
    found = {name: d.version for name in PACKAGES for d in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **found}
