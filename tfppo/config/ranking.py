"""Which of a run's logged rows is the best, by `best_metric` or within its `constraints`."""

import math
from collections.abc import Mapping, Sequence

from tfppo.config.settings import Config
from tfppo.errors import UsageError, did_you_mean

Row = Mapping[str, float]
#: The column by which runs under constraints are compared: the best evaluation so far that kept
#: them, or NaN.
WITHIN_BUDGET = "eval_best_within_budget"
_RETURN = "eval_eprewmean"


def excess(row: Row, budgets: Mapping[str, float]) -> float:
    """By how much an evaluation's costs may lie above their `budgets`, as shares of those."""
    over = (
        max(row.get(f"eval_constraint/{key}/upper", math.inf) - budget, 0) / (abs(budget) or 1)
        for key, budget in budgets.items()
    )
    return sum(over)


def best_within(budgets: Mapping[str, float], rows: Sequence[Row]) -> float:
    returns = (row[_RETURN] for row in rows if _RETURN in row and not excess(row, budgets))
    return max(returns, default=math.nan)


def rank(row: Row, config: Config) -> tuple[float, ...]:
    """Higher for a better row, and empty for one that cannot be judged."""
    metric = config.best_metric or _RETURN
    value = row.get(metric.removeprefix("-"), math.nan) * (-1 if metric.startswith("-") else 1)
    budgets = {} if config.best_metric else config.constraints
    return () if math.isnan(value) else (-excess(row, budgets), value)


def require_logged(config: Config, row: Row, earlier: Sequence[Row]) -> None:
    """Refuses a `best_metric` that is not in an update's `row`, nor to come with evaluations."""
    column = (config.best_metric or "").removeprefix("-")
    if not config.best_metric or column in row or any(column in each for each in earlier):
        return
    kinds = ("eprewmean", "eplenmean", "info", "objective", "constraint")
    means = [
        x for x in row if x in kinds or (x.split("/")[0] in kinds[2:] and "multiplier" not in x)
    ]
    means += [f"constraint/{key}/upper" for key in config.constraints]
    if not any(_RETURN in each for each in (row, *earlier)):  # Only then is a game known as one.
        means += ["win_rate", "draw_rate", "loss_rate"]
    evaluated = [f"eval_{name}" for name in means]
    if column in evaluated and config.eval_interval:
        return
    fix = (
        " Set `eval_interval`." if column in evaluated else did_you_mean(column, [*row, *evaluated])
    )
    raise UsageError(
        f"`best_metric` names {column}, which this run does not log."
        + (fix or " A callback must log it from the first update, if only as NaN.")
    )
