"""Plays policies in a `VecEnv`, and leaves a rollout in each policy's buffer."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.backend import variables
from tfppo.backend.programs import Execution
from tfppo.config import Config
from tfppo.envs.episodes import Episode
from tfppo.envs.items import Rooms
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import EnvError, UsageError
from tfppo.networks.policy import Policy
from tfppo.rollout import Rollout
from tfppo.rollouts.actor import Player, PolicyActor
from tfppo.rollouts.batches import BatchSettings, ceil_div
from tfppo.rollouts.buffer import Buffer
from tfppo.rollouts.estimator import Estimator, bind_estimator, stream_estimator
from tfppo.rollouts.layout import decision_layout, make_buffers
from tfppo.rollouts.pieces import Pieces
from tfppo.rollouts.rewards import RewardScaler
from tfppo.rollouts.value_pass import ValuePass
from tfppo.rollouts.writer import RolloutWriter

#: Steps of room per episode at the start, where no time limit or only a long one is known.
_EPISODE_ROOM = 1024


class Interrupted(Exception):
    """Collection stopped because `Collector.interrupt` was set."""


class Collector:
    """Plays a policy in `envs`, and stores each rollout in a `Buffer` with its advantages.

    `policy` is one `Policy`, or a dict with one for each name in `envs.specs`. `advantage` replaces
    the estimator that the settings name.
    """

    def __init__(
        self,
        envs: VecEnv,
        policy: Policy | Mapping[str, Policy],
        config: Config | None = None,
        *,
        advantage: Estimator | None = None,
        rank: int = 0,
    ) -> None:
        self.envs = envs
        self.config = config = config or envs.config
        if config.opponent and isinstance(envs, VecEnv):
            raise UsageError(
                "Only tfppo.PPO seats an opponent. Use its collector, or drop `opponent`."
            )
        policies = dict.fromkeys(envs.specs, policy) if isinstance(policy, Policy) else policy
        execution, capacity = config.select(Execution), first_capacity(envs, config)
        #: By policy name: who acts, what stores the steps, and what completes the rows.
        self.players: dict[str, Player] = {}
        self.writers: dict[str, RolloutWriter] = {}
        self.value_passes: dict[str, ValuePass] = {}
        self.pieces = Pieces(rooms=self._rooms())
        self._actors: dict[str, PolicyActor] = {}
        self._scalers: dict[str, RewardScaler] = {}
        estimators = bind_estimator(advantage, config), stream_estimator(config)
        for name, step in envs.time_steps.items():
            model, seeds = policies[name], config.seeds(f"actions of {name}", rank)
            if reason := step.spec.difference(model.spec):
                raise UsageError(f"The policy does not fit {name}: {reason}.")
            buffers = make_buffers(
                model, capacity, step.lanes, execution.buffer_device, copies=envs.num_env
            )
            actor = PolicyActor(model, execution, seeds, step.lanes, self._most_rows)
            self.players[name], self._actors[name] = Player(actor, step), actor
            self.writers[name] = RolloutWriter(step, decision_layout(model), *buffers, config)
            self.value_passes[name] = ValuePass(
                model, *buffers, *estimators, config.select(BatchSettings), execution, self.pieces
            )
            self._scalers[name] = RewardScaler(model, buffers[0], config)
            self.value_passes[name].scaler = self._scalers[name]
        #: Called after each collection, to write further keys, and the loss terms that read those.
        self.annotators: list[Callable[[], None]] = []
        self.loss_terms: dict[str, list[Callable[..., Mapping[str, tf.Tensor]]]]
        self.loss_terms = {name: [] for name in self.writers}
        #: The environment steps and the finished episodes of the latest collection.
        self.timesteps = 0
        self.episodes: list[Episode] = []
        #: Set this, from a signal handler for instance, to abandon a collection at its next step.
        self.interrupt = False
        #: How the latest collection's seconds divide between `environment` and `acting`.
        self.seconds: dict[str, float] = {}
        self._fresh, self._env_seconds = True, 0.0
        #: The copies whose latest decisions have not been used up, if there are any.
        self._waiting: np.ndarray | None = None
        self._pairs = list(zip(self.players.values(), self.writers.values(), strict=True))
        #: The `state` from before the latest collection.
        self._before: dict[str, Any] = {}
        #: Whether that collection is under way, or failed. `state` is then that from before it.
        self.cut_short = False

    @property
    def buffer(self) -> Buffer:
        """The buffer of the only policy."""
        if len(self.buffers) > 1:
            raise UsageError(f"There are several policies, {', '.join(self.buffers)}: use buffers.")
        return next(iter(self.buffers.values()))

    @property
    def buffers(self) -> dict[str, Buffer]:
        return {name: writer.buffer for name, writer in self.writers.items()}

    def collect(
        self,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        *,
        estimate: bool = True,
    ) -> Rollout | dict[str, Rollout]:
        """Replaces the buffer's rows with new experience, and returns a `Rollout` that shows them.

        `num_timesteps` counts steps over all copies, rounded up to a step of each, and episodes
        carry over between calls. `num_episodes` gives each copy its share of whole episodes. With
        several policies, the result is a dict by name.

        With `estimate=False`, rewards and values stay in the environment's units, to be read and
        written, until `estimate` or a learner scales them.
        """
        if (num_timesteps is None) == (num_episodes is None):
            raise UsageError("Give exactly one of num_timesteps and num_episodes.")
        if (num_timesteps or num_episodes or 0) < 1:
            raise UsageError("num_timesteps or num_episodes must be at least 1.")
        if self.cut_short:
            self.restore(self._before)
        for value_pass in self.value_passes.values():
            value_pass.scale_rewards()  # The discounted returns run on through every rollout.
        self._before, self.cut_short = self.state(), True
        self._env_seconds, start = 0.0, perf_counter()
        try:
            self._gather(int(num_timesteps or 0), int(num_episodes or 0))
        except EnvError:
            if not self.interrupt:
                self._before["envs"] = self.envs.past_failure(self._before["envs"])
            raise
        self.cut_short = False
        for scaler in self._scalers.values():
            scaler.begin()
        for annotate in self.annotators:
            annotate()
        self.seconds = {
            "environment": self._env_seconds,
            "acting": perf_counter() - start - self._env_seconds,
        }
        if estimate:
            self.estimate()
        rollouts = {name: buffer.rollout() for name, buffer in self.buffers.items()}
        return rollouts if len(rollouts) > 1 else rollouts.popitem()[1]

    def estimate(self, *, overwrite: bool = True) -> None:
        """Writes advantages and value targets for what the buffers hold now.

        Without `overwrite`, either one stays if the user has written it since the collection.
        """
        for value_pass in self.value_passes.values():
            value_pass.estimate(overwrite)

    def warm_up(self, num_timesteps: int) -> None:
        """Collects rows for the normalisers to start from. Their episodes are then dropped."""
        annotators, self.annotators = self.annotators, []
        try:
            self.collect(num_timesteps, estimate=False)
        finally:
            self.annotators = annotators
        self.restart()

    def unseen_info_keys(self) -> tuple[set[str], set[str]]:
        """The entries of `info` that settings name and that have not come, and those that have."""
        return self.envs.unseen_info_keys()

    def restart(self) -> None:
        """Makes the next collection begin with new episodes."""
        self._fresh, self.cut_short = True, False

    def _gather(self, num_timesteps: int, num_episodes: int) -> None:
        envs, self.timesteps, self.episodes = self.envs, 0, []
        if self._fresh or (num_episodes and (envs.lengths.any() or not envs.vectorizer.replayable)):
            envs.reset()
            for writer in self.writers.values():
                writer.carried = {}
        self._fresh, self._waiting = False, None
        for player, writer in self._pairs:
            writer.buffer.reserve(ceil_div(num_timesteps, envs.num_env))
            player.actor.refresh()
            writer.begin()

        with envs.playing():
            if num_timesteps:
                while (missing := num_timesteps - self.timesteps) > 0:  # Resets may take steps.
                    self.episodes += envs.play_steps(ceil_div(missing, envs.num_env), self._step)
            else:
                limit = self.config.episode_limit
                self.episodes = envs.play_episodes(num_episodes, self._step, limit)
                self._fresh = not envs.vectorizer.replayable  # Its copies ran on as they "waited".

        self.pieces.follow(self._rooms())
        for name, writer in self.writers.items():
            writer.finish()
            carried = np.isin(range(writer.buffer.lanes), writer.carried.get("lanes", ()))
            self.value_passes[name].complete(carried)
            writer.carry()

    def _step(self, running: np.ndarray | None) -> list[Episode]:
        """Decides for every lane, and keeps the decisions of the copies whose steps come back.

        Any other copy then shows the same inputs, with the same memory and noise. So it gets the
        same decision again, and the rollout does not depend on anyone's pace.
        """
        if self.interrupt:
            raise Interrupted
        envs = self.envs
        if running is not None or self._waiting is not None:
            self._hold_noise(running)
        for player, writer in self._pairs:
            writer.note_decision(*player.play())
        asked, start = envs.count(running), perf_counter()
        episodes = envs.step(running, wait=False)
        self._env_seconds += perf_counter() - start
        stepped, cut = envs.stepped, envs.cut
        self.timesteps += asked if stepped is running else envs.count(stepped)
        self._waiting = None if stepped is None else ~stepped if cut is None else ~(stepped | cut)
        for player, writer in self._pairs:
            if cut is not None:
                writer.note_cut(cut)
            player.keep_only(stepped)
            writer.note_outcome(stepped)
        return episodes

    def _rooms(self) -> list[Rooms]:
        return [step.rooms for step in self.envs.time_steps.values()]

    def _most_rows(self) -> int | None:
        self.pieces.follow(self._rooms())
        return self.pieces.of(self.config.select(BatchSettings)).microbatch_size

    def _hold_noise(self, running: np.ndarray | None) -> None:
        copies = np.zeros((2, self.envs.num_env), bool)
        copies[0] = False if self._waiting is None else self._waiting
        copies[1] = True if running is None else running
        for name, actor in self._actors.items():
            lanes = self.players[name].time_step.lanes
            actor.noise.hold(*copies.repeat(lanes // self.envs.num_env, axis=1))

    def state(self) -> dict[str, Any]:
        """All that the next collection depends on, apart from the policies."""
        if self.cut_short:
            return self._before
        self._fresh |= self.envs.disturbed
        policies = {
            name: {
                "rng": self.players[name].actor.rng.bit_generator.state,
                "memory": self.players[name].state,
                "carried": writer.carried,
                "lanes": list(map(variables.read, self._lane_variables(name))),
                "capacities": [store.capacity for store in writer.stores],
            }
            for name, writer in self.writers.items()
        }
        return {"envs": self.envs.state(), "fresh": self._fresh, "policies": policies}

    def restore(self, state: dict[str, Any]) -> bool:
        """Returns to `state`. False if the episodes could not be restored, and new ones began."""
        restored = self.envs.restore(state["envs"], replay=not state["fresh"])
        self._fresh, self.cut_short, self.pieces.rooms = not restored, False, self._rooms()
        for name, writer in self.writers.items():
            saved, player = state["policies"][name], self.players[name]
            player.actor.rng.bit_generator.state = saved["rng"]
            player.state, writer.carried = saved["memory"], saved["carried"]
            for variable, value in zip(self._lane_variables(name), saved["lanes"], strict=True):
                variable.assign(value)
            for store, capacity in zip(writer.stores, saved["capacities"], strict=False):
                store.reserve(capacity)
        return restored or state["fresh"]

    def _lane_variables(self, name: str) -> list[tf.Variable]:
        return [self._scalers[name].running_return, *self.value_passes[name].memory]


def first_capacity(envs: VecEnv, config: Config) -> int:
    """The steps that a buffer has room for at the start."""
    if config.nsteps:
        return config.nsteps
    limit = min(envs.time_limit or _EPISODE_ROOM // 4, _EPISODE_ROOM)
    return ceil_div(config.nepisodes or 1, envs.num_env) * limit
