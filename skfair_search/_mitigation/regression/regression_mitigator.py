"""`mitigate=True` for regressors: input checks, and the method for each metric."""

from collections.abc import Callable
from typing import Any

from skfair_search._data.dataset import Dataset
from skfair_search._estimators.pipelines import Params
from skfair_search._estimators.training.mitigation import Mitigation
from skfair_search._estimators.training.regression_training import ADJUSTMENT_PARAMETERS
from skfair_search._evaluation.scheduler import DeadlineExceeded
from skfair_search._evaluation.trials import Evaluation
from skfair_search._metrics.fairness.disparities import StatisticDisparity
from skfair_search._metrics.fairness.distribution import DistributionDisparity
from skfair_search._metrics.fairness.worst_attribute import WorstAttribute
from skfair_search._mitigation.mitigator import Mitigator, check_can_train_on_groups
from skfair_search._mitigation.regression.pilot_fits import PilotFits
from skfair_search._mitigation.regression.proposals import (
    TargetProposer,
    WeightProposer,
)
from skfair_search._mitigation.regression.strength_search import StrengthSearch
from skfair_search._study.study import Study
from skfair_search._utils.messages import warn


class RegressionMitigator(Mitigator):
    """Searches targets that equalize predictions, or weights that equalize errors."""

    parameter_names = tuple(ADJUSTMENT_PARAMETERS)
    n_trials = 8

    def check_inputs(
        self, data: Dataset, models: list[Any], fit_params: Params
    ) -> None:
        check_can_train_on_groups(data, models)

    def search_mitigations(self, study: Study, best: list[Evaluation]) -> None:
        """Search for each constrained fairness metric, or else for each objective."""
        criteria = study.criteria
        names = [
            name
            for name in criteria.judged_metrics
            if criteria.metrics[name].compares_groups
        ]
        if criteria.max_loss is None:
            names = [name for name in names if name in criteria.constraints] or names
        pilot = PilotFits(study, best[0].trial.spec)
        for name in names:
            try:
                propose = _make_proposer(study, pilot, name)
            except DeadlineExceeded:
                raise
            except Exception as error:
                if study.problem.error_score == "raise":
                    raise
                warn(
                    f"mitigate=True added no model for {name}, as the best candidate "
                    f"failed on half of the samples: {error!r}"
                )
            else:
                StrengthSearch(study, best[0], propose, name).search_strengths()


def _make_proposer(
    study: Study, pilot: PilotFits, name: str
) -> Callable[[float], Mitigation]:
    """Return the proposer that suits the fairness metric `name`."""
    metric = study.problem.metrics[name]
    attributes = study.problem.data.sensitive.attributes
    if isinstance(metric, WorstAttribute):
        attributes = tuple(attributes[part.index] for part in metric.parts)
        metric = metric.parts[0].metric
    # A custom metric is taken to compare the distributions of the predictions.
    if isinstance(metric, DistributionDisparity) or not isinstance(
        metric, StatisticDisparity
    ):
        return TargetProposer(pilot, attributes, matches_quantiles=True)
    if metric.performance_sign:
        return WeightProposer(pilot, attributes, metric.target_power)
    return TargetProposer(pilot, attributes, matches_quantiles=False)
