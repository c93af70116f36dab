"""Running a sampler, and mapping its output samples to its input samples."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from skfair_search._data.hashing.sample_hashing import hash_samples_to_uniform


def resample(
    sampler: Any, X: Any, y: Any, params: dict[str, Any]
) -> tuple[Any, Any, np.ndarray | None]:
    """Return the resampled X and y, and their indices in the input, or None."""
    X_new, y_new = sampler.fit_resample(deepcopy(X), deepcopy(y), **params)
    if hasattr(sampler, "sample_indices_"):
        return X_new, y_new, np.asarray(sampler.sample_indices_)
    input_hashes = _hash_samples(X, seed=0)
    output_hashes = _hash_samples(X_new, seed=0)
    if np.array_equal(input_hashes, output_hashes):
        return X_new, y_new, np.arange(len(input_hashes))
    input_hashes = input_hashes + _hash_samples(y, seed=1)
    output_hashes = output_hashes + _hash_samples(y_new, seed=1)
    return X_new, y_new, _match_hashes(input_hashes, output_hashes)


def _hash_samples(table: Any, seed: int) -> np.ndarray:
    """Hash each sample to a number in [0, 1), flattening any extra dimensions."""
    if getattr(table, "ndim", 0) > 2:
        table = np.reshape(table, (len(table), -1))
    return hash_samples_to_uniform(table, seed)


def _match_hashes(
    input_hashes: np.ndarray, output_hashes: np.ndarray
) -> np.ndarray | None:
    """Return the index in `input_hashes` of each output hash, or None if unknown.

    Duplicate samples may belong to different groups, so they are matched only if the
    output count is a multiple of the input count.
    """
    input_codes, unique_hashes = pd.factorize(input_hashes)
    codes = pd.Index(unique_hashes).get_indexer(output_hashes)
    counts = np.bincount(input_codes)
    if (codes < 0).any() or (np.bincount(codes, minlength=len(counts)) % counts).any():
        return None
    occurrences = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    starts = np.cumsum(counts) - counts
    sorted_indices = starts[codes] + occurrences % counts[codes]
    return np.argsort(input_codes, kind="stable")[sorted_indices]
