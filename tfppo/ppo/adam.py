"""Adam as one kernel per variable, for the updates that run outside XLA."""

import keras
import tensorflow as tf

from tfppo.backend import private


class Adam(keras.optimizers.Adam):
    """Keras' Adam, whose step is otherwise ten passes over the weights unless XLA fuses them."""

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        if private.in_xla() or variable.dtype != tf.float32:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum, velocity = private.adam_moments(self, variable)
        step = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum.handle,
            v=velocity.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=tf.cast(learning_rate, tf.float32),
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )
