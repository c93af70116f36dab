"""The samples to audit, grouped by one sensitive attribute."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skfair_search._data.columns import check_aligned
from skfair_search._data.dataset import Dataset
from skfair_search._data.sensitive.sensitive_features import count_repeats
from skfair_search._data.splits.folds import encode_clusters
from skfair_search._metrics.predictions import Predictions
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._reporting.audit.group_bootstrap import GroupBootstrap
from skfair_search._stats.means import get_cluster_codes


@dataclass(frozen=True)
class AuditData:
    """The samples to audit, grouped by one sensitive attribute.

    Per-group arrays have shape (n_groups + 1,): the last entry is for the samples whose
    group is unknown. `clusters` has a code per sample, or is None without clusters.
    """

    data: Dataset
    min_group_size: int
    clusters: np.ndarray | None

    @property
    def weights(self) -> np.ndarray:
        return self.data.as_subset().weights_or_ones

    @property
    def needs_bootstrap(self) -> bool:
        """Whether clusters or estimated groups make binomial intervals too narrow."""
        return self.clusters is not None or self.data.groups.estimator is not None

    def sum_by_group(self, values: np.ndarray) -> np.ndarray:
        return self.data.groups.sum_by_group(values)

    @property
    def labels(self) -> list[Any]:
        """The group names, followed by a distinct label for the unknown group."""
        names = self.data.groups.names
        normalized_names = {str(name).strip().casefold() for name in names}
        unknown = "unknown" if names else "all samples"
        while unknown in normalized_names:
            unknown += " (missing)"
        return [*names, unknown]

    @property
    def display_order(self) -> list[int]:
        """The group indices sorted by name, then the unknown group unless empty."""
        keys = [(isinstance(name, str), name) for name in self.data.groups.names]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        n_unknown = self.sum_by_group(np.ones(len(self.data)))[-1]
        return [*order, len(keys)] if n_unknown else order

    @property
    def group_sizes(self) -> np.ndarray:
        """The number of samples per group; integer weights count as repeats."""
        repeats = count_repeats(self.data.weights, len(self.data))
        return self.sum_by_group(repeats).round().astype(int)

    @property
    def is_unknown(self) -> np.ndarray:
        return np.arange(len(self.labels)) == len(self.data.groups.names)

    @property
    def is_reference(self) -> np.ndarray:
        return np.arange(len(self.labels)) == self.data.groups.reference_code

    @property
    def is_small(self) -> np.ndarray:
        return self.group_sizes < self.min_group_size

    @property
    def is_comparator(self) -> np.ndarray:
        """A mask of the groups whose best value every group is compared with.

        That is the reference group; else the large groups; else all known groups.
        """
        if self.is_reference.any():
            return self.is_reference
        is_large = ~self.is_unknown & ~self.is_small
        return is_large if is_large.any() else ~self.is_unknown

    def make_bootstrap(self, mask: np.ndarray | bool = True) -> GroupBootstrap:
        """Return the cluster bootstrap of the samples in `mask`."""
        cluster_codes = get_cluster_codes(self.clusters, len(self.data))
        return GroupBootstrap(self.data.groups, self.weights * mask, cluster_codes)

    @cached_property
    def bootstrap(self) -> GroupBootstrap:
        return self.make_bootstrap()

    def make_predictions(self, model: Any) -> Predictions:
        """Return a fitted model's lazily computed predictions for all samples."""
        context = ScoringContext.from_deployed_model(model, self.data.as_subset())
        return context.get_stage_predictions()[0]


def split_by_attribute(
    data: Dataset, min_group_size: int, clusters: Any
) -> list[AuditData]:
    """Return one `AuditData` per attribute, and per estimate of an estimated one."""
    if clusters is not None:
        check_aligned(clusters, data.X, "groups")
    cluster_codes = encode_clusters(clusters)
    return [
        AuditData(data.select_attribute(index), min_group_size, cluster_codes)
        for index in range(len(data.sensitive.attributes))
    ]
