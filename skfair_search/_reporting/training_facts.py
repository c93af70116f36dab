"""How a result's model was trained: its sample count and its use of the groups."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skfair_search._estimators.boosters import get_adapter
from skfair_search._estimators.fairlearn.fairlearn_classifier import (
    predicts_with_groups,
)
from skfair_search._estimators.pipelines import get_final_step
from skfair_search._estimators.training.fit_steps import trains_on_groups
from skfair_search._estimators.training.training_state import iter_nested_estimators
from skfair_search._estimators.wrappers.estimator_wrapper import EstimatorWrapper
from skfair_search._estimators.wrappers.mitigated_classifier import MitigatedClassifier
from skfair_search._estimators.wrappers.mitigated_regressor import MitigatedRegressor
from skfair_search._estimators.wrappers.reweighing import ReweighingClassifier
from skfair_search._reporting.formatting import format_count, format_number, join_words
from skfair_search._reporting.search_view import SearchView
from skfair_search._selection.refit import get_refit_size
from skfair_search._thresholds.decision_rule_classifier import DecisionRuleClassifier
from skfair_search._utils.sklearn_compat import BaseSearchCV

# The mitigation parameters that train on the groups.
_USAGE_BY_PARAMETER = {
    "group_costs": "an error cost more in some groups than in others",
    "target_shifts": "its training targets were shifted by group",
    "target_factors": "its training targets were scaled by group",
    "group_weights": "its training samples were weighted by group",
}
_Mitigated = MitigatedClassifier | MitigatedRegressor
_MAX_CALIBRATION_GROUPS = 4
# Fitted attributes of kernel machines, nearest neighbors, Gaussian processes,
# KNNImputer, KernelPCA, Nystroem and label propagation, in that order.
_STORED_SAMPLE_ATTRIBUTES = (
    "dual_coef_",
    "n_samples_fit_",
    "X_train_",
    "_fit_X",
    "X_fit_",
    "component_indices_",
    "label_distributions_",
)


def describe_use_of_groups(view: SearchView, index: int) -> str | None:
    """Describe how a result's training used the groups; None if it did not."""
    for name, usage in _USAGE_BY_PARAMETER.items():
        if name in view.cv_results and view.cv_results[name][index]:
            return usage
    model = view.make_estimator(index)
    if view.search.groups_ or find_mitigated_model(model):
        return describe_model_use_of_groups(model)
    return None


def describe_model_use_of_groups(model: Any) -> str | None:
    """Describe how training `model` uses the groups; None if no step takes them."""
    if mitigated := find_mitigated_model(model):
        return _describe_mitigation(mitigated)
    # As a step, the outermost estimator can be replaced like any nested one.
    pipeline = Pipeline([("model", _strip_decision_rule(model))])
    wrappers = _find_group_wrappers(pipeline)
    if any(getattr(wrapper, "strength", 0) for wrapper in wrappers.values()):
        return "its training samples were weighted by group and label"
    if wrappers:
        # `model` may be the user's own, which `set_params` must not modify.
        pipeline = deepcopy(pipeline)
        wrappers = _find_group_wrappers(pipeline)
    # Without a strength or a mitigation, a wrapper only passes the groups on.
    for name in sorted(wrappers, key=len, reverse=True):
        if not _describe_mitigation(wrappers[name]):
            pipeline.set_params(**{name: wrappers[name].estimator})
    return "its estimator takes them in fit" if trains_on_groups(pipeline) else None


def _describe_mitigation(wrapper: Any) -> str | None:
    """Describe how the parameters of `wrapper` use the groups; None if they do not."""
    for name, usage in _USAGE_BY_PARAMETER.items():
        if getattr(wrapper, name, None):
            return usage
    return None


def _find_group_wrappers(pipeline: Pipeline) -> dict[str, Any]:
    """Return the nested wrappers that can train on the groups, by parameter name."""
    return {
        name: estimator
        for name, estimator in pipeline.get_params().items()
        if isinstance(estimator, ReweighingClassifier | _Mitigated)
    }


def unwrap_model(model: Any) -> Any:
    """Return a fitted `model` without the final wrappers that train nothing themselves.

    Those are `FrozenEstimator`, searches and `DecisionRuleClassifier`.
    """
    if isinstance(model, FrozenEstimator):
        return unwrap_model(model.estimator)
    if isinstance(model, BaseSearchCV):
        return unwrap_model(model.best_estimator_)
    if isinstance(model, DecisionRuleClassifier):
        return unwrap_model(model.estimator_)
    if not isinstance(model, Pipeline):
        return model
    *head, (name, final_step) = model.steps
    return Pipeline([*head, (name, unwrap_model(final_step))])


def _strip_decision_rule(model: Any) -> Any:
    """Unwrap a `DecisionRuleClassifier`, which only passes the groups on."""
    return model.estimator if isinstance(model, DecisionRuleClassifier) else model


def find_mitigated_model(model: Any) -> _Mitigated | None:
    """Return the mitigated estimator in `model` that trains on the groups, if any."""
    model = get_final_step(model)
    if isinstance(model, _Mitigated) and _describe_mitigation(model):
        return model
    if isinstance(model, FrozenEstimator):
        return find_mitigated_model(model.estimator)
    if isinstance(model, EstimatorWrapper):
        return find_mitigated_model(getattr(model, "estimator_", model.estimator))
    return None


def describe_training(model: Any, usage: str, subject: str) -> Iterator[str]:
    """Yield the summary's lines on a `model` that trained on the groups by `usage`."""
    yield f"The groups were used to train the {subject}: {usage}."
    if predicts_with_groups(model):
        yield "It also uses each person's group when it decides."


def get_calibration_errors(model: Any) -> dict[Any, float]:
    """Return a fitted model's `calibration_errors_`; empty if it has none."""
    return getattr(find_mitigated_model(model), "calibration_errors_", {})


def describe_calibration(model: Any) -> Iterator[str]:
    """Yield a mitigated model's calibration error by group, largest first."""
    errors = get_calibration_errors(model)
    if not errors:
        return
    groups = sorted(errors, key=errors.__getitem__, reverse=True)
    clauses = [
        f"{format_number(errors[group], 2)} for {group}"
        for group in groups[:_MAX_CALIBRATION_GROUPS]
    ]
    if n_omitted := len(groups) - len(clauses):
        clauses.append(f"no larger for {format_count(n_omitted, 'other group')}")
    yield f"The calibration error that remains is {join_words(clauses)}."


def has_group_aware_results(view: SearchView) -> bool:
    """Return whether any result was trained with the sensitive features."""
    if not view.search.groups_:
        return False
    values = {id(value): value for params in view.params for value in params.values()}
    models = [view.search.estimator, view.search.baseline, *values.values()]
    columns = [view.cv_results.get(name, ()) for name in _USAGE_BY_PARAMETER]
    return any(map(any, columns)) or any(
        trains_on_groups(_strip_decision_rule(model)) or find_mitigated_model(model)
        for model in models
        if hasattr(model, "fit") and not isinstance(model, type)
    )


def list_exclusion_results(view: SearchView) -> list[int]:
    """Return a result for each trial with excluded features, and for its candidate.

    Of a trial's thresholds and round counts, that is the selected or best-ranked one.
    """
    results = view.results
    trials = list(zip(results.candidate, results.n_resources, strict=True))
    searched = {trials[index] for index in np.flatnonzero(results.is_mitigated)}
    is_selected = np.arange(len(view)) == view.selected_index
    order = np.lexsort((view.cv_results["rank_test_tradeoff"], ~is_selected))
    sources: np.ndarray = results.evaluation_indices[order]
    _, first_indices = np.unique(sources, return_index=True)
    return [
        index for index in order[first_indices].tolist() if trials[index] in searched
    ]


def get_training_size(view: SearchView, index: int) -> int | None:
    """Return the number of samples in a result's final fit; None if unknown."""
    sizes = view.sample_sizes
    if sizes is None or isinstance(view.make_estimator(index), FrozenEstimator):
        return None
    threshold = view.search.threshold_ if view.has_decision_rule(index) else None
    n_resources = int(view.cv_results["n_resources"][index])
    return get_refit_size(threshold, n_resources, sizes)


def count_out_of_fold_samples(view: SearchView, index: int) -> int | None:
    """Return the number of out-of-fold predictions that set a result's threshold.

    It is None for a frozen model, and for a model that is deployed as it was trained
    on the last split, as every tuned threshold was up to saved format 2.
    """
    sizes = view.sample_sizes or {}
    training_size = get_training_size(view, index)
    if "out_of_fold" not in sizes or training_size is None:
        return None
    return sizes["out_of_fold"] if training_size > sizes["train"][-1] else None


def has_tree_leaves(model: Any) -> bool:
    """Return whether a fitted model contains trees of any supported library."""
    estimators = iter_nested_estimators(model)
    return any(
        hasattr(estimator, "tree_") or get_adapter(estimator)
        for estimator in estimators
    )


def list_sample_storing_estimators(model: Any) -> list[str]:
    """Return the class names of nested estimators that store training samples."""
    names = {
        type(estimator).__name__
        for estimator in iter_nested_estimators(model)
        if any(hasattr(estimator, name) for name in _STORED_SAMPLE_ATTRIBUTES)
    }
    return sorted(names)
