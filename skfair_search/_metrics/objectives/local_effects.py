"""Accumulated local effects (Apley and Zhu) of all columns, from one predict call.

The samples are binned by each column: by interval if it is numeric, else by category.
A bin's local effect is the mean change in output when its samples go from a low value
to a high one: across the interval, or from a reference value to the category.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skfair_search._data.columns import count_columns
from skfair_search._metrics.objectives.subsampling import (
    Subsample,
    draw_subsample,
    get_population,
)
from skfair_search._metrics.objectives.table_editing import (
    EncodedColumn,
    encode_columns,
    swap_values,
)
from skfair_search._metrics.scoring_context import ScoringContext

_MIN_SAMPLES_PER_COLUMN = 100
_MAX_CATEGORIES = 200


@dataclass(frozen=True)
class Binning:
    """The assignment of samples to bins by one column.

    The first `len(edges) - 1` bins are intervals. Any others are categories (in a
    numeric column, the missing values), whose low value is `edges[reference]` if there
    are edges. `offsets` is each sample's relative position from its bin's low value
    (0) to its high value (1). `low_donors` (per bin) and `high_donors` (per sample)
    are indices of samples that have those values.
    """

    bin_indices: np.ndarray
    offsets: np.ndarray
    low_donors: np.ndarray
    high_donors: np.ndarray
    edges: np.ndarray
    reference: int = 0


@dataclass(frozen=True)
class MainEffect:
    """One column's main effect on every output of every stage.

    `y` has shape (n_points, n_stages, n_outputs). The points are the bin edges `x`, or
    the categories if `x` is None. `weights` is the sample weight of each point.
    """

    x: np.ndarray | None
    y: np.ndarray
    weights: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Decomposition:
    """The main effects, with the total and residual output variance per stage."""

    effects: list[MainEffect]
    total_variance: np.ndarray
    unexplained_variance: np.ndarray


@dataclass(frozen=True)
class _Design:
    """Bins and drawn samples per column; `table` has their low, then high, values."""

    binnings: list[Binning]
    indices: list[np.ndarray]
    table: Any


def decompose_output(
    context: ScoringContext, n_samples: int, n_bins: int
) -> Decomposition:
    """Decompose each stage's output into main effects and a residual; cached."""
    key = f"effects {n_samples} {n_bins}"

    def build_decomposition() -> Decomposition:
        design = context.memoize_for_fold(
            key, lambda: _make_design(context, n_samples, n_bins)
        )
        return _compute_decomposition(
            context, design, draw_subsample(context, n_samples)
        )

    return context.memoize(key, build_decomposition)


def _make_design(context: ScoringContext, n_samples: int, n_bins: int) -> _Design:
    """Bin each column, and set drawn samples to their bin's low and high value."""
    population = get_population(context)
    weights = population.weights
    rng = np.random.default_rng(context.seed)
    n_per_column = max(n_samples // count_columns(context.X), _MIN_SAMPLES_PER_COLUMN)
    binnings, indices, low_donors, high_donors = [], [], [], []
    for column in encode_columns(population.table):
        if column.is_numeric:
            binning = _bin_numeric(column, weights, n_bins)
        else:
            binning = _bin_categorical(column, weights)
        drawn = _draw_from_bins(binning.bin_indices, weights, n_per_column, rng)
        binnings.append(binning)
        indices.append(drawn)
        low_donors.append(binning.low_donors[binning.bin_indices[drawn]])
        high_donors.append(binning.high_donors[drawn])
    columns = np.repeat(np.arange(len(indices)), list(map(len, indices)))
    donors = np.concatenate(low_donors + high_donors)
    all_indices = np.concatenate(indices * 2)
    table = swap_values(population.table, all_indices, np.tile(columns, 2), donors)
    return _Design(binnings, indices, table)


def _select_edge_codes(code_weights: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the codes of up to `n_bins + 1` distinct values to use as bin edges."""
    if len(code_weights) <= n_bins + 1:
        return np.arange(len(code_weights))
    # Sample quantiles alone would give a mostly-zero column only one or two bins.
    blended_cdf = (
        np.cumsum(code_weights / code_weights.sum() + 1 / len(code_weights)) / 2
    )
    inner_codes = np.searchsorted(blended_cdf, np.arange(1, n_bins) / n_bins - 1e-9)
    return np.unique([0, *inner_codes, len(code_weights) - 1])


def _bin_numeric(column: EncodedColumn, weights: np.ndarray, n_bins: int) -> Binning:
    """Bin a column into up to `n_bins` intervals, plus one bin for missing values."""
    code_weights = np.bincount(column.codes, weights)[: len(column.distinct_values)]
    edge_codes = _select_edge_codes(code_weights, n_bins)
    edges = column.distinct_values[edge_codes]
    donors = column.first_indices[edge_codes]
    bins = np.clip(np.searchsorted(edge_codes, column.codes) - 1, 0, len(edges) - 2)
    offsets = (column.values - edges[bins]) / np.diff(edges)[bins]
    is_missing = np.isnan(offsets)
    median = np.searchsorted(np.cumsum(code_weights), code_weights.sum() / 2)
    reference = int(np.searchsorted(edge_codes, median))
    low_donors = donors[:-1]
    if is_missing.any():
        low_donors = np.append(low_donors, donors[reference])
    return Binning(
        bin_indices=np.where(is_missing, len(edges) - 1, bins),
        offsets=np.where(is_missing, 1.0, offsets),
        low_donors=low_donors,
        high_donors=np.where(is_missing, np.arange(len(bins)), donors[bins + 1]),
        edges=edges,
        reference=reference,
    )


def _bin_categorical(column: EncodedColumn, weights: np.ndarray) -> Binning:
    """Make one bin per category; those beyond `_MAX_CATEGORIES` share a bin."""
    # Categories are unordered, so the most frequent one is the reference for all.
    by_frequency = np.argsort(-np.bincount(column.codes, weights), kind="stable")
    bin_indices = np.minimum(np.argsort(by_frequency), _MAX_CATEGORIES)[column.codes]
    return Binning(
        bin_indices=bin_indices,
        offsets=np.ones(len(bin_indices)),
        low_donors=np.full(
            bin_indices.max() + 1, column.first_indices[by_frequency[0]]
        ),
        high_donors=np.arange(len(bin_indices)),
        edges=np.empty(0),
    )


def _draw_from_bins(
    bins: np.ndarray, weights: np.ndarray, n_samples: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw about `n_samples` indices, allocated by the square root of bin weight."""
    allocation = np.sqrt(np.bincount(bins, weights))
    max_counts = np.ceil(n_samples * allocation / allocation.sum())
    order = np.lexsort((rng.random(len(bins)), bins))
    sorted_bins = bins[order]
    rank_in_bin = np.arange(len(bins)) - np.searchsorted(sorted_bins, sorted_bins)
    return order[rank_in_bin < max_counts[sorted_bins]]


def _compute_decomposition(
    context: ScoringContext, design: _Design, subsample: Subsample
) -> Decomposition:
    """Estimate the main effects from `design`, and the variances on `subsample`."""
    population = get_population(context)
    outputs = [stage.output for stage in context.predict_table(design.table)]
    low, high = np.split(np.stack(outputs, axis=1).astype(float), 2)
    column_ends = np.cumsum(list(map(len, design.indices)))
    changes = np.split(high - low, column_ends[:-1])
    outputs = [
        stage.output[subsample.indices] for stage in context.get_stage_predictions()
    ]
    residuals = np.stack(outputs, axis=1, dtype=float)
    total_variance = _compute_variance(residuals, subsample.weights).sum(axis=1)
    sampled = np.searchsorted(population.indices, subsample.indices)
    effects = []
    columns = zip(design.binnings, design.indices, changes, strict=True)
    for binning, indices, change in columns:
        bins = binning.bin_indices[indices]
        local = _average_by_bin(change, bins, population.weights[indices])
        effect, values = _accumulate_effects(local, binning, sampled, subsample.weights)
        effects.append(effect)
        residuals -= values
    unexplained_variance = _compute_variance(residuals, subsample.weights).sum(axis=1)
    return Decomposition(effects, total_variance, unexplained_variance)


def _average_by_bin(
    values: np.ndarray, bins: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the weighted mean of `values` per bin: (n_bins, n_stages, n_outputs)."""
    means = np.zeros((bins.max() + 1, *values.shape[1:]))
    normalized_weights = weights / np.bincount(bins, weights)[bins]
    np.add.at(means, bins, values * normalized_weights[:, None, None])
    return means


def _accumulate_effects(
    local_effects: np.ndarray,
    binning: Binning,
    indices: np.ndarray,
    weights: np.ndarray,
) -> tuple[MainEffect, np.ndarray]:
    """Sum `local_effects` into a main effect; also return its values at `indices`."""
    bins = binning.bin_indices[indices]
    if not len(binning.edges):
        values = local_effects[bins]
        bin_weights = np.bincount(bins, weights, len(local_effects))
        variance = _compute_variance(values, weights)
        return MainEffect(None, local_effects, bin_weights, variance), values
    offsets = binning.offsets[indices]
    n_bins = len(binning.edges) - 1
    y = np.cumsum(np.insert(local_effects[:n_bins], 0, 0.0, axis=0), axis=0)
    is_present = bins < n_bins
    low_edges = np.where(is_present, bins, binning.reference)
    values = y[low_edges] + offsets[:, None, None] * local_effects[bins]
    # Each sample's weight is divided between the two edges of its bin.
    low_weights = is_present * weights * (1 - offsets)
    edge_weights = np.bincount(low_edges, low_weights, n_bins + 1)
    edge_weights[1:] += np.bincount(bins, weights * offsets, n_bins)[:n_bins]
    variance = _compute_variance(values, weights)
    return MainEffect(binning.edges, y, edge_weights, variance), values


def _compute_variance(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted variance along axis 0; exactly zero for a constant."""
    weights = weights / weights.sum()
    shifted = values - values[0]
    deviations = shifted - np.tensordot(weights, shifted, 1)
    return np.tensordot(weights, deviations**2, 1)
