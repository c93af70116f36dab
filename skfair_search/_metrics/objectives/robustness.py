"""Sensitivity of the score to input noise and to covariate shift."""

from functools import partial
from typing import Any

import numpy as np

from skfair_search._metrics.objectives.perturbations import perturb_features
from skfair_search._metrics.objectives.subsampling import Subsample, draw_subsample
from skfair_search._metrics.objectives.table_editing import (
    EncodedColumn,
    encode_columns,
    set_values,
)
from skfair_search._metrics.scoring_context import ScoringContext


def measure_perturbation_sensitivity(
    context: ScoringContext, *, epsilon: float = 0.01, n_samples: int = 5000
) -> list[np.ndarray]:
    """Return the absolute change in score under Gaussian noise, per stage and rule."""
    subsample = draw_subsample(context, n_samples)
    indices = subsample.indices

    def add_noise() -> Any:
        """Return the subsample's table with noise of `epsilon` times each range."""
        noise = perturb_features(context, subsample, epsilon, gaussian=True)
        values = noise.values[:, 0]
        return set_values(context.X, indices, noise.rows, noise.columns, values)

    table = context.memoize_for_fold(f"noise {n_samples} {epsilon}", add_noise)
    clean_stages = context.predict_table(subsample.table)
    noisy_stages = context.predict_table(table)
    return [
        np.abs(context.score(clean, indices) - context.score(noisy, indices))
        for clean, noisy in zip(clean_stages, noisy_stages, strict=True)
    ]


def measure_shift_sensitivity(
    context: ScoringContext,
    *,
    factor: float = 2.0,
    n_samples: int = 2500,
    max_columns: int = 20,
) -> list[np.ndarray]:
    """Return the largest score decrease from upweighting half of the samples.

    Each of up to `max_columns` columns is split at its median, and the weights of each
    half in turn are multiplied by `factor`.
    """
    subsample = draw_subsample(context, n_samples)
    shifts = context.memoize_for_fold(
        f"shifts {n_samples} {factor} {max_columns}",
        lambda: _make_shifted_weights(subsample, factor, max_columns, context.seed),
    )
    losses = []
    for predictions in context.predict_table(subsample.table):
        compute_score = partial(context.score, predictions, subsample.indices)
        score = compute_score()
        shifted = [compute_score(weights) for weights in shifts]
        losses.append(score - np.min([score, *shifted], axis=0))
    return losses


def _make_shifted_weights(
    subsample: Subsample, factor: float, max_columns: int, seed: int
) -> list[np.ndarray]:
    """Return sample weights for each half of up to `max_columns` random columns."""
    splits = [
        _split_at_median(column, subsample.weights)
        for column in encode_columns(subsample.table)
        if column.codes.any()
    ]
    selected = np.random.default_rng(seed).permutation(len(splits))[:max_columns]
    shifts = [
        subsample.weights * np.where(mask, factor, 1.0)
        for index in selected
        for mask in splits[index]
    ]
    return [weights * subsample.weights.sum() / weights.sum() for weights in shifts]


def _split_at_median(
    column: EncodedColumn, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the samples below and above the column's weighted median.

    Categories are ordered by decreasing frequency. Missing numbers are in neither mask.
    """
    code_weights = np.bincount(column.codes, weights)
    rank = column.codes
    if column.is_numeric:
        code_weights = code_weights[: len(column.distinct_values)]
    else:
        order = np.argsort(-code_weights, kind="stable")
        code_weights = code_weights[order]
        rank = np.argsort(order)[rank]
    median_rank = np.abs(np.cumsum(code_weights)[:-1] - code_weights.sum() / 2).argmin()
    return rank <= median_rank, (rank > median_rank) & (rank < len(code_weights))
