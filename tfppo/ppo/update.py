"""The update, as a function of tensors: epochs of minibatches over one buffer.

It is a single program. XLA compiles all of it if it can, or else the parts between what it cannot
compile: the sums over workers, and a user's estimator.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfppo.backend.programs import Program, suits_xla
from tfppo.config import Config
from tfppo.maths.loops import loop
from tfppo.ppo import rollout_moments as survey
from tfppo.ppo.cluster import Cluster
from tfppo.ppo.loss import Objective
from tfppo.ppo.metrics import UpdateMetrics
from tfppo.ppo.optimizer import Optimizer
from tfppo.ppo.weights import row_counts
from tfppo.rollout import Tensor
from tfppo.rollouts.value_pass import ValuePass


class Plan(NamedTuple):
    """All that varies between updates, as tensors, so that nothing is traced again."""

    #: [epochs, chunks]: each epoch's order of the chunks, and the minibatch that each chunk is in.
    order: Tensor
    minibatch_of: Tensor
    #: Minibatch k is `order[epoch, edges[k]:edges[k + 1]]`. Edges beyond `minibatches` are padding.
    edges: Tensor
    minibatches: Tensor
    #: lr, critic_lr and cliprange.
    rates: Tensor
    #: [experts]: who may learn.
    trained: Tensor


class Update:
    def __init__(
        self,
        value_pass: ValuePass,
        objective: Objective,
        optimizer: Optimizer,
        cluster: Cluster,
        config: Config,
    ) -> None:
        self._policy, self._objective, self._optimizer = value_pass.policy, objective, optimizer
        self._cluster, self._config = cluster, config
        xla = suits_xla(self._policy, config)
        estimator_xla = xla and not (value_pass.own_estimator and config.recompute_advantages)
        all_xla = estimator_xla and cluster.size == 1

        def part(function: Callable[..., Any], xla: bool = xla) -> Program:
            inlined = config.eager or xla == all_xla
            return Program(function, trace=not inlined, xla=xla, version=value_pass.version)

        measure = functools.partial(
            survey.survey, self._policy, objective.buffer, objective.weighting
        )
        self.survey = part(measure)
        self._estimate_again = part(value_pass.estimate_again, estimator_xla)
        self._begin_part, self._end_part = part(self._begin), part(self._end)
        self._totals_part, self._step_part = part(self._totals), part(self._step)
        self._gradient_part = part(self._gradient)
        #: From a `Plan` to the `UpdateMetrics` and the explained variance.
        self.program = Program(
            self._run, trace=not config.eager, xla=all_xla, version=value_pass.version
        )

    def _run(self, plan: Plan) -> tuple[UpdateMetrics, Tensor]:
        config, pooled = self._config, self._cluster.sum
        # Each sum over workers takes a millisecond, so what is known ahead goes into one.
        ahead = () if config.recompute_advantages else self._totals_part(plan, None)
        surveyed, ahead = pooled((self.survey(plan.trained), ahead))
        before, tally = self._begin_part(surveyed, plan)

        def epoch(e: Tensor, tally: UpdateMetrics) -> tuple[Tensor, UpdateMetrics]:
            if config.recompute_advantages:
                tf.cond(e > 0, self._estimate_again, lambda: None)
                totals = pooled(self._totals_part(plan, e))[0]
            else:
                totals = ahead[e]

            def minibatch(k: Tensor, tally: UpdateMetrics) -> tuple[Tensor, UpdateMetrics]:
                gradient, sums = pooled(self._gradient_part(plan, totals, e, k))
                return k + 1, self._step_part(gradient, sums, totals, k, plan.trained, tally)

            _, tally = loop(lambda k, t: t.going & (k < plan.minibatches), minibatch, (0, tally))
            return e + 1, tally

        _, tally = loop(lambda e, t: t.going & (e < config.noptepochs), epoch, (0, tally))
        return tally, self._end_part(surveyed, before, tally)

    def _begin(self, surveyed: survey.Survey, plan: Plan) -> tuple[list[Tensor], UpdateMetrics]:
        before = [tf.identity(variable.value) for variable in self._changing()]
        survey.follow_targets(self._policy, surveyed)
        self._optimizer.set_rates(plan.rates[0], plan.rates[1])
        return before, UpdateMetrics.empty(len(self._objective.terms), self._config.num_experts)

    def _totals(self, plan: Plan, e: Tensor) -> Tensor:
        """For epoch `e`, or for all."""
        minibatch_of = plan.minibatch_of if e is None else plan.minibatch_of[e][None]
        return self._objective.totals(minibatch_of, slots=plan.edges.shape[0] - 1)

    def _gradient(self, plan: Plan, totals: Tensor, e: Tensor, k: Tensor) -> Any:
        start, stop = plan.edges[k], plan.edges[k + 1]
        return self._objective.gradient(plan.order[e], start, stop, totals[k], plan.rates[2])

    def _step(
        self,
        gradient: list[Tensor],
        sums: Tensor,
        totals: Tensor,
        k: Tensor,
        trained: Tensor,
        tally: UpdateMetrics,
    ) -> UpdateMetrics:
        config, rows = self._config, row_counts(totals[k])
        gradient, norm = self._optimizer.finish(gradient)
        going = tf.math.is_finite(norm + tf.reduce_sum(sums))
        if config.target_kl is not None:
            kl = sums[self._objective.terms.index("approxkl")]
            going &= tf.reduce_sum(kl) <= 1.5 * config.target_kl * tf.reduce_sum(rows[1])
        # A non-finite step needs no guard, since `_end` undoes the whole update.
        always = config.target_kl is None and config.num_experts == self._cluster.size == 1
        self._optimizer.apply(gradient, None if always else going & trained & (rows[0] > 0))
        return tally.add(sums, rows, norm, going)

    def _end(self, surveyed: survey.Survey, before: list[Tensor], tally: UpdateMetrics) -> Tensor:
        survey.follow_inputs(self._policy, surveyed)
        finite = tally.is_finite()
        for variable, old in zip(self._changing(), before, strict=True):
            variable.assign(tf.where(finite, variable.value, old))
        return survey.explained_variance(surveyed)

    def _changing(self) -> list[Any]:
        return [*self._policy.weights, *self._optimizer.variables]
