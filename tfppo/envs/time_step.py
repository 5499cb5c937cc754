"""The arrays through which environments and a policy talk."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tfppo.envs.spaces import stored_dtype
from tfppo.envs.spec import Spec

Allocate = Callable[[tuple[int, ...], Any], np.ndarray]

#: Per lane and step. The first three close or add to the lane's previous decision; the others
#: describe its next: `acting` asks for a row now, and `active` says that the agent is alive.
SIGNALS = np.dtype(
    [("reward", "f4")]
    + [(name, "?") for name in ("terminated", "ended", "acting", "active", "first")],
    align=True,
)


@dataclasses.dataclass(frozen=True)
class Episode:
    """A finished episode of one environment, with raw rewards."""

    env: int
    #: The return; with several agents, its mean over those that took part.
    reward: float
    length: int
    agent_rewards: dict[str, float] = dataclasses.field(default_factory=dict)
    info: dict[str, float] = dataclasses.field(default_factory=dict)


class TimeStep:
    """The present of every lane of one policy. Lane `env * len(agents) + i` is agent `i` there."""

    def __init__(self, spec: Spec, num_env: int, allocate: Allocate = np.zeros) -> None:
        self.spec = spec
        self.lanes = lanes = num_env * len(spec.agents)
        self.signals = allocate((lanes,), SIGNALS)
        self.reward, self.terminated, self.ended, self.acting, self.active, self.first = (
            self.signals[name] for name in SIGNALS.names or ()
        )
        single = dataclasses.replace(spec, frame_stack=1).inputs
        #: What the next decision is based on, and what a truncated episode ended with.
        self.inputs, self.final = (
            {k: allocate((lanes, *v.shape), stored_dtype(v)) for k, v in single.items()}
            for _ in range(2)
        )
        self.mask = allocate((lanes, spec.mask_size), bool)
        self.extras = {key: allocate((lanes, *shape), dtype) for key, shape, dtype in spec.extras}
        #: Written by the policy, as the environment takes it.
        self.action = spec.actions.allocate(lanes, allocate)
        for arrays in (self.inputs, self.final):
            for name in arrays.keys() & {"agent_id", "critic_agent_id"}:
                arrays[name][:] = np.arange(lanes) % len(spec.agents)

    def describe(self, lane: Any) -> str:
        """Whose a lane is, as the subject of a message."""
        env, agent = divmod(int(lane), len(self.spec.agents))
        name = self.spec.agents[agent]
        return f"Environment {env}" + (f", agent {name}," if name else "")
