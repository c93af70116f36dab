"""`mitigate=True` for classifiers: the input checks of the cost search."""

from typing import Any

from skfair_search._data.dataset import Dataset
from skfair_search._estimators.candidates import split_shared_steps
from skfair_search._estimators.fairlearn.fairlearn_classifier import (
    FairlearnClassifier,
    needs_adapter,
)
from skfair_search._estimators.pipelines import Params, get_final_step, is_sampler
from skfair_search._estimators.training.cost_training import GroupCosts
from skfair_search._estimators.training.model_fitting import fit_steps
from skfair_search._evaluation.trials import Evaluation
from skfair_search._mitigation.group_costs.cost_search import CostSearch
from skfair_search._mitigation.mitigator import Mitigator, check_can_train_on_groups
from skfair_search._study.study import Study
from skfair_search._thresholds.decision_rule_classifier import DecisionRuleClassifier
from skfair_search._thresholds.rules import make_rule


class GroupCostMitigator(Mitigator):
    """Searches a misclassification cost for each group and label."""

    parameter_names = GroupCosts.parameter_names
    n_trials = 12

    def check_inputs(
        self, data: Dataset, models: list[Any], fit_params: Params
    ) -> None:
        check_can_train_on_groups(data, models)
        if not data.target.is_classification:
            raise ValueError(
                "mitigate=True needs a regressor, or a classifier with one column of "
                "labels. Set mitigate=False."
            )
        for model in models:
            _check_accepts_costs(model, data, fit_params)

    def search_mitigations(self, study: Study, best: list[Evaluation]) -> None:
        CostSearch(study, best[0]).search_costs()


def _check_accepts_costs(model: Any, data: Dataset, fit_params: Params) -> None:
    """Raise a `ValueError` if `model` cannot be trained with per-sample costs."""
    final_step = get_final_step(model)
    if needs_adapter(model) or isinstance(final_step, FairlearnClassifier):
        raise ValueError(
            "fairlearn's mitigators set costs of their own. Remove them from the "
            "search space, or set mitigate=False."
        )
    if (
        isinstance(final_step, DecisionRuleClassifier)
        and make_rule(final_step.threshold).is_set_by_fit
    ):
        raise ValueError(
            "Costs would move the operating point of a DecisionRuleClassifier. "
            "Search the model inside it, and give its threshold to the search."
        )
    if any(map(is_sampler, split_shared_steps(model).preprocessing)):
        samples = data.as_subset()
        steps = split_shared_steps(
            model, samples.index_params(fit_params)
        ).steps_with_params
        # This raises if a sampler's output cannot be traced to its input samples.
        fit_steps(steps[:-1], samples).subset_params({"group costs": samples.target})
