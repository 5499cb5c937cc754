"""How much each searched setting has to do with a trial being among the best."""

import optuna

from tfppo.tuning.results import Results
from tfppo.tuning.sampling import distribution

#: With fewer trials, the best quarter is one or two of them.
ENOUGH_TRIALS = 8


def importances(results: Results) -> dict[str, float]:
    """Shares that add up to 1, largest first, by PED-ANOVA (Watanabe et al. 2023).

    It needs only the trials' order, so those that were pruned or failed count too, as the worst.
    Empty if there are too few trials.
    """
    space = results.search.space
    usable = [trial for trial in results.trials if trial.draws.keys() == space.keys()]
    ranks = [trial.rank(results.search.sign) for trial in usable]
    order = sorted(set(ranks))
    if len(usable) < ENOUGH_TRIALS or len(order) < 2:
        return {}
    forms = {name: distribution(dimension) for name, dimension in space.items()}
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        optuna.create_trial(params=trial.draws, distributions=forms, value=order.index(rank))
        for trial, rank in zip(usable, ranks, strict=True)
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
