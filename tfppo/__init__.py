"""PPO for TensorFlow 2 and Keras 3, with exact microbatching.

The public interface is `__all__`, and `JaxEnv`, which needs an extra. Names that need TensorFlow
import it when they are first used.
"""

from typing import TYPE_CHECKING

from tfppo.backend import startup
from tfppo.config import Config, imports
from tfppo.errors import ClusterError, EnvError, Error, NonFiniteError, StorageError, UsageError
from tfppo.rollout import Rollout

if TYPE_CHECKING:
    from tfppo import distributions
    from tfppo.agent import PPO
    from tfppo.callbacks.base import Callback
    from tfppo.distributions import Distribution
    from tfppo.envs.make import make_envs
    from tfppo.evaluation.episodes import Evaluation
    from tfppo.maths import advantages
    from tfppo.networks.policy import Policy
    from tfppo.ppo.learner import Learner
    from tfppo.ppo.terms import Outputs
    from tfppo.rollouts.buffer import Buffer
    from tfppo.rollouts.collector import Collector
    from tfppo.tensor.env import TensorEnv
    from tfppo.tensor.jax_env import JaxEnv as JaxEnv

__version__ = "0.3.0"
__all__ = [
    "PPO",
    "Buffer",
    "Callback",
    "ClusterError",
    "Collector",
    "Config",
    "Distribution",
    "EnvError",
    "Error",
    "Evaluation",
    "Learner",
    "NonFiniteError",
    "Outputs",
    "Policy",
    "Rollout",
    "StorageError",
    "TensorEnv",
    "UsageError",
    "advantages",
    "distributions",
    "make_envs",
]

_HOMES = {
    "PPO": "agent",
    "Buffer": "rollouts.buffer",
    "Callback": "callbacks.base",
    "Collector": "rollouts.collector",
    "Distribution": "distributions",
    "Evaluation": "evaluation.episodes",
    "JaxEnv": "tensor.jax_env",
    "Learner": "ppo.learner",
    "Outputs": "ppo.terms",
    "Policy": "networks.policy",
    "TensorEnv": "tensor.env",
    "advantages": "maths.advantages",
    "distributions": "distributions",
    "make_envs": "envs.make",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfppo' has no attribute {name!r}")
    if name not in ("Callback", "make_envs"):
        startup.import_tensorflow()
    module = imports.import_module(f"tfppo.{_HOMES[name]}", users=False)
    return module if name in ("advantages", "distributions") else getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
