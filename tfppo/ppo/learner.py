"""The learner: plans each update on the host, runs it, and reports on it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Execution, Program
from tfppo.config import Config
from tfppo.errors import UsageError
from tfppo.networks.policy import Policy
from tfppo.ppo import rollout_moments
from tfppo.ppo.cluster import Cluster
from tfppo.ppo.hyperparameters import Hyperparameters, LiveSettings
from tfppo.ppo.loss import Loss, LossSettings
from tfppo.ppo.metrics import UpdateMetrics
from tfppo.ppo.optimizer import Optimizer, OptimizerLike
from tfppo.ppo.update import Plan, Update
from tfppo.ppo.user_terms import make_terms
from tfppo.ppo.weights import Weighting, row_counts
from tfppo.rollouts import batches
from tfppo.rollouts.batches import BatchSettings
from tfppo.rollouts.buffer import Buffer
from tfppo.rollouts.collector import Collector


class Learner:
    """Trains the policy called `name`, or the only one, on what `collector` has gathered.

    `losses` and `optimizer` replace the settings of those names. Assigning `config` changes the
    rates, limits and coefficients from the next update on.
    """

    def __init__(
        self,
        collector: Collector,
        config: Config | None = None,
        *,
        name: str | None = None,
        cluster: Cluster | None = None,
        losses: Sequence[object] | None = None,
        optimizer: OptimizerLike | None = None,
    ) -> None:
        if name is None and len(collector.buffers) > 1:
            raise UsageError(f"Name the policy to train: one of {', '.join(collector.buffers)}.")
        name = name or next(iter(collector.buffers))
        self._value_pass = value_pass = collector.value_passes[name]
        self.policy, self.buffer = value_pass.policy, value_pass.buffer
        self.config = config = config or collector.config
        self._cluster = cluster = cluster or Cluster()
        self._loss = make_loss(self.policy, self.buffer, config, losses, cluster.weight)
        self.optimizer = Optimizer(
            self.policy,
            config.optimizer if optimizer is None else optimizer,
            config.weight_decay,
            critic_apart=config.critic_lr is not None,
        )
        again = value_pass if config.recompute_advantages else None
        self._update = Update(self._loss, self.optimizer, again, cluster, config.select(Execution))
        self.program = self._update.program
        self._frozen = self._update.frozen()
        self.rng = np.random.default_rng(config.seeds(f"minibatches of {name}", cluster.rank))

    def update(
        self, remaining: float = 1.0, *, experts: Iterable[int] | None = None
    ) -> dict[str, float]:
        """Trains on the buffer, and returns statistics under the names of progress.csv.

        Schedules are read at the `remaining` fraction of the run. `experts` limits who learns.
        """
        hyperparameters = self._hyperparameters(remaining)
        plan = self._plan(hyperparameters, experts)
        self._follow_frozen_layers()
        self._update.limits_kl |= self.config.target_kl is not None
        try:
            with self._cluster.exchanging():
                metrics, explained = self.program(Plan(*map(tf.constant, plan)))
        finally:
            self._value_pass.remember(plan.keep)
        return metrics.statistics() | {
            "misc/explained_variance": float(explained),
            "misc/lr": float(np.float32(hyperparameters.lr)),
            "misc/cliprange": float(np.float32(hyperparameters.cliprange)),
        }

    def gradient(self, remaining: float = 1.0) -> tuple[list[tf.Tensor], dict[str, float]]:
        """The clipped gradient and the statistics of the whole buffer as one minibatch.

        It takes no step. The order is that of `policy.trainable_variables`.
        """
        self._follow_frozen_layers()
        loss, pooled = self._loss, self._cluster.sum
        packed = tf.constant(self._hyperparameters(remaining).pack())
        hyperparameters = Hyperparameters.unpack(packed)
        chunks = batches.occupied_chunks(self.buffer.valid(), loss.sizes.length)
        order = tf.constant(np.pad(chunks, (0, loss.sizes.chunks - len(chunks))), tf.int32)
        totals = pooled(loss.totals(tf.zeros_like(order)[None], slots=1))[0, 0]
        compute = Program(
            lambda: loss.gradient(order, 0, len(chunks), totals, hyperparameters, any_size=True),
            eager=self.config.eager,
            xla=self._update.uses_xla,
        )
        gradient, sums = pooled(compute())
        gradient, norm = self.optimizer.clip(gradient, hyperparameters.max_grad_norm)
        metrics = UpdateMetrics.empty(loss.no_sums())
        return gradient, metrics.add(
            sums, row_counts(totals), norm, tf.constant(False)
        ).statistics()

    def update_normalizers(self) -> None:
        """Lets the observations' and rewards' normalisers see the buffer, without any training."""
        moments = self._update.measure(tf.constant(self._trained(None)))
        rollout_moments.follow_inputs(self.policy, self._cluster.sum(moments))

    def state(self) -> list[dict[str, Any]]:
        self._follow_frozen_layers()
        return self.optimizer.state()

    def restore(self, state: Sequence[Mapping[str, Any]]) -> None:
        self.optimizer.restore(state)

    def _hyperparameters(self, remaining: float) -> Hyperparameters:
        return self.config.select(LiveSettings, num_experts=len(self.policy.experts)).at(remaining)

    def _follow_frozen_layers(self) -> None:
        if self._frozen != (frozen := self._update.frozen()):
            self._frozen = frozen
            self.optimizer.enrol()

    def _plan(self, hyperparameters: Hyperparameters, experts: Iterable[int] | None) -> Plan:
        sizes, settings = self._loss.sizes, self._loss.batches
        chunks = batches.occupied_chunks(self.buffer.valid(), sizes.length)
        minibatches = max(self._cluster.gather(sizes.minibatches(settings, len(chunks))))
        order, minibatch_of, edges = batches.shuffle(
            chunks, minibatches, self.config.noptepochs, sizes.chunks, self.rng
        )
        # A bound on the minibatches that seldom changes, and that all workers agree on.
        alone = self._cluster.size == 1
        slots = (
            sizes.minibatches(settings, sizes.chunks) if alone else 1 << minibatches.bit_length()
        )
        trained = self._trained(experts)
        return Plan(
            order=order,
            minibatch_of=minibatch_of,
            edges=np.resize(edges, slots + 1),
            minibatches=np.int32(minibatches if trained.any() else 0),
            trained=trained,
            keep=self._value_pass.written_by_user(),
            packed_hyperparameters=hyperparameters.pack(),
        )

    def _trained(self, experts: Iterable[int] | None) -> np.ndarray:
        """[experts]: those that are chosen, and whose loss is not switched off altogether."""
        everyone = range(len(self.policy.experts))
        experts = self.config.train_experts if experts is None else experts
        chosen = set(everyone if experts is None else experts)
        if strangers := chosen - set(everyone):
            raise UsageError(f"There is no expert {min(strangers)}: ids go up to {everyone[-1]}.")
        coefficients = self.config.expert_loss_coefs or [1] * len(everyone)
        return np.array([expert in chosen and coefficients[expert] > 0 for expert in everyone])


def make_loss(
    policy: Policy,
    buffer: Buffer,
    config: Config,
    losses: Sequence[object] | None,
    worker_weight: float = 1.0,
) -> Loss:
    sources, seeds = config.losses if losses is None else losses, config.seeds("loss terms")
    terms = make_terms(policy, sources, buffer.layout, seeds)
    weighting = config.select(
        Weighting, num_experts=len(policy.experts), worker_weight=worker_weight
    )
    return Loss(
        policy, buffer, terms, weighting, config.select(LossSettings), config.select(BatchSettings)
    )
