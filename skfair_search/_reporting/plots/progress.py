"""The curves and counts that `SearchPathDisplay` plots."""

import numpy as np
import pandas as pd

from skfair_search._reporting.search_view import SearchView
from skfair_search._stats.pareto import compute_running_hypervolume, find_non_dominated

# Without a margin, the front's extreme points would add no volume.
_REFERENCE_MARGIN = 0.1


def number_evaluations(view: SearchView) -> np.ndarray:
    """Return each result's evaluation number, from 1; one fit's results share one."""
    # A candidate is evaluated once for each training size and each set of group costs.
    names = ("candidate", "n_resources", "elapsed_time")
    keys = np.column_stack([view.cv_results[name] for name in names])
    is_new = np.diff(keys, axis=0, prepend=-1).any(axis=1)
    return np.cumsum(is_new & ~view.is_baseline)


def compute_running_best(view: SearchView, name: str, order: np.ndarray) -> np.ndarray:
    """Return the best value of a metric so far, after each result in `order`.

    Only eligible candidates count, because a constant predictor has perfect parity.
    """
    sign = view.get_sign(name)
    is_counted = view.is_eligible & ~view.is_baseline
    values = np.where(is_counted, sign * view.get_mean(name), np.nan)
    return sign * np.fmax.accumulate(values[order])


def compute_reference_point(
    view: SearchView, overrides: dict[str, float] | None
) -> np.ndarray:
    """Return the hypervolume's reference point, negated where lower is better.

    Objectives not in `overrides` get a value just beyond the worst eligible result.
    """
    values = view.get_signed_means(view.objectives)[view.is_eligible]
    point = np.zeros(len(view.objectives))
    if len(values):
        spans = np.ptp(values, axis=0)
        point = values.min(axis=0) - _REFERENCE_MARGIN * np.where(spans > 0, spans, 1)
    for alias, value in (overrides or {}).items():
        name = view.resolve_metric_name(alias)
        if name not in view.objectives:
            raise ValueError(
                f"{alias!r} in reference is not one of the objectives "
                f"{view.objectives}."
            )
        point[view.objectives.index(name)] = view.get_sign(name) * value
    return point


def compute_hypervolumes(
    view: SearchView, order: np.ndarray, reference_point: np.ndarray
) -> np.ndarray:
    """Return the eligible candidates' hypervolume after each result in `order`."""
    gains = view.get_signed_means(view.objectives) - reference_point
    gains[~view.is_eligible | view.is_baseline] = 0
    return compute_running_hypervolume(gains[order])


def count_pareto_results(view: SearchView) -> pd.DataFrame:
    """Count all results, and those on the front of all rungs, by bracket and size."""
    sizes = view.cv_results["n_resources"]
    # A search that selects from its largest rung marks all smaller rungs ineligible.
    is_smaller = sizes < sizes[view.is_eligible].min(initial=sizes.max())
    is_compared = view.is_eligible | (view.is_valid & ~view.is_pruned & is_smaller)
    on_front = find_non_dominated(view.get_signed_means(view.objectives), is_compared)
    brackets = view.cv_results.get("bracket", 0)
    table = pd.DataFrame({"bracket": brackets, "n_resources": sizes, "front": on_front})
    by_rung = table[~view.is_baseline].groupby(["bracket", "n_resources"])["front"]
    return by_rung.agg(n_pareto="sum", n_rows="size", share="mean")
