"""The agent, and the loop in which it learns."""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from gymnasium.vector import VectorEnv

from tfppo import launch, snapshots
from tfppo.build import Training, build_policies, build_training
from tfppo.callbacks.base import Callback, Callbacks
from tfppo.callbacks.standard import Standard
from tfppo.callbacks.user import listed
from tfppo.checkpoint import store, weights
from tfppo.checkpoint.state import TrainState, WorkerState
from tfppo.config import Config, checks, stored, values
from tfppo.config.settings import NORMALIZERS, REMEMBERED, read_setting
from tfppo.distributed import agreement
from tfppo.distributions import Distribution
from tfppo.envs.make import open_for_evaluation
from tfppo.envs.recipe import EnvLike, EnvRecipe, RecipeSettings
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import EnvError, UsageError
from tfppo.evaluation import copies, inference
from tfppo.evaluation.episodes import Evaluation, evaluate
from tfppo.evaluation.players import Player, TrainedPlayer
from tfppo.export import saved_model
from tfppo.imitation.cloning import Cloning, describe
from tfppo.imitation.sources import DemonstrationsLike
from tfppo.launch import Launch, Request
from tfppo.logs.counters import Counters, Statistics
from tfppo.networks.memory.recurrent import CellLike
from tfppo.networks.policy import Policy
from tfppo.networks.user_network import NetworkLike
from tfppo.opponents.loading import OpponentLike, evaluation_opponent
from tfppo.parts import Parts
from tfppo.ppo.learner import Learner
from tfppo.ppo.optimizer import OptimizerLike
from tfppo.ppo.terms import LossTerm
from tfppo.ppo.warm_up import WarmUp
from tfppo.rollouts.buffer import Buffer
from tfppo.rollouts.collector import Collector, Interrupted
from tfppo.rollouts.estimator import Estimator
from tfppo.rollouts.pieces import out_of_memory
from tfppo.signals import Signals

Part = TypeVar("Part")
#: Updates between checks that the workers' weights agree.
_CHECK_INTERVAL = 10


class PPO:
    """An agent that learns in `env`: an id, a factory, an instance or a vector environment.

    Args:
        env: Where it learns. None takes `config.env`, or that of the run that is resumed.
        config: The settings. Those not given come from the preset for the environment.
        policy: A Keras model or a function that makes one, in place of the built-in network.
        critic: Likewise, for a separate critic.
        memory: A Keras RNN cell.
        distribution: The `Distribution` class of `Box` actions.
        losses: Further loss terms.
        optimizer: A Keras optimiser, or its name.
        advantage: An advantage estimator.
        callbacks: `Callback`s, or functions of `(agent, statistics)`, for every `learn`.
    """

    #: The first values of the settings that have changed since the run began.
    _initial: dict[str, str]
    #: How far a cloning got before a signal stopped it.
    _cloning: dict[str, Any] | None
    _warm_up: WarmUp

    def __init__(
        self,
        env: EnvLike | None = None,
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
        if not isinstance(config := config or Config(), Config):
            raise UsageError(f"The second argument must be a tfppo.Config, not {config!r}.")
        parts = Parts(policy, critic, memory, distribution, losses, optimizer, advantage)
        request = Request(parts.before_preset(config), env, parts.settings, listed(callbacks))
        self._set_up(launch.from_python(request), parts)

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

        Pass again whatever had no importable name: `env`, a part or a callback. Without its
        environment, the agent can act and export. `changes` are settings, as on resuming.
        """
        parts = Parts(policy, critic, memory, distribution, losses, optimizer, advantage)
        asked = parts.before_preset(Config(**changes))
        request = Request(asked, env, parts.settings, listed(callbacks))
        return cls._from_launch(launch.from_file(path, request), parts)

    def learn(self, num_timesteps: float | None = None, *, callbacks: Callbacks = None) -> "PPO":
        """Adds that many steps, rounded up to whole updates; by default, up to the config's total.

        `callbacks` join the agent's own for this call. With a `log_path`, it ends with a checkpoint
        and an export.
        """
        self._prepare_to_learn(num_timesteps, callbacks)
        collector, counters, config = self.collector, self.counters, self.config
        steps = config.nsteps and config.nsteps * config.num_env
        hooks = self._standard.around(self._training.callbacks.active)
        with self._signals, self._running(hooks):
            while not (self.finishing or self._interrupted):
                if not counters.warm:
                    self._warm_up.run()
                    counters.warm = True
                remaining = counters.remaining(self.config.num_timesteps or 0)
                with self._saving_from_here():
                    collector.collect(steps, config.nepisodes, estimate=False)
                    counters.spend(collector.seconds)
                    for hook in hooks:
                        hook.on_rollout(self)
                with counters.timing("update"):
                    collector.estimate(overwrite=False)
                    results = {name: each.update(remaining) for name, each in self.learners.items()}
                if (limit := collector.pieces.limit) and limit != self.config.microbatch_size:
                    self._use(self.config.replace(microbatch_size=limit))
                with counters.timing("logging"):
                    statistics = self._count_update(results)
                    for hook in hooks:
                        hook.on_update(self, statistics)
        return self

    def imitate(
        self,
        demonstrations: DemonstrationsLike,
        epochs: int | None = None,
        *,
        policy: str | None = None,
    ) -> dict[str, float]:
        """Clones a behaviour, and returns the fit on held-out episodes. `learn` goes on from there.

        `demonstrations` are an .npz file, a Minari dataset or its id, or a dict of arrays. With
        several policies, `policy` names the one that imitates.
        """
        learners, cluster, report = self.learners, self.cluster, None
        if policy not in learners and (policy or len(learners) > 1):
            raise UsageError(f"Say who imitates: `policy` takes {', '.join(learners)}.")
        learner = learners[policy or next(iter(learners))]
        epochs = self.config.imitation_epochs if epochs is None else epochs
        epochs = read_setting("imitation_epochs", epochs)
        # From a callback, it runs to its end, and `learn` answers any signal.
        signals, alone = self._signals, not self._signals.is_entered
        with signals if alone else contextlib.nullcontext():
            with cluster.together():
                if cluster.rank == 0:
                    cloning = Cloning.of(learner, demonstrations, self.config)
                    report = cloning.run(
                        epochs, lambda: alone and signals.received > 0, self._cloning
                    )
                    self._cloning = cloning.state() if report is None else None
            self._standard.note_new_weights()
            if cluster.size > 1:
                agreement.follow_chief(cluster, {"": learner.policy}, must_agree=False)
            self._warm_up.note_weights()
            report = cluster.broadcast(report)
            if alone and (number := max(cluster.gather(signals.received))):
                signals.receive(number)
                self._interrupted, self.counters.goal = True, self.timesteps + 1
                with self._running(self._standard.keepers):
                    pass
        if report and cluster.rank == 0:
            print(describe(report), file=sys.stderr)
        return report or {}

    def stop(self) -> None:
        """From a callback: ends `learn` after the current update."""
        self.counters.stopping = True

    def configure(self, **changes: Any) -> None:
        """Changes rates, the clip range, coefficients or intervals, from the next update on."""
        changes = checks.live_changes(self.config, changes)
        if changes.get("save_path"):
            store.require_destination(Path(changes["save_path"]))
        before, total = self.config.as_text(), self.config.num_timesteps
        self._use(self.config.replace(**changes))
        if self.updates:
            self._initial = {k: before[k] for k in changes.keys() & REMEMBERED} | self._initial
        if (new_total := changes.get("num_timesteps")) is not None:
            self.counters.change_total(total, new_total)

    def act(
        self,
        observations: Any,
        state: Sequence[np.ndarray] | None = None,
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
        record: str | Path | None = None,
    ) -> Evaluation:
        """Plays whole episodes on new copies of the environment, or of `env`. Nothing is learned.

        With an `opponent` (`"random"`, `"pool"`, a function, an agent or the path of one), it plays
        from each seat. The default is the one trained against. `record` names an .npz file that
        gets the episodes, as demonstrations.
        """
        seed = self.config.seed if seed is None else seed
        config = self.config.replace(eval_episodes=episodes, seed=seed)
        rival: Player | None
        if isinstance(opponent, PPO):
            rival = TrainedPlayer.of(opponent.policies, opponent.config)
        else:
            parts = self._loaded.parts if self._loaded else snapshots.shared_state(self._training)
            rival = evaluation_opponent(opponent, self.policies, self.config, parts)
        with self._evaluation_envs(env, config) as envs:
            return evaluate(envs, self.player, config.eval_episodes, deterministic, rival, record)

    def export(self, path: str | Path) -> None:
        """Writes a SavedModel at `path`, which must not exist yet."""
        saved_model.export(self.policies, self.config, path)

    def save(self, path: str | Path) -> None:
        """Writes one file with all that `load` needs to go on exactly from here."""
        state, path = self.train_state(), Path(path).expanduser()
        if self.cluster.rank == 0:
            store.require_destination(path)
            store.write(path, state)

    def train_state(self) -> TrainState:
        """All that the next update depends on. In a cluster, every worker must call it."""
        if self._loaded is None and not self.counters.warm:
            self._warm_up.protect()
        policies = {k: weights.describe(x, self._as_built[k]) for k, x in self.policies.items()}
        settings, initial = self.config.as_text(), dict(self._initial)
        if self._loaded is not None:
            state = dataclasses.replace(
                self._loaded, settings=settings, initial_settings=initial, logs={}
            )
            return weights.updated(state, policies)
        own, shared = self._before_rollout or self._snapshot()
        return TrainState(
            settings=settings,
            initial_settings=initial,
            policies=policies,
            optimizers={name: each.state() for name, each in self.learners.items()},
            workers=self.cluster.gather(own),
            counters=self.counters.state(),
            parts=shared | ({"cloning": self._cloning} if self._cloning else {}),
        )

    def close(self) -> None:
        """Closes the environments, and ends their worker processes and any tracker's."""
        self._closing.close()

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
        self.configure(**{k: x for k, x in config.given.items() if x != getattr(self._config, k)})

    @property
    def initial_config(self) -> Config:
        """The settings that repeat the run: those from before `configure` changed any."""
        return self._config.replace(**self._initial, callbacks=self._training.callbacks.names)

    @property
    def timesteps(self) -> int:
        """Environment steps so far, over all workers."""
        return self.counters.timesteps

    @property
    def updates(self) -> int:
        """Updates so far."""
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
        """The copies of the environment, with `get_attr`, `set_attr` and `call`."""
        return self._training.envs

    @property
    def collector(self) -> Collector:
        """What plays the policies and fills their buffers."""
        return self._training.collector

    @property
    def learners(self) -> dict[str, Learner]:
        """By policy name."""
        return self._training.learners

    @property
    def policy(self) -> Policy:
        """The only one of `policies`."""
        return _only(self.policies, "policies")

    @property
    def learner(self) -> Learner:
        """The only one of `learners`."""
        return _only(self.learners, "learners")

    @property
    def buffer(self) -> Buffer:
        """The only one of `collector.buffers`."""
        return self.collector.buffer

    @functools.cached_property
    def player(self) -> TrainedPlayer:
        return TrainedPlayer.of(self.policies, self.config)

    @functools.cached_property
    def _acting(self) -> TrainedPlayer:
        """Apart from `player`, so that evaluations leave the random stream of `act` alone."""
        return TrainedPlayer.of(self.policies, self.config)

    @property
    def _training(self) -> Training:
        if self._built is None:
            raise UsageError(
                f"This agent has no environment. {self._launch.envs} To go on learning, "
                "load it with its environment: load(path, env). To score it: evaluate(env=...)."
            )
        return self._built

    # Setting up.

    @classmethod
    def _from_launch(cls, start: Launch, parts: Parts) -> "PPO":
        agent = cls.__new__(cls)
        agent._set_up(start, parts)
        return agent

    def _set_up(self, start: Launch, parts: Parts) -> None:
        self._launch, self.cluster, resumed = start, start.cluster, start.resumed
        self._closing = contextlib.ExitStack()
        if isinstance(start.envs, VecEnv):
            self._closing.callback(start.envs.close)
        self._signals, self._interrupted = Signals(self._interrupt), False
        initial = resumed.initial_settings if resumed else {}
        self._initial = {name: initial[name] for name in initial.keys() & REMEMBERED}
        for name in NORMALIZERS:
            if start.request.config.given.get(name) is False and getattr(start.config, name):
                self._initial[name] = "false"
        #: The checkpoint of an agent without environments, which keeps what it cannot rebuild.
        self._loaded = None if isinstance(start.envs, VecEnv) else resumed
        self._cloning = resumed.parts.get("cloning") if resumed else None
        self._before_rollout: tuple[WorkerState, dict[str, Any]] | None = None
        try:
            with self.cluster.together():
                self._build(start, parts)
            if self.cluster.size > 1:
                agreement.follow_chief(self.cluster, self.policies, must_agree=False)
            if self._loaded is None:
                self._warm_up = WarmUp(self.collector, self.learners)
                if self.config.demonstrations and not resumed:
                    self.imitate(self.config.demonstrations)
        except BaseException:
            self.close()
            raise

    def _build(self, start: Launch, parts: Parts) -> None:
        self.policies, self._config = build_policies(start, parts)
        specs = [policy.spec for policy in self.policies.values()]
        self.counters = Counters(self._config.info_keys, specs, self._config.num_env)
        self._built: Training | None = None
        if self._loaded is None:
            self._built = build_training(start, self.policies, self._config, parts)
            self._use(self._built.collector.config)
        self._as_built = {name: weights.trainable(each) for name, each in self.policies.items()}
        if start.resumed:
            self._resume(start.resumed, start.request)
        elif start.weights:
            self._start_from(start.weights)

    def _use(self, config: Config) -> None:
        """Hands changed settings to the parts that read them."""
        if self._loaded is None:
            if references := self._training.references:
                references.configure(config)
            elif config.kl_coef:
                raise UsageError("`kl_coef` can change, but this agent began without a reference.")
            self.envs.config = self.collector.config = config
            for learner in self.learners.values():
                learner.config = config
        self._config = config

    def _start_from(self, source: TrainState) -> None:
        config = self.config
        weights.load(self.policies, source, config.load_path)
        self.counters.warm = source.counters["warm"]
        if config.reset_log_std:
            for policy in self.policies.values():
                policy.set_log_std(config.initial_log_std)
        if self.cluster.rank == 0:
            lines = "".join(f"\n  {each}" for each in stored.differences(source.config, config))
            changes = f", with these differences:{lines}" if lines else "."
            print(f"Starting from the weights of {config.load_path}{changes}", file=sys.stderr)

    def _resume(self, state: TrainState, request: Request) -> None:
        weights.load(self.policies, state, "the checkpoint")
        self.counters.restore(state.counters)
        if (total := state.config.num_timesteps) != self.config.num_timesteps:
            self.counters.change_total(total, self.config.num_timesteps or 0)
        if self._loaded is None:
            snapshots.restore(self._training, state, self.cluster.rank, request)

    # Learning.

    @functools.cached_property
    def _standard(self) -> Standard:
        standard = Standard(self._launch, self._training.opponents, self._signals.receive)
        self._closing.callback(standard.close)
        self._launch = dataclasses.replace(self._launch, resumed=None, weights=None)
        return standard

    def _snapshot(self) -> tuple[WorkerState, dict[str, Any]]:
        return snapshots.worker_state(self._training), snapshots.shared_state(self._training)

    @contextlib.contextmanager
    def _saving_from_here(self) -> Iterator[None]:
        """A state that is saved in `on_rollout` is that from before the rollout, and repeats it."""
        if any(
            type(x).on_rollout is not Callback.on_rollout for x in self._training.callbacks.active
        ):
            self._before_rollout = self._snapshot()
        try:
            yield
        finally:
            self._before_rollout = None

    def _prepare_to_learn(self, num_timesteps: float | None, callbacks: Callbacks) -> None:
        config, counters = self.collector.config, self.counters
        if num_timesteps is None and config.num_timesteps is None:
            raise UsageError("Say how long to learn: learn(100_000), or Config(num_timesteps=...).")
        self._training.callbacks.begin(listed(callbacks))
        if self.cluster.broadcast(self._cloning is not None):
            if not config.demonstrations:
                raise UsageError("This agent was stopped while it was cloning. Call imitate again.")
            self.imitate(config.demonstrations)
        steps = None if num_timesteps is None else _whole_steps(num_timesteps)
        counters.stopping = steps is None and counters.has_reached(config.stop_at_return)
        per_update = (config.nsteps or 0) * config.num_env * self.cluster.size
        total = counters.aim(steps, config.num_timesteps, per_update or 1)
        if not self.finishing:
            self._training.callbacks.require_all()
        self._use(config.replace(num_timesteps=total))
        self._interrupted = self.collector.interrupt = False

    @contextlib.contextmanager
    def _running(self, hooks: Sequence[Callback]) -> Iterator[None]:
        """Holds the run directory, and calls the hooks of the start and the end."""
        cluster = self.cluster
        with cluster.sharing_failures(), contextlib.ExitStack() as exits:
            with cluster.together():
                exits.enter_context(self._standard.claimed())
            for hook in hooks:
                exits.callback(hook.on_exit, self)
                hook.on_start(self)
            self.counters.start_clock()
            try:
                yield
            except BaseException as error:
                # A scheduler's SIGTERM may have ended the environments' processes too.
                if not (self._interrupted and isinstance(error, Interrupted | EnvError)):
                    # A collection that fails leaves the agent as it was, which is worth keeping.
                    if self.updates and self.collector.cut_short and cluster.size == 1:
                        for hook in hooks:
                            hook.on_interrupt(self)
                    if isinstance(error, tf.errors.ResourceExhaustedError):
                        raise out_of_memory(error, "Lower `microbatch_size`, and resume.") from None
                    raise
            finally:
                self.collector.interrupt = False
            for hook in hooks:
                try:
                    (hook.on_end if self.finishing else hook.on_interrupt)(self)
                except Exception:
                    # A mistake in the user's last hook must not cost what was learned.
                    if hook in self._training.callbacks.active and cluster.size == 1:
                        for keeper in self._standard.keepers:
                            keeper.on_interrupt(self)
                    raise
            cluster.gather(None)  # Nobody leaves before the chief has written everything.

    def _count_update(self, results: Mapping[str, Mapping[str, float]]) -> Statistics:
        """Pools the workers' episodes and signals, and returns the update's statistics."""
        collector, cluster = self.collector, self.cluster
        compares = cluster.size > 1 and self.updates % _CHECK_INTERVAL == 0
        checksum = agreement.checksum(self.policies) if compares else None
        own = Counters.report(collector.timesteps, collector.episodes)
        own["statistics"] = self.envs.statistics()
        own["restarts"] = len(self.envs.failures.replaced)
        gathered = cluster.gather((own, self._signals.received, checksum))
        reports, signals, checksums = zip(*gathered, strict=True)
        if len(set(checksums)) > 1:
            agreement.follow_chief(cluster, self.policies, must_agree=True)
        if max(signals):
            self._signals.receive(max(signals))
            self._interrupted = True
        statistics = self.counters.record(reports, results)
        if (restarts := sum(x["restarts"] for x in reports)) or self.config.env_restarts:
            statistics["misc/env_restarts"] = restarts
        return statistics

    def _interrupt(self) -> None:
        """A worker alone drops its rollout. A cluster finishes the update, to stop as one."""
        if self.cluster.size == 1:
            self._interrupted = self.collector.interrupt = True

    def _evaluation_envs(
        self, env: EnvLike | None, config: Config
    ) -> contextlib.AbstractContextManager[VecEnv]:
        """Copies of `env`, or else of the environment trained on."""
        if isinstance(env, VectorEnv):  # The caller's own, and the caller's to close.
            return contextlib.nullcontext(open_for_evaluation(env, copies.for_evaluation(config)))
        own = self._built and self.envs.recipe and self.envs.recipe.instance
        if env is not None and env is not own:
            recipe = EnvRecipe.find(env, config.select(RecipeSettings))
            return copies.separate_envs(recipe, config, config.eval_episodes)
        envs = self.envs
        if envs.recipe is None or not self._allows_another_copy:
            return copies.borrowed_envs(envs, self.collector, config)
        attributes = envs.attributes.for_evaluation
        return copies.separate_envs(envs.recipe, config, config.eval_episodes, attributes)

    @functools.cached_property
    def _allows_another_copy(self) -> bool:
        return copies.allows_another_copy(self.envs)


def _whole_steps(num_timesteps: object) -> int:
    try:
        return math.ceil(values.number(0)(num_timesteps))
    except ValueError as error:
        raise UsageError(f"`num_timesteps={num_timesteps!r}` cannot be used: {error}.") from None


def _only(parts: Mapping[str, Part], plural: str) -> Part:
    if len(parts) > 1:
        names = ", ".join(parts)
        raise UsageError(f"This agent has several policies, {names}: use agent.{plural}.")
    return next(iter(parts.values()))
