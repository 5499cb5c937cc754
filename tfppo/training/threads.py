"""Chooses TensorFlow's threads for a run: one for a small model, and else the worker's cores."""

import math
import warnings
from collections.abc import Mapping

from tfppo import resources
from tfppo.backend import rehearsal, startup
from tfppo.config import Config
from tfppo.envs.spec import Spec
from tfppo.networks.policy import Policy
from tfppo.training.parts import Parts

#: Below this many multiplications per layer and pass, a second thread costs more than it saves.
_SMALL_PRODUCT = 4e6


def start_tensorflow(
    config: Config, specs: Mapping[str, Spec], parts: Parts, insists: bool
) -> int | None:
    """Returns the threads to record. If the run `insists` on the config's, it warns without."""
    default = max(1, resources.cores() // config.num_workers)
    if not config.threads and default > 1 and _will_be_small(config, specs, parts):
        default = 1
    running = startup.start(config.threads, default, config.deterministic_ops, config.compile_cache)
    if insists and running != config.threads:
        warnings.warn(
            f"threads={config.threads} has no effect: TensorFlow is already running here with "
            f"{running or 'its default number of'} thread(s). Give it to the first agent of a "
            "process, and on a cluster also when resuming.",
            stacklevel=2,
        )
    return config.threads or running


def are_small(policies: Mapping[str, Policy], config: Config) -> bool:
    """Whether one thread suits them."""
    largest = max(each.workload.largest_product for each in policies.values())
    return config.rows_per_pass * largest < _SMALL_PRODUCT


def _will_be_small(config: Config, specs: Mapping[str, Spec], parts: Parts) -> bool:
    """Building a model fixes the threads. So ours go by their settings, a user's by a rehearsal."""
    if config.convolves or config.cell == "transformer":
        return False
    is_ours = config.network in ("mlp", "lstm", "gru") and config.cell in (None, "lstm", "gru")
    if not is_ours or config.critic_network:
        return rehearsal.confirms(lambda: are_small(parts.policies(specs, config), config))
    widths = [*(config.hidden_sizes or [config.num_hidden]), *(config.critic_sizes or ())]
    width = max(*widths, config.nlstm if config.cell else 0)
    inputs = max(sum(math.prod(shape) for shape, _ in s.layout.values()) for s in specs.values())
    return config.rows_per_pass * width * max(width, inputs) < _SMALL_PRODUCT
