"""The public attributes of a fitted search."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skfair_search._estimators.training.mitigation_kinds import MITIGATION_PARAMETERS
from skfair_search._metrics.performance.scoring import (
    SINGLE_SCORER_NAME,
    bind_positive_class,
    is_multimetric,
)
from skfair_search._persistence.identity import get_library_versions
from skfair_search._search.failures import describe_failures
from skfair_search._search.setup.search_setup import Setup
from skfair_search._selection.ranking import Ranking


def make_result_attributes(
    setup: Setup, ranking: Ranking, scoring: Any
) -> dict[str, Any]:
    """Return the fitted attributes that do not depend on the selected model.

    `cv_results_` and `pareto_front_` are not included.
    """
    history = setup.history
    criteria = ranking.criteria
    data = setup.problem.data
    folds = setup.problem.folds
    attributes = data.sensitive.distinct_attributes
    size_by_group = {
        groups.get_label(name): round(size)
        for groups in attributes
        for name, size in zip(groups.names, groups.count_samples(), strict=True)
    }
    smallest_group = min(size_by_group, key=size_by_group.__getitem__, default=None)
    scorers = {
        name: bind_positive_class(name, scorer, data.target)
        for name, scorer in setup.scorers.items()
    }
    return {
        "alpha_": ranking.alpha,
        "threshold_": criteria.rule.threshold,
        "fairness_metric_": criteria.fairness,
        "objectives_": list(criteria.objectives),
        "constraints_": dict(criteria.constraints),
        "greater_is_better_": {
            name: criteria.get_sign(name) > 0 for name in criteria.metrics
        },
        "groups_": [
            n for n in data.sensitive.get_labels() if n not in setup.uncompared_groups
        ],
        "excluded_groups_": [*data.sensitive.excluded, *setup.uncompared_groups],
        "failures_": describe_failures(history.evaluations),
        "n_splits_": len(folds),
        "sample_sizes_": Bunch(
            total=len(data),
            holdout=len(folds.holdout),
            smallest_group=size_by_group.get(smallest_group),
            smallest_group_label=smallest_group,
            missing_group=max(groups.n_missing for groups in attributes),
            small_groups=data.sensitive.excluded,
            refit=len(folds.refit_indices),
            out_of_fold=sum(len(test) for _, test in folds.list_cross_fit_splits()),
            train=[len(train) for train, _ in folds.splits],
            validation=[len(validation) for _, validation in folds.splits],
        ),
        "data_fingerprint_": history.identity["X"],
        "seed_": history.seed,
        "versions_": dict(get_library_versions()),
        "multimetric_": is_multimetric(scoring) or ranking.results.has_undeclared,
        "scorer_": scorers if is_multimetric(scoring) else scorers[SINGLE_SCORER_NAME],
    }


def make_selection_attributes(
    cv_results: dict[str, Any], index: int, model: Any
) -> dict[str, Any]:
    """Return the `best_*` attributes; `model` is None without a refit."""
    fairness = cv_results.get("mean_test_fairness")
    threshold = cv_results["threshold"][index]
    if not isinstance(threshold, tuple):
        threshold = None if np.isnan(threshold) else float(threshold)
    if model is not None and threshold is not None:
        threshold = model.threshold_
    attributes = {
        "best_index_": index,
        "best_params_": cv_results["params"][index],
        "best_fairness_": None if fairness is None else fairness[index],
        "best_n_resources_": int(cv_results["n_resources"][index]),
        "best_threshold_": threshold,
    }
    for name in MITIGATION_PARAMETERS:
        column = cv_results.get(name)
        attributes[f"best_{name}_"] = None if column is None else column[index]
    if model is not None:
        attributes["best_estimator_"] = model
    if hasattr(model, "feature_names_in_"):
        attributes["feature_names_in_"] = model.feature_names_in_
    return attributes
