"""The one loss, and its gradient over a minibatch, summed microbatch by microbatch."""

import contextlib
import functools
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend import graphs
from tfppo.backend.python_state import PythonState
from tfppo.config import Config
from tfppo.maths.loops import loop
from tfppo.networks.memory.recurrent import State
from tfppo.networks.policy import Policy
from tfppo.ppo import terms, user_terms
from tfppo.ppo.hyperparameters import Hyperparameters
from tfppo.ppo.multipliers import Multipliers
from tfppo.ppo.recompute import Gradient, differentiate, through_time
from tfppo.ppo.terms import LossTerm, Outputs, Tensors
from tfppo.ppo.weights import Weighting, row_counts
from tfppo.rollout import Rollout
from tfppo.rollouts.actor import traced_parts
from tfppo.rollouts.batches import BatchSettings, BatchSizes, in_segments
from tfppo.rollouts.buffer import Buffer
from tfppo.rollouts.pieces import Pieces
from tfppo.rollouts.sweep import forward_rows


class Loss:
    """An `objective`, the entropy, the value loss and the user's `losses`, on a buffer's rows."""

    def __init__(
        self,
        policy: Policy,
        buffer: Buffer,
        config: Config,
        losses: Sequence[object],
        worker_weight: float = 1.0,
        objective: type[terms.Objective] = terms.Surrogate,
        pieces: Pieces | None = None,
    ) -> None:
        self.pieces = pieces or Pieces()
        self.policy, self.buffer, self._config, self._objective = policy, buffer, config, objective
        experts, self.batches = len(policy.experts), config.select(BatchSettings)
        self.weighting = config.select(Weighting, num_experts=experts, worker_weight=worker_weight)
        self.multipliers = (
            Multipliers(policy.spec, config.constraints) if config.constraints else None
        )
        self._extra_terms: list[LossTerm] = []
        self._term_names: list[str] = []
        self._state = PythonState(lambda: self._extra_terms)
        if not losses:
            return
        seeds = config.seeds("loss terms")
        self._extra_terms = user_terms.make_terms(policy, losses, buffer.layout, seeds)
        with contextlib.suppress(user_terms.MissingExtra):  # The key may be registered later.
            self._names()

    @property
    def sizes(self) -> BatchSizes:
        buffer, recurrent = self.buffer, bool(self.policy.state_sizes)
        return BatchSizes.of(self.pieces.of(self.batches), buffer.capacity, buffer.lanes, recurrent)

    def parts(self) -> list[object]:
        """The objects whose code it runs."""
        return [*traced_parts(self.policy), *self._extra_terms]

    def totals(self, minibatch_of: tf.Tensor, slots: int) -> tf.Tensor:
        return self.weighting.totals(self.buffer.rollout(), self.sizes, minibatch_of, slots)

    def gradient(
        self,
        order: tf.Tensor,
        start: tf.Tensor,
        stop: tf.Tensor,
        totals: tf.Tensor,
        hyperparameters: Hyperparameters,
        any_size: bool = False,
        variables: Sequence[keras.Variable] | None = None,
    ) -> Gradient:
        """This worker's share of the gradient and statistics of the chunks `order[start:stop]`.

        Unless `any_size`, they are at most a minibatch. The `variables` are the trainable ones.
        """
        sizes, buffer = self.sizes, self.buffer
        variables = self.policy.trainable_variables if variables is None else variables
        sources = [variable.value for variable in variables]
        nothing = self.no_gradient(variables)
        keys = [key for key in buffer if key != "valid" and not key.startswith("state/")]
        # Dropout in a term follows the row and the epoch's order, but never the microbatch.
        salt = tf.reduce_sum(order[:16] * tf.range(1, order[:16].shape[0] + 1)) * 1_000_003

        def loss_of(segment: Tensors, state: State) -> tuple[tf.Tensor, Tensors, State]:
            rows = Rollout.from_keys(buffer.take(segment["rows"], keys))
            rows = rows.replace(valid=segment["valid"], state=tuple(state))
            rows = rows.replace(reward_scale=buffer.reward_scale.read_value())
            forward, history = forward_rows(self.policy, rows, sizes.segment, state, training=True)
            outputs = Outputs.of(self.policy, forward, rows.action_mask)
            values = self._values(rows, outputs, totals, hyperparameters, salt + segment["rows"])
            return *self.share(rows, values, totals, hyperparameters), history.last()

        def microbatch(start: tf.Tensor) -> Gradient:
            places = start + tf.range(sizes.microbatch)
            chunks = tf.gather(order, tf.minimum(places, sizes.chunks - 1))
            rows, valid = buffer.chunk_rows(chunks, sizes.length, fill=True)
            state = buffer.chunk_states(chunks, rows[0])
            whole = {"rows": rows, "valid": valid & (places < stop)}
            segments = {key: in_segments(x, sizes.segment) for key, x in whole.items()}
            if sizes.segment < sizes.length:
                return through_time(loss_of, segments, state, sources, nothing)
            return differentiate(loss_of, {k: x[0] for k, x in segments.items()}, state, sources)[0]

        if sizes.microbatch == sizes.minibatch and not any_size:
            return microbatch(start)

        def accumulate(start: tf.Tensor, total: Gradient) -> tuple[tf.Tensor, Gradient]:
            return start + sizes.microbatch, tf.nest.map_structure(tf.add, total, microbatch(start))

        return loop(lambda start, _: start < stop, accumulate, (start, nothing))[1]

    def share(
        self, rows: Rollout, values: Tensors, totals: tf.Tensor, hyperparameters: Hyperparameters
    ) -> tuple[tf.Tensor, Tensors]:
        """These rows' share of their minibatch's loss, Σ coef[expert] × mask × value / N[expert].

        Also returns each named value's Σ mask × value, by expert.
        """
        coefficients = {
            "policy_loss": hyperparameters.policy_coef,
            "policy_entropy": -hyperparameters.entropy_coef,
            "value_loss": hyperparameters.value_coef,
        }
        masks, counts = self.weighting.masks(rows), row_counts(totals)
        loss, sums = tf.zeros(()), {}
        for name, value in values.items():
            mask, count = masks.of(name), counts.of(name)
            sums[name] = tf.reduce_sum(tf.where(mask > 0, mask * value[:, None], 0.0), axis=0)
            coefficient = coefficients.get(name, hyperparameters.loss_coef)
            loss += tf.reduce_sum(coefficient * tf.math.reciprocal_no_nan(count) * sums[name])
        return loss, sums

    def no_gradient(self, variables: Sequence[keras.Variable]) -> Gradient:
        return [tf.zeros(each.shape, each.dtype) for each in variables], self.no_sums()

    def no_sums(self) -> Tensors:
        """Zeros under the name of every value that the terms give."""
        return dict.fromkeys(self._names(), tf.zeros(len(self.policy.experts)))

    def _names(self) -> list[str]:
        ours = [*self._objective.names(self.policy.ratio_groups), "policy_entropy", "value_loss"]
        if self._extra_terms and self._state.has_changed():
            with tf.init_scope(), self._state.tracing():
                terms, layout = self._extra_terms, self.buffer.layout
                self._term_names = user_terms.names_of(terms, self.policy, layout, ours)
        return [*ours, *self._term_names]

    def suits_xla(self) -> bool:
        terms = (user_terms.try_on(x, self.policy, self.buffer.layout) for x in self._extra_terms)
        runs = (functools.partial(run, np.arange(2)) for run in terms)
        return self.policy.suits_xla and all(map(graphs.suits_xla, runs))

    def _values(
        self,
        rows: Rollout,
        outputs: Outputs,
        totals: tf.Tensor,
        hyperparameters: Hyperparameters,
        seeds: tf.Tensor,
    ) -> Tensors:
        """Every term's named values, each [rows]."""
        advantage = self.weighting.advantages(rows, totals, self.multipliers)
        cliprange = hyperparameters.cliprange
        rows = rows.replace(extras=rows.extras | {"advantage": advantage})
        value_cliprange = cliprange if self._config.clip_value else None
        values = self._objective(self.policy.ratio_groups, cliprange)(rows, outputs)
        values["policy_entropy"] = outputs.distribution.entropy()
        values["value_loss"] = terms.value_loss(
            rows, outputs, value_cliprange, self._config.huber_delta
        )
        for term in self._extra_terms:
            values |= user_terms.checked(term, rows, outputs, seeds)
        return values
