"""The `constraints` parameter: lower bounds, upper bounds and ranges."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from skfair_search._metrics.metric import resolve_alias

#: Maps a metric name to a range (low, high), or to one number: a lower bound if
#: greater is better for that metric, and otherwise an upper bound.
Constraints = dict[str, Any]

SEARCH_SPACE_ADVICE = (
    "Search a different space, with other models or features, or relax the constraint."
)


@dataclass(frozen=True)
class Constraint:
    """A lower bound (`sign=1`) or an upper bound (`sign=-1`) on a metric.

    `title` is its key in a certificate's `constraints`.
    """

    metric: str
    sign: int
    value: float
    title: str


def expand_constraints(
    constraints: Constraints, metrics: Mapping[str, Any]
) -> Iterator[Constraint]:
    """Yield one `Constraint` for each number in `constraints`, and two for a range."""
    for name, bound in constraints.items():
        if isinstance(bound, tuple):
            yield Constraint(name, 1, bound[0], f"{name} (low)")
            yield Constraint(name, -1, bound[1], f"{name} (high)")
        else:
            sign = 1 if metrics[name].greater_is_better else -1
            yield Constraint(name, sign, bound, name)


def check_constraints(constraints: Any) -> Constraints:
    """Validate `constraints`, and return its bounds as floats or pairs of floats."""
    if constraints is None:
        return {}
    if not isinstance(constraints, dict) or not all(
        isinstance(name, str) and (_is_number(bound) or _is_range(bound))
        for name, bound in constraints.items()
    ):
        raise ValueError(
            "constraints maps metric names to numbers, or to ranges from low to high, "
            "such as {'demographic_parity_ratio': 0.8, 'selection_rate': (0.2, 0.3)}; "
            f"got {constraints!r}."
        )
    return {
        name: float(bound) if _is_number(bound) else tuple(map(float, bound))
        for name, bound in constraints.items()
    }


def resolve_constraints(
    constraints: Constraints,
    metrics: Mapping[str, Any],
    performance: str,
    fairness: str | None,
    fairness_scale: float | None,
) -> Constraints:
    """Return the constraints by metric name, without the aliases.

    A lower bound on "fairness", where 1 is parity, becomes a bound on the `fairness`
    metric. Two constraints on one metric become their intersection.
    """
    resolved: Constraints = {}
    for key, bound in constraints.items():
        name = resolve_alias(key, performance, fairness, metrics)
        metric = metrics[name]
        if key == "fairness" and not isinstance(bound, tuple):
            fraction = bound if metric.greater_is_better else 1 - bound
            bound = fraction * (fairness_scale or 1)
        if not isinstance(bound, tuple) and bound > metric.ceiling:
            raise ValueError(
                f"{name} is at parity at {metric.ceiling:g}, so a lower bound cannot "
                f"reach {bound}. Give a lower one, such as 0.8."
            )
        if name in resolved:
            bound = _intersect_bounds(name, [resolved[name], bound], metrics)
        resolved[name] = bound
    return resolved


def _intersect_bounds(name: str, bounds: list[Any], metrics: Mapping[str, Any]) -> Any:
    """Return the number or range that holds exactly where all `bounds` hold."""
    lower_bounds: list[float] = []
    upper_bounds: list[float] = []
    for bound in bounds:
        for constraint in expand_constraints({name: bound}, metrics):
            side = lower_bounds if constraint.sign > 0 else upper_bounds
            side.append(constraint.value)
    low = max(lower_bounds, default=None)
    high = min(upper_bounds, default=None)
    if low is None or high is None:
        return high if low is None else low
    if low >= high:
        raise ValueError(
            f"constraints names {name} twice, once by an alias, and the bounds "
            f"{bounds[0]} and {bounds[1]} leave no range. Remove one of them."
        )
    return low, high


def _is_number(value: Any) -> bool:
    """Return whether `value` is a finite real number."""
    return isinstance(value, Real) and bool(np.isfinite(float(value)))


def _is_range(value: Any) -> bool:
    """Return whether `value` is a pair of finite numbers with low < high."""
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return is_pair and all(map(_is_number, value)) and value[0] < value[1]
