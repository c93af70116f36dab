"""The one-sided paired t test."""

import numpy as np
from scipy.special import stdtr

from skfair_search._stats.arrays import compute_mean_and_error, safe_divide


def compute_paired_p_values(
    differences: np.ndarray, variance_factor: float = 1.0
) -> np.ndarray:
    """Return the p-values of t tests that the mean of `differences` is positive.

    The last axis holds the replicates of one test, and NaN entries are ignored. The
    p-value is NaN with fewer than two replicates. `variance_factor` multiplies the
    variance of the mean, to correct for dependent replicates.
    """
    means, standard_errors = compute_mean_and_error(differences)
    standard_errors = standard_errors * np.sqrt(variance_factor)
    degrees_of_freedom = np.sum(~np.isnan(differences), axis=-1) - 1
    t_statistics = safe_divide(means, standard_errors, empty=np.inf)
    # A constant rounding error has zero variance, but is not significant.
    t_statistics = np.where(means > 1e-12, t_statistics, -np.inf)
    p_values = stdtr(np.maximum(degrees_of_freedom, 1), -t_statistics)
    return np.where(degrees_of_freedom > 0, p_values, np.nan)
