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

from tfppo.cli import settings
from tfppo.cli.command import command, parse, respelt, say, split
from tfppo.config import Config
from tfppo.config.ranking import WITHIN_BUDGET
from tfppo.config.settings import SETTINGS
from tfppo.errors import UsageError, missing_extra
from tfppo.jobs import executors
from tfppo.jobs.local import signals_as_exits
from tfppo.jobs.protocol import Job
from tfppo.report import Options, require_extra

#: Those that are fields of a `Search`.
_PLAN: dict[str, tuple] = {
    "trials": (40, "Trials in all, the preset's included.", 1),
    "finalists": (3, "The best trials that run again, beside the preset.", 1),
    "seeds": (5, "Fresh seeds for each of those.", 2),
    "metric": (
        "eprewmean",
        "The column of progress.csv to go by, unless the runs have a best_metric.",
    ),
    "score": ("training", "training (the metric's last value), auc (its mean) or evaluation."),
    "lower_is_better": (False, "For a metric such as a cost."),
    "prune": (True, "Stop trials that fall behind the median."),
    "trial_timeout": (int, "Seconds after which a run counts as failed.", 1),
}
_FLAGS = {
    "env": (str, "Environment id, or module:NAME."),
    "out": (str, "The directory for the results and, without --storage, for the study."),
    "search": (list, "NAME=log:LOW:HIGH, uniform:, int: or NAME=A,B. If unset, around the preset"),
    **_PLAN,
    "seed": (int, "Seeds the sampler and every run. 0 if unset.", 0),
    **executors.FLAGS,
    "storage": (str, "An Optuna storage URL, through which several machines share the search."),
    "study": (str, "The search's name in --storage. If unset, the environment's."),
}


@command
def main(arguments: list[str]) -> None:
    values, given, typed = _read(*split(arguments))
    if not importlib.util.find_spec("optuna"):
        raise missing_extra("tfppo-tune", "tune")
    require_extra()
    from tfppo.experiments.baseline import Baseline
    from tfppo.experiments.plan import Search
    from tfppo.experiments.search import run_search
    from tfppo.experiments.space import default_space
    from tfppo.experiments.space_parser import parse_space

    space, out = parse_space(values.search or []), Path(values.out).expanduser()
    where = {name: getattr(values, name) for name in executors.FLAGS}
    with signals_as_exits():
        # A trial has something to save only if a cluster pre-empts it.
        executor = executors.make_executor(out, 0 if values.executor == "local" else 60, **where)
        try:
            baseline = executor.submit(Job(functools.partial(Baseline.of, given, space))).result()
            space = space or default_space(baseline.resolved, baseline.continuous, typed.given)
            plan = {name: getattr(values, name) for name in _PLAN}
            if not values["metric"].present and values.score != "evaluation":
                plan |= _own_metric(baseline.resolved)
            search = Search(baseline, space, **plan)
            summary = run_search(search, executor, out, values.storage, values.study)
            print(respelt(summary), flush=True)
        except (KeyboardInterrupt, SystemExit):
            say("Interrupted. The same command goes on from here.")
            raise
        finally:
            executor.stop(0)


def _read(own: list[str], others: list[str]) -> tuple[flags.FlagValues, Config, Config]:
    """The command's flags, all the user's settings, and those on the command line."""
    for name in _names(own) & {*SETTINGS, "flagfile"} - _FLAGS.keys():
        raise UsageError(f"--{name} is a flag of tfppo-train. Put it after --.")
    for name in _names(others) & _FLAGS.keys() - SETTINGS.keys():
        raise UsageError(f"--{name} is a flag of tfppo-tune. Put it before --.")
    values = parse(_FLAGS, own, __doc__)
    flagfiles, others = settings.find_flagfiles(others)
    typed = settings.given(parse(settings.table(), others, __doc__))
    for name, value in settings.given(values).given.items():
        if getattr(typed, name) not in (None, value):
            raise UsageError(f"--{name} has one value before -- and another after. Drop one.")
        typed = typed.replace(**{name: value})
    if not values.out:
        raise UsageError("--out is required, as in --env=CartPole-v1 --out=runs/search")
    if values.study and not values.storage:
        raise UsageError("--study names a search in a --storage. Add that, or drop it.")
    Options(values.score, values.metric if values["metric"].present else None).check_spelling()
    return values, settings.merged(flagfiles, typed), typed


def _own_metric(config: Config) -> dict[str, object]:
    metric = config.best_metric or (WITHIN_BUDGET if config.constraints else "eprewmean")
    if metric == WITHIN_BUDGET and not config.eval_interval:
        raise UsageError("Evaluations rank trials under `constraints`. Set `eval_interval`.")
    lower = {"lower_is_better": True} if metric.startswith("-") else {}
    return {"metric": metric.removeprefix("-"), **lower}


def _names(arguments: list[str]) -> set[str]:
    return {each.lstrip("-").partition("=")[0] for each in arguments if each.startswith("-")}


if __name__ == "__main__":
    sys.exit(main())
