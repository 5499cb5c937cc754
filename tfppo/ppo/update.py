"""The update, as a function of tensors: epochs of minibatches over one buffer.

It is a single program. XLA compiles all of it if it can, or else the parts between what it cannot
compile, such as the sums over workers.
"""

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

import keras
import tensorflow as tf

from tfppo.backend import graphs
from tfppo.backend.programs import Execution, Program
from tfppo.maths.loops import joined, loop, split_like
from tfppo.ppo import rollout_moments
from tfppo.ppo.cluster import Cluster
from tfppo.ppo.hyperparameters import Hyperparameters
from tfppo.ppo.loss import Loss
from tfppo.ppo.metrics import UpdateMetrics, is_finite
from tfppo.ppo.optimizer import Optimizer
from tfppo.ppo.recompute import Gradient
from tfppo.ppo.rollout_moments import Moments
from tfppo.ppo.weights import row_counts
from tfppo.rollouts.buffer import ESTIMATES
from tfppo.rollouts.value_pass import ValuePass

Tensor: TypeAlias = tf.Tensor
#: Workers pass a gradient on as one vector, since an XLA program pays for each of its arguments.
Share: TypeAlias = Gradient | Tensor


class Plan(NamedTuple):
    """All that varies between updates, as tensors, so that nothing is traced again."""

    #: [epochs, chunks]: each epoch's order of the chunks, and the minibatch that each chunk is in.
    order: Tensor
    minibatch_of: Tensor
    #: Minibatch k is `order[epoch, edges[k]:edges[k + 1]]`. Edges beyond `minibatches` are padding.
    edges: Tensor
    minibatches: Tensor
    #: [experts]: who may learn.
    trained: Tensor
    #: Whether the advantages, and the targets, are the user's own and must not be estimated again.
    keep: Tensor
    packed_hyperparameters: Tensor

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.unpack(self.packed_hyperparameters)


class Update:
    """With a `value_pass`, it estimates again before each later epoch."""

    def __init__(
        self,
        loss: Loss,
        optimizer: Optimizer,
        value_pass: ValuePass | None,
        cluster: Cluster,
        execution: Execution,
    ) -> None:
        self._loss, self._policy, self._optimizer = loss, loss.policy, optimizer
        self._value_pass, self._cluster, self._execution = value_pass, cluster, execution
        self._switches = self._policy.switches()
        #: Whether a step may have to be skipped for its KL. Without that, it needs no branch.
        self.limits_kl = False

        suits = functools.lru_cache(1)(lambda version: loss.suits_xla())
        self.uses_xla: Callable[[], bool] = lambda: execution.uses_xla(
            lambda: suits(self._version())
        )
        part = functools.partial(
            Program,
            eager=execution.eager,
            xla=self.uses_xla,
            version=self._version,
            parts=self._parts,
        )
        self.measure = part(
            functools.partial(rollout_moments.measure, self._policy, loss.buffer, loss.weighting)
        )
        self.measure_batch_norms = part(self._measure_batch_norms, xla=bool)
        self._begin_part, self._end_part = part(self._begin), part(self._end)
        self._totals_part, self._step_part = part(self._totals), part(self._step)
        self._gradient_part = part(self._gradient)
        #: From a `Plan` to the `UpdateMetrics` and the explained variance.
        self.program = part(self._run, xla=self._is_all_xla)

    def __call__(self, plan: Plan) -> tuple[UpdateMetrics, Tensor]:
        """Runs the program. On a GPU, one that runs out of memory is undone and made smaller."""
        loss, buffer = self._loss, self._loss.buffer
        if self._cluster.size > 1 or not graphs.has_gpu():
            return self.program(plan)
        # A read copies nothing until the variable is written.
        estimates = (buffer[key] for key in buffer if key.endswith(ESTIMATES))
        changing = [*(variable.value for variable in self._changing()), *estimates]
        before = [variable.read_value() for variable in changing]

        def attempt() -> tuple[UpdateMetrics, Tensor]:
            try:
                return self.program(plan)
            except tf.errors.ResourceExhaustedError:
                for variable, old in zip(changing, before, strict=True):
                    variable.assign(old)
                raise

        return loss.pieces.fitting(attempt, lambda: loss.sizes.microbatch * loss.sizes.segment)

    def _run(self, plan: Plan) -> tuple[UpdateMetrics, Tensor]:
        pooled, value_pass = self._cluster.sum, self._value_pass
        # Each sum over workers takes a millisecond, so what is known ahead goes into one.
        ahead = () if value_pass else self._totals_part(plan, None)
        moments, ahead = pooled((self.measure(plan.trained), ahead))
        before, metrics = self._begin_part(moments, plan)

        def epoch(e: Tensor, metrics: UpdateMetrics) -> tuple[Tensor, UpdateMetrics]:
            if value_pass:
                tf.cond(e > 0, lambda: value_pass.estimate_again(plan.keep), lambda: None)
                totals = pooled(self._totals_part(plan, e))[0]
            else:
                totals = tf.gather(ahead, e)

            def minibatch(k: Tensor, metrics: UpdateMetrics) -> tuple[Tensor, UpdateMetrics]:
                gradient = pooled(self._gradient_part(plan, totals, e, k))
                return k + 1, self._step_part(plan, gradient, totals, k, metrics)

            _, metrics = loop(
                lambda k, m: m.going & (k < plan.minibatches), minibatch, (0, metrics)
            )
            return e + 1, metrics

        _, metrics = loop(lambda e, m: m.going & (e < plan.order.shape[0]), epoch, (0, metrics))
        return metrics, self._end_part(moments, before, metrics)

    # The parts pick by `tf.gather`. With a slice, XLA would compile them anew for every index.

    def _begin(self, moments: Moments, plan: Plan) -> tuple[list[Tensor], UpdateMetrics]:
        before = [variable.value.read_value() for variable in self._changing()]
        rollout_moments.follow_targets(self._policy, moments)
        self._optimizer.set_rates(plan.hyperparameters)
        return before, UpdateMetrics.empty(self._loss.no_sums())

    def _totals(self, plan: Plan, e: Tensor | None) -> Tensor:
        """For epoch `e`, or for all."""
        minibatch_of = plan.minibatch_of if e is None else tf.gather(plan.minibatch_of, [e])
        return self._loss.totals(minibatch_of, slots=plan.edges.shape[0] - 1)

    def _gradient(self, plan: Plan, totals: Tensor, e: Tensor, k: Tensor) -> Share:
        order, totals = tf.gather(plan.order, e), tf.gather(totals, k)
        start, stop = tf.gather(plan.edges, k), tf.gather(plan.edges, k + 1)
        gradient = self._loss.gradient(order, start, stop, totals, plan.hyperparameters)
        return gradient if self._cluster.size == 1 else joined(tf.nest.flatten(gradient))

    def _step(
        self, plan: Plan, summed: Share, totals: Tensor, k: Tensor, metrics: UpdateMetrics
    ) -> UpdateMetrics:
        if self._cluster.size > 1:
            form = self._loss.no_gradient(self._policy.trainable_variables)
            summed = tf.nest.pack_sequence_as(form, split_like(summed, tf.nest.flatten(form)))
        (gradient, sums), hyperparameters = summed, plan.hyperparameters
        rows = row_counts(tf.gather(totals, k))
        gradient, norm = self._optimizer.clip(gradient, hyperparameters.max_grad_norm)
        kl_limit = 1.5 * hyperparameters.target_kl * tf.reduce_sum(rows.policy)
        going = is_finite(sums, norm) & ~(tf.reduce_sum(sums.get("approxkl", 0.0)) > kl_limit)
        # A non-finite step needs no guard, since `_end` undoes the whole update.
        always = not self.limits_kl and len(self._policy.experts) == self._cluster.size == 1
        self._optimizer.apply(gradient, None if always else going & plan.trained & (rows.value > 0))
        return metrics.add(sums, rows, norm, going)

    def _end(self, moments: Moments, before: list[Tensor], metrics: UpdateMetrics) -> Tensor:
        rollout_moments.follow_inputs(self._policy, moments)

        def undo() -> None:
            for variable, old in zip(self._changing(), before, strict=True):
                variable.value.assign(old, read_value=False)

        tf.cond(is_finite(metrics.sums, metrics.norms), lambda: None, undo)
        return rollout_moments.explained_variance(moments)

    def _measure_batch_norms(self, trained: Tensor) -> list[Tensor]:
        loss = self._loss
        rows = loss.sizes.microbatch * loss.sizes.segment
        return rollout_moments.measure_batch_norms(
            loss.policy, loss.buffer, loss.weighting, rows, trained
        )

    def _changing(self) -> list[keras.Variable]:
        return [*self._policy.weights, *self._optimizer.variables]

    def frozen(self) -> tuple[bool, ...]:
        return tuple(not each.trainable for each in self._switches)

    def _parts(self) -> list[object]:
        optimizers = (cohort.optimizer for cohort in self._optimizer.cohorts)
        return [*self._loss.parts(), *optimizers, self._value_pass and self._value_pass.estimator]

    def _version(self) -> Hashable:
        buffers = self._value_pass.version() if self._value_pass else self._loss.buffer.version
        cohorts = map(id, self._optimizer.cohorts)
        return buffers, self.frozen(), self.limits_kl, self._loss.pieces.limit, *cohorts

    def _is_all_xla(self) -> bool:
        estimates = self._value_pass is None or self._value_pass.estimator_uses_xla()
        return self._cluster.size == 1 and self.uses_xla() and estimates
