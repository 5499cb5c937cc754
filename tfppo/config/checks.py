"""Settings that are fine one by one, but not together or not for this environment."""

from tfppo.config.settings import Config
from tfppo.errors import UsageError

_PER_EXPERT = ("expert_loss_coefs", "expert_policy_coefs", "expert_ent_coefs", "expert_vf_coefs")


def fitted(config: Config, user: Config, agents: int) -> Config:
    """Checks resolved settings. `user` has those that the user gave, and `agents` share a policy.

    A preset's number of minibatches gives way to a small rollout; the user's own is an error.
    """
    for name in _PER_EXPERT:
        if len(getattr(config, name) or [0] * config.num_experts) != config.num_experts:
            raise UsageError(
                f"--{name} needs one value for each of the {config.num_experts} experts."
            )
    if max(config.train_experts or [0]) >= config.num_experts:
        raise UsageError(f"--train_experts must be below --num_experts={config.num_experts}.")
    if config.chunk_length and not config.cell and "chunk_length" in user.given:
        raise UsageError(
            "--chunk_length is for recurrent policies. Add --network=lstm, or drop it."
        )
    if not (config.nsteps and config.nminibatches):
        return config

    sizes = f"num_env={config.num_env}" + (f" × {agents} agents" if agents > 1 else "")
    if config.cell:
        per_lane = -(-config.nsteps // (config.chunk_length or config.nsteps))
        what = f"sequences in a rollout ({sizes} × {per_lane} each)"
        fix = "raise --num_env or set a shorter --chunk_length"
    else:
        per_lane = config.nsteps
        what, fix = f"rows in a rollout ({sizes} × nsteps={config.nsteps})", "raise --nsteps"
    most = config.num_env * agents * per_lane
    if config.nminibatches > most and "nminibatches" in user.given:
        raise UsageError(
            f"--nminibatches={config.nminibatches} is more than the {most} {what}. "
            f"Lower it or {fix}."
        )
    return config.replace(nminibatches=min(config.nminibatches, most))
