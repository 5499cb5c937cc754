"""All that can be settled and can go wrong before a network is built.

Unless there is a cluster to join, this does without TensorFlow, so mistakes show at once.
"""

import dataclasses
import secrets
from typing import Any

from tfppo.backend import startup
from tfppo.checkpoint import store as checkpoints
from tfppo.config import Config, presets
from tfppo.config.values import PYTHON_OBJECT
from tfppo.distributed import agreement
from tfppo.distributed.topology import Topology
from tfppo.envs.make import make_envs
from tfppo.envs.vec_env import VecEnv
from tfppo.envs.vector.process import cores
from tfppo.errors import UsageError
from tfppo.ppo.cluster import Cluster
from tfppo.training.directory import RunDirectory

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

    envs: VecEnv
    cluster: Cluster
    directory: RunDirectory | None
    #: The checkpoint to continue, or else the one that lends its weights.
    resumed: checkpoints.State | None = None
    weights: checkpoints.State | None = None
    #: Whether `resumed` is the directory's own, so that its logs go on too.
    continues: bool = False


def from_python(env: Any, config: Config | None) -> Launch:
    """A script is one worker: it can join a cluster, but not start one."""
    if not isinstance(config := config or Config(), Config):
        raise UsageError(f"The second argument must be a tfppo.Config, not {config!r}.")
    if config.num_workers > 1 and Topology.read() is None:
        raise UsageError(
            "Only tfppo-train starts local workers. Use tfppo-train --num_workers, or run this "
            "script once per worker with TF_CONFIG set."
        )
    return prepare(env, config.replace(num_workers=config.num_workers), join(config))


def join(config: Config) -> Cluster:
    """The cluster that TF_CONFIG describes, once all of it is up, or else the cluster of one."""
    if (topology := Topology.read()) is None:
        return Cluster()
    if config.num_workers not in (1, len(topology.addresses)):
        raise UsageError(
            f"--num_workers={config.num_workers} starts local workers, but TF_CONFIG already names "
            f"{len(topology.addresses)}. Drop one of the two."
        )
    # Threads are fixed on joining, when the environment and its preset are not known yet.
    startup.start(config.replace(network="cnn"), max(1, cores() // config.num_workers))
    from tfppo.distributed.collective import Collective

    return Collective(topology, config.worker_timeout)


def prepare(env: Any, config: Config, cluster: Cluster) -> Launch:
    """Only the chief reads the run directory and `load_path`. It passes on what it finds."""
    config = config.replace(env=env) if isinstance(env, str) else config
    directory, past, envs = None, None, None
    with cluster.together():
        if cluster.rank == 0:
            directory = RunDirectory(config.log_path) if config.log_path else None
            past = _past(directory, config, env is not None)
    past = cluster.broadcast(past)

    try:
        with cluster.together():
            if cluster.rank and past["log_path"]:
                path = config.log_path or past["log_path"]
                config, directory = config.replace(log_path=path), RunDirectory(path, cluster.rank)
                if not past["resume"]:
                    directory.require_unused()
            envs = make_envs(env, _settled(env, config, past, cluster), rank=cluster.rank)
        agreement.require_same(cluster, envs.config, envs.specs)
        weights = agreement.rank_weights(cluster, envs.config, "rank_weight" in config.given)
    except BaseException:
        if envs is not None:
            envs.close()
        raise
    cluster.weight = weights[cluster.rank] if cluster.size > 1 else 1.0
    envs.config = envs.config.replace(rank_weight=weights if len(set(weights)) > 1 else weights[0])
    return Launch(envs, cluster, directory, past["resumed"], past["weights"], bool(past["resumed"]))


def _past(directory: RunDirectory | None, config: Config, has_env: bool) -> dict[str, Any]:
    """What the run starts from, as plain data."""
    if config.resume and not directory:
        raise UsageError("--resume needs the --log_path of the run to continue.")
    saved, resumed = directory.history(config) if directory else (None, None)
    if config.resume and not (saved or has_env or config.env or config.preset or config.load_path):
        raise UsageError(
            f"There is no run to resume in {config.log_path}. To start one, add --env."
        )
    load_path = config.load_path or (saved and saved.load_path)
    return {
        "settings": saved and saved.as_text(),
        "resumed": resumed,
        "weights": checkpoints.read(load_path) if load_path and not resumed else None,
        "seed": secrets.randbelow(2**31) if config.seed is None else config.seed,
        "log_path": config.log_path,
        "resume": config.resume,
    }


def _settled(env: Any, config: Config, past: dict[str, Any], cluster: Cluster) -> Config:
    """This worker's settings, on top of those that the run or its weights bring."""
    if cluster.size > 1:
        config = config.replace(num_workers=config.num_workers)  # Whatever the run had before.
    if past["settings"]:
        return presets.continued(Config(**past["settings"]), config)
    if past["weights"]:
        old = checkpoints.config_of(past["weights"])
        inherited = {name: getattr(old, name) for name in _OF_THE_WEIGHTS}
        if env is None and not config.env and old.env != PYTHON_OBJECT:
            inherited |= {"env": old.env, "env_kwargs": old.env_kwargs, "wrappers": old.wrappers}
        config = Config(**inherited).replace(**config.given)
    return config.replace(seed=past["seed"]) if config.seed is None else config
