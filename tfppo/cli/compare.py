"""Usage: tfppo-compare --envs=A,B --variant='NAME:FLAGS'... --out=DIR -- TRAIN_FLAGS

Trains every variant on every environment with several seeds, into DIR/<env>/<variant>-<seed>/,
then reports. The flags after -- go to every run of tfppo-train. Run again, it skips what is
finished, resumes the rest, and refuses runs that were trained with other settings or code.
"""

import dataclasses
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from tfppo.cli import report
from tfppo.cli.command import command, parse, respelt, split
from tfppo.errors import Error, UsageError
from tfppo.experiments.cells import Grid
from tfppo.experiments.console import resumable
from tfppo.experiments.grid import run_grid
from tfppo.jobs import executors
from tfppo.jobs.local import signals_as_exits
from tfppo.report import check_report, write_report

_FLAGS = report.FLAGS | {
    "out": (str, "The directory for the runs and the report."),
    "envs": (str, "Environment ids, with commas between them."),
    "variant": (["base:"], "NAME:FLAGS, once per variant. FLAGS override TRAIN_FLAGS"),
    "seeds": (5, "Runs per variant and environment.", 1),
    "first_seed": (0, "The seeds count up from this one.", 0),
    **executors.FLAGS,
    "eval_episodes": (0, "Evaluate each run for this many episodes, into evaluation.json.", 0),
    "stop_seconds": (60, "How long a run gets for its checkpoint once the grid stops.", 0),
}


@command
@resumable()
def main(arguments: list[str]) -> int:
    own, train_flags = split(arguments)
    values = parse(_FLAGS, own, __doc__)
    options = report.options(values)
    if not values.envs or not values.out:
        raise UsageError("--envs and --out are required, as in --envs=CartPole-v1 --out=runs/try")
    if options.score == "evaluation" and not values.eval_episodes:
        raise UsageError("--score=evaluation needs --eval_episodes, such as --eval_episodes=20.")
    grid = Grid(
        out=Path(values.out).expanduser(),
        envs=[env.strip() for env in values.envs.split(",")],
        variants=_variants(values.variant),
        seeds=range(values.first_seed, values.first_seed + values.seeds),
        flags=train_flags,
        eval_episodes=values.eval_episodes,
        stop_seconds=values.stop_seconds,
    )
    if grid.mixes_opponents and not (options.metric or values["score"].present):
        options = dataclasses.replace(options, score="evaluation")
    check_report(grid.out, options, grid.envs)
    try:
        with signals_as_exits():
            where = {name: getattr(values, name) for name in executors.FLAGS}
            failures = run_grid(grid, metric=options.metric, **where)
    except BrokenPipeError:
        return 141  # As a shell reports SIGPIPE.
    paths = [cell.path for cell in grid.cells()]
    if len(failures) < len(paths):
        failed = {cell.path: cause for cell, cause in failures.items()}
        print(respelt(write_report(paths, grid.out, options=options, failed=failed)), flush=True)
    if failures:
        raise Error(f"{len(failures)} of {len(paths)} runs failed.")
    return 0


def _variants(specifications: Sequence[str]) -> dict[str, list[str]]:
    variants = {}
    for specification in specifications:
        name, _, text = specification.partition(":")
        if name.startswith("-"):
            raise UsageError(f"A variant starts with its name: --variant='NAME:{specification}'")
        if name in variants:
            raise UsageError(f"Two variants are named {name}. Rename one.")
        lexer = shlex.shlex(text, posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        lexer.escape = "" if sys.platform == "win32" else "\\"  # There, it is part of a path.
        try:
            variants[name] = list(lexer)
        except ValueError as error:
            raise UsageError(f"Cannot read the flags of the variant {name}: {error}.") from None
    return variants


if __name__ == "__main__":
    sys.exit(main())
