"""Ranking results: eligibility, the Pareto front and the order of preference.

Promotion, proposals, pruning and the final selection all use this one ranking.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import moocore
import numpy as np

from skfair_search._metrics.confusion.counts import (
    compute_youden_index,
    differs_from_last_fold,
    predicts_one_class,
)
from skfair_search._selection.results import Results
from skfair_search._selection.significance import (
    Significance,
    compute_significance,
    find_harmful_results,
)
from skfair_search._stats.arrays import compute_mean_and_error
from skfair_search._stats.pareto import find_non_dominated


def compute_auto_alpha(performance: np.ndarray, fairness: np.ndarray) -> float:
    """Return Fairband's alpha (Eq. 10), which favors the lower-valued objective."""
    return float(0.5 * (fairness.mean() - performance.mean()) + 0.5)


def compute_ranks(*keys: np.ndarray) -> np.ndarray:
    """Return lexicographic ranks from 1, by ascending keys. Ties get the lowest."""
    _, inverse, counts = np.unique(
        np.column_stack(keys), axis=0, return_inverse=True, return_counts=True
    )
    unique_ranks = counts.cumsum() - counts + 1
    return unique_ranks[inverse.ravel()].astype(np.int32)


class Ranking:
    """The order of some results under their criteria. Arrays have one entry a result.

    With `any_rung=False`, only the largest training size competes. With `with_pruned`,
    pruned results compete by their estimated scores. `shortfall` is a function that
    replaces `violation` in the ranking, so that a safety margin can be required. With
    `tests_significance` and default criteria, a result ranks above the best-scoring one
    only if it `is_fairer`.
    """

    def __init__(
        self,
        results: Results,
        *,
        any_rung: bool = True,
        with_pruned: bool = True,
        shortfall: Callable[[Results], np.ndarray] | None = None,
        tests_significance: bool = False,
    ) -> None:
        criteria = results.criteria
        self.results = results
        self.criteria = criteria
        self.any_rung = any_rung
        self.tests_significance = tests_significance and criteria.requires_significance
        self._with_pruned = with_pruned
        self._shortfall_function = shortfall
        self.score = results.compute_mean(criteria.performance)
        self._raw_gains = np.column_stack(
            [results.compute_gain(name) for name in criteria.objectives]
        )
        self.violation = self._compute_violation()
        is_finite = np.isfinite(self._raw_gains.sum(axis=1) + self.violation)
        self.is_valid = ~results.failed & is_finite
        self._competes = self.is_valid & (with_pruned | ~results.pruned)
        if not criteria.optimizes_fairness:
            # A search that ignores fairness would not have trained on the groups.
            self._competes &= ~results.is_mitigated
        if not any_rung:
            sizes = results.n_resources[self.is_valid & ~results.is_baseline]
            self._competes &= results.n_resources >= sizes.max(initial=0)
        self._is_nondegenerate = self._find_nondegenerate()

    @cached_property
    def gains(self) -> np.ndarray:
        """The objectives, of shape (n_results, n_objectives); greater is better."""
        gains = self._raw_gains.copy()
        name = self.criteria.at_base_rate
        if name and self.criteria.weighs_fairness and self.is_valid.any():
            at_base_rate = self.criteria.to_gains(
                name, self.results.get_fold_values(name)
            )
            gains[:, 1] = self._adjust_for_selection_rate(gains[:, 1], at_base_rate)
        return gains

    @cached_property
    def fairness(self) -> np.ndarray:
        """The fairness on [0, 1], adjusted for differences in selection rate."""
        fairness = self.results.compute_mean("fairness")
        name = self.criteria.at_base_rate
        if not (name and self.is_valid.any()):
            return fairness
        at_base_rate = self.criteria.normalize_fairness(
            self.results.get_fold_values(name)
        )
        return self._adjust_for_selection_rate(fairness, at_base_rate).clip(min=0)

    @cached_property
    def performance(self) -> np.ndarray:
        """The score, normalized to [0, 1]."""
        return self.criteria.normalize_performance(self.score)

    @cached_property
    def alpha(self) -> float:
        """The weight of performance in `tradeoff`."""
        if not self.criteria.weighs_fairness:
            return 1.0
        if not isinstance(self.criteria.alpha, str):
            return float(self.criteria.alpha)
        if not self.is_valid.any():
            return np.nan
        return compute_auto_alpha(
            self.performance[self.is_valid], self.fairness[self.is_valid]
        )

    @cached_property
    def tradeoff(self) -> np.ndarray:
        """The weighted mean of performance and fairness; NaN for invalid results."""
        fairness = self.fairness if self.criteria.weighs_fairness else 0
        weighted = self.alpha * self.performance + (1 - self.alpha) * fairness
        return np.where(self.is_valid, weighted, np.nan)

    @property
    def merit(self) -> np.ndarray:
        """The value that orders the feasible results; greater is better."""
        if self.criteria.max_loss is not None:
            # Use the unnormalized metric, since `fairness` clips disparities above 1.
            return self.gains[:, 1]
        by_score = self.criteria.constraints and not self.criteria.is_alpha_explicit
        return self.score if by_score else self.tradeoff

    @cached_property
    def is_eligible(self) -> np.ndarray:
        """Mask of the results with at least `min_skill` of the reference's skill."""
        eligible = self._contenders
        if not (self._applies_min_skill and eligible.any()):
            return eligible
        for skill in (self.score - self.criteria.dummy_score, self._youden_index):
            eligible = self._filter_by_skill(
                eligible, skill, skill[self._reference_index]
            )
        return eligible

    @property
    def best_scoring_index(self) -> int:
        """The index of the valid result with the highest score."""
        return int(np.where(self.is_valid, self.score, -np.inf).argmax())

    @property
    def baseline_to_beat_index(self) -> int | None:
        """The baseline's index if `max_loss` makes it the default, or else None."""
        return None if self.criteria.max_loss is None else self.results.baseline_index

    @cached_property
    def loss(self) -> np.ndarray:
        """The decrease in score from the baseline or, without one, from the best."""
        if self.results.baseline_index is not None:
            return self.score[self.results.baseline_index] - self.score
        best = self.score[self.is_eligible].max(initial=-np.inf)
        return min(best, self.criteria.baseline_score) - self.score

    @cached_property
    def is_acceptable(self) -> np.ndarray:
        """Mask of the eligible results within `max_loss`, ignoring the constraints.

        With a baseline, they must also be fairer than it and worsen no group's
        disparity. These are the baseline's *alternatives*.
        """
        acceptable = self.is_eligible & (self._excess_loss == 0)
        if self.baseline_to_beat_index is None:
            return acceptable
        is_fairer = self.merit > self.merit[self.baseline_to_beat_index] + 1e-12
        return acceptable & is_fairer & ~find_harmful_results(self.results)

    @cached_property
    def score_only_index(self) -> int:
        """The index of the result that `alpha=1` selects."""
        criteria = replace(self.criteria, alpha=1, is_alpha_explicit=True)
        ranking = Ranking(
            Results(self.results.evaluations, criteria),
            any_rung=self.any_rung,
            with_pruned=self._with_pruned,
        )
        return int(ranking.order[0])

    @cached_property
    def is_fairer(self) -> np.ndarray:
        """Mask of the results significantly fairer than `score_only_index`."""
        significance = compute_significance(
            self.results, str(self.criteria.fairness), self.score_only_index
        )
        return (significance == Significance.SIGNIFICANT) & ~self.results.pruned

    @cached_property
    def is_pareto(self) -> np.ndarray:
        return find_non_dominated(self.gains, self.is_eligible)

    @cached_property
    def shortfall(self) -> np.ndarray:
        """The distance from meeting the constraints, with any safety margin."""
        if self._shortfall_function is None:
            return self.violation
        return self._shortfall_function(self.results)

    @cached_property
    def tier(self) -> np.ndarray:
        """0 if eligible, 1 if low-skill, 2 degenerate, 3 not competing, 4 invalid."""
        stages = (
            self.is_eligible,
            self._is_nondegenerate,
            self._competes,
            self.is_valid,
        )
        return np.sum([~passed for passed in stages], axis=0)

    @cached_property
    def rank(self) -> np.ndarray:
        """The ranks, from 1. Tied results get the lowest rank."""
        tier = self.tier
        priority = np.where(self.is_acceptable, 0, 2)
        if self.baseline_to_beat_index is not None:
            # Even an ineligible baseline ranks directly after its alternatives.
            is_baseline = self.results.is_baseline & self.is_valid
            tier = np.where(is_baseline, 0, tier)
            priority[is_baseline] = 1
        if self.tests_significance and self.is_valid.any():
            is_selectable = self.is_fairer & self.is_eligible
            is_selectable[self.score_only_index] = True
            tier = np.where(is_selectable, -1, tier)
        keys = np.column_stack(
            [
                tier,
                self.shortfall,
                priority,
                self._excess_loss,
                -self.merit,
                -self.score,
                -self._threshold_quality,
            ]
        )
        keys[~self.is_valid, 1:] = 0
        return compute_ranks(*keys.T)

    @cached_property
    def order(self) -> np.ndarray:
        """The result indices, best first. Ties go to the front, then to the first."""
        return np.lexsort((~self.is_pareto, self.rank))

    @property
    def pareto_order(self) -> np.ndarray:
        """The result indices by non-dominated sorting, and by `rank` within a front."""
        depth = np.zeros(len(self.results))
        for tier in np.unique(self.tier[self.is_valid]):
            in_tier = self.tier == tier
            if self.gains.shape[1] > 1:
                depth[in_tier] = moocore.pareto_rank(self.gains[in_tier], maximise=True)
        return np.lexsort((self.rank, depth, self.shortfall > 0, self.tier))

    def order_evaluations(self, order: np.ndarray) -> np.ndarray:
        """Return evaluation indices, sorted by their first result in `order`."""
        sources = self.results.evaluation_indices[order]
        _, first_indices = np.unique(sources, return_index=True)
        return sources[np.sort(first_indices)]

    def find_results_to_keep(self) -> np.ndarray:
        """Return the indices of the non-dominated results of a single evaluation.

        They do not depend on `alpha`, so that `select` can change it afterward.
        """
        results = self.results
        if not self.is_valid.any():
            return np.array([len(results) - 1])
        criteria = replace(self.criteria, alpha=0.5)
        is_eligible = Ranking(Results(results.evaluations, criteria)).is_eligible
        gains = [results.compute_gain(name) for name in criteria.judged_metrics]
        gains.append(self._threshold_quality)
        for constraint in criteria.bounds:
            # A range also bounds a metric against its own direction.
            if constraint.sign != criteria.get_sign(constraint.metric):
                gains.append(constraint.sign * results.compute_mean(constraint.metric))
        if criteria.at_base_rate:
            gains.append(np.nan_to_num(results.compute_gain(criteria.at_base_rate)))
        keep_mask = find_non_dominated(np.column_stack(gains), is_eligible)
        keep_mask[self.order[0]] = True
        return np.flatnonzero(keep_mask)

    def _compute_violation(self) -> np.ndarray:
        """Return each result's sum of constraint violations, relative to the bounds."""
        total = np.zeros(len(self.results))
        for constraint in self.criteria.bounds:
            # Noise biases a disparity's mean over folds toward unfairness. That offsets
            # the optimism of selection, so pooled counts fail more often on new data.
            values = self.results.compute_mean(constraint.metric)
            violation = constraint.sign * (constraint.value - values)
            violation /= abs(constraint.value) or 1
            # A rounding error must not fail a result that equals the bound.
            total += np.where(violation < 1e-12, 0, violation)
        return total

    @property
    def _excess_loss(self) -> np.ndarray:
        """The part of `loss` that exceeds `max_loss`."""
        if self.criteria.max_loss is None:
            return np.zeros(len(self.results))
        return np.maximum(self.loss - self.criteria.max_loss - 1e-12, 0)

    def _filter_by_skill(
        self, mask: np.ndarray, skill: np.ndarray, reference_skill: float
    ) -> np.ndarray:
        """Restrict `mask` to `skill >= min_skill * reference_skill`."""
        if not reference_skill > 0:
            return mask
        return mask & (skill >= self.criteria.min_skill * reference_skill)

    @property
    def _applies_min_skill(self) -> bool:
        """Whether `min_skill` applies. With a single metric, the best score wins."""
        return bool(self.criteria.min_skill) and self.criteria.has_tradeoff

    def _find_nondegenerate(self) -> np.ndarray:
        """Return a mask of the competing results whose threshold is usable.

        It excludes constant predictions, and searched thresholds whose rates vary
        between folds. An exclusion that would leave no result is skipped.
        """
        criteria = self.criteria
        mask = self._competes
        if not (criteria.min_skill and criteria.depends_on_threshold and mask.any()):
            return mask
        counts = self.results.get_column("counts")
        if self._applies_min_skill:
            deployed_counts = counts[:, -1:] if criteria.rule.is_tuned else counts
            is_nonconstant = np.any(~predicts_one_class(deployed_counts), axis=1)
            if not criteria.is_one_sided:
                # The best-scoring result is exempt: its rank is not due to fairness.
                is_nonconstant[self._find_best_scoring(mask)] = True
            mask = _restrict_unless_empty(mask, is_nonconstant)
        if criteria.rule.is_searched:
            # If the folds disagree at a threshold, their mean describes no model.
            mask = _restrict_unless_empty(mask, ~differs_from_last_fold(counts))
        return mask

    @cached_property
    def _contenders(self) -> np.ndarray:
        """Mask of the results from which the reference result is chosen."""
        mask = self._is_nondegenerate
        if not (self._applies_min_skill and self.criteria.is_one_sided and mask.any()):
            return mask
        # A one-sided scorer favors near-constant predictions, so use Youden's J.
        feasible = _restrict_unless_empty(mask, self.violation == 0)
        return self._filter_by_skill(
            mask, self._youden_index, self._youden_index[feasible].max()
        )

    @cached_property
    def _reference_index(self) -> int:
        """The index of the best-scoring contender, a feasible one if there is any."""
        feasible = _restrict_unless_empty(self._contenders, self.violation == 0)
        return self._find_best_scoring(feasible)

    def _find_best_scoring(self, mask: np.ndarray) -> int:
        """Return the index of the best score in `mask`. Youden's J breaks ties."""
        indices = np.flatnonzero(mask)
        order = np.lexsort((-self._youden_index[indices], -self.score[indices]))
        return indices[order[0]]

    def _adjust_for_selection_rate(
        self, fairness: np.ndarray, at_base_rate: np.ndarray
    ) -> np.ndarray:
        """Return `fairness` without any gain that is due to a lower selection rate.

        Predicting fewer positives shrinks a disparity without lowering a score such as
        ROC AUC. So the gain over the reference result is limited to the gain when both
        predict positive at the base rate. `at_base_rate` holds that fairness, of shape
        (n_results, n_folds). A positive gain is reduced by one standard error, to
        offset selection bias.
        """
        fold_gains = at_base_rate - at_base_rate[self._reference_index]
        mean_gain, standard_error = compute_mean_and_error(fold_gains)
        reduced_gain = np.maximum(mean_gain - standard_error, 0)
        max_gain = np.nan_to_num(np.minimum(mean_gain, reduced_gain))
        return np.minimum(fairness, fairness[self._reference_index] + max_gain)

    @property
    def _threshold_quality(self) -> np.ndarray:
        """The tiebreaker among searched thresholds, for a scorer that ignores them."""
        criteria = self.criteria
        if criteria.rule.is_searched and criteria.scorer_may_ignore_threshold:
            return self._youden_index
        return np.zeros(len(self.results))

    @cached_property
    def _youden_index(self) -> np.ndarray:
        """Youden's J (TPR - FPR) over all folds; 0 if no metric uses a threshold."""
        if not self.criteria.depends_on_threshold:
            return np.zeros(len(self.results))
        pooled_counts = self.results.get_column("counts").sum(axis=1)
        return np.nan_to_num(compute_youden_index(pooled_counts))


def _restrict_unless_empty(mask: np.ndarray, condition: np.ndarray) -> np.ndarray:
    """Return `mask & condition`, or `mask` if that would be all False."""
    restricted = mask & condition
    return restricted if restricted.any() else mask
