"""PPO: joins environments, policies, the collector and the learners."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfppo import runtime
from tfppo.config import Config, presets, values
from tfppo.data.appraiser import Estimator
from tfppo.data.buffer import Buffer
from tfppo.data.collector import Collector, Interrupted
from tfppo.data.tensor_collector import TensorCollector, compiled_env
from tfppo.envs.make import cores, make_envs
from tfppo.envs.pool import Pool
from tfppo.envs.source import Source
from tfppo.errors import UsageError
from tfppo.learner.cluster import Cluster
from tfppo.learner.learner import Learner
from tfppo.models.policy import Policy
from tfppo.runs import checkpoints, evaluation, export, inference, policies, signals
from tfppo.runs.actors import Side
from tfppo.runs.callbacks import Callback, OnUpdate, ProgressBar, StopAtReturn
from tfppo.runs.launch import Launch, prepare
from tfppo.runs.recorder import Recorder
from tfppo.runs.scoreboard import Scoreboard
from tfppo.runs.watching import Watcher

Callbacks = Iterable[Callback | Callable[["PPO", dict[str, float]], Any]]

#: Steps over all copies, and at least per copy, that the normalisers start from.
_WARM_UP_STEPS, _WARM_UP_LENGTH = 1024, 128


class PPO:
    """An agent that learns in `env`: an id, a factory or a Gymnasium vector environment.

    `policy` is your own network (a Keras model from observations to features, or a function that
    makes one), and `advantage` your own estimator. docs/extending.md describes both.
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
        launch = env if isinstance(env, Launch) else prepare(env, config or Config())
        self.config = _naming(launch.envs.config, policy, advantage)
        self.cluster = Cluster()
        runtime.start(self.config, cores())
        try:
            #: By name. A single agent's is called `policy`.
            self.policies = {
                name: policy
                if isinstance(policy, Policy)
                else Policy(spec, self.config, policy, name=name)
                for name, spec in launch.envs.specs.items()
            }
            if start := launch.resumed or launch.weights:
                policies.load_weights(
                    self.policies, start, self.config.load_path or "the checkpoint"
                )
            self._equip(launch, advantage, callbacks)
        except BaseException:
            launch.close()
            raise

    def _equip(self, launch: Launch, advantage: Estimator | None, callbacks: Callbacks) -> None:
        """Adds what learning needs, beyond the policies."""
        self.envs: Pool = launch.envs
        config, rank = self.config, self.cluster.rank
        tensors = compiled_env(self.envs, config)
        make: Any = functools.partial(TensorCollector, env=tensors) if tensors else Collector
        self.collector: Collector = make(
            self.envs, policy=self.policies, config=config, advantage=advantage, rank=rank
        )
        self.learners = {
            name: Learner(self.collector, name=name, cluster=self.cluster) for name in self.policies
        }
        self.scoreboard = Scoreboard(
            config, (a for s in self.envs.specs.values() for a in s.agents)
        )
        #: The step count at which the current `learn` ends.
        self.goal = 0
        self._stopping, self._warm = False, launch.weights is not None
        if launch.resumed:
            self._restore(launch.resumed)
        self._recorder = launch.directory and Recorder(
            self, launch.directory, launch.resumed if config.resume else None
        )
        self._bar = ProgressBar() if config.progress and rank == 0 else None
        given = [callbacks] if callable(callbacks) or isinstance(callbacks, Callback) else callbacks
        self._callbacks = [each if isinstance(each, Callback) else OnUpdate(each) for each in given]

    # Learning

    def learn(self, num_timesteps: float | None = None) -> "PPO":
        """Adds that many steps, rounded up to whole updates; by default, up to the config's total.

        With a `log_path`, it ends with a checkpoint and an export.
        """
        self._set_goal(num_timesteps)
        ours = self._bar, self._recorder
        callbacks = [Watcher(), *self._callbacks, StopAtReturn(), *filter(None, ours)]
        with self._session(callbacks):
            self._warm_up()
            while not self.finishing:
                remaining = self._remaining()
                self._collect()
                for callback in callbacks:
                    callback.on_rollout(self)
                with self.scoreboard.timing("update"):
                    self.collector.estimate()
                    results = {name: each.update(remaining) for name, each in self.learners.items()}
                with self.scoreboard.timing("logging"):
                    statistics = self._record(results)
                    for callback in callbacks:
                        callback.on_update(self, statistics)
        return self

    def stop(self) -> None:
        """Ends `learn` after the current update."""
        self._stopping = True

    @property
    def finishing(self) -> bool:
        """Whether `learn` has no further update to make."""
        return self._stopping or self.timesteps >= self.goal

    def _set_goal(self, num_timesteps: float | None) -> None:
        if not hasattr(self, "envs"):
            raise UsageError(
                "To go on learning, load the agent with its environment: PPO.load(path, env)."
            )
        total = self.config.num_timesteps
        if num_timesteps is not None:
            self.goal = self.timesteps + (
                Config(num_timesteps=np.ceil(num_timesteps)).num_timesteps or 0
            )
        elif total is not None:
            self.goal = total
        else:
            raise UsageError("Say how long to learn: learn(100_000), or Config(num_timesteps=...).")
        self._stopping = self._stopping and num_timesteps is None
        if total is None and self.goal:
            self.config = self.config.replace(num_timesteps=self.goal)

    @contextlib.contextmanager
    def _session(self, callbacks: list[Callback]) -> Iterator[None]:
        """Around a `learn`: its first and last callbacks, and a checkpoint if it is cut short."""
        self.collector.interrupt = False
        interrupt = functools.partial(setattr, self.collector, "interrupt", True)
        with contextlib.ExitStack() as stack:
            stack.enter_context(signals.deferred(interrupt))
            for part in filter(None, (self._bar, self._recorder)):
                stack.callback(part.close)
            for callback in callbacks[::-1]:
                callback.on_start(self)
            self.scoreboard.start_clock()
            try:
                yield
            except BaseException as error:
                if (
                    self._recorder
                    and self.updates
                    and self.collector.cut_short
                    and self.cluster.size == 1
                ):
                    self._recorder.checkpoint(self)
                if not isinstance(error, Interrupted):
                    raise
            else:
                for callback in callbacks:
                    callback.on_end(self)
                if self.config.save_path:
                    self.save(self.config.save_path)

    def _warm_up(self) -> None:
        """Starts the normalisers from a little real experience, neither logged nor counted."""
        config = self.config
        if self._warm or self.finishing:
            return
        if config.normalize_observations or config.normalize_rewards:
            room = min(buffer.capacity for buffer in self.collector.buffers.values())
            length = min(room, max(_WARM_UP_LENGTH, _WARM_UP_STEPS // config.num_env))
            self.collector.warm_up(length * config.num_env)
            for learner in self.learners.values():
                learner.update_normalizers()
        self._warm = True

    def _collect(self) -> None:
        config = self.config
        steps = config.nsteps and config.nsteps * config.num_env
        self.collector.collect(steps, config.nepisodes, estimate=False)
        self.scoreboard.spend(self.collector.seconds)

    def _remaining(self) -> float:
        remaining = max(0.0, 1 - self.timesteps / (self.config.num_timesteps or 1))
        schedules = self.config.lr, self.config.cliprange
        if not remaining and any(callable(each) and each(0) == 0 for each in schedules):
            warnings.warn(
                f"A schedule reached 0 at num_timesteps={self.config.num_timesteps}, so further "
                "steps teach nothing. Set Config.num_timesteps to the total that you plan.",
                stacklevel=3,
            )
        return remaining

    def _record(self, results: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
        episodes = self.collector.episodes
        report = {
            "timesteps": self.collector.timesteps,
            "episodes": len(episodes),
            "summaries": Scoreboard.summarise(episodes),
        }
        return self.scoreboard.record(self.cluster.gather(report), results)

    # Using the agent

    def act(
        self,
        observations: Any,
        state: Sequence[Any] | None = None,
        action_mask: Any = None,
        deterministic: bool = True,
        *,
        agent: str | None = None,
        info: Mapping[str, Any] | None = None,
    ) -> tuple[Any, tuple[np.ndarray, ...] | None]:
        """Actions for a batch of raw observations, and the recurrent state to pass next time.

        Batches are nested like their spaces. `state` is None at the start of episodes; to restart
        one row, zero it in each array. `agent` says who acts, and `info` holds the `input_keys`.
        """
        names = [
            name for name, policy in self.policies.items() if agent in (None, *policy.spec.agents)
        ]
        if len(names) != 1:
            known = [agent for policy in self.policies.values() for agent in policy.spec.agents]
            raise UsageError(f"Say who acts: agent= must be one of {known}.")
        actor = self._acting.actors[names[0]]
        actor.refresh()
        return inference.act(actor, observations, state, action_mask, deterministic, info, agent)

    def evaluate(
        self,
        episodes: int = 20,
        deterministic: bool = True,
        *,
        env: Any = None,
        opponent: "PPO | str | Path | None" = None,
        seed: int | None = None,
    ) -> evaluation.Evaluation:
        """Plays whole episodes on new copies of the environment, or of `env`. Nothing is learned.

        With an `opponent` (`"random"`, an agent, or the path of one), it plays from each seat.
        """
        config = self.config.replace(
            eval_episodes=episodes, seed=self.config.seed if seed is None else seed
        )
        rival: Any = opponent.side if isinstance(opponent, PPO) else opponent
        rival = rival if rival in (None, "random") or isinstance(rival, Side) else Side.load(rival)
        with self._evaluation_envs(env, config) as pool:
            return evaluation.evaluate(pool, self.side, config.eval_episodes, deterministic, rival)

    def _evaluation_envs(self, env: Any, config: Config) -> contextlib.AbstractContextManager[Pool]:
        if env is None and hasattr(self, "envs"):
            if self.envs.source is None:  # A ready vector environment: there is only this one.
                self.collector.restart()
                return contextlib.nullcontext(self.envs)
            return evaluation.separate_envs(self.envs.source, config, config.eval_episodes)
        if hasattr(env, "num_envs"):
            return contextlib.nullcontext(
                make_envs(env, config.replace(wrappers=(), env_kwargs={}, nminibatches=1))
            )
        return evaluation.separate_envs(
            Source.find(env or config.env, config), config, config.eval_episodes
        )

    def export(self, path: str | Path) -> None:
        """Writes a SavedModel at `path`, which must not exist yet."""
        export.export(self.policies, self.config, path)

    # Saving and loading

    def save(self, path: str | Path) -> None:
        """Writes one file with all that `load` needs to go on exactly from here."""
        state = self.state()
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
        """The agent in a saved file, or in a run's newest checkpoint. It does not write to that run.

        Pass again whatever had no importable name: `env`, `policy`, `advantage`. Without its
        environment, the agent can act and export. `changes` are settings, as on resuming.
        """
        state = checkpoints.read(path)
        changes = {"log_path": None, "save_path": None, "resume": False, "num_workers": 1} | changes
        config = presets.continued(checkpoints.config_of(state), Config(**changes)).replace(
            load_path=None
        )
        if env is None and values.PYTHON_OBJECT in f"{config.env} {config.as_text()['wrappers']}":
            agent = cls.__new__(cls)
            agent.config, agent.cluster, agent._loaded = config, Cluster(), state
            agent.policies = policies.rebuild(state, config, policy)
            return agent
        launch = prepare(env, config)
        launch.resumed = state
        return cls(launch, policy=policy, advantage=advantage, callbacks=callbacks)

    def state(self) -> checkpoints.State:
        """The contents of a checkpoint."""
        described = {name: policies.describe(policy) for name, policy in self.policies.items()}
        if not hasattr(self, "envs"):
            return self._loaded | {"policies": described}
        streams = {name: learner.rng.bit_generator.state for name, learner in self.learners.items()}
        return {
            "config": self.config.as_text(),
            "policies": described,
            "optimizers": {name: learner.state() for name, learner in self.learners.items()},
            "workers": self.cluster.gather(
                {"collector": self.collector.state(), "minibatches": streams}
            ),
            "warm": self._warm,
            "stopped": self._stopping,
            **self.scoreboard.state(),
        }

    def _restore(self, state: checkpoints.State) -> None:
        self.scoreboard.restore(state)
        before = checkpoints.config_of(state)
        unchanged = all(
            getattr(before, k) == getattr(self.config, k)
            for k in ("num_timesteps", "stop_at_return")
        )
        self._warm, self._stopping = state["warm"], state["stopped"] and unchanged
        own = state["workers"][self.cluster.rank :][:1]
        for name, learner in self.learners.items():
            learner.restore(state["optimizers"][name])
            if own:
                learner.rng.bit_generator.state = own[0]["minibatches"][name]
        if own and not self.collector.restore(own[0]["collector"]):
            warnings.warn(
                "The environments could not be restored in mid-episode, so they start new episodes. "
                "The run will differ from an uninterrupted one.",
                stacklevel=4,
            )

    def close(self) -> None:
        """Closes the environments and ends their worker processes."""
        if hasattr(self, "envs"):
            self.envs.close()
            if self._recorder:
                self._recorder.close()

    def __enter__(self) -> "PPO":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    # The parts

    @property
    def timesteps(self) -> int:
        """Environment steps so far, over all workers."""
        return self.scoreboard.timesteps

    @property
    def updates(self) -> int:
        return self.scoreboard.updates

    @property
    def policy(self) -> Policy:
        return _only(self.policies, "policies")

    @property
    def learner(self) -> Learner:
        return _only(self.learners, "learners")

    @property
    def buffer(self) -> Buffer:
        return self.collector.buffer

    @functools.cached_property
    def side(self) -> Side:
        """The policies as they play in evaluations."""
        return Side.of(self.policies, self.config)

    @functools.cached_property
    def _acting(self) -> Side:
        return Side.of(self.policies, self.config)


def _only(parts: Mapping[str, Any], plural: str) -> Any:
    if len(parts) > 1:
        raise UsageError(
            f"This agent has several policies, {', '.join(parts)}: use agent.{plural}."
        )
    return next(iter(parts.values()))


def _naming(config: Config, network: Any, estimator: Estimator | None) -> Config:
    """Records the names of the user's own parts, so that a checkpoint can find or ask for them."""
    if network is not None and not isinstance(network, Policy):
        config = config.replace(network=values.name_of(network), memory_cell=config.cell)
    return config.replace(advantage=values.name_of(estimator)) if estimator else config
