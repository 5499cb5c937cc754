"""Collection from a `TensorEnv` as one compiled program. The rows never leave the device."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.config import Config
from tfppo.data.collector import Collector
from tfppo.data.programs import Program, suits_xla
from tfppo.data.sampler import ceil_div
from tfppo.envs.frame import Episode
from tfppo.envs.pool import Pool
from tfppo.envs.spaces import assemble
from tfppo.envs.spec import MASK
from tfppo.errors import EnvError
from tfppo.maths.distributions import draw_noise
from tfppo.tensor.env import TensorEnv, bare

_FIELDS = ("reward", "observation, or an expert id out of range,")


def compiled_env(envs: Pool, config: Config) -> TensorEnv | None:
    """The pool's environment, if it is a tensor one and nothing asks for a stop on the host."""
    games = getattr(envs.stepper, "games", None)
    on_host = config.eager or config.nepisodes or config.wrappers or config.frame_stack > 1
    return bare(games[0].env) if games and not on_host else None


class TensorCollector(Collector):
    """Leaves the same rows in the same buffer. Whole episodes are collected the usual way."""

    def __init__(self, envs: Pool, env: TensorEnv, **kwargs: Any) -> None:
        super().__init__(envs, **kwargs)
        (self._team,), self._env = self.teams.values(), env
        self._policy = self._team.appraiser.policy
        self._limit = envs.time_limit or np.iinfo(np.int32).max
        self._carry: Any = None
        self._program = Program(
            self._unroll,
            xla=suits_xla(self._policy, self.config),
            version=self._team.appraiser.version,
        )

    def _gather(self, num_timesteps: int, num_episodes: int) -> None:
        if num_episodes:
            self._fresh = True
            super()._gather(0, num_episodes)
            self._carry = None
            return
        lanes, journal = self.envs.num_env, self._team.journal
        steps = ceil_div(num_timesteps, lanes)
        journal.buffer.reserve(steps)
        journal.bootstraps.reserve(min(steps, steps // self._limit + 2) * lanes)
        if self._fresh or self._carry is None:
            self._carry, self._fresh = self._start(self._seed()), False
        carry, returns, lengths, finite, cut = self._program(self._carry, self._seed(), steps)
        for step, env, field in np.argwhere(~finite.numpy()):
            raise EnvError(
                f"Environment {env} returned NaN or infinity in its {_FIELDS[field]} "
                f"at step {step + 1} of this rollout."
            )
        self._carry, self.timesteps = carry, steps * lanes
        journal.buffer.size, journal.bootstraps.size = steps, int(cut)
        ended = np.nonzero(lengths := lengths.numpy())
        records = ended[1].tolist(), returns.numpy()[ended].tolist(), lengths[ended].tolist()
        self.episodes = list(map(Episode, *records))
        self._team.appraiser.appraise(np.zeros(lanes, bool))

    def _seed(self) -> tf.Tensor:
        return tf.constant(self._team.player.actor.rng.integers(2**31, size=2, dtype=np.int32))

    def _start(self, seed: tf.Tensor) -> dict[str, Any]:
        lanes = self.envs.num_env
        return {
            "env": self._env.initial(seed, lanes),
            "memory": [tf.zeros((lanes, size)) for size in self._team.player.actor.state_sizes],
            "return": tf.zeros(lanes),
            "length": tf.zeros(lanes, tf.int32),
        }

    def _observe(self, state: Any) -> dict[str, tf.Tensor]:
        """Under the buffer's keys and in its dtypes."""
        observation, spec = self._env.observe(state), self._policy.spec
        seen = {
            f"observation/{leaf.name}": leaf.pick(observation) for leaf in spec.observation_leaves
        }
        seen |= {MASK: observation[MASK]} if spec.mask_size else {}
        return {key: tf.cast(values, self.buffer[key].dtype) for key, values in seen.items()}

    def _step_all(self, carry: dict[str, Any], drawn: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """One step of every copy: what goes on to the next, and what is kept of this one."""
        policy, row = self._policy, self._observe(carry["env"])
        inputs = {key.removeprefix("observation/"): values for key, values in row.items()}
        outputs = policy.forward(inputs, carry["memory"], critic=False)
        sample = policy.distribution(outputs.parameters, row.get(MASK)).choose(drawn["noise"])
        action = assemble(policy.spec.action_space, iter(policy.decode(sample).values()).__next__)
        state, reward, terminated = self._env.transition(carry["env"], action, drawn["seed"])

        reward = tf.cast(reward, tf.float32)
        after = {
            "env": state,
            "memory": outputs.state,
            "return": carry["return"] + reward,
            "length": carry["length"] + 1,
        }
        ended = terminated | (after["length"] >= self._limit)
        row |= {f"action/{kind}": values for kind, values in sample.items()}
        row |= {f"state/{i}": values for i, values in enumerate(carry["memory"])}
        row |= {
            "reward": reward,
            "terminated": terminated,
            "last": ended,
            "first": carry["length"] == 0,
        }
        anew = tf.nest.map_structure(tf.zeros_like, after) | {"env": drawn["start"]}
        carry = tf.nest.map_structure(functools.partial(_where, ended), anew, after)
        return carry, {
            "row": row,
            "env": state,
            "return": after["return"],
            "length": after["length"],
        }

    def _unroll(self, carry: dict[str, Any], seed: tf.Tensor, steps: int) -> Any:
        lanes, actions, seeds = (
            self.envs.num_env,
            self._policy.spec.actions,
            tf.random.split(seed, 3),
        )
        starts = self._env.initial(seeds[0], steps * lanes)
        drawn = {  # Random numbers cost far less in bulk than inside the loop.
            "start": tf.nest.map_structure(
                lambda x: tf.reshape(x, (steps, lanes, *x.shape[1:])), starts
            ),
            "noise": draw_noise(
                seeds[1], (steps, lanes), actions.heads, actions.width, actions.size
            ),
            "seed": tf.random.split(seeds[2], steps),
        }
        shapes = self._step_all(carry, tf.nest.map_structure(lambda x: x[0], drawn))[1]
        arrays = tf.nest.map_structure(
            lambda x: tf.TensorArray(x.dtype, steps, element_shape=x.shape), shapes
        )

        def body(t: tf.Tensor, carry: Any, arrays: Any) -> Any:
            carry, kept = self._step_all(carry, tf.nest.map_structure(lambda x: x[t], drawn))
            return t + 1, carry, tf.nest.map_structure(lambda a, x: a.write(t, x), arrays, kept)

        _, carry, arrays = tf.while_loop(
            lambda t, *_: t < steps, body, (0, carry, arrays), maximum_iterations=steps
        )
        kept = tf.nest.map_structure(
            lambda array, x: tf.ensure_shape(array.stack(), (steps, *x.shape)), arrays, shapes
        )
        finite, cut = self._store(kept["row"], kept["env"], steps)
        return carry, kept["return"], tf.where(kept["row"]["last"], kept["length"], 0), finite, cut

    def _store(
        self, rows: dict[str, tf.Tensor], states: Any, steps: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Fills both buffers. Returns which `_FIELDS` are sound, and the bootstraps' count."""
        buffer, table, config = self.buffer, self._team.journal.bootstraps, self.config
        reward = tf.sign(rows["reward"]) if config.clip_rewards else rows["reward"]
        last, every = (
            rows["last"] | (tf.range(steps) == steps - 1)[:, None],
            tf.ones_like(rows["last"]),
        )
        written = rows | {
            "reward": config.reward_scale * reward,
            "last": last,
            "valid": every,
            "active": every,
        }
        for key, values in written.items():
            room = tf.zeros((buffer.capacity - steps, *values.shape[1:]), values.dtype)
            buffer[key].assign(tf.concat([values, room], axis=0))

        following = self._observe(
            tf.nest.map_structure(lambda x: tf.reshape(x, (-1, *x.shape[2:])), states)
        )
        cut = tf.reshape(last & ~rows["terminated"], [-1])
        places = tf.argsort(tf.cast(~cut, tf.int32), stable=True)[: table.capacity]  # Cuts first.
        places = tf.cast(tf.pad(places, [[0, max(0, table.capacity - cut.shape[0])]]), tf.int64)
        for key in table:
            table[key].assign(
                (places if key == "row" else tf.gather(following[key], places))[:, None]
            )

        sound = tf.ones_like(cut)
        for values in following.values():
            if values.dtype.is_floating:
                sound &= tf.reduce_all(
                    tf.math.is_finite(tf.reshape(values, (cut.shape[0], -1))), axis=1
                )
        if len(self._policy.experts) > 1:
            task = self._policy.expert_of(
                {k.removeprefix("observation/"): v for k, v in following.items()}
            )
            sound &= (task >= 0) & (task < len(self._policy.experts))
        sound = tf.reshape(sound, last.shape) | rows["terminated"]
        return tf.stack([tf.math.is_finite(rows["reward"]), sound], axis=-1), tf.math.count_nonzero(
            cut
        )

    def state(self) -> dict[str, Any]:
        if self._before is not None:
            return self._before
        carry = [] if self._carry is None else [x.numpy() for x in tf.nest.flatten(self._carry)]
        return super().state() | {"fresh": True, "tensors": [] if self._fresh else carry}

    def restore(self, state: dict[str, Any]) -> bool:
        super().restore(state | {"fresh": True})
        self._carry, self._fresh = None, not state.get("tensors")
        if not self._fresh:
            form = self._start(tf.zeros(2, tf.int32))
            self._carry = tf.nest.pack_sequence_as(form, list(map(tf.constant, state["tensors"])))
        return "tensors" in state or state["fresh"]


def _where(lanes: tf.Tensor, chosen: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.reshape(lanes, (-1, *[1] * (len(other.shape) - 1))), chosen, other)
