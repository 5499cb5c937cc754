"""Settings that are fine one by one, but not together or not for this environment."""

from collections.abc import Mapping
from typing import Any

from tfppo.config import presets
from tfppo.config.settings import SETTINGS, Config
from tfppo.errors import UsageError, brief

#: The settings that give the critic a network of its own, whatever the preset says.
SEPARATE_CRITIC = ("critic_inputs", "critic_network", "critic_sizes")


def require_within_limits(config: Config) -> None:
    for name, about in SETTINGS.items():
        value = getattr(config, name)
        if about.limit is None or not value:
            continue
        if max(value if isinstance(value, tuple) else [value]) > about.limit:
            raise UsageError(f"`{name}` is beyond its limit of {about.limit:,}. Lower it.")
    for name in ("hidden_sizes", "critic_sizes"):
        if len(getattr(config, name) or ()) > (most := SETTINGS["num_layers"].limit or 0):
            raise UsageError(f"`{name}` has more layers than the limit of {most:,}.")


def require_one_per_expert(config: Config) -> None:
    for name in SETTINGS:
        coefficients = getattr(config, name) if name.endswith("_coefs") else None
        if coefficients and len(coefficients) != config.num_experts:
            raise UsageError(
                f"`{name}` needs one value for each of the {config.num_experts} experts."
            )
    if max(config.train_experts or [0]) >= config.num_experts:
        raise UsageError(f"`train_experts` must be below `num_experts={config.num_experts}`.")


def require_purpose(config: Config) -> None:
    """Refuses a changed setting of a part that the run does not have."""
    parts = {
        "`memory_cell=transformer`": (
            config.cell == "transformer",
            "memory_window",
            "memory_heads",
        ),
        "`novelty_bonus` with `normalize_rewards`": (
            config.novelty_bonus and config.normalize_rewards,
            "novelty_steps",
        ),
        "`network=impala`": (config.network == "impala", "impala_width"),
        "`opponent=pool`": (config.opponent == "pool", "pool_size", "pool_interval"),
    }
    for part, (present, *names) in parts.items():
        for name in map(str, names):
            if not present and getattr(config, name) != SETTINGS[name].default:
                raise UsageError(f"`{name}` is for {part}. Add that, or drop it.")


def fitted(config: Config, user: Config, agents: int) -> Config:
    """Checks resolved settings. `user` has those that the user gave, and `agents` share a policy.

    A preset's number of minibatches gives way to a small rollout; the user's own is an error.
    """
    require_one_per_expert(config)
    require_purpose(config)
    if config.opponent and config.team_reward:
        raise UsageError("`team_reward` would share the `opponent`'s reward with the learner.")
    if config.memory_cell not in (None, config.cell):
        raise UsageError(
            f"`network={config.network}` has its own memory. Drop `memory_cell`, or use it with "
            "`network=mlp` or cnn."
        )
    if config.reference_path and not config.kl_coef and "kl_coef" not in user.given:
        raise UsageError(
            "`reference_path` needs a `kl_coef`, such as 0.1. With `kl_coef=0` the divergence is "
            "only logged."
        )
    if config.critic_sizes and config.critic_network:
        raise UsageError("`critic_sizes` is for the built-in critic. Drop it, or your own critic.")
    if reasons := [name for name in SEPARATE_CRITIC if getattr(config, name)]:
        if user.given.get("value_network") == "shared":
            raise UsageError(
                f"`{reasons[0]}` needs a separate critic. Drop `value_network=shared`."
            )
        config = config.replace(value_network="copy")
    if config.chunk_length and not config.cell and "chunk_length" in user.given:
        raise UsageError(
            "`chunk_length` is for recurrent policies. Add `network=lstm`, or drop it."
        )
    if not (config.nsteps and config.nminibatches):
        return config

    sizes = f"num_env={config.num_env}" + (
        f" × {agents} agents" if agents > 1 and not config.opponent else ""
    )
    if config.cell:
        per_lane = -(-config.nsteps // (config.chunk_length or config.nsteps))
        what = f"sequences in a rollout ({sizes} × {per_lane} each)"
        fix = "raise `num_env` or set a shorter `chunk_length`"
    else:
        per_lane = config.nsteps
        what, fix = f"rows in a rollout ({sizes} × nsteps={config.nsteps})", "raise `nsteps`"
    agents = 1 if config.opponent else agents
    most = config.num_env * agents * per_lane
    if config.nminibatches > most and "nminibatches" in user.given:
        raise UsageError(
            f"`nminibatches={config.nminibatches}` is more than the {most} {what}. "
            f"Lower it or {fix}."
        )
    return config.replace(nminibatches=min(config.nminibatches, most))


def live_changes(config: Config, asked: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the `asked` values that differ from a live agent's. Refuses any that cannot change.

    As at the start of a run, a rate that is asked for turns off the preset's adaptation of it.
    """
    wanted = Config(**asked).given
    if "lr" in wanted and config.adaptive_kl == presets.load(str(config.preset)).adaptive_kl:
        wanted.setdefault("adaptive_kl", None)
    changes = {name: value for name, value in wanted.items() if value != getattr(config, name)}
    for name in changes:
        if not SETTINGS[name].live:
            live = ", ".join(key for key, about in SETTINGS.items() if about.live)
            raise UsageError(
                f"`{name}` cannot change in a live agent. To go on with other settings, start a "
                f"new agent with `load_path`. These can change: {brief(live, 600)}."
            )
    if "critic_lr" in changes and None in (config.critic_lr, changes["critic_lr"]):
        raise UsageError("`critic_lr` can change, but not be set or unset, in a live agent.")
    require_one_per_expert(config.replace(**changes))
    return changes
