"""Fitting a final step with a mitigation's weights, or on a resample by them."""

from dataclasses import replace
from typing import Any

import numpy as np

from skfair_search._data.columns import check_weights
from skfair_search._estimators.pipelines import Params
from skfair_search._estimators.training.fit_steps import TrainingData, fit_final
from skfair_search._estimators.training.sample_weights import (
    configure_weight_routing,
    get_weight_parameter,
    split_off_weights,
)
from skfair_search._estimators.training.training_state import drop_training_weights
from skfair_search._utils.sklearn_compat import _safe_indexing


def fit_weighted(
    final: Any,
    data: TrainingData,
    params: Params,
    weights: np.ndarray,
    seed: int,
    classes: np.ndarray | None = None,
) -> None:
    """Fit `final` in place, on copies of the samples of `data`, with `weights`.

    `weights` has a row for each input sample of `data`. It has a column for each of
    `classes` or, without those, one column for the sample's true target. An estimator
    that takes no weights is fitted on a resample of the copies.
    """
    input_indices = np.arange(len(weights))
    # The input index of each sample that left the preprocessing steps.
    source_indices = data.subset_params({"weights": input_indices})["weights"]
    weights = weights[source_indices]
    weight_parameter = get_weight_parameter(final)
    if weight_parameter is None:
        indices, columns = _resample_copies(weights, seed)
        weight_params = {}
    else:
        # Without classes every sample is kept, so a precomputed kernel stays square.
        is_copied = np.ones_like(weights) if classes is None else weights
        indices, columns = np.nonzero(is_copied)
        user_weights, params = split_off_weights(final, params)
        user_weights = check_weights(user_weights, input_indices)
        if user_weights is not None:
            weights *= user_weights[source_indices, None]
        weight_params = {weight_parameter: weights[indices, columns]}
    keeps_all = np.array_equal(indices, np.arange(len(source_indices)))
    data = replace(
        data,
        X=data.X if keeps_all else _safe_indexing(data.X, indices),
        y=_safe_indexing(data.y, indices) if classes is None else classes[columns],
        sample_indices=source_indices[indices],
    )
    # The user did not pass these weights, so need not request them for routing.
    with configure_weight_routing(final):
        fit_final(final, data, params, weight_params)
    drop_training_weights(final)


def _resample_copies(weights: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return sorted row indices and their column indices, by systematic resampling."""
    rng = np.random.default_rng(seed)
    n_draws = np.count_nonzero(weights.any(axis=1))
    order = rng.permutation(len(weights))
    cumulative = weights[order].cumsum()
    points = (np.arange(n_draws) + rng.random()) * cumulative[-1] / n_draws
    draws = np.searchsorted(cumulative, points, side="right").clip(max=weights.size - 1)
    positions, columns = np.unravel_index(draws, weights.shape)
    by_index = np.argsort(order[positions], kind="stable")
    return order[positions][by_index], columns[by_index]
