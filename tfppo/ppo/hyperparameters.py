"""The numbers that may change from one update to the next without any new trace."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfppo.config import Config
from tfppo.errors import UsageError


class Hyperparameters(NamedTuple):
    """A limit that is not set is infinite."""

    lr: tf.Tensor
    critic_lr: tf.Tensor
    cliprange: tf.Tensor
    max_grad_norm: tf.Tensor
    target_kl: tf.Tensor
    #: [experts]: the factors on the three standard terms, and on any other.
    policy_coef: tf.Tensor
    entropy_coef: tf.Tensor
    value_coef: tf.Tensor
    loss_coef: tf.Tensor

    def pack(self) -> np.ndarray:
        """As one array, since each argument of a program costs time."""
        return np.array(np.broadcast_arrays(*self), np.float32)

    @classmethod
    def unpack(cls, packed: tf.Tensor) -> "Hyperparameters":
        named = zip(cls._fields, tf.unstack(packed), strict=True)
        return cls(*(row if name.endswith("_coef") else row[0] for name, row in named))

    @classmethod
    def of(cls, config: Config, experts: int, remaining: float) -> "Hyperparameters":
        """With the schedules read at the `remaining` fraction of the run."""

        def read(name: str) -> float:
            value = getattr(config, name) or 0.0
            value = value(remaining) if callable(value) else value
            if not 0 <= value < math.inf:
                raise UsageError(f"The schedule of `{name}` gave {value} at f={remaining:g}.")
            return value

        def per_expert(given: tuple[float, ...] | None, default: float) -> np.ndarray:
            return np.array(given or [default] * experts, np.float32)

        overall = per_expert(config.expert_loss_coefs, 1)
        return cls(
            lr=read("lr"),
            critic_lr=read("critic_lr"),
            cliprange=read("cliprange"),
            max_grad_norm=config.max_grad_norm or math.inf,
            target_kl=config.target_kl or math.inf,
            policy_coef=overall * per_expert(config.expert_policy_coefs, 1),
            entropy_coef=overall * per_expert(config.expert_ent_coefs, config.ent_coef),
            value_coef=overall * per_expert(config.expert_vf_coefs, config.vf_coef),
            loss_coef=overall,
        )
