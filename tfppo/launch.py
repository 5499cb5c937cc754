"""Validates a run's settings, reads what it starts from, and opens its environments.

Unless there is a cluster to join, this does without TensorFlow, so mistakes show at once.
"""

import dataclasses
import os
import secrets
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tfppo import resources
from tfppo.backend import startup
from tfppo.checkpoint import store
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config, stored
from tfppo.config.imports import PYTHON_OBJECT, label
from tfppo.config.safe_mode import vet_code
from tfppo.config.settings import SETTINGS, TRACKERS
from tfppo.distributed import agreement, local
from tfppo.distributed.topology import Topology
from tfppo.envs.adapters.kinds import is_instance
from tfppo.envs.instance import moved_to_one_copy
from tfppo.envs.make import make_envs
from tfppo.envs.recipe import EnvLike
from tfppo.envs.spec import Spec
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import NotFoundError, UsageError
from tfppo.logs.trackers.registry import require_trackers, without_trackers
from tfppo.logs.writer import read_history
from tfppo.ppo.cluster import Cluster
from tfppo.run_directory import RunDirectory


@dataclasses.dataclass(frozen=True)
class Request:
    """What the caller asked for, before any preset or stored run is consulted."""

    config: Config
    env: EnvLike | None = None
    #: The settings for which the caller brings objects of its own.
    replaced: Collection[str] = ()
    #: The callbacks that it brings. An empty list drops those of a stored run.
    callbacks: Sequence[object] | None = None

    @property
    def given(self) -> set[str]:
        """The settings that do not come from a stored file."""
        has_env = self.env is not None or self.config.env
        return {*self.config.given, *self.replaced} - {"env"} | ({"env"} if has_env else set())


@dataclasses.dataclass
class Launch:
    """A run's resolved settings, its environments and directory, and what it starts from."""

    request: Request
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
    #: The path that `resumed` came from.
    origin: object = None

    @property
    def specs(self) -> dict[str, Spec]:
        """Those of the environments, or without any, those of the checkpoint."""
        if isinstance(self.envs, VecEnv):
            return self.envs.specs
        return self.resumed.specs if self.resumed else {}

    def close(self) -> None:
        if isinstance(self.envs, VecEnv):
            self.envs.close()


def from_python(request: Request) -> Launch:
    """A script is one worker: it can join a cluster, but not start one."""
    config = request.config
    if config.num_workers > 1 and Topology.read() is None:
        raise UsageError(
            "Only tfppo-train starts local workers. Give it `num_workers`, or run this script "
            "once per worker with TF_CONFIG set."
        )
    config = config.replace(num_workers=config.num_workers)  # Whatever a stored run had.
    return prepare(dataclasses.replace(request, config=config), join(config))


def from_file(path: str | Path, request: Request) -> Launch:
    """For `PPO.load`, which writes to no stored path, and can do without the environment."""
    state = _with_history(store.read(path), Path(path).expanduser())
    nowhere = Config(log_path=None, save_path=None, resume=False, save_video_interval=0)
    asked = nowhere.replace(**request.config.given | {"num_workers": 1, "rank_weight": 1})
    config = _continued(state.config, state, asked, request, path).replace(load_path=None)
    if "log_format" not in asked.given and (asked.safe_mode is not False or not asked.log_path):
        config = without_trackers(config)
    try:
        launch = prepare(Request(config, request.env), Cluster())
    except NotFoundError as error:
        if request.env is not None:
            raise
        launch = Launch(request, config, error)
    return dataclasses.replace(
        launch, request=request, resumed=launch.resumed or state, origin=path
    )


def join(config: Config) -> Cluster:
    """The cluster that TF_CONFIG describes, once all of it is up, or else the cluster of one."""
    if (topology := Topology.read()) is None:
        return Cluster()
    if config.num_workers not in (1, len(topology.addresses)):
        raise UsageError(
            f"`num_workers={config.num_workers}` starts local workers, but TF_CONFIG already names "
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


def prepare(request: Request, cluster: Cluster) -> Launch:
    """Only the chief reads the run directory and `load_path`. It passes on what it finds."""
    config, env = request.config, request.env
    config = config.replace(env=env) if isinstance(env, str) else config
    directory, past, envs = None, {}, None
    with cluster.together():
        if cluster.rank == 0:
            directory = RunDirectory(config.log_path) if config.log_path else None
            past = _read_past(directory, config, "env" in request.given)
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
            if past["settings"]:
                saved = _with_own_save_path(stored.completed(past["settings"]), config)
                config = _continued(saved, resumed, config, request, config.log_path)
            elif weights:
                config = stored.inherited(config, weights.config, "env" in request.given)
                vet_code(
                    config, SETTINGS.keys() - request.given, config.load_path, config.safe_mode
                )
            if config.seed is None:
                config = config.replace(seed=past["seed"])
            if cluster.rank == 0:
                _require_destinations(config, directory)
            if config.opponent == PYTHON_OBJECT:
                raise NotFoundError(
                    "This run's opponent was a Python function. Give `opponent` again."
                )
            envs = make_envs(env, config, rank=cluster.rank)
        config = envs.config
        if cluster.size > 1 or config.rank_weight != (1.0,):
            agreement.require_same(cluster, config, envs.specs)
            ranks = agreement.rank_weights(cluster, config)
            cluster.weight = ranks[cluster.rank] if cluster.size > 1 else 1.0
            config = config.replace(rank_weight=ranks if len(set(ranks)) > 1 else ranks[0])
    except BaseException:
        if envs is not None:
            envs.close()
        raise
    return Launch(
        request, config, envs, cluster, directory, resumed, weights, bool(resumed), config.log_path
    )


def _read_past(directory: RunDirectory | None, config: Config, has_env: bool) -> dict[str, Any]:
    """What the run starts from, as plain data that can be sent to the other workers."""
    if config.resume and not directory:
        raise UsageError("`resume` needs the `log_path` of the run to continue.")
    saved, resumed = directory.earlier_run(config) if directory else (None, None)
    if config.resume and not (saved or has_env or config.preset or config.load_path):
        raise UsageError(
            f"There is no run to resume in {config.log_path}. To start one, add `env`."
        )
    load_path = config.load_path or (saved and saved.load_path)
    return {
        "settings": saved and saved.as_text(),
        "resumed": resumed and directory and _with_history(resumed, directory.path).to_data(),
        "weights": store.read(load_path).to_data() if load_path and not resumed else None,
        "seed": secrets.randbelow(2**31),
        "log_path": config.log_path,
        "resume": config.resume,
    }


def _with_history(state: TrainState, path: Path) -> TrainState:
    """A checkpoint without a history gets that of its run's progress.csv."""
    if state.updates and not state.counters["history"]:
        state.counters["history"] = read_history(path, state.updates)
    return state


def _continued(
    saved: Config, state: TrainState | None, asked: Config, request: Request, origin: object
) -> Config:
    """The `saved` settings with the changes `asked` for, once the code that they name is vetted."""
    if request.callbacks is not None:
        brought = {label(each) for each in request.callbacks}
        others = [x for x in saved.callbacks if str(x).rpartition(":")[2] not in brought]
        saved = saved.replace(callbacks=others if brought else ())
    if is_instance(request.env):
        saved = moved_to_one_copy(saved)
    config = stored.continued(saved, asked, state.initial_settings if state else None)
    vet_code(config, SETTINGS.keys() - request.given, origin, asked.safe_mode)
    return config


def _with_own_save_path(saved: Config, asked: Config) -> Config:
    """A stored `save_path` inside the run moves with it. One outside it may be another run's."""
    if not saved.save_path or "save_path" in asked.given:
        return saved
    path, then = Path(saved.save_path).resolve(), Path(str(saved.log_path)).resolve()
    now = Path(str(asked.log_path)).resolve()
    if path.is_relative_to(then) and (now / path.relative_to(then)).resolve().is_relative_to(now):
        return saved.replace(save_path=Path(str(asked.log_path), path.relative_to(then)))
    if asked.safe_mode is False and then == now:
        return saved
    print(f"The run's save_path, {saved.save_path}, applies only if given again.", file=sys.stderr)
    return saved.replace(save_path=None)


def _require_destinations(config: Config, directory: RunDirectory | None) -> None:
    if not set(TRACKERS).isdisjoint(config.log_format):
        require_trackers(config)
    if directory:
        directory.require_writable(config.log_format)
    if config.save_path:
        path = Path(config.save_path)
        if directory and directory.reserves(path):
            raise UsageError(
                f"`save_path={path}` is a part of the run's directory. Name another file."
            )
        store.require_destination(path)
