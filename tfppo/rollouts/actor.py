"""Acts with a policy: `Policy.decide`, compiled to whatever runs it fastest."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from tfppo.backend import lite, programs
from tfppo.backend.programs import ArrayFunction, Arrays, Execution, Tensors
from tfppo.backend.python_state import PythonState
from tfppo.distributions.noise import NoiseLayout
from tfppo.envs.items import sized
from tfppo.envs.spaces import MASK
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import TimeStep
from tfppo.errors import brief
from tfppo.networks.policy import Decision, Policy
from tfppo.networks.row_noise import DROPOUT_SEED, draw_seeds
from tfppo.networks.weights_copy import WeightsCopy
from tfppo.resources import row_bytes
from tfppo.rollouts.batches import ceil_div
from tfppo.rollouts.lane_noise import LaneNoise

#: Noise is drawn for many steps at once, as long as that takes no more numbers than this.
_NOISE_AHEAD = 2**16
#: An input beside the policy's: the rows whose decisions will be used. A slow actor skips the rest.
WANTED = "wanted"


class Actor(Protocol):
    """Anything that can play: a policy, an export, or chance."""

    spec: Spec
    rng: np.random.Generator

    @property
    def state_sizes(self) -> Sequence[int]: ...

    def refresh(self) -> None:
        """Catches up with changed weights, or a new `rng`."""

    def decide(self, inputs: Mapping[str, np.ndarray], deterministic: bool) -> Arrays:
        """Maps the inputs of an export's `serving_default` to its outputs, for a batch."""


class PolicyActor:
    """The `Actor` for batches of any size, at most `microbatch()` rows at a time.

    One that collects has batches of `rows`, and applies any dropout. Its outputs also hold what it
    drew, under the buffer's keys. It may act with other `weights` than the policy's own.
    """

    def __init__(
        self,
        policy: Policy,
        execution: Execution,
        seeds: np.random.SeedSequence,
        rows: int | None = None,
        microbatch: Callable[[], int | None] = lambda: None,
        weights: WeightsCopy | None = None,
    ) -> None:
        self.policy, self.spec, self.rng = policy, policy.spec, np.random.default_rng(seeds)
        self.state_sizes = policy.state_sizes[policy.actor_states]
        self._execution, self._rows, self._weights = execution, rows, weights
        self._microbatch = microbatch
        self._stand_ins = weights.by_variable if weights else None
        self._drops = bool(rows and policy.has_dropout)
        #: By whether they are deterministic, by the width of the mask and by the rooms.
        self._functions: dict[tuple[int, ...], ArrayFunction] = {}
        self._rooms = {
            k: n for k, n in self.spec.first_rooms.items() if k in self.spec.actor_inputs
        }
        self._lite: list[lite.LiteFunction] = []
        self.noise = LaneNoise(self._draws(rows or 0))
        self._state = PythonState(lambda: () if execution.eager else traced_parts(policy))

    def refresh(self) -> None:
        self.noise = LaneNoise(self._draws(self._rows or 0))
        self._drop_stale_functions()
        for function in self._lite:
            function.refresh(self._stand_ins)

    def decide(self, inputs: Mapping[str, np.ndarray], deterministic: bool) -> Arrays:
        if not self._rows:  # One that collects is refreshed before each rollout.
            self._drop_stale_functions()
        kind: tuple[int, ...] = deterministic, inputs[MASK].shape[1]
        if self._rooms:
            if (rooms := {name: inputs[name].shape[1] for name in self._rooms}) != self._rooms:
                self._rooms, self.noise = rooms, LaneNoise(self._draws(self._rows or 0))
            kind += tuple(rooms.values())
        if kind not in self._functions:
            with self._state.tracing():
                self._functions[kind] = self._compile(deterministic, kind[1])
        if self._drops or not deterministic:
            noise = self.noise.take() if self._rows else next(self._draws(len(inputs[MASK])))
            inputs = {**inputs, **noise}
        outputs = self._functions[kind](inputs)
        return (
            outputs | {f"observation/{DROPOUT_SEED}": inputs[DROPOUT_SEED]}
            if self._drops
            else outputs
        )

    def _drop_stale_functions(self) -> None:
        if self._state.is_stale():
            self._functions, self._lite = {}, []

    def _noise_layout(self) -> NoiseLayout:
        return self.policy.noise_layout.widened(self.spec.width(self._rooms))

    def _draws(self, rows: int) -> Iterator[Arrays]:
        """Each step's noise, drawn for many steps at once where the batch size is fixed."""
        layout = self._noise_layout()
        per_step = rows * row_bytes({kind: (shape, "u1") for kind, shape in layout.shapes.items()})
        steps = min(128, 1 + _NOISE_AHEAD // max(1, per_step)) if self._rows else 1
        for t in itertools.cycle(range(steps)):
            if t == 0:
                drawn = layout.draw(self.rng, (steps, rows))
            seeds = {DROPOUT_SEED: draw_seeds(self.rng, rows)} if self._drops else {}
            yield {kind: noise[t] for kind, noise in drawn.items()} | seeds

    def _compile(self, deterministic: bool, mask_size: int) -> ArrayFunction:
        policy, execution, rows, most = self.policy, self._execution, self._rows, self._microbatch()
        # Pieces of equal size need the least padding.
        piece = ceil_div(rows, ceil_div(rows, most)) if rows and most else rows or most
        layout = {**policy.actor_layout, **({MASK: ((mask_size,), bool)} if mask_size else {})}
        noise_layout = None if deterministic else self._noise_layout()
        if noise_layout:
            layout |= {kind: (shape, np.float32) for kind, shape in noise_layout.shapes.items()}
        if self._drops:
            layout[DROPOUT_SEED] = (), np.int64
        specs = programs.tensor_specs(sized(layout, self._rooms), piece)

        def decide(inputs: Tensors, checked: bool = False) -> Tensors:
            decision = policy.decide(inputs, noise_layout.noise(inputs) if noise_layout else None)
            sample = {f"action/{kind}": x for kind, x in decision.sample.items()}
            return decision.outputs | sample | (parameters_of(decision) if checked else {})

        with_weights = self._weights.applied_to(decide) if self._weights else decide
        function = None
        if execution.eager:
            function = programs.on_arrays(with_weights, specs)
        elif piece and execution.host_actor:
            function = self._to_lite(functools.partial(decide, checked=True), specs)
        if function is None:
            xla = bool(piece) and execution.uses_xla(lambda: policy.suits_xla)
            function = programs.traced_once(with_weights, specs, xla=xla and self._state.suits_xla)
        if piece and piece != self._rows:
            return functools.partial(_in_pieces, function, piece)
        return function

    def _to_lite(
        self, decide: Callable[[Tensors], Tensors], specs: dict[str, tf.TensorSpec]
    ) -> ArrayFunction | None:
        """The LiteRT form of `decide`, if there is one and it gives what Keras gives."""
        rows = specs[next(iter(specs))].shape[0]
        noise = self._noise_layout().draw(np.random.default_rng(0), (rows,))
        examples = self.policy.examples(rows, self.spec.first_rooms | self._rooms) | noise
        examples |= {MASK: np.ones(specs[MASK].shape, bool)} if MASK in specs else {}
        try:
            function = lite.LiteFunction(decide, specs, self.policy.variables)
            ours, expected = function(examples), programs.on_arrays(decide, specs)(examples)
            for name, values in expected.items():
                if not agree(ours[name], values):
                    raise ValueError(f"its {name} differs from the Keras policy's")
        except lite.TooLarge:
            return None
        except MemoryError:
            raise
        except Exception as error:
            cause = brief(str(error).strip().partition("\n")[0], 120)
            warnings.warn(
                f"Acting is slower, as LiteRT cannot run this policy: {cause}", stacklevel=2
            )
            return None
        function.keep_outputs([name for name in expected if not name.startswith("parameter/")])
        self._lite.append(function)
        function.refresh(self._stand_ins)
        return function


class Player:
    """An actor at a time step: it keeps each lane's memory, and writes the actions."""

    def __init__(self, actor: Actor, time_step: TimeStep, deterministic: bool = False) -> None:
        self.actor, self.time_step, self.deterministic = actor, time_step, deterministic
        self.state = [np.zeros((time_step.lanes, size), np.float32) for size in actor.state_sizes]
        self._inputs = time_step.inputs | {MASK: time_step.mask, WANTED: time_step.active}
        policy = getattr(actor, "policy", None)
        self._routes = policy if policy and len(policy.experts) > 1 else None

    def play(self, lanes: np.ndarray | None = None) -> tuple[Arrays, list[np.ndarray]]:
        """Decides for the `lanes`, or all. Returns the outputs and the state before them."""
        step, before, inputs = self.time_step, self.state, self._inputs
        if step.rooms:  # Their arrays are replaced as they grow.
            inputs.update(step.inputs)
        if lanes is not None:
            inputs[WANTED] = lanes & step.active
        if self._routes and (stray := stray_task(self._routes, inputs, step.active)):
            raise step.error(*stray)
        if before:
            self._earlier = before
            before = [np.where(step.first[:, None], 0, state) for state in before]
            inputs.update((f"state_{i}", state) for i, state in enumerate(before))
        outputs = self.actor.decide(inputs, self.deterministic)
        if before:
            self.state = [
                np.where(step.active[:, None], outputs[f"next_state_{i}"], state)
                for i, state in enumerate(before)
            ]
        step.write_actions(outputs, lanes)
        return outputs, before

    def keep_only(self, stepped: np.ndarray | None) -> None:
        """Takes the latest decisions out of the memory of the copies that have not `stepped`."""
        if self.state and stepped is not None:
            kept = stepped.repeat(self.time_step.lanes // len(stepped))[:, None]
            self.state = [np.where(kept, *x) for x in zip(self.state, self._earlier, strict=True)]


def traced_parts(policy: Policy) -> list[object]:
    """The objects whose code a pass through `policy` runs. Its loss terms are not among them."""
    return [*policy.experts, policy.continuous] if type(policy) is Policy else [policy]


def parameters_of(decision: Decision) -> Tensors:
    """A fresh policy's actions hardly depend on its weights, but these do."""
    parts = decision.distribution.parts.values()
    named = ((name, vars(part).get(name)) for part in parts for name in part.parameters)
    return {f"parameter/{name}": x for name, x in named if x is not None}


def agree(ours: np.ndarray, expected: np.ndarray) -> bool:
    """To a thousandth of their usual size, but for the few choices that rounding may tip."""
    sizes = np.abs(expected.astype(float))
    sizes = sizes[sizes < 1e8]  # Not the logits of illegal choices.
    tolerance = 1e-3 * sizes.sum() / max(1, sizes.size) + 1e-7
    return bool(np.isclose(ours, expected, 1e-3, tolerance, equal_nan=True).mean() >= 0.99)


def stray_task(
    policy: Policy, inputs: Mapping[str, np.ndarray], rows: np.ndarray | bool
) -> tuple[int, str, str] | None:
    """The first of `rows` whose task id names no expert, the problem and its fix."""
    if len(policy.experts) == 1:
        return None
    (key, index, start), count = policy.task_element(), len(policy.experts)
    ids = inputs[key].reshape(len(inputs[key]), -1)[:, index]
    for row in np.flatnonzero(rows & ((ids < start) | (ids >= start + count) | (ids % 1 != 0))):
        fix = (
            f" {count} experts take the whole numbers {start} to {start + count - 1}. Check "
            "`num_experts` and `expert_key`."
        )
        return int(row), f"gave the expert id {ids[row]:g}, out of range", fix
    return None


def _in_pieces(function: ArrayFunction, size: int, inputs: Mapping[str, np.ndarray]) -> Arrays:
    """The last piece is filled up with copies of its last row, so that all have the same size."""
    rows, pieces = len(inputs[MASK]), []
    for start in range(0, rows, size):
        some = np.minimum(np.arange(start, start + size), rows - 1)
        pieces.append(function({name: array[some] for name, array in inputs.items()}))
    return {name: np.concatenate([piece[name] for piece in pieces])[:rows] for name in pieces[0]}
