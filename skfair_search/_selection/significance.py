"""Significance tests of the difference between two results.

The default selection, the comparison with a baseline and the summary use them.
"""

from enum import IntEnum

import numpy as np

from skfair_search._selection.results import Results
from skfair_search._stats.paired_tests import compute_paired_p_values

_SIGNIFICANCE_LEVEL = 0.05


class Significance(IntEnum):
    """The evidence for a gain, from the weakest level to the strongest."""

    #: Fewer than two replicates measured it.
    UNKNOWN = 0
    NOT_SIGNIFICANT = 1
    #: Significant only without the correction for the number of results.
    UNCORRECTED = 2
    SIGNIFICANT = 3


def compute_significance(
    results: Results, name: str, reference_index: int
) -> np.ndarray:
    """Return the `Significance` of each result's gain over a reference in a metric.

    Any result could have ranked first, so Bonferroni's correction counts them all.
    """
    p_values = _test_on_folds(results, name, reference_index)
    if name == results.criteria.fairness:
        jackknife_p_values = _test_on_samples(results, reference_index)
        p_values = np.where(np.isnan(jackknife_p_values), p_values, jackknife_p_values)
    n_tests = max(np.sum(~results.failed & ~results.is_baseline), 1)
    return np.select(
        [
            np.isnan(p_values),
            p_values < _SIGNIFICANCE_LEVEL / n_tests,
            p_values < _SIGNIFICANCE_LEVEL,
        ],
        [Significance.UNKNOWN, Significance.SIGNIFICANT, Significance.UNCORRECTED],
        Significance.NOT_SIGNIFICANT,
    )


def find_harmful_results(results: Results) -> np.ndarray:
    """Return a mask of the results that significantly worsen any group's disparity.

    Each group is compared with its disparity under the baseline, by a paired t test
    over the folds. A group at or above parity has no disparity. A custom fairness
    metric has no per-group values, so the mask is all False.
    """
    assert results.baseline_index is not None and results.criteria.fairness is not None
    disparities = results.get_optional_column("group_gaps", results.baseline_index)
    if disparities is None:
        return np.zeros(len(results), dtype=bool)
    gains = results.criteria.to_gains(results.criteria.fairness, disparities)
    losses = (gains[results.baseline_index] - gains).swapaxes(1, 2)
    is_worse = compute_paired_p_values(losses) < _SIGNIFICANCE_LEVEL
    # With one measured fold there is no variance estimate, so any loss counts.
    has_one_fold = np.sum(~np.isnan(losses), axis=-1) == 1
    is_worse |= has_one_fold & (np.nansum(losses, axis=-1) > 1e-12)
    return is_worse.any(axis=1)


def _test_on_samples(results: Results, reference_index: int) -> np.ndarray:
    """Return p-values from the jackknife; NaN for results without replicates."""
    replicates = results.get_optional_column("jackknife", reference_index)
    if replicates is None:
        return np.full(len(results), np.nan)
    # Replicates share all but one block, so they vary that much less than estimates.
    variance_factor = (replicates.shape[-1] - 1) ** 2
    gains = _subtract_reference(replicates, reference_index)
    return compute_paired_p_values(gains, variance_factor).max(axis=1)


def _test_on_folds(results: Results, name: str, reference_index: int) -> np.ndarray:
    """Return p-values from the folds, with Nadeau and Bengio's variance correction."""
    criteria = results.criteria
    fold_values = criteria.to_gains(name, results.get_fold_values(name))
    variance_factor = 1 + fold_values.shape[1] * criteria.validation_to_training_ratio
    gains = _subtract_reference(fold_values, reference_index)
    return compute_paired_p_values(gains, variance_factor)


def _subtract_reference(values: np.ndarray, reference_index: int) -> np.ndarray:
    """Return `values - values[reference_index]`, with NaN where either is infinite."""
    values = np.where(np.isfinite(values), values, np.nan)
    return values - values[reference_index]
