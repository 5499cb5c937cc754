"""A stack of Dense layers in NumPy: a tenth of the cost of calling into TensorFlow each step.

It holds no logic of its own. Weights are copied from the Keras layers, and the result is checked
against theirs before it is trusted.
"""

import warnings
from collections.abc import Callable, Mapping

import numpy as np

from tfppo.envs.spaces import stored_dtype
from tfppo.networks.encoders import Encoder
from tfppo.networks.policy import Policy
from tfppo.networks.preprocessor import Preprocessor

Array = np.ndarray

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.2 * x),
}
#: Up to so many multiplications, OpenBLAS stays on one thread. Beyond, it waits for other cores,
#: which takes milliseconds when environments or other runs keep them busy.
_ONE_THREAD = 2**18


class HostNetwork:
    """The actor of a feed-forward policy with one expert."""

    def __init__(self, policy: Policy) -> None:
        self._expert, self._actions = policy.experts[0], policy.spec.actions
        self._activation = _ACTIVATIONS[policy.config.activation]
        self.refresh()

    @classmethod
    def of(cls, policy: Policy) -> "HostNetwork | None":
        """The twin of `policy`'s actor, or None if it has none."""
        trunk = policy.experts[0].actor
        if (
            len(policy.experts) > 1
            or trunk.memory
            or not isinstance(trunk.encoder, Encoder)
            or any(preprocessor.axes for preprocessor in trunk.inputs.values())
            or policy.config.activation not in _ACTIVATIONS
        ):
            return None
        twin, rng = cls(policy), np.random.default_rng(0)
        probe = {
            key: rng.uniform(0, 3, (1, *space.shape)).astype(stored_dtype(space))
            for key, space in policy.spec.actor_inputs.items()
        }
        ours, theirs = twin(probe), policy.forward(probe, [], critic=False).parameters
        for key in theirs:
            if np.abs(ours[key] - theirs[key]).max() > 1e-3 * np.abs(theirs[key]).max() + 1e-6:
                warnings.warn(
                    "The NumPy actor disagrees with the model; not using it.", stacklevel=2
                )
                return None
        return twin

    def refresh(self) -> None:
        """Copies the current weights."""
        trunk, head = self._expert.actor, self._expert.policy_head
        self._inputs = [(key, _twin(preprocessor)) for key, preprocessor in trunk.inputs.items()]
        layers = (*trunk.encoder.hidden, head.linear)
        *self._hidden, (kernel, bias) = [(x.kernel.numpy(), x.bias.numpy()[None]) for x in layers]
        self._split = split = self._actions.heads * self._actions.width
        if self._actions.size:
            kernel[:, split:] *= head.radius
            bias[:, split:] = head.centre + head.radius * bias[:, split:]
            self._log_std = (head.log_std.numpy() + np.log(head.radius))[None]
        self._head = kernel, bias

    def __call__(self, observation: Mapping[str, Array]) -> dict[str, Array]:
        parts = [prepare(observation[key]) for key, prepare in self._inputs]
        x = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        for kernel, bias in self._hidden:
            x = self._activation(_product(x, kernel) + bias)
        x = _product(x, self._head[0]) + self._head[1]
        parameters = {}
        if self._split:
            parameters["logits"] = x[:, : self._split].reshape(len(x), self._actions.heads, -1)
        if self._actions.size:
            parameters["mean"], parameters["log_std"] = x[:, self._split :], self._log_std
        return parameters


def _product(x: Array, kernel: Array) -> Array:
    rows = _ONE_THREAD // kernel.size
    if not 0 < rows < len(x):
        return x.dot(kernel)
    return np.concatenate([x[i : i + rows].dot(kernel) for i in range(0, len(x), rows)])


def _twin(preprocessor: Preprocessor) -> Callable[[Array], Array]:
    columns, values, factor = (
        preprocessor.columns,
        preprocessor.values,
        np.float32(preprocessor.factor),
    )
    if columns is not None:
        return lambda x: (x.reshape(len(x), -1)[:, columns] == values).astype(np.float32)
    if preprocessor.normalizer is None and factor == 1:
        return lambda x: x.reshape(len(x), -1).astype(np.float32, copy=False)
    if preprocessor.normalizer is None:
        return lambda x: x.reshape(len(x), -1).astype(np.float32) * factor
    shift = preprocessor.normalizer.shift.numpy().reshape(1, -1)
    scale = preprocessor.normalizer.scale.numpy().reshape(1, -1)
    high = np.full_like(scale, preprocessor.limit)
    low = -high

    def standardise(x: Array) -> Array:
        x = (x.reshape(len(x), -1).astype(np.float32, copy=False) - shift) * scale
        return np.minimum(np.maximum(x, low), high)

    return standardise
