"""An agent as the contents of a checkpoint, and back. docs/runs.md lists the entries."""

import warnings
from typing import TYPE_CHECKING

from tfppo.checkpoint import store as checkpoints
from tfppo.checkpoint import weights as policies

if TYPE_CHECKING:
    from tfppo.agent import PPO


def take(agent: "PPO") -> checkpoints.State:
    """All that the next update depends on. In a cluster, every worker must call it."""
    learners = agent.learners
    own = {
        "collector": agent.collector.state(),
        "minibatches": {name: each.rng.bit_generator.state for name, each in learners.items()},
    }
    return {
        "config": agent.config.as_text(),
        "policies": {name: policies.describe(each) for name, each in agent.policies.items()},
        "optimizers": {name: each.state() for name, each in learners.items()},
        "workers": agent.cluster.gather(own),
        **agent.counters.state(),
    }


def restore(agent: "PPO", state: checkpoints.State) -> None:
    """All but the policies' weights. A rank that the run did not have starts new episodes."""
    agent.counters.restore(state)
    for name, learner in agent.learners.items():
        learner.restore(state["optimizers"][name])
    if agent.cluster.rank >= len(state["workers"]):
        return
    own = state["workers"][agent.cluster.rank]
    for name, learner in agent.learners.items():
        learner.rng.bit_generator.state = own["minibatches"][name]
    same_copies = checkpoints.config_of(state).num_env == agent.config.num_env
    if not (same_copies and agent.collector.restore(own["collector"])):
        warnings.warn(
            "The environments could not be restored in mid-episode, so they start fresh episodes. "
            "The run will differ from an uninterrupted one.",
            stacklevel=2,
        )
