"""What to run: variants × environments × seeds."""

import functools
import itertools
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfppo.compare import flags as flag_reader
from tfppo.compare import layout
from tfppo.errors import UsageError

_SET_BY_THE_GRID = {"env": "--envs", "seed": "--seeds and --first_seed", "log_path": "--out"}


@dataclass(frozen=True)
class Grid:
    """Every variant on every environment with every seed, in `out/<env>/<variant>-<seed>/`.

    Attributes:
        variants: Each variant's name and its own flags, which override `flags`.
        flags: Flags for every run.
        eval_episodes: If positive, each run is evaluated for this many episodes after training.
        trainer: A command that takes `--threads --env_workers`, the flags above and
            `--env --seed --log_path --resume --noprogress`, and exits with 0 once it has finished.
        evaluator: A command that takes `--load_path --episodes` and prints, last, a line of JSON
            with `mean_return` and `episodes`.
        stop_seconds: How long a run gets to write its checkpoint once the grid stops or dies.
    """

    out: Path
    envs: Sequence[str]
    variants: Mapping[str, Sequence[str]]
    seeds: Sequence[int]
    flags: Sequence[str] = ()
    eval_episodes: int = 0
    trainer: Sequence[str] = (sys.executable, "-m", "tfppo.cli.train")
    evaluator: Sequence[str] = (sys.executable, "-m", "tfppo.cli.evaluate")
    stop_seconds: float = 60.0

    def __post_init__(self) -> None:
        if not (self.envs and all(self.envs) and self.variants and self.seeds):
            raise UsageError("A grid needs at least one environment, one variant and one seed.")
        for name in self.variants:
            if not re.fullmatch(r"\w[\w.,+=-]*", name):
                raise UsageError(
                    f"The variant {name!r} cannot name a directory. Start with a letter or digit, "
                    "and go on with those and _ . , + = -"
                )
        for flag in itertools.chain(self.flags, *self.variants.values()):
            match = re.match(r"--?(\w+)(=|$)", flag)
            if match and match[1] in _SET_BY_THE_GRID:
                raise UsageError(
                    f"{flag} would apply to several runs. Use {_SET_BY_THE_GRID[match[1]]}."
                )
        _refuse_shared_directories(self.cells())

    def cells(self) -> list["Cell"]:
        """Seed by seed, so that a grid stopped early still compares every variant."""
        order = itertools.product(self.seeds, self.envs, self.variants)
        return [Cell(self, env, variant, seed) for seed, env, variant in order]


@dataclass(frozen=True, eq=False)
class Cell:
    """One run of a grid."""

    grid: Grid
    env: str
    variant: str
    seed: int

    def __str__(self) -> str:
        return f"{self.env} {self.variant}-{self.seed}"

    @property
    def path(self) -> Path:
        return Path(self.grid.out, layout.safe_name(self.env), f"{self.variant}-{self.seed}")

    @property
    def flags(self) -> list[str]:
        """The grid's own come last, so that a flagfile with a seed in it cannot displace them."""
        chosen = [*self.grid.flags, *self.grid.variants[self.variant]]
        return [*chosen, f"--env={self.env}", f"--seed={self.seed}"]

    @functools.cached_property
    def given(self) -> flag_reader.Flags:
        """The flags by name, with those of their flagfiles."""
        return flag_reader.of_command(self.flags)

    @property
    def model(self) -> Path | None:
        """Where --save_path goes: into the run's directory, unless the grid has no other run."""
        if not (path := self.given.get("save_path")):
            return None
        alone = len(self.grid.envs) == len(self.grid.variants) == len(self.grid.seeds) == 1
        return Path(path) if alone else self.path / Path(path).name

    def training_command(self, cores: int) -> list[str]:
        share = [f"--threads={cores}", f"--env_workers={cores}"]
        place = [f"--log_path={self.path}", "--resume", "--noprogress"]
        model = [f"--save_path={self.model}"] if self.model else []
        return [*self.grid.trainer, *share, *self.flags, *model, *place]

    def evaluation_command(self) -> list[str]:
        episodes = self.grid.eval_episodes
        return [*self.grid.evaluator, f"--load_path={self.path}", f"--episodes={episodes}"]


def _refuse_shared_directories(cells: Iterable[Cell]) -> None:
    owners: dict[str, Cell] = {}
    for cell in cells:
        owner = owners.setdefault(str(cell.path).casefold(), cell)  # As macOS and Windows do.
        if owner is not cell:
            raise UsageError(f"{owner} and {cell} would share {cell.path}. Drop or rename one.")
