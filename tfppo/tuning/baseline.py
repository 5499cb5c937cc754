"""The run that a search starts from: the user's flags over the environment's preset."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Mapping

from tfppo.config import Config, checks, imports, values
from tfppo.config.settings import DEFAULT_TIMESTEPS, SETTINGS
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.ppo.cluster import Cluster
from tfppo.training import launch
from tfppo.tuning.space import Space, value_of

#: Settings for the output of a run. Trials have none, so these only go into best.flags.
WITHOUT_OUTPUT = {"log_format": "csv", "progress": False, "play": False, "save_video_interval": 0}
#: Settings that only mean something for continuous actions.
_CONTINUOUS = ("distribution", "initial_log_std", "scale_actions")
#: The most combinations of the other settings that are tried, to find one that suits a value.
_COMBINATIONS = 64


@dataclasses.dataclass(frozen=True)
class Baseline:
    """`given` has the user's settings alone, and `resolved` all that a run of them would use."""

    given: Config
    resolved: Config
    #: The most agents that share a policy, and whether any has continuous actions.
    agents: int = 1
    continuous: bool = False

    @classmethod
    def of(cls, given: Config) -> "Baseline":
        """Opens the environment as tfppo-train would, and raises what that would."""
        for name in ("log_path", "save_path", "resume"):
            if getattr(given, name):
                raise UsageError(f"Trials save nothing, so drop --{name}. Results go to --out.")
        if given.num_workers > 1:
            raise UsageError("A trial is one process. Drop --num_workers, and use --jobs.")
        probe = given.replace(env_workers=1, **WITHOUT_OUTPUT)
        with contextlib.closing(launch.prepare(None, probe, Cluster())) as start:
            assert isinstance(start.envs, VecEnv), "Only a loaded agent can lack environments."
            specs, resolved = list(start.envs.specs.values()), start.config
        if resolved.num_timesteps == 0:
            raise UsageError("A trial needs steps to learn from. Raise --num_timesteps.")
        steps = resolved.num_timesteps or DEFAULT_TIMESTEPS
        output = {name: getattr(given, name) for name in WITHOUT_OUTPUT}
        return cls(
            given.replace(num_timesteps=steps),
            resolved.replace(num_timesteps=steps, **output),
            agents=max(len(spec.agents) for spec in specs),
            continuous=any(spec.actions.size for spec in specs),
        )

    def require_usable(self, space: Space) -> None:
        """Refuses a value that no trial could use, whatever it drew for the other settings."""
        flags = {
            name: [dimension.flag(draw, self.resolved) for draw in dimension.extremes]
            for name, dimension in space.items()
        }
        for name in space:
            try:
                self._require_effect(name)
                for text in flags[name]:
                    _require_importable(name, text)
                    self._require_any_fit(flags | {name: [text]})
            except UsageError as error:
                raise UsageError(f"--search='{name}={space[name]}': {error}") from None

    def _require_effect(self, name: str) -> None:
        if name in _CONTINUOUS and not self.continuous:
            raise UsageError(f"{name} is for Box actions, and this environment has none.")
        if name in ("num_layers", "num_hidden") and self.resolved.hidden_sizes:
            raise UsageError(f"--hidden_sizes replaces {name}. Drop it, or search it.")

    def _require_any_fit(self, flags: Mapping[str, list[str]]) -> None:
        errors = []
        for combination in itertools.islice(itertools.product(*flags.values()), _COMBINATIONS):
            changes = dict(zip(flags, combination, strict=True))
            try:
                config = self.resolved.replace(**changes)
                checks.require_within_limits(config)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # A trial will give them.
                    checks.fitted(config, self.given.replace(**changes), self.agents)
            except UsageError as error:
                errors.append(error)
            else:
                return
        if len(errors) < _COMBINATIONS:  # Otherwise one that was not tried may fit.
            raise errors[0]


def _require_importable(name: str, text: str) -> None:
    if SETTINGS[name].names_code:
        for entry in values.to_text(value_of(name, text)).split(","):
            if ":" in entry:
                imports.load(entry, name)
