"""Collection from a `CompiledEnv` as one compiled program. The rows never leave the device."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfppo.backend.programs import Execution, Program
from tfppo.config import Config
from tfppo.envs.adapters.kinds import bare_tensor
from tfppo.envs.checks import value_range
from tfppo.envs.spaces import MASK, LeafSpace
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import EnvError, UsageError
from tfppo.maths.loops import merge_axes
from tfppo.networks.policy import Policy
from tfppo.rollout import DURATION, STREAMS
from tfppo.rollouts.actor import traced_parts
from tfppo.rollouts.batches import ceil_div
from tfppo.rollouts.collector import Collector, Interrupted
from tfppo.rollouts.estimator import Estimator
from tfppo.rollouts.tensor_info import InfoReader
from tfppo.rollouts.tensor_loop import TensorLoop, Tensors
from tfppo.tensor.env import CompiledEnv


def make_collector(
    envs: VecEnv,
    policies: Mapping[str, Policy],
    config: Config,
    advantage: Estimator | None,
    rank: int,
) -> Collector:
    """The compiled kind, if the environment is in tensors and nothing needs a stop on the host."""
    adapters = getattr(envs.vectorizer, "adapters", None)
    on_host = config.eager or config.nepisodes or config.wrappers or config.frame_stack > 1
    on_host = on_host or config.episodic_life
    env = bare_tensor(adapters[0].env) if adapters and not on_host else None
    if env is not None and not (envs.spec.critic_leaves or envs.spec.sets):
        return TensorCollector(env, envs, policies, config, advantage=advantage, rank=rank)
    return Collector(envs, policies, config, advantage=advantage, rank=rank)


class TensorCollector(Collector):
    """Leaves the same rows in the same buffer. Whole episodes are collected the usual way."""

    def __init__(self, env: CompiledEnv, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.envs.confirm_specs()
        ((self._name, self._value_pass),) = self.value_passes.items()
        policy, execution = self._value_pass.policy, self.config.select(Execution)
        reader = InfoReader(self.config, policy.spec)
        self._loop = TensorLoop(env, policy, self.envs.num_env, reader)
        self._carry: Tensors = {}
        #: What each column of the compiled loop's faults means.
        self._problems: list[str] = []
        self._start = Program(self._loop.start, version=self._version, parts=lambda: [env])
        self._draw = Program(self._loop.draw, version=self._version, parts=lambda: [env])
        self._play = Program(
            self._play_and_store,
            xla=lambda: execution.uses_xla(lambda: policy.suits_xla),
            version=self._version,
            parts=lambda: [env, *traced_parts(policy)],
        )

    def unseen_info_keys(self) -> tuple[set[str], set[str]]:
        return set(), set()  # The trace has refused any.

    def _version(self) -> Hashable:
        """A trace holds the values that the environment's attributes had."""
        attributes = self.envs.attributes
        values = {
            name: [np.asarray(x).tobytes() if isinstance(x, np.ndarray) else repr(x) for x in each]
            for name, each in attributes.latest.items()
        }
        for name in (name for name, each in values.items() if len(set(each)) > 1):
            raise UsageError(
                f"A tensor environment's copies share {name}. Give set_attr one value."
            )
        shared = tuple((name, each[0]) for name, each in sorted(values.items()))
        return self._value_pass.version(), shared, attributes.unrecorded

    def _gather(self, num_timesteps: int, num_episodes: int) -> None:
        if num_episodes:
            self._fresh = True
            super()._gather(0, num_episodes)
            self._carry = {}
            return
        if self.interrupt:
            raise Interrupted
        lanes, bootstraps = self.envs.num_env, self._value_pass.bootstraps
        steps = ceil_div(num_timesteps, lanes)
        self.buffer.reserve(steps)
        bootstraps.reserve(min(steps, steps // self._loop.time_limit + 2) * lanes)
        if self._fresh or not self._carry:
            self._carry, self._fresh = self._start(self._seed()), False

        self._carry, report = self._play(self._carry, self._draw(self._seed(), steps))
        ends, faults, cut = tf.nest.map_structure(lambda x: x.numpy(), report)
        for step, env, fault in np.argwhere(faults):
            when = f"at step {step + 1} of this rollout"
            raise EnvError(f"Environment {env} {self._problems[fault]} {when}.")
        self.timesteps = steps * lanes
        self.buffer.size, bootstraps.size = steps, int(cut)
        self.episodes = self._loop.reader.episodes(ends)
        self._value_pass.complete(np.zeros(lanes, bool))

    def _seed(self) -> tf.Tensor:
        rng = self.players[self._name].actor.rng
        return tf.constant(rng.integers(2**31, size=2, dtype=np.int32))

    def _play_and_store(self, carry: Tensors, drawn: Tensors) -> tuple[Tensors, Any]:
        """Also reports episodes' totals, faults, and the cut traces' count."""
        carry, kept = self._loop.run(carry, drawn)
        rows, totals = kept["row"], kept["totals"]
        following = tf.nest.map_structure(merge_axes, kept["after"])
        last = tf.concat([rows["last"][:-1], tf.ones_like(rows["last"][-1:])], axis=0)
        cut = merge_axes(last & ~rows["terminated"])
        self._store_rows(rows | {"last": last})
        self._store_bootstraps(self._loop.stored(following), cut)
        totals["length"] = tf.where(rows["last"], totals["length"], 0)
        faults = self._faults(rows, following, cut)
        self._problems = list(faults)
        faults = tf.reshape(tf.stack(list(faults.values()), axis=-1), (*last.shape, len(faults)))
        return carry, (totals, faults, tf.math.count_nonzero(cut))

    def _store_rows(self, rows: Tensors) -> None:
        reward = tf.sign(rows["reward"]) if self.config.clip_rewards else rows["reward"]
        every = tf.ones_like(rows["last"])
        rows |= {"reward": reward, "valid": every, "active": every}
        for key, values in rows.items():
            spare = self.buffer.capacity - values.shape[0]
            values = tf.cast(values, self.buffer.layout[key][1])
            padding = tf.zeros((spare, *values.shape[1:]), values.dtype)
            self.buffer.assign(key, tf.concat([values, padding], axis=0))

    def _store_bootstraps(self, following: Tensors, cut: tf.Tensor) -> None:
        table = self._value_pass.bootstraps
        cuts_first = tf.argsort(tf.cast(~cut, tf.int32), stable=True)[: table.capacity]
        rows = tf.pad(cuts_first, [[0, max(0, table.capacity - cut.shape[0])]])
        table.assign("row", tf.cast(rows, tf.int64)[:, None])
        for name, values in following.items():
            if f"observation/{name}" in table:
                table.assign(f"observation/{name}", tf.gather(values, rows)[:, None])

    def _faults(self, rows: Tensors, following: Tensors, cut: tf.Tensor) -> Tensors:
        """The rows that have each problem. XLA ignores assertions, so the host has to look."""
        policy = self._loop.policy
        faults = {"returned NaN or infinity in its reward": _non_finite(merge_axes(rows["reward"]))}
        if STREAMS in rows:
            faults["returned NaN or infinity in a cost"] = _non_finite(merge_axes(rows[STREAMS]))
        if DURATION in rows:
            duration = merge_axes(rows[DURATION])
            faults["gave a negative or endless duration"] = _non_finite(duration) | (duration < 0)
        seen = {name: merge_axes(rows[f"observation/{name}"]) for name in policy.spec.inputs}
        for name, space in policy.spec.inputs.items():
            is_float = np.dtype(space.dtype).kind == "f"
            problem = "returned NaN or infinity" if is_float else "gave a value outside its space"
            test = _non_finite if is_float else _misfit(space)
            faults[f"{problem} in its {name}"] = test(seen[name]) | (cut & test(following[name]))
        if len(policy.experts) > 1:
            task = policy.expert_of(seen)
            faults["gave an expert id out of range"] = (task < 0) | (task >= len(policy.experts))
        if policy.spec.mask_size:
            faults["had no legal action"] = ~policy.can_act(merge_axes(rows[MASK]))
        return faults

    def state(self) -> dict[str, Any]:
        if self.cut_short:
            return self._before
        carry = [] if self._fresh else [x.numpy() for x in tf.nest.flatten(self._carry)]
        return super().state() | {"fresh": True, "tensors": carry}

    def restore(self, state: dict[str, Any]) -> bool:
        super().restore(state | {"fresh": True})
        self._carry, self._fresh = {}, not state.get("tensors")
        if not self._fresh:
            form = self._start(tf.zeros(2, tf.int32))
            saved = list(map(tf.constant, state["tensors"]))
            if [x.shape for x in saved] != [x.shape for x in tf.nest.flatten(form)]:
                self._fresh = True  # As with other `info_keys`, whose sums are unknown.
                return False
            self._carry = tf.nest.pack_sequence_as(form, saved)
        return state["fresh"]


def _any(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(tf.reshape(flags, (flags.shape[0], -1)), axis=1)


def _non_finite(rows: tf.Tensor) -> tf.Tensor:
    return _any(~tf.math.is_finite(tf.cast(rows, tf.float32)))


def _misfit(space: LeafSpace) -> Callable[[tf.Tensor], tf.Tensor]:
    """Finds the rows of an integer input that hold a fraction, or a category that there is not."""

    def test(rows: tf.Tensor) -> tf.Tensor:
        values = tf.cast(rows, tf.float64)
        wrong = values != tf.round(values)
        if not isinstance(space, spaces.Box):
            low, high = np.array(value_range(space), float)
            wrong |= (values < low) | (values > high)
        return _any(wrong)

    return test
