"""What is searched without --search: the settings that matter most, around the preset's values."""

from collections.abc import Collection, Iterable, Iterator

from tfppo.config import values
from tfppo.config.settings import RIVALS
from tfppo.errors import UsageError
from tfppo.experiments.baseline import Baseline
from tfppo.experiments.space import Choice, Dimension, Range, Space, peak

_DISCOUNTS = (0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
_TRACE_DECAYS = (0.8, 0.9, 0.95, 0.98)
#: How far the rates, and the horizon 1 / (1 − gamma), go either way.
_FACTOR = 5


def default_space(baseline: Baseline, fixed: Collection[str]) -> Space:
    """Leaves out the `fixed` settings and their alternatives."""
    fixed = {*fixed, *(name for pair in RIVALS if set(pair) & set(fixed) for name in pair)}
    space = {each.name: each for each in _dimensions(baseline) if each.name not in fixed}
    if not space:
        raise UsageError("The flags fix every setting of the default space. Add a --search.")
    return space


def _dimensions(baseline: Baseline) -> Iterator[Dimension]:
    """What is compiled into a program gets a short list, so that trials can share programs."""
    config = baseline.resolved
    for name in ("lr", "critic_lr"):
        if rate := peak(getattr(config, name)):
            yield Range(name, _short(rate / _FACTOR), _short(rate * _FACTOR), log=True)
    entropy = config.ent_coef if config.ent_coef > 0 else 0.002
    yield Range("ent_coef", _short(entropy / 100), _short(entropy * _FACTOR), log=True)
    if clip := peak(config.cliprange):
        yield Range("cliprange", _short(clip / 2), _short(clip * 2))
    if baseline.continuous and config.distribution != "beta":
        start = config.initial_log_std
        yield Range("initial_log_std", max(start - 1.5, -20), min(start + 0.5, 2))

    horizon = max(1 - config.gamma, 1e-3)
    near = [x for x in _DISCOUNTS if 1 / _FACTOR <= round((1 - x) / horizon, 6) <= _FACTOR]
    yield _listed("gamma", [*near, config.gamma])
    if config.advantage in ("gae", "vtrace"):
        yield _listed("lam", [*_TRACE_DECAYS, config.lam])
    for name in ("noptepochs", "nsteps", "nepisodes", "minibatch_size", "nminibatches"):
        # A recurrent policy may have too few sequences for more minibatches.
        if (count := getattr(config, name)) and not (name == "nminibatches" and config.cell):
            yield _listed(name, [max(1, count // 2), count, count * 2])


def _listed(name: str, numbers: Iterable[float]) -> Choice:
    return Choice(name, tuple(map(values.to_text, sorted(set(numbers)))))


def _short(number: float) -> float:
    return float(f"{number:.6g}")
