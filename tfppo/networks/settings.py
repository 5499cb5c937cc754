"""The settings that a policy is built from."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    """Fields of `Config`, which documents them."""

    network: str
    num_layers: int
    num_hidden: int
    hidden_sizes: tuple[int, ...] | None
    critic_sizes: tuple[int, ...] | None
    activation: str
    layer_norm: bool
    hidden_gain: float
    policy_gain: float
    value_gain: float
    value_network: str
    critic_network: str | None
    value_normalizer: str
    distribution: str
    initial_log_std: float
    scale_actions: bool
    normalize_observations: bool
    normalize_images: bool
    normalize_rewards: bool
    image_layout: str
    grids_as_images: bool
    memory_cell: str | None
    nlstm: int
    memory_layers: int
    memory_window: int
    memory_heads: int
    impala_width: float
    embedding_size: int | None
    one_hot_size: int | None
    cell_size: int | None
    integer_inputs: bool
    exact_layers: bool
    legacy_networks: bool
    precision: str | None
    num_experts: int
    expert_key: int | str
