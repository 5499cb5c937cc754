"""LSTM and GRU layers that reset at episode starts and can sit rows out.

Keras' own recurrent layers cannot reset in mid-sequence. Here only the recurrent product is inside
the loop over time, forwards and backwards; all else is done for the whole sequence at once.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfppo.models.part import Part


class Memory(Part):
    """One recurrent layer. Its state is one tensor, which begins with its output."""

    gates: int
    states: int

    def __init__(self, features: int, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.state_size = units, self.states * units
        width = self.gates * units
        self.kernel = self.add_weight((features, width), "orthogonal", name="kernel")
        self.recurrent_kernel = self.add_weight((units, width), "orthogonal", name="recurrent")
        self.bias = self.add_weight((width,), "zeros", name="bias")
        self.built = True

    def cell(self, outer: tf.Tensor, inner: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """The next state, from the input's and the last output's products with their kernels."""
        raise NotImplementedError

    def unroll(
        self, x: tf.Tensor, state: tf.Tensor, first: tf.Tensor | None, advance: tf.Tensor | None
    ) -> tf.Tensor:
        """The state after each row of `x` [rows, features], starting from `state` [lanes, size].

        With `first` [time, lanes], the rows are that many steps of every lane, and the state is
        zeroed where it is set. Without, they are one step. Only rows in `advance` change the state.
        """
        outer = x @ self.kernel.value + self.bias.value
        kernel = tf.convert_to_tensor(self.recurrent_kernel.value)
        if first is None:
            return self._step(outer, state[:, : self.units] @ kernel, state, advance)
        outer = tf.reshape(outer, (*first.shape, -1))
        advance = None if advance is None else tf.reshape(advance, first.shape)
        return tf.reshape(self._scan(first, advance)(outer, kernel, state), (-1, self.state_size))

    def _step(
        self, outer: tf.Tensor, inner: tf.Tensor, state: tf.Tensor, advance: Any
    ) -> tf.Tensor:
        after = self.cell(outer, inner, state)
        return after if advance is None else tf.where(advance[:, None], after, state)

    def _scan(self, first: tf.Tensor, advance: tf.Tensor | None) -> Callable[..., tf.Tensor]:
        steps, units, reset = first.shape[0], self.units, first[..., None]

        def at(x: tf.Tensor | None, t: tf.Tensor) -> Any:
            return None if x is None else x[t]

        @tf.custom_gradient
        def scan(outer: tf.Tensor, kernel: tf.Tensor, start: tf.Tensor) -> Any:
            def forward(t: tf.Tensor, state: tf.Tensor) -> Any:
                state = tf.where(reset[t], 0.0, state)
                state = self._step(outer[t], state[:, :units] @ kernel, state, at(advance, t))
                return state, [state]

            _, (after,) = _loop(forward, start, steps, outputs=1)

            def gradient(d_after: tf.Tensor) -> Any:
                before = tf.where(reset, 0.0, tf.concat([start[None], after[:-1]], axis=0))
                output = tf.reshape(before[..., :units], (-1, units))
                inner, transposed = tf.reshape(output @ kernel, outer.shape), tf.transpose(kernel)

                def backward(t: tf.Tensor, d_state: tf.Tensor) -> Any:
                    sources = [outer[t], inner[t], before[t]]
                    with tf.GradientTape() as tape:
                        tape.watch(sources)
                        state = self._step(*sources, at(advance, t))
                    d_outer, d_inner, d_state = tape.gradient(state, sources, d_state + d_after[t])
                    d_state += tf.pad(d_inner @ transposed, [[0, 0], [0, self.state_size - units]])
                    return tf.where(reset[t], 0.0, d_state), [d_outer, d_inner]

                d_start, (d_outer, d_inner) = _loop(backward, 0 * start, steps, 2, reverse=True)
                d_kernel = tf.matmul(
                    output, tf.reshape(d_inner, (-1, self.gates * units)), transpose_a=True
                )
                return d_outer, d_kernel, d_start

            return after, gradient

        return scan


class LSTM(Memory):
    """Hochreiter and Schmidhuber 1997. The state is the output followed by the cell."""

    gates, states = 4, 2

    def cell(self, outer: tf.Tensor, inner: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        write, keep, new, read = tf.split(outer + inner, 4, axis=-1)
        _, cell = tf.split(state, 2, axis=-1)
        cell = tf.sigmoid(keep + 1.0) * cell + tf.sigmoid(write) * tf.tanh(new)
        return tf.concat([tf.sigmoid(read) * tf.tanh(cell), cell], axis=-1)


class GRU(Memory):
    """Cho et al. 2014, with the reset gate applied after the recurrent product."""

    gates, states = 3, 1

    def cell(self, outer: tf.Tensor, inner: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        outer, inner = tf.split(outer, 3, axis=-1), tf.split(inner, 3, axis=-1)
        keep, recall = tf.sigmoid(outer[0] + inner[0]), tf.sigmoid(outer[1] + inner[1])
        return keep * state + (1.0 - keep) * tf.tanh(outer[2] + recall * inner[2])


CELLS: dict[str, type[Memory]] = {"lstm": LSTM, "gru": GRU}


def _loop(
    body: Callable[..., Any], carry: tf.Tensor, steps: int, outputs: int, reverse: bool = False
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Runs `carry, results = body(t, carry)` over time. Returns the last carry and all results."""
    shapes: list[tf.TensorShape] = []

    def step(i: tf.Tensor, carry: tf.Tensor, arrays: list[tf.TensorArray]) -> Any:
        t = steps - 1 - i if reverse else i
        carry, results = body(t, carry)
        shapes[:] = [result.shape for result in results]
        return i + 1, carry, [a.write(t, result) for a, result in zip(arrays, results, strict=True)]

    arrays = [tf.TensorArray(tf.float32, steps) for _ in range(outputs)]
    _, carry, arrays = tf.while_loop(
        lambda i, *_: i < steps, step, (0, carry, arrays), maximum_iterations=steps
    )
    return carry, [
        tf.ensure_shape(a.stack(), (steps, *s)) for a, s in zip(arrays, shapes, strict=True)
    ]
