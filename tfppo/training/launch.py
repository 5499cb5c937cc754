"""Settles all that can be settled and can go wrong before a network is built.

Unless there is a cluster to join, this does without TensorFlow, so mistakes show at once.
"""

import dataclasses
import os
import secrets
import sys
from collections.abc import Collection
from pathlib import Path

from tfppo import resources
from tfppo.aliases import StoredDict
from tfppo.backend import startup
from tfppo.checkpoint import store
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config, stored
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.config.settings import SETTINGS
from tfppo.distributed import agreement, local
from tfppo.distributed.topology import Topology
from tfppo.envs.make import make_envs
from tfppo.envs.recipe import EnvLike
from tfppo.envs.spec import Spec
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import NotFoundError, UsageError
from tfppo.logs.trackers.registry import require_trackers, without_trackers
from tfppo.logs.writer import read_history
from tfppo.ppo.cluster import Cluster
from tfppo.training.directory import RunDirectory


@dataclasses.dataclass
class Launch:
    """A run's resolved settings, its environments and directory, and what it starts from."""

    config: Config
    #: Or, for a loaded agent, the reason why there are none.
    envs: VecEnv | NotFoundError
    cluster: Cluster = dataclasses.field(default_factory=Cluster)
    directory: RunDirectory | None = None
    #: The checkpoint to continue, or else the one that lends its weights.
    resumed: TrainState | None = None
    weights: TrainState | None = None
    #: Whether `resumed` is the directory's own, so that its logs go on too.
    continues: bool = False
    #: Whether the threads were chosen by the user, or by the run that goes on in its directory.
    chose_threads: bool = False

    @property
    def specs(self) -> dict[str, Spec]:
        """Those of the environments, or without any, those of the checkpoint."""
        if isinstance(self.envs, VecEnv):
            return self.envs.specs
        return self.resumed.specs if self.resumed else {}

    def close(self) -> None:
        if isinstance(self.envs, VecEnv):
            self.envs.close()


def from_python(env: EnvLike | None, config: Config, replaced: Collection[str]) -> Launch:
    """A script is one worker: it can join a cluster, but not start one."""
    if config.num_workers > 1 and Topology.read() is None:
        raise UsageError(
            "Only tfppo-train starts local workers. Use tfppo-train --num_workers, or run this "
            "script once per worker with TF_CONFIG set."
        )
    return prepare(env, config.replace(num_workers=config.num_workers), join(config), replaced)


def from_file(
    path: str | Path, env: EnvLike | None, asked: Config, replaced: Collection[str]
) -> Launch:
    """For `PPO.load`, which writes to no stored path, and can do without the environment."""
    state = _with_history(store.read(path), Path(path).expanduser())
    nowhere = Config(log_path=None, save_path=None, resume=False, safe_mode=None)
    nowhere = nowhere.replace(compile_cache="auto")
    asked = nowhere.replace(**asked.given).replace(num_workers=1, rank_weight=1)
    config = stored.continued(state.config, asked, state.initial_settings).replace(load_path=None)
    if "log_format" not in asked.given and (asked.safe_mode or not asked.log_path):
        config = without_trackers(config)
    given = {*asked.given, *replaced, *(["env"] if env is not None else [])}
    stored.vet_code(config, SETTINGS.keys() - given, path, asked.safe_mode)
    try:
        launch = prepare(env, config, Cluster(), SETTINGS)
    except NotFoundError as error:
        if env is not None:
            raise
        launch = Launch(config, error)
    launch.resumed, launch.chose_threads = launch.resumed or state, bool(asked.threads)
    return launch


def join(config: Config) -> Cluster:
    """The cluster that TF_CONFIG describes, once all of it is up, or else the cluster of one."""
    if (topology := Topology.read()) is None:
        return Cluster()
    if config.num_workers not in (1, len(topology.addresses)):
        raise UsageError(
            f"--num_workers={config.num_workers} starts local workers, but TF_CONFIG already names "
            f"{len(topology.addresses)}. Drop one of the two."
        )
    if pipes := os.environ.pop(local.PIPES, None):
        descriptors, size = list(map(int, pipes.split(","))), len(topology.addresses)
        return local.LocalCluster(topology.rank, size, descriptors, config.worker_timeout)
    # Threads are fixed on joining, when the environment and its preset are not known yet.
    share = max(1, resources.cores() // config.num_workers)
    startup.start(config.threads, share, config.deterministic_ops, config.compile_cache)
    from tfppo.distributed.collective import Collective

    return Collective(topology, config.worker_timeout)


def prepare(
    env: EnvLike | None, config: Config, cluster: Cluster, replaced: Collection[str] = ()
) -> Launch:
    """Only the chief reads the run directory and `load_path`. It passes on what it finds.

    `replaced` are the settings for which the caller brings objects of its own.
    """
    config = config.replace(env=env) if isinstance(env, str) else config
    given = {*config.given, *replaced, *(["env"] if env is not None else [])}
    directory, past, envs = None, {}, None
    with cluster.together():
        if cluster.rank == 0:
            directory = RunDirectory(config.log_path) if config.log_path else None
            past = _past(directory, config, "env" in given)
    past = cluster.broadcast(past)
    resumed, weights = (past[k] and TrainState.from_data(past[k]) for k in ("resumed", "weights"))

    try:
        with cluster.together():
            if cluster.rank and past["log_path"]:
                path = config.log_path or past["log_path"]
                config, directory = config.replace(log_path=path), RunDirectory(path, cluster.rank)
                if not past["resume"]:
                    directory.require_unused()
            if cluster.size > 1:
                config = config.replace(num_workers=config.num_workers)  # Whatever the run had.
            settled = _settled(config, past, resumed, weights, given)
            if cluster.rank == 0:
                _require_destinations(settled, directory)
            _require_opponent(settled.opponent)
            envs = make_envs(env, settled, rank=cluster.rank)
        agreement.require_same(cluster, envs.config, envs.specs)
        ranks = agreement.rank_weights(cluster, envs.config, "rank_weight" in config.given)
    except BaseException:
        if envs is not None:
            envs.close()
        raise
    cluster.weight = ranks[cluster.rank] if cluster.size > 1 else 1.0
    chose_threads = bool(config.threads or (resumed and envs.config.threads))
    config = envs.config.replace(rank_weight=ranks if len(set(ranks)) > 1 else ranks[0])
    return Launch(config, envs, cluster, directory, resumed, weights, bool(resumed), chose_threads)


def announce_differences(config: Config, source: TrainState) -> None:
    """Says how a run differs from the one that lends it its weights."""
    lines = [f"\n  {each}" for each in stored.differences(source.config, config)]
    changes = f", with these differences:{''.join(lines)}" if lines else "."
    print(f"Starting from the weights of {config.load_path}{changes}", file=sys.stderr)


def _past(directory: RunDirectory | None, config: Config, has_env: bool) -> StoredDict:
    """What the run starts from, as plain data."""
    if config.resume and not directory:
        raise UsageError("--resume needs the --log_path of the run to continue.")
    saved, resumed = directory.earlier_run(config) if directory else (None, None)
    if config.resume and not (saved or has_env or config.preset or config.load_path):
        raise UsageError(
            f"There is no run to resume in {config.log_path}. To start one, add --env."
        )
    load_path = config.load_path or (saved and saved.load_path)
    return {
        "settings": saved and saved.as_text(),
        "resumed": resumed and directory and _with_history(resumed, directory.path).to_data(),
        "weights": store.read(load_path).to_data() if load_path and not resumed else None,
        "seed": secrets.randbelow(2**31) if config.seed is None else config.seed,
        "log_path": config.log_path,
        "resume": config.resume,
    }


def _with_history(state: TrainState, path: Path) -> TrainState:
    """Format 1 kept no history, but its run's progress.csv has it."""
    if "history" in state.counters:
        return state
    history = read_history(path, state.updates)
    return dataclasses.replace(state, counters=state.counters | {"history": history})


def _settled(
    config: Config,
    past: StoredDict,
    resumed: TrainState | None,
    weights: TrainState | None,
    given: Collection[str],
) -> Config:
    """This worker's settings, on top of those that the run or its weights bring."""
    safe_mode = config.safe_mode
    if past["settings"]:
        saved = stored.completed(past["settings"]).replace(safe_mode=None)
        saved = saved.replace(save_path=None) if safe_mode else saved
        saved = saved.replace(compile_cache="auto")  # A file must not say where programs come from.
        config = stored.continued(saved, config, resumed.initial_settings if resumed else None)
        stored.vet_code(config, SETTINGS.keys() - given, config.log_path, safe_mode)
        return config
    if weights:
        config = _inheriting(config, weights.config, "env" in given)
        stored.vet_code(config, SETTINGS.keys() - given, config.load_path, safe_mode)
    return config.replace(seed=past["seed"]) if config.seed is None else config


def _inheriting(config: Config, source: Config, has_env: bool) -> Config:
    """What shapes the network comes with its weights, and so does the environment unless named."""
    names = [name for name, about in SETTINGS.items() if about.shapes_network]
    if not has_env and source.env != PYTHON_OBJECT:
        names += ["env", "env_kwargs", "eval_env_kwargs", "wrappers", "max_episode_steps"]
    inherited = {name: getattr(source, name) for name in (*names, "initial_log_std")}
    inherited["reset_log_std"] = "initial_log_std" in config.given
    return Config(**inherited).replace(**config.given)


def _require_opponent(opponent: object) -> None:
    if opponent == PYTHON_OBJECT:
        raise NotFoundError("This run's opponent was a Python function. Pass it again: opponent=.")
    is_path = (
        isinstance(opponent, str) and opponent not in ("random", "pool") and ":" not in opponent
    )
    if is_path and not Path(str(opponent)).exists():
        raise NotFoundError(
            f"--opponent={opponent} is neither random nor pool nor a module:callable nor a path "
            "that exists."
        )


def _require_destinations(config: Config, directory: RunDirectory | None) -> None:
    require_trackers(config)
    if directory:
        directory.require_writable(config.log_format)
    if config.save_path:
        path = Path(config.save_path)
        if directory and directory.reserves(path):
            raise UsageError(
                f"--save_path={path} is a part of the run's directory. Name another file."
            )
        store.require_destination(path)
