"""A fitted model or search, with the metadata needed to audit or certify it."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.utils.validation import check_is_fitted

from skfair_search._data.dataset import Dataset, check_dataset
from skfair_search._data.target import Target, encode_target
from skfair_search._estimators.candidates import get_estimator_type
from skfair_search._estimators.fairlearn.fairlearn_classifier import (
    predicts_with_groups,
)
from skfair_search._estimators.pipelines import get_final_step
from skfair_search._estimators.wrappers.classifier_wrapper import ClassifierWrapper
from skfair_search._estimators.wrappers.mitigated_classifier import MitigatedClassifier
from skfair_search._utils.sklearn_compat import BaseSearchCV


@dataclass(frozen=True)
class DeployedModel:
    """A fitted model, with its estimator type, classes and fairness settings."""

    model: Any
    estimator_type: str
    classes: Any
    pos_label: Any
    compare: Any = None
    favorable_label: Any = None

    def make_dataset(
        self,
        X: Any,
        y: Any,
        sensitive_features: Any,
        sample_weight: Any,
        **settings: Any,
    ) -> Dataset:
        """Validate evaluation data for the model; `settings` go to `check_dataset`."""
        return check_dataset(
            X,
            y,
            sensitive_features,
            sample_weight,
            estimator_type=self.estimator_type,
            pos_label=self.pos_label,
            known_classes=self.classes,
            compare=self.compare,
            favorable_label=self.favorable_label,
            **settings,
        )

    def make_dataset_with_optional_y(
        self,
        X: Any,
        y: Any,
        sensitive_features: Any,
        sample_weight: Any,
        **settings: Any,
    ) -> Dataset:
        """Like `make_dataset`, with the predictions as a placeholder if `y` is None.

        The result then `lacks_labels`: a metric that `needs_labels` is invalid on it.
        """
        if y is not None or not self._is_supervised:
            return self.make_dataset(
                X, y, sensitive_features, sample_weight, **settings
            )
        params = {}
        if predicts_with_groups(self.model):
            params["sensitive_features"] = sensitive_features
        # A model may modify its input.
        y_pred = np.asarray(self.model.predict(deepcopy(X), **params))
        data = self.make_dataset(
            X, y_pred, sensitive_features, sample_weight, **settings
        )
        return replace(data, y=None)

    @property
    def _is_supervised(self) -> bool:
        """Whether the model predicts a target, unlike a clusterer or transformer."""
        has_tags = hasattr(self.model, "__sklearn_tags__")
        tag = get_estimator_type(self.model) if has_tags else None
        return hasattr(self.model, "predict") and tag in (
            None,
            "classifier",
            "regressor",
        )

    def inherit_settings(self, baseline: Self, has_groups: bool) -> Self:
        """Return a copy whose settings that are None are those of `baseline`."""
        names = ["pos_label", "favorable_label"]
        if has_groups:
            names.append("compare")
        missing = [name for name in names if getattr(self, name) is None]
        return replace(self, **{name: getattr(baseline, name) for name in missing})


def set_positive_class(model: Any, target: Target) -> Any:
    """Record the positive class of `target` on a fitted `model`, as `pos_label_`.

    The model is not wrapped, and is unmodified if that class is the default one.
    """
    default_positive = encode_target(target.classes, "classifier", None).positive
    if target.positive is None or target.positive == default_positive:
        return model
    if isinstance(model, FrozenEstimator):
        # `clone` returns a FrozenEstimator itself, so this is the user's object.
        model = FrozenEstimator(model.estimator)
    model.pos_label_ = target.get_label(target.positive)
    return model


def get_setting(estimator: Any, name: str) -> Any:
    """Return an attribute of a search or a known wrapper, and otherwise None.

    On another estimator the name can mean something else: the `scoring` of
    `HistGradientBoostingClassifier` is its criterion for early stopping.
    """
    if isinstance(estimator, FrozenEstimator):
        return get_setting(estimator.estimator, name)
    # Its `compare` defines the groups of its costs, not the groups to evaluate.
    if isinstance(estimator, MitigatedClassifier) and name == "compare":
        return get_setting(estimator.estimator, name)
    # `to_sklearn` exports a DecisionRuleClassifier as a FixedThresholdClassifier.
    known_types = (BaseSearchCV, ClassifierWrapper, FixedThresholdClassifier)
    if isinstance(estimator, known_types):
        return getattr(estimator, name, None)
    return None


def get_fitted_threshold(model: Any) -> Any:
    """Return the `threshold_` of a model's decision rule, or None if it has none."""
    final_step = get_final_step(model)
    selected_model = get_setting(final_step, "best_estimator_")
    if selected_model is not None:
        return get_fitted_threshold(selected_model)
    return get_setting(final_step, "threshold_")


def inspect_deployed_model(
    estimator: Any, pos_label: Any, compare: Any = None, favorable_label: Any = None
) -> DeployedModel:
    """Unwrap a fitted search or model; arguments that are None take its settings."""
    if hasattr(estimator, "__sklearn_tags__"):
        check_is_fitted(estimator)
    final_step = get_final_step(estimator)
    if pos_label is None:
        # `set_positive_class` sets `pos_label_` on estimators of any type.
        default_label = getattr(
            final_step, "pos_label_", get_setting(final_step, "pos_label")
        )
        pos_label = getattr(estimator, "pos_label_", default_label)
    if compare is None:
        compare = get_setting(final_step, "compare")
    if favorable_label is None:
        favorable_label = get_setting(final_step, "favorable_label")
    is_search = isinstance(estimator, BaseSearchCV)
    model = estimator.best_estimator_ if is_search else estimator
    if hasattr(model, "__sklearn_tags__") and get_estimator_type(model) == "regressor":
        return DeployedModel(model, "regressor", None, None, compare, favorable_label)
    classes = getattr(model, "classes_", None)
    return DeployedModel(
        model, "classifier", classes, pos_label, compare, favorable_label
    )
