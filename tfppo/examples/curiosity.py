"""Random network distillation (Burda et al. 2019), from public parts only.

A predictor learns to match a fixed random network on the observations that come up. Where it still
errs, the observation is new, and the step that led there earns a bonus.
"""

from collections.abc import Mapping

import gymnasium
import keras
import numpy as np
import tensorflow as tf
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import tfppo


class Novelty(keras.Layer):
    """The loss term that trains the predictor. The policy keeps and saves both networks."""

    def __init__(self) -> None:
        super().__init__()
        self.target, self.predictor = _network(), _network()
        self.target.trainable = False

    def call(self, rows: tfppo.Rollout, outputs: tfppo.Outputs) -> dict[str, tf.Tensor]:
        return {"novelty": self.error(outputs.policy.prepare(rows.observation))}

    def error(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        parts = (tf.reshape(tf.cast(x, tf.float32), (x.shape[0], -1)) for x in inputs.values())
        x = tf.concat(list(parts), axis=1)
        return tf.reduce_mean(tf.square(self.predictor(x) - self.target(x)), axis=1)


class Curiosity(tfppo.Callback):
    """Adds the bonus to the rewards, with a root mean square of `weight` in their own units."""

    def __init__(self, weight: float = 0.01) -> None:
        self.weight = weight

    def on_rollout(self, agent: tfppo.PPO) -> None:
        terms = [term for term in agent.policy.loss_layers if isinstance(term, Novelty)]
        if not terms:
            raise tfppo.UsageError("Curiosity needs `losses='tfppo.examples.curiosity:Novelty'`.")
        buffer, rows = agent.buffer, np.arange(agent.buffer.size * agent.buffer.lanes)
        errors = []
        for some in np.array_split(rows, -(-len(rows) // (agent.config.microbatch_size or 4096))):
            observation = tfppo.Rollout.from_keys(buffer.take(some)).observation
            errors.append(terms[0].error(agent.policy.prepare(observation)))
        following = np.roll(np.concatenate(errors).reshape(buffer.size, -1), -1, axis=0)
        bonus = following * (buffer.read("valid") & ~buffer.read("last")).numpy()
        bonus /= np.sqrt(np.mean(bonus**2)) + 1e-12
        buffer.write("reward", buffer.read("reward") + self.weight * bonus)


def _network() -> keras.Sequential:
    sizes = [(128, "relu"), (32, None)]
    initializer = keras.initializers.Orthogonal
    return keras.Sequential(
        [keras.layers.Dense(*each, kernel_initializer=initializer(2.0)) for each in sizes]
    )


def large_lake(size: int = 16) -> gymnasium.Env:
    """FrozenLake, too large and full of holes for random steps to reach its one reward."""
    lake = generate_random_map(size, p=0.8, seed=0)
    return gymnasium.make("FrozenLake-v1", desc=lake, is_slippery=False)
