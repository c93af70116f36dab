"""A cluster bootstrap of per-group sums, computed for all resamples at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from skfair_search._data.sensitive.sensitive_features import (
    LINEAR,
    Groups,
    invert_mixing,
)
from skfair_search._stats.arrays import safe_divide
from skfair_search._stats.bootstrap import draw_bootstrap_counts
from skfair_search._stats.means import compute_effective_size

_N_RESAMPLES = 500
# With this many blocks, a standard error varies by 1.6%; the resamples add 3%.
_MAX_BLOCKS = 2000


@dataclass(frozen=True)
class GroupBootstrap:
    """Weighted sums by group, on the observed samples and on bootstrap resamples.

    The first axis of a result has the observed sums at index 0, then the resamples.
    Random blocks of independent clusters are independent too. So many clusters are
    resampled as `_MAX_BLOCKS` blocks, at a cost that does not grow with the samples.
    """

    groups: Groups
    weights: np.ndarray
    cluster_codes: np.ndarray

    def sum_by_bin(
        self, values: np.ndarray | float, bins: np.ndarray | int = 0, n_bins: int = 1
    ) -> np.ndarray:
        """Return the sums of `values`, shaped (1 + n_resamples, n_groups + 1, n_bins).

        `bins` has each sample's bin index.
        """
        sums = self._sum_by_membership(values, bins, n_bins)
        return self._unmixing @ sums if self.groups.estimator == LINEAR else sums

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Return the means of `values`, of shape (1 + n_resamples, n_groups + 1)."""
        return safe_divide(self.sum_by_bin(values), self.total_weights)[..., 0]

    def sum_member_values(
        self, values_by_group: Sequence[np.ndarray], bins: np.ndarray, n_bins: int
    ) -> np.ndarray:
        """Like `sum_by_bin`, with each group's own values for its `members`."""
        if self.groups.probabilities is not None:
            sums = [
                self.sum_by_bin(values, bins, n_bins)[:, group_index]
                for group_index, values in enumerate(values_by_group)
            ]
            return np.stack(sums, axis=1)
        values = np.empty(len(self.weights))
        for (indices, _), member_values in zip(
            self.members, values_by_group, strict=True
        ):
            values[indices] = member_values
        return self.sum_by_bin(values, bins, n_bins)

    def count_effective_clusters(self, mask: np.ndarray | bool = True) -> np.ndarray:
        """Return each group's effective number of clusters of the samples in `mask`."""
        mask = np.broadcast_to(mask, len(self.weights))
        pairs = zip(self.members, self._member_clusters, strict=True)
        return np.array(
            [
                compute_effective_size(weights * mask[indices], clusters)
                for (indices, weights), clusters in pairs
            ]
        )

    @cached_property
    def members(self) -> list[tuple[Any, np.ndarray]]:
        """Each group's sample indices and weights, as `Groups.list_members` gives."""
        return self.groups.list_members(self.weights)

    @cached_property
    def total_weights(self) -> np.ndarray:
        """The weight of each group, of shape (1 + n_resamples, n_groups + 1, 1)."""
        return self._sum_by_membership(1.0)

    @cached_property
    def _member_clusters(self) -> list[np.ndarray]:
        """The cluster codes of each group's members, numbered from 0 in each group."""
        return [pd.factorize(self.cluster_codes[i])[0] for i, _ in self.members]

    @cached_property
    def _block_codes(self) -> np.ndarray:
        """Each sample's block."""
        n_clusters = self.cluster_codes.max() + 1
        if n_clusters <= _MAX_BLOCKS:
            return self.cluster_codes
        blocks = np.random.default_rng(0).permutation(n_clusters) % _MAX_BLOCKS
        return blocks[self.cluster_codes]

    @cached_property
    def _unmixing(self) -> np.ndarray:
        """The matrix of `Groups.compute_unmixing_matrix`, for each resample."""
        assert self.groups.probabilities is not None
        columns = list(map(self._sum_by_membership, self.groups.probabilities.T))
        return invert_mixing(np.concatenate(columns, axis=-1))

    def _sum_by_membership(
        self, values: np.ndarray | float, bins: np.ndarray | int = 0, n_bins: int = 1
    ) -> np.ndarray:
        """Return `sum_by_bin` before unmixing: weighted by any group probabilities."""
        n_groups = len(self.groups.names) + 1
        n_blocks = int(self._block_codes.max()) + 1
        weighted = self.weights * values
        if self.groups.probabilities is None:
            strata = self.groups.codes % n_groups * n_bins + bins
            entries = weighted, (strata, self._block_codes)
            block_sums = sparse.csr_array(entries, (n_groups * n_bins, n_blocks))
        else:
            strata = bins * n_blocks + self._block_codes
            sums_by_group = [
                np.bincount(strata, weighted * probabilities, n_bins * n_blocks)
                for probabilities in self.groups.probabilities.T
            ]
            block_sums = np.reshape(sums_by_group, (-1, n_blocks))
        sums = block_sums @ _draw_block_counts(n_blocks)
        return sums.T.reshape(-1, n_groups, n_bins)


@lru_cache(maxsize=1)
def _draw_block_counts(n_blocks: int) -> np.ndarray:
    """Return how often each block is drawn, of shape (n_blocks, 1 + n_resamples)."""
    resamples = draw_bootstrap_counts(np.arange(n_blocks), _N_RESAMPLES, seed=0)
    return np.column_stack([np.ones(n_blocks), *resamples])
