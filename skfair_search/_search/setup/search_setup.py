"""Validation of a search's parameters and of `fit` arguments, into a `Setup`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from skfair_search._certification.certifier import Certifier
from skfair_search._certification.margins import Margins, tighten_operating_point
from skfair_search._data.hashing.fingerprints import (
    compute_fingerprint,
)
from skfair_search._estimators.candidates import wrap_fairlearn_estimator
from skfair_search._evaluation.problem import Problem
from skfair_search._evaluation.trials import Trial
from skfair_search._mitigation.mitigator import Mitigator
from skfair_search._mitigation.mitigator_factory import make_mitigator
from skfair_search._persistence.identity import check_can_warm_start, compute_identity
from skfair_search._persistence.schema import History
from skfair_search._persistence.warm_start import carry_over_evaluations
from skfair_search._search.samplers.space import Space
from skfair_search._search.setup.checks import (
    check_baseline,
    check_can_certify,
    check_compare,
    check_folds,
    check_has_classes,
    find_uncompared_groups,
    make_certifier,
    warn_of_missing_sensitive_features,
)
from skfair_search._search.setup.routing import check_fit_arguments
from skfair_search._search.setup.search_criteria import (
    add_fold_statistics,
    is_auto,
    make_criteria,
    make_jackknife,
    resolve_round_fractions,
    resolve_rule,
)
from skfair_search._search.setup.splitting import make_fold_plan
from skfair_search._selection.constraints import check_constraints
from skfair_search._selection.criteria import Criteria
from skfair_search._selection.refit import Refitter
from skfair_search._thresholds.rules import OperatingPoint


@dataclass(frozen=True)
class Setup:
    """The validated inputs of one call of `fit`.

    `problem` is sent to the workers, and `history` collects their evaluations.
    `certifier` is None unless the selected model must be certified. `stale_trials` are
    the trials of the previous fit that a warm start must evaluate again. `prunes`
    enables pruning, and `preserves_front` exempts the candidates that may be
    Pareto-optimal.
    """

    problem: Problem
    history: History
    space: Space
    scorers: dict[str, Any]
    refitter: Refitter
    mitigator: Mitigator | None
    certifier: Certifier | None
    uncompared_groups: list[Any]
    stale_trials: list[Trial]
    prunes: bool
    preserves_front: bool

    @cached_property
    def margins(self) -> Margins | None:
        """The estimator of the margin by which a result would pass certification."""
        if self.certifier is None:
            return None
        holdout = self.certifier.holdout
        _, validation = self.problem.folds.splits[-1]
        return Margins(
            self.problem.metrics,
            holdout.confidence,
            len(holdout.subset),
            len(validation),
        )


def set_up_search(
    search: Any,
    X: Any,
    y: Any,
    sensitive_features: Any,
    params: dict[str, Any],
    previous: History | None,
) -> Setup:
    """Validate a call of `fit`, resolve its defaults and draw the folds.

    `previous` is the history that a warm start continues, or None.
    """
    has_baseline = search.baseline is not None
    is_tested = search.constraints or (has_baseline and search.max_loss is not None)
    certifies = bool(is_tested) and search.confidence is not None
    if certifies:
        check_can_certify(search.refit, previous)
    space = Space(search.param_distributions)
    examples = space.make_example_estimators(search.estimator)
    data, routed = check_fit_arguments(
        search, examples, X, y, sensitive_features, params
    )
    check_has_classes(data)
    check_compare(search.compare, data, examples)
    models = [wrap_fairlearn_estimator(example, data.target, 0) for example in examples]
    metrics, criteria = make_criteria(search, data, routed, models)
    if has_baseline:
        check_baseline(search, examples[0], data, criteria, routed.fit)
    mitigator = make_mitigator(search.mitigate, data.target)
    if mitigator is not None:
        mitigator.check_inputs(data, examples, routed.fit)

    plan = make_fold_plan(
        search, data, routed.split, criteria.has_tradeoff, certifies, previous
    )
    problem = Problem(
        search.estimator,
        plan.folds,
        routed.fit,
        metrics,
        criteria.performance,
        criteria.fairness,
        resolve_rule(search.threshold, criteria, data.target, models, previous),
        resolve_round_fractions(search.round_fractions, criteria, previous),
        search.return_train_score,
        search.error_score,
    )
    check_folds(problem, criteria)
    # The identity holds the requested threshold, so it precedes the adjustment.
    identity = compute_identity(search, problem)
    confidence = search.confidence if certifies else None
    problem = _adjust_operating_point(problem, criteria, confidence, previous)
    constraints = check_constraints(search.constraints)
    criteria = add_fold_statistics(criteria, problem).with_constraints(constraints)
    problem = replace(problem, jackknife=make_jackknife(problem, criteria))
    history = History(
        plan.seed,
        plan.sampler,
        identity,
        criteria,
        problem.data.target,
        problem.data.sensitive.attributes,
        problem.round_fractions,
        plan.strategy,
        plan.holdout_fraction,
        plan.folds.n_train,
    )

    # A callable `refit` may select any result, so none can be pruned.
    can_prune = len(plan.folds) > 1 and not callable(search.refit)
    prunes = search._should_prune(criteria) and can_prune
    stale_trials = []
    if previous is not None:
        stale_trials = _reuse_previous_results(
            search, history, previous, problem, prunes, mitigator
        )
    certifier = None
    if certifies:
        certifier = make_certifier(search, problem, criteria, has_baseline)
    warn_of_missing_sensitive_features(search, data, examples)
    return Setup(
        problem,
        history,
        space,
        routed.scorers,
        Refitter(search.estimator, plan.folds, routed.fit, plan.cv, search.compare),
        mitigator,
        certifier,
        find_uncompared_groups(problem),
        stale_trials,
        prunes,
        search._seeks_front or bool(criteria.additional_objectives),
    )


def _adjust_operating_point(
    problem: Problem,
    criteria: Criteria,
    confidence: float | None,
    previous: History | None,
) -> Problem:
    """Return `problem` with its operating point tightened to pass at `confidence`.

    `confidence` is None without certification. A warm start then keeps the operating
    point of the `previous` fit, which may have been tightened.
    """
    rule = problem.rule
    if confidence is not None and isinstance(rule, OperatingPoint):
        rule = tighten_operating_point(
            rule, criteria.constraints, problem.folds, confidence
        )
    elif previous and previous.holdout_fraction and rule.operating_point:
        rule = previous.criteria.rule
    return replace(problem, rule=rule)


def _reuse_previous_results(
    search: Any,
    history: History,
    previous: History,
    problem: Problem,
    prunes: bool,
    mitigator: Mitigator | None,
) -> list[Trial]:
    """Copy reusable `previous` evaluations to `history`; return the stale trials."""
    # Settings that the user did not choose may resolve differently in a warm start.
    ignored_keys = [
        name
        for name in ("threshold", "round_fractions")
        if is_auto(getattr(search, name))
    ]
    if history.fold_strategy != previous.fold_strategy:
        ignored_keys.append("folds")
    check_can_warm_start(history, previous, problem, ignored_keys)

    # Every fit evaluates the baseline again, so it may change.
    baselines = [] if search.baseline is None else [search.baseline]
    specs = [evaluation.trial.spec for evaluation in previous.evaluations]
    previous_baselines = [spec.baseline for spec in specs if spec.is_baseline]
    searched_names = set(mitigator.parameter_names if mitigator else ())
    previous.evaluations = [
        evaluation
        for evaluation, spec in zip(previous.evaluations, specs, strict=True)
        if not spec.is_baseline
        and (
            not spec.mitigation
            or searched_names.issuperset(spec.mitigation.parameter_names)
        )
    ]
    can_keep_pruned = prunes and (
        compute_fingerprint(previous_baselines) == compute_fingerprint(baselines)
    )
    history.evaluations, stale_trials = carry_over_evaluations(
        previous, history, problem, bool(baselines), can_keep_pruned
    )
    history.is_holdout_used = previous.is_holdout_used
    return stale_trials
