"""What a search is: its space, its budget, and the settings and seeds of its runs."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from tfppo.config import Config
from tfppo.config.settings import SETTINGS
from tfppo.tuning.baseline import Baseline
from tfppo.tuning.space import Draw, Space

#: The trial that runs the baseline as it is.
PRESET = 0


@dataclasses.dataclass(frozen=True)
class Search:
    """`trials` runs on a seed each. Then the preset and the `finalists` run on `seeds` new ones."""

    baseline: Baseline
    space: Space
    trials: int = 40
    finalists: int = 3
    seeds: int = 5
    seed: int = 0
    #: A column of progress.csv, and how a run's score follows from it: see `scoring.Scorer`.
    metric: str = "eprewmean"
    score: str = "training"
    lower_is_better: bool = False
    prune: bool = True

    @property
    def sign(self) -> int:
        """A score times this is higher where it is better."""
        return -1 if self.lower_is_better else 1

    def changes(self, number: int, draws: Mapping[str, Draw]) -> dict[str, str]:
        """The flags in which a trial differs from the baseline."""
        if number == PRESET:
            return {}
        resolved = self.baseline.resolved
        return {name: each.flag(draws[name], resolved) for name, each in self.space.items()}

    def config(self, changes: Mapping[str, str]) -> Config:
        return self.baseline.given.replace(**changes)

    def seed_for(self, purpose: str, number: int) -> int:
        """A seed of 31 random bits, so none of the small ones that comparisons count through."""
        stream = np.random.SeedSequence(self.seed, spawn_key=(number, *purpose.encode()))
        return int(stream.generate_state(1)[0] >> 1)

    def definition(self) -> dict[str, str]:
        """All that must be equal for two commands to work on one search, by the flag's name."""
        settings = {
            name: text
            for name, text in self.baseline.resolved.as_text().items()
            if name in ("load_path", "callbacks")
            or not (SETTINGS[name].local or SETTINGS[name].bookkeeping)
        }
        space = " ".join(f"{name}={self.space[name]}" for name in sorted(self.space))
        own = {"search": space, "seed": str(self.seed), "metric": self.metric, "score": self.score}
        return settings | own | {"lower_is_better": str(self.lower_is_better).lower()}
