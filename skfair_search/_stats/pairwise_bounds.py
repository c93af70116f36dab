"""The minimum of a confidence bound over pairs of groups, by branch and bound."""

from collections.abc import Callable

import numpy as np


def minimize_over_pairs(
    compute_bound: Callable[[int, int, float], float],
    loose_bounds: np.ndarray,
    pair_mask: np.ndarray | bool,
) -> float:
    """Return the minimum of 0 and `compute_bound(i, j, current_minimum)` for i != j.

    Only pairs with `pair_mask[i, j]` count. `loose_bounds[i, j]` is a cheap lower bound
    on a pair's result, which prunes the pairs that cannot lower the minimum.

    The minimum covers the extreme pair whenever that pair's bound does, so it needs no
    correction for multiple comparisons.
    """
    loose_bounds = np.where(pair_mask, loose_bounds, np.inf)
    np.fill_diagonal(loose_bounds, np.inf)
    minimum = 0.0
    for flat_index in np.argsort(loose_bounds, axis=None):
        i, j = divmod(int(flat_index), len(loose_bounds))
        if loose_bounds[i, j] >= minimum:
            break
        minimum = min(minimum, compute_bound(i, j, minimum))
    return float(minimum)
