"""Fitting fairlearn's three mitigators on 0/1 labels, and their probabilities."""

from copy import deepcopy
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import validate_data

from skfair_search._data.sensitive.sensitive_features import (
    UNKNOWN,
    Groups,
    check_groups,
)
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.training.fit_steps import fit_inner, is_instance
from skfair_search._estimators.training.training_state import drop_training_weights
from skfair_search._utils.messages import format_values
from skfair_search._utils.sklearn_compat import _safe_indexing

_MOMENT_DATA_ATTRIBUTES = ("X", "_y", "tags", "U", "utilities", "utility_diff")


def is_exponentiated_gradient(estimator: Any) -> bool:
    return is_instance(estimator, "fairlearn.reductions", "ExponentiatedGradient")


def is_fairlearn_grid_search(estimator: Any) -> bool:
    return is_instance(estimator, "fairlearn.reductions", "GridSearch")


def is_threshold_optimizer(estimator: Any) -> bool:
    return is_instance(estimator, "fairlearn.postprocessing", "ThresholdOptimizer")


class MitigatorTrainer(BaseEstimator):
    """A final Pipeline step that validates the input and fits `mitigator` in place."""

    __metadata_request__fit = {"sensitive_features": True}

    def __init__(self, mitigator: Any) -> None:
        self.mitigator = mitigator

    def fit(self, X: Any, y: Any, sensitive_features: Any, **params: Any) -> Self:
        """Fit `mitigator` in place, then drop the training data that it stores."""
        X = as_dense(X)
        mitigator = self.mitigator
        groups = check_groups(sensitive_features, X)
        validate_data(mitigator, X, skip_check_array=True)
        settings = mitigator.get_params(deep=False)
        fit = _fit_thresholder if is_threshold_optimizer(mitigator) else _fit_reduction
        fit(mitigator, X, np.asarray(y), groups, params)
        # Fitting overwrites parameters, and stores the samples in the moments.
        mitigator.set_params(**settings)
        vars(mitigator).pop("constraints_", None)
        drop_training_weights(mitigator)
        sizes = groups.count_samples().tolist()
        self.group_sizes_ = dict(zip(groups.names, sizes, strict=True))
        return self


def _fit_reduction(
    reduction: Any, X: Any, y: np.ndarray, groups: Groups, params: dict[str, Any]
) -> None:
    """Fit ExponentiatedGradient or GridSearch; unknown groups are unconstrained."""
    from skfair_search._estimators.fairlearn.known_groups_moment import (
        KnownGroupsMoment,
    )

    reduction.constraints = _copy_without_data(reduction.constraints)
    if getattr(reduction, "objective", None) is not None:
        reduction.objective = _copy_without_data(reduction.objective)
    known_indices = np.flatnonzero(groups.codes != UNKNOWN)
    if len(known_indices) < len(y):
        reduction.constraints = KnownGroupsMoment(reduction.constraints, known_indices)
    reduction.fit(X, y, sensitive_features=groups.codes, **params)


def _copy_without_data(moment: Any) -> Any:
    """Copy a moment without its data: fairlearn loads each one only once."""
    moment_copy = deepcopy(moment)
    for name in _MOMENT_DATA_ATTRIBUTES:
        vars(moment_copy).pop(name, None)
    moment_copy.data_loaded = False
    return moment_copy


def _fit_thresholder(
    thresholder: Any, X: Any, y: np.ndarray, groups: Groups, params: dict[str, Any]
) -> None:
    """Fit a ThresholdOptimizer, and its estimator unless that is already fitted."""
    n_positive = groups.count_samples(y)
    has_one_class = (n_positive == 0) | (n_positive == groups.count_samples())
    if has_one_class.any():
        names = [groups.names[code] for code in np.flatnonzero(has_one_class)]
        raise ValueError(
            "ThresholdOptimizer needs both classes in every group, but there is only "
            f"one in {format_values(names)}. Merge small "
            "groups, or mark their samples' group as missing."
        )
    # The estimator trains on all samples, the thresholds on those of known group.
    if not (thresholder.prefit or isinstance(thresholder.estimator, FrozenEstimator)):
        thresholder.estimator = fit_inner(
            clone(thresholder.estimator), X, y, decode_group_names(groups), params
        )
    thresholder.prefit = True
    known_indices = np.flatnonzero(groups.codes != UNKNOWN)
    thresholder.fit(
        _safe_indexing(X, known_indices),
        y[known_indices],
        sensitive_features=groups.codes[known_indices],
    )


def predict_mixture_probability(mixture: Any, X: Any) -> np.ndarray:
    """Return the weight of ExponentiatedGradient's predictors that vote for 1."""
    votes = (
        weight * np.asarray(mixture.predictors_[index].predict(X), dtype=float)
        for index, weight in mixture.weights_.items()
        if weight > 0
    )
    return np.clip(sum(votes), 0, 1)


def predict_grid_probability(grid: Any, X: Any) -> np.ndarray:
    """Return the probability of 1 under the predictor that GridSearch chose."""
    predictor = grid.predictors_[grid.best_idx_]
    # A constant predictor has a single column.
    return predictor.predict_proba(X) @ np.asarray(predictor.classes_, dtype=float)


def predict_thresholder_probability(
    thresholder: Any, X: Any, codes: np.ndarray, group_sizes: list[int]
) -> np.ndarray:
    """Return ThresholdOptimizer's probability of predicting 1, given group `codes`.

    Samples of unknown group get the mean over groups, weighted by `group_sizes`.
    """
    scores = _predict_scores(thresholder.estimator_, X, thresholder.predict_method)
    probability = np.zeros(len(codes))
    is_unknown = codes == UNKNOWN
    for code, rule in thresholder.interpolated_thresholder_.interpolation_dict.items():
        group_fraction = group_sizes[code] / sum(group_sizes)
        probability[codes == code] = _compute_rule_probability(
            rule, scores[codes == code]
        )
        probability[is_unknown] += group_fraction * _compute_rule_probability(
            rule, scores[is_unknown]
        )
    return probability


def _compute_rule_probability(rule: Any, scores: np.ndarray) -> np.ndarray:
    """Return the probability that one group's randomized `rule` predicts 1."""
    probability = rule.p0 * rule.operation0(scores) + rule.p1 * rule.operation1(scores)
    p_ignore = rule.get("p_ignore", 0)
    return probability + p_ignore * (rule.get("prediction_constant", 0) - probability)


def _predict_scores(model: Any, X: Any, method: str) -> np.ndarray:
    """Return the scores of shape (n_samples,) that ThresholdOptimizer thresholds."""
    if method == "auto":
        preferred = ("predict_proba", "decision_function", "predict")
        method = next(name for name in preferred if hasattr(model, name))
    scores = np.asarray(getattr(model, method)(X), dtype=float)
    return scores[:, 1] if method == "predict_proba" else scores


def as_dense(X: Any) -> Any:
    """Convert sparse matrices and lists, which fairlearn rejects, to arrays."""
    if sparse.issparse(X):
        return X.toarray()
    return X if hasattr(X, "shape") else np.asarray(X)


def decode_group_names(groups: Groups) -> np.ndarray:
    """Return each sample's group name, or None where the group is unknown."""
    return np.array([*groups.names, None], dtype=object)[groups.codes]
