"""Finds the mistakes in a report's options that can be seen before a grid has trained."""

from collections.abc import Callable

from tfppo.compare.grid import Grid
from tfppo.compare.options import ALL_SETTINGS, Options
from tfppo.config.settings import SETTINGS
from tfppo.errors import UsageError, brief, did_you_mean

_LOSSES = "policy_loss value_loss policy_entropy approxkl clipfrac grad_norm"
_MISC = (
    "total_timesteps serial_timesteps nupdates episodes explained_variance optimizer_steps lr "
    "cliprange time_elapsed"
)
USUAL_COLUMNS = [
    *("eprewmean", "eplenmean", "eval_eprewmean", "eval_eplenmean", "fps"),
    *(f"loss/{name}" for name in _LOSSES.split()),
    *(f"misc/{name}" for name in _MISC.split()),
    *(f"time/{name}" for name in ("environment", "acting", "update", "logging")),
]


def check(grid: Grid, options: Options, warn: Callable[[str], None]) -> None:
    """Raises for what is certainly wrong. A run may log any column, so an odd one is a warning."""
    options.check_environments(grid.envs)
    for name in options.group_by:
        if name not in (*SETTINGS, ALL_SETTINGS):
            hint = did_you_mean(name, [*SETTINGS, ALL_SETTINGS])
            raise UsageError(f"--group_by={brief(name)}: there is no such setting.{hint}")
    metric = options.metric
    if metric and metric.lower() not in USUAL_COLUMNS and not metric.startswith("info/"):
        warn(
            f"warning: --metric={brief(metric)} is not among the usual columns of progress.csv, "
            f"and the report will fail unless the runs log it.{did_you_mean(metric, USUAL_COLUMNS)}"
        )
