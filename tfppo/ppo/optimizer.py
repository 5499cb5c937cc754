"""From a minibatch's gradient to a step: regularisers, one clipping and one Adam per group."""

import dataclasses
from typing import Any

import keras
import tensorflow as tf

from tfppo.config import Config
from tfppo.errors import UsageError
from tfppo.networks.policy import Policy


@dataclasses.dataclass(frozen=True)
class Group:
    """Variables that are clipped and stepped together: an expert, or its actor or its critic."""

    expert: int
    is_critic: bool
    #: Places in `policy.trainable_variables`.
    places: list[int]
    adam: keras.optimizers.Adam


class Optimizer:
    def __init__(self, policy: Policy, config: Config) -> None:
        self._trained, self._limit = policy.trainable_variables, config.max_grad_norm
        if config.critic_lr is not None and not policy.separate_critic:
            raise UsageError("--critic_lr needs a critic of its own. Add --value_network=copy.")
        place = {id(variable): i for i, variable in enumerate(self._trained)}
        self.groups: list[Group] = []
        for index, expert in enumerate(policy.experts):
            places: dict[bool, list[int]] = {}
            for name, variables in expert.parts().items():
                is_critic = config.critic_lr is not None and name.startswith(("critic", "value"))
                mine = [place.pop(id(variable)) for variable in variables if id(variable) in place]
                places.setdefault(is_critic, []).extend(mine)
            for is_critic, mine in places.items():
                adam = keras.optimizers.Adam(epsilon=1e-5)
                adam.build([self._trained[i] for i in mine])
                self.groups.append(Group(index, is_critic, mine, adam))
        self.variables = [variable for group in self.groups for variable in group.adam.variables]

    def set_rates(self, lr: tf.Tensor, critic_lr: tf.Tensor) -> None:
        for group in self.groups:
            group.adam.learning_rate = critic_lr if group.is_critic else lr

    def finish(self, gradient: list[tf.Tensor]) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Adds the regularisers' gradient and clips each group. Also returns the unclipped norm."""
        gradient = [
            g + _regularizer_gradient(v) if v.regularizer else g
            for g, v in zip(gradient, self._trained, strict=True)
        ]
        squares = []
        for group in self.groups:
            norm = tf.linalg.global_norm([gradient[i] for i in group.places])
            squares.append(tf.square(norm))
            if self._limit is not None:
                shrink = self._limit / tf.maximum(norm, self._limit)
                for i in group.places:
                    gradient[i] *= shrink
        return gradient, tf.sqrt(tf.add_n(squares))

    def apply(self, gradient: list[tf.Tensor], moving: tf.Tensor | None) -> None:
        """Steps the experts in `moving` [experts], or all. Momentum must not move the others."""
        for group in self.groups:

            def step(group: Group = group) -> Any:
                group.adam.apply_gradients([(gradient[i], self._trained[i]) for i in group.places])

            if moving is None:
                step()
            else:
                tf.cond(moving[group.expert], step, lambda: None)


def _regularizer_gradient(variable: keras.Variable) -> tf.Tensor:
    with tf.GradientTape() as tape:
        penalty = variable.regularizer(variable)
    return tape.gradient(penalty, variable.value)
