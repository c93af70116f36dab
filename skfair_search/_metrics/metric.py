"""The base class of scorers, fairness metrics and objectives."""

from collections.abc import Callable, Collection, Iterator, Sequence
from numbers import Number
from typing import Any, ClassVar

import numpy as np

from skfair_search._data.dataset import Dataset, Subset
from skfair_search._data.target import Target
from skfair_search._metrics.bounds.bootstrap_bounds import (
    compute_bootstrap_bound,
    compute_bootstrap_gain_bound,
)
from skfair_search._metrics.bounds.holdout import Bound, Holdout
from skfair_search._metrics.predictions import Predictions
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._stats.arrays import compute_nanmean

# With fewer clusters, the pseudo-observation alone spans a quarter of a rate's range.
MIN_CLUSTERS = 10


class Metric:
    """A named scalar measure of a model, with a standard error and a confidence bound.

    A subclass defines `name`, `greater_is_better` and `compute_value`. The other
    methods have generic defaults, which a subclass may override with tighter ones.
    """

    name: str
    greater_is_better: bool
    #: Whether it is a fairness metric.
    compares_groups: ClassVar[bool] = False
    #: Whether it is a scorer, or another rate over the predictions of all groups.
    is_score: ClassVar[bool] = False
    #: Whether `return_train_score` reports it too.
    applies_to_training: ClassVar[bool] = True
    #: The number of resamples of a bootstrap bound.
    n_resamples: ClassVar[int] = 100
    #: Whether its sampling distribution is skewed, which widens a bootstrap bound.
    is_skewed: ClassVar[bool] = False

    @property
    def depends_on_cut(self) -> bool:
        """Whether the decision rule can change the value."""
        return True

    @property
    def needs_labels(self) -> bool:
        """Whether the value depends on the true targets."""
        return True

    @property
    def is_repeatable(self) -> bool:
        """Whether the value is deterministic, given the model and the data."""
        return True

    @property
    def is_additive(self) -> bool:
        """Whether it has `compute_terms`, whose results can be summed over folds."""
        return False

    @property
    def ceiling(self) -> float:
        """The value above which a further increase is no improvement."""
        return np.inf

    @property
    def sign(self) -> int:
        return 1 if self.greater_is_better else -1

    def with_direction(self, sign: int) -> Metric:
        """Return the metric to test against a lower (`sign=1`) or upper (-1) bound."""
        if sign != self.sign:
            side = "lower" if self.greater_is_better else "upper"
            raise ValueError(
                "A range can only constrain one rate of the predictions, such as "
                f"'selection_rate'. Give {self.name} one number: its {side} bound."
            )
        return self

    def check_inputs(self, data: Dataset, models: Sequence[Any]) -> None:
        """Raise a ValueError unless it can be computed for `data` and `models`."""
        if self.compares_groups and not data.sensitive.is_provided:
            raise ValueError(
                f"{self.name} compares groups. Pass them as sensitive_features=..."
            )

    def compute_value(self, predictions: Predictions) -> np.ndarray:
        """Return the value under each decision rule, with shape (n_rules,)."""
        raise NotImplementedError

    def compute_by_stage(self, context: ScoringContext) -> list[np.ndarray]:
        """Return `compute_value` for each stage (number of boosting rounds)."""
        return list(map(self.compute_value, context.get_stage_predictions()))

    def compute_estimate(self, context: ScoringContext) -> float:
        """Return the value for a deployed model, which has one stage and one rule."""
        return float(self.compute_by_stage(context)[0][0])

    def get_compared_classes(self, target: Target) -> list[Any]:
        """Return the labels of the classes that it is specific to, if any."""
        return []

    def compute_scale(self, validations: Sequence[Subset]) -> float | None:
        """Return the value that normalizes a fairness metric to 1; None if unknown."""
        return 1.0

    def find_comparable_groups(self, subset: Subset) -> np.ndarray:
        """Return a mask of the groups that can be compared with another in `subset`."""
        is_present = subset.present_groups
        return is_present & (is_present.sum() > 1)

    def find_groups_without_evidence(self, context: ScoringContext) -> np.ndarray:
        """Return a mask of the groups for which this model's metric is undefined."""
        return ~context.subset.present_groups & self.compares_groups

    def estimate_holdout_error(
        self, limit: float, fold_values: np.ndarray, fold_to_holdout: float
    ) -> np.ndarray:
        """Estimate the standard error that each model's value has on the holdout.

        `fold_values` has shape (n_models, n_folds), and `fold_to_holdout` is the size
        of a validation fold divided by that of the holdout. The result is at least 1%
        of the constraint's `limit`, since folds can agree by coincidence.
        """
        deviations = fold_values - compute_nanmean(fold_values)[:, None]
        variance = np.nansum(deviations**2, axis=1) / max(1, fold_values.shape[1] - 1)
        min_error = 0.01 * abs(limit) or 1e-12
        return np.maximum(np.sqrt(variance * fold_to_holdout), min_error)

    def explain_missing_bound(self, holdout: Holdout) -> str | None:
        """Return why `holdout` permits no bound for any model; None if it does."""
        n_clusters = len(np.unique(holdout.cluster_codes[holdout.weights > 0]))
        min_clusters = min(MIN_CLUSTERS, len(holdout.cluster_codes))
        if holdout.clusters is None or n_clusters >= min_clusters:
            return None
        return (
            f"The held-out samples come from {n_clusters} of the clusters in groups, "
            f"and a bound for new clusters needs {MIN_CLUSTERS} or more. Hold out more "
            "clusters. Or, if the model will serve these same clusters, split without "
            "groups, and certify it for new samples from them."
        )

    def compute_bound(self, context: ScoringContext, holdout: Holdout) -> Bound:
        """Return a confidence bound: lower if greater is better, otherwise upper."""
        return compute_bootstrap_bound(self, context, holdout)

    def compute_unseen_penalty(
        self, value: float, margin: float, context: ScoringContext, holdout: Holdout
    ) -> float | None:
        """Return the amount to add to the bootstrap `margin` for unseen samples.

        None means that it is measured by adding worst-case pseudo-observations.
        """
        return None

    def compute_improvement(self, value: Any, baseline_value: Any) -> Any:
        """Return how much better `value` is than `baseline_value`; < 0 if worse."""
        clipped = np.minimum(value, self.ceiling)
        return self.sign * (clipped - np.minimum(baseline_value, self.ceiling))

    def compute_gain(self, context: ScoringContext, baseline: ScoringContext) -> float:
        """Return the improvement of a deployed model over the `baseline` model."""
        values = self.compute_estimate(context), self.compute_estimate(baseline)
        return float(self.compute_improvement(*values))

    def compute_gain_bound(
        self, context: ScoringContext, baseline: ScoringContext, holdout: Holdout
    ) -> Bound:
        """Return a lower confidence bound on `compute_gain`."""
        return compute_bootstrap_gain_bound(self, context, baseline, holdout)


class CountMetric(Metric):
    """A function of the confusion counts, so it can be computed from stored counts."""

    def compute_from_counts(self, counts: np.ndarray) -> np.ndarray:
        """Return the value for each table in `counts`, which may be dense or sparse."""
        raise NotImplementedError

    def compute_value(self, predictions: Predictions) -> np.ndarray:
        return self.compute_from_counts(predictions.counts)

    def compute_z_scores(
        self, limit: float, counts: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield distances from `limit` in standard errors, of shape (len(counts), k).

        A model satisfies the constraint if all of its z-scores are positive. Nothing is
        yielded if the standard error cannot be computed from counts.
        """
        yield from ()


def resolve_alias(
    name: str, performance: str, fairness: str | None, metric_names: Collection[str]
) -> str:
    """Map "score" and "fairness" to the primary metrics, unless in `metric_names`."""
    aliases = {"score": performance, "fairness": fairness or name}
    return name if name in metric_names else aliases.get(name, name)


def map_over_rules(
    func: Callable[[int], Any], predictions: Predictions, depends_on_cut: bool
) -> list[Any]:
    """Return `func(rule_index)` per rule; one call unless `depends_on_cut`."""
    n_rules = len(predictions.rules)
    return list(map(func, range(n_rules))) if depends_on_cut else [func(0)] * n_rules


def as_number(result: Any) -> float:
    """Convert a scorer's result to a float, or raise if it is not a scalar."""
    if getattr(result, "size", None) == 1:
        result = result.item()
    if not isinstance(result, Number):
        raise ValueError(f"scoring must return a number, got {result!r} instead.")
    return float(result)  # type: ignore[arg-type]
