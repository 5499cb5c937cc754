"""What a search draws from, as Optuna's distributions, and the flag that each draw becomes."""

import ast
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from tfppo.config import Config, values
from tfppo.config.schedule import Schedule
from tfppo.config.settings import RIVALS, read_setting
from tfppo.errors import UsageError

#: A choice lists the texts of flags. For a schedule, a range is that of its highest value.
Choice = CategoricalDistribution
Dimension = Choice | FloatDistribution | IntDistribution
Space = Mapping[str, Dimension]
#: A number from a range, or the text of a choice.
Draw: TypeAlias = Any

_DISCOUNTS = (0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)


def default_space(config: Config, continuous: bool, fixed: Collection[str]) -> Space:
    """The settings that matter most, around those of `config`, without the `fixed` ones.

    What is compiled into a program gets a short list, so that trials can share programs.
    """

    def around(value: float, down: float, up: float, log: bool = True) -> FloatDistribution:
        return FloatDistribution(float(f"{value / down:.6g}"), float(f"{value * up:.6g}"), log)

    def listed(numbers: Iterable[float]) -> Choice:
        return Choice([values.to_text(each) for each in sorted(set(numbers))])

    space: dict[str, Dimension] = {}
    for name in ("lr", "critic_lr"):
        if rate := _peak(getattr(config, name)):
            space[name] = around(rate, 5, 5)
    space["ent_coef"] = around(config.ent_coef if config.ent_coef > 0 else 0.002, 100, 5)
    if clip := _peak(config.cliprange):
        space["cliprange"] = around(clip, 2, 2, log=False)
    if continuous and config.distribution != "beta":
        start = config.initial_log_std
        space["initial_log_std"] = FloatDistribution(max(start - 1.5, -20), min(start + 0.5, 2))
    near = [x for x in _DISCOUNTS if 0.2 <= round((1 - x) / max(1 - config.gamma, 1e-3), 6) <= 5]
    space["gamma"] = listed([*near, config.gamma])
    if config.advantage in ("gae", "blend", "vtrace"):
        space["lam"] = listed([0.8, 0.9, 0.95, 0.98, config.lam])
    for name in ("noptepochs", "nsteps", "nepisodes", "minibatch_size", "nminibatches"):
        # A recurrent policy may have too few sequences for more minibatches.
        if (count := getattr(config, name)) and not (name == "nminibatches" and config.cell):
            space[name] = listed([max(1, count // 2), count, count * 2])
    fixed = {*fixed, *(name for pair in RIVALS if set(pair) & set(fixed) for name in pair)}
    if not space.keys() - fixed:
        raise UsageError("The flags fix every setting of the default space. Add a --search.")
    return {name: each for name, each in space.items() if name not in fixed}


def spelled(dimension: Dimension) -> str:
    """As --search takes it."""
    if isinstance(dimension, Choice):
        texts = [str(each) or "none" for each in dimension.choices]
        lists = [x for x in texts if "," in x and not x.startswith(("{", "lambda"))]
        return ",".join(f"[{x}]" if x in lists else x for x in texts)
    is_whole = isinstance(dimension, IntDistribution)
    kind = "log" if dimension.log else "int" if is_whole else "uniform"
    return f"{kind}:{dimension.low:.12g}:{dimension.high:.12g}"


def extremes(dimension: Dimension) -> list[Draw]:
    """Every choice, or both ends of a range."""
    if isinstance(dimension, Choice):
        return list(map(str, dimension.choices))
    return [dimension.low, dimension.high]


def draws_of(space: Space, config: Config) -> dict[str, Draw]:
    """The draws that give the values in `config`, for those that lie in the space."""
    draws: dict[str, Draw] = {}
    for name, each in space.items():
        value = getattr(config, name)
        if isinstance(each, Choice):
            draws.update((name, x) for x in extremes(each) if read_setting(name, x) == value)
        elif (peak := _peak(value)) is not None and each.low <= peak <= each.high:
            draws[name] = peak
    return draws


def flag(name: str, dimension: Dimension, draw: Draw, baseline: Config) -> str:
    """The setting's text. Where the `baseline` has a schedule, a range keeps that shape."""
    if isinstance(dimension, Choice):
        if draw not in dimension.choices:  # A stored one could name any code.
            raise UsageError(f"The study holds a value of {name} that --search does not list.")
        return str(draw)
    low, high, number = dimension.low, dimension.high, float(draw)
    if isinstance(dimension, IntDistribution):
        number = round(number)
    else:  # Enough figures to tell apart a thousand points of the range.
        figures = 3 + round(math.log10(max(abs(low), abs(high)) / (high - low)))
        number = min(max(float(f"{number:.{figures}g}"), low), high)
    if not isinstance(schedule := getattr(baseline, name), Schedule):
        return repr(number)
    shape = np.array(schedule.values)
    if np.allclose(shape / shape.max(), np.linspace(0, 1, len(shape))):
        return f"lambda f: {number}*f"
    head, _, body = ast.unparse(ast.parse(str(schedule))).partition(": ")
    return f"{head}: {number}*({body})/{shape.max():.12g}"


def _peak(value: object) -> float | None:
    """A number as it is, a schedule's highest value, and None for anything else."""
    if isinstance(value, Schedule):
        return max(value.values)
    return value if isinstance(value, int | float) else None
