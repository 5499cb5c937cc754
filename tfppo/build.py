"""Builds an agent's policies, collector and learners from a `Launch`."""

import dataclasses
import math
import sys
import warnings
from collections.abc import Mapping
from typing import cast

import tensorflow as tf

from tfppo import resources
from tfppo.backend import graphs, startup
from tfppo.callbacks.opponents import Opponents
from tfppo.callbacks.user import UserCallbacks
from tfppo.checkpoint import weights
from tfppo.config import Config, presets
from tfppo.envs.spec import Spec
from tfppo.envs.vec_env import VecEnv
from tfppo.evaluation.loading import vet_copies
from tfppo.imitation.reference import References, Teachers
from tfppo.launch import Launch
from tfppo.networks.builder import check_unused_settings
from tfppo.networks.policy import Policy
from tfppo.parts import Parts, joined, losses_by_policy
from tfppo.ppo.learner import Learner
from tfppo.ppo.memory_budget import Budget
from tfppo.ppo.optimizer import own_rate
from tfppo.rollouts.collector import Collector
from tfppo.rollouts.pieces import out_of_memory
from tfppo.rollouts.tensor_collector import make_collector

#: Below this many multiplications per layer and pass, a second thread costs more than it saves.
_SMALL_PRODUCT = 4e6
#: A guess at the size of a set that has not been seen yet.
_USUAL_ITEMS = 16


@dataclasses.dataclass(frozen=True)
class Training:
    """The parts of an agent that need its environments."""

    envs: VecEnv
    collector: Collector
    learners: dict[str, Learner]
    references: References | None
    opponents: Opponents | None
    callbacks: UserCallbacks


def build_policies(launch: Launch, parts: Parts) -> tuple[dict[str, Policy], Config]:
    """Starts TensorFlow and builds the policies. The settings record what was chosen for them."""
    user, source = launch.request.config, launch.resumed or launch.weights
    config = parts.after_preset(launch.config, user)
    if launch.resumed:
        vet_copies(launch.resumed.parts, launch.origin, config)
    threads = _start_tensorflow(config, launch.specs, bool(user.threads))
    if not launch.resumed and "lr" not in user.given and (rate := own_rate(config.optimizer)):
        config = config.replace(lr=rate, adaptive_kl=user.adaptive_kl)
    specs = launch.specs
    if source:
        specs = weights.as_trained(specs, source, config.load_path or "the checkpoint")
    policies = parts.policies(specs, config)
    if not (launch.resumed or config.legacy_networks):
        experts = [expert for policy in policies.values() for expert in policy.experts]
        check_unused_settings(experts, user, presets.load(str(config.preset)))
    precision = next(iter(policies.values())).config.precision
    return policies, config.replace(threads=threads, precision=precision)


def build_training(
    launch: Launch, policies: Mapping[str, Policy], config: Config, parts: Parts
) -> Training:
    """The collector's `config` records what was chosen or measured for these parts."""
    envs, cluster = cast("VecEnv", launch.envs), launch.cluster
    saved = launch.resumed.parts if launch.resumed else {}
    brought = launch.request.callbacks
    callbacks = UserCallbacks(joined(config.callbacks, brought) if brought else config.callbacks)
    config = config.replace(callbacks=callbacks.importable)
    losses = losses_by_policy(policies, config)
    teachers = Teachers(policies, config, parts, saved.get("references", {}))
    budget = Budget(policies, teachers, losses, envs, config)
    config = budget.fit()
    prefers_xla = (each.workload.prefers_xla(config.rows_per_pass) for each in policies.values())
    if config.xla is None and not config.eager and not any(prefers_xla):
        config = config.replace(xla=False)
    if config.precision == "bfloat16" and graphs.bfloat16_is_slow():
        warnings.warn(
            "bfloat16 will not pay here: this processor has no instructions for it, so it is "
            "slower than float32. Use `precision='float32'`.",
            stacklevel=2,
        )
    opponents = references = None
    if config.opponent:
        opponents = Opponents(envs, policies, config, cluster, saved.get("opponents", {}))
    played = opponents.envs if opponents else envs
    collector = _collector(played, policies, config, parts, cluster.rank)
    collector.pieces.refit = budget.refit
    if config.kl_coef or config.reference_path or "references" in saved:
        references = References(collector, policies, teachers)
    learners = {
        name: Learner(collector, name=name, cluster=cluster, losses=losses[name])
        for name in policies
    }
    return Training(envs, collector, learners, references, opponents, callbacks)


def _collector(
    envs: VecEnv, policies: Mapping[str, Policy], config: Config, parts: Parts, rank: int
) -> Collector:
    """With its buffers in main memory, if the GPU has no room for them."""
    try:
        return make_collector(envs, policies, config, parts.object("advantage"), rank)
    except tf.errors.ResourceExhaustedError as error:
        if config.buffer_on_host:
            raise out_of_memory(error, "Lower `nsteps` or `num_env`.") from None
    print("The rollout does not fit on the GPU, so it stays in main memory.", file=sys.stderr)
    return _collector(envs, policies, config.replace(buffer_on_host=True), parts, rank)


def _start_tensorflow(config: Config, specs: Mapping[str, Spec], insists: bool) -> int | None:
    """Gives a small built-in network one thread, and any other the worker's share of the cores."""
    default = 1 if is_small(config, specs) else max(1, resources.cores() // config.num_workers)
    running = startup.start(config.threads, default, config.deterministic_ops, config.compile_cache)
    if insists and running != config.threads:
        warnings.warn(
            f"`threads={config.threads}` has no effect: TensorFlow is already running here with "
            f"{running or 'its default number of'} thread(s). Give it to the first agent of a "
            "process.",
            stacklevel=2,
        )
    return config.threads or running


def is_small(config: Config, specs: Mapping[str, Spec]) -> bool:
    """Judged by the settings, since building a network fixes TensorFlow's threads."""
    is_plain = config.network in ("mlp", "lstm", "gru", "set", "graph")
    if not is_plain or config.cell not in (None, "lstm", "gru") or config.critic_network:
        return False
    widths = [*(config.hidden_sizes or [config.num_hidden]), *(config.critic_sizes or ())]
    width = max(*widths, config.nlstm if config.cell else 0)
    inputs = max(sum(math.prod(x.shape or ()) for x in s.inputs.values()) for s in specs.values())
    items = _USUAL_ITEMS if any(spec.sets for spec in specs.values()) else 1
    return config.rows_per_pass * items * width * max(width, inputs) < _SMALL_PRODUCT
