"""The parameter count of a piecewise linear approximation to a curve."""

import numpy as np

# Fractions of the curve's variance below this are rounding error.
_TOLERANCE = 1e-9


def count_parameters(
    x: np.ndarray | None,
    y: np.ndarray,
    weights: np.ndarray,
    r2: float,
    max_segments: int,
) -> int:
    """Count breakpoints and slopes of the smallest piecewise linear fit with this `r2`.

    If `x` is None, the points are unordered categories, fitted by constant segments.
    """
    has_weight = weights > 0
    y = y[has_weight]
    if not len(y) or np.ptp(y) == 0:
        return 1
    weights = weights[has_weight] / weights.sum()
    if x is None:
        order = np.argsort(y)
        x = np.zeros(len(order))
        y, weights = y[order], weights[order]
    else:
        x = _standardize_values(x[has_weight], weights)
    errors, slope_gains = _compute_segment_errors(
        x, _standardize_values(y, weights), weights
    )
    max_error = 1 - r2 + _TOLERANCE
    starts, ends = _find_fewest_segments(errors, max_error, max_segments)
    # Drop slopes, in order of increasing gain, while the error is within max_error.
    slack = max(max_error - errors[starts, ends].sum(), _TOLERANCE)
    cumulative_gains = np.cumsum(np.sort(slope_gains[starts, ends]))
    n_slopes = int(np.count_nonzero(cumulative_gains > slack))
    return max(len(starts) - 1 + n_slopes, 1)


def _standardize_values(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Scale `values` to weighted mean 0 and variance 1; `weights` must sum to 1."""
    centered = values - weights @ values
    return centered / np.sqrt(weights @ centered**2)


def _compute_segment_errors(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared error of a linear fit to the points [i, j), for all i, j.

    The second array is the decrease in error relative to a constant fit.
    """
    terms = weights * np.array([np.ones(len(x)), x, y, x * x, x * y, y * y])
    cumulative_sums = np.zeros((len(terms), len(x) + 1))
    cumulative_sums[:, 1:] = terms.cumsum(axis=1)
    weight, sx, sy, sxx, sxy, syy = (
        cumulative_sums[:, None, :] - cumulative_sums[:, :, None]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        constant_error = syy - sy**2 / weight
        x_variation = sxx - sx**2 / weight
        gain = np.where(
            x_variation > 1e-14, (sxy - sx * sy / weight) ** 2 / x_variation, 0.0
        )
    gain = np.minimum(gain, constant_error)
    return np.where(weight > 0, constant_error - gain, np.inf), gain


def _find_fewest_segments(
    errors: np.ndarray, max_error: float, max_segments: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and ends of the fewest segments within `max_error`."""
    min_errors, last_starts = errors[0], []
    for _ in range(max_segments - 1):
        if min_errors[-1] <= max_error:
            break
        extended = min_errors[:, None] + errors
        last_starts.append(extended.argmin(axis=0))
        min_errors = extended.min(axis=0)
    boundaries = [len(errors) - 1]
    for starts in reversed(last_starts):
        boundaries.append(starts[boundaries[-1]])
    return np.array([*boundaries[1:], 0]), np.array(boundaries)
