"""PPO: joins environments, policies, the collector and the learners."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tfppo.checkpoint import store, weights
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config
from tfppo.config.settings import SETTINGS
from tfppo.distributed import agreement
from tfppo.distributions import Distribution
from tfppo.envs.make import open_for_evaluation
from tfppo.envs.recipe import EnvLike, EnvRecipe, RecipeSettings
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.evaluation import copies, inference
from tfppo.evaluation.episodes import Evaluation, evaluate
from tfppo.evaluation.players import Trained
from tfppo.export import saved_model
from tfppo.logs.counters import Counters, Statistics
from tfppo.networks.policy import Policy
from tfppo.networks.recurrent import CellLike
from tfppo.networks.user_network import NetworkLike
from tfppo.ppo.learner import Learner
from tfppo.ppo.optimizer import OptimizerLike
from tfppo.ppo.terms import LossTerm
from tfppo.rollouts.buffer import Buffer
from tfppo.rollouts.collector import Collector
from tfppo.rollouts.estimator import Estimator
from tfppo.training import launch
from tfppo.training.callbacks import Callback, Callbacks, UserCallbacks, listed
from tfppo.training.goal import set_goal
from tfppo.training.health import HealthCheck
from tfppo.training.launch import Launch
from tfppo.training.live import live_changes
from tfppo.training.loading import OpponentLike, load_opponent
from tfppo.training.parts import Parts, joined
from tfppo.training.periodic import PeriodicEvaluation, PeriodicVideo
from tfppo.training.progress import PrintTable, ProgressBar
from tfppo.training.recorder import Recorder
from tfppo.training.session import Session
from tfppo.training.trainer import Trainer

Part = TypeVar("Part")


class PPO:
    """An agent that learns in `env`: an id, a factory or a Gymnasium vector environment.

    The keyword arguments are parts of your own, which docs/extending.md describes.
    """

    def __init__(
        self,
        env: EnvLike | Launch | None = None,
        config: Config | None = None,
        *,
        policy: Policy | NetworkLike | str | None = None,
        critic: NetworkLike | str | None = None,
        memory: CellLike | str | None = None,
        distribution: type[Distribution] | str | None = None,
        losses: Sequence[LossTerm | str] | None = None,
        optimizer: OptimizerLike | None = None,
        advantage: Estimator | str | None = None,
        callbacks: Callbacks = None,
    ) -> None:
        parts = Parts(policy, critic, memory, distribution, losses, optimizer, advantage)
        if not isinstance(config := config or Config(), Config):
            raise UsageError(f"The second argument must be a tfppo.Config, not {config!r}.")
        if not isinstance(env, Launch):
            asked = _with_callbacks(parts.before_preset(config), callbacks)
            env = launch.from_python(env, asked, parts.settings)
        try:
            self._build(env, parts, config)
        except BaseException:
            env.close()
            raise

    def learn(self, num_timesteps: float | None = None, *, callbacks: Callbacks = None) -> "PPO":
        """Adds that many steps, rounded up to whole updates; by default, up to the config's total.

        `callbacks` join the agent's own for this call. With a `log_path`, it ends with a checkpoint
        and an export.
        """
        collector, counters, config = self.collector, self.counters, self.config
        self._set_config(config.replace(num_timesteps=set_goal(counters, config, num_timesteps)))
        steps = config.nsteps and config.nsteps * config.num_env
        with self._session(callbacks).running() as session:
            while session.continues():
                if not counters.warm:
                    self._training.warm_up()
                    counters.warm = True
                remaining = counters.remaining(self.config.num_timesteps or 0)
                collector.collect(steps, config.nepisodes, estimate=False)
                session.after_rollout()
                with counters.timing("update"):
                    collector.estimate(overwrite=False)
                    results = {name: each.update(remaining) for name, each in self.learners.items()}
                session.after_update(results)
        return self

    def stop(self) -> None:
        """From a callback: ends `learn` after the current update."""
        self.counters.stopping = True

    def configure(self, **changes: Any) -> None:
        """Changes rates, the clip range, coefficients or intervals, from the next update on."""
        changes = live_changes(self.config, changes)
        if changes.get("save_path"):
            store.require_destination(Path(changes["save_path"]))
        if self.updates:
            before = self.config.as_text()
            for name in (name for name in changes if not SETTINGS[name].resumable):
                self._initial_settings.setdefault(name, before[name])
        if "num_timesteps" in changes:
            self.counters.schedule_start, self.counters.open_ended = 0, False
        self._set_config(self.config.replace(**changes))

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
        actor = inference.actor_for(self._acting.actors.values(), agent)
        return inference.act(actor, observations, state, action_mask, deterministic, info, agent)

    def evaluate(
        self,
        episodes: int = 20,
        deterministic: bool = True,
        *,
        env: EnvLike | None = None,
        opponent: "PPO | OpponentLike | None" = None,
        seed: int | None = None,
    ) -> Evaluation:
        """Plays whole episodes on new copies of the environment, or of `env`. Nothing is learned.

        With an `opponent` (`"random"`, a function, an agent or the path of one), it plays from
        each seat.
        """
        seed = self.config.seed if seed is None else seed
        config = self.config.replace(eval_episodes=episodes, seed=seed)
        rival = None
        if isinstance(opponent, PPO):
            rival = Trained.of(opponent.policies, opponent.config)
        elif opponent is not None:
            rival = load_opponent(opponent, Config(safe_mode=config.safe_mode))
        with self._evaluation_envs(env, config) as envs:
            return evaluate(envs, self.contestant, config.eval_episodes, deterministic, rival)

    def export(self, path: str | Path) -> None:
        """Writes a SavedModel at `path`, which must not exist yet."""
        saved_model.export(self.policies, self.config, path)

    def save(self, path: str | Path) -> None:
        """Writes one file with all that `load` needs to go on exactly from here."""
        state, path = self.train_state(), Path(path).expanduser()
        if self.cluster.rank == 0:
            store.require_destination(path)
            store.write(path, state)

    @classmethod
    def load(
        cls,
        path: str | Path,
        env: EnvLike | None = None,
        *,
        policy: Policy | NetworkLike | str | None = None,
        critic: NetworkLike | str | None = None,
        memory: CellLike | str | None = None,
        distribution: type[Distribution] | str | None = None,
        losses: Sequence[LossTerm | str] | None = None,
        optimizer: OptimizerLike | None = None,
        advantage: Estimator | str | None = None,
        callbacks: Callbacks = None,
        **changes: Any,
    ) -> "PPO":
        """The agent in a saved file or in a run's newest checkpoint. It never writes to that run.

        Pass again whatever had no importable name: `env`, or any of the parts. Without its
        environment, the agent can act and export. `changes` are settings, as on resuming. For a
        stranger's file, pass `safe_mode=True`.
        """
        parts = Parts(policy, critic, memory, distribution, losses, optimizer, advantage)
        asked = _with_callbacks(parts.before_preset(Config(**changes)), callbacks)
        given = {name: part for name, part in vars(parts).items() if part is not None}
        return cls(launch.from_file(path, env, asked, parts.settings), **given)

    def train_state(self) -> TrainState:
        """All that the next update depends on. In a cluster, every worker must call it."""
        policies = {
            k: weights.describe(each, self._as_built[k]) for k, each in self.policies.items()
        }
        shared = {
            "settings": self.config.as_text(),
            "initial_settings": dict(self._initial_settings),
        }
        if self._trainer is None and self._loaded is not None:
            return weights.updated(dataclasses.replace(self._loaded, logs={}, **shared), policies)
        own = self._training.worker_state() | {"callbacks": self._callbacks.state()}
        return TrainState(
            policies=policies,
            optimizers={name: each.state() for name, each in self.learners.items()},
            workers=self.cluster.gather(own),
            counters=self.counters.state(),
            **shared,
        )

    def close(self) -> None:
        """Closes the environments and ends their worker processes."""
        if self._trainer is not None:
            self.envs.close()

    def __enter__(self) -> "PPO":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def config(self) -> Config:
        """The resolved settings. Assigning others is a call of `configure`."""
        return self._config

    @config.setter
    def config(self, config: Config) -> None:
        self.configure(**config.given)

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
        return self.counters.finishing

    @property
    def history(self) -> list[Statistics]:
        """The rows of progress.csv so far, with or without a `log_path`."""
        return list(self.counters.history)

    @property
    def envs(self) -> VecEnv:
        return self._training.envs

    @property
    def collector(self) -> Collector:
        return self._training.collector

    @property
    def learners(self) -> dict[str, Learner]:
        return self._training.learners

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
    def contestant(self) -> Trained:
        """The policies as they play in evaluations."""
        return Trained.of(self.policies, self.config)

    @functools.cached_property
    def _acting(self) -> Trained:
        """Apart from `contestant`, so that an evaluation leaves the random stream of `act` alone."""
        return Trained.of(self.policies, self.config)

    @property
    def _training(self) -> Trainer:
        if self._trainer is None:
            raise UsageError(
                f"This agent has no environment. {self._why_no_envs} To go on learning, load the "
                "agent with its environment: load(path, env). To score it: evaluate(env=...)."
            )
        return self._trainer

    def _build(self, start: Launch, parts: Parts, user: Config) -> None:
        self.cluster, source = start.cluster, start.resumed or start.weights
        self._config = config = parts.after_preset(start.config, user)
        origin = "the checkpoint" if start.resumed else config.load_path
        self._trainer: Trainer | None = None
        self._loaded = None if isinstance(start.envs, VecEnv) else source
        self._why_no_envs = "" if isinstance(start.envs, VecEnv) else str(start.envs)
        self._initial_settings = dict(start.resumed.initial_settings) if start.resumed else {}
        launch.start_tensorflow(config)

        with self.cluster.together():
            specs = start.envs.specs if isinstance(start.envs, VecEnv) else source.specs
            self.policies = parts.policies(
                weights.as_trained(specs, source, origin) if source else specs, config
            )
            self.counters = Counters(
                config.info_keys, (a for s in specs.values() for a in s.agents), config.num_env
            )
            if isinstance(start.envs, VecEnv):
                self._callbacks = UserCallbacks(config.callbacks)
                config = config.replace(callbacks=self._callbacks.importable)
                self._trainer = Trainer(
                    start.envs, self.policies, config, parts.object("advantage"), self.cluster
                )
                self._config = self.collector.config
            self._as_built = {name: weights.trainable(each) for name, each in self.policies.items()}
            if source:
                weights.load(self.policies, source, origin)
                self.counters.warm = source.counters["warm"]
            if start.resumed:
                self._resume(start.resumed, start.continues)
            elif source:
                self._start_from(source)
        if self.cluster.size > 1:
            agreement.follow_chief(self.cluster, self.policies, must_agree=False)

        self._recorder, self._health = None, None
        if start.directory and self._trainer:
            continued = start.resumed if start.continues else None
            state = self.collector, self.policies, self.counters, self.cluster, self.train_state
            self._recorder = Recorder(start.directory, *state, continued)
            self._recorder.initial_settings = self._initial_settings

    def _resume(self, state: TrainState, continues: bool) -> None:
        self.counters.restore(state.counters)
        if (
            state.config.num_timesteps != self.config.num_timesteps
        ):  # A new total stretches schedules.
            self.counters.schedule_start, self.counters.open_ended = 0, False
        if self._trainer is None:
            return
        for name, policy in self.policies.items():
            weights.restore_trainable(policy, weights.entry_of(state, name))
        self._trainer.restore(state)
        self._callbacks.restore(state.workers[self.cluster.rank % len(state.workers)]["callbacks"])

    def _start_from(self, source: TrainState) -> None:
        if self.config.reset_log_std:
            for policy in self.policies.values():
                policy.set_log_std(self.config.initial_log_std)
        if self.cluster.rank == 0:
            launch.announce_differences(self.config, source)

    def _set_config(self, config: Config) -> None:
        self._config = config
        if self._trainer is not None:
            self._trainer.configure(config)

    def _session(self, callbacks: Callbacks) -> Session:
        config, counters, envs, chief = (
            self.config,
            self.counters,
            self.envs,
            self.cluster.rank == 0,
        )
        self._callbacks.begin(listed(callbacks))
        self._health = self._health or HealthCheck(envs, self.collector.buffers, counters)
        contributors = [PeriodicEvaluation(envs, counters, self.evaluate), *self._callbacks.active]
        observers: list[Callback] = []
        if chief:
            observers += [
                PeriodicVideo(envs, counters, self.contestant, self.cluster.size),
                self._health,
            ]
            observers += [PrintTable(counters)] * ("stdout" in config.log_format)
            observers += [ProgressBar(counters)] * config.progress
        observers.append(_SaveAtEnd())
        run = self.collector, self.policies, counters, self.cluster
        return Session(self, *run, contributors, observers, self._recorder)

    def _evaluation_envs(
        self, env: EnvLike | None, config: Config
    ) -> contextlib.AbstractContextManager[VecEnv]:
        if hasattr(env, "num_envs"):  # The caller's own, and the caller's to close.
            return contextlib.nullcontext(open_for_evaluation(env, copies.for_evaluation(config)))
        if env is not None:
            recipe = EnvRecipe.find(env, config.select(RecipeSettings))
            return copies.separate_envs(recipe, config, config.eval_episodes)
        if self.envs.recipe is None or not self._allows_another_copy:
            return copies.borrowed_envs(self.collector, config)
        attributes = self.envs.attributes.for_evaluation
        return copies.separate_envs(self.envs.recipe, config, config.eval_episodes, attributes)

    @functools.cached_property
    def _allows_another_copy(self) -> bool:
        return copies.allows_another_copy(self.envs)


class _SaveAtEnd(Callback):
    """Honours the chief's `save_path`."""

    def on_end(self, agent: PPO) -> None:
        if path := agent.cluster.broadcast(agent.config.save_path):
            agent.save(path)


def _with_callbacks(config: Config, callbacks: Callbacks) -> Config:
    if callbacks is None:
        return config
    return config.replace(callbacks=joined(config.callbacks, listed(callbacks)))


def _only(parts: Mapping[str, Part], plural: str) -> Part:
    if len(parts) > 1:
        names = ", ".join(parts)
        raise UsageError(f"This agent has several policies, {names}: use agent.{plural}.")
    return next(iter(parts.values()))
