"""LSTM and GRU layers that reset at episode starts and can sit rows out.

Keras' own recurrent layers cannot reset in mid-sequence. Here only the recurrent product is inside
the loop over time, forwards and backwards; all else is done for the whole sequence at once.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfppo.maths.loops import scan
from tfppo.maths.products import matmul, outer_sum
from tfppo.networks.layer import Part
from tfppo.rollout import Tensor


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

    def cell(self, outer: Tensor, inner: Tensor, state: Tensor) -> Tensor:
        """The next state, from the input's and the last output's products with their kernels."""
        raise NotImplementedError

    def unroll(
        self, x: Tensor, state: Tensor, first: Tensor | None, advance: Tensor | None
    ) -> Tensor:
        """The state after each row of `x` [rows, features], starting from `state` [lanes, size].

        With `first` [time, lanes], the rows are that many steps of every lane, and the state is
        zeroed where it is set. Without, they are one step. Only rows in `advance` change the state.
        """
        outer = matmul(x, self.kernel.value) + self.bias.value
        kernel = tf.convert_to_tensor(self.recurrent_kernel.value)
        if first is None:
            return self._step(outer, state[:, : self.units] @ kernel, state, advance=advance)
        outer = tf.reshape(outer, (*first.shape, -1))
        advance = None if advance is None else tf.reshape(advance, first.shape)
        return tf.reshape(
            self._sequence(first, advance)(outer, kernel, state), (-1, self.state_size)
        )

    def _step(self, outer: Tensor, inner: Tensor, state: Tensor, *, advance: Tensor) -> Tensor:
        after = self.cell(outer, inner, state)
        return after if advance is None else tf.where(advance[:, None], after, state)

    def _sequence(self, first: Tensor, advance: Tensor) -> Callable[..., Tensor]:
        """The function from `outer` [time, lanes, width], the kernel and a start to all states."""
        units, reset = self.units, first[..., None]
        flags = {"reset": reset} | ({} if advance is None else {"advance": advance})

        @tf.custom_gradient
        def sequence(outer: Tensor, kernel: Tensor, start: Tensor) -> Any:
            def forward(state: Tensor, now: dict[str, Tensor]) -> Any:
                state = tf.where(now["reset"], 0.0, state)
                inner = state[:, :units] @ kernel
                state = self._step(now["outer"], inner, state, advance=now.get("advance"))
                return state, state

            _, after = scan(forward, start, flags | {"outer": outer})

            def gradient(d_after: Tensor) -> Any:
                before = tf.where(reset, 0.0, tf.concat([start[None], after[:-1]], axis=0))
                output = tf.reshape(before[..., :units], (-1, units))
                inner, transposed = tf.reshape(output @ kernel, outer.shape), tf.transpose(kernel)

                def backward(d_state: Tensor, now: dict[str, Any]) -> Any:
                    with tf.GradientTape() as tape:
                        tape.watch(now["sources"])
                        state = self._step(*now["sources"], advance=now.get("advance"))
                    d_outer, d_inner, d_state = tape.gradient(
                        state, now["sources"], d_state + now["d_after"]
                    )
                    d_state += tf.pad(d_inner @ transposed, [[0, 0], [0, self.state_size - units]])
                    return tf.where(now["reset"], 0.0, d_state), (d_outer, d_inner)

                steps = flags | {"sources": (outer, inner, before), "d_after": d_after}
                d_start, (d_outer, d_inner) = scan(
                    backward, tf.zeros_like(start), steps, (tf.float32, tf.float32), reverse=True
                )
                d_inner = tf.reshape(d_inner, (-1, self.gates * units))
                return d_outer, outer_sum(output, d_inner), d_start

            return after, gradient

        return sequence


class LSTM(Memory):
    """Hochreiter and Schmidhuber 1997. The state is the output followed by the cell."""

    gates, states = 4, 2

    def cell(self, outer: Tensor, inner: Tensor, state: Tensor) -> Tensor:
        write, keep, new, read = tf.split(outer + inner, 4, axis=-1)
        _, cell = tf.split(state, 2, axis=-1)
        cell = tf.sigmoid(keep + 1.0) * cell + tf.sigmoid(write) * tf.tanh(new)
        return tf.concat([tf.sigmoid(read) * tf.tanh(cell), cell], axis=-1)


class GRU(Memory):
    """Cho et al. 2014, with the reset gate applied after the recurrent product."""

    gates, states = 3, 1

    def cell(self, outer: Tensor, inner: Tensor, state: Tensor) -> Tensor:
        outer, inner = tf.split(outer, 3, axis=-1), tf.split(inner, 3, axis=-1)
        keep, recall = tf.sigmoid(outer[0] + inner[0]), tf.sigmoid(outer[1] + inner[1])
        return keep * state + (1.0 - keep) * tf.tanh(outer[2] + recall * inner[2])


CELLS: dict[str, type[Memory]] = {"lstm": LSTM, "gru": GRU}
