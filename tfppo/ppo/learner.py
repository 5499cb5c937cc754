"""The learner: plans each update on the host, runs it, and reports on it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Program, suits_xla
from tfppo.config import Config
from tfppo.errors import UsageError
from tfppo.ppo import rollout_moments as survey
from tfppo.ppo.cluster import Cluster
from tfppo.ppo.loss import Objective
from tfppo.ppo.metrics import UpdateMetrics
from tfppo.ppo.optimizer import Optimizer
from tfppo.ppo.update import Plan, Update
from tfppo.ppo.weights import Weighting, row_counts
from tfppo.rollouts import batches as sampler
from tfppo.rollouts.collector import Collector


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
        value_pass = collector.teams[name].value_pass
        self.config = config = config or collector.config
        self.policy, self.buffer = value_pass.policy, value_pass.buffer
        self.optimizer = Optimizer(self.policy, config)
        self._cluster = cluster = cluster or Cluster()
        self._objective = Objective(
            self.policy, self.buffer, Weighting(config, cluster.weight), config
        )
        self._update = Update(value_pass, self._objective, self.optimizer, cluster, config)
        self.program = self._update.program
        self.rng = np.random.default_rng(config.seeds(f"minibatches of {name}", cluster.rank))

    def update(
        self, remaining: float = 1.0, *, experts: Iterable[int] | None = None
    ) -> dict[str, float]:
        """Trains on the buffer, and returns statistics under the names of progress.csv.

        Schedules are read at the `remaining` fraction of the run. `experts` limits who learns.
        """
        plan = self._plan(remaining, experts)
        with self._cluster.exchanging():
            tally, explained = self.program(Plan(*map(tf.constant, plan)))
        return tally.statistics(self._objective.terms) | {
            "misc/explained_variance": float(explained),
            "misc/lr": float(plan.rates[0]),
            "misc/cliprange": float(plan.rates[2]),
        }

    def gradient(self, remaining: float = 1.0) -> tuple[list[tf.Tensor], dict[str, float]]:
        """The clipped gradient and the statistics of the whole buffer as one minibatch.

        It takes no step. The order is that of `policy.trainable_variables`.
        """
        objective, pooled, cliprange = self._objective, self._cluster.sum, self._rates(remaining)[2]
        chunks = sampler.occupied(self.buffer.valid(), objective.cuts.length)
        order = tf.constant(np.pad(chunks, (0, objective.cuts.chunks - len(chunks))), tf.int32)
        totals = pooled(objective.totals(tf.zeros_like(order)[None], slots=1))[0, 0]
        compute = Program(
            lambda: objective.gradient(order, 0, len(chunks), totals, cliprange, any_size=True),
            trace=not self.config.eager,
            xla=suits_xla(self.policy, self.config),
        )
        gradient, sums = pooled(compute())
        gradient, norm = self.optimizer.finish(gradient)
        tally = UpdateMetrics.empty(*sums.shape).add(
            sums, row_counts(totals), norm, tf.constant(False)
        )
        return gradient, tally.statistics(objective.terms)

    def update_normalizers(self) -> None:
        """Lets the observations' and rewards' normalisers see the buffer, without any training."""
        surveyed = self._update.survey(tf.constant(self._trained(None)))
        survey.follow_inputs(self.policy, self._cluster.sum(surveyed))

    def state(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self.optimizer.variables]

    def restore(self, state: list[np.ndarray]) -> None:
        for variable, value in zip(self.optimizer.variables, state, strict=True):
            variable.assign(value)

    def _plan(self, remaining: float, experts: Iterable[int] | None) -> Plan:
        config, cuts, trained = self.config, self._objective.cuts, self._trained(experts)
        chunks = sampler.occupied(self.buffer.valid(), cuts.length)
        minibatches = max(self._cluster.gather(cuts.minibatches(config, len(chunks))))
        order, minibatch_of, edges = sampler.deal(
            chunks, minibatches, config.noptepochs, cuts.chunks, self.rng
        )
        # A bound on the minibatches that seldom changes, and that all workers agree on.
        alone = self._cluster.size == 1
        slots = cuts.minibatches(config, cuts.chunks) if alone else 1 << minibatches.bit_length()
        return Plan(
            order=order,
            minibatch_of=minibatch_of,
            edges=np.resize(edges, slots + 1),
            minibatches=np.int32(minibatches if trained.any() else 0),
            rates=self._rates(remaining),
            trained=trained,
        )

    def _rates(self, remaining: float) -> np.ndarray:
        settings: Any = self.config.lr, self.config.critic_lr or 0.0, self.config.cliprange
        return np.array([x(remaining) if callable(x) else x for x in settings], np.float32)

    def _trained(self, experts: Iterable[int] | None) -> np.ndarray:
        everyone = range(self.config.num_experts)
        experts = self.config.train_experts if experts is None else experts
        chosen = set(everyone if experts is None else experts)
        if strangers := chosen - set(everyone):
            raise UsageError(f"There is no expert {min(strangers)}: ids go up to {everyone[-1]}.")
        return self._objective.weighting.learning & [expert in chosen for expert in everyone]
