"""What a search is: its space, its budget, and the settings and seeds of its runs."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from tfppo.config.settings import SETTINGS
from tfppo.config.shareable import shareable
from tfppo.experiments.baseline import Baseline
from tfppo.experiments.flags import of_config
from tfppo.experiments.space import Draw, Space, draws_of, extremes, flag, spelled

#: The trial that runs the baseline as it is.
PRESET = 0


@dataclasses.dataclass(frozen=True)
class Search:
    """`trials` runs on a seed each. Then the preset and the `finalists` run on `seeds` new ones.

    The other fields are the flags of tfppo-tune too.
    """

    baseline: Baseline
    space: Space
    trials: int
    finalists: int
    seeds: int
    metric: str = "eprewmean"
    score: str = "training"
    lower_is_better: bool = False
    prune: bool = True
    trial_timeout: float | None = None

    @property
    def sign(self) -> int:
        """The factor that makes a higher score the better one."""
        return -1 if self.lower_is_better else 1

    @property
    def direction(self) -> Literal["minimize", "maximize"]:
        return "minimize" if self.lower_is_better else "maximize"

    @property
    def against_random(self) -> bool:
        """Whether the return is that of games against random play, the same for every trial."""
        if "opponent" in self.space:
            return self.metric in ("eprewmean", "eval_eprewmean")
        return self.baseline.self_play and self.metric == "eprewmean"

    @property
    def has_secrets(self) -> bool:
        """Whether a run may be given text that is not to be shared, and an error may repeat it."""
        listed = [{name: str(x)} for name in self.space for x in extremes(self.space[name])]
        return any(shareable(each).left_out for each in [of_config(self.baseline.given), *listed])

    def draws(self, number: int, others: Iterable[FrozenTrial]) -> dict[str, Draw]:
        """What trial `number` tries, given the `others`. The preset has what lies in the space."""
        if number == PRESET:
            return draws_of(self.space, self.baseline.resolved)
        # A seed per trial, or commands that share the study would draw the same settings.
        sampler = optuna.samplers.TPESampler(
            seed=self.seed_for("sampler", number), n_startup_trials=random_trials(self.trials)
        )
        evidence = optuna.create_study(direction=self.direction, sampler=sampler)
        for trial in (trial for trial in others if trial.params):
            # The sampler ignores a failed trial, and ranks one pruned at once as the worst.
            if trial.state == TrialState.FAIL:
                trial = optuna.create_trial(
                    state=TrialState.PRUNED, params=trial.params, distributions=trial.distributions
                )
            evidence.add_trial(trial)
        return evidence.ask(dict(self.space)).params

    def changes(self, number: int, draws: Mapping[str, Draw]) -> dict[str, str]:
        """The flags in which a trial differs from the baseline."""
        searched = () if number == PRESET else self.space.items()
        return {name: flag(name, x, draws[name], self.baseline.resolved) for name, x in searched}

    def seed_for(self, purpose: str, number: int) -> int:
        """A seed of 31 random bits, so none of the small ones that comparisons count through."""
        key = (number, *purpose.encode())
        stream = np.random.SeedSequence(self.baseline.given.seed or 0, spawn_key=key)
        return int(stream.generate_state(1)[0] >> 1)

    def definition(self) -> dict[str, str]:
        """All that must be equal for two commands to work on one search, by the flag's name."""
        settings = {
            name: text
            for name, text in self.baseline.resolved.as_text().items()
            if name in ("load_path", "demonstrations", "callbacks")
            or not (SETTINGS[name].local or SETTINGS[name].bookkeeping)
        }
        return settings | {
            "search": " ".join(f"{x}={spelled(self.space[x])}" for x in sorted(self.space)),
            "metric": self.metric,
            "score": self.score + " against random play" * self.against_random,
            "lower_is_better": str(self.lower_is_better).lower(),
        }


def random_trials(trials: int) -> int:
    """How many of a search's trials end before the sampler stops drawing at random."""
    return min(10, 1 + trials // 3)
