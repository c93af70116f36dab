"""Resolution of a search's parameters into metrics, criteria and a decision rule."""

from dataclasses import replace
from numbers import Real
from typing import Any

from skfair_search._data.dataset import Dataset
from skfair_search._data.target import Target
from skfair_search._evaluation.jackknife import Jackknife
from skfair_search._evaluation.problem import Problem
from skfair_search._metrics.confusion.sparse_counts import needs_sparse_counts
from skfair_search._metrics.fairness.definitions import get_default_fairness_name
from skfair_search._metrics.fairness.disparities import AtBaseRate
from skfair_search._metrics.metric import Metric, resolve_alias
from skfair_search._metrics.performance.dummy_scores import (
    Optimum,
    compute_dummy_score,
    compute_perfect_score,
)
from skfair_search._metrics.performance.scoring import make_scorer_metric
from skfair_search._metrics.registry import (
    add_metric,
    add_new_metrics,
    as_list,
    make_fairness_metrics,
)
from skfair_search._persistence.schema import History
from skfair_search._search.setup.checks import (
    check_objective_count,
    check_threshold_is_constrained,
)
from skfair_search._search.setup.routing import RoutedParams
from skfair_search._selection.constraints import check_constraints
from skfair_search._selection.criteria import Criteria, MetricInfo
from skfair_search._thresholds.rules import DecisionRule, RuleSearch, make_rule

_AUTO_ROUND_FRACTIONS = (0.25, 0.5, 0.75, 0.9)


def make_criteria(
    search: Any, data: Dataset, routed: RoutedParams, models: list[Any]
) -> tuple[dict[str, Metric], Criteria]:
    """Return the metrics to compute, by name, and the criteria to rank results by."""
    metrics: dict[str, Metric] = {}
    primary_key = search.refit if isinstance(search.refit, str) else None
    for name, scorer in routed.scorers.items():
        params = routed.score[name]
        metric = make_scorer_metric(name, scorer, data, params, models, primary_key)
        add_metric(metrics, metric, data)
    fairness_names = [
        add_new_metrics(metrics, make_fairness_metrics(requested, data))
        for requested in as_list(search.fairness) or _get_default_fairness(data)
    ]
    performance = routed.performance
    fairness = fairness_names[0] if fairness_names else None

    def register_metric(requested: Any) -> str:
        """Add a metric or a metric name to `metrics`, and return its name."""
        if isinstance(requested, str):
            requested = resolve_alias(requested, performance, fairness, metrics)
        return add_metric(metrics, requested, data)

    additional_objectives = tuple(map(register_metric, as_list(search.objectives)))
    constraints = check_constraints(search.constraints)
    for name in constraints:
        register_metric(name)
    rule = make_rule(None if is_auto(search.threshold) else search.threshold)
    rule.check_inputs(data.target, models)
    if not (rule.threshold is None or rule.is_searched):
        data.target.require_positive(f"threshold={search.threshold!r}")
    for name in rule.operating_point:
        register_metric(name)
    for metric in metrics.values():
        metric.check_inputs(data, models)
    infos = {
        name: MetricInfo.from_metric(metric, data) for name, metric in metrics.items()
    }
    is_selection_rate_free = (
        infos[performance].may_ignore_threshold and not rule.operating_point
    )
    if fairness and is_selection_rate_free and metrics[fairness].depends_on_cut:
        name = register_metric(AtBaseRate(metrics[fairness]))
        infos[name] = MetricInfo.from_metric(metrics[name], data)
    criteria = Criteria(
        infos,
        performance,
        fairness,
        alpha=search._default_alpha if search.alpha is None else search.alpha,
        is_alpha_explicit=search.alpha is not None,
        min_skill=search.min_skill,
        is_classification=data.target.is_classification,
        additional_objectives=additional_objectives,
        rule=rule,
    ).with_constraints(constraints)
    for constraint in criteria.bounds:
        metrics[constraint.metric].with_direction(constraint.sign)
    criteria = criteria.with_max_loss(search.max_loss)
    check_objective_count(criteria)
    return metrics, criteria


def _get_default_fairness(data: Dataset) -> list[str]:
    """Return the metric names for `fairness=None`, if the data has groups."""
    if not data.sensitive.is_provided:
        return []
    if data.target.values is None:
        raise ValueError(
            "The named fairness metrics need a classifier or a regressor, and one "
            "column of y. Give fairness a metric from make_fairness_metric."
        )
    return [get_default_fairness_name(data.target)]


def add_fold_statistics(criteria: Criteria, problem: Problem) -> Criteria:
    """Return `criteria` with the rule of `problem` and the scales of its metrics."""
    validation_sets = problem.folds.get_validation_subsets()
    scorer = problem.metrics[problem.performance]
    fairness = problem.metrics.get(problem.fairness or "")
    n_training = sum(len(train) for train, _ in problem.folds.splits)
    return replace(
        criteria,
        rule=problem.rule,
        validation_to_training_ratio=sum(map(len, validation_sets)) / n_training,
        dummy_score=compute_dummy_score(
            scorer, validation_sets, problem.rule.operating_point
        ),
        perfect_score=compute_perfect_score(scorer, validation_sets[-1]),
        fairness_scale=fairness.compute_scale(validation_sets) if fairness else None,
    )


def make_jackknife(problem: Problem, criteria: Criteria) -> Jackknife | None:
    """Return the jackknife of the fairness metric, unless it would be too costly."""
    if problem.fairness is None:
        return None
    metric, data = problem.metrics[problem.fairness], problem.data
    # Each replicate of a custom metric is a call of the user's function.
    if not (metric.is_additive or criteria.requires_significance):
        return None
    n_groups = sum(len(groups.names) + 1 for groups in data.sensitive.attributes)
    if needs_sparse_counts(n_groups, data.target.n_classes):
        return None
    includes_base_rate = criteria.at_base_rate is not None
    return Jackknife.from_folds(metric, includes_base_rate, problem.folds)


def resolve_rule(
    threshold: Any,
    criteria: Criteria,
    target: Target,
    models: list[Any],
    previous: History | None,
) -> DecisionRule:
    """Return the decision rule for `threshold`, resolving "auto" to a search or not."""
    if not is_auto(threshold):
        if criteria.rule.is_searched:
            check_threshold_is_constrained(criteria)
        return criteria.rule
    can_search = any(
        RuleSearch.supports_model(model, target.n_classes) for model in models
    )
    # A scorer that inspects the estimator may fail on a DecisionRuleClassifier.
    is_known = (
        criteria.metrics[criteria.performance].degenerate_optimum != Optimum.UNKNOWN
    )
    is_useful = criteria.has_tradeoff and criteria.depends_on_threshold and is_known
    was_searched = previous is not None and previous.criteria.rule.is_searched
    should_search = (
        can_search
        and (is_useful or was_searched)
        and not criteria.has_unconstrained_threshold
    )
    return RuleSearch() if should_search else DecisionRule()


def resolve_round_fractions(
    round_fractions: Any, criteria: Criteria, previous: History | None
) -> tuple[float, ...]:
    """Validate `round_fractions`, and resolve "auto" and None to a tuple."""
    if is_auto(round_fractions):
        previous_fractions = previous.round_fractions if previous else ()
        return previous_fractions or (
            _AUTO_ROUND_FRACTIONS if criteria.has_tradeoff else ()
        )
    fractions = () if round_fractions is None else tuple(round_fractions)
    if not all(
        isinstance(fraction, Real) and 0 < float(fraction) <= 1
        for fraction in fractions
    ):
        raise ValueError(
            f"round_fractions must contain values in (0, 1], got {round_fractions!r}."
        )
    return tuple(map(float, fractions))


def is_auto(setting: Any) -> bool:
    return isinstance(setting, str) and setting == "auto"
