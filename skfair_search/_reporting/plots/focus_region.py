"""The region of the objective space that ParEGO's `weight_bounds` target."""

from typing import Any

import numpy as np

# In multiples of the objectives' ranges, so that the rays extend beyond the axes.
_RAY_LENGTH = 1000


def compute_focus_region(search: Any, x: str, y: str) -> np.ndarray | None:
    """Return the (3, 2) vertices of the region in metrics `x` and `y`, or None.

    The Tchebycheff optimum of a weight vector lies where the weighted losses are
    equal, so on the ray from the ideal point along the inverse weights.
    """
    bounds = getattr(search, "weight_bounds_", {})
    if x not in bounds or y not in bounds:
        return None
    x_max, y_min = _maximize_weight_ratio(bounds, x, y)
    y_max, x_min = _maximize_weight_ratio(bounds, y, x)
    if max(x_min, y_min) < 1e-9 or not x_max + y_max:
        return None
    rays = np.array([[y_min, x_max], [y_max, x_min]])
    # An objective with zero weight does not constrain the direction.
    rays[~rays.any(axis=1)] = rays.sum(axis=0)
    first, second = _RAY_LENGTH * rays / rays.sum(axis=1, keepdims=True)
    best, worst = np.transpose([search.objective_ranges_[name] for name in (x, y)])
    loss_signs = [-1 if search.greater_is_better_[name] else 1 for name in (x, y)]
    spans = np.where(worst != best, worst - best, loss_signs)
    return best + spans * np.array([[0, 0], first, second])


def _maximize_weight_ratio(
    bounds: dict[str, tuple[float, float]], numerator: str, denominator: str
) -> tuple[float, float]:
    """Return the weights within `bounds` that maximize `numerator / denominator`."""
    other_names = bounds.keys() - {numerator, denominator}
    max_other_weight = sum(bounds[name][1] for name in sorted(other_names))
    max_weight = bounds[numerator][1]
    return max_weight, max(bounds[denominator][0], 1 - max_weight - max_other_weight)
