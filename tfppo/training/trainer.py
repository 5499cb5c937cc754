"""The parts of an agent that need its environments, and their share of a `TrainState`."""

import sys
import warnings
from collections.abc import Mapping
from typing import Any

from tfppo.backend import graphs
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config
from tfppo.envs.vec_env import VecEnv
from tfppo.networks.policy import Policy
from tfppo.ppo import memory_budget
from tfppo.ppo.cluster import Cluster
from tfppo.ppo.learner import Learner
from tfppo.rollouts.estimator import Estimator
from tfppo.rollouts.tensor_collector import make_collector
from tfppo.training.parts import losses_by_policy

#: Steps over all copies, and at least per copy, that the normalisers start from.
_WARM_UP_STEPS, _WARM_UP_LENGTH = 1024, 128


class Trainer:
    """A collector, and a learner for each policy."""

    def __init__(
        self,
        envs: VecEnv,
        policies: Mapping[str, Policy],
        config: Config,
        advantage: Estimator | None,
        cluster: Cluster,
    ) -> None:
        self.envs, self._cluster = envs, cluster
        losses = losses_by_policy(policies, config)
        if config.xla is None and not config.eager and not _prefers_xla(policies, config):
            config = config.replace(xla=False)  # So the run records it.
        if any(each.precision.is_mixed for each in policies.values()) and graphs.bfloat16_is_slow():
            warnings.warn(
                "bfloat16 will not pay here: this processor has no instructions for it, so it is "
                "slower than float32. Use --precision=float32.",
                stacklevel=2,
            )
        if config.memory_budget and config.microbatch_size is None:
            config, report = memory_budget.fit(policies, envs, config, losses)
            print(report, file=sys.stderr)
        self.collector = make_collector(envs, policies, config, advantage, cluster.rank)
        self.learners = {
            name: Learner(self.collector, name=name, cluster=cluster, losses=losses[name])
            for name in policies
        }
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.envs.config = self.collector.config = config
        for learner in self.learners.values():
            learner.config = config

    def warm_up(self) -> None:
        """Starts the normalisers from a little real experience, neither logged nor counted."""
        config = self.collector.config
        if config.normalize_observations or config.normalize_rewards:
            room = min(buffer.capacity for buffer in self.collector.buffers.values())
            length = min(room, max(_WARM_UP_LENGTH, _WARM_UP_STEPS // config.num_env))
            self.collector.warm_up(length * config.num_env)
            for learner in self.learners.values():
                learner.update_normalizers()

    def worker_state(self) -> dict[str, Any]:
        streams = {name: each.rng.bit_generator.state for name, each in self.learners.items()}
        return {"collector": self.collector.state(), "minibatches": streams}

    def restore(self, state: TrainState) -> None:
        """All but the policies. A rank that the run did not have starts new episodes."""
        for name, learner in self.learners.items():
            learner.restore(state.optimizers[name])
        if self._cluster.rank >= len(state.workers):
            return
        own = state.workers[self._cluster.rank]
        for name, learner in self.learners.items():
            learner.rng.bit_generator.state = own["minibatches"][name]
        same_copies = state.config.num_env == self.envs.num_env
        if not (same_copies and self.collector.restore(own["collector"])):
            warnings.warn(
                "The environments could not be restored in mid-episode, so they start fresh "
                "episodes. The run will differ from an uninterrupted one.",
                stacklevel=2,
            )


def _prefers_xla(policies: Mapping[str, Policy], config: Config) -> bool:
    return any(each.workload.prefers_xla(config.rows_per_pass) for each in policies.values())
