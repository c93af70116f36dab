"""One-sided confidence bounds on functions of weighted means of clustered samples.

Clusters are drawn independently; an independent sample is a cluster of size 1. Each
mean gets the Bayesian bootstrap's distribution over the clusters, plus one
pseudo-observation with the worst possible value, as in Gaffke's bound. Its weight is
that of a large cluster, and at least the maximum sample weight. It represents what the
data missed, so the bound stays wide with few clusters, rare events or uneven weights.
For a rate of unweighted samples, the quantiles are the Clopper-Pearson bounds.

A function of several means is bounded by a quantile of its value over joint draws,
each mean taken from the side that makes the function worse.

A beta variable with the bootstrap's mean and variance replaces resampling, and a normal
copula joins the means. Coverage is checked by simulation, not proven.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from skfair_search._stats.arrays import safe_divide
from skfair_search._stats.pairwise_bounds import minimize_over_pairs

# With this many draws beyond a bound, its error rate has a Monte Carlo error of 7%.
_N_TAIL_DRAWS = 200
_MAX_DRAWS = 200_000


@dataclass(frozen=True)
class Mean:
    """A weighted mean of `values`, whose mean in any cluster lies in [`low`, `high`].

    `cluster_codes` has each sample's cluster, in a numbering common to all means.
    `min_pseudo_weight` is a lower limit on the weight of the pseudo-observation.
    `bias` is the maximum by which the mean overstates its estimand, in expectation.
    """

    values: np.ndarray
    weights: np.ndarray
    cluster_codes: np.ndarray
    low: float = 0.0
    high: float = 1.0
    min_pseudo_weight: float = 0.0
    bias: float = 0.0


def draw_means(
    means: Sequence[Mean], confidence: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return joint draws for lower and for upper bounds, of shape (n_means, n_draws).

    A mean with zero total weight is unknown: it may lie anywhere in its range.

    Examples
    --------
    >>> all_zero = Mean(np.zeros(59), np.ones(59), np.arange(59))
    >>> lower, upper = draw_means([all_zero], 0.95, seed=0)
    >>> round(compute_upper_quantile(upper[0], 0.95), 2)
    0.05
    """
    rng = np.random.default_rng(seed)
    n_draws = min(round(_N_TAIL_DRAWS / (1 - confidence)), _MAX_DRAWS)
    summaries = list(map(_summarize_clusters, means))
    ranks = _draw_copula_ranks(summaries, n_draws, rng)
    # All means use the same quantiles, since one unseen cluster can affect them all.
    quantiles = (np.arange(n_draws) + 0.5) / n_draws
    lower, upper = np.empty((2, len(means), n_draws))
    for i, (mean, summary) in enumerate(zip(means, summaries, strict=True)):
        if not len(summary.cluster_codes):
            lower[i], upper[i] = mean.low, mean.high
            continue
        draws = np.sort(summary.draw_beta(n_draws, rng))[ranks[i]]
        pseudo_fraction = 1 - quantiles**summary.pseudo_weight
        lower[i] = draws + pseudo_fraction * (mean.low - draws) - mean.bias
        upper[i] = draws + pseudo_fraction * (mean.high - draws)
    return lower, upper


def compute_lower_quantile(draws: np.ndarray, confidence: float) -> float:
    """Return the `1 - confidence` quantile of `draws`, treating NaN as -inf."""
    sorted_draws = np.sort(np.where(np.isnan(draws), -np.inf, draws))
    return float(sorted_draws[int((1 - confidence) * (len(draws) - 1))])


def compute_upper_quantile(draws: np.ndarray, confidence: float) -> float:
    """Return the `confidence` quantile of `draws`, treating NaN as +inf."""
    return -compute_lower_quantile(-draws, confidence)


@np.errstate(divide="ignore", invalid="ignore")
def compute_disparity_bound(
    lower: np.ndarray,
    upper: np.ndarray,
    confidence: float,
    is_ratio: bool,
    pair_mask: np.ndarray | bool = True,
) -> float:
    """Return a lower bound on min / max over groups, or an upper bound on max - min.

    `lower` and `upper` are draws as from `draw_means`, of shape (n_groups, n_draws).
    Group i as the minimum and group j as the maximum count only if `pair_mask[i, j]`.
    """
    if len(lower) < 2:
        return 0.0 if is_ratio else np.inf
    if is_ratio:
        lower, upper = np.log(lower.clip(min=0)), np.log(upper)
    # Two bounds at half the error rate (Bonferroni) are looser than the pair's bound.
    level = (1 + confidence) / 2
    loose_bounds = np.subtract.outer(
        [compute_lower_quantile(draws, level) for draws in lower],
        [compute_upper_quantile(draws, level) for draws in upper],
    )
    minimum = minimize_over_pairs(
        lambda i, j, _: compute_lower_quantile(lower[i] - upper[j], confidence),
        loose_bounds,
        pair_mask,
    )
    return float(np.exp(minimum) if is_ratio else abs(minimum))


def estimate_tail_mean(values: np.ndarray) -> float:
    """Estimate E[V | V > max(values)] by fitting a Pareto tail to the positive values.

    The mean of an unbounded variable has no distribution-free bound, so this
    extrapolates from the largest values with Hill's estimator. The result is infinite
    for a tail too heavy to have a mean.
    """
    values = np.sort(values[values > 0])
    if len(values) < 2:
        return np.inf if len(values) else 0.0
    n_tail = int(np.sqrt(len(values))) + 1
    log_tail = np.log(values[-n_tail:])
    tail_index = np.mean(log_tail[1:] - log_tail[0])
    return float(values[-1] / (1 - tail_index)) if tail_index < 1 else np.inf


def get_cluster_codes(clusters: np.ndarray | None, n_samples: int) -> np.ndarray:
    """Encode `clusters` as 0, 1, ...; if None, each sample is a separate cluster."""
    if clusters is None:
        return np.arange(n_samples)
    return np.unique(clusters, return_inverse=True)[1]


def compute_effective_size(weights: np.ndarray, cluster_codes: np.ndarray) -> float:
    """Return Kish's effective number of clusters; 0 if all `weights` are 0."""
    totals = np.bincount(cluster_codes, weights)
    return float(compute_kish_size(totals.sum(), totals @ totals))


def compute_kish_size(
    total: np.ndarray | float, sum_of_squares: np.ndarray | float
) -> np.ndarray:
    """Return Kish's effective sample size, from sum(w) and sum(w**2) of the weights."""
    return safe_divide(np.asarray(total) ** 2, np.asarray(sum_of_squares), empty=0.0)


def estimate_large_cluster_weight(
    weights: np.ndarray, cluster_codes: np.ndarray
) -> float:
    """Return the total weight of a typical large cluster, at least `max(weights)`."""
    totals = np.bincount(cluster_codes, weights)
    # The maximum cluster weight is an outlier, so use sum(w**3) / sum(w**2).
    return float(max(np.average(totals, weights=totals**2), weights.max()))


def compute_cluster_means(
    values: np.ndarray, weights: np.ndarray, cluster_codes: np.ndarray
) -> np.ndarray:
    """Return the weighted mean of each cluster of positive weight, ordered by code."""
    totals = np.bincount(cluster_codes, weights)
    return np.bincount(cluster_codes, weights * values)[totals > 0] / totals[totals > 0]


def compute_mean_standard_error(mean: Mean) -> float:
    """Return the cluster-robust standard error of `mean`."""
    return float(np.linalg.norm(_summarize_clusters(mean).influence))


@dataclass(frozen=True)
class _ClusterSummary:
    """A `Mean` aggregated over the clusters of positive weight, `cluster_codes`.

    `influence` has each cluster's contribution to the error of `value`. `minimum` and
    `maximum` are the extreme cluster means. `pseudo_weight` is the weight of the
    pseudo-observation, relative to the total weight.
    """

    cluster_codes: np.ndarray
    influence: np.ndarray
    value: float = np.nan
    minimum: float = np.nan
    maximum: float = np.nan
    pseudo_weight: float = np.nan

    def draw_beta(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from a beta on [minimum, maximum] with the bootstrap's moments."""
        below, above = self.value - self.minimum, self.maximum - self.value
        variance = self.influence @ self.influence
        if min(below, above, variance) <= 0:
            return np.full(n_draws, self.value)
        concentration = below * above / variance / (below + above)
        fractions = rng.beta(concentration * below, concentration * above, n_draws)
        return self.minimum + fractions * (below + above)


def _summarize_clusters(mean: Mean) -> _ClusterSummary:
    """Return the weighted mean and the influence of each cluster of nonzero weight."""
    weights = np.bincount(mean.cluster_codes, mean.weights)
    codes = np.flatnonzero(weights)
    if not len(codes):
        return _ClusterSummary(codes, np.empty(0))
    total = weights.sum()
    means = compute_cluster_means(mean.values, mean.weights, mean.cluster_codes)
    value = weights[codes] @ means / total
    influence = weights[codes] * (means - value) / total
    large_weight = estimate_large_cluster_weight(mean.weights, mean.cluster_codes)
    weight = max(large_weight, mean.min_pseudo_weight) / total
    return _ClusterSummary(codes, influence, value, means.min(), means.max(), weight)


def _draw_copula_ranks(
    summaries: list[_ClusterSummary], n_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the ranks of normal draws that are correlated like the means' errors."""
    codes = np.concatenate([summary.cluster_codes for summary in summaries])
    indptr = np.cumsum([0, *(len(summary.cluster_codes) for summary in summaries)])
    # The dot products of normalized influence vectors are correlations.
    normalized = [s.influence / (np.linalg.norm(s.influence) or 1) for s in summaries]
    shape = len(summaries), codes.max(initial=0) + 1
    influence = sparse.csr_array((np.concatenate(normalized), codes, indptr), shape)
    variances, axes = np.linalg.eigh((influence @ influence.T).toarray())
    normal = rng.standard_normal((len(summaries), n_draws))
    order = (axes * np.sqrt(variances.clip(min=0)) @ normal).argsort(axis=1)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(n_draws), axis=1)
    return ranks
