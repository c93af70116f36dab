"""The search space as unit cubes, one for each branch, for model-based strategies."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.stats import rv_discrete

from skfair_search._data.hashing.fingerprints import compute_fingerprint
from skfair_search._estimators.pipelines import Params
from skfair_search._search.samplers.space import Space

# Unbounded distributions have infinite quantiles at 0 and 1.
_MIN_QUANTILE = 1e-4
_N_EMPIRICAL_DRAWS = 64


@dataclass(frozen=True)
class Point:
    """A candidate, as a position in the unit cube of one branch."""

    branch: int
    position: np.ndarray


class Choices:
    """A dimension that maps equal bins (levels) of [0, 1] to a list of values."""

    def __init__(self, values: Any) -> None:
        self.is_ordered = all(
            isinstance(v, Real) and not isinstance(v, bool) for v in values
        )
        self.values = sorted(values) if self.is_ordered else list(values)
        self.n_levels = len(self.values)
        self._levels = {
            compute_fingerprint(value): level for level, value in enumerate(self.values)
        }

    def get_level(self, position: Any) -> Any:
        """Return the index of the bin that contains `position`."""
        levels = (np.asarray(position) * self.n_levels).astype(int)
        return np.minimum(levels, self.n_levels - 1)

    def get_center(self, level: Any) -> Any:
        """Return the position of the center of bin `level`."""
        return (level + 0.5) / self.n_levels

    def compute_value(self, position: float) -> Any:
        """Return the parameter value at `position` in [0, 1]."""
        return self.values[self.get_level(position)]

    def compute_position(self, value: Any) -> float | None:
        """Return the position of `value` in [0, 1], or None if it has none."""
        level: Any = self._levels.get(compute_fingerprint(value))
        if level is None and self.is_ordered and isinstance(value, Real):
            level = np.interp(float(value), self.values, range(self.n_levels))
        return None if level is None else self.get_center(level)


class Quantiles:
    """A dimension that maps [0, 1] to the quantiles of a scipy distribution."""

    is_ordered = True

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution
        unfrozen = getattr(distribution, "dist", distribution)
        self._is_discrete = isinstance(unfrozen, rv_discrete)
        # To scikit-learn, max_features=1 is one column and 1.0 is all of them.
        self._draws_integers = isinstance(distribution.rvs(random_state=0), Integral)

    def compute_value(self, position: float) -> float:
        """Return the parameter value at `position` in [0, 1]."""
        quantile = np.clip(position, _MIN_QUANTILE, 1 - _MIN_QUANTILE)
        value = float(self._distribution.ppf(quantile))
        return int(value) if self._draws_integers else value

    def compute_position(self, value: Any) -> float | None:
        """Return the position of `value` in [0, 1], or None if it has none."""
        if not isinstance(value, Real):
            return None
        edges = [float(value) - 1, value] if self._is_discrete else [value]
        return float(np.mean(self._distribution.cdf(edges)))


class UnitSpace:
    """A search space in which every parameter is mapped to [0, 1]."""

    def __init__(self, space: Space) -> None:
        self.branches = [
            {name: _make_dimension(branch[name]) for name in sorted(branch)}
            for branch in space.branches
        ]
        self._offsets = np.cumsum([len(self.branches), *map(len, self.branches)])
        self._point_cache: dict[int, Point | None] = {}

    def decode_point(self, point: Point) -> Params:
        """Return the estimator parameters at `point`."""
        dimensions = self.branches[point.branch]
        return {
            name: dimensions[name].compute_value(position)
            for name, position in zip(dimensions, point.position, strict=True)
        }

    def locate_candidate(self, candidate: int, params: Params) -> Point | None:
        """Return the point nearest to `params`, cached by the index `candidate`.

        After a warm start, `params` may be outside the space and the result None.
        """
        if candidate not in self._point_cache:
            self._point_cache[candidate] = self._find_nearest_point(params)
        return self._point_cache[candidate]

    def _find_nearest_point(self, params: Params) -> Point | None:
        """Return `params` as a point of the branch with the fewest mismatches."""
        nearest_point = None
        min_mismatches = np.inf
        for branch, dimensions in enumerate(self.branches):
            position = [
                dimension.compute_position(params[name]) if name in params else 0.5
                for name, dimension in dimensions.items()
            ]
            n_out_of_range = position.count(0) + position.count(1)
            n_mismatches = len(params.keys() ^ dimensions.keys()) + n_out_of_range
            if None not in position and n_mismatches < min_mismatches:
                nearest_point = Point(branch, np.array(position, dtype=float))
                min_mismatches = n_mismatches
        return nearest_point

    def sample_latin_hypercube(
        self, n_points: int, rng: np.random.Generator, from_center: bool = False
    ) -> list[Point]:
        """Sample `n_points` from a Latin hypercube per branch, in round-robin order.

        `from_center` puts the first point at the center of every range: a short search
        may evaluate no other, and users center their ranges on good defaults.
        """
        branches = np.resize(rng.permutation(len(self.branches)), n_points)
        positions = {}
        for branch, count in zip(*np.unique(branches, return_counts=True), strict=True):
            shape = (count, len(self.branches[branch]))
            strata = rng.random(shape).argsort(axis=0)
            positions[branch] = iter((strata + rng.random(shape)) / count)
        points = [Point(int(branch), next(positions[branch])) for branch in branches]
        if from_center:
            points[0].position[:] = 0.5
        return points

    def encode_points(self, points: list[Point]) -> np.ndarray:
        """Return a feature matrix: an indicator per branch, then all the dimensions.

        The columns of the branches that a point is not in hold -1.
        """
        features = np.full((len(points), self._offsets[-1]), -1, dtype=np.float32)
        for row, point in zip(features, points, strict=True):
            start, stop = self._offsets[point.branch : point.branch + 2]
            row[point.branch] = 1
            row[start:stop] = point.position
        dimensions = [d for branch in self.branches for d in branch.values()]
        columns = features.T[len(self.branches) :]
        for column, dimension in zip(columns, dimensions, strict=True):
            if isinstance(dimension, Choices):
                levels = dimension.get_level(column[column >= 0])
                column[column >= 0] = dimension.get_center(levels)
        return features


def _make_dimension(values: Any) -> Choices | Quantiles:
    """Return the mapping from [0, 1] to a list of values or to a distribution."""
    if hasattr(values, "ppf") and hasattr(values, "cdf"):
        return Quantiles(values)
    if hasattr(values, "rvs"):
        rng = np.random.RandomState(0)
        return Choices(
            [values.rvs(random_state=rng) for _ in range(_N_EMPIRICAL_DRAWS)]
        )
    return Choices(values)
