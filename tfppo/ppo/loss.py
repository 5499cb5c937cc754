"""The one loss, and its gradient over a minibatch, summed microbatch by microbatch."""

import contextlib
import dataclasses
from collections.abc import Sequence

import keras
import tensorflow as tf

from tfppo.backend import graphs
from tfppo.maths.loops import Nest, loop
from tfppo.networks.policy import Policy
from tfppo.ppo import terms, user_terms
from tfppo.ppo.hyperparameters import Hyperparameters
from tfppo.ppo.terms import LossTerm, Outputs, Tensors
from tfppo.ppo.weights import Weighting, row_counts
from tfppo.rollout import Rollout
from tfppo.rollouts.batches import BatchSettings, BatchSizes
from tfppo.rollouts.buffer import Buffer

#: The gradient by trainable variable, and each named value's sum over the rows, [experts].
Gradient = tuple[list[tf.Tensor], Tensors]


@dataclasses.dataclass(frozen=True)
class LossSettings:
    """Fields of `Config`, which documents them."""

    clip_value: bool
    huber_delta: float | None


class Loss:
    """PPO's terms and the user's `extra_terms`, on the rows of `buffer`."""

    def __init__(
        self,
        policy: Policy,
        buffer: Buffer,
        extra_terms: Sequence[LossTerm],
        weighting: Weighting,
        settings: LossSettings,
        batches: BatchSettings,
    ) -> None:
        self.policy, self.buffer, self.weighting = policy, buffer, weighting
        self._extra_terms, self._settings, self.batches = extra_terms, settings, batches
        self._known_names: list[str] = []
        with contextlib.suppress(user_terms.MissingExtra):  # The key may be registered later.
            self._names()

    @property
    def sizes(self) -> BatchSizes:
        buffer, recurrent = self.buffer, bool(self.policy.state_sizes)
        return BatchSizes.of(self.batches, buffer.capacity, buffer.lanes, recurrent)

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
    ) -> Gradient:
        """This worker's share of the gradient and statistics of the chunks `order[start:stop]`.

        Unless `any_size`, they are at most a minibatch.
        """
        sizes, variables = self.sizes, self.policy.trainable_variables

        def microbatch(start: tf.Tensor) -> Gradient:
            places = start + tf.range(sizes.microbatch)
            chunks = tf.gather(order, tf.minimum(places, sizes.chunks - 1))
            keys = self.buffer.chunks(chunks, sizes.length, list(self.buffer), fill=True)
            keys["valid"] &= tf.tile(places < stop, [sizes.length])
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                sources = [variable.value for variable in variables]
                tape.watch(sources)
                loss, sums = self.share(Rollout.from_keys(keys), totals, hyperparameters)
            gradient = tape.gradient(loss, sources, unconnected_gradients="zero") if sources else []
            return list(map(tf.convert_to_tensor, gradient)), sums

        if sizes.microbatch == sizes.minibatch and not any_size:
            return microbatch(start)

        def accumulate(start: tf.Tensor, total: Gradient) -> Nest:
            return start + sizes.microbatch, tf.nest.map_structure(tf.add, total, microbatch(start))

        nothing = list(map(_zeros_like, variables)), self.no_sums()
        return loop(lambda start, _: start < stop, accumulate, (start, nothing))[1]

    def share(
        self, rows: Rollout, totals: tf.Tensor, hyperparameters: Hyperparameters
    ) -> tuple[tf.Tensor, Tensors]:
        """These rows' share of their minibatch's loss, Σ coef[expert] × mask × value / N[expert].

        Also returns each named value's Σ mask × value, by expert.
        """
        rows = rows.replace(
            extras=rows.extras | {"advantage": self.weighting.advantages(rows, totals)}
        )
        values = self._values(rows, self._outputs(rows), hyperparameters.cliprange)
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

    def no_sums(self) -> Tensors:
        """Zeros under the name of every value that the terms give."""
        return dict.fromkeys(self._names(), tf.zeros(len(self.policy.experts)))

    def _names(self) -> list[str]:
        if not self._known_names:
            names = [
                *terms.Surrogate.names(self.policy.ratio_groups),
                "policy_entropy",
                "value_loss",
            ]
            with tf.init_scope():
                self._known_names = user_terms.names_of(
                    self._extra_terms, self.policy, self.buffer.layout, names
                )
        return self._known_names

    def suits_xla(self) -> bool:
        def run_terms() -> object:
            example = user_terms.example(self.policy, self.buffer.layout, 2)
            return [user_terms.checked(term, *example) for term in self._extra_terms]

        return self.policy.suits_xla and (not self._extra_terms or graphs.suits_xla(run_terms))

    def _outputs(self, rows: Rollout) -> Outputs:
        first = tf.reshape(rows.first, (self.sizes.length, -1))
        forward = self.policy.forward(
            rows.observation, rows.state, first, rows.active, training=True
        )
        distribution = self.policy.distribution(forward.parameters, rows.action_mask)
        return Outputs(distribution, forward.value, forward.features, forward.extras)

    def _values(self, rows: Rollout, outputs: Outputs, cliprange: tf.Tensor) -> Tensors:
        value_cliprange = cliprange if self._settings.clip_value else None
        values: Tensors = {}
        ours: list[LossTerm] = [
            terms.Surrogate(self.policy.ratio_groups, cliprange),
            terms.entropy,
            terms.ValueLoss(self.policy.value_units, value_cliprange, self._settings.huber_delta),
        ]
        for term in (*ours, *self._extra_terms):
            values |= user_terms.checked(term, rows, outputs)
        return values


def _zeros_like(variable: keras.Variable) -> tf.Tensor:
    return tf.zeros(variable.shape, variable.dtype)
