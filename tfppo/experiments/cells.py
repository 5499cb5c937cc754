"""What a grid runs: variants × environments × seeds."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfppo.config.imports import python_command
from tfppo.config.settings import POLICY_CODE
from tfppo.errors import UsageError
from tfppo.experiments.flags import Flags, of_command, pairs, require_unambiguous

TRAINER = tuple(python_command("tfppo.cli.train"))
EVALUATOR = tuple(python_command("tfppo.cli.evaluate"))
_SET_BY_THE_GRID = {"env": "--envs", "seed": "--seeds and --first_seed", "log_path": "--out"}


@dataclass(frozen=True)
class Grid:
    """Every variant on every environment with every seed, in `out/<env>/<variant>-<seed>/`.

    Attributes:
        variants: Each variant's name and its own flags, which override `flags`.
        flags: Flags of tfppo-train for every run.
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
    trainer: Sequence[str] = TRAINER
    evaluator: Sequence[str] = EVALUATOR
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
            name, _, value = flag.lstrip("-").partition("=")
            if flag.startswith("-") and name in _SET_BY_THE_GRID:
                fix = _SET_BY_THE_GRID[name]
                raise UsageError(f"{flag} would apply to several runs. Use {fix}.")
            if re.search(r"(^|,)-?\d+,0\d", value):
                require_unambiguous(value.split(","), whole=not re.search(r"\b0,", value))
        owners: dict[str, Cell] = {}
        for cell in self.cells():
            owner = owners.setdefault(str(cell.path).casefold(), cell)  # As macOS and Windows do.
            if owner is not cell:
                raise UsageError(f"{owner} and {cell} would share {cell.path}. Drop or rename one.")

    def cells(self) -> list["Cell"]:
        """Seed by seed, so that a grid stopped early still compares every variant."""
        order = itertools.product(self.seeds, self.envs, self.variants)
        return [Cell(self, env, variant, seed) for seed, env, variant in order]

    @property
    def mixes_opponents(self) -> bool:
        """Whether the variants train against different opponents, whose returns do not compare."""
        given = (of_command([*self.flags, *own]) for own in self.variants.values())
        return len({each.get("opponent", "") for each in given}) > 1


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
        folder = re.sub(r"^\.|[^\w.-]", "_", self.env)
        return Path(self.grid.out, folder, f"{self.variant}-{self.seed}")

    @property
    def flags(self) -> list[str]:
        """The grid's own come last, so that a flagfile with a seed in it cannot displace them."""
        chosen = [*self.grid.flags, *self.grid.variants[self.variant]]
        return [*chosen, f"--env={self.env}", f"--seed={self.seed}"]

    @functools.cached_property
    def given(self) -> Flags:
        """The flags by name, with those of their flagfiles."""
        return of_command(self.flags)

    @property
    def model(self) -> Path | None:
        """Where `save_path` goes: into the run's directory, unless the grid has no other run."""
        if not (path := self.given.get("save_path")):
            return None
        alone = len(self.grid.envs) == len(self.grid.variants) == len(self.grid.seeds) == 1
        return Path(path) if alone else self.path / Path(path).name

    def training_command(self, cores: int) -> list[str]:
        share = [f"--threads={cores}", f"--env_workers={cores}"]
        place = [f"--log_path={self.path}", "--resume", "--noprogress"]
        model = [f"--save_path={self.model}"] if self.model else []
        return [*self.grid.trainer, *share, *self.flags, *model, *place]

    def evaluation_command(self, scoring: Sequence[str]) -> list[str]:
        """tfppo-eval is given the user's code again, since it distrusts what a run stores."""
        typed, names = dict(pairs(self.flags)), ("env", "wrappers", "opponent", *POLICY_CODE)
        code = [f"--{name}={typed[name]}" for name in names if ":" in typed.get(name, "")]
        code += [f"--safe_mode={self.given['safe_mode']}"] if self.given.get("safe_mode") else []
        own = code if self.grid.evaluator == EVALUATOR else []
        return [*self.grid.evaluator, f"--load_path={self.path}", *own, *scoring]
