"""Reads a compiled environment's reward and `info`, as the adapters do on the host."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Tensors
from tfppo.config import Config
from tfppo.envs.episodes import Episode, info_columns, info_entry, info_paths
from tfppo.envs.spaces import MASK
from tfppo.envs.spec import Spec
from tfppo.errors import EnvError, UsageError, brief, did_you_mean
from tfppo.rollout import DURATION, STREAMS, SUMMED


class InfoReader:
    """A step's *amounts* are what episodes add up: the streams, and then the `info_keys`."""

    def __init__(self, config: Config, spec: Spec) -> None:
        self._config, self._streams = config, spec.streams
        self._extras = {key: shape for key, shape, _ in spec.extras if key not in SUMMED}
        self._columns = info_columns(config.info_keys)
        self.size = len(self._streams) + len(self._columns)

    def read(self, reward: tf.Tensor, info: Mapping[str, Any], lanes: int) -> Tensors:
        """The row's reward and extras by buffer key, and any `amounts` [lanes, size]."""
        config, weights = self._config, self._config.reward_weights

        def entry(setting: str, key: str, shape: tuple[int, ...] = ()) -> tf.Tensor:
            if (found := info_entry(info, key)) is None:
                known = list(info_paths(info))
                hint = did_you_mean(key, known) or f" It has {brief(', '.join(known)) or 'none'}."
                raise UsageError(f"`{setting}` names {key}, which is no entry of the info.{hint}")
            return shaped(found, (lanes, *shape), f"info[{key!r}]")

        if MASK in info:
            raise EnvError(f"This kind of environment must give its {MASK} in its observation.")
        streams = []
        if weights:
            reward = tf.cast(shaped(reward, (lanes, len(weights)), "the reward"), tf.float32)
            streams, reward = tf.unstack(reward, axis=1), tf.linalg.matvec(reward, weights)
        row = {"reward": tf.cast(shaped(reward, (lanes,), "the reward"), tf.float32)}
        row |= {key: entry("extra_keys", key, shape) for key, shape in self._extras.items()}
        if config.duration_key:
            row[DURATION] = tf.cast(entry("duration_key", config.duration_key), tf.float32)
        streams += [entry("constraints", key) for key in config.constraints]
        amounts = streams + [entry("info_keys", key) for key, _ in self._columns.values()]
        if amounts:
            row["amounts"] = tf.stack([tf.cast(x, tf.float32) for x in amounts], axis=1)
        return row | ({STREAMS: row["amounts"][:, : len(streams)]} if streams else {})

    def episodes(self, ends: Mapping[str, np.ndarray]) -> list[Episode]:
        """`ends` has [steps, lanes] of the `length`, which is 0 in mid-episode, and of all sums."""
        ended = np.nonzero(ends["length"])
        columns = [x.tolist() for x in (ended[1], ends["return"][ended], ends["length"][ended])]
        if not self.size:
            return list(map(Episode, *columns))
        more = (ends[key][ended].tolist() for key in ("sums", "amounts"))
        return list(map(self._episode, *columns, *more))

    def _episode(
        self, env: int, reward: float, length: int, sums: list[float], last: list[float]
    ) -> Episode:
        info = {
            column: {"last": last[i], "sum": sums[i], "mean": sums[i] / length}[how]
            for i, (column, (_, how)) in enumerate(self._columns.items(), len(self._streams))
        }
        streams = {"": dict(zip(self._streams, sums, strict=False))} if self._streams else {}
        return Episode(env, reward, length, info=info, streams=streams)


def shaped(values: Any, shape: tuple[int, ...], name: str) -> tf.Tensor:
    """`values` in that shape, from which they may differ only by axes of size 1."""
    values = tf.convert_to_tensor(values)
    sizes = values.shape
    if sizes.is_fully_defined() and [n for n in sizes if n != 1] != [n for n in shape if n != 1]:
        fix = " For objectives, give a `reward_weights` for each." * (name == "the reward")
        raise EnvError(
            f"The environment gave {name} the shape {sizes} for {shape[0]} copies, where "
            f"{shape} was expected.{fix}"
        )
    return tf.reshape(values, shape)
