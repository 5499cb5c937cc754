"""Logs the signs of a run's health, and warns once of each cause that they point to."""

import math
import warnings

import numpy as np

from tfppo.backend import variables
from tfppo.callbacks.base import Agent, Callback
from tfppo.logs.counters import Statistics
from tfppo.logs.diagnosis import diagnose

#: The entropy of a Gaussian whose deviation is 1.
_UNIT_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)
#: The log is looked at again when it has grown by this factor.
_GROWTH = 1.3


class Signs(Callback):
    """Logs what only the rollout shows. Rewards and values are in the environment's units."""

    def on_rollout(self, agent: Agent) -> None:
        rewards, starts, bounded = [], [], []
        for name, buffer in agent.collector.buffers.items():
            valid, actions = buffer.valid(), agent.policies[name].spec.actions
            rewards.append(abs(variables.read(buffer["reward"])[valid]))
            is_start = valid & variables.read(buffer["first"])
            starts.append(variables.read(buffer["value"])[is_start])
            if actions.size:
                controls = variables.read(buffer["action/continuous"])[valid]
                bounded.append(((controls <= actions.low) | (controls >= actions.high)).ravel())
        paid, values = np.concatenate([x[x > 0] for x in rewards]), np.concatenate(starts)
        self._signs = {
            "misc/reward_max": paid.max(initial=0),
            "misc/reward_median": np.sort(paid)[len(paid) // 2] if len(paid) else 0,
            "misc/start_value": values.mean() if len(values) else math.nan,
        }
        if bounded:
            flags = np.concatenate(bounded)
            self._signs["misc/saturation"] = flags.sum() / max(1, len(flags))

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        returns = [episode["eprewmean"] for episode in agent.counters.recent]
        statistics |= {name: float(x) for name, x in self._signs.items()}
        statistics["misc/return_std"] = float(np.std(returns)) if returns else math.nan
        (actions, *others) = (policy.spec.actions for policy in agent.policies.values())
        if not (others or actions.heads):
            log_std = statistics["loss/policy_entropy"] / actions.size - _UNIT_ENTROPY
            statistics["misc/policy_std"] = math.exp(min(log_std, 80))


class Health(Callback):
    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._rows = 0

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        rows = agent.counters.history
        is_due = len(rows) >= _GROWTH * self._rows or agent.finishing
        if is_due and agent.counters.has_logged(statistics):
            self._rows = len(rows)
            columns = {x: np.array([row.get(x, math.nan) for row in rows], float) for x in rows[-1]}
            limit = agent.envs.time_limit or None
            for finding in diagnose(columns, agent.config.replace(max_episode_steps=limit)):
                if finding.cause not in self._warned:
                    self._warned.add(finding.cause)
                    warnings.warn(f"{finding.cause}? {finding.message}", stacklevel=2)
