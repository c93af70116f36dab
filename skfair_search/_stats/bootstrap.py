"""The cluster bootstrap: resampling, and margins of error from its replicates.

`cluster_codes` assigns each sample a code in `range(n_clusters)`. Independent samples
are clusters of size 1.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtrit


def draw_bootstrap_counts(
    cluster_codes: np.ndarray, n_resamples: int, seed: int, size: int | None = None
) -> Iterator[np.ndarray]:
    """Yield, for each resample, the number of times that each sample is drawn.

    A resample draws `size` whole clusters with replacement; by default `n_clusters`.
    """
    rng = np.random.default_rng(seed)
    n_clusters = cluster_codes.max() + 1
    for _ in range(n_resamples):
        drawn_clusters = rng.integers(n_clusters, size=size or n_clusters)
        yield np.bincount(drawn_clusters, minlength=n_clusters)[cluster_codes]


def draw_bootstrap_indices(
    cluster_codes: np.ndarray, n_resamples: int, seed: int, size: int | None = None
) -> Iterator[np.ndarray]:
    """Yield the sample indices of each resample of `draw_bootstrap_counts`."""
    for counts in draw_bootstrap_counts(cluster_codes, n_resamples, seed, size):
        yield np.repeat(np.arange(len(cluster_codes)), counts)


def compute_student_margin(
    replicates: np.ndarray, degrees_of_freedom: float, confidence: float
) -> np.ndarray:
    """Return the one-sided Student's t margin of error of a bootstrapped statistic.

    `replicates` has shape (n_resamples, ...), and its NaN values are ignored. For a
    two-sided interval at level `c`, pass `confidence=(1 + c) / 2`.
    """
    standard_error = np.nanstd(replicates, axis=0, ddof=1)
    return stdtrit(degrees_of_freedom, confidence) * standard_error
