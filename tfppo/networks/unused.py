"""Finds the settings of the built-in network that shaped nothing, once the policies are built."""

import warnings
from collections.abc import Iterable

from tfppo.config import Config
from tfppo.config.settings import SETTINGS
from tfppo.networks.encoders import Encoder
from tfppo.networks.policy import Policy


def warn_of_unused(policies: Iterable[Policy], user: Config, preset: Config) -> None:
    """A value that is the preset's or the default may come from a run's file, and passes."""
    trunks = (
        x for policy in policies for each in policy.experts for x in (each.actor, each.critic)
    )
    built_in = [x for x in trunks if x is not None and isinstance(x.encoder, Encoder)]
    with_mlp = [trunk for trunk in built_in if trunk.encoder.hidden]
    sized = any(trunk.name == "actor" or not user.critic_sizes for trunk in with_mlp)
    no_mlp = "it shapes the built-in MLP, which your own network or a lone picture's CNN replaces"
    reasons: dict[str, str] = {}
    if not with_mlp:
        reasons |= dict.fromkeys(("activation", "layer_norm"), no_mlp)
    if not sized:
        reasons |= dict.fromkeys(("num_layers", "num_hidden", "hidden_sizes"), no_mlp)
    elif user.hidden_sizes:
        reasons |= dict.fromkeys(("num_layers", "num_hidden"), "hidden_sizes replaces it")
    if not any(trunk.encoder.categories for trunk in built_in):
        reasons["one_hot_size"] = "no built-in network reads a grid of integers from raw_inputs"
    if user.num_layers == 0 and built_in and not with_mlp:
        del reasons["num_layers"]  # It is why there is no MLP.
    for name, reason in reasons.items():
        if getattr(user, name) not in (SETTINGS[name].default, getattr(preset, name)):
            warnings.warn(f"--{name} has no effect: {reason}.", stacklevel=2)
