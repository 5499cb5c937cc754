"""The run that a search starts from: the user's flags over the environment's preset."""

import dataclasses
import itertools
import re

import tfppo
from tfppo.config import Config, checks, flagfile, imports, presets, stored
from tfppo.config.settings import DEFAULT_TIMESTEPS, RIVALS, SETTINGS
from tfppo.errors import UsageError
from tfppo.experiments.flags import of_config
from tfppo.experiments.inspection import open_once
from tfppo.experiments.sources import Sources, find, watching
from tfppo.experiments.space import Choice, Space, extremes, flag, spelled

#: Settings for the output of a run. Trials have none, so the user's only go into best.flags.
WITHOUT_OUTPUT = {"log_format": "csv", "progress": False, "play": False, "save_video_interval": 0}
#: The most combinations of the other settings that are tried, to find one that suits a value.
_COMBINATIONS = 64


@dataclasses.dataclass
class Baseline:
    """`given` has the user's settings alone, and `resolved` all that a run of them would use."""

    given: Config
    resolved: Config
    sources: Sources
    #: The most agents that share a policy, and whether any has continuous actions.
    agents: int = 1
    continuous: bool = False
    #: Whether the policy competes with itself, so that its training return shows no skill.
    self_play: bool = False

    @classmethod
    def of(cls, given: Config, space: Space) -> "Baseline":
        """A job that opens the environment, and raises for mistakes in `given` and `space`."""
        for name in ("log_path", "save_path", "resume"):
            if getattr(given, name):
                raise UsageError(f"Trials save nothing, so drop `{name}`. Results go to --out.")
        if given.num_workers > 1:
            raise UsageError("A trial is one process. Drop `num_workers`, and use --jobs.")
        choices = {name: each for name, each in space.items() if isinstance(each, Choice)}
        listed = [(name, str(text)) for name in choices for text in choices[name].choices]
        with watching() as activity:
            resolved, specs = open_once(given, listed)
        if resolved.num_timesteps == 0:
            raise UsageError("A trial needs steps to learn from. Raise `num_timesteps`.")
        steps = resolved.num_timesteps or DEFAULT_TIMESTEPS
        baseline = cls(
            given.replace(num_timesteps=steps),
            resolved.replace(num_timesteps=steps),
            find([*of_config(given).items(), *listed], activity),
            agents=max(len(spec.agents) for spec in specs),
            continuous=any(spec.actions.size for spec in specs),
            self_play=resolved.opponent == "pool",
        )
        baseline.require_usable(space)
        if sum(len(spec.agents) for spec in specs) > 1 and not resolved.opponent:
            with tfppo.PPO(config=given.replace(demonstrations=None, **WITHOUT_OUTPUT)) as agent:
                baseline.self_play = agent.evaluate(1).win_rate is not None
        return baseline

    def as_flagfile(self) -> str:
        """Every setting, so that a change of the preset does not change a run of it.

        The seed and what concerns only this machine are left to the run, unless the user gave them.
        """
        text, own = self.resolved.as_text(), of_config(self.given)
        names = {name for name in stored.recorded(self.resolved) if not SETTINGS[name].local}
        # A setting that is unset must say so if the preset sets it.
        names |= presets.load(str(self.resolved.preset)).given.keys() | own.keys()
        names -= {"seed", *(name for pair in RIVALS for name in pair if not text[name])}
        chosen = {
            name: own[name] if about.local else text[name]
            for name, about in SETTINGS.items()
            if name in names and not about.per_launch and (name in own or not about.local)
        }
        return flagfile.render(chosen)

    def require_usable(self, space: Space) -> None:
        """Refuses a value that no trial could use, whatever it drew for the other settings."""
        flags = {
            name: [flag(name, each, draw, self.resolved) for draw in extremes(each)]
            for name, each in space.items()
        }
        for name, text in [(key, each) for key in flags for each in flags[key]]:
            try:
                self._require_usable(name, text, flags)
            except UsageError as error:
                raise UsageError(f"--search='{name}={spelled(space[name])}': {error}") from None

    def _require_usable(self, name: str, text: str, flags: dict[str, list[str]]) -> None:
        if name in ("distribution", "initial_log_std", "scale_actions") and not self.continuous:
            raise UsageError(f"{name} is for Box actions, and this environment has none.")
        if name in ("num_layers", "num_hidden") and self.resolved.hidden_sizes:
            raise UsageError(f"`hidden_sizes` replaces {name}. Drop it, or search it.")
        if SETTINGS[name].names_code and re.fullmatch(r"[\w.-]+:[\w.]+", text):
            imports.load(text, name)
        errors, combinations = [], itertools.product(*(flags | {name: [text]}).values())
        for combination in itertools.islice(combinations, _COMBINATIONS):
            changes = dict(zip(flags, combination, strict=True))
            try:
                checks.require_within_limits(config := self.resolved.replace(**changes))
                checks.fitted(config, self.given.replace(**changes), self.agents)
                return
            except UsageError as error:
                errors.append(error)
        if len(errors) < _COMBINATIONS:  # Otherwise one that was not tried may fit.
            raise errors[0]
