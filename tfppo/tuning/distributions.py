"""A search's space in Optuna's terms."""

from optuna import Trial, distributions

from tfppo.tuning.space import Choice, Dimension, Draw


def distribution(dimension: Dimension) -> distributions.BaseDistribution:
    if isinstance(dimension, Choice):
        return distributions.CategoricalDistribution(dimension.values)
    if dimension.whole:
        low, high = int(dimension.low), int(dimension.high)
        return distributions.IntDistribution(low, high, log=dimension.log)
    return distributions.FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def suggest(trial: Trial, dimension: Dimension) -> Draw:
    """The sampler's draw or, for a trial that starts again, the one that it had."""
    name = dimension.name
    if isinstance(dimension, Choice):
        return trial.suggest_categorical(name, dimension.values)
    if dimension.whole:
        return trial.suggest_int(name, int(dimension.low), int(dimension.high), log=dimension.log)
    return trial.suggest_float(name, dimension.low, dimension.high, log=dimension.log)
