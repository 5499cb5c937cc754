"""Moved to builder.py."""

from collections.abc import Iterable

from tfppo.config import Config
from tfppo.networks.builder import check_unused_settings
from tfppo.networks.policy import Policy


def warn_of_unused(policies: Iterable[Policy], user: Config, preset: Config) -> None:
    if not (policies := list(policies))[0].config.legacy_networks:
        check_unused_settings([e for policy in policies for e in policy.experts], user, preset)
