"""The parts that a user passes to `PPO`, and the settings that record them."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tfppo.config import Config
from tfppo.config.imports import PYTHON_OBJECT, name_of
from tfppo.distributions import Distribution
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError
from tfppo.networks.layer import copies
from tfppo.networks.memory.recurrent import CellLike
from tfppo.networks.policy import Policy, with_parts
from tfppo.networks.settings import NetworkSettings
from tfppo.networks.user_network import NetworkLike
from tfppo.ppo.optimizer import OptimizerLike
from tfppo.rollouts.estimator import Estimator

_SETTINGS = {
    "policy": "network",
    "critic": "critic_network",
    "memory": "memory_cell",
    "distribution": "distribution",
    "advantage": "advantage",
}


@dataclasses.dataclass(frozen=True)
class Parts:
    """Each is an object, a name as its setting takes it, or None to leave it to that setting."""

    policy: Policy | NetworkLike | str | None = None
    critic: NetworkLike | str | None = None
    memory: CellLike | str | None = None
    distribution: type[Distribution] | str | None = None
    losses: Sequence[object] | None = None
    optimizer: OptimizerLike | None = None
    advantage: Estimator | str | None = None

    @property
    def settings(self) -> set[str]:
        """Those that the parts replace."""
        given = (name for name, part in vars(self).items() if part is not None)
        return {_SETTINGS.get(name, name) for name in given}

    def before_preset(self, config: Config) -> Config:
        """The user's settings, with what the parts mean for the choice and the checks of others."""
        names = {
            _SETTINGS[k]: x for k, x in vars(self).items() if k in _SETTINGS and isinstance(x, str)
        }
        critic, memory, distribution = map(self.object, ("critic", "memory", "distribution"))
        config = with_parts(config.replace(**names), None, critic, memory, distribution)
        if self.memory is not None and config.cell != config.memory_cell:
            raise UsageError(f"network={config.network} has its own memory. Drop it, or memory=.")
        if isinstance(self.policy, Policy):
            if any(part is not None for part in (self.critic, self.memory, self.distribution)):
                raise UsageError(
                    "Give critic=, memory= and distribution= to the Policy that you pass."
                )
            if config.chunk_length and not config.cell:
                config = config.replace(memory_cell=self.policy.config.cell)
        if self.optimizer is not None:
            config = config.replace(optimizer=self.optimizer)
        if self.losses is not None:
            config = config.replace(
                losses=joined(config.losses, Config().replace(losses=self.losses).losses)
            )
        return config

    def after_preset(self, config: Config, user: Config) -> Config:
        """The resolved settings, with the names by which a checkpoint finds the parts.

        `user` has the settings as they were given.
        """
        if advantage := self.object("advantage"):
            config = config.replace(advantage=name_of(advantage))
        if not isinstance(self.policy, Policy):
            return with_parts(config, self.object("policy"), None, None, None)
        own = vars(self.policy.config.select(NetworkSettings)) | {
            "ratio_groups": self.policy.config.ratio_groups
        }
        own["memory_cell"] = self.policy.config.cell
        if type(self.policy) is not Policy:
            own["network"] = PYTHON_OBJECT
        for name in sorted(own.keys() & user.given.keys() - {"network", "memory_cell"}):
            if own[name] != getattr(user, name):
                raise UsageError(
                    f"`{name}={getattr(user, name)}` cannot apply: the Policy was built with "
                    f"{own[name]}. Give it to the Policy, or drop it."
                )
        if not self.policy.separate_critic and user.critic_lr is None:
            own["critic_lr"] = None
        return config.replace(**own)

    def object(self, name: str) -> Any:
        """The part, unless it was given by name."""
        part = getattr(self, name)
        return None if isinstance(part, str) else part

    def copies_for(self, settings: Collection[str]) -> "Parts":
        """New copies of the networks' parts that those `settings` stand for."""
        chosen = {k: self.object(k) for k, setting in _SETTINGS.items() if setting in settings}
        chosen = {k: part for k, part in chosen.items() if not isinstance(part, Policy)}
        return Parts(**{k: next(itertools.islice(copies(x), 1, None)) for k, x in chosen.items()})

    def policies(self, specs: Mapping[str, Spec], config: Config) -> dict[str, Policy]:
        """One policy per spec, each with its own copy of whatever has weights."""
        if isinstance(self.policy, Policy):
            if len(specs) > 1:
                raise UsageError(f"One Policy cannot serve as {', '.join(specs)}. Pass a network.")
            return dict.fromkeys(specs, self.policy)
        networks, critics, cells = (copies(self.object(k)) for k in ("policy", "critic", "memory"))
        distribution = self.object("distribution")
        return {
            name: Policy(
                spec,
                config,
                next(networks),
                critic=next(critics),
                memory=next(cells),
                distribution=distribution,
                name=name,
            )
            for name, spec in specs.items()
        }


def losses_by_policy(names: Iterable[str], config: Config) -> dict[str, list[object]]:
    sources = list(map(copies, config.losses))
    return {name: list(map(next, sources)) for name in names}


def joined(setting: Sequence[object], argument: Sequence[object]) -> list[object]:
    """The entries of a setting and of the argument of the same name, without repeats."""
    names = {PYTHON_OBJECT, *map(name_of, argument)}
    repeated = [x for x in setting if x in argument or (isinstance(x, str) and x in names)]
    return [*(each for each in setting if each not in repeated), *argument]
