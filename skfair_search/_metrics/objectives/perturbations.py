"""Small perturbations of numeric features, in units of each column's range."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from skfair_search._metrics.objectives.subsampling import Subsample, get_population
from skfair_search._metrics.objectives.table_editing import encode_columns
from skfair_search._metrics.scoring_context import ScoringContext


@dataclass(frozen=True)
class Perturbations:
    """Replacement values for the entries of a subsample at `rows` and `columns`.

    `values` has shape (n_entries, n_alternatives).
    """

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def perturb_features(
    context: ScoringContext, subsample: Subsample, epsilon: float, gaussian: bool
) -> Perturbations:
    """Perturb numeric values by Gaussian noise, or else by -`epsilon` and +`epsilon`.

    `epsilon` is relative to the column's range. Missing values, and the zeros of a
    sparse matrix, are not perturbed.
    """
    population = get_population(context)
    population_indices = np.searchsorted(population.indices, subsample.indices)
    rng = np.random.default_rng(context.seed)
    rows = [np.empty(0, dtype=int)]
    columns = [np.empty(0, dtype=int)]
    values = [np.empty((0, 1 if gaussian else 2))]
    for index, column in enumerate(encode_columns(population.table)):
        if not column.is_numeric:
            continue
        original = column.values[population_indices]
        is_fixed = np.isnan(original) | (sparse.issparse(context.X) & (original == 0))
        indices = np.flatnonzero(~is_fixed)
        steps = (
            rng.normal(size=(len(indices), 1)) if gaussian else np.array([-1.0, 1.0])
        )
        scale = epsilon * np.ptp(column.distinct_values)
        perturbed = original[indices, None] + scale * steps
        if np.all(column.distinct_values % 1 == 0):
            perturbed = _round_stochastically(perturbed, column.distinct_values, rng)
        rows.append(indices)
        columns.append(np.full(len(indices), index))
        values.append(perturbed)
    return Perturbations(
        np.concatenate(rows), np.concatenate(columns), np.vstack(values)
    )


def _round_stochastically(
    values: np.ndarray, distinct_values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Round to one of the two adjacent `distinct_values`, preserving the mean.

    Integers may be category codes, and an encoder rejects unseen values. Rounding to
    the nearest value would erase every perturbation of less than half a step.
    """
    rank = np.interp(values, distinct_values, np.arange(len(distinct_values)))
    rounds_up = rng.random(rank.shape) < rank % 1
    return distinct_values[rank.astype(int) + rounds_up]
