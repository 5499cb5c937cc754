"""The numbers that may change from one update to the next without any new trace."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfppo.errors import UsageError

Scheduled = float | Callable[[float], float]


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


@dataclasses.dataclass(frozen=True)
class LiveSettings:
    """Fields of `Config`, which documents them."""

    lr: Scheduled
    critic_lr: Scheduled | None
    cliprange: Scheduled
    max_grad_norm: float | None
    target_kl: float | None
    ent_coef: float
    vf_coef: float
    num_experts: int
    expert_loss_coefs: tuple[float, ...] | None
    expert_policy_coefs: tuple[float, ...] | None
    expert_ent_coefs: tuple[float, ...] | None
    expert_vf_coefs: tuple[float, ...] | None

    def at(self, remaining: float) -> Hyperparameters:
        """With the schedules read at the `remaining` fraction of the run."""

        def read(name: str) -> float:
            value = getattr(self, name) or 0.0
            value = value(remaining) if callable(value) else value
            if not 0 <= value < math.inf:
                raise UsageError(f"The schedule of `{name}` gave {value} at f={remaining:g}.")
            return value

        def per_expert(given: tuple[float, ...] | None, default: float) -> np.ndarray:
            return np.array(given or [default] * self.num_experts, np.float32)

        overall = per_expert(self.expert_loss_coefs, 1)
        return Hyperparameters(
            lr=read("lr"),
            critic_lr=read("critic_lr"),
            cliprange=read("cliprange"),
            max_grad_norm=self.max_grad_norm or math.inf,
            target_kl=self.target_kl or math.inf,
            policy_coef=overall * per_expert(self.expert_policy_coefs, 1),
            entropy_coef=overall * per_expert(self.expert_ent_coefs, self.ent_coef),
            value_coef=overall * per_expert(self.expert_vf_coefs, self.vf_coef),
            loss_coef=overall,
        )
