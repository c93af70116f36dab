"""Pareto dominance and hypervolume, for points whose objectives are all maximized."""

import moocore
import numpy as np

#: With more objectives, an exact hypervolume after each point takes too long.
MAX_EXACT_OBJECTIVES = 3
_N_DRAWS = 2**14
_BATCH_SIZE = 2**9


def find_non_dominated(points: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return a mask of the Pareto front of `points[mask]`, without later duplicates."""
    indices = np.flatnonzero(mask)
    indices = indices[np.unique(points[indices], axis=0, return_index=True)[1]]
    is_on_front = np.zeros(len(points), dtype=bool)
    if points.shape[1] == 1:
        is_on_front[indices[-1:]] = True
    elif len(indices):
        is_on_front[indices] = moocore.is_nondominated(points[indices], maximise=True)
    return is_on_front


def compute_running_hypervolume(points: np.ndarray) -> np.ndarray:
    """Return the hypervolume of `points[: k + 1]` relative to the origin, for each k.

    It is exact up to `MAX_EXACT_OBJECTIVES`, and a Monte Carlo estimate beyond.
    """
    volumes = np.zeros(len(points))
    is_positive = (points > 0).all(axis=1)
    if is_positive.any():
        is_exact = points.shape[1] <= MAX_EXACT_OBJECTIVES
        compute_volumes = _compute_exact_volumes if is_exact else _estimate_volumes
        volumes[is_positive] = compute_volumes(points[is_positive])
    return np.maximum.accumulate(volumes)


def _compute_exact_volumes(points: np.ndarray) -> np.ndarray:
    """Return the hypervolume after each point that extends the front; 0 for others."""
    front = points[:0]
    volumes = np.zeros(len(points))
    for index, point in enumerate(points):
        if not (front >= point).all(axis=1).any():
            front = np.vstack([front[(front > point).any(axis=1)], point])
            origin = np.zeros_like(point)
            volumes[index] = moocore.hypervolume(front, ref=origin, maximise=True)
    return volumes


def _estimate_volumes(points: np.ndarray) -> np.ndarray:
    """Estimate the running hypervolume by importance sampling.

    Each draw is credited to the first point that dominates it. Half of the draws are
    uniform in the bounding box, which suits points whose boxes overlap much. The others
    come from the points' boxes (Karp and Luby), which suits many objectives, where
    those boxes fill almost none of the bounding box.
    """
    rng = np.random.default_rng(0)
    extent = points.max(axis=0)
    corners = points / extent
    sizes = corners.prod(axis=1)
    columns = np.ascontiguousarray(corners.T, dtype=np.float32)
    increments = np.zeros(len(points))
    for _ in range(_N_DRAWS // _BATCH_SIZE):
        draws = rng.random((_BATCH_SIZE, len(extent)))
        draws[::2] *= rng.choice(corners, _BATCH_SIZE // 2, p=sizes / sizes.sum())
        dominates = np.ones((_BATCH_SIZE, len(points)), dtype=bool)
        for column, values in zip(columns, draws.T.astype(np.float32), strict=True):
            dominates &= column >= values[:, None]
        n_dominating = dominates.sum(axis=1)
        density = (1 + n_dominating / sizes.sum()) / 2
        np.add.at(increments, dominates.argmax(axis=1), (n_dominating > 0) / density)
    return increments.cumsum() * extent.prod() / _N_DRAWS
