"""Division and means that tolerate undefined values."""

import numpy as np


def safe_divide(
    numerator: np.ndarray | int, denominator: np.ndarray, empty: float = np.nan
) -> np.ndarray:
    """Divide elementwise, returning `empty` where `denominator` is 0."""
    result = np.full(np.broadcast(numerator, denominator).shape, empty, dtype=float)
    return np.divide(numerator, denominator, out=result, where=denominator != 0)


def compute_nanmean(values: np.ndarray) -> np.ndarray:
    """Return `np.nanmean(values, axis=-1)`, without its warning for all-NaN slices."""
    return safe_divide(np.nansum(values, axis=-1), np.sum(~np.isnan(values), axis=-1))


def compute_mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean over the last axis and its standard error, ignoring NaN."""
    mean = compute_nanmean(values)
    n_values = np.sum(~np.isnan(values), axis=-1)
    variance = compute_nanmean((values - mean[..., None]) ** 2)
    return mean, np.sqrt(safe_divide(variance, n_values - 1, 0))
