"""`cv_results_` and `pareto_front_`."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from skfair_search._selection.ranking import Ranking, compute_ranks
from skfair_search._selection.results import Results
from skfair_search._utils.sklearn_compat import _yield_masked_array_for_each_param


def make_cv_results(
    ranking: Ranking, mitigation_parameters: Sequence[str], prunes: bool
) -> dict[str, Any]:
    """Return `cv_results_`.

    Each of `mitigation_parameters` gets a column, and `prunes` adds "pruned".
    """
    results = ranking.results
    criteria = ranking.criteria
    table: dict[str, Any] = {}
    for name in ("fit_time", "score_time"):
        table[f"mean_{name}"] = results.get_column(name).mean(axis=1)
        table[f"std_{name}"] = results.get_column(name).std(axis=1)
    params = results.params
    table.update(_yield_masked_array_for_each_param(params), params=params)
    for side, name in results.recorded_metrics:
        table.update(_make_metric_columns(ranking, name, side))
        if name == criteria.fairness:
            table.update(_make_metric_columns(ranking, "fairness", side))
    if criteria.fairness is not None:
        table["pooled_test_fairness"] = criteria.normalize_fairness(
            results.get_column("pooled")
        )
    table["mean_test_tradeoff"] = ranking.tradeoff
    table["rank_test_tradeoff"] = ranking.rank
    table["is_eligible"] = ranking.is_eligible
    table["is_pareto"] = ranking.is_pareto
    if ranking.tests_significance:
        table["is_fairer"] = ranking.is_fairer
    if results.baseline_index is not None:
        table["is_baseline"] = results.is_baseline
    if ranking.baseline_to_beat_index is not None:
        table["is_alternative"] = ranking.is_acceptable
    table["failed"] = ~ranking.is_valid
    if prunes or results.pruned.any():
        table["pruned"] = results.pruned
    table["candidate"] = results.candidate
    table["n_resources"] = results.n_resources
    table["elapsed_time"] = results.repeat_per_result(
        [e.elapsed_time for e in results.evaluations]
    )
    for name in mitigation_parameters:
        table[name] = np.empty(len(results), dtype=object)
        for index, source in enumerate(results.evaluation_indices.tolist()):
            mitigation = results.evaluations[source].trial.spec.mitigation
            if mitigation is not None:
                table[name][index] = mitigation.get_params().get(name)
    labels = [evaluation.trial.labels for evaluation in results.evaluations]
    for name in dict.fromkeys(chain.from_iterable(labels)):
        table[name] = results.repeat_per_result(
            [label.get(name, 0) for label in labels]
        )
    thresholds = results.get_column("cut")
    if criteria.rule.operating_point:
        is_scored = _get_scored_mask(thresholds, results)
        for k, values in enumerate(np.where(is_scored, thresholds, np.nan).T):
            table[f"split{k}_threshold"] = values
        table["threshold"] = np.mean(thresholds, axis=1, where=is_scored)
    else:
        table["threshold"] = _make_threshold_column(thresholds[:, -1])
    return table


def make_pareto_front(table: dict[str, Any], performance: np.ndarray) -> dict[str, Any]:
    """Return the Pareto-optimal entries of `table`, by decreasing `performance`."""
    index = np.flatnonzero(table["is_pareto"])
    index = index[np.argsort(-performance[index], kind="stable")]
    front = {
        name: [column[i] for i in index] if isinstance(column, list) else column[index]
        for name, column in table.items()
    }
    return {"index": index, **front}


def _make_metric_columns(
    ranking: Ranking, name: str, side: str
) -> dict[str, np.ndarray]:
    """Return the split, mean, std and rank columns of the metric `name`."""
    results = ranking.results
    per_fold = results.get_fold_values(name, side)
    scored = np.where(_get_scored_mask(per_fold, results), per_fold, np.nan)
    columns = {f"split{k}_{side}_{name}": fold for k, fold in enumerate(scored.T)}
    mean = results.average_folds(name, per_fold)
    columns[f"mean_{side}_{name}"] = mean
    with np.errstate(invalid="ignore"):
        variance = results.average_folds(name, (per_fold - mean[:, None]) ** 2)
    columns[f"std_{side}_{name}"] = np.where(results.pruned, np.nan, np.sqrt(variance))
    if side == "test":
        # A callable scorer that returns a dict adds names that `metrics` lacks.
        info = results.criteria.metrics.get(name)
        greater_is_better = info is None or info.greater_is_better
        is_missing = np.isnan(mean)
        losses = np.where(is_missing, np.inf, -mean if greater_is_better else mean)
        # Results with a larger training size rank first, unless `any_rung` is set.
        max_size = results.n_resources[~results.is_baseline].max(initial=0)
        sizes = np.minimum(results.n_resources, max_size)
        size_key = np.where(is_missing | ranking.any_rung, 0, -sizes)
        columns[f"rank_test_{name}"] = compute_ranks(
            is_missing, size_key, results.pruned, losses
        )
    return columns


def _get_scored_mask(per_fold: np.ndarray, results: Results) -> np.ndarray:
    """Return a mask like `per_fold`, False for the folds that pruning skipped."""
    return np.arange(per_fold.shape[1]) >= results.n_skipped[:, None]


def _make_threshold_column(thresholds: np.ndarray) -> np.ndarray:
    """Return one float for each result or, for multiclass, a tuple of class weights."""
    if thresholds.ndim == 1:
        return thresholds
    weights = (np.nan if np.isnan(w[0]) else tuple(w.tolist()) for w in thresholds)
    return np.fromiter(weights, dtype=object, count=len(thresholds))
