"""Every setting, once: its default, its help line and how its value is read."""

import dataclasses
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from tfppo.config import arguments
from tfppo.config import values as read
from tfppo.config.declaration import Setting, setting
from tfppo.config.other_names import nearest_setting
from tfppo.errors import UsageError, brief

#: Settings that say the same thing in two ways. A later choice of one unsets the other.
RIVALS = [("nsteps", "nepisodes"), ("nminibatches", "minibatch_size")]
ALIASES = {"mpi_rank_weight": "rank_weight"}
ACTIVATIONS = ("tanh", "relu", "leaky_relu", "elu", "selu", "gelu", "silu", "sigmoid")
NETWORKS = ("mlp", "cnn", "lstm", "gru", "cnn_lstm", "cnn_gru", "impala", "set", "graph")
OPTIMIZERS = ("adam", "adamw", "adadelta", "adafactor", "adagrad", "adamax", "ftrl", "lamb", "lion", "nadam", "rmsprop", "sgd", "whitened")  # fmt: skip
#: The length of a run of tfppo-train that names none.
DEFAULT_TIMESTEPS = 1_000_000
TRACKERS = ("mlflow", "wandb")
LOG_FORMATS = ("stdout", "log", "csv", "json", "tensorboard", *TRACKERS)

Group = TypeVar("Group")
Scheduled = float | str | Callable[[float], float]
Opponent = str | Callable[..., object]
_count, _whole = read.integer(1), read.integer(0)
_fraction, _weight, _positive = read.number(0, 1), read.number(0), read.number(0, above=True)
_names, _weights = read.several(read.text), read.several(_weight)
_code = read.several(read.importable)


def _opponent(value: object) -> object:
    return value if callable(value) else read.path(value)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Config:
    """The settings of a run. Values may be given as Python values or as the text of a flag.

    A `Config` remembers which settings were `given`. The others come from the preset for the
    environment's family and, where that is silent, from the defaults here, which are baselines'.
    Two are equal if they were given the same, so that either can stand for the other.
    """

    # First, so that `dataclasses.replace` passes it between its changes and the other fields.
    _given: dataclasses.InitVar[object] = None

    # fmt: off
    # The run
    env: str | None = setting(None, read.text, "Environment id, or module:NAME.", shapes_inputs=True, names_code=True)
    num_timesteps: int | None = setting(None, _whole, "Environment steps over all workers; schedules span them. tfppo-train takes 1e6 if unset.", resumable=True, live=True)
    seed: int | None = setting(None, _whole, "Seed of everything random. Drawn and recorded if unset.")
    preset: str | None = setting(None, read.text, "Named set of defaults. Chosen by the environment's family if unset.", shapes_inputs=True)
    alg: str | None = setting(None, read.choice("ppo2"), "ppo2 selects baselines' own defaults for the environment's family.")
    env_type: str | None = setting(None, read.text, "The family (mujoco, atari, ...) whose preset applies. Detected if unset.")
    stop_at_return: float | None = setting(None, read.number(), "Stop once the mean return of the last 100 episodes, or of a periodic evaluation, reaches this.", resumable=True, live=True)
    load_path: str | None = setting(None, read.path, "Start from the weights and normalisers of this run or checkpoint.", local=True)
    reset_log_std: bool = setting(False, read.boolean, "With load_path, set log_std to initial_log_std. Giving initial_log_std turns it on.")
    resume: bool = setting(False, read.boolean, "Continue the run in log_path; with no checkpoint there, start it.", resumable=True, local=True, per_launch=True, bookkeeping=True)
    play: bool = setting(False, read.boolean, "After training, show the agent playing until interrupted.", resumable=True, live=True, local=True, bookkeeping=True)
    callbacks: tuple[object, ...] = setting((), _code, "Callbacks as module:callable: a Callback class, or a function of (agent, statistics).", resumable=True, local=True, names_code=True)
    safe_mode: bool | None = setting(None, read.boolean, "Unset, a stored file may name only your own code and tfppo's parts. true refuses any code that it names, and false trusts it. A file cannot switch this off.", resumable=True, local=True, per_launch=True, bookkeeping=True)

    # Environments
    num_env: int = setting(1, _count, "Copies of the environment, per worker.", limit=2**17)
    env_kwargs: Mapping[str, Any] = setting({}, read.json_object, "JSON keyword arguments for the environment.", shapes_inputs=True)
    eval_env_kwargs: Mapping[str, Any] = setting({}, read.json_object, "Changes to env_kwargs for evaluation.", resumable=True, shapes_inputs=True)
    max_episode_steps: int | None = setting(None, _count, "A time limit, in place of the one that the id was registered with.", shapes_inputs=True)
    single_instance: bool = setting(False, read.boolean, "Never open a second copy, and evaluate on the one trained on. Turns itself on if a second copy fails to open.", resumable=True, local=True, shapes_inputs=True)
    wrappers: tuple[object, ...] = setting((), _code, "Wrappers as module:callable, innermost first.", shapes_inputs=True, names_code=True)
    frame_stack: int = setting(1, _count, "Observations that the policy sees at once, on a new first axis.", shapes_network=True, shapes_inputs=True, limit=1024)
    reward_scale: float = setting(1.0, read.number(), "Multiplies the rewards trained on. Logged returns stay raw.")
    clip_rewards: bool = setting(False, read.boolean, "Train on the sign of each reward.")
    episodic_life: bool = setting(False, read.boolean, "Train as if losing one of info['lives'] ended the episode.")
    reseed_episodes: bool = setting(True, read.boolean, "Seed every episode. Turn off if seeding is slow; Atari then resumes with new episodes.")
    replace_normalizers: bool = setting(True, read.boolean, "Use tfppo's normalisers, which are saved and exported, in place of Gymnasium's NormalizeObservation and NormalizeReward.", shapes_network=True, shapes_inputs=True)
    input_keys: tuple[str, ...] = setting((), _names, "Entries of info that the network reads beside the observation.", shapes_network=True, shapes_inputs=True)
    critic_inputs: tuple[str, ...] = setting((), _names, "Inputs that only the critic reads: Dict keys (a/b if nested), input_keys, or state for the environment's state().", shapes_network=True, shapes_inputs=True)
    raw_inputs: tuple[str, ...] = setting((), _names, "Inputs that reach the network as they are: neither scaled, standardised nor one-hot.", shapes_network=True)
    drop_inputs: tuple[str, ...] = setting((), _names, "Dict keys that nothing reads. Their spaces may be of any kind.", shapes_network=True, shapes_inputs=True)
    extra_keys: tuple[str, ...] = setting((), _names, "Entries of each step's info to store in the buffer, as key[:shape[:dtype]], such as cost,goal:2x3:int64.")

    # Collection
    nsteps: int | None = setting(2048, _count, "Steps per environment between updates.", optional=True)
    nepisodes: int | None = setting(None, _count, "Whole episodes between updates, in place of nsteps.")
    practice_steps: int = setting(0, _whole, "In training, seven episodes in eight are truncated after a random number of steps up to this, so that starts are seen more often. Only the others are logged.")
    episode_limit: int = setting(100_000, _count, "Where whole episodes are awaited, one of more steps than this is an error.", resumable=True, live=True, bookkeeping=True)
    normalize_observations: bool = setting(False, read.boolean, "Standardise observations by running moments, clipped at 10.", shapes_network=True)
    normalize_images: bool = setting(False, read.boolean, "Standardise each pixel of a picture likewise, which hides a still background.", shapes_network=True)
    normalize_rewards: bool = setting(False, read.boolean, "Divide rewards by the running deviation of the discounted return, clipped at 10.", shapes_network=True)
    environment_units: bool = setting(True, read.boolean, "on_rollout sees and writes rewards and values in the environment's units. Off, they are already scaled and normalised.")
    novelty_bonus: float = setting(0.0, read.number(0), "For sparse rewards: pays a step up to this much, in the units trained on, for reaching what its rollout seldom saw.")
    novelty_steps: int | None = setting(None, _count, "novelty_bonus fades to 0 over the policy's first so many steps. It needs normalize_rewards.")
    reward_weights: tuple[float, ...] = setting((), read.several(read.number()), "For a reward that is a vector: the weight of each objective. Unset, those of a reward_space count equally.", shapes_network=True, shapes_inputs=True)
    constraints: Mapping[str, float] = setting({}, read.budgets, "Entries of info, each with a budget for its mean sum per episode, such as cost:25,wear:3.", shapes_network=True, shapes_inputs=True)

    # Advantages
    advantage: str = setting("gae", read.choice("gae", "blend", "returns", "nstep", "vtrace", imported=True), "Estimator: gae, blend (gae with a share of a longer trace), returns, nstep, vtrace or module:callable.", names_code=True)
    gamma: float = setting(0.99, _fraction, "Discount.")
    duration_key: str | None = setting(None, read.text, "The entry of info that says how long the step took. gamma is then per unit of that time.")
    lam: float = setting(0.95, _fraction, "Trace decay of every estimator but returns and nstep.")
    trace_seconds: float | None = setting(None, _positive, "Unless lam is given, sets it to exp(-dt / this), where dt is the environment's attribute for the seconds in a step.")
    nstep_horizon: int = setting(5, _count, "Rewards that the nstep estimator sums before it bootstraps.")
    recompute_advantages: bool = setting(False, read.boolean, "Estimate again before each epoch, with the current networks.")
    normalize_advantages: bool = setting(True, read.boolean, "Standardise advantages per minibatch and expert.")

    # The update
    noptepochs: int = setting(4, _count, "Passes over each rollout.", limit=10_000)
    nminibatches: int | None = setting(4, _count, "Optimiser steps per pass.", optional=True)
    minibatch_size: int | None = setting(None, _count, "Rows per minibatch and worker, in place of nminibatches.")
    microbatch_size: int | None = setting(None, _count, "Most rows in any forward pass. The update is the same for every size. Unset: a whole minibatch, or pieces that fit.", resumable=True, local=True)
    memory_budget: int | None = setting(None, read.byte_count, "Such as 512MB: use the largest microbatch whose working memory fits in that.", resumable=True, local=True)
    lr: Scheduled = setting(3e-4, read.schedule, "The learning rate, or a schedule of the remaining fraction: 'lambda f: 3e-4*f'.", live=True)
    critic_lr: Scheduled | None = setting(None, read.schedule, "Gives a separate critic its own rate, optimiser and gradient clipping.", live=True)
    optimizer: object = setting("adam", read.part(*OPTIMIZERS), "whitened (Adam on decorrelated gradients), a Keras optimiser such as adam, adamw, rmsprop or sgd, or a module:callable that makes one.", names_code=True)
    weight_decay: float | None = setting(None, _weight, "Decoupled decay of every trained variable, log_std included. Unset leaves it to the optimiser: none, or 0.004 for adamw.")
    cliprange: Scheduled = setting(0.2, read.schedule, "How far the probability ratio may move from 1; a number or a schedule.", live=True)
    ratio_groups: str = setting("joint", read.choice("joint", "kind", "head"), "What is clipped as one ratio: joint, kind (discrete and continuous apart) or head.")
    ent_coef: float = setting(0.0, read.number(), "Weight of the entropy bonus.", live=True)
    vf_coef: float = setting(0.5, _weight, "Weight of the value loss, which is half the squared error.", live=True)
    clip_value: bool = setting(True, read.boolean, "Clip the value's move by cliprange too.")
    huber_delta: float | None = setting(None, _positive, "Use Huber's value loss, linear beyond this error.")
    value_normalizer: str = setting("none", read.choice("none", "valuenorm", "popart"), "Normalisation of value targets: none, valuenorm or popart.", shapes_network=True)
    max_grad_norm: float | None = setting(0.5, _positive, "Limit of the minibatch gradient's norm. Empty for no limit.", optional=True, live=True)
    target_kl: float | None = setting(None, _positive, "End an update when a minibatch's approxkl exceeds 1.5 times this.", live=True)
    adaptive_kl: float | None = setting(None, _positive, "After each update, multiply or divide lr by 1.5 if approxkl was under half or over twice this. It stays within 0.01 to 10 times its schedule.", live=True)
    losses: tuple[object, ...] = setting((), _code, "Further loss terms, as module:callable.", resumable=True, names_code=True)

    # Networks
    network: str = setting("mlp", read.choice(*NETWORKS, imported=True), "mlp, cnn, lstm, gru, cnn_lstm, cnn_gru, impala, set, graph or module:callable. Unless given, it becomes cnn for images, set for a Sequence and graph for a Graph.", shapes_network=True, names_code=True)
    point_at: str | None = setting(None, read.text, "The first discrete head chooses an item of this input: a Sequence, a Graph's nodes, or a Box whose padding is rows of zeros at its end.", shapes_network=True, shapes_inputs=True)
    num_layers: int = setting(2, _whole, "Hidden layers of the MLP, and rounds of attention or messages.", shapes_network=True, limit=1024)
    num_hidden: int = setting(64, _count, "Width of each hidden layer, and of each item's vector.", shapes_network=True, limit=2**16)
    hidden_sizes: tuple[int, ...] | None = setting(None, read.widths, "Layer widths such as 400,300, in place of num_layers and num_hidden.", shapes_network=True, limit=2**16)
    activation: str = setting("tanh", read.choice(*ACTIVATIONS), f"Of the MLP: {', '.join(ACTIVATIONS)}.", shapes_network=True)
    layer_norm: bool = setting(False, read.boolean, "Normalise each layer of the MLP before its activation.", shapes_network=True)
    value_network: str = setting("shared", read.choice("shared", "copy"), "shared: the critic reads the actor's trunk. copy: it has its own.", shapes_network=True)
    critic_sizes: tuple[int, ...] | None = setting(None, read.widths, "Gives the critic a built-in network of its own, whose MLP has these widths.", shapes_network=True, limit=2**16)
    critic_network: str | None = setting(None, read.choice(imported=True), "A module:callable that makes a separate critic's network.", shapes_network=True, names_code=True)
    distribution: str = setting("gaussian", read.choice("gaussian", "beta", "tanh", imported=True), "Of Box actions: gaussian, beta, tanh or module:callable.", shapes_network=True, names_code=True)
    hidden_gain: float = setting(2**0.5, _positive, "Gain of the hidden layers' orthogonal initialiser.")
    policy_gain: float = setting(0.01, _weight, "Initial gain of the policy head.")
    value_gain: float = setting(1.0, _weight, "Initial gain of the value head.")
    initial_log_std: float = setting(0.0, read.number(-20, 2), "Initial log deviation of continuous actions.")
    scale_actions: bool = setting(False, read.boolean, "Measure continuous means and deviations from the centre of their bounds, in half-ranges.", shapes_network=True)
    image_layout: str = setting("auto", read.choice("auto", "channels_first", "channels_last"), "auto (the channels are the odd axis out of three, or else the shorter end), channels_first or channels_last.", shapes_network=True)
    grids_as_images: bool = setting(False, read.boolean, "Hand small grids to your own network as pictures, channels last. The built-in CNNs always take them so.", shapes_network=True)
    impala_width: float = setting(1.0, _positive, "Multiplies the filters of network=impala, which are 16, 32 and 32.", shapes_network=True, limit=64)
    embedding_size: int | None = setting(32, _count, "Width of the built-in network's embedding of large Discrete and MultiDiscrete inputs. Empty keeps them one-hot.", optional=True, shapes_network=True, limit=2**14)
    one_hot_size: int | None = setting(None, _count, "The built-in network reads each number of a raw integer grid as one of so many categories. Larger numbers share the last.", shapes_network=True, limit=256)
    cell_size: int | None = setting(None, _count, "The built-in network first turns each cell of a raw integer grid into so many features, by weights that the other inputs, such as a mission, choose.", shapes_network=True, limit=256)
    integer_inputs: bool = setting(True, read.boolean, "Hand your own network, as integers, the inputs that it looks up.", shapes_network=True)
    exact_layers: bool = setting(True, read.boolean, "Keep your own network exact in microbatches, or refuse it. Off, its dropout and batch normalisation are left to Keras.")
    legacy_networks: bool = setting(False, read.boolean, "On in runs that an earlier release stored, so that your own network gets its inputs and is run as it was then.", shapes_network=True)
    precision: str | None = setting(None, read.choice("float32", "bfloat16"), "What the networks compute in when they learn: float32 or bfloat16. Unset follows Keras' global policy.", resumable=True)

    # Memory
    memory_cell: str | None = setting(None, read.choice("lstm", "gru", "transformer", imported=True), "Adds memory to a network whose name has none: lstm, gru, transformer, or a module:callable that makes a Keras RNN cell.", shapes_network=True, names_code=True)
    nlstm: int = setting(128, _count, "Width of each recurrent layer.", shapes_network=True, limit=2**14)
    memory_layers: int = setting(1, _count, "Stacked recurrent layers.", shapes_network=True, limit=256)
    memory_window: int = setting(64, _count, "Past steps that each layer of a transformer attends to.", shapes_network=True, limit=2**14)
    memory_heads: int = setting(4, _count, "Attention heads of a transformer. nlstm must be a multiple of it.", shapes_network=True, limit=256)
    chunk_length: int | None = setting(None, _count, "Rows per recurrent training sequence. Unset means the whole rollout.")

    # Experts
    num_experts: int = setting(1, _count, "Networks, one per task, chosen per row by expert_key.", shapes_network=True, limit=1024)
    expert_key: int | str = setting(0, read.index_or_key, "Where the task id is: an index into the flattened observation, or a Dict key (a/b if nested).", shapes_network=True)
    expert_loss_coefs: tuple[float, ...] | None = setting(None, _weights, "Per expert, a factor on its whole loss.", live=True)
    expert_policy_coefs: tuple[float, ...] | None = setting(None, _weights, "Per expert, a factor on its policy loss.", live=True)
    expert_ent_coefs: tuple[float, ...] | None = setting(None, read.several(read.number()), "Per expert, in place of ent_coef.", live=True)
    expert_vf_coefs: tuple[float, ...] | None = setting(None, _weights, "Per expert, in place of vf_coef.", live=True)
    train_experts: tuple[int, ...] | None = setting(None, read.several(_whole), "The experts that learn. The others act but do not change.", resumable=True, live=True)

    # Several agents
    centralized_critic: bool = setting(True, read.boolean, "The critic reads state(), or else every agent's observation. Off is independent PPO.", shapes_network=True, shapes_inputs=True)
    team_reward: bool = setting(False, read.boolean, "Every agent is trained on the sum of all rewards, divided by the number of possible agents.", shapes_inputs=True)
    agent_id: bool = setting(False, read.boolean, "Tell a shared policy which of its agents it is acting for.", shapes_network=True, shapes_inputs=True)
    policy_groups: str | Mapping[str, list[str]] = setting("spaces", read.grouping, 'Who shares a policy: spaces (agents with equal ones), prefix (red_0 with red_1), agent (nobody), or JSON such as {"red": ["a", "b"]}.', shapes_network=True, shapes_inputs=True)
    value_active_only: bool = setting(False, read.boolean, "Leave the rows of dead agents out of the value loss too.")

    # Demonstrations, a reference and opponents
    demonstrations: str | None = setting(None, read.path, "Clone this behaviour before PPO: an .npz file, or the id or folder of a Minari dataset.", local=True)
    imitation_epochs: int = setting(20, _count, "Passes over the demonstrations.", limit=100_000)
    imitation_lr: float = setting(3e-3, _positive, "The learning rate of cloning, which falls to 0.")
    imitation_batch_size: int = setting(128, _count, "Rows per minibatch in cloning.")
    imitation_holdout: float = setting(0.1, read.number(0, 0.9), "The share of the demonstrations' episodes that is kept to judge the fit.")
    kl_coef: float = setting(0.0, _weight, "Weight of the KL from the policy to a frozen one: that of reference_path, or else the one that PPO starts from.", live=True)
    reference_path: str | None = setting(None, read.path, "The run or checkpoint that kl_coef keeps the policy near. Checkpoints keep a copy of it.")
    opponent: Opponent | None = setting(None, _opponent, "Who takes the other seats of a game: random, pool (past versions), a saved policy or module:callable.", resumable=True, names_code=True)
    pool_size: int = setting(10, _count, "Most past versions in the pool.", limit=1024)
    pool_interval: int = setting(2, _count, "Updates between new versions in the pool.")

    # Logs, checkpoints and evaluation
    log_path: str | None = setting(None, read.path, "The run directory. tfppo-train falls back on OPENAI_LOGDIR, then on a new one under runs/.", resumable=True, local=True, per_launch=True, bookkeeping=True)
    log_interval: int = setting(10, _count, "Updates between rows of progress.csv. The first and last are always logged.", resumable=True, live=True, local=True, bookkeeping=True)
    log_format: tuple[str, ...] = setting(("csv", "tensorboard"), read.several(read.choice(*LOG_FORMATS)), f"Any of {', '.join(LOG_FORMATS)}. tfppo-train falls back on OPENAI_LOG_FORMAT.", resumable=True, local=True, bookkeeping=True)
    info_keys: tuple[str, ...] = setting((), read.several(read.info_key), "Entries of info to log per episode: key for the last value, key:sum or key:mean. a/b reaches into a nested info.")
    progress: bool = setting(True, read.boolean, "Show a progress bar.", resumable=True, live=True, local=True, bookkeeping=True)
    save_interval: int = setting(0, _whole, "Updates between checkpoints; 0 leaves it to save_seconds.", resumable=True, live=True, bookkeeping=True)
    save_seconds: float = setting(180.0, _positive, "Most seconds between checkpoints.", resumable=True, live=True, local=True, bookkeeping=True)
    keep_checkpoints: int = setting(3, _count, "Recent checkpoints to keep, beside the best.", resumable=True, live=True, local=True, bookkeeping=True)
    keep_periodic: bool = setting(False, read.boolean, "Keep every checkpoint that save_interval asks for. On with alg=ppo2, unless keep_checkpoints is given.", resumable=True, live=True, local=True, bookkeeping=True)
    save_path: str | None = setting(None, read.path, "Also save the final agent to this file.", resumable=True, live=True, local=True, per_launch=True, bookkeeping=True)
    eval_interval: int = setting(0, _whole, "Updates between evaluations on separate environments; 0 for none.", resumable=True, live=True)
    best_metric: str | None = setting(None, read.text, "The logged column that chooses best.ckpt and ranks grids and searches, with a leading - for the lowest. Unset, the evaluation's return, within any constraints.", resumable=True)
    eval_episodes: int = setting(10, _count, "Deterministic episodes per periodic evaluation.", resumable=True, live=True)
    save_video_interval: int = setting(0, _whole, "Steps per environment between videos of the policy; 0 for none.", resumable=True, live=True, local=True)
    save_video_length: int = setting(200, _count, "Steps per video.", resumable=True, live=True, local=True)

    # Speed and hardware
    vectorizer: str = setting("auto", read.choice("auto", "sync", "process", "ray", "native", "envpool"), "How the copies are stepped: auto (the faster of sync and process), sync, process, ray, native or envpool.", resumable=True, local=True, shapes_inputs=True)
    env_workers: int | None = setting(None, _count, "Processes, Ray actors or native threads that step environments. If unset: one per core, or one per copy on Ray, for steps that wait or vary, and with env_restarts.", resumable=True, local=True, limit=1024)
    env_timeout: float = setting(300.0, _positive, "Seconds after which a silent environment process counts as stalled.", resumable=True, local=True, bookkeeping=True)
    env_restarts: int = setting(0, _whole, "Copies that a run may replace after they raise, hang or die, per worker. 0 stops at the first.", resumable=True)
    threads: int | None = setting(None, _count, "TensorFlow's threads per operation. Chosen per model, and recorded, if unset.", resumable=True, local=True, limit=1024)
    xla: bool | None = setting(None, read.boolean, "Compile with XLA. If unset: on, unless the model has ops that XLA lacks or, on a CPU, convolutions or very large products. The run then records it as off.", resumable=True)
    compile_cache: str = setting("auto", read.folder, "Where compiled programs are kept between launches. auto is under the user's cache directory, and empty is nowhere.", resumable=True, local=True, per_launch=True, bookkeeping=True)
    host_actor: bool = setting(True, read.boolean, "Act through LiteRT, which is far faster than a TensorFlow call for small networks.", resumable=True, local=True)
    buffer_on_host: bool = setting(False, read.boolean, "Keep the buffer in main memory when there is a GPU.", resumable=True, local=True)
    deterministic_ops: bool = setting(False, read.boolean, "On a GPU: only deterministic kernels, so that resuming is exact.", resumable=True)
    eager: bool = setting(False, read.boolean, "No tracing and no fast paths, for a debugger.", resumable=True)

    # Several workers
    num_workers: int = setting(1, _count, "Local data-parallel workers, for tfppo-train. A cluster comes from TF_CONFIG.", resumable=True, local=True, limit=1024)
    rank_weight: tuple[float, ...] = setting((1.0,), _weights, "Weight of this worker's rows, or one weight per rank. 0 follows without contributing.", resumable=True, local=True)
    worker_timeout: float = setting(60.0, _positive, "Seconds after which a worker that cannot be reached counts as lost.", resumable=True, local=True, bookkeeping=True)
    # fmt: on

    mpi_rank_weight: dataclasses.InitVar[object] = None  # baselines' name for rank_weight.

    def __new__(cls, **given: Any) -> "Config":
        chosen: dict[str, Any] = {}
        for name, value in given.items():
            if name == "_given":  # `dataclasses.replace` passes its changes, and then every field.
                chosen = _merged(value or {}, chosen)
                break
            if (name := ALIASES.get(name, name)) not in SETTINGS:
                raise UsageError(f"There is no setting {name}.{nearest_setting(name, SETTINGS)}")
            chosen[name] = value
        config = super().__new__(cls)
        vars(config)["_given"] = chosen
        return config

    def __post_init__(self, *_: object) -> None:
        given = {name: read_setting(name, value) for name, value in vars(self)["_given"].items()}
        implied: dict[str, Any] = {}
        for usual, rival in RIVALS:
            if given.get(rival) is not None and given.get(usual) is not None:
                raise UsageError(f"`{usual}` and `{rival}` are alternatives. Give only one.")
            default = None if given.get(rival) else SETTINGS[usual].default
            implied |= {usual: given.get(usual) or default, rival: given.get(rival)}
        vars(self).update(given | implied)
        vars(self)["_given"] = {name: getattr(self, name) for name in given}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Config):
            return NotImplemented
        ours, theirs = (
            {k: arguments.encode(x) if isinstance(x, dict) else x for k, x in each.given.items()}
            for each in (self, other)
        )
        return ours == theirs

    @property
    def given(self) -> dict[str, Any]:
        """The settings that were passed, as opposed to left at their defaults."""
        return dict(vars(self)["_given"])

    def replace(self, **changes: Any) -> "Config":
        """A copy with `changes` on top. Choosing one of two alternatives unsets the other."""
        return Config(**_merged(self.given, changes))

    def as_text(self) -> dict[str, str]:
        """Every setting as the text of its flag. `Config(**text)` reads it back."""
        return {name: read.to_text(getattr(self, name)) for name in SETTINGS}

    def select(self, group: type[Group], **others: object) -> Group:
        """The settings that one part reads: an instance of a dataclass whose fields name them."""
        names = SETTINGS.keys() & group.__annotations__.keys() - others.keys()
        return group(**{name: getattr(self, name) for name in names}, **others)

    def seeds(self, purpose: str, rank: int = 0) -> np.random.SeedSequence:
        """An independent stream for each seed, purpose and worker."""
        return np.random.SeedSequence(self.seed, spawn_key=(rank, *purpose.encode()))

    @property
    def cell(self) -> str | None:
        """The name of the recurrent cell, or None for a feed-forward policy."""
        named = self.network.removeprefix("cnn_")
        return named if named in ("lstm", "gru") else self.memory_cell

    @property
    def rows_per_pass(self) -> int:
        """About how many rows the update takes at once, at a guess of an episode's length."""
        rollout = self.num_env * self.nsteps if self.nsteps else (self.nepisodes or 1) * 128
        minibatch = self.minibatch_size or rollout // (self.nminibatches or 1)
        return min(minibatch, self.microbatch_size or minibatch)

    @property
    def convolves(self) -> bool:
        """Whether the network is a built-in CNN."""
        return self.network in ("cnn", "cnn_lstm", "cnn_gru", "impala")


SETTINGS: dict[str, Setting] = {
    field.name: field.metadata["setting"] for field in dataclasses.fields(Config)
}
#: Those that Gymnasium's wrappers of the same purpose turn on.
NORMALIZERS = ("normalize_observations", "normalize_rewards")
#: Those whose first value a run remembers when a wrapper or `configure` changes them.
REMEMBERED = {k for k, about in SETTINGS.items() if about.live and not about.bookkeeping}
REMEMBERED = REMEMBERED.union(NORMALIZERS) - {"num_timesteps"}
#: The settings that name code which a policy cannot be built without.
POLICY_CODE = [k for k, about in SETTINGS.items() if about.names_code and about.shapes_network]


def _merged(given: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    given, changes = dict(given), dict(changes)
    for pair in RIVALS:
        is_chosen = any(changes.get(name) not in (None, "") for name in pair)
        for name in pair:
            (given if is_chosen else changes).pop(name, None)
    if changes.get("memory_budget"):
        given.pop("microbatch_size", None)
    return given | changes


def read_setting(name: str, value: object) -> Any:
    """The checked value of a setting, from a Python value or the text of its flag."""
    about = SETTINGS[name]
    unset = value is None or (isinstance(value, str) and value.lower() in ("", "none"))
    if unset and (about.optional or about.default is None):
        return None
    try:
        return about.read(value)
    except (TypeError, ValueError) as error:
        reason = str(error) if str(error).endswith((".", "?")) else f"{error}."
        shown = reprlib.repr(value) if isinstance(value, Mapping) else brief(read.to_text(value))
        raise UsageError(f"`{name}={shown}` cannot be used: {brief(reason, 300)}") from None
