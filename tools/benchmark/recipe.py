"""The settings of a tfppo run that Stable-Baselines3 can follow, in a form that JSON carries."""

from dataclasses import dataclass
from typing import Any

# A number, or a schedule's values at evenly spaced remaining fractions from 0 to 1.
Scheduled = float | list[float]


@dataclass(frozen=True)
class Recipe:
    """Names and meanings are those of `tfppo.Config`, which the peers' environment lacks."""

    env: str
    env_kwargs: dict[str, Any]
    frame_stack: int
    clip_rewards: bool
    episodic_life: bool
    normalize_observations: bool
    normalize_rewards: bool

    seed: int
    num_timesteps: int
    num_env: int
    nsteps: int

    network: str
    value_network: str
    num_layers: int
    num_hidden: int
    hidden_sizes: list[int] | None
    activation: str
    initial_log_std: float
    nlstm: int
    memory_layers: int

    nminibatches: int | None
    minibatch_size: int | None
    noptepochs: int
    lr: Scheduled
    cliprange: Scheduled
    clip_value: bool
    normalize_advantages: bool
    ent_coef: float
    vf_coef: float
    max_grad_norm: float | None
    target_kl: float | None
    gamma: float
    lam: float

    @property
    def rows(self) -> int:
        return self.num_env * self.nsteps
