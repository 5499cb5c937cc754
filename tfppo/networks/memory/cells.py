"""The LSTM and the GRU, as Keras RNN cells that also offer a fast pass over a whole sequence.

In that pass only the recurrent product is inside the loop over time, forwards and backwards. All
else is done for the whole sequence at once.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tfppo.maths.loops import merge_axes, scan
from tfppo.networks.layer import Layer, matmul, outer_sum

Tensor: TypeAlias = tf.Tensor


class GatedCell(Layer):
    """A cell whose state is one tensor, which begins with its output."""

    gates: int
    states: int

    def __init__(self, units: int, name: str | None = None) -> None:
        super().__init__(name=name)
        self.units = self.output_size = units
        self.state_size = self.states * units

    def build(self, input_shape: Sequence[int]) -> None:  # type: ignore[override]
        width = self.gates * self.units
        self.kernel = self.add_weight((input_shape[-1], width), "orthogonal", name="kernel")
        self.recurrent_kernel = self.add_weight((self.units, width), "orthogonal", name="recurrent")
        self.bias = self.add_weight((width,), "zeros", name="bias")

    def cell(self, outer: Tensor, inner: Tensor, state: Tensor) -> Tensor:
        """The next state, from the input's and the last output's products with their kernels."""
        raise NotImplementedError

    def call(self, x: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        (state,) = states
        inner = state[:, : self.units] @ self.recurrent_kernel.value
        after = self.cell(x @ self.kernel.value + self.bias.value, inner, state)
        return after[:, : self.units], [after]

    def unroll(
        self, x: Tensor, states: Sequence[Tensor], first: Tensor, advance: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        """See `RecurrentCore`."""
        outer = matmul(merge_axes(x), self.kernel.value) + self.bias.value
        outer = tf.reshape(outer, (*first.shape, -1))
        kernel = tf.convert_to_tensor(self.recurrent_kernel.value)
        after = self._sequence(first, advance)(outer, kernel, states[0])
        return after[..., : self.units], [after]

    def _step(
        self, outer: Tensor, inner: Tensor, state: Tensor, *, advance: Tensor | None
    ) -> Tensor:
        after = self.cell(outer, inner, state)
        return after if advance is None else tf.where(advance[:, None], after, state)

    def _sequence(self, first: Tensor, advance: Tensor | None) -> Callable[..., Tensor]:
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


class LSTM(GatedCell):
    """Hochreiter and Schmidhuber 1997. The state is the output followed by the cell."""

    gates, states = 4, 2

    def cell(self, outer: Tensor, inner: Tensor, state: Tensor) -> Tensor:
        write, keep, new, read = tf.split(outer + inner, 4, axis=-1)
        _, cell = tf.split(state, 2, axis=-1)
        cell = tf.sigmoid(keep + 1.0) * cell + tf.sigmoid(write) * tf.tanh(new)
        return tf.concat([tf.sigmoid(read) * tf.tanh(cell), cell], axis=-1)


class GRU(GatedCell):
    """Cho et al. 2014, with the reset gate applied after the recurrent product."""

    gates, states = 3, 1

    def cell(self, outer: Tensor, inner: Tensor, state: Tensor) -> Tensor:
        outer, inner = tf.split(outer, 3, axis=-1), tf.split(inner, 3, axis=-1)
        keep, recall = tf.sigmoid(outer[0] + inner[0]), tf.sigmoid(outer[1] + inner[1])
        return keep * state + (1.0 - keep) * tf.tanh(outer[2] + recall * inner[2])


CELLS: dict[str, type[GatedCell]] = {"lstm": LSTM, "gru": GRU}
