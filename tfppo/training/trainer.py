"""The parts of an agent that need its environments, and their share of a `TrainState`."""

import sys
import warnings
from collections.abc import Mapping

from tfppo.aliases import StoredDict
from tfppo.backend import graphs
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config
from tfppo.distributed import agreement
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.imitation.cloning import Cloning, describe
from tfppo.imitation.demonstrations import Demonstrations
from tfppo.imitation.sources import DemonstrationsLike, read_arrays
from tfppo.networks.policy import Policy
from tfppo.ppo import memory_budget
from tfppo.ppo.cluster import Cluster
from tfppo.ppo.learner import Learner
from tfppo.rollouts.tensor_collector import make_collector
from tfppo.training.opposition import Opposition
from tfppo.training.parts import Parts, losses_by_policy
from tfppo.training.references import References
from tfppo.training.warm_up import WarmUp


class Trainer:
    """A collector, and a learner for each policy. `saved` is a resumed state's `parts`."""

    def __init__(
        self,
        envs: VecEnv,
        policies: Mapping[str, Policy],
        config: Config,
        parts: Parts,
        cluster: Cluster,
        saved: StoredDict,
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
        self.opposition = Opposition(envs, policies, config, cluster) if config.opponent else None
        played = self.opposition.envs if self.opposition else envs
        if config.memory_budget and config.microbatch_size is None:
            config, report = memory_budget.fit(policies, played, config, losses)
            print(report, file=sys.stderr)
        advantage = parts.object("advantage")
        self.collector = make_collector(played, policies, config, advantage, cluster.rank)
        self._references = None
        if config.kl_coef or config.reference_path or "references" in saved:
            known = saved.get("references", {})
            self._references = References(self.collector, policies, parts, known)
        self.learners = {
            name: Learner(self.collector, name=name, cluster=cluster, losses=losses[name])
            for name in policies
        }
        self.warm_up = WarmUp(self.collector, self.learners)
        self.configure(config)

    def configure(self, config: Config) -> None:
        if self._references:
            self._references.configure(config)
        elif config.kl_coef:
            raise UsageError("kl_coef can change, but this agent began without a reference.")
        self.envs.config = self.collector.config = config
        for learner in self.learners.values():
            learner.config = config

    def imitate(
        self, source: DemonstrationsLike, name: str | None, epochs: int
    ) -> dict[str, float]:
        """The chief clones the policy of that `name`, or the only one, and the others follow."""
        config, learners, report = self.collector.config, self.learners, {}
        if name not in learners and (name or len(learners) > 1):
            raise UsageError(
                f"Say who imitates: agent.imitate(..., policy=) takes {', '.join(learners)}."
            )
        learner = learners[name or next(iter(learners))]
        with self._cluster.together():
            if self._cluster.rank == 0:
                data = Demonstrations.of(read_arrays(source, config.safe_mode), learner.policy.spec)
                shape = learner.buffer.capacity, learner.buffer.lanes
                report = Cloning(learner.policy, data, config, *shape).run(epochs)
                print(describe(report), file=sys.stderr)
        if self._cluster.size > 1:
            agreement.follow_chief(self._cluster, {"": learner.policy}, must_agree=False)
        self.warm_up.note_weights()
        return self._cluster.broadcast(report)

    def shared_state(self) -> StoredDict:
        state = {"references": self._references.state()} if self._references else {}
        return state | ({"opponents": self.opposition.get_state()} if self.opposition else {})

    def worker_state(self) -> StoredDict:
        streams = {name: each.rng.bit_generator.state for name, each in self.learners.items()}
        return {
            "collector": self.collector.state(),
            "minibatches": streams,
            "rate_factors": {name: each.rate_factor for name, each in self.learners.items()},
            "references": self._references.memory() if self._references else {},
        }

    def restore(self, state: TrainState) -> None:
        """All but the policies. A rank that the run did not have starts new episodes."""
        rank, same_copies = self._cluster.rank, state.config.num_env == self.envs.num_env
        own = state.workers[rank % len(state.workers)]
        if bool(self.opposition) != ("opponents" in state.parts):
            raise UsageError("--opponent cannot be set or unset on resuming. Use --load_path.")
        if self.opposition:
            self.opposition.set_state(state.parts["opponents"])
        if self._references:
            self._references.restore(
                state.parts["references"], own["references"] if same_copies else {}
            )
        for name, learner in self.learners.items():
            learner.restore(state.optimizers[name])
            learner.rate_factor = own.get("rate_factors", {}).get(name, 1.0)
        if rank >= len(state.workers):
            return
        for name, learner in self.learners.items():
            learner.rng.bit_generator.state = own["minibatches"][name]
        if not (same_copies and self.collector.restore(own["collector"])):
            warnings.warn(
                "The environments could not be restored in mid-episode, so they start fresh "
                "episodes. The run will differ from an uninterrupted one.",
                stacklevel=2,
            )


def _prefers_xla(policies: Mapping[str, Policy], config: Config) -> bool:
    return any(each.workload.prefers_xla(config.rows_per_pass) for each in policies.values())
