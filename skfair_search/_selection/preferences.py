"""Applying new constraints to saved results, and explaining unmet constraints."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skfair_search._data.dataset import Dataset
from skfair_search._data.sensitive.sensitive_features import (
    UNKNOWN,
    Groups,
    SensitiveFeatures,
)
from skfair_search._data.target import Target
from skfair_search._metrics.metric import CountMetric
from skfair_search._metrics.registry import make_named_metrics
from skfair_search._selection.constraints import SEARCH_SPACE_ADVICE, Constraints
from skfair_search._selection.criteria import MetricInfo
from skfair_search._selection.ranking import Ranking
from skfair_search._selection.results import Results
from skfair_search._utils.messages import format_values


def apply_constraints(
    results: Results,
    constraints: Constraints,
    target: Target,
    attributes: Sequence[Groups],
) -> Results:
    """Return `results` with `constraints` in place of those of the search.

    A metric that the search did not record is computed from the confusion counts.
    """
    criteria = results.criteria
    evaluations = results.evaluations
    metrics = dict(criteria.metrics)
    for name in map(criteria.resolve_metric_name, constraints):
        if name in metrics:
            continue
        data = make_dummy_dataset(target, attributes)
        (metric,) = (
            m for m in make_named_metrics(name, data, metrics) if m.name == name
        )
        lacks_groups = metric.compares_groups and criteria.fairness is None
        if lacks_groups or not isinstance(metric, CountMetric):
            raise ValueError(
                f"The search did not measure {name!r}, only {format_values(metrics)}. "
                "Fit it with that metric in scoring, fairness or objectives."
            )
        evaluations = [evaluation.with_metric(metric) for evaluation in evaluations]
        metrics[name] = MetricInfo.from_metric(metric, data)
    criteria = replace(criteria, metrics=metrics).with_constraints(constraints)
    return Results(evaluations, criteria)


def explain_infeasibility(ranking: Ranking, index: int) -> str | None:
    """Return a message if result `index` violates the constraints or `max_loss`."""
    criteria = ranking.criteria
    results = ranking.results
    if ranking.violation[index] > 0:
        descriptions = []
        for constraint in criteria.bounds:
            value = np.round(results.compute_mean(constraint.metric)[index], 4)
            relation = "at least" if constraint.sign > 0 else "at most"
            descriptions.append(
                f"{constraint.metric}={value:g} ({relation} {constraint.value:g})"
            )
        return (
            f"No result meets the constraints. The closest is result {index}, with "
            f"{results.params[index]} and {', '.join(descriptions)}. "
            f"{SEARCH_SPACE_ADVICE}"
        )
    # A result that a callable `refit` selects need only meet the constraints.
    is_fallback = index == ranking.order[0] and not ranking.is_acceptable[index]
    if criteria.max_loss is None or not is_fallback or index == results.baseline_index:
        return None
    condition = "within max_loss of the best score"
    if results.baseline_index is not None:
        condition = "an alternative to the baseline, which itself does not meet them"
    return f"No result that meets the constraints is {condition}. {SEARCH_SPACE_ADVICE}"


def make_dummy_dataset(target: Target, attributes: Sequence[Groups]) -> Dataset:
    """Return ten synthetic samples of each class, from which to build a metric.

    A fitted search does not store its training data.
    """
    codes = np.tile(np.arange(target.n_classes), 10)
    unknown = np.full(len(codes), UNKNOWN)
    sensitive_features = SensitiveFeatures(
        None, tuple(replace(a, codes=unknown) for a in attributes)
    )
    return Dataset(codes, None, replace(target, values=codes), sensitive_features)
