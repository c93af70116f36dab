"""One-sided confidence bounds on rates, from independent binomial counts.

A rate with no trials is unknown: it may lie anywhere in [0, 1].

Several rates are combined by melding (Fay, Proschan and Brittain, 2015,
doi:10.1111/biom.12231): each rate is replaced by the beta variable whose quantiles are
its Clopper-Pearson bounds, and the bound is a quantile of the combination.

Proven, at every count: the coverage of Clopper-Pearson bounds; that the worst of the
pairwise bounds covers the extreme pair whenever that pair's bound does, so that
many groups need no correction; and that the quadrature here only widens a bound.

Not proven: the coverage of a melded bound at finite counts. It is exact in the limit of
many trials, and at equal rates, where the melded test is Fisher's exact test. Elsewhere
it rests on numerical checks: its authors' for the difference and ratio of two rates,
and this package's, by full enumeration at small counts, for those, for transformed
rates and for means of up to three rates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft
from scipy.special import betainc, betaincinv

from skfair_search._stats.pairwise_bounds import minimize_over_pairs

Transform = Callable[[np.ndarray], np.ndarray]

# Discretizing to this many points widens a bound on two rates by under 1%.
_N_POINTS = 768
# The fraction of the error rate that is spent on the tail below the first point.
_TAIL_FRACTION = 1e-4
_N_BISECTIONS = 30


def compute_rate_bounds(
    successes: ArrayLike, trials: ArrayLike, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the upper one-sided Clopper-Pearson bound of each rate.

    Examples
    --------
    >>> lower, upper = compute_rate_bounds([0, 0], [59, 0], 0.95)
    >>> upper.round(2)
    array([0.05, 1.  ])
    """
    successes, failures = _check_counts(successes, trials, confidence)
    lower = _compute_lower_bounds(successes, failures, 1 - confidence)
    return lower, 1 - _compute_lower_bounds(failures, successes, 1 - confidence)


def compute_ratio_lower_bound(
    successes: ArrayLike,
    trials: ArrayLike,
    confidence: float,
    transform: Transform = np.asarray,
    pair_mask: np.ndarray | bool = True,
) -> float:
    """Return a lower confidence bound on `min(rates) / max(rates)` over the groups.

    `transform`, a vectorized increasing map of [0, 1] onto itself, is applied to each
    rate first. `rates[i] / rates[j]` counts only where `pair_mask[i, j]` is True. The
    bound is 0 if a group has no success, or if there are fewer than two groups.

    Examples
    --------
    >>> round(compute_ratio_lower_bound([900, 1000], [4000, 4000], 0.95), 2)
    0.84
    """
    successes, failures = _check_counts(successes, trials, confidence)
    if successes.size < 2 or not successes.all():
        return 0.0
    log_ratio = _bound_min_difference(
        successes, failures, confidence, lambda rate: np.log(transform(rate)), pair_mask
    )
    return float(np.exp(log_ratio))


def compute_difference_upper_bound(
    successes: ArrayLike,
    trials: ArrayLike,
    confidence: float,
    transform: Transform = np.asarray,
    pair_mask: np.ndarray | bool = True,
) -> float:
    """Return an upper confidence bound on `max(rates) - min(rates)` over the groups.

    `transform` and `pair_mask` are as in `compute_ratio_lower_bound`. The bound is 1
    if there are fewer than two groups.

    Examples
    --------
    >>> round(compute_difference_upper_bound([900, 1000], [4000, 4000], 0.95), 2)
    0.04
    """
    successes, failures = _check_counts(successes, trials, confidence)
    if successes.size < 2:
        return 1.0
    return abs(
        _bound_min_difference(successes, failures, confidence, transform, pair_mask)
    )


def compute_mean_rate_lower_bound(
    successes: ArrayLike, trials: ArrayLike, confidence: float
) -> float:
    """Return a lower confidence bound on the unweighted mean of independent rates.

    Examples
    --------
    >>> round(compute_mean_rate_lower_bound([900, 300], [1000, 500], 0.95), 2)
    0.73
    """
    successes, failures = _check_counts(successes, trials, confidence)
    if not successes.any():
        return 0.0
    counts = zip(successes, failures, strict=True)
    rates = [_discretize_beta(*pair, confidence) for pair in counts]
    # On a common lattice, the distribution of a sum is a convolution.
    step = max(np.ptp(rate.values) for rate in rates) / (2 * _N_POINTS)
    pmf = _convolve_all([rate.to_lattice_pmf(step) for rate in rates])
    survival = pmf[::-1].cumsum()[::-1]
    n_steps = np.count_nonzero(survival[1:] >= confidence)
    return float((sum(rate.values[0] for rate in rates) + n_steps * step) / len(rates))


@dataclass(frozen=True)
class _DiscreteVariable:
    """A random variable rounded down to ascending `values`, with probabilities `pmf`.

    `survival[i]` is P(variable >= values[i]), and ends with an extra 0. The mass below
    the first value is omitted, which makes every lower bound conservative.
    """

    values: np.ndarray
    pmf: np.ndarray
    survival: np.ndarray

    def to_lattice_pmf(self, step: float) -> np.ndarray:
        """Return the probabilities of `values[0] + k * step`, rounding values down."""
        bins = ((self.values - self.values[0]) / step).astype(int)
        return np.bincount(bins, self.pmf)

    def compute_sum_survival(self, other: _DiscreteVariable, level: float) -> float:
        """Return P(self + other >= level) for independent variables."""
        return other.pmf @ self.survival[self.values.searchsorted(level - other.values)]


def _bound_min_difference(
    successes: np.ndarray,
    failures: np.ndarray,
    confidence: float,
    transform: Transform,
    pair_mask: np.ndarray | bool,
) -> float:
    """Return a lower bound on `transform(min(rates)) - transform(max(rates))`."""

    @cache
    def get_minuend(group: int) -> _DiscreteVariable:
        """Return the lower confidence distribution of `transform(rate)`."""
        rate = _discretize_beta(successes[group], failures[group], confidence)
        return replace(rate, values=transform(rate.values))

    @cache
    def get_negated_subtrahend(group: int) -> _DiscreteVariable:
        """Return the upper confidence distribution of `transform(rate)`, negated."""
        failure_rate = _discretize_beta(failures[group], successes[group], confidence)
        return replace(failure_rate, values=-transform(1 - failure_rate.values))

    def bisect_melded_bound(i: int, j: int, high: float) -> float:
        """Return the melded lower bound for group `i` minus `j`, at most `high`."""
        left, right = get_minuend(i), get_negated_subtrahend(j)
        if left.compute_sum_survival(right, high) >= confidence:
            return high
        low = loose_bounds[i, j]
        for _ in range(_N_BISECTIONS):
            middle = (low + high) / 2
            if left.compute_sum_survival(right, middle) >= confidence:
                low = middle
            else:
                high = middle
        return low

    # Two independent bounds at this error rate hold jointly at `confidence`, so their
    # difference is at most the pair's melded bound.
    error_rate = 1 - np.sqrt(confidence)
    lower = _compute_lower_bounds(successes, failures, error_rate)
    upper = 1 - _compute_lower_bounds(failures, successes, error_rate)
    loose_bounds = np.subtract.outer(transform(lower), transform(upper))
    return minimize_over_pairs(bisect_melded_bound, loose_bounds, pair_mask)


def _discretize_beta(
    successes: float, failures: float, confidence: float
) -> _DiscreteVariable:
    """Return the variable whose quantiles are a rate's lower Clopper-Pearson bounds."""
    if successes == 0:
        return _DiscreteVariable(np.zeros(1), np.ones(1), np.array([1.0, 0.0]))
    tail = _TAIL_FRACTION * (1 - confidence)
    first, last = betaincinv(successes, failures + 1, [tail, 1 - tail])
    # The grid is denser near 0, where a ratio is most sensitive to rounding.
    values = np.linspace(np.sqrt(first), np.sqrt(last), _N_POINTS) ** 2
    survival = np.append(1 - betainc(successes, failures + 1, values), 0.0)
    return _DiscreteVariable(values, -np.diff(survival), survival)


def _compute_lower_bounds(
    successes: np.ndarray, failures: np.ndarray, error_rate: float
) -> np.ndarray:
    """Return the lower Clopper-Pearson bounds at confidence `1 - error_rate`."""
    quantiles = betaincinv(np.maximum(successes, 1), failures + 1, error_rate)
    return np.where(successes > 0, quantiles, 0.0)


def _convolve_all(pmfs: list[np.ndarray]) -> np.ndarray:
    """Convolve `pmfs` by divide and conquer; a running convolution is quadratic."""
    if len(pmfs) == 1:
        return pmfs[0]
    left, right = _convolve_all(pmfs[::2]), _convolve_all(pmfs[1::2])
    length = len(left) + len(right) - 1
    n_fft = fft.next_fast_len(length, real=True)
    return fft.irfft(fft.rfft(left, n_fft) * fft.rfft(right, n_fft), n_fft)[:length]


def _check_counts(
    successes: ArrayLike, trials: ArrayLike, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """Validate the arguments, and return the successes and the failures as floats."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence!r}.")
    counts = np.array(np.broadcast_arrays(successes, trials), dtype=float)
    successes, trials = counts
    if not np.all((counts % 1 == 0) & (successes >= 0) & (successes <= trials)):
        raise ValueError("Counts must be integers, with 0 <= successes <= trials.")
    return successes, trials - successes
