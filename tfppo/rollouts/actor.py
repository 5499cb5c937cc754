"""Acting: from a frame's observations to its actions, with the recurrent state kept here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import direct, has_gpu, suits_xla
from tfppo.config import Config
from tfppo.distributions.action import ILLEGAL
from tfppo.envs.spaces import stored_dtype
from tfppo.envs.time_step import TimeStep
from tfppo.errors import EnvError
from tfppo.maths.loops import in_pieces
from tfppo.networks.host import HostNetwork
from tfppo.networks.policy import Policy

Arrays = dict[str, np.ndarray]
#: From observations and state to distribution parameters and the next state.
Network = Callable[
    [Mapping[str, np.ndarray], Sequence[np.ndarray]], tuple[Arrays, list[np.ndarray]]
]


class Actor:
    """Runs a policy's actor on batches of `rows` raw observations, or of any number if None."""

    def __init__(self, policy: Policy, config: Config, rows: int | None, seed: Any = None) -> None:
        self.policy, self.spec = policy, policy.spec
        self.state_sizes = policy.state_sizes[policy.actor_states]
        self.rng = np.random.default_rng(seed)
        fast = config.host_actor and not config.eager and not has_gpu()
        self._host = HostNetwork.of(policy) if fast else None
        self._graph = None if self._host else _graph_network(policy, config, rows)
        self._task = policy.task_element() if len(policy.experts) > 1 else None
        self._padded = bool(self.spec.mask_index.any())
        self._rows = rows
        self._noise: Iterator[Any] = iter(())

    def refresh(self) -> None:
        """Catches up with the policy's weights, and drops noise that was drawn ahead."""
        self._noise = iter(())
        if self._host:
            self._host.refresh()

    def decide(
        self,
        observation: Mapping[str, np.ndarray],
        mask: np.ndarray,
        state: Sequence[np.ndarray],
        deterministic: bool,
    ) -> tuple[Arrays, list[np.ndarray]]:
        """An unclipped sample (see `Rollout.action`) and the next state."""
        if self._graph:
            parameters, after = self._graph(observation, state)
        elif self._host:
            parameters, after = self._host(observation), []
        logits, mean, sample = parameters.get("logits"), parameters.get("mean"), {}
        if not deterministic:
            gumbel, normal = next(self._noise, None) or self._draw(len(mask))
        if logits is not None:
            if self._padded or mask.size:
                logits = np.where(self.spec.legal(mask), logits, ILLEGAL)
            sample["discrete"] = (logits if deterministic else logits + gumbel).argmax(-1)
        if mean is not None:
            spread = 0 if deterministic else np.exp(parameters["log_std"]) * normal
            sample["continuous"] = mean + spread
        return sample, after

    def stray_task(
        self, observation: Mapping[str, np.ndarray], rows: Any
    ) -> tuple[int, str] | None:
        """The first of `rows` whose task id names no expert, and what to say about it."""
        if self._task is None:
            return None
        (key, index, start), count = self._task, len(self.policy.experts)
        ids = observation[key].reshape(len(observation[key]), -1)[:, index]
        for row in np.flatnonzero(rows & ((ids < start) | (ids >= start + count) | (ids % 1 != 0))):
            return int(row), (
                f"gave the expert id {ids[row]:g}, out of range: {count} experts take the whole "
                f"numbers {start} to {start + count - 1}. Check --num_experts and --expert_key."
            )
        return None

    def _draw(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Draws noise for many steps at once where the batch size is fixed. Returns the first."""
        actions = self.spec.actions
        per_step = rows * (actions.heads * actions.width + actions.size)
        steps = min(128, 1 + 2**16 // per_step) if self._rows else 1
        gumbel = self.rng.gumbel(size=(steps, rows, actions.heads, actions.width)).astype(
            np.float32
        )
        normal = self.rng.standard_normal((steps, rows, actions.size), np.float32)
        self._noise = zip(gumbel, normal, strict=True)
        return next(self._noise)


class Player:
    """An actor at a frame: it resets and advances each lane's memory, and writes the actions."""

    def __init__(self, actor: Any, frame: TimeStep, deterministic: bool = False) -> None:
        self.actor, self.frame, self.deterministic = actor, frame, deterministic
        self.state = [np.zeros((frame.lanes, size), np.float32) for size in actor.state_sizes]

    def play(self) -> tuple[Arrays, list[np.ndarray]]:
        """Decides for every lane. Returns the sample and the state that it was based on."""
        frame, before = self.frame, self.state
        if stray := self.actor.stray_task(frame.inputs, frame.active):
            raise EnvError(f"{frame.describe(stray[0])} {stray[1]}")
        if before:
            before = [np.where(frame.first[:, None], 0, state) for state in before]
        sample, after = self.actor.decide(frame.inputs, frame.mask, before, self.deterministic)
        if after:
            self.state = [
                np.where(frame.active[:, None], *pair) for pair in zip(after, before, strict=True)
            ]
        frame.spec.actions.decode(sample, frame.action)
        return sample, before


def _graph_network(policy: Policy, config: Config, rows: int | None) -> Network:
    """The actor as one TensorFlow call. Each output costs time, so they are packed into one."""
    inputs, actions = policy.spec.actor_inputs, policy.spec.actions
    state_sizes = policy.state_sizes[policy.actor_states]
    sizes = {"logits": actions.heads * actions.width, "mean": actions.size, "log_std": actions.size}
    sizes = {name: size for name, size in sizes.items() if size}
    ends = np.cumsum([0, *sizes.values(), *state_sizes])
    columns = list(map(slice, ends[:-1], ends[1:]))

    def forward(*tensors: tf.Tensor) -> tf.Tensor:
        observation = dict(zip(inputs, tensors, strict=False))
        outputs = policy.forward(observation, tensors[len(inputs) :], critic=False)
        flat = [tf.reshape(outputs.parameters[name], (-1, size)) for name, size in sizes.items()]
        return tf.concat([*flat, *outputs.state], axis=1)

    def bounded(*tensors: tf.Tensor) -> tf.Tensor:
        if not rows or rows <= (config.microbatch_size or rows):
            return forward(*tensors)
        return in_pieces(
            lambda some: forward(*(tf.gather(x, some) for x in tensors)),
            rows,
            config.microbatch_size or rows,
        )

    call: Any = bounded
    if not config.eager:
        specs = [
            tf.TensorSpec((rows, *space.shape), stored_dtype(space)) for space in inputs.values()
        ]
        specs += [tf.TensorSpec((rows, size)) for size in state_sizes]
        call = direct(bounded, specs, xla=bool(rows) and suits_xla(policy, config))

    def network(observation: Any, state: Any) -> tuple[Arrays, list[np.ndarray]]:
        tensors = [*(tf.constant(observation[key]) for key in inputs), *map(tf.constant, state)]
        packed = call(*tensors).numpy()
        parts = [packed[:, part] for part in columns]
        parameters = dict(zip(sizes, parts, strict=False))
        if actions.heads:
            parameters["logits"] = parts[0].reshape(-1, actions.heads, actions.width)
        return parameters, parts[len(sizes) :]

    return network
