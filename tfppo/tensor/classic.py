"""CartPole-v1 and Pendulum-v1, with Gymnasium's constants, in TensorFlow ops."""

import math

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfppo.tensor.env import TensorEnv

Step = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class CartPole(TensorEnv):
    """Barto, Sutton and Anderson 1983. The state is position, speed, angle and spin."""

    max_episode_steps = 500
    _EDGE, _TILT = 2.4, math.radians(12)

    def __init__(self) -> None:
        bound = np.array([2 * self._EDGE, np.inf, 2 * self._TILT, np.inf], np.float32)
        self.observation_space = spaces.Box(-bound, bound)
        self.action_space = spaces.Discrete(2)

    def initial(self, seed: tf.Tensor, count: int) -> tf.Tensor:
        return tf.random.stateless_uniform((count, 4), seed, -0.05, 0.05)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return state

    def transition(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Step:
        gravity, pole_mass, mass, half_length, seconds = 9.8, 0.1, 1.1, 0.5, 0.02
        _, speed, angle, spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(angle), tf.cos(angle)
        push = (tf.where(action == 1, 10.0, -10.0) + pole_mass * half_length * spin**2 * sin) / mass
        swing = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / mass))
        slide = push - pole_mass * half_length * swing * cos / mass
        state += seconds * tf.stack([speed, slide, spin, swing], axis=1)
        fallen = (tf.abs(state[:, 0]) > self._EDGE) | (tf.abs(state[:, 2]) > self._TILT)
        return state, tf.ones_like(speed), fallen


class Pendulum(TensorEnv):
    """A rod of unit mass and length to swing upright. The state is angle and spin."""

    max_episode_steps = 200

    def __init__(self) -> None:
        bound = np.array([1, 1, 8], np.float32)
        self.observation_space = spaces.Box(-bound, bound)
        self.action_space = spaces.Box(-2, 2, (1,), np.float32)

    def initial(self, seed: tf.Tensor, count: int) -> tf.Tensor:
        return tf.random.stateless_uniform((count, 2), seed, -1, 1) * [math.pi, 1]

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, spin = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], axis=1)

    def transition(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Step:
        gravity, seconds = 10.0, 0.05
        (angle, spin), torque = tf.unstack(state, axis=1), tf.clip_by_value(action[:, 0], -2, 2)
        from_upright = (angle + math.pi) % math.tau - math.pi
        cost = from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = tf.clip_by_value(
            spin + seconds * (1.5 * gravity * tf.sin(angle) + 3 * torque), -8, 8
        )
        return tf.stack([angle + seconds * spin, spin], axis=1), -cost, tf.zeros_like(cost, tf.bool)
