"""Nested, stratified subsets of a training fold."""

import numpy as np
import pandas as pd

from skfair_search._data.dataset import Subset


def compute_stratified_order(
    train: Subset, seed: int, by_group: bool = True
) -> np.ndarray:
    """Return a permutation whose every prefix is stratified by class and group.

    With `by_group=False`, it does not depend on the groups.
    """
    order = np.random.default_rng(seed).permutation(len(train))
    labels = np.zeros(len(train), dtype=int)
    if train.data.target.is_classification:
        labels = train.target
    strata = labels
    if by_group:
        strata = labels * (len(train.data.groups.names) + 1) + train.group_codes
    _, quantile = _rank_within_strata(strata[order])
    order = order[np.argsort(quantile, kind="stable")]
    rank, quantile = _rank_within_strata(labels[order])
    # Two samples of each class come first, so that small subsets have every class.
    return order[np.lexsort((quantile, np.minimum(rank, 2)))]


def take_subset(train: Subset, order: np.ndarray, n_samples: int) -> Subset:
    """Return the first `n_samples` of `order`, sorted to preserve any time order."""
    indices = train.indices[np.sort(order[:n_samples])]
    return Subset(train.data, indices, indices)


def _rank_within_strata(strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's rank within its stratum, and that rank as a quantile."""
    by_stratum = pd.Series(strata).groupby(strata)
    rank = by_stratum.cumcount().to_numpy()
    return rank, (rank + 0.5) / by_stratum.transform("size").to_numpy()
