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

from absl import flags

from tfppo.cli import report_flags
from tfppo.cli.command import command, parse
from tfppo.errors import Error, UsageError, with_flags
from tfppo.experiments.cells import Grid
from tfppo.experiments.grid import run_grid
from tfppo.experiments.storage_errors import resumable
from tfppo.jobs.local import signals_as_exits
from tfppo.report import check_report, require_extra, write_report


@command
@resumable()
def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    values = _flags()
    if stray := parse(values, arguments[:split], __doc__):
        raise UsageError(f"Unexpected {stray[0]!r}. Quote a variant, and put TRAIN_FLAGS after --.")
    grid = _grid(values, train_flags=arguments[split + 1 :])
    options = report_flags.options(values)
    if grid.mixes_opponents and not (options.metric or values["score"].present):
        options = dataclasses.replace(options, score="evaluation")
    require_extra()
    check_report(grid.out, options, grid.envs)
    try:
        with signals_as_exits():
            failures = run_grid(grid, values.jobs, options.metric)
    except BrokenPipeError:
        return 141  # As a shell reports SIGPIPE.
    paths = [cell.path for cell in grid.cells()]
    if len(failures) < len(paths):
        failed = {cell.path: cause for cell, cause in failures.items()}
        summary = write_report(paths, grid.out, options=options, failed=failed)
        print(with_flags(summary, list(values)), flush=True)
    if failures:
        raise Error(f"{len(failures)} of {len(paths)} runs failed.")
    return 0


def _flags() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_list("envs", None, "Environment ids, with commas between them.", values)
    flags.DEFINE_multi_string(
        "variant", ["base:"], "NAME:FLAGS, once per variant. FLAGS override TRAIN_FLAGS", values
    )
    flags.DEFINE_string("out", None, "The directory for the runs and the report.", values)
    for name, default, least, meaning in [
        ("seeds", 5, 1, "Runs per variant and environment."),
        ("first_seed", 0, 0, "The seeds count up from this one."),
        ("jobs", None, 1, "Runs at a time, which share the cores. If unset, one per core."),
        ("eval_episodes", 0, 0, "Evaluate each run for this many episodes, into evaluation.json."),
        ("stop_seconds", 60, 0, "How long a run gets for its checkpoint once the grid stops."),
    ]:
        flags.DEFINE_integer(name, default, meaning, lower_bound=least, flag_values=values)
    report_flags.define(values)
    return values


def _grid(values: flags.FlagValues, train_flags: Sequence[str]) -> Grid:
    if not values.envs or not values.out:
        raise UsageError("--envs and --out are required, as in --envs=CartPole-v1 --out=runs/try")
    if values.score.lower() == "evaluation" and not values.eval_episodes:
        raise UsageError("--score=evaluation needs --eval_episodes, such as --eval_episodes=20.")
    return Grid(
        out=Path(values.out).expanduser(),
        envs=values.envs,
        variants=_variants(values.variant),
        seeds=range(values.first_seed, values.first_seed + values.seeds),
        flags=train_flags,
        eval_episodes=values.eval_episodes,
        stop_seconds=values.stop_seconds,
    )


def _variants(specifications: Sequence[str]) -> dict[str, list[str]]:
    variants = {}
    for specification in specifications:
        name, _, text = specification.partition(":")
        if name.startswith("-"):
            raise UsageError(f"A variant starts with its name: --variant='NAME:{specification}'")
        if name in variants:
            raise UsageError(f"Two variants are named {name}. Rename one.")
        try:
            variants[name] = _split(text)
        except ValueError as error:
            raise UsageError(f"Cannot read the flags of the variant {name}: {error}.") from None
    return variants


def _split(text: str) -> list[str]:
    """As a POSIX shell would, except that on Windows a backslash is part of a path."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""
    return list(lexer)


if __name__ == "__main__":
    sys.exit(main())
