"""The update: epochs of minibatches over one buffer.

With one worker it is a single program. With several, the same loops run in Python around compiled
parts, so that the sums over workers can come between them.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfppo.config import Config
from tfppo.data import sampler
from tfppo.data.collector import Collector
from tfppo.data.programs import Program, loop, suits_xla
from tfppo.errors import NonFiniteError, UsageError
from tfppo.learner import survey
from tfppo.learner.cluster import Cluster
from tfppo.learner.objective import Objective
from tfppo.learner.optimizer import Optimizer
from tfppo.learner.weights import Weighting


class Plan(NamedTuple):
    """All that varies between updates, as tensors, so that nothing is traced again."""

    #: [epochs, chunks]: each epoch's order of the chunks, and the minibatch that each chunk is in.
    order: Any
    minibatch_of: Any
    #: The chunks that hold data, and the minibatches that they are cut into.
    counts: Any
    #: lr, critic_lr and cliprange.
    rates: Any
    #: [experts]: who may learn.
    trained: Any


class Tally(NamedTuple):
    """What an update has added up so far."""

    #: [terms, experts] and [2, experts]: the statistics, and the value and policy rows behind them.
    sums: tf.Tensor
    rows: tf.Tensor
    #: Minibatches seen, steps taken, and the gradient norms' sum.
    steps: tf.Tensor
    going: tf.Tensor


class Learner:
    """Trains the policy called `name`, or the only one, on what `collector` has gathered."""

    def __init__(
        self,
        collector: Collector,
        config: Config | None = None,
        *,
        name: str | None = None,
        cluster: Cluster | None = None,
    ) -> None:
        if name is None and len(collector.teams) > 1:
            raise UsageError(f"Name the policy to train: one of {', '.join(collector.teams)}.")
        name = name or next(iter(collector.teams))
        self.config = config = config or collector.config
        self._cluster = cluster = cluster or Cluster()
        self._appraiser = appraiser = collector.teams[name].appraiser
        self.policy, self.buffer = policy, buffer = appraiser.policy, appraiser.buffer
        self._weighting = Weighting(config, cluster.weight)
        self._objective = Objective(policy, buffer, self._weighting, config)
        self.optimizer = Optimizer(policy, config)
        self.rng = np.random.default_rng(config.seeds(f"minibatches of {name}", cluster.rank))

        xla, whole = suits_xla(policy, config), cluster.size == 1 and not config.eager
        xla_estimate = xla and not (appraiser.own_estimator and config.recompute_advantages)

        def part(function: Callable[..., Any], xla: bool = xla) -> Program:
            trace = not config.eager and not (whole and xla == xla_estimate)
            return Program(function, trace=trace, xla=xla, version=appraiser.version)

        self._survey = part(functools.partial(survey.survey, policy, buffer, self._weighting))
        self._follow_inputs = part(functools.partial(survey.follow_inputs, policy))
        self._estimate_again = part(appraiser.estimate_again, xla_estimate)
        self._begin_part, self._end_part = part(self._begin), part(self._end)
        self._totals_part, self._step_part = part(self._totals), part(self._step)
        self._gradient_part = part(self._minibatch_gradient)
        self.program = Program(
            self._update, trace=whole, xla=xla_estimate, version=appraiser.version
        )

    def update(
        self, remaining: float = 1.0, *, experts: Iterable[int] | None = None
    ) -> dict[str, float]:
        """Trains on the buffer, and returns statistics under the names of progress.csv.

        Schedules are read at the `remaining` fraction of the run. `experts` limits who learns.
        """
        plan, slots = self._plan(remaining, experts)
        tally, explained = self.program(plan, slots)
        sums, rows, (seen, steps, norms) = (
            tally.sums.numpy(),
            tally.rows.numpy(),
            tally.steps.numpy().tolist(),
        )
        finite = np.isfinite([*sums.sum(axis=1), norms])
        if not finite.all():
            terms = [*self._objective.terms, "gradient"]
            named = [term for term, good in zip(terms, finite, strict=True) if not good]
            named = [term for term in named if term in terms[:3]] or named[:1]
            raise NonFiniteError(
                f"The update met a non-finite {' and '.join(named)}, and was undone. Look for very "
                "large rewards or observations, a high --lr, or NaN from your network or estimator."
            )
        return self._statistics(sums, rows) | {
            "loss/grad_norm": norms / seen if seen else np.nan,
            "misc/explained_variance": float(explained),
            "misc/optimizer_steps": steps,
            "misc/lr": float(plan.rates[0]),
            "misc/cliprange": float(plan.rates[2]),
        }

    def gradient(self, remaining: float = 1.0) -> tuple[list[tf.Tensor], dict[str, float]]:
        """The clipped gradient and the statistics of the whole buffer as one minibatch.

        It takes no step. The order is that of `policy.trainable_variables`.
        """
        cuts = self._cuts()
        chunks = sampler.occupied(self.buffer.valid(), cuts.length)
        order = tf.constant(np.pad(chunks, (0, cuts.chunks - len(chunks))), tf.int32)
        totals = self._cluster.sum(self._totals(tf.zeros_like(order), 1))[0]
        compute = Program(
            lambda: self._objective.gradient(
                order, 0, len(chunks), totals, self._rates(remaining)[2], True
            ),
            trace=not self.config.eager,
            xla=suits_xla(self.policy, self.config),
        )
        gradient, sums = self._cluster.sum(compute())
        gradient, norm = self.optimizer.finish(gradient)
        statistics = self._statistics(sums.numpy(), totals.numpy()[[3, 0]])
        return gradient, statistics | {"loss/grad_norm": float(norm)}

    def update_normalizers(self) -> None:
        """Lets the observations' and rewards' normalisers see the buffer, without any training."""
        self._follow_inputs(self._cluster.sum(self._survey(tf.constant(self._trained(None)))))

    def _update(self, plan: Plan, slots: int) -> tuple[Tally, tf.Tensor]:
        config, pooled = self.config, self._cluster.sum
        sums = pooled(self._survey(plan.trained))
        before, tally = self._begin_part(sums, plan.rates)

        def epoch(e: tf.Tensor, tally: Tally) -> tuple[tf.Tensor, Tally]:
            if config.recompute_advantages:
                tf.cond(e > 0, self._estimate_again, lambda: None)
            order = tf.gather(plan.order, e)
            totals = pooled(self._totals_part(tf.gather(plan.minibatch_of, e), slots))

            def minibatch(k: tf.Tensor, tally: Tally) -> tuple[tf.Tensor, Tally]:
                gradient, terms = pooled(
                    self._gradient_part(order, k, totals, plan.counts, plan.rates)
                )
                return k + 1, self._step_part(gradient, terms, k, totals, plan.trained, tally)

            return e + 1, loop(lambda k, t: t.going & (k < plan.counts[1]), minibatch, (0, tally))[
                1
            ]

        _, tally = loop(lambda e, t: t.going & (e < config.noptepochs), epoch, (0, tally))
        return tally, self._end_part(sums, before, tally)

    def _begin(self, sums: survey.Survey, rates: tf.Tensor) -> tuple[list[tf.Tensor], Tally]:
        before = [tf.identity(variable.value) for variable in self._changing()]
        survey.follow_targets(self.policy, sums)
        self.optimizer.set_rates(rates[0], rates[1])
        terms, experts = len(self._objective.terms), self.config.num_experts
        zeros = tf.zeros((terms, experts)), tf.zeros((2, experts)), tf.zeros(3)
        return before, Tally(*zeros, going=tf.constant(True))

    def _totals(self, minibatch_of: tf.Tensor, slots: int) -> tf.Tensor:
        return self._weighting.totals(self.buffer, self._cuts(), minibatch_of, slots)

    def _minibatch_gradient(
        self, order: tf.Tensor, k: tf.Tensor, totals: tf.Tensor, counts: tf.Tensor, rates: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        edges = sampler.boundary(
            tf.cast(k + tf.range(2), tf.int64), *tf.unstack(tf.cast(counts, tf.int64))[::-1]
        )
        start, stop = tf.unstack(tf.cast(edges, tf.int32))
        return self._objective.gradient(order, start, stop, tf.gather(totals, k), rates[2])

    def _step(
        self,
        gradient: list[tf.Tensor],
        terms: tf.Tensor,
        k: tf.Tensor,
        totals: tf.Tensor,
        trained: tf.Tensor,
        tally: Tally,
    ) -> Tally:
        config = self.config
        rows = tf.cast(tf.gather(tf.gather(totals, k), [3, 0]), tf.float32)
        gradient, norm = self.optimizer.finish(gradient)
        going = tf.math.is_finite(norm + tf.reduce_sum(terms))
        if config.target_kl is not None:
            kl = terms[self._objective.terms.index("approxkl")]
            going &= tf.reduce_sum(kl) <= 1.5 * config.target_kl * tf.reduce_sum(rows[1])
        # A non-finite step needs no guard, since `_end` undoes the whole update.
        plain = config.target_kl is None and config.num_experts == self._cluster.size == 1
        self.optimizer.apply(gradient, None if plain else going & trained & (rows[0] > 0))
        steps = tf.stack([1.0, tf.cast(going, tf.float32), norm])
        return Tally(tally.sums + terms, tally.rows + rows, tally.steps + steps, going)

    def _end(self, sums: survey.Survey, before: list[tf.Tensor], tally: Tally) -> tf.Tensor:
        survey.follow_inputs(self.policy, sums)
        finite = tf.math.is_finite(tf.reduce_sum(tally.sums) + tally.steps[2])
        for variable, old in zip(self._changing(), before, strict=True):
            variable.assign(tf.where(finite, variable.value, old))
        return survey.explained_variance(sums)

    def _changing(self) -> list[Any]:
        return [*self.policy.weights, *self.optimizer.variables]

    def _cuts(self) -> sampler.Cuts:
        return sampler.Cuts.of(self.config, self.buffer.capacity, self.buffer.lanes)

    def _plan(self, remaining: float, experts: Iterable[int] | None) -> tuple[Plan, int]:
        """Also returns a bound on the minibatches, which is the same on every worker."""
        config, cuts, trained = self.config, self._cuts(), self._trained(experts)
        chunks = sampler.occupied(self.buffer.valid(), cuts.length)
        minibatches = max(self._cluster.gather(cuts.minibatches(config, len(chunks))))
        minibatches *= bool(trained.any())
        order = sampler.shuffled(chunks, config.noptepochs, cuts.chunks, self.rng)
        edges = sampler.boundary(np.arange(minibatches + 1), max(minibatches, 1), len(chunks))
        minibatch_of = np.zeros_like(order)
        if minibatches:
            places = np.repeat(np.arange(minibatches), np.diff(edges))
            np.put_along_axis(minibatch_of, order[:, : len(chunks)], places[None], axis=1)
        counts = np.array([len(chunks), minibatches], np.int32)
        alone = self._cluster.size == 1
        slots = cuts.minibatches(config, cuts.chunks) if alone else 1 << minibatches.bit_length()
        arrays = order, minibatch_of, counts, self._rates(remaining), trained
        return Plan(*map(tf.constant, arrays)), slots

    def _rates(self, remaining: float) -> np.ndarray:
        config = self.config
        settings: Any = config.lr, config.critic_lr or 0.0, config.cliprange
        return np.array([x(remaining) if callable(x) else x for x in settings], np.float32)

    def _trained(self, experts: Iterable[int] | None) -> np.ndarray:
        everyone = range(self.config.num_experts)
        if experts is None:
            experts = everyone if self.config.train_experts is None else self.config.train_experts
        if strangers := set(experts := list(experts)) - set(everyone):
            raise UsageError(f"There is no expert {min(strangers)}: ids go up to {everyone[-1]}.")
        return np.isin(everyone, experts) & self._weighting.learning

    def _statistics(self, sums: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        """Means over rows: over all of them, and then over each expert's."""
        terms = self._objective.terms
        rows = rows[[0] + [1] * (len(terms) - 1)]
        with np.errstate(invalid="ignore"):
            means = {"loss": sums.sum(axis=1) / rows.sum(axis=1)}
            if self.config.num_experts > 1:
                means |= {f"expert_{i}": column for i, column in enumerate((sums / rows).T)}
        return {
            f"{prefix}/{term}": float(value)
            for prefix, values in means.items()
            for term, value in zip(terms, values, strict=True)
        }

    def state(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self.optimizer.variables]

    def restore(self, state: list[np.ndarray]) -> None:
        for variable, value in zip(self.optimizer.variables, state, strict=True):
            variable.assign(value)
