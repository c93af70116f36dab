"""The decision, from a candidate's scored folds, whether to skip the others."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from skfair_search._certification.margins import Margins
from skfair_search._evaluation.trials import Evaluation
from skfair_search._selection.ranking import Ranking
from skfair_search._stats.arrays import compute_nanmean

_N_NEIGHBORS = 3
# Added to an estimate, in standard errors of the effect of the unscored folds.
_TOLERANCE = 0.25
_CONSTRAINT_TOLERANCE = 1.0
# A penalty in the same units. A candidate with many results, or one that competes for
# any position on the Pareto front, would otherwise survive through noise alone.
_PENALTY = -0.5


@dataclass(frozen=True)
class Pruner:
    """The rule for when to stop scoring a candidate.

    A *partial* evaluation has only the last folds, and a *complete* one has all. The
    missing folds of a partial one are estimated, and it is ranked among the complete
    ones. It continues if it might be selected, have the best score, be tested for a
    certificate (with `margins`) or reach the Pareto front (with `preserves_front`).
    """

    rank: Callable[[Sequence[Evaluation]], Ranking]
    margins: Margins | None
    preserves_front: bool

    def prune(
        self, partial: Evaluation, complete: Sequence[Evaluation]
    ) -> Evaluation | None:
        """Return `partial` with its missing folds estimated, or None to continue it."""
        if partial.errors or not self.rank([partial]).is_valid.any():
            # Failures are counted on every fold.
            return None
        reference = self.rank(complete)
        if (
            len(np.unique(reference.results.evaluation_indices[reference.is_valid]))
            < _N_NEIGHBORS
        ):
            return None
        estimate, errors = _impute_skipped_folds(partial, reference)
        constrained = {f"test_{name}" for name in reference.criteria.constraints}

        def rank_shifted(shift: float, keys: Collection[str] = errors) -> Ranking:
            """Rank the estimate, improved by `shift` standard errors in `keys`."""
            shifted = {k: estimate.columns[k] + shift * errors[k] for k in keys}
            columns = estimate.columns | shifted
            return self.rank([*complete, replace(estimate, columns=columns)])

        penalized = rank_shifted(_PENALTY)
        ranking = penalized if len(partial) > 1 else rank_shifted(0)
        contenders = [ranking.best_scoring_index, ranking.order[0]]
        if self.margins:
            contenders += self.margins.build_test_sequence(ranking)
        elif constrained:
            # Even a slight violation of a constraint rules a result out.
            contenders.append(rank_shifted(_CONSTRAINT_TOLERANCE, constrained).order[0])
        if self.preserves_front:
            contenders += np.flatnonzero(penalized.is_pareto).tolist()
        else:
            contenders.append(rank_shifted(_TOLERANCE).order[0])
        is_contender = len(complete) in ranking.results.evaluation_indices[contenders]
        return None if is_contender else estimate

    def find_most_promising(
        self, partials: Sequence[Evaluation], complete: Sequence[Evaluation]
    ) -> int:
        """Return the index in `partials` of the evaluation to finish next.

        That is the one with the best score, if it exceeds every complete one on the
        same folds. Otherwise it is the one with the best-ranked result.
        """
        ranking = self.rank(partials)
        scores = self.rank(complete).results.get_fold_values(
            ranking.criteria.performance
        )
        best_score = np.fmax.reduce(scores[:, -partials[0].n_folds :].mean(axis=1))
        best = ranking.best_scoring_index
        result_index = best if ranking.score[best] > best_score else ranking.order[0]
        return int(ranking.results.evaluation_indices[result_index])


def _impute_skipped_folds(
    partial: Evaluation, complete: Ranking
) -> tuple[Evaluation, dict[str, np.ndarray]]:
    """Estimate the unscored folds of `partial`, which are the first ones.

    Similar models share each fold's offset from their mean, so the offsets are taken
    from the nearest `complete` results. Also returns the standard error of each ranked
    column's estimate, negated for metrics where lower is better.
    """
    criteria = complete.criteria
    n_folds = complete.results.evaluations[0].n_folds
    n_skipped = n_folds - partial.n_folds
    variance_factor = 1 / partial.n_folds - 1 / n_folds
    neighbors = _find_neighbors(partial, complete)
    ranked_metrics = (*criteria.judged_metrics, criteria.at_base_rate)
    errors = {}
    # Without variance over folds, any decrease in a group's disparity is significant.
    columns = {k: v for k, v in partial.columns.items() if k != "group_gaps"}
    for key, scored in list(columns.items()):
        if scored.ndim == 1:
            continue
        side, _, name = key.partition("_")
        if side in ("test", "train"):
            values = complete.results.get_column(key)
            neighbor_values = values[neighbors]
            neighbor_means = compute_nanmean(neighbor_values[..., n_skipped:])
            offsets = neighbor_values - neighbor_means[..., None]
            fold_offsets = np.nan_to_num(compute_nanmean(offsets.swapaxes(1, 2)))
            skipped = compute_nanmean(scored)[:, None] + fold_offsets[:, :n_skipped]
            # An estimate must not leave the metric's range.
            observed = np.append(values, scored)
            skipped = skipped.clip(np.fmin.reduce(observed), np.fmax.reduce(observed))
            if side == "test" and name in ranked_metrics:
                error = np.sqrt(variance_factor * _compute_paired_variance(offsets))
                errors[key] = criteria.get_sign(name) * error[:, None]
        else:
            skipped = np.repeat(scored[:, -1:], n_skipped, axis=1)
        columns[key] = np.concatenate([skipped, scored], axis=1)
    columns["n_skipped"] = np.full(len(partial), n_skipped)
    return replace(partial, columns=columns), errors


def _find_neighbors(partial: Evaluation, complete: Ranking) -> np.ndarray:
    """Return the indices of the `complete` results nearest to each of `partial`'s.

    The shape is (n_results, n_neighbors), with at most one neighbor per candidate. The
    distance is Euclidean in the standardized objectives, on the scored folds.
    """
    results = complete.results
    distances = np.zeros((len(partial), len(results)))
    for name in complete.criteria.objectives:
        means = compute_nanmean(partial.columns[f"test_{name}"])
        values = results.get_fold_values(name)
        scale = np.nanstd(values[complete.is_valid], axis=1).mean() or 1
        differences = means[:, None] - compute_nanmean(values[:, -partial.n_folds :])
        distances += np.nan_to_num(differences / scale) ** 2
    distances[:, ~complete.is_valid] = np.inf
    nearest_by_candidate = [
        np.where(results.evaluation_indices == source, distances, np.inf).argmin(axis=1)
        for source in np.unique(results.evaluation_indices[complete.is_valid])
    ]
    nearest = np.column_stack(nearest_by_candidate)
    order = np.take_along_axis(distances, nearest, 1).argsort(axis=1, kind="stable")
    return np.take_along_axis(nearest, order[:, :_N_NEIGHBORS], 1)


def _compute_paired_variance(values: np.ndarray) -> np.ndarray:
    """Return the variance over folds of the difference between two neighbors.

    `values` has the shape (n_results, n_neighbors, n_folds).
    """
    _, n_neighbors, n_folds = values.shape
    means = compute_nanmean(values)[..., None]
    residuals = np.nan_to_num(values - means)
    residuals -= residuals.mean(axis=1, keepdims=True)
    return 2 * np.sum(residuals**2, axis=(1, 2)) / ((n_neighbors - 1) * (n_folds - 1))
