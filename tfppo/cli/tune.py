"""Usage: tfppo-tune --env=ID --trials=40 --search='NAME=VALUES'... --out=DIR -- TRAIN_FLAGS

Searches for the settings that learn best, runs the best few and the preset again on fresh seeds,
and writes DIR/best.flags for tfppo-train and the page DIR/tuning.html. The flags after -- go to
every trial, as in -- --num_timesteps=2e5. Run again, it goes on where it was.
"""

import functools
import importlib.util
import sys
from pathlib import Path

from absl import flags

from tfppo import resources
from tfppo.cli import settings
from tfppo.cli.command import command, parse, say
from tfppo.config import Config
from tfppo.config.settings import SETTINGS
from tfppo.errors import UsageError, missing_extra, with_flags
from tfppo.experiments.space_parser import parse_space
from tfppo.experiments.storage_errors import resumable
from tfppo.jobs.local import LocalExecutor, signals_as_exits
from tfppo.jobs.protocol import Job
from tfppo.report import require_extra
from tfppo.report.text import printable


@command
def main(arguments: list[str]) -> None:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    values = _own_flags(arguments[:split])
    space = parse_space(values.search or [])
    given, typed = _train_flags(arguments[split + 1 :], values)
    if not values.out:
        raise UsageError("--out is required, as in --env=CartPole-v1 --out=runs/search")
    if values.study and not values.storage:
        raise UsageError("--study names a search in a --storage. Add that, or drop it.")
    if values.score == "evaluation" and values["metric"].present:
        raise UsageError("--score=evaluation is always a return. Drop it, or drop --metric.")
    if not importlib.util.find_spec("optuna"):
        raise missing_extra("tfppo-tune", "tune")
    require_extra()
    from tfppo.experiments.baseline import Baseline
    from tfppo.experiments.default_space import default_space
    from tfppo.experiments.plan import Search
    from tfppo.experiments.search import Place, run_search

    executor = LocalExecutor(values.jobs or resources.cores())
    with signals_as_exits(), resumable():
        try:
            baseline = executor.submit(Job(functools.partial(Baseline.of, given, space))).result()
            names = "trials", "finalists", "seeds", "metric", "score", "lower_is_better", "prune"
            search = Search(
                baseline,
                space or default_space(baseline, fixed=typed.given),
                **{name: getattr(values, name) for name in names},
            )
            place = Place(
                Path(values.out).expanduser(),
                executor,
                say=lambda line: say(printable(line)),
                storage=values.storage,
                study=values.study,
                trial_timeout=values.trial_timeout,
            )
            print(with_flags(run_search(search, place), list(values)), flush=True)
        except (KeyboardInterrupt, SystemExit):
            say("Interrupted. The same command goes on from here.")
            raise
        finally:
            executor.stop(0)


def _own_flags(arguments: list[str]) -> flags.FlagValues:
    values = flags.FlagValues()
    for name, meaning in [
        ("env", "Environment id, or module:NAME."),
        ("out", "The directory for the results and, without --storage, for the study."),
        ("storage", "An Optuna storage URL, through which several machines share the search."),
        ("study", "The search's name in --storage. If unset, the environment's."),
    ]:
        flags.DEFINE_string(name, None, meaning, values)
    flags.DEFINE_multi_string(
        "search",
        None,
        "Once per setting: NAME=log:LOW:HIGH, NAME=uniform:LOW:HIGH, NAME=int:LOW:HIGH or "
        "NAME=A,B,C. If unset, a space around the preset.",
        values,
    )
    for name, default, least, meaning in [
        ("trials", 40, 1, "Trials in all, the preset's included."),
        ("finalists", 3, 1, "The best trials that run again, beside the preset."),
        ("seeds", 5, 2, "Fresh seeds for each of those."),
        ("seed", None, 0, "Seeds the sampler and every run. 0 if unset."),
        ("jobs", None, 1, "Runs at a time, which share the cores. If unset, one per core."),
        ("trial_timeout", None, 1, "Seconds after which a run counts as failed."),
    ]:
        flags.DEFINE_integer(name, default, meaning, lower_bound=least, flag_values=values)
    flags.DEFINE_string("metric", "eprewmean", "The column of progress.csv to go by.", values)
    flags.DEFINE_bool("lower_is_better", False, "For a metric such as a cost.", values)
    flags.DEFINE_enum(
        "score",
        "training",
        ["training", "auc", "evaluation"],
        "A run's score: the metric's last value, its mean over the run, or the mean return of "
        "eval_episodes deterministic episodes after it.",
        flag_values=values,
    )
    flags.DEFINE_bool("prune", True, "Stop trials that fall behind the median.", values)
    for argument in arguments:
        name = argument.lstrip("-").partition("=")[0]
        if argument.startswith("-") and name in {*SETTINGS, "flagfile"} and name not in values:
            raise UsageError(f"--{name} is a flag of tfppo-train. Put it after --.")
    if stray := parse(values, arguments, __doc__):
        raise UsageError(f"Unexpected {stray[0]!r}. Quote a --search; put TRAIN_FLAGS after --.")
    return values


def _train_flags(arguments: list[str], own: flags.FlagValues) -> tuple[Config, Config]:
    """All the user's settings, and those of them that are on the command line."""
    flagfiles, arguments = settings.find_flagfiles(arguments)
    defined = settings.define()
    for argument in arguments:
        name = argument.lstrip("-").partition("=")[0]
        if argument.startswith("-") and name in own and name not in defined:
            raise UsageError(f"--{name} is a flag of tfppo-tune. Put it before --.")
    settings.refuse_positional(parse(defined, arguments, __doc__))
    typed = settings.given(defined)
    for name in ("env", "seed"):
        if (value := own[name].value) is not None:
            if getattr(typed, name) not in (None, value):
                raise UsageError(f"--{name} has one value before -- and another after. Drop one.")
            typed = typed.replace(**{name: value})
    return settings.merged(flagfiles, typed), typed


if __name__ == "__main__":
    sys.exit(main())
