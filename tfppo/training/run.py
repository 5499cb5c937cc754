"""What an agent is made of: built from a `Launch`, and saved as a `TrainState`."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

from gymnasium.vector import VectorEnv

from tfppo.checkpoint import store, weights
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config, presets
from tfppo.config.settings import REMEMBERED
from tfppo.distributed import agreement
from tfppo.envs.make import open_for_evaluation
from tfppo.envs.recipe import EnvLike, EnvRecipe, RecipeSettings
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.evaluation import copies
from tfppo.evaluation.players import Contestant, Trained
from tfppo.logs.counters import Counters
from tfppo.networks.unused import warn_of_unused
from tfppo.training import launch, threads
from tfppo.training.callbacks import Agent, Callback, Callbacks, UserCallbacks, listed
from tfppo.training.health import HealthCheck
from tfppo.training.live import live_changes
from tfppo.training.loading import OpponentLike, load_opponent, load_pool
from tfppo.training.parts import Parts
from tfppo.training.periodic import Evaluate, PeriodicEvaluation, PeriodicVideo
from tfppo.training.progress import PrintTable, ProgressBar
from tfppo.training.recorder import Recorder, SaveAtEnd
from tfppo.training.session import Session
from tfppo.training.trainer import Trainer
from tfppo.training.workers_advice import WorkersAdvice


class Run:
    """Policies, settings and counters and, where there are environments, all that trains them.

    `user` has the settings as they were given, before any preset.
    """

    def __init__(self, start: launch.Launch, parts: Parts, user: Config) -> None:
        self.cluster, self._start = start.cluster, start
        self.config = parts.after_preset(start.config, user)
        initial = start.resumed.initial_settings if start.resumed else {}
        self._initial_settings = {name: initial[name] for name in initial if name in REMEMBERED}
        self._trainer: Trainer | None = None
        self._recorder: Recorder | None = None
        count = threads.start_tensorflow(self.config, start.specs, parts, start.chose_threads)
        self.config = self.config.replace(threads=count)
        with self.cluster.together():
            self._build(parts)
        if not start.resumed and self.cluster.rank == 0:
            warn_of_unused(self.policies.values(), user, presets.load(str(self.config.preset)))
        if self.cluster.size > 1:
            agreement.follow_chief(self.cluster, self.policies, must_agree=False)
        if self._trainer:
            self._trainer.warm_up.note_weights()
            if self.config.demonstrations and not start.resumed:
                self._trainer.imitate(
                    self.config.demonstrations, None, self.config.imitation_epochs
                )
        if start.directory and self._trainer:
            shown = self._trainer.collector, self.policies, self.counters, self.cluster
            continued = start.resumed if start.continues else None
            self._recorder = Recorder(start.directory, *shown, self.state, continued)
            self._recorder.initial_settings = self._initial_settings
        if self._trainer:  # Only an agent without environments needs the checkpoint again.
            self._start = dataclasses.replace(start, resumed=None, weights=None)

    @property
    def trainer(self) -> Trainer:
        if self._trainer is None:
            raise UsageError(
                f"This agent has no environment. {self._start.envs} To go on learning, load the "
                "agent with its environment: load(path, env). To score it: evaluate(env=...)."
            )
        return self._trainer

    @functools.cached_property
    def contestant(self) -> Trained:
        return Trained.of(self.policies, self.config)

    def state(self) -> TrainState:
        if self._trainer and not self.counters.warm:
            self._trainer.warm_up.protect()
        policies = {k: weights.describe(x, self._as_built[k]) for k, x in self.policies.items()}
        settings, initial = self.config.as_text(), dict(self._initial_settings)
        if loaded := self._start.resumed if self._trainer is None else None:
            now = dataclasses.replace(loaded, settings=settings, initial_settings=initial, logs={})
            return weights.updated(now, policies)
        own = self.trainer.worker_state() | {"callbacks": self._callbacks.state()}
        return TrainState(
            settings=settings,
            initial_settings=initial,
            policies=policies,
            optimizers={name: each.state() for name, each in self.trainer.learners.items()},
            workers=self.cluster.gather(own),
            counters=self.counters.state(),
            parts=self.trainer.shared_state(),
        )

    def save(self, path: str | Path) -> None:
        state, path = self.state(), Path(path).expanduser()
        if self.cluster.rank == 0:
            store.require_destination(path)
            store.write(path, state)

    def configure(self, asked: Mapping[str, object]) -> None:
        """Refuses what cannot change, and remembers the first value of what shapes the result."""
        changes = live_changes(self.config, asked)
        if changes.get("save_path"):
            store.require_destination(Path(str(changes["save_path"])))
        if self.counters.updates:
            before = self.config.as_text()
            for name in (name for name in changes if name in REMEMBERED):
                self._initial_settings.setdefault(name, before[name])
        if "num_timesteps" in changes:
            self._stretch_schedules()
        self.set_config(self.config.replace(**changes))

    def set_config(self, config: Config) -> None:
        if self._trainer is not None:
            self._trainer.configure(config)
        self.config = config

    def session(self, agent: Agent, evaluate: Evaluate, callbacks: Callbacks) -> Session:
        """One call of `learn`, with the user's callbacks and our own."""
        counters, envs = self.counters, self.trainer.envs
        self._callbacks.begin(listed(callbacks))
        ours: list[Callback] = [PeriodicEvaluation(envs, counters, evaluate)]
        ours += filter(None, [self.trainer.opposition])
        observers: list[Callback] = []
        if self.cluster.rank == 0:
            video = PeriodicVideo(envs, counters, self.contestant, self.cluster.size)
            observers += [video, self._health]
            observers += [PrintTable(counters)] * ("stdout" in self.config.log_format)
            observers += [ProgressBar(counters)] * self.config.progress
        if self.cluster.size > 1:
            observers.append(self._advice)
        observers.append(SaveAtEnd(envs, self.cluster, self.save))
        shown = self.trainer.collector, self.policies, counters, self.cluster
        return Session(agent, *shown, ours, self._callbacks.active, observers, self._recorder)

    def opponent(self, opponent: OpponentLike) -> Contestant:
        """`pool` means this run's own past versions."""
        if opponent == "pool":
            loaded = self._start.resumed
            parts = loaded.parts if loaded else self.trainer.shared_state()
            return load_pool(self.policies, self.config, parts)
        return load_opponent(opponent, Config(safe_mode=self.config.safe_mode))

    def evaluation_envs(
        self, env: EnvLike | None, config: Config
    ) -> contextlib.AbstractContextManager[VecEnv]:
        """Copies of `env`, or else of the environment trained on."""
        if isinstance(env, VectorEnv):  # The caller's own, and the caller's to close.
            return contextlib.nullcontext(open_for_evaluation(env, copies.for_evaluation(config)))
        if env is not None:
            recipe = EnvRecipe.find(env, config.select(RecipeSettings))
            return copies.separate_envs(recipe, config, config.eval_episodes)
        envs = self.trainer.envs
        if envs.recipe is None or not self._allows_another_copy:
            return copies.borrowed_envs(envs, self.trainer.collector, config)
        attributes = envs.attributes.for_evaluation
        return copies.separate_envs(envs.recipe, config, config.eval_episodes, attributes)

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()
        self._start.close()

    @functools.cached_property
    def _health(self) -> HealthCheck:
        return HealthCheck(self.trainer.envs, self.trainer.collector.buffers, self.counters)

    @functools.cached_property
    def _advice(self) -> WorkersAdvice:
        gradient = max(each.count_params() for each in self.policies.values())
        is_small = threads.are_small(self.policies, self.config)
        return WorkersAdvice(self.cluster, gradient, is_small, self.config)

    @functools.cached_property
    def _allows_another_copy(self) -> bool:
        return copies.allows_another_copy(self.trainer.envs)

    def _build(self, parts: Parts) -> None:
        start, config = self._start, self.config
        envs = start.envs if isinstance(start.envs, VecEnv) else None
        source = start.resumed or start.weights
        origin = "the checkpoint" if start.resumed else config.load_path
        specs = weights.as_trained(start.specs, source, origin) if source else start.specs
        self.policies = parts.policies(specs, config)
        precision = next(iter(self.policies.values())).config.precision
        self.config = config = config.replace(precision=precision)
        agents = (agent for spec in specs.values() for agent in spec.agents)
        self.counters = Counters(config.info_keys, agents, config.num_env)
        if envs:
            self._callbacks = UserCallbacks(config.callbacks)
            config = config.replace(callbacks=self._callbacks.importable)
            saved = start.resumed.parts if start.resumed else {}
            self._trainer = Trainer(envs, self.policies, config, parts, self.cluster, saved)
            self.config = self._trainer.collector.config
        self._as_built = {name: weights.trainable(each) for name, each in self.policies.items()}
        if source:
            weights.load(self.policies, source, origin)
            self.counters.warm = source.counters["warm"]
            (self._resume if start.resumed else self._start_from)(source)

    def _resume(self, state: TrainState) -> None:
        self.counters.restore(state.counters)
        if state.config.num_timesteps != self.config.num_timesteps:
            self._stretch_schedules()
        if self._trainer is not None:
            for name, policy in self.policies.items():
                weights.restore_trainable(policy, weights.entry_of(state, name))
            self._trainer.restore(state)
            own = state.workers[self.cluster.rank % len(state.workers)]
            self._callbacks.restore(own["callbacks"])

    def _start_from(self, source: TrainState) -> None:
        if self.config.reset_log_std:
            for policy in self.policies.values():
                policy.set_log_std(self.config.initial_log_std)
        if self.cluster.rank == 0:
            launch.announce_differences(self.config, source)

    def _stretch_schedules(self) -> None:
        """From the run's first step to its new total."""
        self.counters.schedule_start, self.counters.open_ended = 0, False
