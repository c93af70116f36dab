"""Reuse of the previous fit's evaluations in a warm start."""

from dataclasses import replace

from skfair_search._evaluation.problem import Problem
from skfair_search._evaluation.trials import Evaluation, Trial
from skfair_search._metrics.metric import CountMetric
from skfair_search._persistence.schema import History


def carry_over_evaluations(
    previous: History,
    history: History,
    problem: Problem,
    has_baseline: bool,
    can_keep_pruned: bool,
) -> tuple[list[Evaluation], list[Trial]]:
    """Return the `previous` evaluations to reuse, and the trials to evaluate again."""
    # Format 1 lacks the per-group disparities that a baseline comparison needs.
    has_disparities = any("group_gaps" in e.columns for e in previous.evaluations)
    lacks_disparities = (
        has_baseline and problem.additive_fairness and not has_disparities
    )
    if lacks_disparities or _needs_reevaluation(previous, history):
        rule = history.criteria.rule
        trials = (evaluation.trial for evaluation in previous.evaluations)
        return [], [replace(t, spec=replace(t.spec, rule=rule)) for t in trials]

    previous_metrics = previous.criteria.metrics
    obsolete_columns = {
        f"{prefix}_{name}"
        for name in previous_metrics.keys() - problem.metrics
        for prefix in ("test", "train")
    }
    # With different selection settings, a pruned candidate may be the best one.
    has_same_settings = _get_pruning_settings(previous) == _get_pruning_settings(
        history
    )
    reused_evaluations = []
    repeated_trials = []
    for evaluation in previous.evaluations:
        if evaluation.n_skipped and not (can_keep_pruned and has_same_settings):
            repeated_trials.append(evaluation.trial)
            continue
        columns = {
            k: v for k, v in evaluation.columns.items() if k not in obsolete_columns
        }
        updated = replace(evaluation, columns=columns)
        for name, metric in problem.metrics.items():
            if name not in previous_metrics and isinstance(metric, CountMetric):
                updated = updated.with_metric(metric)
        reused_evaluations.append(updated)
    return reused_evaluations, repeated_trials


def _get_pruning_settings(history: History) -> tuple:
    """Return the settings that decide which candidates are pruned."""
    criteria = history.criteria
    return (
        criteria.judged_metrics,
        criteria.alpha,
        criteria.is_alpha_explicit,
        criteria.max_loss,
        criteria.min_skill,
        criteria.constraints,
    )


def _needs_reevaluation(previous: History, history: History) -> bool:
    """Return whether the `previous` results may omit one that is best for `history`."""
    if _get_evaluation_settings(previous) != _get_evaluation_settings(history):
        return True
    old, new = previous.criteria, history.criteria
    # Of many thresholds or round counts, only the best for the old criteria are stored.
    is_filtered = old.rule.is_searched or bool(previous.round_fractions)
    has_wider_criteria = (
        not set(new.judged_metrics) <= {*old.judged_metrics, old.fairness}
        or new.min_skill < old.min_skill
    )
    return is_filtered and has_wider_criteria


def _get_evaluation_settings(history: History) -> tuple:
    """Return the settings that decide which results a fit gives, and on which folds."""
    criteria = history.criteria
    return (
        criteria.rule,
        criteria.at_base_rate,
        history.round_fractions,
        history.fold_strategy,
    )
