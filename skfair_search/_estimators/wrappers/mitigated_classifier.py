"""A classifier that trains with group costs, or without some of its features."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from skfair_search._data.dataset import Subset
from skfair_search._data.sensitive.attribute import Attribute
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.cross_fitting import CrossFit, cross_fit_mitigation
from skfair_search._estimators.training.cost_training import Cost, GroupCosts
from skfair_search._estimators.training.exclusion_training import FeatureExclusion
from skfair_search._estimators.training.fit_steps import fit_estimator
from skfair_search._estimators.training.mitigation import Mitigation
from skfair_search._estimators.wrappers.classifier_wrapper import (
    ClassifierWrapper,
    make_delegation_check,
)
from skfair_search._stats.calibration import (
    Calibration,
    apply_calibration,
    compute_calibration_residuals,
    fit_calibration,
)
from skfair_search._utils.sklearn_compat import (
    HasMethods,
    Interval,
    _fit_context,
)


class MitigatedClassifier(ClassifierWrapper):
    """Train a classifier with a cost for each group and label, or excluded features.

    A search with ``mitigate=True`` deploys this class for a result that has group
    costs. The groups are needed to train, and not to predict. With
    ``mitigate="features"`` it holds excluded features instead, and needs no groups.

    Costs distort the estimator's probabilities, so ``predict_proba`` calibrates them on
    out-of-fold predictions. That changes no decision: ``predict`` is the estimator's
    own, and need not give the class with the highest calibrated probability.

    Parameters
    ----------
    estimator : classifier
        In a Pipeline, the last step gets the costs.
    group_costs : dict, default=None
        ``{group: {label: cost}}``, as in a search's ``best_group_costs_``. A cost
        multiplies the sample weight, and a negative one flips a binary label. A cost
        ``{training_label: weight}`` trains on a weighted copy of the sample for each
        of those labels. None trains ``estimator`` unchanged.
    excluded_features : list of str or int, default=None
        The names or indices of the columns of ``X`` that cannot affect a prediction, as
        in a search's ``best_excluded_features_``. Not with ``group_costs``.
    compare : list, default=None
        The attributes that define the groups, as for a search.
    pos_label : int, float, bool or str, default=None
        The positive class for :func:`audit` and :func:`certify`. It does not affect
        the fit.
    cv : int or cross-validation splitter, default=None
        The folds for calibration; five by default. Of time-ordered splits, only the
        last is used.
    random_state : int, default=0
        Seeds an unseeded ``cv``, the early-stopping split, and the resampling for an
        estimator that takes no weights. It does not seed ``estimator``.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone of ``estimator``. Its probabilities are not calibrated. With
        ``excluded_features``, a Pipeline of a :class:`FeatureMask` and that clone.
    calibration_ : tuple or None
        The slope and the intercept of each class, which are applied to the logarithms
        of the probabilities before a softmax. None without costs or probabilities.
    calibration_errors_ : dict
        Each group's expected calibration error out of fold, after calibration. For more
        than two classes, it is that of the worst class.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skfair_search import MitigatedClassifier
    >>> rng = np.random.default_rng(0)
    >>> X, sex = rng.normal(size=(1000, 2)), rng.choice(["f", "m"], 1000)
    >>> y = (X[:, 0] + rng.normal(size=1000) > 1).astype(int)
    >>> model = MitigatedClassifier(LogisticRegression(), group_costs={"f": {1: 4.0}})
    >>> risk = model.fit(X, y, sensitive_features=sex).predict_proba(X)[:, 1]
    >>> bool(abs(risk.mean() - y.mean()) < 0.01)
    True
    """

    __metadata_request__fit = {
        "sample_weight": True,
        "sensitive_features": True,
        "groups": True,
    }

    _parameter_constraints: dict = {
        "estimator": [HasMethods(["fit", "predict"])],
        "group_costs": [dict, None],
        "excluded_features": [list, None],
        "compare": [list, tuple, str, Attribute, None],
        "pos_label": [Real, str, "boolean", None],
        "cv": ["cv_object"],
        "random_state": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        group_costs: dict[Any, dict[Any, Cost]] | None = None,
        excluded_features: list[Any] | None = None,
        compare: Any = None,
        pos_label: Any = None,
        cv: Any = None,
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.group_costs = group_costs
        self.excluded_features = excluded_features
        self.compare = compare
        self.pos_label = pos_label
        self.cv = cv
        self.random_state = random_state

    @_fit_context(prefer_skip_nested_validation=False)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sensitive_features: Any = None,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Fit a clone of ``estimator`` on all samples, and calibrate it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights, for the fit and for the calibration.
        sensitive_features : array-like, default=None
            Each sample's group. Required with ``group_costs``.
        groups : array-like of shape (n_samples,), default=None
            Passed to ``cv``.
        **params : dict
            Passed to the estimator's ``fit``.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        if y is None:
            raise ValueError(
                "MitigatedClassifier requires y to be passed, but the target y is None."
            )
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        if self.group_costs or self.excluded_features:
            self._cross_fit(X, y, sensitive_features, groups, params, self.cv)
            return self
        self.estimator_ = fit_estimator(
            clone(self.estimator), X, y, sensitive_features, **params
        )
        self.calibration_: Calibration | None = None
        self.calibration_errors_: dict[Any, float] = {}
        return self

    @available_if(make_delegation_check("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the calibrated class probabilities."""
        check_is_fitted(self)
        probabilities = self.estimator_.predict_proba(X)
        if self.calibration_ is None:
            return probabilities
        return apply_calibration(probabilities, *self.calibration_)

    @available_if(make_delegation_check("predict_proba"))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of the calibrated class probabilities."""
        return np.log(self.predict_proba(X))

    def _cross_fit(
        self,
        X: Any,
        y: Any,
        sensitive_features: Any,
        groups: Any,
        params: dict[str, Any],
        cv: Any,
    ) -> CrossFit:
        """Fit with the mitigation; return the fold models for a threshold to reuse."""
        check_classification_targets(y)
        cross_fit = cross_fit_mitigation(
            self, self._make_mitigation(), X, y, sensitive_features, groups, params, cv
        )
        self._set_fitted(cross_fit)
        return cross_fit

    def _make_mitigation(self) -> Mitigation:
        if not self.excluded_features:
            return GroupCosts(self.group_costs or {})
        if self.group_costs:
            raise ValueError("Set group_costs or excluded_features, not both.")
        return FeatureExclusion(self.excluded_features)

    def _set_fitted(self, cross_fit: CrossFit) -> None:
        """Store the final model of `cross_fit`, and calibrate it out of fold."""
        self.estimator_ = cross_fit.final_model
        self.calibration_, self.calibration_errors_ = None, {}
        if not (self.group_costs and hasattr(self.estimator_, "predict_proba")):
            return
        validation = Subset(cross_fit.data, cross_fit.validation_indices)
        probabilities = cross_fit.validation_scores
        self.calibration_ = fit_model_calibration(
            self.estimator_, validation, probabilities
        )
        if len(self.classes_) == probabilities.shape[1]:
            calibrated = apply_calibration(probabilities, *self.calibration_)
            self.calibration_errors_ = _compute_group_errors(validation, calibrated)


def fit_model_calibration(
    model: Any, validation: Subset, probabilities: np.ndarray
) -> Calibration:
    """Return the calibration of `model`, given a column for every class of y."""
    slopes, intercepts = fit_calibration(
        probabilities, validation.target, validation.weights_or_ones
    )
    # A small training subset can lack a class, for which `model` has no column.
    classes = np.asarray(validation.data.target.classes)
    is_trained = np.isin(classes, model.classes_)
    return slopes[is_trained], intercepts[is_trained]


def _compute_group_errors(
    validation: Subset, probabilities: np.ndarray
) -> dict[Any, float]:
    """Return the expected calibration error of each group's worst class."""
    errors = {}
    for attribute in validation.data.sensitive.distinct_attributes:
        groups = attribute.take(validation.indices)
        members = groups.list_members(validation.weights_or_ones)
        for name, (indices, weights) in zip(groups.names, members, strict=False):
            if not weights.sum() > 0:
                continue
            class_errors = []
            for code, column in enumerate(probabilities[indices].T):
                y_true = validation.target[indices] == code
                residuals = compute_calibration_residuals(y_true, column, weights)
                class_errors.append(np.abs(residuals).sum() / weights.sum())
            errors[groups.get_label(name)] = float(max(class_errors))
    return errors
