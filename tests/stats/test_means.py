import numpy as np
import pytest
from scipy.stats import norm

from skfair_search._stats.binomial import compute_rate_bounds, compute_ratio_lower_bound
from skfair_search._stats.means import (
    Mean,
    compute_disparity_bound,
    compute_effective_size,
    compute_lower_quantile,
    compute_upper_quantile,
    draw_means,
    estimate_tail_mean,
)


def make_rate_mean(successes, trials, cluster_size=1, first_cluster=0):
    clusters = np.repeat(np.arange(trials), cluster_size)
    return Mean(
        clusters < successes, np.full(len(clusters), 2.5), clusters + first_cluster
    )


@pytest.mark.parametrize("confidence", [0.95, 0.99])
@pytest.mark.parametrize("cluster_size", [1, 7])
@pytest.mark.parametrize("successes", [0, 3, 50, 60])
def test_a_rate_of_equal_clusters_gets_clopper_pearson(
    successes, cluster_size, confidence
):
    lower, upper = draw_means(
        [make_rate_mean(successes, 60, cluster_size)], confidence, seed=0
    )
    actual = (
        compute_lower_quantile(lower[0], confidence),
        compute_upper_quantile(upper[0], confidence),
    )
    np.testing.assert_allclose(
        actual, compute_rate_bounds(successes, 60, confidence), atol=0.005
    )


def test_a_ratio_of_independent_rates_is_close_to_the_melded_bound():
    groups = [
        make_rate_mean(k, 1000, first_cluster=1000 * i)
        for i, k in enumerate([300, 400, 350])
    ]
    actual = compute_disparity_bound(
        *draw_means(groups, 0.95, seed=0), 0.95, is_ratio=True
    )
    assert actual == pytest.approx(
        compute_ratio_lower_bound([300, 400, 350], 1000, 0.95), 0.01
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_means_of_the_same_clusters_are_correlated(sign):
    rng, clusters = np.random.default_rng(0), np.arange(5000)
    first = rng.uniform(-1, 1, 5000)
    second = 0.3 + 0.5 * sign * first
    pair = [Mean(values, np.ones(5000), clusters, -1, 1) for values in (first, second)]
    actual = compute_disparity_bound(
        *draw_means(pair, 0.95, seed=0), 0.95, is_ratio=False
    )
    differences = second - first
    error = differences.std() / np.sqrt(5000)
    assert actual == pytest.approx(
        differences.mean() + norm.ppf(0.95) * error, abs=0.001
    )


def test_a_mean_without_weight_spans_its_whole_range():
    weightless = Mean(np.ones(5), np.zeros(5), np.arange(5))
    lower, upper = draw_means([weightless], 0.95, seed=0)
    assert not lower.any() and np.all(upper == 1)


def test_tail_mean_equals_the_pareto_mean_beyond_the_largest_value():
    quantiles = (np.arange(10_000) + 0.5) / 10_000
    assert estimate_tail_mean(quantiles**-0.5) == pytest.approx(
        2 * quantiles[0] ** -0.5, rel=0.02
    )
    assert estimate_tail_mean(quantiles**-1.5) == np.inf


def test_the_effective_size_weights_clusters_by_their_totals():
    assert compute_effective_size(np.array([1, 1, 2, 0]), np.array([0, 0, 1, 2])) == 2
