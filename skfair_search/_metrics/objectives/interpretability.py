"""The three measures of Molnar, Casalicchio and Bischl (arXiv 1904.03867)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skfair_search._data.columns import count_columns
from skfair_search._metrics.objectives.local_effects import MainEffect, decompose_output
from skfair_search._metrics.objectives.segments import count_parameters
from skfair_search._metrics.objectives.subsampling import get_population
from skfair_search._metrics.objectives.table_editing import (
    EncodedColumn,
    encode_columns,
    swap_values,
)
from skfair_search._metrics.scoring_context import ScoringContext, repeat_for_rules

# One default for both measures, so that they reuse one cached decomposition.
_EFFECT_SAMPLES = 5000
_EFFECT_BINS = 30
_MIN_SWAPS_PER_COLUMN = 20


def measure_interaction_strength(
    context: ScoringContext,
    *,
    n_samples: int = _EFFECT_SAMPLES,
    n_bins: int = _EFFECT_BINS,
) -> list[np.ndarray]:
    """Return the fraction of output variance that main effects do not explain."""
    decomposition = decompose_output(context, n_samples, n_bins)
    variances = zip(
        decomposition.unexplained_variance, decomposition.total_variance, strict=True
    )
    fractions = [residual / total if total else 0.0 for residual, total in variances]
    return repeat_for_rules(context, fractions)


def measure_main_effect_complexity(
    context: ScoringContext,
    *,
    n_samples: int = _EFFECT_SAMPLES,
    n_bins: int = _EFFECT_BINS,
    r2: float = 0.95,
    max_segments: int = 5,
) -> list[np.ndarray]:
    """Return the variance-weighted mean number of parameters of the main effects."""
    effects = decompose_output(context, n_samples, n_bins).effects
    complexities = [
        _average_parameter_counts(effects, stage, r2, max_segments)
        for stage in range(len(context.n_rules))
    ]
    return repeat_for_rules(context, complexities)


def _average_parameter_counts(
    effects: list[MainEffect], stage: int, r2: float, max_segments: int
) -> float:
    """Return the mean parameter count of `effects` at `stage`, weighted by variance."""
    counts, variances = [], []
    for effect in effects:
        for output in np.flatnonzero(effect.variance[stage]):
            y = effect.y[:, stage, output]
            counts.append(
                count_parameters(effect.x, y, effect.weights, r2, max_segments)
            )
            variances.append(effect.variance[stage, output])
    return float(np.average(counts, weights=variances)) if counts else 0.0


@dataclass(frozen=True)
class _Swaps:
    """Copies of the validation samples at `indices`, each with one column changed."""

    indices: np.ndarray
    columns: np.ndarray
    table: Any


def measure_features_used(
    context: ScoringContext, *, n_samples: int = 10_000
) -> list[np.ndarray]:
    """Return the fraction of input columns that affect the output for any sample."""
    swaps = context.memoize_for_fold(
        f"swaps {n_samples}", lambda: _draw_swaps(context, n_samples)
    )
    fractions = []
    swapped_stages = context.predict_table(swaps.table)
    for original, swapped in zip(
        context.get_stage_predictions(), swapped_stages, strict=True
    ):
        # Floating-point rounding of one sample can differ between batches.
        output = original.output
        tolerance = 1e-6 * np.ptp(output) + 1e-12 * np.abs(output).max()
        differences = np.abs(swapped.output - output[swaps.indices])
        changed = (differences > tolerance).any(axis=1)
        fractions.append(len(set(swaps.columns[changed])) / count_columns(context.X))
    return repeat_for_rules(context, fractions)


def _draw_swaps(context: ScoringContext, n_samples: int) -> _Swaps:
    """Draw about `n_samples` samples, each with one value from another sample."""
    population = get_population(context)
    rng = np.random.default_rng(context.seed)
    n_columns = count_columns(context.X)
    n_swaps = max(n_samples // n_columns, _MIN_SWAPS_PER_COLUMN)
    indices = rng.integers(len(population.indices), size=n_columns * n_swaps)
    columns = np.repeat(np.arange(n_columns), n_swaps)
    blocks = np.split(indices, n_columns)
    donors = [
        _draw_donors(column, block, rng)
        for column, block in zip(encode_columns(population.table), blocks, strict=True)
    ]
    table = swap_values(population.table, indices, columns, np.concatenate(donors))
    return _Swaps(population.indices[indices], columns, table)


def _draw_donors(
    column: EncodedColumn, indices: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each of `indices`, return a random sample with another value in `column`."""
    first_indices = column.first_indices
    n_codes = len(first_indices)
    old_codes = column.codes[indices]
    codes = (old_codes + rng.integers(1, max(n_codes, 2), len(indices))) % n_codes
    if column.is_numeric:
        # The minimum or maximum crosses every tree split in that direction.
        # If values are missing, the last code stands for those.
        max_code = len(column.distinct_values) - 1
        extremes = rng.choice([0, max_code, n_codes - 1], len(indices))
        uses_extreme = (rng.random(len(indices)) < 0.5) & (extremes != old_codes)
        codes = np.where(uses_extreme, extremes, codes)
    return first_indices[codes]
