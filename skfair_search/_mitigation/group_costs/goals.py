"""The fairness targets for which the cost search proposes costs, in sequence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from skfair_search._evaluation.trials import Evaluation
from skfair_search._metrics.confusion.rates import ACCURACY, SELECTION_RATE
from skfair_search._metrics.confusion.sparse_counts import unpack_counts
from skfair_search._metrics.fairness.definitions import QUANTITIES
from skfair_search._metrics.fairness.disparities import RateDisparity
from skfair_search._metrics.fairness.worst_attribute import make_attribute_metrics
from skfair_search._metrics.metric import CountMetric
from skfair_search._metrics.performance.count_scores import NAMED_RATES, RateScore
from skfair_search._stats.arrays import compute_nanmean
from skfair_search._study.study import Study
from skfair_search._thresholds.rules import FixedThreshold

#: Pairs of a metric and its bound: a number, or an array with one for each group.
Bounds = tuple[tuple[CountMetric, Any], ...]

# Fractions of the distance from the unmitigated disparity to parity.
_FRONT_FRACTIONS = (0.7, 0.95, 0.85, 0.45, 1.0)
# The rates, each with such fractions, that stand for a metric that is not of counts.
_PROXY_FRACTIONS = {
    "demographic_parity": (0.4, 0.7, 0.95),
    "equalized_odds": (0.4, 0.7, 0.95),
}
# Standard errors beyond the holdout test's critical value, for its test sequence.
_HOLDOUT_MARGINS = (1.25, 0.25, 2.25, 3.5)
# Fractions of the acceptable loss. A holdout test needs slack.
_LOSS_FRACTIONS = (0.8, 0.9, 0.95, 0.95)
_TESTED_LOSS_FRACTIONS = (0.6, 0.3, 0.45, 0.85)
# Without a holdout test: standard errors of a fold, and how a target is corrected.
_VALIDATION_MARGIN = 0.25
_MIN_CORRECTIONS, _MAX_CORRECTIONS = 3, 6
_CORRECTION_FACTOR = 1.2
# The slack that is not worth a correction, as a fraction of the distance to parity.
_SLACK_TOLERANCE = 0.1


@dataclass(frozen=True)
class Goal:
    """A `score` to maximize, with each of `bounds` met by `margin` standard errors.

    `fixed_rates` are metrics that must keep a value. The standard errors are those of
    `n_samples` samples or, by default, of a validation fold. With `is_strict=False`, a
    bound may be missed if meeting it lowers the score steeply. `n_probes` proposals
    are tried on single folds first.
    """

    score: CountMetric
    fixed_rates: Bounds
    bounds: Bounds = ()
    margin: float = 0
    n_samples: int | None = None
    is_strict: bool = True
    n_probes: int = 1


class GoalPlanner:
    """Generates the goals of a cost search, by the policy that suits the criteria.

    `evaluations` starts with the unmitigated one, and the caller extends it after each
    goal, so that the next goal can depend on the results.
    """

    def __init__(self, study: Study, evaluations: list[Evaluation]) -> None:
        self._study = study
        self._evaluations = evaluations
        self._counts = get_best_counts(study, evaluations[0]).sum(axis=0)
        self._goal = _make_unbounded_goal(study, self._counts)

    def generate_goals(self) -> Iterator[Goal]:
        """Yield at most six goals."""
        study = self._study
        disparity = study.problem.metrics[str(study.problem.fairness)]
        bounds = _get_count_constraints(study)
        constrains_fairness = any(metric.compares_groups for metric, _ in bounds)
        if isinstance(disparity, CountMetric) and self._get_min_score() is not None:
            yield from self._generate_loss_goals(disparity, bounds)
        elif constrains_fairness:
            yield from self._generate_constraint_goals(bounds)
        elif isinstance(disparity, CountMetric):
            yield from self._generate_front_goals(disparity, _FRONT_FRACTIONS)
            yield self._make_gap_goal(disparity)
        else:
            for quantity, fractions in _PROXY_FRACTIONS.items():
                proxy = _make_proxy(study, quantity)
                yield from self._generate_front_goals(proxy, fractions)

    def _generate_front_goals(
        self, disparity: CountMetric, fractions: Sequence[float]
    ) -> Iterator[Goal]:
        """Yield goals at `fractions` of the way from the initial value to parity."""
        start = float(disparity.compute_from_counts(self._counts))
        for fraction in fractions:
            value = start + fraction * (_get_parity_value(disparity) - start)
            yield self._make_front_goal(disparity, value)

    def _make_gap_goal(self, disparity: CountMetric) -> Goal:
        """Return a goal in the middle of the front's widest gap, or next to its end."""
        _, values = self._compute_front(disparity)
        values = np.sort(np.append(values, _get_parity_value(disparity)))
        widest = np.diff(values).argmax()
        return self._make_front_goal(disparity, values[widest : widest + 2].mean())

    def _make_front_goal(self, disparity: CountMetric, value: float) -> Goal:
        """Return a goal near `value`. A miss is still a useful point, so no probe."""
        bounds = ((disparity, value),)
        return replace(self._goal, bounds=bounds, is_strict=False, n_probes=0)

    def _generate_constraint_goals(self, bounds: Bounds) -> Iterator[Goal]:
        """Yield goals that meet the user's constraints by several margins."""
        goal = replace(self._goal, bounds=bounds, n_probes=4)
        if holdout := self._study.margins:
            goal = replace(goal, n_samples=holdout.n_holdout)
            for margin in _HOLDOUT_MARGINS:
                yield replace(goal, margin=ndtri(holdout.confidence) + margin)
                goal = replace(goal, n_probes=1)
            return
        # A constraint applies to the mean over folds, which noise makes worse than the
        # pooled value. So each goal moves by the slack of the previous result.
        goal = replace(goal, margin=_VALIDATION_MARGIN)
        for n_tried in range(1, _MAX_CORRECTIONS + 1):
            yield goal
            slacks = self._compute_slacks(bounds)
            if n_tried >= _MIN_CORRECTIONS and _is_barely_met(bounds, slacks):
                return
            corrected = tuple(
                (metric, _correct_bound(metric, value, slack))
                for (metric, value), slack in zip(goal.bounds, slacks, strict=True)
            )
            goal = replace(goal, bounds=corrected, n_probes=0)

    def _generate_loss_goals(
        self, disparity: CountMetric, bounds: Bounds
    ) -> Iterator[Goal]:
        """Yield goals at the disparities where the front nears the least score."""
        study = self._study
        (first_goal,) = self._generate_front_goals(disparity, [0.6])
        # The other goals are interpolated from this one's result.
        yield replace(first_goal, n_probes=1)
        bounds = tuple(bound for bound in bounds if bound[0].compares_groups)
        bounds += _make_baseline_bounds(study, disparity)
        for fraction in _TESTED_LOSS_FRACTIONS if study.margins else _LOSS_FRACTIONS:
            scores, values = self._compute_front(disparity)
            # Near the best score, the loss grows with the square of the fairness gain.
            roots = np.sqrt(scores[0] - scores)
            max_loss = max(scores[0] - self._get_min_score(), 0)
            extrapolated = (values[-1] + _get_parity_value(disparity)) / 2
            value = np.interp(
                np.sqrt(fraction * max_loss), roots, values, right=extrapolated
            )
            yield replace(self._goal, bounds=((disparity, value), *bounds))

    def _compute_front(self, disparity: CountMetric) -> tuple[np.ndarray, np.ndarray]:
        """Return the front's descending scores, and their pooled `disparity`."""
        ranking = self._study.rank(self._evaluations)
        front = np.flatnonzero(ranking.is_pareto)
        front = front[np.argsort(-ranking.score[front])]
        pooled_counts = ranking.results.get_column("counts")[front].sum(axis=1)
        return ranking.score[front], disparity.compute_from_counts(pooled_counts)

    def _get_min_score(self) -> Any:
        """Return the least score that `max_loss` or a constraint allows, or None."""
        criteria = self._study.criteria
        if criteria.max_loss is not None:
            reference = self._study.baseline or self._evaluations[0]
            return np.nanmax(self._study.rank([reference]).score) - criteria.max_loss
        if list(criteria.constraints) == [criteria.performance]:
            return next(iter(criteria.bounds)).value
        return None

    def _compute_slacks(self, bounds: Bounds) -> list[float]:
        """Return how far the last evaluation's best result is within each bound."""
        ranking = self._study.rank(self._evaluations[-1:])
        counts = ranking.results.get_column("counts")[ranking.best_scoring_index]
        return [
            metric.sign * (np.nanmean(metric.compute_from_counts(counts)) - value)
            for metric, value in bounds
        ]


def _is_barely_met(bounds: Bounds, slacks: list[float]) -> bool:
    """Return whether all `bounds` are met, and a disparity's with little slack."""
    return min(slacks) >= 0 and any(
        slack <= _SLACK_TOLERANCE * abs(_get_parity_value(metric) - value)
        for (metric, value), slack in zip(bounds, slacks, strict=True)
        if metric.compares_groups
    )


def _correct_bound(metric: CountMetric, value: float, slack: float) -> float:
    """Return the next target for a disparity, after `value` left this `slack`."""
    if not metric.compares_groups:
        return value
    distance_to_parity = abs(_get_parity_value(metric) - value)
    # Overcorrecting a miss and undercorrecting an excess ends within the bound.
    step = -slack * (_CORRECTION_FACTOR if slack < 0 else 1 / _CORRECTION_FACTOR)
    return value + metric.sign * min(step, distance_to_parity / 4)


def get_best_counts(study: Study, evaluation: Evaluation) -> np.ndarray:
    """Return the confusion counts of the best-scoring result, by fold."""
    counts = evaluation.columns["counts"]
    index = study.rank([evaluation]).best_scoring_index if len(counts) > 1 else 0
    return unpack_counts(counts[index])


def _make_unbounded_goal(study: Study, counts: np.ndarray) -> Goal:
    """Return the score and the operating point, given the unmitigated `counts`."""
    problem = study.problem
    target = problem.data.target
    fixed_rates: Bounds = tuple(
        (RateScore(name, NAMED_RATES[name], target.scored_class), value)
        for name, value in problem.rule.operating_point.items()
    )
    score = problem.metrics[problem.performance]
    # Costs could undo the user's threshold, or raise a one-sided score by predicting
    # only one class.
    keeps_rate = (
        type(problem.rule) is FixedThreshold
        or study.criteria.has_unconstrained_threshold
    )
    if isinstance(score, CountMetric) and not keeps_rate:
        return Goal(score, fixed_rates)
    if not fixed_rates:
        codes = range(1, target.n_classes)
        rates = [RateScore("selection_rate", SELECTION_RATE, code) for code in codes]
        fixed_rates = tuple((rate, rate.compute_from_counts(counts)) for rate in rates)
    return Goal(RateScore("accuracy", ACCURACY), fixed_rates)


def _make_proxy(study: Study, quantity: str) -> CountMetric:
    """Return the ratio of the rates of `quantity`, over all sensitive attributes."""
    data = study.problem.data
    classes = tuple(range(data.target.n_classes))
    if len(classes) == 2:
        classes = (data.target.scored_class,)
    ratio = RateDisparity(quantity, True, classes, QUANTITIES[quantity].rates)
    proxy, *_ = make_attribute_metrics(
        lambda groups: replace(ratio, reference=groups.reference_code), data.sensitive
    )
    assert isinstance(proxy, CountMetric)
    return proxy


def _get_count_constraints(study: Study) -> Bounds:
    """Return the user's constraints on metrics that confusion counts determine."""
    bounds = []
    for constraint in study.criteria.bounds:
        metric = study.problem.metrics[constraint.metric].with_direction(
            constraint.sign
        )
        if isinstance(metric, CountMetric):
            bounds.append((metric, constraint.value))
    return tuple(bounds)


def _make_baseline_bounds(study: Study, disparity: CountMetric) -> Bounds:
    """Return bounds that keep each group's disparity no worse than the baseline's."""
    if study.baseline is None:
        return ()
    values = compute_nanmean(study.baseline.columns["group_gaps"][0].T)
    values = values.clip(max=disparity.ceiling)
    values = np.nan_to_num(values, nan=1 - _get_parity_value(disparity))
    n_groups = sum(len(a.names) for a in study.problem.data.sensitive.attributes)
    return ((disparity, values.reshape(-1, n_groups)),)


def _get_parity_value(disparity: CountMetric) -> float:
    """Return 1 for a ratio, and 0 for a difference."""
    return 1.0 if disparity.greater_is_better else 0.0
