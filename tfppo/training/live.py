"""Checks the changes that `PPO.configure` is asked to make."""

from collections.abc import Mapping

from tfppo.aliases import SettingValue
from tfppo.config import Config, checks
from tfppo.config.settings import SETTINGS
from tfppo.errors import UsageError, brief


def live_changes(config: Config, asked: Mapping[str, SettingValue]) -> dict[str, object]:
    """Those of the `asked` values that differ from `config`. Refuses any that cannot change."""
    wanted = Config(**asked).given
    changes = {name: value for name, value in wanted.items() if value != getattr(config, name)}
    for name in changes:
        if not SETTINGS[name].live:
            live = ", ".join(key for key, about in SETTINGS.items() if about.live)
            raise UsageError(
                f"{name} cannot change in a live agent. To go on with other settings, start a new "
                f"agent with load_path. These can change: {brief(live, 600)}."
            )
    if "critic_lr" in changes and None in (config.critic_lr, changes["critic_lr"]):
        raise UsageError("critic_lr can change, but not be set or unset, in a live agent.")
    checks.require_one_per_expert(config.replace(**changes))
    return changes
