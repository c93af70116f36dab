"""Detection of dependent neighboring samples, such as the visits of one person."""

from math import isqrt

import numpy as np
from scipy import stats

from skfair_search._data.dataset import Dataset

_SIGNIFICANCE_LEVEL = 1e-3
# A smooth trend gives a smaller decrease in autocorrelation, significant or not.
_MIN_AUTOCORRELATION_DECREASE = 0.1
# So few runs of equal values come from a sort, as by group and then by label.
_MAX_SORTED_RUN_COUNT = 20


def check_independent_samples(data: Dataset, copies: np.ndarray | None) -> None:
    """Raise if neighboring samples are evidently dependent, which voids any bound.

    `copies` has equal codes for duplicated samples, which the bounds account for.
    """
    indices = np.arange(len(data))
    if copies is not None:
        indices = np.sort(np.unique(copies, return_index=True)[1])
    if _has_serial_dependence(data, indices):
        raise ValueError(
            "Cannot certify: adjacent samples are much more alike than nearby ones, "
            "as when each person has several consecutive samples, and the bounds "
            "assume independence. Pass groups= with each sample's person or cluster. "
            "If the samples are independent, state that with "
            "groups=np.arange(n_samples), which keeps the exact bounds."
        )


def _has_serial_dependence(data: Dataset, indices: np.ndarray) -> bool:
    """Test the target, or the sensitive groups if the table is sorted by the target.

    `X` is not tested: a sort by date also gives runs in columns such as the weekday,
    and a model gains from memorizing a person only if the target repeats too.
    """
    for values in (data.target.values, data.groups.codes):
        if values is not None and not _is_sorted(values[indices]):
            return _has_short_range_autocorrelation(values[indices])
    return False


def _is_sorted(values: np.ndarray) -> bool:
    """Return whether `values` is monotonic or has only a few runs of equal values."""
    steps = np.diff(values.astype(float))
    is_monotonic = np.all(steps >= 0) or np.all(steps <= 0)
    run_count = np.count_nonzero(steps) + 1
    return bool(is_monotonic or run_count <= _MAX_SORTED_RUN_COUNT)


def _has_short_range_autocorrelation(values: np.ndarray) -> bool:
    """Test whether the rank autocorrelation is greater at lag 1 than at sqrt(n) / 2.

    Sorting independent samples gives a trend, which raises both about equally.
    """
    ranks = stats.zscore(stats.rankdata(values))
    batch_count = isqrt(len(ranks))
    lag = batch_count // 2
    adjacent = _compute_semivariances(ranks, 1)
    nearby = _compute_semivariances(ranks, lag)
    distant = _compute_semivariances(ranks, 2 * lag)
    decreases = nearby - adjacent[: len(nearby)]
    # A trend goes on lowering the autocorrelation beyond `lag`; clusters do not.
    trend = max(0.0, distant.mean() - nearby.mean())
    if decreases.mean() - trend < _MIN_AUTOCORRELATION_DECREASE:
        return False
    # Consecutive terms are correlated, so the standard error comes from batch means.
    batches = np.array_split(decreases, batch_count)
    batch_means = np.array([batch.mean() for batch in batches])
    critical_value = stats.t.isf(_SIGNIFICANCE_LEVEL, df=batch_count - 1)
    return bool(batch_means.mean() > critical_value * stats.sem(batch_means))


def _compute_semivariances(values: np.ndarray, lag: int) -> np.ndarray:
    """Return terms whose mean is 1 - autocorrelation, for values of unit variance."""
    return (values[lag:] - values[:-lag]) ** 2 / 2
