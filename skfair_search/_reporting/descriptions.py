"""Plain-language descriptions of a search's metrics, constraints and selection."""

import re
from typing import Any

from skfair_search._estimators.pipelines import get_final_step
from skfair_search._metrics.fairness.definitions import FAIRNESS_NAMES
from skfair_search._reporting.formatting import (
    describe_value,
    format_number,
    is_number,
    join_words,
)
from skfair_search._reporting.search_view import SearchView
from skfair_search._reporting.training_facts import count_out_of_fold_samples
from skfair_search._thresholds.decision_rule_classifier import DecisionRuleClassifier

_METRIC_DESCRIPTIONS = {
    "accuracy": "The fraction of decisions that are right.",
    "balanced_accuracy": (
        "The fraction of right decisions within each true class, averaged over the "
        "classes."
    ),
    "precision": "Of those selected, the fraction who truly are positive.",
    "recall": "Of those who truly are positive, the fraction selected.",
    "tpr": "Of those who truly are positive, the fraction selected.",
    "fpr": "Of those who truly are negative, the fraction selected.",
    "selection_rate": "The fraction of all samples that are selected.",
    "f1": "A balance of precision and recall: their harmonic mean.",
    "roc_auc": (
        "The probability that a positive case outscores a negative; 0.5 is random."
    ),
    "average_precision": "Precision, averaged over all levels of recall.",
    "r2": "The fraction of the target's variance that the model explains.",
    "neg_log_loss": "The log loss of the predicted probabilities, negated.",
    "neg_brier_score": (
        "The mean squared error of the predicted probabilities, negated."
    ),
    "neg_mean_absolute_error": "The average size of an error, negated.",
    "neg_mean_squared_error": "The average squared error, negated.",
    "neg_root_mean_squared_error": "The root of the average squared error, negated.",
    "main_effect_complexity": "How intricate the effect of each input is.",
    "interaction_strength": "How much the effect of one input depends on the others.",
    "features_used": "How many of the inputs the model relies on.",
    "perturbation_sensitivity": (
        "How much small random changes of the inputs affect the model."
    ),
    "adversarial_sensitivity": (
        "How much small deliberate changes of the inputs affect the model."
    ),
    "shift_sensitivity": "How much a change in the population affects the model.",
    "predict_time": "The time that predicting takes.",
    "model_size": "The size of the saved model.",
}
_QUANTITY_DESCRIPTIONS = {
    "demographic_parity": "the selection rate",
    "selection_rate": "the selection rate",
    "equal_opportunity": "the true positive rate",
    "equalized_odds": "the true or the false positive rate, whichever is more uneven",
    "accuracy_score": "accuracy",
    "precision_score": "precision",
    "f1_score": "the F1 score",
    "roc_auc_score": "how well scores rank cases (ROC AUC)",
    "standardized_mean": "the mean score, in standard deviations",
    "calibration": "how far predicted probabilities are from observed frequencies",
}
_OPERATING_POINTS = {
    "fpr": "the false positive rate is at most",
    "tpr": "the true positive rate is at least",
    "selection_rate": "the selection rate is at most",
}
_NO_DECISION_RULE = "The model's own predictions are used as they are."
_STRATEGIES = {
    "FairGridSearchCV": "grid search",
    "FairRandomSearchCV": "random or grid search",
    "FairHalvingSearchCV": (
        "successive halving (Fairband), which tries many candidates on few samples and "
        "gives the best of them more"
    ),
    "FairTPESearchCV": (
        "a tree-structured Parzen estimator, which proposes candidates like those "
        "that did well"
    ),
    "ParEgoSearchCV": "ParEGO, which proposes candidates along the whole trade-off",
}


def describe_metric(view: SearchView, name: str) -> str:
    """Return a definition of a reported metric."""
    base_name, _, qualifier = name.partition("[")
    if qualifier and base_name in view.greater_is_better:
        qualifier = qualifier.removesuffix("]")
        attribute, _, estimator = qualifier.rpartition(", ")
        if attribute and f"{base_name}[{attribute}]" in view.greater_is_better:
            return f"The {estimator} estimate for {attribute}. The worse of two counts."
        return f"{base_name} for {qualifier} alone."
    if name in FAIRNESS_NAMES:
        return _describe_disparity(view.search, name)
    if name == view.results.criteria.at_base_rate:
        return (
            "The fairness metric, were every model to select as many samples as are "
            "truly positive. A gain in fairness counts only as far as it shows here."
        )
    scoring = view.search.scoring
    key = scoring.get(name, name) if isinstance(scoring, dict) else view.get_label(name)
    default = "Chosen by the author of the search, who can give its definition."
    return _METRIC_DESCRIPTIONS.get(key, default) if isinstance(key, str) else default


def _describe_disparity(search: Any, name: str) -> str:
    """Return a definition of the built-in fairness metric `name`."""
    base_name, _, form = name.rpartition("_")
    default = f"the {base_name.replace('_', ' ')}"
    quantity = _QUANTITY_DESCRIPTIONS.get(base_name, default)
    if base_name == "adverse_impact":
        quantity = f"the rate of the favorable decision, “{search.favorable_label}”"
    formula = (
        "The lowest group's value divided by the highest; 1 is parity."
        if form == "ratio"
        else "The highest group's value minus the lowest; 0 is parity."
    )
    if base_name == "prediction_distribution":
        formula = "The largest Kolmogorov-Smirnov distance of two groups; 0 is parity."
    if search.compare is not None:
        formula += (
            " Each attribute is compared by itself, and the worst counts. Where one "
            "has a reference group, each other group is compared with that one."
        )
    return f"Compares the groups on {quantity}. {formula}"


def describe_metric_role(view: SearchView, name: str) -> str:
    """Return whether a metric is an objective, constrained, or only reported."""
    roles = []
    if name == view.objectives[0]:
        roles.append("performance objective")
    elif name in view.objectives:
        is_fairness = name == view.search.fairness_metric_
        roles.append("fairness objective" if is_fairness else "additional objective")
    if name in view.search.constraints_:
        roles.append(f"must be {_describe_bounds(view, name)}")
    return "; ".join(roles) or "reported only"


def _describe_bounds(view: SearchView, name: str) -> str:
    """Return a metric's constraint as "at least 0.2 and at most 0.3"."""
    return " and ".join(
        f"at {'least' if bound.sign > 0 else 'most'} {format_number(bound.value)}"
        for bound in view.get_constraints(name)
    )


def describe_constraints(view: SearchView) -> str:
    """Return all constraints as "recall is at least 0.5 and ..."; "" if none."""
    clauses = [
        f"{view.get_label(name)} is {_describe_bounds(view, name)}"
        for name in view.search.constraints_
    ]
    return join_words(clauses)


def describe_pruning(view: SearchView) -> str:
    """Return a sentence with the number of pruned candidates."""
    candidates = view.cv_results["candidate"]
    n_pruned = len(set(candidates[view.is_pruned]))
    n_candidates = len(set(candidates[~view.is_baseline]))
    return (
        f"The search pruned {n_pruned:,} of its {n_candidates:,} candidates, which "
        "trailed on the first folds that they ran."
    )


def describe_strategy(search: Any) -> str:
    """Return the search algorithm of the nearest built-in base class."""
    class_names = (base.__name__ for base in type(search).__mro__)
    strategies = (_STRATEGIES[name] for name in class_names if name in _STRATEGIES)
    return next(strategies, type(search).__name__)


def describe_selection_rule(view: SearchView) -> str:
    """Describe how the search selects one model from its results."""
    search = view.search
    scorer = view.get_label(view.objectives[0])
    if callable(search.refit):
        function = describe_value(search.refit)
        return f"A function by the search's author, {function}, chooses the model."
    constraints = describe_constraints(view)
    if search.max_loss is not None:
        rule = _describe_max_loss_rule(view)
        return f"{rule} It must be one whose {constraints}." if constraints else rule
    if constraints:
        objective = scorer
        if search.alpha not in (None, 1):
            objective = f"weighted sum of {scorer} ({search.alpha_:.0%}) and fairness"
        if search.confidence is None:
            return (
                f"The model with the best {objective} is chosen among those whose "
                f"{constraints}, going by the cross-validated estimates."
            )
        return (
            f"The model must be one whose {constraints}. Models are tested on samples "
            "set aside before the search, from the safest to the one with the best "
            f"{objective}, and the last to pass before one fails is chosen."
        )
    if search.alpha_ == 1:
        return f"The model with the best {scorer} is chosen. Fairness plays no part."
    rule = (
        f"The model with the best weighted sum is chosen: {search.alpha_:.0%} for "
        f"performance ({scorer}) and {1 - search.alpha_:.0%} for fairness "
        f"({search.fairness_metric_}), each on a scale from 0 to 1."
    )
    if search.alpha in (None, "auto") and search.alpha_ != 0.5:
        rule += " The weights come from the results, and favor the weaker objective."
    if "is_fairer" in view.cv_results:
        rule += " The best-scoring model stays unless another is fairer beyond noise."
    return rule


def _describe_max_loss_rule(view: SearchView) -> str:
    """Describe the selection of the fairest model within `max_loss`."""
    search = view.search
    scorer = view.get_label(view.objectives[0])
    rule = (
        f"The fairest model on {search.fairness_metric_} is chosen among those whose "
        f"{scorer} is within {format_number(search.max_loss)} of "
    )
    if view.baseline_index is None:
        return f"{rule}the best."
    rule += (
        "that of the baseline, the model in use. The baseline stays unless an "
        "alternative is fairer, and leaves no group worse off beyond noise."
    )
    if search.confidence is not None:
        rule += (
            " Alternatives are tested against the baseline on samples set aside before "
            "the search, from the safest to the fairest, until one fails."
        )
    return rule


def describe_decision_rule(view: SearchView, index: int) -> str:
    """Describe how a result turns scores into predicted labels."""
    threshold = view.search.threshold_
    if not view.has_decision_rule(index):
        return _NO_DECISION_RULE
    n_out_of_fold = count_out_of_fold_samples(view, index)
    source = "on samples that the model did not train on"
    if n_out_of_fold:
        source = (
            f"as estimated from {n_out_of_fold:,} out-of-fold predictions and "
            "corrected for the shift in the final model's scores"
        )
    if isinstance(threshold, dict) and threshold.keys() <= _OPERATING_POINTS.keys():
        ((rate, value),) = threshold.items()
        return (
            f"One threshold for all groups, set so that {_OPERATING_POINTS[rate]} "
            f"{format_number(100 * value)}% {source}."
        )
    if isinstance(threshold, str):
        description = (
            "The rule that turns scores into decisions was searched too. It is the "
            "same for all groups."
        )
        has_class_weights = isinstance(view.cv_results["threshold"][index], tuple)
        if n_out_of_fold and not has_class_weights:
            description += (
                f" The threshold keeps the selection rate of validation, {source}."
            )
        return description
    description = (
        f"A fixed threshold of {describe_value(threshold)}, the same for all groups."
    )
    deployed_threshold = view.search.best_threshold_
    is_calibrated = index == view.selected_index and view.get_group_costs(index)
    if is_calibrated and is_number(threshold) and deployed_threshold != threshold:
        description += (
            f" On the calibrated probabilities, {format_number(deployed_threshold)} "
            "gives the same decisions."
        )
    return description


def describe_model_decision_rule(model: Any) -> str:
    """Describe how a fitted model turns scores into predicted labels."""
    final_step = get_final_step(model)
    rule = getattr(final_step, "best_estimator_", final_step)
    if not isinstance(rule, DecisionRuleClassifier):
        return _NO_DECISION_RULE
    noun = "A threshold" if is_number(rule.threshold_) else "Class weights"
    description = (
        f"{noun} of {describe_value(rule.threshold_)}, the same for all groups"
    )
    if isinstance(rule.threshold, dict):
        description += f", for the operating point {describe_value(rule.threshold)}"
    return f"{description}."


def get_exception_name(traceback: str) -> str:
    """Return the first exception's type name, which exposes no data or paths."""
    match = re.search(r"^(?!Traceback)(?:[\w<>]+\.)*(\w+)(?::|$)", traceback, re.M)
    return match[1] if match else "Error"
