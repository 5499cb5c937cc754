"""Finds the advantage estimator that the settings name, and checks what it returns."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from tfppo.backend.programs import with_control_flow
from tfppo.config import Config
from tfppo.config.imports import call_with, label, load
from tfppo.errors import UsageError
from tfppo.maths import advantages
from tfppo.rollout import Rollout
from tfppo.rollouts.buffer import ESTIMATES

#: From a `Rollout`, and any of `gamma`, `lam` and `horizon`, to advantages and value targets.
Estimator: TypeAlias = Callable[..., tuple[tf.Tensor, tf.Tensor]]


def bind_estimator(estimator: Estimator | None, config: Config) -> Estimator:
    """The `estimator`, or else the one named, as a checked function of a `Rollout` alone."""
    if estimator is None:
        name = config.advantage
        estimator = load(name, "advantage") if ":" in name else getattr(advantages, name)
    settings = {"lam": config.lam, "horizon": config.nstep_horizon}
    bound = call_with(estimator, gamma=config.gamma, **settings)

    def run(rollout: Rollout) -> object:
        if not config.duration_key:
            return bound(rollout)
        gamma = advantages.discounts(rollout, config.gamma)
        try:
            return call_with(estimator, gamma=gamma, **settings)(rollout)
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise UsageError(f"The estimator {label(bound)} failed.{timed} {error}") from error

    timed = " With `duration_key`, its gamma is [time, lane]." if config.duration_key else ""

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


def stream_estimator(config: Config) -> Estimator:
    """For objectives and costs: the built-in one named, since the user's may shape the reward."""
    name = "gae" if ":" in config.advantage else config.advantage
    return bind_estimator(getattr(advantages, name), config)
