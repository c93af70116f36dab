"""A fairness metric on each of several attributes, and the worst of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np

from skfair_search._data.dataset import Dataset, Subset
from skfair_search._data.sensitive.sensitive_features import Groups, SensitiveFeatures
from skfair_search._data.target import Target
from skfair_search._metrics.bounds.holdout import Bound, Holdout
from skfair_search._metrics.confusion.sparse_counts import apply_to_counts
from skfair_search._metrics.metric import CountMetric, Metric
from skfair_search._metrics.predictions import Predictions
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._stats.arrays import safe_divide


@dataclass(frozen=True)
class AttributeMetric:
    """A fairness metric for the sensitive attribute at `index`.

    `group_slice` selects its groups in stacked counts. `efficiency` is each group's
    effective sample size divided by its size: 1 if known, and less if estimated.
    """

    metric: Any
    index: int
    group_slice: slice
    efficiency: np.ndarray


@dataclass(frozen=True)
class WorstAttribute(Metric):
    """The worst value of one fairness metric over the attributes in `parts`.

    `group_counts` has the number of groups of every attribute, including those that are
    not in `parts`. The methods for terms are those of `GroupDisparity`, with the
    attributes concatenated along the group axis.
    """

    compares_groups = True
    name: str
    parts: tuple[AttributeMetric, ...]
    group_counts: tuple[int, ...]

    @property
    def greater_is_better(self) -> bool:  # type: ignore[override]
        return self.parts[0].metric.greater_is_better

    @property
    def depends_on_cut(self) -> bool:
        return self.parts[0].metric.depends_on_cut

    @property
    def needs_labels(self) -> bool:
        return self.parts[0].metric.needs_labels

    @property
    def is_additive(self) -> bool:
        return self.parts[0].metric.is_additive

    @property
    def ceiling(self) -> float:
        return self.parts[0].metric.ceiling

    def check_inputs(self, data: Dataset, models: Sequence[Any]) -> None:
        for part in self.parts:
            part.metric.check_inputs(data.select_attribute(part.index), models)

    def compute_value(self, predictions: Predictions) -> np.ndarray:
        views = predictions.by_attribute
        values = [part.metric.compute_value(views[part.index]) for part in self.parts]
        return self._get_worst_value(values)

    def compute_terms(self, predictions: Predictions) -> np.ndarray:
        """Return the terms of all attributes, concatenated on the group axis."""
        views = predictions.by_attribute
        terms = [part.metric.compute_terms(views[part.index]) for part in self.parts]
        return np.concatenate(terms, axis=-1)

    def compute_group_disparities(self, terms: np.ndarray) -> np.ndarray:
        """Return each group's disparity within its attribute, concatenated."""
        pairs = zip(self.parts, self._split_by_attribute(terms), strict=True)
        disparities = [part.metric.compute_group_disparities(t) for part, t in pairs]
        return np.concatenate(disparities, axis=-1)

    def compute_from_terms(self, terms: np.ndarray) -> np.ndarray:
        """Return the worst disparity over all terms and groups, ignoring NaN."""
        worst = np.fmin if self.greater_is_better else np.fmax
        return worst.reduce(self.compute_group_disparities(terms), axis=(-2, -1))

    def compute_worst_performance(self, terms: np.ndarray) -> np.ndarray | None:
        """Return the worst group's performance over all attributes, or None."""
        return self.parts[0].metric.compute_worst_performance(terms)

    def get_compared_classes(self, target: Target) -> list[Any]:
        return self.parts[0].metric.get_compared_classes(target)

    def compute_scale(self, validations: Sequence[Subset]) -> float | None:
        return self.parts[0].metric.compute_scale(validations)

    def find_comparable_groups(self, subset: Subset) -> np.ndarray:
        return self._concatenate_masks(
            lambda metric, i: metric.find_comparable_groups(subset.select_attribute(i))
        )

    def find_groups_without_evidence(self, context: ScoringContext) -> np.ndarray:
        return self._concatenate_masks(
            lambda m, i: m.find_groups_without_evidence(context.select_attribute(i))
        )

    def compute_bound(self, context: ScoringContext, holdout: Holdout) -> Bound:
        """Return the worst of the attributes' bounds, which covers the worst value."""
        bounds = []
        for part in self.parts:
            view = context.select_attribute(part.index)
            part_holdout = replace(holdout, subset=view.subset)
            bound = part.metric.compute_bound(view, part_holdout)
            if bound.failure_reason:
                return bound
            bounds.append(bound)
        # The certificate depends on every bound, so it reports the least exact method.
        method = max(bounds, key=lambda bound: len(bound.assumptions)).method
        assumptions = dict.fromkeys(a for bound in bounds for a in bound.assumptions)
        value = float(self._get_worst_value([bound.value for bound in bounds]))
        return Bound(value, method, tuple(assumptions))

    def _get_worst_value(self, values: Sequence[Any]) -> np.ndarray:
        """Return the elementwise worst of `values`, ignoring NaN."""
        return (np.fmin if self.greater_is_better else np.fmax).reduce(values)

    def _split_by_attribute(self, values: np.ndarray) -> list[np.ndarray]:
        """Split the last axis of `values`, which has the groups of all `parts`."""
        ends = np.cumsum([self.group_counts[part.index] for part in self.parts])
        return np.split(values, ends[:-1], axis=-1)

    def _concatenate_masks(self, find: Callable[[Metric, int], Any]) -> np.ndarray:
        """Concatenate the group masks `find(metric, index)`; False outside `parts`."""
        masks = [np.zeros(n_groups, dtype=bool) for n_groups in self.group_counts]
        for part in self.parts:
            masks[part.index] = find(part.metric, part.index)
        return np.concatenate(masks)


@dataclass(frozen=True)
class WorstAttributeOfCounts(WorstAttribute, CountMetric):
    """A `WorstAttribute` that can be computed from stacked confusion counts."""

    def compute_from_counts(self, counts: np.ndarray) -> np.ndarray:
        return apply_to_counts(
            lambda part: self.compute_from_terms(self.compute_terms_from_counts(part)),
            counts,
        )

    def compute_terms_from_counts(self, counts: np.ndarray) -> np.ndarray:
        """Return each attribute's terms from its slice of `counts`, concatenated."""
        terms = [
            part.metric.compute_terms_from_counts(counts[..., part.group_slice, :, :])
            for part in self.parts
        ]
        return np.concatenate(terms, axis=-1)

    def compute_z_scores(self, limit: Any, counts: np.ndarray) -> Iterator[np.ndarray]:
        limits = self._split_by_attribute(limit) if np.ndim(limit) else repeat(limit)
        for part, part_limit in zip(self.parts, limits, strict=False):
            # Stacked counts are divided by the number of attributes.
            scale = len(self.group_counts) * part.efficiency[:, None, None]
            effective_counts = counts[:, part.group_slice] * scale
            yield from part.metric.compute_z_scores(part_limit, effective_counts)


def make_attribute_metrics(
    make_metric: Callable[[Groups], Metric], sensitive: SensitiveFeatures
) -> list[Metric]:
    """Return a fairness metric over all attributes, then one per attribute if several.

    `make_metric` returns the metric for a single attribute.
    """
    attributes = sensitive.attributes
    if len(attributes) == 1:
        return [make_metric(attributes[0])]
    group_counts = tuple(len(groups.names) for groups in attributes)
    offsets = np.cumsum([0, *(n_groups + 1 for n_groups in group_counts)]).tolist()
    by_name: dict[str, list[AttributeMetric]] = {}
    for index, groups in enumerate(attributes):
        metric = make_metric(groups)
        group_slice = slice(offsets[index], offsets[index + 1])
        part = AttributeMetric(metric, index, group_slice, _compute_efficiency(groups))
        for suffix in dict.fromkeys(["", f"[{groups.attribute}]", f"[{groups.title}]"]):
            by_name.setdefault(metric.name + suffix, []).append(part)
    cls = WorstAttributeOfCounts if isinstance(metric, CountMetric) else WorstAttribute
    return [cls(name, tuple(parts), group_counts) for name, parts in by_name.items()]


def _compute_efficiency(groups: Groups) -> np.ndarray:
    """Return each group's effective sample size over its size; below 1 if estimated."""
    members = groups.list_members(np.ones(len(groups.codes)))
    sums = np.array([(weights.sum(), weights @ weights) for _, weights in members])
    return safe_divide(sums[:, 0], sums[:, 1], empty=1.0)
