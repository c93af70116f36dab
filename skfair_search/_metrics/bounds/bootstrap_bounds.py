"""Bootstrap confidence bounds, for metrics that have no specialized bound."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skfair_search._metrics.bounds import pseudo_observations as pseudo
from skfair_search._metrics.bounds.holdout import BOOTSTRAP, Bound, Holdout
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._stats import bootstrap
from skfair_search._stats.means import compute_effective_size

if TYPE_CHECKING:
    from skfair_search._metrics.metric import Metric

Additions = Sequence[pseudo.PseudoObservations]

_SMOOTHNESS_ASSUMPTION = (
    "the metric is a smooth function of the samples, whose bias and variance "
    "resampling can estimate"
)
_ESTIMATED_GROUPS_ASSUMPTION = (
    "the group probabilities are calibrated, and the true disparity is at most the "
    "larger of its two estimates, as when they are independent of predictions and "
    "labels given the true group"
)


def compute_bootstrap_bound(
    metric: Metric, context: ScoringContext, holdout: Holdout
) -> Bound:
    """Return a bootstrap bound on `metric`: lower if greater is better, else upper."""
    bound = _compute_lower_bound(
        metric,
        context,
        holdout,
        metric.sign * metric.compute_estimate(context),
        lambda indices: metric.sign * metric.compute_estimate(context.take(indices)),
        lambda additions: metric.sign * _evaluate_additions(metric, context, additions),
    )
    return replace(bound, value=metric.sign * bound.value)


def compute_bootstrap_gain_bound(
    metric: Metric, context: ScoringContext, baseline: ScoringContext, holdout: Holdout
) -> Bound:
    """Return a paired-bootstrap lower bound on the improvement over `baseline`."""

    def evaluate_resample(indices: np.ndarray) -> float:
        """Return the model's gain over `baseline` on the samples at `indices`."""
        return metric.compute_gain(context.take(indices), baseline.take(indices))

    def evaluate_additions(additions: Additions) -> np.ndarray:
        """Return the gain over `baseline` with worst-case pseudo-observations."""
        # Only the model gets the worst-case predictions, not the baseline.
        unaltered = [(targets, targets) for _, targets in additions]
        baseline_values = _evaluate_additions(metric, baseline, unaltered)
        values = _evaluate_additions(metric, context, additions)
        return metric.compute_improvement(values, baseline_values)

    gain = metric.compute_gain(context, baseline)
    return _compute_lower_bound(
        metric, context, holdout, gain, evaluate_resample, evaluate_additions
    )


def _compute_lower_bound(
    metric: Metric,
    context: ScoringContext,
    holdout: Holdout,
    value: float,
    evaluate_resample: Callable[[np.ndarray], float],
    evaluate_additions: Callable[[Additions], np.ndarray],
) -> Bound:
    """Return `value` minus its bootstrap margin and a penalty for unseen samples.

    `evaluate_resample` recomputes `value` on sample indices, and `evaluate_additions`
    with each set of pseudo-observations. The default penalty is the largest decrease.
    """
    resamples = bootstrap.draw_bootstrap_indices(
        holdout.cluster_codes, metric.n_resamples, holdout.seed
    )
    replicates = np.array(list(map(evaluate_resample, resamples)))
    margin = _compute_margin(value, replicates, holdout, metric.is_skewed)
    penalties: Any = metric.compute_unseen_penalty(value, margin, context, holdout)
    if penalties is None:
        by_group = metric.compares_groups
        additions = pseudo.generate_pseudo_observations(context, holdout, by_group)
        decreases = value - evaluate_additions(list(additions))
        penalties = decreases if pseudo.uses_all_class_pairs(context) else 2 * decreases
    margin += np.max(penalties, initial=0)
    if not (np.isfinite(margin) and (np.ptp(replicates) or np.any(penalties))):
        return Bound.from_failure(
            "It is undefined on some resamples, or constant on all, so its error is "
            "unknown. More samples of the rarest group and class may help."
        )
    assumptions = (_SMOOTHNESS_ASSUMPTION, *holdout.assumptions)
    if metric.compares_groups and _has_estimated_groups(context):
        assumptions = (_ESTIMATED_GROUPS_ASSUMPTION, *assumptions)
    return Bound(value - margin, BOOTSTRAP, assumptions)


def _compute_margin(
    value: float, replicates: np.ndarray, holdout: Holdout, is_skewed: bool
) -> float:
    """Return Student's margin of error plus the bootstrap bias; NaN if undefined."""
    n_clusters = compute_effective_size(holdout.weights, holdout.cluster_codes)
    if n_clusters <= 1 or np.isnan(replicates).any():
        return np.nan
    # Few clusters and few resamples both make the standard error uncertain.
    degrees_of_freedom = 1 / (1 / (n_clusters - 1) + 1 / (len(replicates) - 1))
    # Data that underestimate a skewed statistic underestimate its variance too.
    level = (1 + holdout.confidence) / 2 if is_skewed else holdout.confidence
    margin = bootstrap.compute_student_margin(replicates, degrees_of_freedom, level)
    return float(margin + abs(replicates.mean() - value))


def _evaluate_additions(
    metric: Metric, context: ScoringContext, additions: Additions
) -> np.ndarray:
    """Return the value of `metric` with each of `additions` appended to the samples."""
    compute_from_counts = getattr(metric, "compute_from_counts", None)
    # Linear estimates of the counts of estimated groups are not additive.
    if compute_from_counts and additions and not _has_estimated_groups(context):
        return pseudo.evaluate_with_counts(compute_from_counts, context, additions)
    return pseudo.evaluate_with_samples(metric.compute_estimate, context, additions)


def _has_estimated_groups(context: ScoringContext) -> bool:
    """Return whether any attribute's groups are estimated from probabilities."""
    return any(groups.estimator for groups in context.subset.data.sensitive.attributes)
