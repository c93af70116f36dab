"""The line search over the strength of a regressor's mitigation."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from skfair_search._estimators.training.mitigation import Mitigation
from skfair_search._evaluation.trials import Evaluation, Trial
from skfair_search._mitigation.mitigator import make_mitigated_trial
from skfair_search._selection.ranking import Ranking
from skfair_search._study.study import Study

# The first strengths: to cover the front, or to bracket a constraint or max_loss.
_FRONT_STRENGTHS = (0.3, 0.55, 0.78, 0.95)
_BRACKET_STRENGTHS = (0.5, 0.9)
_N_FRONT_STEPS = 2
# By step: the margin beyond a constraint, in standard errors. A certificate's test
# sequence needs several, so they are added to its critical value.
_MARGINS = (1.0, 0.5, 0.2)
_CERTIFIED_MARGINS = (2.5, 1.25, 0.25)
# By step: fractions of the loss that max_loss or a constraint on the score allows.
_LOSS_FRACTIONS = (0.7, 0.9, 0.97)
_CERTIFIED_LOSS_FRACTIONS = (0.3, 0.55, 0.8)
# Sampling noise keeps a disparity above 0, so a secant aims beyond its minimum.
_MAX_EXTRAPOLATION = 0.15


class StrengthSearch:
    """Evaluates the candidate of `unmitigated` with `propose(strength)`.

    `propose` is only approximate, so each step interpolates between scored trials.
    `fairness` names the metric that it should improve.
    """

    def __init__(
        self,
        study: Study,
        unmitigated: Evaluation,
        propose: Callable[[float], Mitigation],
        fairness: str,
    ) -> None:
        self._study = study
        self._trial = unmitigated.trial
        self._propose = propose
        self._fairness = fairness
        self._evaluations = {0.0: unmitigated}

    def search_strengths(self) -> None:
        """Evaluate the first strengths together, and then one per step."""
        criteria = self._study.criteria
        is_constrained = {self._fairness, criteria.performance} & {
            *criteria.constraints
        }
        has_target = is_constrained or criteria.max_loss is not None
        self._evaluate_strengths(
            *(_BRACKET_STRENGTHS if has_target else _FRONT_STRENGTHS)
        )
        for step in range(len(_MARGINS) if has_target else _N_FRONT_STEPS):
            strengths = sorted(self._evaluations)
            ranking = self._study.rank([self._evaluations[s] for s in strengths])
            # Of the results for each number of rounds, take the best-scoring one.
            order = np.argsort(-ranking.score, kind="stable")
            sources = ranking.results.evaluation_indices[order]
            indices = order[np.unique(sources, return_index=True)[1]]
            excess = self._compute_excess(ranking, indices, step)
            if len(strengths) > 1 and excess[0] < 0:
                self._evaluate_strengths(
                    find_next_strength(np.array(strengths), excess)
                )

    def _evaluate_strengths(self, *strengths: float) -> None:
        """Evaluate a trial for each strength, and record those that succeed."""
        study = self._study
        trials: dict[float, Trial] = {}
        for strength in strengths:
            study.check_deadline()
            sort_key = (len(study.all_evaluations), len(trials))
            mitigation = self._propose(strength)
            trials[strength] = make_mitigated_trial(self._trial, mitigation, *sort_key)
        study.evaluate(list({trial.key: trial for trial in trials.values()}.values()))
        evaluations = study.get_evaluations(list(trials.values()))
        for strength, evaluation in zip(trials, evaluations, strict=True):
            if not evaluation.failed:
                self._evaluations[strength] = evaluation

    def _compute_excess(
        self, ranking: Ranking, indices: np.ndarray, step: int
    ) -> np.ndarray:
        """Return how far the results at `indices` are beyond the target of `step`."""
        study, name = self._study, self._fairness
        criteria, metric = study.criteria, study.problem.metrics[name]
        values = ranking.results.compute_mean(name)[indices]
        if criteria.max_loss is None and name in criteria.constraints:
            bound = criteria.constraints[name]
            margin, size_ratio = _MARGINS[step], 1 / len(study.problem.folds)
            if study.margins is not None:
                margin = ndtri(study.margins.confidence) + _CERTIFIED_MARGINS[step]
                size_ratio = study.margins.n_validation / study.margins.n_holdout
            fold_values = ranking.results.get_fold_values(name)[indices]
            errors = metric.estimate_holdout_error(bound, fold_values, size_ratio)
            return metric.sign * (values - bound) - margin * np.median(errors)
        losses, max_loss = ranking.loss[indices], criteria.max_loss
        for constraint in criteria.bounds:
            if constraint.metric == criteria.performance and constraint.sign > 0:
                slack = losses[0] + ranking.score[indices[0]] - constraint.value
                max_loss = slack if max_loss is None else min(max_loss, slack)
        if max_loss is not None and max_loss > 0:
            fractions = _CERTIFIED_LOSS_FRACTIONS if study.margins else _LOSS_FRACTIONS
            # The loss is about quadratic in the strength.
            excess = np.sqrt(losses.clip(min=0)) - np.sqrt(fractions[step] * max_loss)
            if excess.max() >= 0:
                return excess
        parity = 1.0 if metric.greater_is_better else 0.0
        return metric.sign * (values - parity)


def find_next_strength(strengths: np.ndarray, excess: np.ndarray) -> float:
    """Estimate the first root of `excess` over ascending `strengths`, or its maximum.

    `excess[0]` must be negative.

    Examples
    --------
    >>> find_next_strength(np.array([0, 0.5, 1]), np.array([-3, -1, 1]))
    0.75
    """
    is_beyond = excess >= 0
    best = int(is_beyond.argmax() if is_beyond.any() else np.nanargmax(excess))
    if is_beyond.any() or best == len(strengths) - 1:
        slope = (excess[best] - excess[best - 1]) / (
            strengths[best] - strengths[best - 1]
        )
        return float(strengths[best] + min(-excess[best] / slope, _MAX_EXTRAPOLATION))
    # The maximum lies between the best strength and one of its neighbors.
    neighbors = [index for index in (best - 1, best + 1) if index >= 0]
    return float(strengths[best] + strengths[max(neighbors, key=excess.item)]) / 2
