"""Decision rules, which map a classifier's scores to predicted classes.

To add a rule, subclass `DecisionRule` and extend `make_rule`. Its `fit_rules` must
return instances of `FixedThreshold` or `ClassWeights`, and `make_rule(rule.threshold)`
must reconstruct it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from skfair_search._data.dataset import MAX_CLASSES, Subset
from skfair_search._data.target import Target
from skfair_search._estimators.class_scores import SCORE_METHODS, will_have_method
from skfair_search._estimators.fairlearn.fairlearn_classifier import FairlearnClassifier
from skfair_search._estimators.pipelines import get_final_step
from skfair_search._thresholds.threshold_grids import (
    SparseClassWeights,
    compute_rate_curve,
    densify_class_weights,
    find_operating_threshold,
    make_class_weight_grid,
    make_threshold_grid,
    predict_with_class_weights,
    sparsify_class_weights,
)

OPERATING_RATES = ("fpr", "tpr", "selection_rate")


@dataclass(frozen=True)
class DecisionRule:
    """Base class of decision rules. An instance stands for the model's `predict`.

    Some rules, such as an operating point, cannot predict: `fit_rules` converts them
    to rules that can.
    """

    #: Whether it is fitted on validation samples, so is specific to a fitted model.
    is_tuned: ClassVar[bool] = False
    #: Whether it expands to many rules, each with an entry in `cv_results_`.
    is_searched: ClassVar[bool] = False

    @property
    def threshold(self) -> Any:
        """The equivalent value of the `threshold` parameter."""
        return None

    @property
    def operating_point(self) -> dict[str, float]:
        """The target ``{rate_name: value}`` of an operating point, or else empty."""
        return self.threshold if self.is_set_by_fit else {}

    @property
    def is_set_by_fit(self) -> bool:
        """Whether `DecisionRuleClassifier.fit` must hold out samples to fit it."""
        return isinstance(self.threshold, dict)

    def check_inputs(self, target: Target, models: Sequence[Any]) -> None:
        """Raise ValueError if the rule does not support `target` or the `models`."""

    def check_can_fit(self, validation: Subset, fold: int) -> None:
        """Raise ValueError if `fit_rules` would fail on this validation fold."""

    def fit_rules(
        self, model: Any, get_scores: Callable[[], np.ndarray], validation: Subset
    ) -> list[DecisionRule]:
        """Return the fitted rules for `model`, which are ready to predict.

        `get_scores()` returns the validation scores, of shape (n_samples, n_classes).
        """
        return [self]

    def from_results(
        self, threshold: np.ndarray, selection_rates: tuple[float, ...]
    ) -> DecisionRule:
        """Return the rule of a result, from its threshold and its rate by fold."""
        return self

    def predict_codes(self, scores: np.ndarray, positive: int) -> np.ndarray:
        """Return class indices, from `scores` of shape (n_samples, n_classes).

        `positive` is the index of the positive class.
        """
        raise NotImplementedError

    @classmethod
    def predict_by_rule(
        cls, rules: Sequence[Any], scores: np.ndarray, positive: int
    ) -> np.ndarray:
        """Return the class indices under all `rules`, of shape (n_rules, n_samples)."""
        return np.array([rule.predict_codes(scores, positive) for rule in rules])


@dataclass(frozen=True)
class FixedThreshold(DecisionRule):
    """Predict positive where the positive class's score is at least `value`."""

    value: float

    @property
    def threshold(self) -> float:
        return self.value

    def check_inputs(self, target: Target, models: Sequence[Any]) -> None:
        _check_supports_threshold(self.threshold, target, models)
        if not np.isfinite(self.value):
            raise ValueError(f"threshold must be finite, got {self.value}.")
        has_probabilities = any(hasattr(model, "predict_proba") for model in models)
        if has_probabilities and not 0 <= self.value <= 1:
            raise ValueError(
                f"threshold={self.value!r} is compared with probabilities, so it must "
                "lie between 0 and 1."
            )

    def predict_codes(self, scores: np.ndarray, positive: int) -> np.ndarray:
        return np.where(scores[:, positive] >= self.value, positive, 1 - positive)


@dataclass(frozen=True)
class SearchedThreshold(FixedThreshold):
    """A threshold that a search selected, with its selection rate on each fold."""

    is_tuned = True
    selection_rates: tuple[float, ...]

    def fit_rules(
        self, model: Any, get_scores: Callable[[], np.ndarray], validation: Subset
    ) -> list[DecisionRule]:
        scores = get_scores()[:, validation.data.target.scored_class]
        observed_rate = np.average(scores >= self.value, weights=validation.weights)
        expected_rate = self.selection_rates[-1]
        if np.isclose(observed_rate, expected_rate):
            return [FixedThreshold(self.value)]
        # An unseeded model, or one fitted on other samples, scores on another scale.
        point = OperatingPoint("selection_rate", expected_rate)
        return point.fit_rules(model, get_scores, validation)


@dataclass(frozen=True)
class ClassWeights(DecisionRule):
    """Predict the class whose probability, times its weight, is the largest.

    `sparse_weights` holds a (class index, weight) pair for each weight other than 1.
    """

    is_tuned = True
    n_classes: int
    sparse_weights: SparseClassWeights

    @property
    def threshold(self) -> tuple[float, ...]:
        weights = densify_class_weights(self.n_classes, self.sparse_weights)
        return tuple(weights.tolist())

    def check_inputs(self, target: Target, models: Sequence[Any]) -> None:
        if self.n_classes != target.n_classes:
            raise ValueError(
                f"threshold holds {self.n_classes} class weights, but y has "
                f"{target.n_classes} classes."
            )

    def predict_codes(self, scores: np.ndarray, positive: int) -> np.ndarray:
        weights = densify_class_weights(self.n_classes, self.sparse_weights)
        return np.argmax(scores * weights, axis=1)

    @classmethod
    def predict_by_rule(
        cls, rules: Sequence[Any], scores: np.ndarray, positive: int
    ) -> np.ndarray:
        if len(rules) == 1:
            return super().predict_by_rule(rules, scores, positive)
        weight_vectors = [rule.sparse_weights for rule in rules]
        return predict_with_class_weights(scores, weight_vectors)


@dataclass(frozen=True)
class OperatingPoint(DecisionRule):
    """The threshold at which `rate`, one of `OPERATING_RATES`, is nearest `value`.

    `value` is a lower bound for "tpr", and an upper bound for the other rates. With
    `is_nearest`, the rate may be on either side of it.
    """

    is_tuned = True
    rate: str
    value: float
    is_nearest: bool = False

    @property
    def threshold(self) -> dict[str, float]:
        return {self.rate: self.value}

    def get_denominator_mask(self, subset: Subset) -> np.ndarray:
        """Return a boolean mask of the samples in the denominator of `rate`."""
        if self.rate == "selection_rate":
            return np.full(len(subset), True)
        is_positive = subset.target == subset.data.target.scored_class
        return is_positive if self.rate == "tpr" else ~is_positive

    def check_inputs(self, target: Target, models: Sequence[Any]) -> None:
        _check_supports_threshold(self.threshold, target, models)

    def check_can_fit(self, validation: Subset, fold: int) -> None:
        if not validation.weights_or_ones[self.get_denominator_mask(validation)].any():
            raise ValueError(
                f"Validation fold {fold} lacks the class that threshold="
                f"{self.threshold!r} is fitted on. Use fewer folds, or stratified ones."
            )

    def fit_rules(
        self, model: Any, get_scores: Callable[[], np.ndarray], validation: Subset
    ) -> list[DecisionRule]:
        scores = get_scores()[:, validation.data.target.scored_class]
        mask = self.get_denominator_mask(validation)
        curve = compute_rate_curve(scores, mask, validation.weights)
        return [self.select_threshold(*curve)]

    def select_threshold(
        self, thresholds: np.ndarray, rates: np.ndarray
    ) -> FixedThreshold:
        """Return the one of the descending `thresholds` whose rate meets `value`."""
        value = self.value
        if self.is_nearest:
            value = rates[np.abs(rates - value).argmin()]
        is_lower_bound = self.rate == "tpr"
        return FixedThreshold(
            find_operating_threshold(thresholds, rates, value, is_lower_bound)
        )


@dataclass(frozen=True)
class RuleSearch(DecisionRule):
    """A grid of thresholds or, for more than two classes, of class weight vectors."""

    is_tuned = is_searched = True

    @property
    def threshold(self) -> str:
        return "search"

    @staticmethod
    def supports_model(model: Any, n_classes: int) -> bool:
        """Return whether a threshold or class weights can be searched for `model`.

        fairlearn's mitigators are excluded: a threshold would override their rule.
        """
        if isinstance(model, FairlearnClassifier) or not 2 <= n_classes <= MAX_CLASSES:
            return False
        methods = SCORE_METHODS if n_classes == 2 else ("predict_proba",)
        return will_have_method(model, *methods)

    def check_inputs(self, target: Target, models: Sequence[Any]) -> None:
        _check_classification(self.threshold, target)
        if target.n_classes > MAX_CLASSES:
            raise ValueError(
                f"threshold='search' supports up to {MAX_CLASSES:,} classes, but y has "
                f"{target.n_classes:,}. Set threshold=None."
            )
        if not any(self.supports_model(model, target.n_classes) for model in models):
            raise _make_no_scores_error(self.threshold, models[0])

    def fit_rules(
        self, model: Any, get_scores: Callable[[], np.ndarray], validation: Subset
    ) -> list[DecisionRule]:
        target = validation.data.target
        if not self.supports_model(model, target.n_classes):
            return [DecisionRule()]
        if target.n_classes > 2:
            priors = np.bincount(
                validation.target, validation.weights, target.n_classes
            )
            grid = make_class_weight_grid(priors)
            return [ClassWeights(len(priors), weights) for weights in grid]
        thresholds = make_threshold_grid(
            get_scores()[:, target.scored_class],
            validation.target == target.scored_class,
            validation.weights,
            hasattr(model, "predict_proba"),
        )
        return list(map(FixedThreshold, thresholds.tolist()))

    def from_results(
        self, threshold: np.ndarray, selection_rates: tuple[float, ...]
    ) -> DecisionRule:
        if np.isnan(threshold).any():
            return DecisionRule()
        if threshold.ndim:
            return make_rule(threshold.tolist())
        return SearchedThreshold(float(threshold), selection_rates)


def make_rule(threshold: Any) -> DecisionRule:
    """Convert a value of the `threshold` parameter to a `DecisionRule`."""
    if threshold is None:
        return DecisionRule()
    if isinstance(threshold, str):
        return RuleSearch()
    if isinstance(threshold, dict):
        return _parse_operating_point(threshold)
    if np.ndim(threshold):
        return ClassWeights(len(threshold), sparsify_class_weights(threshold))
    return FixedThreshold(float(threshold))


def _parse_operating_point(threshold: dict[str, Any]) -> OperatingPoint:
    """Validate a one-entry dict such as {"fpr": 0.05}, and return its rule."""
    if len(threshold) != 1 or not set(threshold) <= set(OPERATING_RATES):
        raise ValueError(
            f"An operating point has exactly one of the keys {list(OPERATING_RATES)}, "
            f"such as {{'fpr': 0.05}}; got {threshold!r}."
        )
    ((rate, value),) = threshold.items()
    if not (isinstance(value, int | float | np.number) and 0 <= value <= 1):
        raise ValueError(
            f"An operating point is a rate between 0 and 1, got {threshold!r}. "
            "For the top k of n samples, pass k / n."
        )
    return OperatingPoint(rate, float(value))


def _check_classification(threshold: Any, target: Target) -> None:
    """Raise unless `target` holds class labels, which `threshold` requires."""
    if not target.is_classification:
        raise ValueError(
            f"threshold={threshold!r} needs a classifier and one column of class "
            "labels; a regressor has no threshold. Set threshold=None."
        )


def _check_supports_threshold(
    threshold: Any, target: Target, models: Sequence[Any]
) -> None:
    """Raise ValueError unless `target` is binary and all `models` output scores."""
    _check_classification(threshold, target)
    if target.n_classes != 2:
        raise ValueError(
            f"threshold={threshold!r} applies to binary classification, but y has "
            f"{target.n_classes} classes. Only binary classification is supported "
            "by such a threshold. Merge the other classes into one, or leave it out."
        )
    for model in models:
        if not will_have_method(model, *SCORE_METHODS):
            raise _make_no_scores_error(threshold, model)


def _make_no_scores_error(threshold: Any, model: Any) -> ValueError:
    class_name = type(get_final_step(model)).__name__
    return ValueError(
        f"threshold={threshold!r} needs scores, but {class_name} has no usable "
        "predict_proba or decision_function. Set threshold=None."
    )
