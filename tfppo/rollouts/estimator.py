"""Finds the advantage estimator that the settings name, and checks what it returns."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from tfppo.backend import variables
from tfppo.backend.programs import with_control_flow
from tfppo.config import Config
from tfppo.config.imports import call_with, label, load
from tfppo.errors import UsageError
from tfppo.maths import advantages
from tfppo.rollout import Rollout
from tfppo.rollouts.buffer import ESTIMATES

#: From a `Rollout`, and any of `gamma`, `lam` and `horizon`, to advantages and value targets.
Estimator: TypeAlias = Callable[..., tuple[tf.Tensor, tf.Tensor]]


class Discount:
    """The discount of the moment: `gamma`, or a variable on its way to `final_gamma`.

    A far horizon from the start would reward standing still, and a near one to the end haste.
    """

    def __init__(self, config: Config) -> None:
        self._first, self._final = config.gamma, config.final_gamma
        self._now = None if self._final is None else tf.Variable(self._first, trainable=False)

    def follow(self, remaining: float) -> None:
        """Moves to where it is with that fraction of the run to go."""
        if self._final is not None:
            shrink = ((1 - self._final) / (1 - self._first)) ** min(1, 2 * (1 - remaining))
            variables.write(self._now, 1 - (1 - self._first) * shrink)

    def read(self) -> float | tf.Tensor:
        return self._first if self._now is None else self._now.read_value()


def bind_estimator(estimator: Estimator | None, config: Config, discount: Discount) -> Estimator:
    """The `estimator`, or else the one named, as a checked function of a `Rollout` alone."""
    if estimator is None:
        name = config.advantage
        estimator = load(name, "advantage") if ":" in name else getattr(advantages, name)
    bind = functools.partial(call_with, estimator, lam=config.lam, horizon=config.nstep_horizon)
    bound = bind(gamma=config.gamma)
    timed = " With `duration_key`, its gamma is [time, lane]." if config.duration_key else ""

    def run(rollout: Rollout) -> object:
        if not config.duration_key:
            return bind(gamma=discount.read())(rollout)
        try:
            return bind(gamma=advantages.discounts(rollout, config.gamma))(rollout)
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise UsageError(f"The estimator {label(bound)} failed.{timed} {error}") from error

    @functools.wraps(bound, updated=())  # So that the Python values that it reads are found.
    def estimate(rollout: Rollout) -> tuple[tf.Tensor, tf.Tensor]:
        results = with_control_flow(lambda: run(rollout))
        if not (isinstance(results, tuple | list) and len(results) == 2):
            raise UsageError(
                f"The estimator {label(bound)} must return two tensors: advantages and value "
                "targets, each [time, lane]."
            )
        advantage, target = (tf.cast(result, tf.float32) for result in results)
        for key, result in zip(ESTIMATES, (advantage, target), strict=True):
            if not result.shape.is_compatible_with(rollout.valid.shape):
                raise UsageError(
                    f"The estimator {label(bound)}'s {key} is {result.shape}, not [time, lane] "
                    f"{rollout.valid.shape}.{timed}"
                )
        return advantage, target

    return estimate


def stream_estimator(config: Config, discount: Discount) -> Estimator:
    """For objectives and costs: the built-in one named, since the user's may shape the reward."""
    name = "gae" if ":" in config.advantage else config.advantage
    return bind_estimator(getattr(advantages, name), config, discount)
