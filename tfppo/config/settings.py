"""Every setting, once: its default, its help line and how its value is read."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfppo.config import values as read
from tfppo.errors import UsageError, did_you_mean

#: Settings that say the same thing in two ways. A later choice of one unsets the other.
RIVALS = [("nsteps", "nepisodes"), ("nminibatches", "minibatch_size")]
ALIASES = {"mpi_rank_weight": "rank_weight"}
ACTIVATIONS = ("tanh", "relu", "leaky_relu", "elu", "selu", "gelu", "silu", "sigmoid")
NETWORKS = ("mlp", "cnn", "lstm", "gru", "cnn_lstm", "cnn_gru")
LOG_FORMATS = ("stdout", "log", "csv", "json", "tensorboard")

Scheduled = float | str | Callable[[float], float]
_count, _whole = read.integer(1), read.integer(0)
_fraction, _weight, _positive = read.number(0, 1), read.number(0), read.number(0, above=True)
_names, _weights = read.several(read.text), read.several(_weight)


def setting(
    default: Any, reader: read.Reader, help: str, *, optional: bool = False, free: bool = False
) -> Any:
    """A field of `Config`. An `optional` one may be unset; a `free` one may change on resuming."""
    about = {"read": reader, "help": help, "optional": optional or default is None, "free": free}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=about)
    return dataclasses.field(default=default, metadata=about)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of a run. Values may be given as Python values or as the text of a flag.

    A `Config` remembers which settings were `given`. The others come from the preset for the
    environment's family and, where that is silent, from the defaults here, which are baselines'.
    """

    # fmt: off
    # The run
    env: str | None = setting(None, read.text, "Environment id, or module:NAME.")
    num_timesteps: int | None = setting(None, _whole, "Environment steps over all workers; schedules span them. tfppo-train takes 1e6 if unset.", free=True)
    seed: int | None = setting(None, _whole, "Seed of everything random. Drawn and recorded if unset.")
    preset: str | None = setting(None, read.text, "Named set of defaults. Chosen by the environment's family if unset.")
    alg: str | None = setting(None, read.choice("ppo2"), "ppo2 selects baselines' own defaults for the environment's family.")
    env_type: str | None = setting(None, read.text, "The family (mujoco, atari, ...) whose preset applies. Detected if unset.")
    stop_at_return: float | None = setting(None, read.number(), "Stop once the mean return of the last 100 episodes, or of a periodic evaluation, reaches this.", free=True)
    load_path: str | None = setting(None, read.path, "Start from the weights and normalisers of this run or checkpoint.")
    resume: bool = setting(False, read.boolean, "Continue the run in log_path; with no checkpoint there, start it.", free=True)
    play: bool = setting(False, read.boolean, "After training, show the agent playing until interrupted.", free=True)

    # Environments
    num_env: int = setting(1, _count, "Copies of the environment, per worker.")
    env_kwargs: Mapping[str, Any] = setting({}, read.json_object, "JSON keyword arguments for the environment.")
    wrappers: tuple[Any, ...] = setting((), read.several(read.importable), "Wrappers as module:callable, innermost first.")
    frame_stack: int = setting(1, _count, "Observations that the policy sees at once, on a new first axis.")
    reward_scale: float = setting(1.0, read.number(), "Multiplies the rewards trained on. Logged returns stay raw.")
    clip_rewards: bool = setting(False, read.boolean, "Train on the sign of each reward.")
    episodic_life: bool = setting(False, read.boolean, "Train as if losing one of info['lives'] ended the episode.")
    reseed_episodes: bool = setting(True, read.boolean, "Seed every episode, so that a resumed run can replay it. Turn off if seeding is slow.")
    input_keys: tuple[str, ...] = setting((), _names, "Entries of info that the network reads beside the observation.")
    extra_keys: tuple[str, ...] = setting((), _names, "Entries of each step's info to store in the buffer, as key[:shape[:dtype]], such as cost,goal:2x3:int64.")

    # Collection
    nsteps: int | None = setting(2048, _count, "Steps per environment between updates.", optional=True)
    nepisodes: int | None = setting(None, _count, "Whole episodes between updates, in place of nsteps.")
    episode_limit: int = setting(100_000, _count, "Where whole episodes are awaited, one of more steps than this is an error.", free=True)
    normalize_observations: bool = setting(False, read.boolean, "Standardise observations by running moments, clipped at 10.")
    normalize_rewards: bool = setting(False, read.boolean, "Divide rewards by the running deviation of the discounted return, clipped at 10.")

    # Advantages
    advantage: str = setting("gae", read.choice("gae", "returns", "nstep", "vtrace", imported=True), "Estimator: gae, returns, nstep, vtrace or module:callable.")
    gamma: float = setting(0.99, _fraction, "Discount.")
    lam: float = setting(0.95, _fraction, "Trace decay of gae and vtrace.")
    nstep_horizon: int = setting(5, _count, "Rewards that the nstep estimator sums before it bootstraps.")
    recompute_advantages: bool = setting(False, read.boolean, "Estimate again before each epoch, with the current networks.")
    normalize_advantages: bool = setting(True, read.boolean, "Standardise advantages per minibatch and expert.")

    # The update
    noptepochs: int = setting(4, _count, "Passes over each rollout.")
    nminibatches: int | None = setting(4, _count, "Optimiser steps per pass.", optional=True)
    minibatch_size: int | None = setting(None, _count, "Rows per minibatch and worker, in place of nminibatches.")
    microbatch_size: int | None = setting(None, _count, "Most rows in any forward pass over the buffer. The update is the same for every size.", free=True)
    memory_budget: int | None = setting(None, read.byte_count, "Such as 512MB: measure and use the largest microbatch whose working memory fits.", free=True)
    lr: Scheduled = setting(3e-4, read.schedule, "Adam's learning rate, or a schedule of the remaining fraction: 'lambda f: 3e-4*f'.")
    critic_lr: Scheduled | None = setting(None, read.schedule, "Gives a separate critic its own rate, optimiser and gradient clipping.")
    cliprange: Scheduled = setting(0.2, read.schedule, "How far the probability ratio may move from 1; a number or a schedule.")
    ratio_groups: str = setting("joint", read.choice("joint", "kind", "head"), "What is clipped as one ratio: joint, kind (discrete and continuous apart) or head.")
    ent_coef: float = setting(0.0, read.number(), "Weight of the entropy bonus.")
    vf_coef: float = setting(0.5, _weight, "Weight of the value loss, which is half the squared error.")
    clip_value: bool = setting(True, read.boolean, "Clip the value's move by cliprange too.")
    huber_delta: float | None = setting(None, _positive, "Use Huber's value loss, linear beyond this error.")
    value_normalizer: str = setting("none", read.choice("none", "valuenorm", "popart"), "Normalisation of value targets: none, valuenorm or popart.")
    max_grad_norm: float | None = setting(0.5, _positive, "Limit of the minibatch gradient's norm. Empty for no limit.", optional=True)
    target_kl: float | None = setting(None, _positive, "End an update when a minibatch's approxkl exceeds 1.5 times this.")

    # Networks
    network: str = setting("mlp", read.choice(*NETWORKS, imported=True), "mlp, cnn, lstm, gru, cnn_lstm, cnn_gru or module:callable. Becomes cnn for images unless given.")
    num_layers: int = setting(2, _whole, "Hidden layers of the MLP.")
    num_hidden: int = setting(64, _count, "Width of each hidden layer.")
    hidden_sizes: tuple[int, ...] | None = setting(None, read.several(_count), "Layer widths such as 400,300, in place of num_layers and num_hidden.")
    activation: str = setting("tanh", read.choice(*ACTIVATIONS), f"Of the MLP: {', '.join(ACTIVATIONS)}.")
    value_network: str = setting("shared", read.choice("shared", "copy"), "shared: the critic reads the actor's trunk. copy: it has its own.")
    hidden_gain: float = setting(2**0.5, _positive, "Gain of the hidden layers' orthogonal initialiser.")
    policy_gain: float = setting(0.01, _weight, "Initial gain of the policy head.")
    value_gain: float = setting(1.0, _weight, "Initial gain of the value head.")
    initial_log_std: float = setting(0.0, read.number(-20, 2), "Initial log deviation of continuous actions.")
    scale_actions: bool = setting(False, read.boolean, "Measure continuous means and deviations from the centre of their bounds, in half-ranges.")
    image_layout: str = setting("auto", read.choice("auto", "channels_first", "channels_last"), "auto (the channels are the odd axis out of three, or else the shorter end), channels_first or channels_last.")

    # Memory
    memory_cell: str | None = setting(None, read.choice("lstm", "gru"), "Adds lstm or gru layers to a network whose name has none, such as your own.")
    nlstm: int = setting(128, _count, "Width of each LSTM or GRU layer.")
    memory_layers: int = setting(1, _count, "Stacked LSTM or GRU layers.")
    chunk_length: int | None = setting(None, _count, "Rows per recurrent training sequence. Unset means the whole rollout.")

    # Experts
    num_experts: int = setting(1, _count, "Networks, one per task, chosen per row by expert_key.")
    expert_key: int | str = setting(0, read.index_or_key, "Where the task id is: an index into the flattened observation, or a Dict key (a/b if nested).")
    expert_loss_coefs: tuple[float, ...] | None = setting(None, _weights, "Per expert, a factor on its whole loss.")
    expert_policy_coefs: tuple[float, ...] | None = setting(None, _weights, "Per expert, a factor on its policy loss.")
    expert_ent_coefs: tuple[float, ...] | None = setting(None, read.several(read.number()), "Per expert, in place of ent_coef.")
    expert_vf_coefs: tuple[float, ...] | None = setting(None, _weights, "Per expert, in place of vf_coef.")
    train_experts: tuple[int, ...] | None = setting(None, read.several(_whole), "The experts that learn. The others act but do not change.", free=True)

    # Several agents
    centralized_critic: bool = setting(True, read.boolean, "The critic reads state(), or else every agent's observation. Off is independent PPO.")
    team_reward: bool = setting(False, read.boolean, "Every agent is trained on the sum of all rewards, divided by the number of possible agents.")
    agent_id: bool = setting(False, read.boolean, "Tell a shared policy which of its agents it is acting for.")
    policy_groups: str | Mapping[str, Any] = setting("spaces", read.grouping, 'Who shares a policy: spaces (agents with equal ones), prefix (red_0 with red_1), agent (nobody), or JSON such as {"red": ["a", "b"]}.')
    value_active_only: bool = setting(False, read.boolean, "Leave the rows of dead agents out of the value loss too.")

    # Logs, checkpoints and evaluation
    log_path: str | None = setting(None, read.path, "The run directory. tfppo-train falls back on OPENAI_LOGDIR, then on a new one under runs/.", free=True)
    log_interval: int = setting(10, _count, "Updates between rows of progress.csv. The first and last are always logged.", free=True)
    log_format: tuple[str, ...] = setting(("csv", "tensorboard"), read.several(read.choice(*LOG_FORMATS)), f"Any of {', '.join(LOG_FORMATS)}. tfppo-train falls back on OPENAI_LOG_FORMAT.", free=True)
    info_keys: tuple[str, ...] = setting((), _names, "Entries of info to log, by their last value in each episode.")
    progress: bool = setting(True, read.boolean, "Show a progress bar.", free=True)
    save_interval: int = setting(0, _whole, "Updates between checkpoints; 0 leaves it to save_seconds.", free=True)
    save_seconds: float = setting(180.0, _positive, "Most seconds between checkpoints.", free=True)
    keep_checkpoints: int = setting(3, _count, "Recent checkpoints to keep, beside the best by evaluation.", free=True)
    save_path: str | None = setting(None, read.path, "Also save the final agent to this file.", free=True)
    eval_interval: int = setting(0, _whole, "Updates between evaluations on separate environments; 0 for none.", free=True)
    eval_episodes: int = setting(10, _count, "Deterministic episodes per periodic evaluation.", free=True)
    save_video_interval: int = setting(0, _whole, "Steps per environment between videos of the policy; 0 for none.", free=True)
    save_video_length: int = setting(200, _count, "Steps per video.", free=True)

    # Speed and hardware
    vectorizer: str = setting("auto", read.choice("auto", "sync", "process", "native", "envpool"), "How the copies are stepped: auto (the faster of sync and process), sync, process, native or envpool.", free=True)
    env_workers: int | None = setting(None, _count, "Processes or native threads that step environments. One per core if unset.", free=True)
    env_timeout: float = setting(300.0, _positive, "Seconds after which a silent environment process counts as stalled.", free=True)
    threads: int | None = setting(None, _count, "TensorFlow's threads per operation. Chosen per model if unset.", free=True)
    xla: bool | None = setting(None, read.boolean, "Compile with XLA. If unset: on, except for convolutions and your own networks on a CPU.", free=True)
    host_actor: bool = setting(True, read.boolean, "Act in NumPy where the actor is a small stack of Dense layers.", free=True)
    buffer_on_host: bool = setting(False, read.boolean, "Keep the buffer in main memory when there is a GPU.", free=True)
    eager: bool = setting(False, read.boolean, "No tracing and no fast paths, for a debugger.", free=True)

    # Several workers
    num_workers: int = setting(1, _count, "Local data-parallel workers, for tfppo-train. A cluster comes from TF_CONFIG.", free=True)
    rank_weight: tuple[float, ...] = setting((1.0,), _weights, "Weight of this worker's rows, or one weight per rank. 0 follows without contributing.", free=True)
    worker_timeout: float = setting(60.0, _positive, "Seconds after which a worker that cannot be reached counts as lost.", free=True)
    # fmt: on

    mpi_rank_weight: dataclasses.InitVar[Any] = None  # baselines' name for rank_weight.

    def __new__(cls, **given: Any) -> "Config":
        names = tuple(ALIASES.get(name, name) for name in given)
        for name in names - SETTINGS.keys():
            raise UsageError(f"There is no setting {name}.{did_you_mean(name, SETTINGS)}")
        config = super().__new__(cls)
        object.__setattr__(config, "_given", names)
        return config

    def __post_init__(self, mpi_rank_weight: Any) -> None:
        given = self.given
        if mpi_rank_weight is not None:
            given["rank_weight"] = mpi_rank_weight
        for name, value in given.items():
            given[name] = _read(name, value)
        for usual, rival in RIVALS:
            if given.get(rival) is not None and given.get(usual) is not None:
                raise UsageError(f"--{usual} and --{rival} are alternatives. Give only one.")
            if given.get(rival) is not None:
                given[usual] = None
            elif given.get(usual) is None:
                given[usual] = SETTINGS[usual].default
        for name, value in given.items():
            object.__setattr__(self, name, value)

    @property
    def given(self) -> dict[str, Any]:
        """The settings that were passed, as opposed to left at their defaults."""
        return {name: getattr(self, name) for name in self.__dict__["_given"]}

    def replace(self, **changes: Any) -> "Config":
        """A copy with `changes` on top. Choosing one of two alternatives unsets the other."""
        kept = self.given
        for pair in RIVALS:
            if any(changes.get(name) not in (None, "") for name in pair):
                kept = {name: value for name, value in kept.items() if name not in pair}
            else:
                changes = {name: value for name, value in changes.items() if name not in pair}
        if changes.get("memory_budget"):
            kept.pop("microbatch_size", None)
        return Config(**kept | changes)

    def as_text(self) -> dict[str, str]:
        """Every setting as the text of its flag. `Config(**text)` reads it back."""
        return {name: read.to_text(getattr(self, name)) for name in SETTINGS}

    def seeds(self, purpose: str, rank: int = 0) -> np.random.SeedSequence:
        """An independent stream for each seed, purpose and worker."""
        return np.random.SeedSequence(self.seed, spawn_key=(rank, *purpose.encode()))

    @property
    def cell(self) -> str | None:
        """`lstm`, `gru`, or None for a feed-forward policy."""
        named = self.network.removeprefix("cnn_")
        return named if named in ("lstm", "gru") else self.memory_cell


SETTINGS = {field.name: field for field in dataclasses.fields(Config)}


def _read(name: str, value: Any) -> Any:
    about = SETTINGS[name].metadata
    unset = value is None or (isinstance(value, str) and value.lower() in ("", "none"))
    if unset and about["optional"]:
        return None
    try:
        return about["read"](value)
    except (TypeError, ValueError) as error:
        reason = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise UsageError(f"--{name}={read.to_text(value)} cannot be used: {reason}") from None
