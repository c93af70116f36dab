"""A holdout set, and the confidence bounds that are computed on it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skfair_search._data.dataset import Subset
from skfair_search._metrics.bounds.mean_forms import MeanForm, Samples
from skfair_search._stats import means

# The values of `Bound.method`.
COUNTS = "counts"
MEANS = "means"
BOOTSTRAP = "bootstrap"
DIRECT = "direct"
NONE = "none"

_WEIGHT_ASSUMPTION = "no sample weight in the population far exceeds the largest here"
_CLUSTER_ASSUMPTION = (
    "clusters are independent, and outlying ones are no larger than large ones here"
)
_TAIL_ASSUMPTION = (
    "the tail beyond the largest observed value decays as the observed tail does"
)


@dataclass(frozen=True)
class Bound:
    """A one-sided confidence bound: lower if greater is better, otherwise upper.

    If `method` is `NONE`, no bound could be computed, and `failure_reason` says why.
    """

    value: float
    method: str
    assumptions: tuple[str, ...] = ()
    failure_reason: str | None = None

    @classmethod
    def from_failure(cls, reason: str) -> Bound:
        """Return the result for a metric that cannot be bounded, with the `reason`."""
        return cls(np.nan, NONE, (), reason)


@dataclass(frozen=True)
class Holdout:
    """Samples that were used neither to train nor to select a model.

    `clusters` has each sample's cluster, or is None if the samples are independent.
    """

    subset: Subset
    confidence: float
    clusters: np.ndarray | None
    seed: int

    @cached_property
    def weights(self) -> np.ndarray:
        return self.subset.weights_or_ones

    @cached_property
    def cluster_codes(self) -> np.ndarray:
        """Each sample's cluster code; independent samples have distinct codes."""
        return means.get_cluster_codes(self.clusters, len(self.subset))

    @property
    def n_unseen_clusters(self) -> float:
        """The Poisson mean at which a count of 0 has probability `1 - confidence`."""
        return -np.log(1 - self.confidence)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What every bound assumes; empty for independent, unweighted samples."""
        if self.cluster_codes.max() + 1 < len(self.cluster_codes):
            return (_CLUSTER_ASSUMPTION,)
        return () if np.all(self.weights == 1) else (_WEIGHT_ASSUMPTION,)

    def make_samples(self, y_true: Any, y_pred: np.ndarray) -> Samples:
        """Combine `y_true` and `y_pred` with the holdout's weights and clusters."""
        return Samples(y_true, y_pred, self.weights, self.cluster_codes)

    def draw_metric(
        self, form: MeanForm, samples: Samples, masks: Iterable[Any] = (slice(None),)
    ) -> np.ndarray:
        """Draw the metric `form` jointly on each of the `masks` of `samples`.

        Returns the draws for lower and for upper bounds: shape (2, n_masks, n_draws).
        """
        means_by_mask = [form.make_means(samples.select(mask)) for mask in masks]
        all_means = [mean for mask_means in means_by_mask for mean in mask_means]
        sides = []
        for draws in means.draw_means(all_means, self.confidence, self.seed):
            draws_by_mask = np.split(draws, len(means_by_mask))
            pairs = zip(draws_by_mask, means_by_mask, strict=True)
            sides.append([form.combine(*pair) for pair in pairs])
        return np.array(sides)

    def bound_metric(self, form: MeanForm, samples: Samples, is_lower: bool) -> float:
        """Return a lower or an upper confidence bound on the metric `form`."""
        lower, upper = self.draw_metric(form, samples)[:, 0]
        if is_lower:
            return means.compute_lower_quantile(lower, self.confidence)
        return means.compute_upper_quantile(upper, self.confidence)

    def make_means_bound(self, value: float, is_unbounded: bool = False) -> Bound:
        """Wrap `value` as a `MEANS` bound, assuming a Pareto tail if `is_unbounded`."""
        if not is_unbounded:
            return Bound(value, MEANS, self.assumptions)
        if np.isfinite(value):
            return Bound(value, MEANS, (*self.assumptions, _TAIL_ASSUMPTION))
        return Bound.from_failure(
            "Its largest values are too far apart to estimate their mean. More samples "
            "may help; or constrain a metric that is less sensitive to large errors."
        )
