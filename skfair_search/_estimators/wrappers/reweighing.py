"""Kamiran and Calders' reweighing, with a strength that can be searched."""

from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from skfair_search._data.columns import check_aligned, check_no_missing, check_weights
from skfair_search._data.sensitive.sensitive_features import UNKNOWN, encode_groups
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.pipelines import flatten_pipeline, is_pipeline
from skfair_search._estimators.training.fit_steps import fit_inner
from skfair_search._estimators.training.training_state import drop_training_weights
from skfair_search._estimators.wrappers.classifier_wrapper import ClassifierWrapper
from skfair_search._utils.sklearn_compat import HasMethods, Interval, _fit_context


class ReweighingClassifier(ClassifierWrapper):
    """Train a classifier on samples weighted to decorrelate label and group.

    Each sample gets the weight ``(P(group) * P(label) / P(group, label)) ** strength``,
    times its ``sample_weight``. Groups are not needed to predict.

    Parameters
    ----------
    estimator : classifier
        Any classifier that takes ``sample_weight``. In a Pipeline, the last step gets
        the weights.
    strength : float, default=1.0
        0 changes nothing, 1 makes group and label independent, and more over-corrects.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.

    Notes
    -----
    No sample's factor exceeds the number of samples in its (group, label) stratum, so
    a stratum of three samples cannot dominate the fit. The weights are scaled to keep
    their total, so that regularization means the same at every strength. Samples of
    unknown group have the factor 1, and so do all samples if no groups are given.

    The weights would reveal each training sample's group, so the fitted model does not
    keep them. A forest or bagging model that draws its samples by weight therefore has
    no ``estimators_samples_``.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skfair_search import ReweighingClassifier
    >>> X, y, sex = [[0], [1], [2], [3], [4], [5]], [0, 0, 0, 1, 1, 1], list("ffmfmm")
    >>> model = ReweighingClassifier(LogisticRegression(), strength=2)
    >>> model.fit(X, y, sensitive_features=sex).predict([[0], [5]])
    array([0, 1])
    """

    __metadata_request__fit = {"sensitive_features": True, "sample_weight": True}
    _parameter_constraints: dict = {
        "estimator": [HasMethods(["fit", "predict"])],
        "strength": [Interval(Real, 0, None, closed="left")],
    }

    def __init__(self, estimator: Any, strength: float = 1.0) -> None:
        self.estimator = estimator
        self.strength = strength

    @_fit_context(prefer_skip_nested_validation=False)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sensitive_features: Any = None,
        **params: Any,
    ) -> Self:
        """Fit a clone of ``estimator`` on the weighted samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplied by the reweighing factors.
        sensitive_features : array-like, default=None
            Each sample's group: one column, or several for their intersections.
        **params : dict
            Passed to the estimator's ``fit``.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        if y is None:
            raise ValueError(
                "Reweighing requires y to be passed, but the target y is None."
            )
        if sample_weight is None:
            prefix = flatten_pipeline(self.estimator, should_flatten=is_pipeline).prefix
            sample_weight = params.pop(f"{prefix}sample_weight", None)
        weights = check_weights(sample_weight, X)
        uses_groups = sensitive_features is not None and self.strength > 0
        if uses_groups:
            check_aligned(y, X, "y")
            check_no_missing(y, "y")
            check_classification_targets(y)
            groups = encode_groups(sensitive_features, X).codes
            labels = pd.factorize(column_or_1d(y))[0]
            weights = compute_reweighing_weights(groups, labels, self.strength, weights)
        if weights is not None:
            params["sample_weight"] = weights
        # The estimator must receive the weights even if it has not requested them.
        with config_context(enable_metadata_routing=False):
            self.estimator_ = fit_inner(
                clone(self.estimator), X, y, sensitive_features, params
            )
        if uses_groups:
            drop_training_weights(self.estimator_)
        return self


def compute_reweighing_weights(
    groups: np.ndarray,
    labels: np.ndarray,
    strength: float,
    sample_weight: np.ndarray | None,
) -> np.ndarray:
    """Return the sample weights of `ReweighingClassifier`, from integer codes."""
    all_weights = (
        np.ones(len(labels)) if sample_weight is None else sample_weight.copy()
    )
    mask = (groups != UNKNOWN) & (all_weights > 0)
    if not mask.any():
        return all_weights
    groups, labels, weights = groups[mask], labels[mask], all_weights[mask]
    strata = groups * (labels.max() + 1) + labels
    stratum_totals = np.bincount(strata, weights)[strata]
    group_totals = np.bincount(groups, weights)[groups]
    label_totals = np.bincount(labels, weights)[labels]
    ratios = group_totals * label_totals / (weights.sum() * stratum_totals)
    # Integer weights count as repeated samples.
    is_fractional = np.any(weights % 1)
    stratum_sizes = np.bincount(strata)[strata] if is_fractional else stratum_totals
    factors = np.minimum(ratios**strength, stratum_sizes)
    all_weights[mask] = weights * factors / np.average(factors, weights=weights)
    return all_weights
