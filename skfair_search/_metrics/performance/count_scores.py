"""scikit-learn's classification scorers, vectorized over confusion counts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skfair_search._data.target import Target
from skfair_search._metrics.bounds.holdout import COUNTS, Bound, Holdout
from skfair_search._metrics.bounds.mean_forms import (
    Samples,
    make_rate_form,
    make_rate_mean,
)
from skfair_search._metrics.confusion import rates
from skfair_search._metrics.confusion.counts import FN, FP, TN, TP
from skfair_search._metrics.confusion.sparse_counts import apply_to_totals
from skfair_search._metrics.metric import CountMetric, Metric
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._stats.arrays import safe_divide
from skfair_search._stats.binomial import (
    compute_mean_rate_lower_bound,
    compute_rate_bounds,
)
from skfair_search._stats.means import compute_lower_quantile, draw_means

_RATES_BY_METRIC = {
    "precision_score": rates.PRECISION,
    "recall_score": rates.TRUE_POSITIVE_RATE,
    "f1_score": rates.F1_SCORE,
    "jaccard_score": rates.JACCARD,
}
NAMED_RATES = {
    "fpr": rates.FALSE_POSITIVE_RATE,
    "tpr": rates.TRUE_POSITIVE_RATE,
    "selection_rate": rates.SELECTION_RATE,
}


@dataclass(frozen=True)
class RateScore(CountMetric):
    """A score that is a rate of the confusion counts, such as recall or accuracy.

    `average` is the code of a single class, or else "macro", "weighted" or "balanced"
    for a mean over the classes.
    """

    is_score = True
    name: str
    rate: rates.Rate
    average: int | str = 0
    greater_is_better: bool = True

    @property
    def needs_labels(self) -> bool:
        return self.rate != rates.SELECTION_RATE

    def compute_from_counts(self, counts: np.ndarray) -> np.ndarray:
        return apply_to_totals(self._compute_from_totals, counts)

    def _compute_from_totals(self, totals: np.ndarray) -> np.ndarray:
        """Return one class's rate if `average` is an index, else the class mean."""
        values = self.rate.compute_value(*self.rate.compute_terms(totals), empty=0.0)
        if isinstance(self.average, int):
            return values[..., self.average]
        weights = self._compute_class_weights(totals)
        return safe_divide((values * weights).sum(-1), weights.sum(-1))

    def get_compared_classes(self, target: Target) -> list[Any]:
        is_per_class = isinstance(self.average, int) and self.rate is not rates.ACCURACY
        return [target.get_label(int(self.average))] if is_per_class else []

    def with_direction(self, sign: int) -> Metric:
        if isinstance(self.average, int):
            return replace(self, greater_is_better=sign > 0)
        return super().with_direction(sign)

    def compute_z_scores(
        self, limit: float, counts: np.ndarray
    ) -> Iterator[np.ndarray]:
        if isinstance(self.average, int):
            successes, trials = self.rate.compute_terms(counts.sum(axis=-3))
            terms = successes[:, [self.average]], trials[:, [self.average]]
            value, error = self.rate.compute_value_and_error(*terms)
            yield self.sign * (value - limit) / error

    def compute_bound(self, context: ScoringContext, holdout: Holdout) -> Bound:
        predictions = context.get_stage_predictions()[0]
        if holdout.assumptions:
            samples = holdout.make_samples(context.target, predictions.predictions[0])
            return holdout.make_means_bound(self._bound_from_means(samples, holdout))
        totals = predictions.counts[0].sum(axis=0).round()
        return Bound(self._bound_from_counts(totals, holdout.confidence), COUNTS)

    def _bound_from_counts(self, totals: np.ndarray, confidence: float) -> float:
        """Return a binomial bound, from integer counts of shape (n_classes, 4)."""
        successes, trials = self.rate.compute_terms(totals)
        if isinstance(self.average, int):
            lower, upper = compute_rate_bounds(successes, trials, confidence)
            bounds = lower if self.greater_is_better else upper
            return float(self.rate.from_proportion(bounds)[self.average])
        if self.average == "balanced":
            return compute_mean_rate_lower_bound(successes, trials, confidence)
        # The classes' rates share samples, so apply the Bonferroni correction.
        n_bounds = len(totals) * (2 if self.average == "weighted" else 1)
        level = 1 - (1 - confidence) / n_bounds
        lower, _ = compute_rate_bounds(successes, trials, level)
        if self.average == "macro":
            return float(self.rate.from_proportion(lower).mean())
        support = totals[:, TP] + totals[:, FN]
        min_priors, _ = compute_rate_bounds(support, totals.sum(axis=1), level)
        return float(self.rate.from_proportion(lower) @ min_priors)

    def _bound_from_means(self, samples: Samples, holdout: Holdout) -> float:
        """Return a bound for weighted or clustered samples."""
        if isinstance(self.average, int):
            form = make_rate_form(self.rate, self.average)
            return holdout.bound_metric(form, samples, self.greater_is_better)
        codes = range(holdout.subset.data.target.n_classes)
        means = [make_rate_mean(self.rate, code, samples) for code in codes]
        means += [samples.make_mean(samples.y_true == code) for code in codes]
        lower, _ = draw_means(means, holdout.confidence, holdout.seed)
        proportions, priors = np.split(lower, 2)
        weights = priors if self.average == "weighted" else 1 / len(codes)
        average = np.sum(self.rate.from_proportion(proportions) * weights, axis=0)
        return compute_lower_quantile(average, holdout.confidence)

    def _compute_class_weights(self, totals: np.ndarray) -> np.ndarray:
        """Return each class's weight in the average, as scikit-learn defines it."""
        support = totals[..., TP] + totals[..., FN]
        if self.average == "weighted":
            return support
        if self.average == "balanced":
            return support > 0
        return totals[..., :TN].sum(-1) > 0


@dataclass(frozen=True)
class Matthews(CountMetric):
    """Matthews' correlation coefficient."""

    is_score = True
    name: str
    greater_is_better = True

    def compute_from_counts(self, counts: np.ndarray) -> np.ndarray:
        return apply_to_totals(rates.compute_matthews, counts)

    def compute_bound(self, context: ScoringContext, holdout: Holdout) -> Bound:
        predictions, confidence = context.get_stage_predictions()[0], holdout.confidence
        if predictions.target.n_classes != 2:
            return super().compute_bound(context, holdout)
        if not holdout.assumptions:
            counts = predictions.counts[0].sum(axis=0)[1].round()
            level = 1 - (1 - confidence) / 4
            lower, upper = compute_rate_bounds(counts, counts.sum(), level)
            return Bound(float(_compute_min_matthews(lower, upper)), COUNTS)
        samples = holdout.make_samples(context.target, predictions.predictions[0])
        outcomes = (TP, FP, FN, TN)
        fractions = [rates.Rate((outcome,), outcomes) for outcome in outcomes]
        means = [make_rate_mean(fraction, 1, samples) for fraction in fractions]
        draws = _compute_min_matthews(*draw_means(means, confidence, holdout.seed))
        return holdout.make_means_bound(compute_lower_quantile(draws, confidence))


def make_named_rate(name: str, target: Target) -> RateScore:
    """Return one of the `NAMED_RATES`, for the positive class."""
    if not target.is_classification:
        raise ValueError(f"{name!r} is a rate of a classifier's predictions.")
    positive = target.require_positive(repr(name))
    return RateScore(name, NAMED_RATES[name], positive, name == "tpr")


def make_count_score(
    name: str, metric: str, keywords: dict[str, Any], target: Target
) -> CountMetric | None:
    """Return a count-based equivalent of scikit-learn's `metric`, or None."""
    if not target.is_classification:
        return None
    if not keywords and metric == "accuracy_score":
        return RateScore(name, rates.ACCURACY)
    if not keywords and metric == "balanced_accuracy_score":
        return RateScore(name, rates.TRUE_POSITIVE_RATE, "balanced")
    if not keywords and metric == "matthews_corrcoef":
        return Matthews(name)
    rate = _RATES_BY_METRIC.get(metric)
    settings = {"average": "binary", "pos_label": 1, "zero_division": 0, **keywords}
    if rate is None or len(settings) > 3 or settings["zero_division"] != 0:
        return None
    average = settings["average"]
    labels = list(map(target.get_label, range(target.n_classes)))
    if average == "binary" and len(labels) == 2 and settings["pos_label"] in labels:
        return RateScore(name, rate, labels.index(settings["pos_label"]))
    if average == "micro" and rate is not rates.JACCARD:
        return RateScore(name, rates.ACCURACY)
    return RateScore(name, rate, average) if average in ("macro", "weighted") else None


def _compute_min_matthews(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return the lowest Matthews correlation, from bounds on the outcome fractions.

    It increases with TP and TN, and decreases with FP and FN.
    """
    worst = np.stack([lower[TP], upper[FP], upper[FN], lower[TN]], axis=-1)
    return rates.compute_matthews(np.stack([worst[..., ::-1], worst], axis=-2))
