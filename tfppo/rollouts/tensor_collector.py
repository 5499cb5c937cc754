"""Collection from a `TensorEnv` as one compiled program. The rows never leave the device."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Program, suits_xla
from tfppo.config import Config
from tfppo.envs.time_step import Episode
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import EnvError
from tfppo.rollouts.batches import ceil_div
from tfppo.rollouts.collector import Collector, Interrupted
from tfppo.rollouts.tensor_loop import Tensors, Unroll
from tfppo.tensor.env import TensorEnv, bare

_FAULTS = (
    "returned NaN or infinity in its reward",
    "returned NaN or infinity in its observation",
    "gave an expert id out of range",
    "had no legal action",
)


def compiled_env(envs: VecEnv, config: Config) -> TensorEnv | None:
    """The pool's environment, if it is a tensor one and nothing asks for a stop on the host."""
    games = getattr(envs.vectorizer, "games", None)
    on_host = config.eager or config.nepisodes or config.wrappers or config.frame_stack > 1
    return bare(games[0].env) if games and not on_host else None


class TensorCollector(Collector):
    """Leaves the same rows in the same buffer. Whole episodes are collected the usual way."""

    def __init__(self, envs: VecEnv, env: TensorEnv, **kwargs: Any) -> None:
        super().__init__(envs, **kwargs)
        (self._team,) = self.teams.values()
        value_pass, limit = self._team.value_pass, envs.time_limit or np.iinfo(np.int32).max
        self._unroll = Unroll(env, value_pass.policy, envs.num_env, limit)
        self._carry: Tensors = {}
        xla = suits_xla(value_pass.policy, self.config)
        self._draw = Program(self._unroll.draw)
        self._play = Program(self._play_and_store, xla=xla, version=value_pass.version)

    def _gather(self, num_timesteps: int, num_episodes: int) -> None:
        if num_episodes:
            self._fresh = True
            super()._gather(0, num_episodes)
            self._carry = {}
            return
        if self.interrupt:
            raise Interrupted
        lanes, writer = self.envs.num_env, self._team.writer
        steps = ceil_div(num_timesteps, lanes)
        writer.buffer.reserve(steps)
        writer.bootstraps.reserve(min(steps, steps // self._unroll.time_limit + 2) * lanes)
        if self._fresh or not self._carry:
            self._carry, self._fresh = self._unroll.start(self._seed()), False

        self._carry, report = self._play(self._carry, self._draw(self._seed(), steps))
        returns, lengths, faults, cut = (tensor.numpy() for tensor in report)
        for step, env, fault in np.argwhere(faults):
            when = f"at step {step + 1} of this rollout"
            raise EnvError(f"Environment {env} {_FAULTS[fault]} {when}.")
        self.timesteps = steps * lanes
        writer.buffer.size, writer.bootstraps.size = steps, int(cut)
        ended = np.nonzero(lengths)
        columns = ended[1], returns[ended], lengths[ended]
        self.episodes = list(map(Episode, *(column.tolist() for column in columns)))
        self._team.value_pass.appraise(np.zeros(lanes, bool))

    def _seed(self) -> tf.Tensor:
        return tf.constant(self._team.player.actor.rng.integers(2**31, size=2, dtype=np.int32))

    def _play_and_store(self, carry: Tensors, drawn: Tensors) -> tuple[Tensors, Any]:
        """Also reports ended episodes' returns and lengths, faults, and the cut traces' count."""
        carry, kept = self._unroll.run(carry, drawn)
        rows, after = kept["row"], kept["after"]
        following = self._unroll.observe(tf.nest.map_structure(_flat, after["env"]))
        last = tf.concat([rows["last"][:-1], tf.ones_like(rows["last"][-1:])], axis=0)
        cut = _flat(last & ~rows["terminated"])
        self._store_rows(rows | {"last": last})
        self._store_bootstraps(following, cut)
        lengths = tf.where(rows["last"], after["length"], 0)
        faults = self._faults(rows, following, cut)
        return carry, (after["return"], lengths, faults, tf.math.count_nonzero(cut))

    def _store_rows(self, rows: Tensors) -> None:
        reward = tf.sign(rows["reward"]) if self.config.clip_rewards else rows["reward"]
        every = tf.ones_like(rows["last"])
        rows |= {"reward": self.config.reward_scale * reward, "valid": every, "active": every}
        for key, values in rows.items():
            spare = self.buffer.capacity - values.shape[0]
            padding = tf.zeros((spare, *values.shape[1:]), values.dtype)
            self.buffer[key].assign(tf.concat([values, padding], axis=0))

    def _store_bootstraps(self, following: Tensors, cut: tf.Tensor) -> None:
        table = self._team.writer.bootstraps
        cuts_first = tf.argsort(tf.cast(~cut, tf.int32), stable=True)[: table.capacity]
        rows = tf.pad(cuts_first, [[0, max(0, table.capacity - cut.shape[0])]])
        table["row"].assign(tf.cast(rows, tf.int64)[:, None])
        for name, values in following.items():
            if f"observation/{name}" in table:
                table[f"observation/{name}"].assign(tf.gather(values, rows)[:, None])

    def _faults(self, rows: Tensors, following: Tensors, cut: tf.Tensor) -> tf.Tensor:
        """[time, lane, `_FAULTS`]. XLA ignores assertions, so the host has to look."""
        policy, none = self._unroll.policy, tf.zeros_like(cut)
        seen = {name: _flat(rows[f"observation/{name}"]) for name in policy.spec.inputs}
        unreadable, stray, stuck = none, none, none
        for name, values in seen.items():
            if values.dtype.is_floating:
                unreadable |= _non_finite(values) | (cut & _non_finite(following[name]))
        if len(policy.experts) > 1:
            task = policy.expert_of(seen)
            stray = (task < 0) | (task >= len(policy.experts))
        if policy.spec.mask_size:
            legal = tf.pad(tf.cast(_flat(rows["action_mask"]), tf.int32), [[0, 0], [0, 2]])
            legal += tf.one_hot(policy.spec.mask_size, legal.shape[1], dtype=tf.int32)
            choices = tf.reduce_sum(tf.gather(legal, policy.spec.mask_index, axis=1), axis=-1)
            stuck = tf.reduce_any(choices == 0, axis=-1)
        faults = [_non_finite(_flat(rows["reward"])), unreadable, stray, stuck]
        return tf.reshape(tf.stack(faults, axis=-1), (*rows["reward"].shape, len(_FAULTS)))

    def state(self) -> dict[str, Any]:
        if self._before is not None:
            return self._before
        carry = [] if self._fresh else [x.numpy() for x in tf.nest.flatten(self._carry)]
        return super().state() | {"fresh": True, "tensors": carry}

    def restore(self, state: dict[str, Any]) -> bool:
        super().restore(state | {"fresh": True})
        self._carry, self._fresh = {}, not state.get("tensors")
        if not self._fresh:
            form = self._unroll.start(tf.zeros(2, tf.int32))
            self._carry = tf.nest.pack_sequence_as(form, list(map(tf.constant, state["tensors"])))
        return state["fresh"]


def _flat(x: tf.Tensor) -> tf.Tensor:
    """From [time, lane, ...] to [rows, ...]."""
    return tf.reshape(x, (-1, *x.shape[2:]))


def _non_finite(rows: tf.Tensor) -> tf.Tensor:
    return ~tf.reduce_all(tf.math.is_finite(tf.reshape(rows, (rows.shape[0], -1))), axis=1)
