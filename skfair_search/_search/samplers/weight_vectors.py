"""ParEGO's weight vectors: uniform on the part of the simplex that the user allows."""

from numbers import Real
from typing import Any

import numpy as np

from skfair_search._selection.criteria import Criteria
from skfair_search._utils.messages import suggest_names

_N_STEPS_PER_OBJECTIVE = 10


def check_weight_bounds(weight_bounds: Any, criteria: Criteria) -> np.ndarray:
    """Validate `weight_bounds`, and return feasible bounds, shape (n_objectives, 2)."""
    names = criteria.objectives
    bounds = np.tile([0.0, 1.0], (len(names), 1))
    for name, pair in (weight_bounds or {}).items():
        objective = criteria.resolve_metric_name(name)
        if objective not in names:
            raise ValueError(
                f"{name!r} in weight_bounds is not an objective of this search. "
                + suggest_names(name, names)
            )
        is_pair = np.shape(pair) == (2,) and all(isinstance(v, Real) for v in pair)
        if not (is_pair and 0 <= pair[0] <= pair[1] <= 1):
            raise ValueError(
                f"weight_bounds[{name!r}] must be (low, high) with "
                f"0 <= low <= high <= 1, got {pair!r}."
            )
        bounds[names.index(objective)] = pair
    low, high = bounds.T
    if low.sum() > 1 + 1e-9 or high.sum() < 1 - 1e-9:
        raise ValueError(
            f"The weights of {list(names)} sum to 1, which weight_bounds="
            f"{weight_bounds!r} does not allow."
        )
    # As the weights sum to 1, the bounds of the other objectives limit each one.
    feasible_low = np.maximum(low, 1 - (high.sum() - high))
    feasible_high = np.minimum(high, 1 - (low.sum() - low))
    return np.column_stack([feasible_low, feasible_high])


def draw_weights(bounds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a weight vector that sums to 1 and lies within `bounds`.

    Uses Gibbs sampling on random pairs, as rejection sampling fails on tight bounds.
    """
    low, high = bounds.T
    widths = high - low
    weights = low + widths * (1 - low.sum()) / max(widths.sum(), 1e-12)
    for _ in range(_N_STEPS_PER_OBJECTIVE * (len(weights) - 1)):
        first, second = rng.permutation(len(weights))[:2]
        total = weights[first] + weights[second]
        min_weight = max(low[first], total - high[second])
        max_weight = min(high[first], total - low[second])
        weights[first] = min_weight + rng.random() * (max_weight - min_weight)
        weights[second] = total - weights[first]
    return weights
