"""Errors and warnings that are raised before the first fit."""

from typing import Any

import numpy as np

from skfair_search._certification.baseline_comparison import check_baseline_type
from skfair_search._certification.certifier import Certifier
from skfair_search._data.dataset import Dataset, Subset
from skfair_search._estimators.candidates import (
    configure_estimator,
    get_estimator_type,
    wrap_fairlearn_estimator,
)
from skfair_search._estimators.training.baseline_params import (
    warn_if_weights_are_dropped,
)
from skfair_search._estimators.training.fit_steps import trains_on_groups
from skfair_search._evaluation.problem import Problem
from skfair_search._metrics.bounds.holdout import Holdout
from skfair_search._metrics.performance.dummy_scores import Optimum
from skfair_search._metrics.registry import as_list
from skfair_search._persistence.schema import History
from skfair_search._selection.criteria import Criteria
from skfair_search._utils.messages import format_values, warn

# Including the score and the fairness metric.
MAX_OBJECTIVES = 30


def check_can_certify(refit: Any, previous: History | None) -> None:
    """Raise if `refit` is off, or a warm start has no unused holdout."""
    if not refit:
        raise ValueError(
            "A certificate is for a fitted model, so constraints need refit=True, as "
            "does beating a baseline. To trust the cross-validated estimates instead, "
            "set confidence=None."
        )
    if previous is None:
        return
    if not previous.holdout_fraction or previous.is_holdout_used:
        reason = (
            "has used its holdout, which certifies once"
            if previous.holdout_fraction
            else "has no holdout"
        )
        raise ValueError(
            f"This search {reason}, so warm_start cannot certify constraints or test "
            "a baseline. Continue with confidence=None, then call "
            "certify(search, X_new, y_new, ...) on fresh samples."
        )


def make_certifier(
    search: Any, problem: Problem, criteria: Criteria, has_baseline: bool
) -> Certifier:
    """Return the holdout test, or raise if a metric has no confidence bound."""
    folds = problem.folds
    clusters = folds.get_clusters(folds.holdout)
    holdout = Holdout(
        Subset(folds.data, folds.holdout), search.confidence, clusters, folds.seed
    )
    metric_names = list(criteria.constraints)
    if has_baseline:
        metric_names += criteria.min_gains
    for name in metric_names:
        reason = problem.metrics[name].explain_missing_bound(holdout)
        if reason:
            raise ValueError(
                f"Cannot certify {name}. {reason} To trust the cross-validated "
                "estimates instead, set confidence=None."
            )
    return Certifier(
        holdout,
        problem.metrics,
        problem.performance,
        criteria.constraints,
        folds.has_duplicates,
        min_gains=criteria.min_gains,
        scorer_name=search.scoring if isinstance(search.scoring, str) else None,
    )


def check_baseline(
    search: Any,
    example: Any,
    data: Dataset,
    criteria: Criteria,
    fit_params: dict[str, Any],
) -> None:
    """Check that `search.baseline` suits the task, the threshold and the weights.

    `example` is an unfitted estimator from the search space.
    """
    baseline = search.baseline
    check_baseline_type(get_estimator_type(baseline), get_estimator_type(example))
    if not criteria.rule.is_searched:
        criteria.rule.check_inputs(data.target, [baseline])
    model = wrap_fairlearn_estimator(configure_estimator(baseline, {}), data.target, 0)
    warn_if_weights_are_dropped(model, search.estimator, fit_params)


def check_compare(compare: Any, data: Dataset, examples: list[Any]) -> None:
    """Raise if `compare` does not suit the sensitive features or the estimators."""
    if compare is not None and not data.sensitive.is_provided:
        raise ValueError(
            "compare names sensitive columns, so pass sensitive_features=..."
        )
    is_estimated = any(groups.estimator for groups in data.sensitive.attributes)
    if is_estimated and any(map(trains_on_groups, examples)):
        raise ValueError(
            "A model in the space trains on each sample's group, which probabilities "
            "do not give. Remove it, and set mitigate=True instead."
        )


def check_has_classes(data: Dataset) -> None:
    """Raise if a fairness-aware search gets a `y` with a single class."""
    if data.sensitive.is_provided and data.target.n_classes == 1:
        raise ValueError(
            f"y holds only one class, {data.target.get_label(0)!r}, so there are no "
            "decisions to compare."
        )


def check_threshold_is_constrained(criteria: Criteria) -> None:
    """Raise if `threshold="search"` has a degenerate optimum under `criteria`."""
    if criteria.is_one_sided:
        optimum = criteria.metrics[criteria.performance].degenerate_optimum
        label = "positive" if optimum == Optimum.ALL_POSITIVE else "negative"
        raise ValueError(
            "threshold='search' is degenerate for this one-sided scorer, which is "
            f"maximized by always predicting {label}. Add constraints, such as "
            "{'recall': 0.5} or {'precision': 0.5}; or set an operating point, such as "
            "threshold={'fpr': 0.05}; or use scoring='f1'."
        )
    if criteria.has_unconstrained_threshold:
        raise ValueError(
            "threshold='search' needs a scorer that depends on the threshold. This one "
            "reads only the scores, so fairness alone would set the threshold. Set an "
            "operating point, such as threshold={'selection_rate': 0.2}; or add "
            "constraints, such as {'recall': 0.5}; or use scoring='f1'."
        )


def check_objective_count(criteria: Criteria) -> None:
    """Raise if `criteria` has more than `MAX_OBJECTIVES` objectives."""
    if len(criteria.objectives) > MAX_OBJECTIVES:
        raise ValueError(
            f"The search has {len(criteria.objectives)} objectives, with its score and "
            f"any fairness metric, and the limit is {MAX_OBJECTIVES}: with so many, "
            "nearly every model is on the front. Keep in objectives those to trade "
            "off. To have others reported, list them in scoring or fairness; to bound "
            "them, in constraints."
        )


def check_folds(problem: Problem, criteria: Criteria) -> None:
    """Raise if the folds cannot fit the threshold or compute a fairness metric."""
    validation_sets = problem.folds.get_validation_subsets()
    for fold, validation in enumerate(validation_sets):
        problem.rule.check_can_fit(validation, fold)
    required_names = {*criteria.judged_metrics, problem.fairness}
    for name, metric in problem.metrics.items():
        is_needed = metric.compares_groups and name in required_names
        if is_needed and not any(
            metric.find_comparable_groups(v).any() for v in validation_sets
        ):
            raise ValueError(
                f"No validation fold can compare two groups on {name}: each has at "
                "most one group with the samples, or the class, that it needs. Use "
                "fewer folds, a split that mixes the groups, or another metric."
            )


def find_uncompared_groups(problem: Problem) -> list[Any]:
    """Return the groups that no fold compares on the primary fairness metric.

    Warns about these groups, and about validation folds that lack a group.
    """
    if problem.fairness is None:
        return []
    sensitive = problem.data.sensitive
    validation_sets = problem.folds.get_validation_subsets()
    missing_groups = []
    for fold, validation in enumerate(validation_sets):
        if not validation.present_groups.all():
            labels = sensitive.get_labels(~validation.present_groups)
            missing_groups.append(f"fold {fold} lacks {format_values(labels)}")
    if missing_groups:
        warn(
            f"Some validation folds lack a group: {'; '.join(missing_groups[:10])}. "
            "Their fairness is measured on the other groups, if two remain. If the "
            "samples are only sorted, pass a cv that shuffles; if individuals have "
            "several samples, pass groups."
        )
    metric = problem.metrics[problem.fairness]
    compared = [metric.find_comparable_groups(subset) for subset in validation_sets]
    uncompared = sensitive.get_labels(~np.any(compared, axis=0))
    if uncompared:
        warn(
            f"These groups are not compared, as no fold has the samples, or the class, "
            f"that {problem.fairness} needs of them: {format_values(uncompared, 50)}."
        )
    return uncompared


def warn_of_missing_sensitive_features(
    search: Any, data: Dataset, examples: list[Any]
) -> None:
    """Warn if `sensitive_features` is incomplete, or is absent and seems needed."""
    data.sensitive.warn_if_incomplete()
    if data.sensitive.is_provided or search.alpha == 1 or as_list(search.objectives):
        return
    needs_groups = any(map(trains_on_groups, examples))
    warn(
        "fit got no sensitive_features, so this search is fairness-blind"
        f"{', and no model trains on groups' if needs_groups else ''}. Pass "
        "fit(X, y, sensitive_features=...), or set alpha=1 if that is meant."
    )
