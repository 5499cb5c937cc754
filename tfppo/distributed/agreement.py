"""What the workers of a cluster must have in common: settings, spaces and weights."""

import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from tfppo.config import Config
from tfppo.config.settings import SETTINGS
from tfppo.envs.spec import Spec
from tfppo.errors import ClusterError, UsageError
from tfppo.ppo.cluster import Cluster

if TYPE_CHECKING:
    from tfppo.networks.policy import Policy


def require_same(cluster: Cluster, config: Config, specs: Mapping[str, Spec]) -> None:
    if cluster.size == 1:
        return
    settings = {name: text for name, text in config.as_text().items() if not SETTINGS[name].local}
    spaces = {name: spec.to_json() for name, spec in specs.items()}
    (chiefs, chiefs_spaces), *others = cluster.gather((settings, spaces))
    for rank, (theirs, their_spaces) in enumerate(others, start=1):
        differences = [
            f"`{name}` is {theirs.get(name) or 'unset'} there and {text or 'unset'} on the chief"
            for name, text in chiefs.items()
            if theirs.get(name) != text
        ]
        if differences:
            raise UsageError(
                f"Worker {rank}'s settings differ: {'; '.join(differences[:5])}. Give every worker "
                "the same flags."
            )
        if their_spaces != chiefs_spaces:
            both = (map(Spec.from_json, x.values()) for x in (their_spaces, chiefs_spaces))
            reason = next(filter(None, map(Spec.difference, *both)), "it has other agents")
            raise UsageError(
                f"Worker {rank}'s spaces differ from the chief's: {reason}. Install the same "
                "version of the environment on every host."
            )


def rank_weights(cluster: Cluster, config: Config) -> tuple[float, ...]:
    """One weight per rank. A worker names its own, or all of them."""
    size = cluster.size if cluster.size > 1 else config.num_workers
    weights = config.rank_weight
    with cluster.together():
        if len(weights) not in (1, size):
            raise UsageError(
                f"`rank_weight` has {len(weights)} values for {size} worker(s). Give one, or one "
                "per worker."
            )
    weights = weights * size if len(weights) == 1 else weights
    if cluster.size > 1:
        weights = tuple(cluster.gather(weights[cluster.rank]))
    if not any(weights):
        raise UsageError("`rank_weight` is 0 on every worker, so nothing would be learned.")
    return weights


def checksum(policies: Mapping[str, "Policy"]) -> int:
    result = 0
    for policy in policies.values():
        for variable in policy.weights:
            result = zlib.crc32(np.asarray(variable.numpy()).tobytes(), result)
    return result


def follow_chief(cluster: Cluster, policies: Mapping[str, "Policy"], *, must_agree: bool) -> None:
    """Takes the chief's weights. Processors round differently, so `must_agree` means closely."""
    variables = [variable for policy in policies.values() for variable in policy.weights]
    chiefs = cluster.broadcast([np.asarray(variable.numpy()) for variable in variables])
    with cluster.together():
        if [tuple(v.shape) for v in variables] != [value.shape for value in chiefs]:
            raise UsageError(f"Worker {cluster.rank}'s network differs from the chief's.")
        for variable, value in zip(variables, chiefs, strict=True):
            checked = must_agree and variable.trainable
            if checked and not np.allclose(variable.numpy(), value, rtol=1e-4, atol=1e-4):
                raise ClusterError(
                    f"Worker {cluster.rank}'s weights no longer agree with the chief's, in "
                    f"{variable.path}. Does a callback change them on one worker only?"
                )
            variable.assign(value)
