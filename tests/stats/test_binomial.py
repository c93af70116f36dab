from functools import reduce
from itertools import permutations, product

import numpy as np
import pytest
from scipy import integrate, stats

from skfair_search._stats.binomial import (
    compute_difference_upper_bound,
    compute_mean_rate_lower_bound,
    compute_rate_bounds,
    compute_ratio_lower_bound,
)

Z = stats.norm.ppf(0.95)


def jaccard_to_f1(jaccard):
    return 2 * jaccard / (1 + jaccard)


def compute_max_miscoverage(bound, compute_true_value, trials, n_rates):
    """Return the maximum over rates of P(lower bound > true value), by enumeration."""
    outcomes = product(*(range(n + 1) for n in trials))
    bounds = np.array([bound(successes) for successes in outcomes])
    axis = np.linspace(0.001, 0.999, n_rates)
    probabilities = reduce(
        np.kron, (stats.binom.pmf(np.arange(n + 1), n, axis[:, None]) for n in trials)
    )
    true_values = compute_true_value(np.array(list(product(axis, repeat=len(trials)))))
    return (probabilities * (bounds > true_values[:, None])).sum(axis=1).max()


SMALL_CASES = [((1, 1), 0.95), ((3, 25), 0.95), ((12, 12), 0.8), ((3, 4, 3), 0.9)]


@pytest.mark.parametrize("transform", [np.asarray, jaccard_to_f1])
@pytest.mark.parametrize(("trials", "confidence"), SMALL_CASES)
@pytest.mark.slow
def test_disparity_bounds_cover_at_small_counts(trials, confidence, transform):
    n_rates = 80 if len(trials) == 2 else 20
    ratio = compute_max_miscoverage(
        lambda k: compute_ratio_lower_bound(k, trials, confidence, transform),
        lambda p: transform(p).min(axis=1) / transform(p).max(axis=1),
        trials,
        n_rates,
    )
    difference = compute_max_miscoverage(
        lambda k: -compute_difference_upper_bound(k, trials, confidence, transform),
        lambda p: -np.ptp(transform(p), axis=1),
        trials,
        n_rates,
    )
    assert max(ratio, difference) <= 1 - confidence


@pytest.mark.parametrize(("trials", "confidence"), SMALL_CASES)
def test_mean_bound_covers_at_small_counts(trials, confidence):
    miscoverage = compute_max_miscoverage(
        lambda k: compute_mean_rate_lower_bound(k, trials, confidence),
        lambda p: p.mean(axis=1),
        trials,
        80 if len(trials) == 2 else 20,
    )
    assert miscoverage <= 1 - confidence


def test_rate_bounds_equal_scipy():
    lower, upper = compute_rate_bounds(np.arange(13), 12, 0.9)
    for k in range(13):
        greater = stats.binomtest(k, 12, alternative="greater").proportion_ci(0.9)
        less = stats.binomtest(k, 12, alternative="less").proportion_ci(0.9)
        assert (lower[k], upper[k]) == pytest.approx((greater.low, less.high))


def test_large_samples_are_about_as_tight_as_normal_theory():
    k, n = np.array([900, 2000]), np.array([4000, 8000])
    p = k / n
    margin = Z * np.sqrt(np.sum(p * (1 - p) / n))
    log_margin = Z * np.sqrt(np.sum((1 - p) / k))
    widths = [
        (compute_difference_upper_bound(k, n, 0.95) - np.ptp(p)) / margin,
        np.log(p[0] / p[1] / compute_ratio_lower_bound(k, n, 0.95)) / log_margin,
        (p.mean() - compute_mean_rate_lower_bound(k, n, 0.95)) / (margin / 2),
    ]
    assert widths == pytest.approx([1, 1, 1], abs=0.035)


@pytest.mark.parametrize("n", [10, 300])
def test_quadrature_is_slightly_conservative(n):
    k = (n // 5, n // 2)
    low, high = stats.beta(k[0], n - k[0] + 1), stats.beta(k[1] + 1, n - k[1])
    ratio = compute_ratio_lower_bound(k, [n, n], 0.95)
    difference = compute_difference_upper_bound(k, [n, n], 0.95)
    for boundary in (lambda b: ratio * b, lambda b: b - difference):
        tail, _ = integrate.fixed_quad(
            lambda b, boundary=boundary: high.pdf(b) * low.cdf(boundary(b)), 0, 1, n=400
        )
        assert 0.048 < tail <= 0.05


@pytest.mark.parametrize(
    ("bound", "worst"),
    [(compute_ratio_lower_bound, min), (compute_difference_upper_bound, max)],
)
def test_many_groups_give_the_worst_pair(bound, worst):
    rng = np.random.default_rng(0)
    n = rng.integers(30, 3000, 8)
    k = rng.binomial(n, 0.4)
    pairs = [bound(k[[*p]], n[[*p]], 0.95) for p in permutations(range(8), 2)]
    assert bound(k, n, 0.95) == pytest.approx(worst(pairs))


def test_bounds_with_no_successes():
    assert compute_ratio_lower_bound([0, 0], [50, 80], 0.95) == 0
    assert compute_mean_rate_lower_bound([0, 0], [50, 80], 0.95) == 0
    difference = compute_difference_upper_bound([0, 0], [50, 80], 0.95)
    assert difference == pytest.approx(1 - 0.05 ** (1 / 50), rel=0.01)


def test_ratio_bound_with_no_failures():
    bound = compute_ratio_lower_bound([50, 80], [50, 80], 0.95)
    assert bound == pytest.approx(0.05 ** (1 / 50), rel=0.001)


def test_a_rate_without_trials_is_bounded_only_by_zero_and_one():
    k, n = [0, 30], [0, 100]
    lower, upper = compute_rate_bounds(k, n, 0.95)
    assert (lower[0], upper[0]) == (0, 1)
    assert compute_ratio_lower_bound(k, n, 0.95) == 0
    assert compute_difference_upper_bound(k, n, 0.95) == pytest.approx(
        1 - lower[1], abs=1e-3
    )
    assert compute_mean_rate_lower_bound(k, n, 0.95) == pytest.approx(
        lower[1] / 2, abs=1e-3
    )
    assert compute_difference_upper_bound([0, 0], [0, 0], 0.95) == 1


def test_one_group_is_no_evidence_of_parity():
    assert compute_ratio_lower_bound([30], [100], 0.95) == 0
    assert compute_difference_upper_bound([30], [100], 0.95) == 1


@pytest.mark.parametrize(
    "arguments", [(3, 2, 0.9), (-1, 2, 0.9), (0.5, 2, 0.9), (np.nan, 2, 0.9), (1, 2, 1)]
)
def test_invalid_arguments_raise(arguments):
    with pytest.raises(ValueError, match="must"):
        compute_rate_bounds(*arguments)
