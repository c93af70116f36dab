"""A metric's value in each group, with ratios and differences to the best group."""

from dataclasses import dataclass

import numpy as np

from skfair_search._stats.arrays import safe_divide

_LOWER_IS_BETTER = (
    "false_positive_rate",
    "false_negative_rate",
    "calibration",
    "mean_absolute_error",
    "mean_squared_error",
)


@dataclass(frozen=True)
class GroupEstimate:
    """A metric's value in each group, with its confidence interval [`low`, `high`].

    Arrays have shape (n_groups + 1,), as in `AuditData`. `class_label` is set for
    one-vs-rest metrics. `replicates` holds the bootstrap values, if there are any, and
    gives the correlation between the groups' errors.

    Two groups' intervals combine into one for their ratio or difference by the method
    of variance estimates recovery (MOVER).
    """

    name: str
    class_label: str | None
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    replicates: np.ndarray | None = None

    @property
    def is_lower_better(self) -> bool:
        return self.name in _LOWER_IS_BETTER

    def compute_ratio(
        self, is_comparator: np.ndarray, invert_errors: bool = True
    ) -> np.ndarray:
        """Return the ratio to the best comparator group, and its lower and upper bound.

        The shape is (3, n_groups + 1). With `invert_errors`, a ratio below 1 always
        means a worse value. Without it, the group's value is always the numerator.
        """
        each, best, is_best, correlation = self._pair_with_best(is_comparator)
        is_inverted = invert_errors and self.is_lower_better
        top, bottom = (best, each) if is_inverted else (each, best)
        ratio = np.where(top[0] == bottom[0], 1.0, safe_divide(top[0], bottom[0]))
        low = _compute_ratio_lower_bound(top, bottom, correlation)
        inverse_low = _compute_ratio_lower_bound(bottom, top, correlation)
        high = safe_divide(1, inverse_low, empty=np.inf)
        return np.where(is_best | np.isnan(ratio), ratio, [ratio, low, high])

    def compute_difference(self, is_comparator: np.ndarray) -> np.ndarray:
        """Return each value minus the best comparator's, shaped as `compute_ratio`."""
        each, best, is_best, correlation = self._pair_with_best(is_comparator)
        difference = each[0] - best[0]
        low = difference - _combine_margins(each[1], best[2], correlation)
        high = difference + _combine_margins(each[2], best[1], correlation)
        return np.where(is_best, difference, [difference, low, high])

    def _pair_with_best(self, is_comparator: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the inputs for comparing each group with the best comparator group.

        They are the stacked (value, lower margin, upper margin) of each group; the same
        for the best group; a mask of the best group; and each group's correlation
        with it.
        """
        each = np.array([self.value, self.value - self.low, self.high - self.value])
        signed_value = -self.value if self.is_lower_better else self.value
        is_defined = is_comparator & ~np.isnan(signed_value)
        best_index = np.argmax(np.where(is_defined, signed_value, -np.inf))
        best = each[:, [best_index]] if is_defined.any() else np.full((3, 1), np.nan)
        correlation = np.zeros(len(self.value))
        if self.replicates is not None:
            errors = np.nan_to_num(self.replicates - self.value)
            norms = np.linalg.norm(errors, axis=0)
            products = errors[:, best_index] @ errors
            correlation = safe_divide(products, norms * norms[best_index], 0)
        return each, best, np.arange(len(self.value)) == best_index, correlation


def _combine_margins(
    first: np.ndarray, second: np.ndarray, correlation: np.ndarray
) -> np.ndarray:
    """Return the margin of error of a difference, from those of its two terms."""
    variance = first**2 + second**2 - 2 * correlation * first * second
    return np.sqrt(np.maximum(variance, 0))


def _compute_ratio_lower_bound(
    numerator: np.ndarray, denominator: np.ndarray, correlation: np.ndarray
) -> np.ndarray:
    """Return the r at which `numerator - r * denominator` has a lower bound of 0.

    Both are stacked (value, lower margin, upper margin). r is the smaller root of
    `a * r**2 - 2 * b * r + c`.
    """
    top, top_margin, _ = numerator
    bottom, _, bottom_margin = denominator
    a = bottom**2 - bottom_margin**2
    b = top * bottom - correlation * top_margin * bottom_margin
    c = np.maximum(top**2 - top_margin**2, 0)
    return safe_divide(c, b + np.sqrt(np.maximum(b**2 - a * c, 0)), empty=0.0)
