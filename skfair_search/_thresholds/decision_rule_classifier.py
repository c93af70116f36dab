"""A classifier that applies a decision rule to another classifier's scores."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from skfair_search._data.columns import as_columns, to_indexable_groups
from skfair_search._data.dataset import Dataset, Subset, check_dataset
from skfair_search._data.splits.duplicates import combine_codes
from skfair_search._data.target import Target
from skfair_search._estimators.boosting_rounds import get_early_stopping_adapter
from skfair_search._estimators.class_scores import (
    SCORE_METHODS,
    predict_class_scores,
    will_have_method,
)
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.cross_fitting import CrossFit, make_cross_fit_folds
from skfair_search._estimators.pipelines import flatten_pipeline
from skfair_search._estimators.training.cv_groups import needs_cv_groups
from skfair_search._estimators.training.fit_steps import fit_estimator
from skfair_search._estimators.wrappers.classifier_wrapper import ClassifierWrapper
from skfair_search._estimators.wrappers.mitigated_classifier import MitigatedClassifier
from skfair_search._stats.calibration import Calibration, calibrate_threshold
from skfair_search._thresholds.rules import (
    DecisionRule,
    FixedThreshold,
    OperatingPoint,
    make_rule,
)
from skfair_search._thresholds.transfer import transfer_threshold
from skfair_search._utils.sklearn_compat import (
    HasMethods,
    Interval,
    _fit_context,
    _num_samples,
)


class DecisionRuleClassifier(ClassifierWrapper):
    """Predict by thresholding the positive class's score, or by class weights.

    A search deploys this class for a result that has a decision rule. The score is
    ``predict_proba`` where the estimator has it, else ``decision_function``.

    Parameters
    ----------
    estimator : classifier
        The classifier that computes the scores.
    threshold : float, dict or sequence of float, default=0.5
        A float predicts positive where ``score >= threshold``. ``{"fpr": x}``,
        ``{"tpr": x}`` or ``{"selection_rate": x}`` is an operating point. A sequence
        holds a weight per class, to multiply the probabilities by before the argmax.
    pos_label : int, float, bool or str, default=None
        The positive class; by default the greater label.
    cv : int or cross-validation splitter, default=None
        The folds whose out-of-fold scores set an operating point; five by default. Of
        time-ordered splits, only the last is used. The model trains on all samples.
    nearest : bool, default=False
        Whether an operating point takes the nearest rate that tied scores allow, on
        either side. By default ``"tpr"`` is a lower bound, and the others upper bounds.
    random_state : int, default=0
        Seeds an unseeded ``cv`` and the early-stopping split; not ``estimator``.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    threshold_ : float or tuple of float
        The threshold, or the class weights, that ``predict`` applies.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skfair_search import DecisionRuleClassifier
    >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> DecisionRuleClassifier(LogisticRegression(), threshold=0.7).fit(X, y).predict(X)
    array([0, 0, 0, 1])
    """

    __metadata_request__fit = {
        "sample_weight": True,
        "sensitive_features": True,
        "groups": True,
    }
    _parameter_constraints: dict = {
        "estimator": [HasMethods("fit")],
        "threshold": [Real, dict, "array-like"],
        "pos_label": [Real, str, "boolean", None],
        "cv": ["cv_object"],
        "nearest": ["boolean"],
        "random_state": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        threshold: Any = 0.5,
        pos_label: Any = None,
        cv: Any = None,
        nearest: bool = False,
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.threshold = threshold
        self.pos_label = pos_label
        self.cv = cv
        self.nearest = nearest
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
        """Fit a clone of ``estimator``, and the threshold of an operating point.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights, for the fit and for the operating point.
        sensitive_features : array-like, default=None
            Passed to the nested estimators that train on them. If ``cv`` is None or an
            int, they also stratify the folds if groups would be unevenly distributed.
        groups : array-like of shape (n_samples,), default=None
            Passed to ``cv``, and to an ``estimator`` whose own ``cv`` needs them.
        **params : dict
            Passed to the estimator's ``fit``.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        if not will_have_method(self.estimator, *SCORE_METHODS):
            raise ValueError(
                f"estimator needs one of {SCORE_METHODS} to compute scores."
            )
        check_classification_targets(y)
        data = self._check_data(X, y, sample_weight)
        rule = self._make_rule()
        rule.check_inputs(data.target, [self.estimator])
        self._rule_classes = data.target.classes
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        estimator = clone(self.estimator)
        is_mitigated = (
            isinstance(estimator, MitigatedClassifier) and estimator.group_costs
        )

        if not isinstance(rule, OperatingPoint):
            if _needs_early_stopping_split(estimator, params):
                cross_fit = self._cross_fit(data, sensitive_features, groups, params)
                self.estimator_ = cross_fit.final_model
            else:
                if is_mitigated or needs_cv_groups(estimator):
                    params["groups"] = groups
                self.estimator_ = fit_estimator(
                    estimator, X, y, sensitive_features, **params
                )
            self.threshold_ = self.threshold
            return self

        calibration = None
        if is_mitigated:
            # One set of fold models serves the calibration and the threshold.
            cv = estimator.cv if self.cv is None else self.cv
            cross_fit = estimator._cross_fit(
                X, y, sensitive_features, groups, params, cv
            )
            self.estimator_ = estimator
            calibration = estimator.calibration_
        else:
            cross_fit = self._cross_fit(data, sensitive_features, groups, params)
            self.estimator_ = cross_fit.final_model
        fitted_rule = transfer_threshold(rule, cross_fit, data)
        self.threshold_ = calibrate_rule(
            fitted_rule, calibration, data.target
        ).threshold
        return self

    def fit_threshold(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Set the operating point again on these samples, without training.

        Use it when the rate has drifted, or after ``set_params(threshold={...})``. A
        certificate of the earlier threshold does not cover the new one.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Recent samples that the model did not train on.
        y : array-like of shape (n_samples,), default=None
            Their class labels. Not needed for a selection rate.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        self : object
            The classifier, with a new ``threshold_``.
        """
        check_is_fitted(self)
        rule = self._make_rule()
        if not isinstance(rule, OperatingPoint):
            raise ValueError(
                "fit_threshold needs an operating point, but threshold="
                f"{self.threshold!r}. First set one, as in "
                "set_params(threshold={'fpr': 0.05})."
            )
        classes = getattr(self, "_rule_classes", self.classes_)
        if rule.rate == "selection_rate":
            # This rate does not read the labels, so any will do.
            y = np.full(_num_samples(X), classes[0])
        elif y is None:
            raise ValueError(f"threshold={self.threshold!r} needs the labels y.")
        data = self._check_data(X, y, sample_weight, classes)
        rule.check_inputs(data.target, [self.estimator_])
        self.threshold_ = fit_rule(rule, self.estimator_, data.as_subset()).threshold
        return self

    def _check_data(
        self, X: Any, y: Any, sample_weight: Any, known_classes: Any = None
    ) -> Dataset:
        """Validate the inputs as a classification `Dataset` without groups."""
        return check_dataset(
            X,
            y,
            None,
            sample_weight,
            estimator_type="classifier",
            pos_label=self.pos_label,
            min_group_size=0,
            known_classes=known_classes,
        )

    def _cross_fit(
        self,
        data: Dataset,
        sensitive_features: Any,
        groups: Any,
        params: dict[str, Any],
    ) -> CrossFit:
        """Fit a clone of `estimator` on all of `data`, and prepare the fold models."""
        if needs_cv_groups(self.estimator):
            params = params | {"groups": groups}
        group_codes = _encode_intersections(sensitive_features, data.y)
        # The features only pass through to the steps that train on them.
        sensitive = replace(
            data.sensitive, values=to_indexable_groups(sensitive_features)
        )
        is_pairwise = get_tags(self.estimator).input_tags.pairwise
        data = replace(data, sensitive=sensitive, pairwise=is_pairwise)
        folds = make_cross_fit_folds(
            data, self.cv, groups, group_codes, self.random_state
        )
        return CrossFit.from_estimator(self.estimator, folds, params)

    def _make_rule(self) -> DecisionRule:
        rule = make_rule(self.threshold)
        if isinstance(rule, OperatingPoint):
            return replace(rule, is_nearest=self.nearest)
        return rule

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Models saved in formats 1 and 2 lack these parameters.
        super().__setstate__({"nearest": False, "random_state": 0, **state})

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class of each sample of `X` by applying ``threshold_``."""
        check_is_fitted(self)
        classes = getattr(self, "_rule_classes", self.classes_)
        labels = classes.tolist()
        positive = 1 if self.pos_label is None else labels.index(self.pos_label)
        scores = predict_class_scores(self, X, classes)
        return classes[make_rule(self.threshold_).predict_codes(scores, positive)]


def _needs_early_stopping_split(estimator: Any, params: dict[str, Any]) -> bool:
    """Return whether the final step stops early, and `params` has no eval_set."""
    final, final_params = flatten_pipeline(estimator, params).steps_with_params[-1]
    return get_early_stopping_adapter(final, final_params) is not None


def _encode_intersections(sensitive_features: Any, y: Any) -> list[np.ndarray]:
    """Return one array of codes for the columns' combinations; none without columns."""
    if sensitive_features is None:
        return []
    columns = [
        pd.factorize(column, use_na_sentinel=False)[0]
        for column in as_columns(sensitive_features)
    ]
    check_consistent_length(y, *columns)
    return [combine_codes(columns)]


def calibrate_rule(
    rule: DecisionRule, calibration: Calibration | None, target: Target
) -> DecisionRule:
    """Move a fixed threshold so that `calibration` changes none of its decisions."""
    if calibration is None or type(rule) is not FixedThreshold:
        return rule
    return FixedThreshold(
        calibrate_threshold(rule.value, target.scored_class, *calibration)
    )


def fit_rule(rule: DecisionRule, model: Any, validation: Subset) -> DecisionRule:
    """Fit `rule`, such as an operating point, to the validation scores of `model`."""
    classes = validation.data.target.classes
    (fitted_rule,) = rule.fit_rules(
        model, lambda: predict_class_scores(model, validation.X, classes), validation
    )
    return fitted_rule


def wrap_with_rule(
    model: Any,
    rule: DecisionRule,
    target: Target,
    *,
    requested_rule: DecisionRule | None = None,
    cv: Any = None,
    seed: int = 0,
) -> Any:
    """Wrap a fitted `model` in a `DecisionRuleClassifier` with the fitted `rule`.

    Return `model` itself if `rule` has no threshold. If `requested_rule` is an
    operating point, clones of the wrapper refit it. `cv` and `seed` define their
    folds and their early-stopping split.
    """
    if rule.threshold is None:
        return model
    wrapper = DecisionRuleClassifier(
        clone(model),
        threshold=rule.threshold,
        pos_label=target.positive_label,
        cv=cv,
        random_state=seed,
    )
    if isinstance(requested_rule, OperatingPoint):
        wrapper.threshold = requested_rule.threshold
        wrapper.nearest = requested_rule.is_nearest

    wrapper.estimator_ = model
    wrapper.threshold_ = rule.threshold
    wrapper._rule_classes = target.classes
    return wrapper
