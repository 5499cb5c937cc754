"""PPO: joins environments, policies, the collector and the learners."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from tfppo.aliases import Info, SettingValue, SpaceValue
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config
from tfppo.distributions import Distribution
from tfppo.envs.recipe import EnvLike
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.evaluation import inference
from tfppo.evaluation.episodes import Evaluation, evaluate
from tfppo.evaluation.players import Contestant, Trained
from tfppo.export import saved_model
from tfppo.imitation.sources import DemonstrationsLike
from tfppo.logs.counters import Statistics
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
from tfppo.training.callbacks import Callbacks, listed
from tfppo.training.goal import set_goal
from tfppo.training.launch import Launch
from tfppo.training.loading import OpponentLike
from tfppo.training.parts import Parts, joined
from tfppo.training.run import Run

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
            self._run = run = Run(env, parts, config)
        except BaseException:
            env.close()
            raise
        self.policies, self.counters, self.cluster = run.policies, run.counters, run.cluster

    def learn(self, num_timesteps: float | None = None, *, callbacks: Callbacks = None) -> "PPO":
        """Adds that many steps, rounded up to whole updates; by default, up to the config's total.

        `callbacks` join the agent's own for this call. With a `log_path`, it ends with a checkpoint
        and an export.
        """
        collector, counters, config = self.collector, self.counters, self.config
        self._run.set_config(
            config.replace(num_timesteps=set_goal(counters, config, num_timesteps))
        )
        steps = config.nsteps and config.nsteps * config.num_env
        with self._run.session(self, self.evaluate, callbacks).running() as session:
            while session.continues():
                if not counters.warm:
                    self._run.trainer.warm_up.run()
                    counters.warm = True
                remaining = counters.remaining(self.config.num_timesteps or 0)
                collector.collect(steps, config.nepisodes, estimate=False)
                session.after_rollout()
                with counters.timing("update"):
                    collector.estimate(overwrite=False)
                    results = {name: each.update(remaining) for name, each in self.learners.items()}
                session.after_update(results)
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
        config = self.config if epochs is None else self.config.replace(imitation_epochs=epochs)
        return self._run.trainer.imitate(demonstrations, policy, config.imitation_epochs)

    def stop(self) -> None:
        """From a callback: ends `learn` after the current update."""
        self.counters.stopping = True

    def configure(self, **changes: SettingValue) -> None:
        """Changes rates, the clip range, coefficients or intervals, from the next update on."""
        self._run.configure(changes)

    def act(
        self,
        observations: SpaceValue,
        state: Sequence[np.ndarray] | None = None,
        action_mask: SpaceValue = None,
        deterministic: bool = True,
        *,
        agent: str | None = None,
        info: Info | None = None,
    ) -> tuple[SpaceValue, tuple[np.ndarray, ...] | None]:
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
        rival: Contestant | None = None
        opponent = config.yardstick if opponent is None else opponent
        if isinstance(opponent, PPO):
            rival = Trained.of(opponent.policies, opponent.config)
        elif opponent is not None:
            rival = self._run.opponent(opponent)
        with self._run.evaluation_envs(env, config) as envs:
            return evaluate(
                envs, self.contestant, config.eval_episodes, deterministic, rival, record
            )

    def export(self, path: str | Path) -> None:
        """Writes a SavedModel at `path`, which must not exist yet."""
        saved_model.export(self.policies, self.config, path)

    def save(self, path: str | Path) -> None:
        """Writes one file with all that `load` needs to go on exactly from here."""
        self._run.save(path)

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
        **changes: SettingValue,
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
        return self._run.state()

    def close(self) -> None:
        """Closes the environments and ends their worker processes."""
        self._run.close()

    def __enter__(self) -> "PPO":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def config(self) -> Config:
        """The resolved settings. Assigning others is a call of `configure`."""
        return self._run.config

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
        return self._run.trainer.envs

    @property
    def collector(self) -> Collector:
        return self._run.trainer.collector

    @property
    def learners(self) -> dict[str, Learner]:
        return self._run.trainer.learners

    @property
    def policy(self) -> Policy:
        return _only(self.policies, "policies")

    @property
    def learner(self) -> Learner:
        return _only(self.learners, "learners")

    @property
    def buffer(self) -> Buffer:
        return self.collector.buffer

    @property
    def contestant(self) -> Trained:
        """The policies as they play in evaluations."""
        return self._run.contestant

    @functools.cached_property
    def _acting(self) -> Trained:
        """Apart from `contestant`, so that evaluations leave the random stream of `act` alone."""
        return Trained.of(self.policies, self.config)


def _with_callbacks(config: Config, callbacks: Callbacks) -> Config:
    if callbacks is None:
        return config
    return config.replace(callbacks=joined(config.callbacks, listed(callbacks)))


def _only(parts: Mapping[str, Part], plural: str) -> Part:
    if len(parts) > 1:
        names = ", ".join(parts)
        raise UsageError(f"This agent has several policies, {names}: use agent.{plural}.")
    return next(iter(parts.values()))
