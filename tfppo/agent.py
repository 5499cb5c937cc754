"""PPO: joins environments, policies, the collector and the learners."""

import contextlib
import functools
import math
import sys
from pathlib import Path
from typing import Any

from tfppo.backend import startup
from tfppo.checkpoint import state as snapshot
from tfppo.checkpoint import store as checkpoints
from tfppo.checkpoint import weights as policies
from tfppo.config import Config, presets, values
from tfppo.distributed import agreement
from tfppo.envs.vec_env import VecEnv
from tfppo.envs.vector.process import cores
from tfppo.errors import UsageError
from tfppo.logs.counters import Counters
from tfppo.networks.policy import Policy
from tfppo.ppo import memory_budget as budget
from tfppo.ppo.cluster import Cluster
from tfppo.ppo.learner import Learner
from tfppo.rollouts.buffer import Buffer
from tfppo.rollouts.collector import Collector
from tfppo.rollouts.tensor_collector import TensorCollector, compiled_env
from tfppo.rollouts.value_pass import Estimator
from tfppo.training.callbacks import Callbacks, listed
from tfppo.training.launch import Launch, from_python, prepare
from tfppo.training.loading import Trained, only
from tfppo.training.recorder import Recorder
from tfppo.training.session import Session

#: Steps over all copies, and at least per copy, that the normalisers start from.
_WARM_UP_STEPS, _WARM_UP_LENGTH = 1024, 128


class PPO(Trained):
    """An agent that learns in `env`: an id, a factory or a Gymnasium vector environment.

    `policy` is your own network (a Keras model from observations to features, or a function that
    makes one; docs/policies.md), and `advantage` your own estimator (docs/python.md).
    """

    def __init__(
        self,
        env: Any = None,
        config: Config | None = None,
        *,
        policy: Any = None,
        advantage: Estimator | None = None,
        callbacks: Callbacks = (),
    ) -> None:
        self._callbacks = listed(callbacks)
        launch = env if isinstance(env, Launch) else from_python(env, config)
        self.envs, self.cluster = launch.envs, launch.cluster
        self.config = _naming(self.envs.config, policy, advantage)
        startup.start(self.config, cores())
        try:
            with self.cluster.together():
                self._build(launch, policy, advantage)
            if self.cluster.size > 1:
                agreement.follow_chief(self.cluster, self.policies, must_agree=False)
        except BaseException:
            self.close()
            raise

    def learn(self, num_timesteps: float | None = None) -> "PPO":
        """Adds that many steps, rounded up to whole updates; by default, up to the config's total.

        With a `log_path`, it ends with a checkpoint and an export.
        """
        self._set_goal(num_timesteps)
        steps = self.config.nsteps and self.config.nsteps * self.config.num_env
        with Session(self, self._callbacks, self._recorder).running() as session:
            while session.continues():
                self._warm_up()
                remaining = session.remaining()
                self.collector.collect(steps, self.config.nepisodes, estimate=False)
                session.after_rollout()
                with self.counters.timing("update"):
                    self.collector.estimate()
                    results = {name: each.update(remaining) for name, each in self.learners.items()}
                session.after_update(results)
        return self

    def stop(self) -> None:
        """From a callback: ends `learn` after the current update."""
        self.counters.stopping = True

    def save(self, path: str | Path) -> None:
        """Writes one file with all that `load` needs to go on exactly from here."""
        state = snapshot.take(self)
        if self.cluster.rank == 0:
            checkpoints.write(Path(path).expanduser(), state)

    @classmethod
    def load(
        cls,
        path: str | Path,
        env: Any = None,
        *,
        policy: Any = None,
        advantage: Estimator | None = None,
        callbacks: Callbacks = (),
        **changes: Any,
    ) -> "PPO":
        """The agent in a saved file or in a run's newest checkpoint. It never writes to that run.

        Pass again whatever had no importable name: `env`, `policy`, `advantage`. Without its
        environment, the agent can act and export. `changes` are settings, as on resuming.
        """
        state = checkpoints.read(path)
        asked = Config(log_path=None, save_path=None, resume=False).replace(**changes)
        alone = asked.replace(num_workers=1, rank_weight=1)
        config = presets.continued(checkpoints.config_of(state), alone)
        config = config.replace(load_path=None)
        if env is None and values.PYTHON_OBJECT in f"{config.env} {config.as_text()['wrappers']}":
            return _WithoutEnvironment(state, config, policy)
        launch = prepare(env, config, Cluster())
        launch.resumed = launch.resumed or state
        return cls(launch, policy=policy, advantage=advantage, callbacks=callbacks)

    def close(self) -> None:
        """Closes the environments and ends their worker processes."""
        self.envs.close()

    def __enter__(self) -> "PPO":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def timesteps(self) -> int:
        """Environment steps so far, over all workers."""
        return self.counters.timesteps

    @property
    def updates(self) -> int:
        return self.counters.updates

    @property
    def finishing(self) -> bool:
        """Whether `learn` has no further update to make."""
        return self.counters.stopping or self.timesteps >= self.counters.goal

    @property
    def learner(self) -> Learner:
        return only(self.learners, "learners")

    @property
    def buffer(self) -> Buffer:
        return self.collector.buffer

    def _build(self, launch: Launch, network: Any, advantage: Estimator | None) -> None:
        envs, config = self.envs, self.config
        self.policies = policies.build(envs.specs, config, network)
        if start := launch.resumed or launch.weights:
            origin = "the checkpoint" if launch.resumed else config.load_path
            policies.load_weights(self.policies, start, origin)
        if config.memory_budget and config.microbatch_size is None:
            config, report = budget.fit(self.policies, envs, config)
            self.config = config
            print(report, file=sys.stderr)

        tensors = compiled_env(envs, config)
        make: Any = functools.partial(TensorCollector, env=tensors) if tensors else Collector
        self.collector: Collector = make(
            envs, policy=self.policies, config=config, advantage=advantage, rank=self.cluster.rank
        )
        self.learners = {
            name: Learner(self.collector, name=name, cluster=self.cluster) for name in self.policies
        }
        self.counters = Counters(config, (a for s in envs.specs.values() for a in s.agents))
        self.counters.warm = bool(start and start["warm"])
        if launch.resumed:
            snapshot.restore(self, launch.resumed)
        continued = launch.resumed if launch.continues else None
        self._recorder = Recorder(self, launch.directory, continued) if launch.directory else None

    def _set_goal(self, num_timesteps: float | None) -> None:
        board, total = self.counters, self.config.num_timesteps
        if num_timesteps is not None:
            board.goal = self.timesteps + _count(num_timesteps)
        elif total is not None:
            board.goal = total
        else:
            raise UsageError("Say how long to learn: learn(100_000), or Config(num_timesteps=...).")
        board.stopping = num_timesteps is None and board.on_target
        if total is None and board.goal:
            self.config = self.config.replace(num_timesteps=board.goal)

    def _warm_up(self) -> None:
        """Starts the normalisers from a little real experience, neither logged nor counted."""
        config = self.config
        if not self.counters.warm and (config.normalize_observations or config.normalize_rewards):
            room = min(buffer.capacity for buffer in self.collector.buffers.values())
            length = min(room, max(_WARM_UP_LENGTH, _WARM_UP_STEPS // config.num_env))
            self.collector.warm_up(length * config.num_env)
            for learner in self.learners.values():
                learner.update_normalizers()
        self.counters.warm = True

    def _evaluation_envs(
        self, env: Any, config: Config
    ) -> contextlib.AbstractContextManager[VecEnv]:
        if env is None and self.envs.source is None:  # A ready vector environment: the only one.
            self.collector.restart()
            return contextlib.nullcontext(self.envs)
        return super()._evaluation_envs(self.envs.source if env is None else env, config)


class _WithoutEnvironment(PPO):
    """A loaded agent whose environment has no name to make it by."""

    def __init__(self, state: checkpoints.State, config: Config, network: Any) -> None:
        self._state, self.config = state, config
        self.policies = policies.rebuild(state, config, network)
        self.counters = Counters(config, ())
        self.counters.restore(state)

    def learn(self, num_timesteps: float | None = None) -> PPO:
        raise UsageError("To go on learning, load the agent with its environment: load(path, env).")

    def save(self, path: str | Path) -> None:
        described = {name: policies.describe(each) for name, each in self.policies.items()}
        checkpoints.write(Path(path).expanduser(), self._state | {"policies": described})

    def close(self) -> None:
        """There is nothing to close."""

    def _evaluation_envs(
        self, env: Any, config: Config
    ) -> contextlib.AbstractContextManager[VecEnv]:
        if env is None:
            raise UsageError("This agent's environment has no name. Pass it: evaluate(env=...).")
        return Trained._evaluation_envs(self, env, config)


def _count(num_timesteps: Any) -> int:
    try:
        return math.ceil(values.number(0)(num_timesteps))
    except ValueError as error:
        raise UsageError(f"num_timesteps={num_timesteps!r} cannot be used: {error}.") from None


def _naming(config: Config, network: Any, estimator: Estimator | None) -> Config:
    """Records the names of the user's own parts, so that a checkpoint can find or ask for them."""
    if network is not None and not isinstance(network, Policy):
        config = config.replace(network=values.name_of(network), memory_cell=config.cell)
    return config.replace(advantage=values.name_of(estimator)) if estimator else config
