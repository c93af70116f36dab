"""Rates computed from confusion counts, each as successes over trials."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from skfair_search._metrics.confusion.counts import FN, FP, TN, TP
from skfair_search._stats.arrays import safe_divide


@dataclass(frozen=True)
class Rate:
    """A binomial proportion of one class against the rest.

    `successes` and `trials` list the outcomes (TP, FP, FN, TN) that each sums.
    """

    successes: tuple[int, ...]
    trials: tuple[int, ...]

    def compute_terms(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return successes and trials, with the shape (..., n_classes)."""
        successes = reduce(np.add, (counts[..., i] for i in self.successes))
        trials = reduce(np.add, (counts[..., i] for i in self.trials))
        return successes, trials

    def compute_value(
        self, successes: np.ndarray, trials: np.ndarray, empty: float = np.nan
    ) -> np.ndarray:
        """Return the rate, or `empty` where there are no trials."""
        return safe_divide(successes, trials, empty)

    def from_proportion(self, proportion: np.ndarray) -> np.ndarray:
        """Convert `successes / trials` to the rate; they differ for the F1 score."""
        return self.compute_value(proportion, np.ones_like(proportion))

    def compute_value_and_error(
        self, successes: np.ndarray, trials: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rate and its Agresti-Coull standard error, which is never 0."""
        smoothed = (successes + 2) / (trials + 4)
        error = np.sqrt(smoothed * (1 - smoothed) / (trials + 4))
        lower = self.from_proportion(smoothed - error)
        upper = self.from_proportion(smoothed + error)
        return self.compute_value(successes, trials, empty=0.0), (upper - lower) / 2


class Accuracy(Rate):
    """The fraction of correct predictions, repeated for every class."""

    def compute_terms(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        successes, trials = super().compute_terms(counts)
        return tuple(  # type: ignore[return-value]
            np.broadcast_to(term.sum(-1, keepdims=True), term.shape)
            for term in (successes, trials)
        )


class F1(Rate):
    """The F1 score, counted as the Jaccard index, which is a binomial proportion."""

    def compute_terms(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        successes, trials = super().compute_terms(counts)
        return successes, trials * (counts[..., TP] + counts[..., FN] > 0)

    def compute_value(
        self, successes: np.ndarray, trials: np.ndarray, empty: float = np.nan
    ) -> np.ndarray:
        return safe_divide(2 * successes, successes + trials, empty)


TRUE_POSITIVE_RATE = Rate((TP,), (TP, FN))
FALSE_POSITIVE_RATE = Rate((FP,), (FP, TN))
FALSE_NEGATIVE_RATE = Rate((FN,), (TP, FN))
TRUE_NEGATIVE_RATE = Rate((TN,), (FP, TN))
SELECTION_RATE = Rate((TP, FP), (TP, FP, FN, TN))
PRECISION = Rate((TP,), (TP, FP))
JACCARD = Rate((TP,), (TP, FP, FN))
ACCURACY = Accuracy((TP,), (TP, FN))
F1_SCORE = F1((TP,), (TP, FP, FN))


def encode_outcomes(
    rate: Rate, class_code: int, y_true: np.ndarray, y_pred: np.ndarray
) -> np.ndarray:
    """Return each sample's outcome (TP, FP, FN or TN), as `rate` counts it."""
    if rate is ACCURACY:
        return np.where(y_true == y_pred, TP, FN)
    is_predicted = y_pred == class_code
    return np.array([TN, FP, FN, TP])[2 * (y_true == class_code) + is_predicted]


def compute_matthews(totals: np.ndarray) -> np.ndarray:
    """Return the Matthews correlation of counts of shape (..., n_classes, 4)."""
    tp, actual = TRUE_POSITIVE_RATE.compute_terms(totals)
    predicted = PRECISION.compute_terms(totals)[1]
    total = actual.sum(-1)
    covariance = tp.sum(-1) * total - (actual * predicted).sum(-1)
    variances = (total**2 - (actual**2).sum(-1)) * (total**2 - (predicted**2).sum(-1))
    return safe_divide(covariance, np.sqrt(variances.clip(min=0)), empty=0.0)
