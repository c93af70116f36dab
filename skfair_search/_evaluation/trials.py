"""Trials, which a strategy submits, and their evaluations."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._evaluation.problem import Problem
from skfair_search._evaluation.worker import FIT_ERROR_KEY, FoldResult, ResultLayout
from skfair_search._metrics.confusion.sparse_counts import (
    LazyColumn,
    is_sparse,
    pack_counts,
)
from skfair_search._metrics.metric import CountMetric
from skfair_search._thresholds.rules import DecisionRule


@dataclass(frozen=True)
class Trial:
    """A candidate at one training size.

    `sort_key` orders the trials of a search; `labels` become columns of its results.
    A provisional trial was promoted from a rung that `max_time` truncated.
    """

    candidate: int
    spec: ModelSpec
    sort_key: tuple[int, ...]
    labels: dict[str, int] = field(default_factory=dict)
    is_provisional: bool = False

    @property
    def key(self) -> tuple[int, int, str]:
        return self.candidate, self.spec.n_resources, repr(self.spec.mitigation)


@dataclass(frozen=True)
class Evaluation:
    """The scores of a trial: one result for each round count and decision rule.

    Each of `columns` has the shape (n_results, n_folds, ...), except that "rounds",
    "pooled" and "jackknife" have no fold axis. "pooled" is the fairness metric over all
    folds, "jackknife" has its replicates, and "group_gaps" each group's disparity.
    After pruning, "n_skipped" counts the first folds, whose values are estimates.

    `errors` holds a traceback for each fold with an error. `rounds_param` is the name
    of the round count parameter, and `requested_rounds` its value.
    """

    trial: Trial
    rounds_param: str | None
    requested_rounds: int
    columns: dict[str, np.ndarray]
    errors: tuple[str, ...]
    failed: bool
    elapsed_time: float = 0.0

    def __len__(self) -> int:
        return len(self.columns["rounds"])

    @property
    def n_folds(self) -> int:
        return self.columns["fit_time"].shape[1]

    @property
    def n_skipped(self) -> int:
        return int(self.columns.get("n_skipped", [0])[0])

    def take(self, indices: np.ndarray) -> Evaluation:
        """Return a copy with only the results at `indices`."""
        return replace(self, columns={k: v[indices] for k, v in self.columns.items()})

    def with_metric(self, metric: CountMetric) -> Evaluation:
        """Return a copy with a column for `metric`, from the stored counts."""
        values = metric.compute_from_counts(self.columns["counts"])
        return replace(self, columns={**self.columns, f"test_{metric.name}": values})


def combine_folds(
    problem: Problem,
    trial: Trial,
    results: list[FoldResult],
    rounds_param: str | None,
    requested_rounds: int,
) -> Evaluation:
    """Build the evaluation of `trial` from the fold `results` of a shared fit."""
    default = ResultLayout((requested_rounds,), ([DecisionRule()],), requested_rounds)
    layout = next((r.layout for r in reversed(results) if r.layout), default)
    stage_rounds = layout.rounds or (0,)
    all_rounds = np.repeat(stage_rounds, [len(rules) for rules in layout.rules])
    trial_rounds = problem.get_rounds_to_score(requested_rounds, layout.fitted_rounds)
    indices = np.flatnonzero(np.isin(all_rounds, list(trial_rounds)))
    rounds = all_rounds[indices]
    shape = (len(indices), len(results))

    # All folds use the thresholds that were searched on the last one.
    shares_thresholds = trial.spec.rule.is_searched and layout.thresholds is not None
    fold_columns = [_get_columns(result, not shares_thresholds) for result in results]
    fold_terms = [columns.pop("terms", None) for columns in fold_columns]
    fill_values = _make_fill_values(problem)
    for columns in fold_columns:
        nans = {name: np.full(v.shape[1:], np.nan) for name, v in columns.items()}
        fill_values = nans | fill_values
    if shares_thresholds:
        del fill_values["cut"]
    table = {name: np.tile(v, shape + (1,) * v.ndim) for name, v in fill_values.items()}
    for fold, columns in enumerate(fold_columns):
        for name, values in columns.items():
            table[name][:, fold] = values[indices]
    if shares_thresholds:
        thresholds = np.asarray(layout.thresholds)[:, None]
        if len(indices) < len(thresholds):
            thresholds = thresholds[indices]
        table["cut"] = np.broadcast_to(thresholds, shape + thresholds.shape[2:])

    # A shared fit's time is apportioned by rounds.
    fractions = rounds / all_rounds.max() if all_rounds.max() else np.ones(len(rounds))
    table["fit_time"] = np.outer(fractions, [result.fit_time for result in results])
    table["score_time"] = np.tile([r.score_time for r in results], (len(rounds), 1))
    table["rounds"] = rounds
    table["pooled"] = np.full(len(rounds), np.nan)
    if isinstance(problem.additive_fairness, CountMetric):
        table |= make_disparity_columns(problem.additive_fairness, table["counts"])
    elif any(terms is not None for terms in fold_terms):
        stage_indices = np.searchsorted(stage_rounds, rounds)
        table |= _combine_terms(problem.additive_fairness, fold_terms, stage_indices)
    jackknife_terms = table.pop("jackknife_terms", None)
    is_complete = len(results) == len(problem.folds)
    if problem.jackknife and jackknife_terms is not None and is_complete:
        table["jackknife"] = problem.jackknife.compute_replicates(jackknife_terms)

    errors = tuple(next(iter(r.errors.values())) for r in results if r.errors)
    fatal_keys = {FIT_ERROR_KEY, problem.performance, problem.fairness}
    failed = any(fatal_keys & set(result.errors) for result in results)
    return Evaluation(trial, rounds_param, requested_rounds, table, errors, failed)


def make_disparity_columns(metric: Any, counts: np.ndarray) -> dict[str, Any]:
    """Return the "pooled" and "group_gaps" columns from confusion `counts`."""

    def compute_pooled(counts: np.ndarray) -> np.ndarray:
        """Return the disparity of the terms summed over the folds."""
        terms = metric.compute_terms_from_counts(counts)
        return metric.compute_from_terms(terms.sum(axis=1))

    def compute_by_group(counts: np.ndarray) -> np.ndarray:
        """Return each fold's disparities, with the term and group axes merged."""
        terms = metric.compute_terms_from_counts(counts)
        return metric.compute_group_disparities(terms).reshape(*counts.shape[:2], -1)

    if is_sparse(counts):
        return {
            "pooled": LazyColumn(compute_pooled, counts, ndim=1),
            "group_gaps": LazyColumn(compute_by_group, counts, ndim=3),
        }
    return {"pooled": compute_pooled(counts), "group_gaps": compute_by_group(counts)}


def _combine_terms(
    metric: Any, fold_terms: list[Any], stage_indices: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the "pooled" and "group_gaps" columns for the stages at `stage_indices`.

    `fold_terms` has each fold's additive terms by stage, or None if the fold failed.
    """
    missing = np.nan * next(terms for terms in fold_terms if terms is not None)
    terms = np.stack([missing if t is None else t for t in fold_terms], axis=1)
    pooled = metric.compute_from_terms(np.nansum(terms, axis=1))
    by_group = metric.compute_group_disparities(terms).reshape(*terms.shape[:2], -1)
    return {"pooled": pooled[stage_indices], "group_gaps": by_group[stage_indices]}


def _get_columns(result: FoldResult, with_thresholds: bool) -> dict[str, np.ndarray]:
    """Return the columns of one fold, with its sparse counts; none if it failed."""
    if result.layout is None:
        return {}
    optional = {
        "cut": result.layout.thresholds if with_thresholds else None,
        "counts": result.sparse_counts,
    }
    return result.columns | {k: v for k, v in optional.items() if v is not None}


def _make_fill_values(problem: Problem) -> dict[str, np.ndarray]:
    """Return each column's value for one result on a fold that failed."""
    n_classes = problem.data.target.n_classes
    has_class_weights = problem.rule.is_searched and n_classes > 2
    fill_values = {"cut": np.full(n_classes if has_class_weights else (), np.nan)}
    if n_classes:
        n_groups = sum(len(a.names) + 1 for a in problem.data.sensitive.attributes)
        zero_counts = np.zeros((n_groups, n_classes, 4))
        fill_values["counts"] = pack_counts([zero_counts])[0, ...]
    error_score = np.nan if problem.error_score == "raise" else problem.error_score
    for name, metric in problem.metrics.items():
        takes_error_score = metric.is_score and metric.greater_is_better
        value = np.array(error_score if takes_error_score else np.nan, dtype=float)
        fill_values[f"test_{name}"] = value
        if problem.return_train_score and metric.is_score:
            fill_values[f"train_{name}"] = value
    return fill_values
