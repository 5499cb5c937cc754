"""What other libraries call our settings, so that a wrong name gets the right suggestion."""

from collections.abc import Iterable

from tfppo.errors import did_you_mean

#: From Stable-Baselines3, CleanRL, RLlib and rl_games.
_OURS = {
    "activation_fn": "activation",
    "batch_size": "minibatch_size",
    "clip_coef": "cliprange",
    "clip_param": "cliprange",
    "clip_range": "cliprange",
    "clip_range_vf": "clip_value",
    "clip_vloss": "clip_value",
    "discount": "gamma",
    "e_clip": "cliprange",
    "entropy_coef": "ent_coef",
    "entropy_coeff": "ent_coef",
    "env_id": "env",
    "epochs": "noptepochs",
    "gae_lambda": "lam",
    "grad_clip": "max_grad_norm",
    "horizon_length": "nsteps",
    "info_keywords": "info_keys",
    "lambda": "lam",
    "learning_rate": "lr",
    "log_dir": "log_path",
    "log_std_init": "initial_log_std",
    "logdir": "log_path",
    "lstm_hidden_size": "nlstm",
    "mini_epochs": "noptepochs",
    "n_envs": "num_env",
    "n_epochs": "noptepochs",
    "n_lstm_layers": "memory_layers",
    "n_steps": "nsteps",
    "n_timesteps": "num_timesteps",
    "net_arch": "hidden_sizes",
    "norm_adv": "normalize_advantages",
    "norm_obs": "normalize_observations",
    "norm_reward": "normalize_rewards",
    "num_actors": "num_env",
    "num_minibatches": "nminibatches",
    "num_sgd_iter": "noptepochs",
    "num_steps": "nsteps",
    "policy": "network",
    "tensorboard_log": "log_path",
    "total_timesteps": "num_timesteps",
    "update_epochs": "noptepochs",
    "vf_loss_coeff": "vf_coef",
}


def nearest_setting(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that suggests one of the `known` settings in place of `name`, or nothing."""
    name = name.replace("-", "_")
    return did_you_mean(_OURS.get(name, name), known, prefix)
