"""A user's parts: the 2 × 64 tanh network written three ways, an estimator and a loss term."""

from typing import Any

import keras

import tfppo


def sequential() -> keras.Model:
    return keras.Sequential([keras.layers.Dense(64, "tanh") for _ in range(2)])


def functional(x: keras.KerasTensor) -> keras.Model:
    features = x
    for _ in range(2):
        features = keras.ops.tanh(keras.layers.Dense(64)(features))
    return keras.Model(x, features)


class Subclassed(keras.Model):
    def build(self, input_shape: Any) -> None:
        self.first, self.second = (keras.layers.Dense(64, "tanh") for _ in range(2))

    def call(self, x: Any) -> Any:
        return self.second(self.first(x))


def estimator(rollout: tfppo.Rollout, gamma: float, lam: float) -> Any:
    return tfppo.advantages.gae(rollout.replace(reward=rollout.reward - 0.1), gamma, lam)


def loss_term(rows: tfppo.Rollout, outputs: tfppo.Outputs) -> dict[str, Any]:
    return {"activity": 0.01 * keras.ops.mean(outputs.features**2, axis=1)}
