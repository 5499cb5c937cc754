"""All that can be settled and can go wrong before TensorFlow is imported."""

import dataclasses
from typing import Any

from tfppo.config import Config
from tfppo.config.values import PYTHON_OBJECT
from tfppo.envs.make import make_envs
from tfppo.envs.pool import Pool
from tfppo.errors import UsageError
from tfppo.runs import checkpoints
from tfppo.runs.directory import RunDirectory

#: The settings that give a network its shape. A run that starts from old weights inherits them.
_OF_THE_WEIGHTS = (
    *("network", "num_layers", "num_hidden", "hidden_sizes", "activation", "value_network"),
    *("memory_cell", "nlstm", "memory_layers", "num_experts", "expert_key", "image_layout"),
    *("normalize_observations", "normalize_rewards", "value_normalizer", "scale_actions"),
    *("frame_stack", "input_keys", "agent_id", "policy_groups", "centralized_critic"),
)


@dataclasses.dataclass
class Launch:
    """A run's environments with their resolved settings, its directory, and what it starts from."""

    envs: Pool
    directory: RunDirectory | None
    #: The checkpoint to continue, or else the one that lends its weights.
    resumed: checkpoints.State | None = None
    weights: checkpoints.State | None = None

    def close(self) -> None:
        self.envs.close()
        if self.directory:
            self.directory.unlock()


def prepare(env: Any, config: Config) -> Launch:
    if isinstance(env, str):
        config = config.replace(env=env)
    if config.resume and not config.log_path:
        raise UsageError("--resume needs the --log_path of the run to continue.")
    directory = RunDirectory(config.log_path) if config.log_path else None
    try:
        config, resumed = directory.history(config) if directory else (config, None)
        weights = checkpoints.read(config.load_path) if config.load_path and not resumed else None
        if weights:
            old = checkpoints.config_of(weights)
            inherited = {name: getattr(old, name) for name in _OF_THE_WEIGHTS}
            if env is None and not config.env and old.env != PYTHON_OBJECT:
                inherited |= {
                    name: getattr(old, name) for name in ("env", "env_kwargs", "wrappers")
                }
            config = Config(**inherited).replace(**config.given)
        return Launch(make_envs(env, config), directory, resumed, weights)
    except BaseException:
        if directory:
            directory.unlock()
        raise
