"""ParEGO's surrogate: a forest that ranks new points by expected improvement."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr
from sklearn.ensemble import ExtraTreesRegressor

from skfair_search._search.samplers.unit_space import Point, UnitSpace

_N_TREES = 24
_MAX_TRAINING_POINTS = 300
_N_RANDOM_POINTS = 60
_N_PARENTS = 3
_N_CHILDREN = 30
_NOISE_SCALES = (0.05, 0.15)


def propose_by_expected_improvement(
    space: UnitSpace,
    points: list[Point],
    train_sizes: np.ndarray,
    losses: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[Iterator[Point]]:
    """Yield, per column of `losses`, new points by decreasing expected improvement.

    `losses` has shape (n_points, n_weight_vectors), and `train_sizes` (n_points,). One
    multi-output forest is fitted on a bounded number of `points`, so that the cost does
    not grow with the length of the search.
    """
    # The logarithm separates small losses, and limits the influence of outliers.
    excess = losses - losses.min(axis=0)
    losses = np.log(excess + 0.2 * np.median(excess, axis=0) + 1e-9)
    order = losses.argsort(axis=0, kind="stable")
    best_rank = order.argsort(axis=0).min(axis=1)
    # Train on the best points of each column, plus a random sample of the others.
    is_top_ranked = best_rank < _MAX_TRAINING_POINTS / (2 * losses.shape[1])
    priority = np.where(is_top_ranked, 0, rng.random(len(points)))
    indices = np.argsort(priority, kind="stable")[:_MAX_TRAINING_POINTS]
    forest = ExtraTreesRegressor(
        _N_TREES, max_features=0.8, random_state=rng.integers(2**32)
    )
    X_train = _make_features(space, [points[i] for i in indices], train_sizes[indices])
    forest.fit(X_train, losses[indices] if losses.shape[1] > 1 else losses[indices, 0])

    proposals = space.sample_latin_hypercube(_N_RANDOM_POINTS, rng)
    parents = [points[index] for index in np.unique(order[:_N_PARENTS])]
    for parent in parents:
        proposals += _sample_offspring(parent, parents, rng)
    X = _make_features(space, proposals, np.full(len(proposals), train_sizes.max()))
    by_tree = [tree.predict(X, check_input=False) for tree in forest.estimators_]
    predictions = np.reshape(by_tree, (_N_TREES, len(proposals), -1))
    improvements = _compute_expected_improvement(
        predictions.mean(axis=0), predictions.std(axis=0) + 1e-9, losses.min(axis=0)
    )
    for column in improvements.T:
        yield (proposals[index] for index in np.argsort(-column, kind="stable"))


def _make_features(
    space: UnitSpace, points: list[Point], train_sizes: np.ndarray
) -> np.ndarray:
    """Return the forest's inputs: the encoded `points`, and the log training size."""
    features = np.column_stack([space.encode_points(points), np.log(train_sizes)])
    return features.astype(np.float32)


def _sample_offspring(
    point: Point, parents: list[Point], rng: np.random.Generator
) -> list[Point]:
    """Return random points between `point` and other `parents`, with Gaussian noise.

    Parameters that suit all weight vectors tend to lie between good points.
    """
    targets = np.array([p.position for p in parents if p.branch == point.branch])
    directions = targets[rng.integers(len(targets), size=_N_CHILDREN)] - point.position
    noise = rng.normal(size=directions.shape)
    noise *= rng.choice(_NOISE_SCALES, (_N_CHILDREN, 1))
    positions = point.position + directions * rng.random(directions.shape) + noise
    return [Point(point.branch, position) for position in positions.clip(0, 1)]


def _compute_expected_improvement(
    mean: np.ndarray, std: np.ndarray, best_loss: np.ndarray
) -> np.ndarray:
    """Return E[max(best_loss - loss, 0)] for a normally distributed loss."""
    z = (best_loss - mean) / std
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return std * (z * ndtr(z) + density)
