"""The learner: plans each update on the host, runs it, and reports on it."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Execution, Program
from tfppo.config import Config
from tfppo.envs.episodes import Episode
from tfppo.errors import UsageError
from tfppo.networks import batch_norm
from tfppo.ppo import rollout_moments
from tfppo.ppo.cluster import Cluster
from tfppo.ppo.hyperparameters import Hyperparameters
from tfppo.ppo.loss import Loss
from tfppo.ppo.metrics import UpdateMetrics
from tfppo.ppo.optimizer import Optimizer, OptimizerLike
from tfppo.ppo.recompute import Gradient
from tfppo.ppo.terms import LossTerm, Objective, Surrogate, Tensors
from tfppo.ppo.update import Plan, Update
from tfppo.ppo.weights import row_counts
from tfppo.rollouts import batches
from tfppo.rollouts.value_pass import ValuePass

#: `adaptive_kl` changes the rate by this factor at a time, and by no more than these in all.
_ADAPTATION, _FACTORS = 1.5, (0.01, 10.0)


class RowSource(Protocol):
    """What fills the buffers: a `Collector`, or demonstrations. Both dicts go by policy name."""

    config: Config
    value_passes: dict[str, ValuePass]
    #: Terms on the keys that it writes, which every learner adds to the loss.
    loss_terms: dict[str, list[LossTerm]]
    #: The environment steps and the finished episodes that gave the rows.
    timesteps: int
    episodes: list[Episode]


class Learner:
    """Trains the policy called `name`, or the only one, on what `collector` has gathered.

    `losses` and `optimizer` replace the settings of those names. Assigning `config` changes the
    rates, limits and coefficients from the next update on.
    """

    def __init__(
        self,
        collector: RowSource,
        config: Config | None = None,
        *,
        name: str | None = None,
        cluster: Cluster | None = None,
        losses: Sequence[object] | None = None,
        optimizer: OptimizerLike | None = None,
        objective: type[Objective] = Surrogate,
    ) -> None:
        if name is None and len(collector.value_passes) > 1:
            raise UsageError(
                f"Name the policy to train: one of {', '.join(collector.value_passes)}."
            )
        name = name or next(iter(collector.value_passes))
        self._value_pass = value_pass = collector.value_passes[name]
        self.policy, self.buffer = value_pass.policy, value_pass.buffer
        self.config = config = config or collector.config
        self._cluster = cluster = cluster or Cluster()
        if self.buffer.starts and config.chunk_length != collector.config.chunk_length:
            raise UsageError(
                "This buffer has a state per chunk. Keep the collector's `chunk_length`."
            )
        if (config.kl_coef or config.reference_path) and not collector.loss_terms[name]:
            raise UsageError(
                "Only tfppo.PPO keeps a reference. Use its collector, or drop `kl_coef`."
            )
        losses = [*(config.losses if losses is None else losses), *collector.loss_terms[name]]
        self._loss = Loss(
            self.policy, self.buffer, config, losses, cluster.weight, objective, value_pass.pieces
        )
        self._collector, self.multipliers = collector, self._loss.multipliers
        self.optimizer = Optimizer(
            self.policy,
            config.optimizer if optimizer is None else optimizer,
            config.weight_decay,
            critic_apart=config.critic_lr is not None,
        )
        self._estimates_again = config.recompute_advantages and config.noptepochs > 1
        again = value_pass if self._estimates_again else None
        self._update = Update(self._loss, self.optimizer, again, cluster, config.select(Execution))
        self.program = self._update.program
        self._frozen = self._update.frozen()
        self._whole = {
            differentiate: Program(
                functools.partial(self._whole_buffer, differentiate),
                eager=config.eager,
                xla=self._update.uses_xla,
                version=lambda: (value_pass.version(), self._frozen),
                parts=self._loss.parts,
            )
            for differentiate in (False, True)
        }
        self._refresh = Program(
            self.optimizer.refresh,
            eager=config.eager,
            version=lambda: tuple(map(id, self.optimizer.cohorts)),
        )
        #: What `adaptive_kl` has multiplied the rate by.
        self.rate_factor = 1.0
        self.rng = np.random.default_rng(config.seeds(f"minibatches of {name}", cluster.rank))

    def update(
        self, remaining: float = 1.0, *, experts: Iterable[int] | None = None
    ) -> dict[str, float]:
        """Trains on the buffer, and returns statistics under the names of progress.csv.

        Schedules are read at the `remaining` fraction of the run. `experts` limits who learns.
        """
        self._value_pass.scale_rewards()
        hyperparameters = self._hyperparameters(remaining)
        plan = self._plan(hyperparameters, experts)
        self._follow_frozen_layers()
        played = self.buffer, self._collector.timesteps, self._collector.episodes
        multipliers = self.multipliers.follow(*played, self._cluster) if self.multipliers else {}
        self._update.limits_kl |= self.config.target_kl is not None
        try:
            with self._cluster.exchanging():
                metrics, explained = self._update(plan)
        finally:
            self._value_pass.remember(plan.keep)
        statistics = metrics.statistics() | multipliers
        if self.optimizer.refreshes:
            self._refresh()
        self._follow_batch_norms(plan.trained)
        if self.config.adaptive_kl:
            self._adapt(statistics["loss/approxkl"] / self.config.adaptive_kl)
        return statistics | {
            "misc/explained_variance": float(explained),
            "misc/lr": float(np.float32(hyperparameters.lr)),
            "misc/cliprange": float(np.float32(hyperparameters.cliprange)),
        }

    def gradient(self, remaining: float = 1.0) -> tuple[list[tf.Tensor], dict[str, float]]:
        """The clipped gradient and the statistics of the whole buffer as one minibatch.

        It takes no step. The order is that of `policy.trainable_variables`.
        """
        hyperparameters = self._hyperparameters(remaining)
        (gradient, sums), totals = self._run_whole(hyperparameters, differentiate=True)
        gradient, norm = self.optimizer.clip(gradient, hyperparameters.max_grad_norm)
        return gradient, self._statistics(sums, totals, norm)

    def statistics(self) -> dict[str, float]:
        """The losses on the whole buffer, with no gradient."""
        (_, sums), totals = self._run_whole(self._hyperparameters(1.0), differentiate=False)
        return self._statistics(sums, totals, tf.zeros(()))

    def _run_whole(
        self, hyperparameters: Hyperparameters, differentiate: bool
    ) -> tuple[Gradient, tf.Tensor]:
        self._value_pass.scale_rewards()
        self._follow_frozen_layers()
        loss, pooled = self._loss, self._cluster.sum
        chunks = batches.occupied_chunks(self.buffer.valid(), loss.sizes.length)
        order = tf.constant(np.pad(chunks, (0, loss.sizes.chunks - len(chunks))), tf.int32)
        totals = pooled(loss.totals(tf.zeros_like(order)[None], slots=1))[0, 0]
        arguments = order, tf.constant(len(chunks)), totals, tf.constant(hyperparameters.pack())
        return pooled(self._whole[differentiate](*arguments)), totals

    def _whole_buffer(
        self,
        differentiate: bool,
        order: tf.Tensor,
        count: tf.Tensor,
        totals: tf.Tensor,
        packed: tf.Tensor,
    ) -> Gradient:
        variables = self.policy.trainable_variables if differentiate else []
        hyperparameters = Hyperparameters.unpack(packed)
        return self._loss.gradient(order, 0, count, totals, hyperparameters, True, variables)

    def _statistics(self, sums: Tensors, totals: tf.Tensor, norm: tf.Tensor) -> dict[str, float]:
        metrics = UpdateMetrics.empty(self._loss.no_sums())
        return metrics.add(sums, row_counts(totals), norm, tf.constant(False)).statistics()

    def update_normalizers(self) -> None:
        """Lets the observations' and rewards' normalisers see the buffer, without any training."""
        self._value_pass.scale_rewards()
        moments = self._update.measure(tf.constant(self._trained(None)))
        rollout_moments.follow_inputs(self.policy, self._cluster.sum(moments))
        self._follow_batch_norms(self._trained(None))

    def state(self) -> list[dict[str, object]]:
        """The optimisers' variables, for `restore`."""
        self._follow_frozen_layers()
        return self.optimizer.state()

    def restore(self, state: Sequence[Mapping[str, object]]) -> None:
        self.optimizer.restore(state)

    def _hyperparameters(self, remaining: float) -> Hyperparameters:
        live = Hyperparameters.of(self.config, len(self.policy.experts), remaining)
        return live._replace(lr=live.lr * self.rate_factor) if self.config.adaptive_kl else live

    def _adapt(self, share: float) -> None:
        """For an update whose KL was that `share` of the target."""
        change = _ADAPTATION if share < 0.5 else 1 / _ADAPTATION if share > 2 else 1
        self.rate_factor = float(np.clip(self.rate_factor * change, *_FACTORS))

    def _follow_batch_norms(self, trained: np.ndarray) -> None:
        if norms := self.policy.batch_norms:
            measure = self._update.measure_batch_norms
            batch_norm.follow(norms, lambda: self._cluster.sum(measure(trained)))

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
            keep=self._value_pass.written_by_user() if self._estimates_again else np.ones(2, bool),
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
