"""A snapshot of a policy's weights, which the same policy can be run with.

No network has to be made a second time, so this serves a policy of any kind.
"""

from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfppo.networks.policy import Policy

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class WeightsCopy:
    """Of the networks and their normalisers, as they are now. Loss terms play no part in acting."""

    def __init__(self, policy: Policy) -> None:
        parts = (part for name, part in policy.parts().items() if not name.startswith("losses/"))
        self._originals = [variable for part in parts for variable in part]
        self._copies = [tf.Variable(each.numpy(), trainable=False) for each in self._originals]
        #: By the id of the variable that each stands for.
        self.by_variable = dict(zip(map(id, self._originals), self._copies, strict=True))

    def catch_up(self) -> None:
        """Copies the policy's present weights."""
        self.restore([each.numpy() for each in self._originals])

    def state(self) -> list[np.ndarray]:
        return [np.asarray(each.numpy()) for each in self._copies]

    def restore(self, state: Sequence[np.ndarray]) -> None:
        for copy, value in zip(self._copies, state, strict=True):
            copy.assign(value)

    def applied_to(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        """`function`, with the policy inside it reading these weights."""

        def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            values = [copy.read_value() for copy in self._copies]
            with keras.StatelessScope(list(zip(self._originals, values, strict=True))):
                return function(*arguments, **keywords)

        return call
