"""Fairness metrics that compute a value per group, and return the worst disparity."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product, starmap
from typing import Any

import numpy as np

from skfair_search._data.dataset import Dataset, Subset
from skfair_search._data.target import Target
from skfair_search._estimators.class_scores import SCORE_METHODS, will_have_method
from skfair_search._metrics.bounds.holdout import COUNTS, Bound, Holdout
from skfair_search._metrics.bounds.mean_forms import (
    STATISTIC_FORMS,
    MeanForm,
    Samples,
    make_rate_form,
)
from skfair_search._metrics.confusion.rates import ACCURACY, SELECTION_RATE, Rate
from skfair_search._metrics.confusion.sparse_counts import apply_to_counts
from skfair_search._metrics.group_statistics import compute_mean_prediction_terms
from skfair_search._metrics.metric import CountMetric, Metric
from skfair_search._metrics.performance.dummy_scores import (
    compute_target_spread,
    make_fixed_predictions,
)
from skfair_search._metrics.predictions import Predictions
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._stats import binomial
from skfair_search._stats.arrays import safe_divide
from skfair_search._stats.means import compute_disparity_bound

TermInputs = tuple[np.ndarray, np.ndarray]

_METHODS_FOR_OUTPUT = {"scores": SCORE_METHODS, "probabilities": ("predict_proba",)}


@dataclass(frozen=True)
class GroupDisparity(Metric, ABC):
    """The ratio or the difference of the lowest and the highest group's value.

    The worst disparity over the class codes `classes` is returned. Its *terms* are the
    groups' numerators and denominators, of shape (..., 2, n_terms, n_groups), with one
    term per rate and class; they can be summed over folds. If `reference` is a group
    code, each group is compared with that group only, and if `is_one_sided`, only
    groups below it count. `performance_sign` is -1 if the groups' values are errors, 1
    if they are scores, and 0 if neither direction is better.
    """

    compares_groups = True
    name: str
    is_ratio: bool
    classes: tuple[int, ...]
    reference: int | None = field(default=None, kw_only=True)
    is_one_sided: bool = field(default=False, kw_only=True)
    performance_sign: int = field(default=0, kw_only=True)

    @property
    def greater_is_better(self) -> bool:  # type: ignore[override]
        return self.is_ratio

    @property
    def is_additive(self) -> bool:
        return True

    @property
    def ceiling(self) -> float:
        return 1.0 if self.is_ratio else np.inf

    def make_pair_mask(self, n_groups: int) -> np.ndarray:
        """Return a mask that is True at (i, j) if group i below group j counts."""
        is_distinct = ~np.eye(n_groups, dtype=bool)
        if self.reference is None:
            return is_distinct
        is_reference = np.arange(n_groups) == self.reference
        if self.is_one_sided:
            return is_distinct & is_reference
        return is_distinct & (is_reference | is_reference[:, None])

    @abstractmethod
    def compute_terms(self, predictions: Predictions) -> np.ndarray:
        """Return the terms, with shape (n_rules, 2, n_terms, n_groups)."""

    def compute_group_values(self, terms: np.ndarray) -> np.ndarray:
        """Return each group's value, with shape (..., n_terms, n_groups)."""
        return safe_divide(terms[..., 0, :, :], terms[..., 1, :, :])

    def compute_group_disparities(self, terms: np.ndarray) -> np.ndarray:
        """Return each group's disparity to the reference, or else to the highest group.

        It is NaN for the reference, and where there is nothing to compare.
        """
        values = self.compute_group_values(terms)
        is_compared = np.sum(~np.isnan(values), axis=-1, keepdims=True) > 1
        if self.reference is None:
            low, high = values, np.fmax.reduce(values, axis=-1, keepdims=True)
        else:
            is_compared = np.arange(values.shape[-1]) != self.reference
            low, high = values, values[..., [self.reference]]
            if not self.is_one_sided:
                low, high = np.minimum(low, high), np.maximum(low, high)
        disparities = safe_divide(low, high, empty=1.0) if self.is_ratio else high - low
        return np.where(is_compared & ~np.isnan(values), disparities, np.nan)

    def compute_from_terms(self, terms: np.ndarray) -> np.ndarray:
        """Return the worst disparity among defined groups; NaN if fewer than two."""
        worst = np.fmin if self.is_ratio else np.fmax
        return worst.reduce(self.compute_group_disparities(terms), axis=(-2, -1))

    def compute_worst_performance(self, terms: np.ndarray) -> np.ndarray | None:
        """Return the worst group's score or negated error; None for other values."""
        if not self.performance_sign:
            return None
        performance = self.performance_sign * self.compute_group_values(terms)
        return np.fmin.reduce(performance, axis=(-2, -1))

    def compute_value(self, predictions: Predictions) -> np.ndarray:
        return self.compute_from_terms(self.compute_terms(predictions))

    def get_compared_classes(self, target: Target) -> list[Any]:
        return list(map(target.get_label, self.classes))

    def find_comparable_groups(self, subset: Subset) -> np.ndarray:
        # Precision is defined once any sample is predicted positive.
        all_positive = np.full(len(subset), subset.data.target.scored_class)
        denominators = [
            self.compute_terms(make_fixed_predictions(subset, y_pred))[0, 1]
            for y_pred in (subset.target, all_positive)
        ]
        is_defined = np.any(denominators, axis=0)
        pair_mask = self.make_pair_mask(is_defined.shape[-1])
        n_partners = is_defined.astype(float) @ (pair_mask | pair_mask.T)
        return (is_defined & (n_partners > 0)).any(axis=0)

    def find_groups_without_evidence(self, context: ScoringContext) -> np.ndarray:
        denominators = self.compute_terms(context.get_stage_predictions()[0])[0, 1]
        return (denominators <= 0).any(axis=0)

    def _get_worst_bound(self, bounds: Iterable[float]) -> float:
        """Return the worst of the terms' bounds, which covers the worst term."""
        return min(bounds) if self.is_ratio else max(bounds)

    def _bound_from_means(
        self, terms: Sequence[tuple[MeanForm, Samples]], holdout: Holdout
    ) -> Bound:
        """Return a bound on the disparity, from each term's mean form and samples."""
        n_groups = len(holdout.subset.data.groups.names)
        masks = [holdout.subset.group_codes == code for code in range(n_groups)]
        draws = [holdout.draw_metric(form, samples, masks) for form, samples in terms]
        is_unbounded = terms[0][0].is_unbounded
        if is_unbounded and not np.isfinite(np.asarray(draws)).all():
            return holdout.make_means_bound(np.nan, is_unbounded)
        settings = holdout.confidence, self.is_ratio, self.make_pair_mask(n_groups)
        bounds = (compute_disparity_bound(low, high, *settings) for low, high in draws)
        return holdout.make_means_bound(self._get_worst_bound(bounds), is_unbounded)


@dataclass(frozen=True)
class RateDisparity(GroupDisparity, CountMetric):
    """A disparity in rates of the confusion counts, such as demographic parity.

    All `rates` must have the same type, since `rates[0]` converts the terms of all.
    """

    rates: tuple[Rate, ...]

    @property
    def needs_labels(self) -> bool:
        return self.rates != (SELECTION_RATE,)

    def compute_terms(self, predictions: Predictions) -> np.ndarray:
        return apply_to_counts(self.compute_terms_from_counts, predictions.counts)

    def compute_value(self, predictions: Predictions) -> np.ndarray:
        return self.compute_from_counts(predictions.counts)

    def compute_terms_from_counts(self, counts: np.ndarray) -> np.ndarray:
        """Return the terms of dense `counts`, without the uncompared samples."""
        # The linear estimate of a count can be negative.
        counts = counts.clip(min=0)
        terms = [np.stack(rate.compute_terms(counts), axis=-3) for rate in self.rates]
        compared = [term[..., :-1, self.classes] for term in terms]
        return np.concatenate(compared, axis=-1).swapaxes(-1, -2)

    def compute_group_values(self, terms: np.ndarray) -> np.ndarray:
        return self.rates[0].compute_value(terms[..., 0, :, :], terms[..., 1, :, :])

    def compute_from_counts(self, counts: np.ndarray) -> np.ndarray:
        return apply_to_counts(
            lambda part: self.compute_from_terms(self.compute_terms_from_counts(part)),
            counts,
        )

    def get_compared_classes(self, target: Target) -> list[Any]:
        return [] if self.rates == (ACCURACY,) else super().get_compared_classes(target)

    def compute_z_scores(self, limit: Any, counts: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the z-scores of all compared pairs, for one lower group at a time.

        `limit` is a scalar, or has the shape (n_terms, n_groups).
        """
        terms = self.compute_terms_from_counts(counts)
        values, errors = self.rates[0].compute_value_and_error(terms[:, 0], terms[:, 1])
        limits = np.broadcast_to(limit, values.shape[1:])
        for low, highs in enumerate(self.make_pair_mask(values.shape[-1])):
            if highs.any():
                pair_limits = limits[:, highs if low == self.reference else [low]]
                slope: Any = pair_limits if self.is_ratio else 1.0
                offset: Any = 0.0 if self.is_ratio else pair_limits
                slack = values[..., [low]] - slope * values[..., highs] + offset
                error = np.hypot(errors[..., [low]], slope * errors[..., highs])
                yield (slack / error).reshape(len(counts), -1)

    def compute_bound(self, context: ScoringContext, holdout: Holdout) -> Bound:
        groups, predictions = (
            holdout.subset.data.groups,
            context.get_stage_predictions()[0],
        )
        if groups.estimator:
            return super().compute_bound(context, holdout)
        if holdout.assumptions:
            y_pred = predictions.predictions[0]
            samples = holdout.make_samples(holdout.subset.target, y_pred)
            forms = starmap(make_rate_form, product(self.rates, self.classes))
            return self._bound_from_means([(form, samples) for form in forms], holdout)
        compute_bound = partial(
            binomial.compute_ratio_lower_bound
            if self.is_ratio
            else binomial.compute_difference_upper_bound,
            confidence=holdout.confidence,
            transform=self.rates[0].from_proportion,
            pair_mask=self.make_pair_mask(len(groups.names)),
        )
        successes, trials = self.compute_terms(predictions)[0]
        bounds = map(compute_bound, successes, trials, strict=True)
        return Bound(self._get_worst_bound(bounds), COUNTS)


@dataclass(frozen=True)
class StatisticDisparity(GroupDisparity):
    """A disparity in a `statistic` of the `output`: scores, probabilities or values.

    `target_power` is the exponent of the target's unit in a difference.
    """

    statistic: Callable
    output: str
    target_power: int

    @property
    def needs_labels(self) -> bool:
        return self.statistic is not compute_mean_prediction_terms

    @property
    def depends_on_cut(self) -> bool:
        return False

    def check_inputs(self, data: Dataset, models: Sequence[Any]) -> None:
        super().check_inputs(data, models)
        methods = _METHODS_FOR_OUTPUT.get(self.output, ())
        if methods and not all(will_have_method(model, *methods) for model in models):
            raise ValueError(
                f"{self.name} needs {' or '.join(methods)}, which a candidate model "
                "lacks. Choose another fairness metric."
            )

    def compute_terms(self, predictions: Predictions) -> np.ndarray:
        subset = predictions.subset
        members = subset.groups.list_members(subset.weights_or_ones)[:-1]
        terms = [
            [self.statistic(y_true[i], y_pred[i], weights) for i, weights in members]
            for y_true, y_pred in self._get_term_inputs(predictions)
        ]
        stacked = np.moveaxis(np.array(terms, dtype=float), -1, 0)
        return np.broadcast_to(stacked, (len(predictions.rules), *stacked.shape))

    def compute_value(self, predictions: Predictions) -> np.ndarray:
        value = self.compute_from_terms(self.compute_terms(predictions)[:1])
        return value.repeat(len(predictions.rules))

    def compute_group_values(self, terms: np.ndarray) -> np.ndarray:
        # The linear estimate of an error or of the ROC AUC can be negative.
        values = super().compute_group_values(terms)
        return values.clip(min=0) if self.is_ratio else values

    def compute_scale(self, validations: Sequence[Subset]) -> float:
        if self.is_ratio or not self.target_power:
            return 1.0
        return compute_target_spread(validations, self.target_power)

    def compute_bound(self, context: ScoringContext, holdout: Holdout) -> Bound:
        form = STATISTIC_FORMS.get(self.statistic)
        if form is None or holdout.subset.data.groups.estimator:
            return super().compute_bound(context, holdout)
        inputs = self._get_term_inputs(context.get_stage_predictions()[0])
        terms = [(form, holdout.make_samples(*pair)) for pair in inputs]
        return self._bound_from_means(terms, holdout)

    def _get_term_inputs(self, predictions: Predictions) -> list[TermInputs]:
        """Return `(y_true, y_pred)` for each compared class, or for the regression."""
        y_true, y_pred = predictions.subset.target, predictions.scores_or_values
        return [(y_true == c, y_pred[:, c]) for c in self.classes] or [(y_true, y_pred)]


@dataclass(frozen=True)
class StandardizedDisparity(StatisticDisparity):
    """A disparity in mean score or prediction, in overall standard deviations."""

    def compute_bound(self, context: ScoringContext, holdout: Holdout) -> Bound:
        # The standard deviation is estimated too, which only the bootstrap covers.
        return Metric.compute_bound(self, context, holdout)

    def _get_term_inputs(self, predictions: Predictions) -> list[TermInputs]:
        weights = predictions.subset.weights
        inputs = []
        for y_true, y_pred in super()._get_term_inputs(predictions):
            deviations = y_pred - np.average(y_pred, weights=weights)
            variance = np.average(deviations**2, weights=weights)
            std = np.sqrt(variance if np.ptp(y_pred) > 0 else 0.0)
            inputs.append((y_true, safe_divide(deviations, np.asarray(std), 0)))
        return inputs


@dataclass(frozen=True)
class AtBaseRate(Metric):
    """A fairness metric at the threshold whose selection rate equals the base rate."""

    compares_groups = True
    metric: Metric

    @staticmethod
    def make_name(metric: str | None) -> str:
        """Return the name of the base-rate variant of the metric named `metric`."""
        return f"{metric}_at_equal_shares"

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.make_name(self.metric.name)

    @property
    def greater_is_better(self) -> bool:  # type: ignore[override]
        return self.metric.greater_is_better

    @property
    def depends_on_cut(self) -> bool:
        return False

    @property
    def ceiling(self) -> float:
        return self.metric.ceiling

    def compute_value(self, predictions: Predictions) -> np.ndarray:
        value = self.metric.compute_value(predictions.predict_at_base_rates())
        return value.repeat(len(predictions.rules))
