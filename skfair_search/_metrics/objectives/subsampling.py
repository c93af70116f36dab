"""Seeded subsamples of the validation set."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._utils.sklearn_compat import _num_samples, _safe_indexing


@dataclass(frozen=True)
class Subsample:
    """Validation samples: their indices in the fold, raw features and weights."""

    indices: np.ndarray
    table: Any
    weights: np.ndarray


def get_population(context: ScoringContext) -> Subsample:
    """Return all validation samples of positive weight."""

    def build_subsample() -> Subsample:
        weights = context.sample_weight
        if weights is None:
            weights = np.ones(_num_samples(context.X))
        indices = np.flatnonzero(weights)
        return Subsample(indices, _safe_indexing(context.X, indices), weights[indices])

    return context.memoize_for_fold("population", build_subsample)


def draw_subsample(context: ScoringContext, n_samples: int) -> Subsample:
    """Return about `n_samples` validation samples, stratified by the target."""
    population = get_population(context)
    if len(population.indices) <= n_samples:
        return population

    def build_subsample() -> Subsample:
        selected = _draw_stratified(context, population.indices, n_samples)
        indices = population.indices[selected]
        table = _safe_indexing(context.X, indices)
        return Subsample(indices, table, population.weights[selected])

    return context.memoize_for_fold(f"sample {n_samples}", build_subsample)


def _draw_stratified(
    context: ScoringContext, indices: np.ndarray, n_samples: int
) -> np.ndarray:
    """Return sorted indices into `indices`, evenly spaced in target order."""
    order = np.random.default_rng(context.seed).permutation(len(indices))
    if context.target is None or context.target.ndim > 1:
        return np.sort(order[:n_samples])
    target = context.target[indices]
    order = order[np.argsort(target[order], kind="stable")]
    ranks = ((np.arange(n_samples) + 0.5) * len(indices) / n_samples).astype(int)
    if context.is_classifier:
        # Many scorers are undefined when a class is absent.
        absent = np.setdiff1d(target, target[order[ranks]])
        ranks = np.append(ranks, np.searchsorted(target[order], absent))
    return np.sort(order[ranks])
