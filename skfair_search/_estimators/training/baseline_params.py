"""The fit parameters of a baseline, from those written for the searched estimator."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from skfair_search._estimators.boosters import get_adapter
from skfair_search._estimators.candidates import split_shared_steps
from skfair_search._estimators.pipelines import (
    Params,
    flatten_pipeline,
    is_passthrough,
    is_pipeline,
    is_sampler,
)
from skfair_search._estimators.training.cv_groups import (
    CV_GROUPS,
    is_cv_wrapper,
    needs_cv_groups,
)
from skfair_search._estimators.training.sample_weights import (
    WEIGHTS,
    accepts_parameter,
    configure_weight_routing,
    get_weight_parameter,
    split_off_weights,
)
from skfair_search._estimators.training.training_state import iter_nested_estimators
from skfair_search._utils.messages import warn
from skfair_search._utils.sklearn_compat import get_fit_requests


def route_to_baseline(
    baseline: Any,
    estimator: Any,
    params: Params,
    scoring_weights: Any,
    groups: Any = None,
) -> list[tuple[Any, Params]]:
    """Return the steps of `baseline`, each with its fit parameters from `params`.

    `params` are written for `estimator`. A step gets those with its prefix or, with
    routing, those that it requests. The last step also gets the sample weights of the
    last step of `estimator`, under whichever name they were passed, and the
    splitter's `groups` if its own `cv` needs them.
    """
    if get_config()["enable_metadata_routing"]:
        metadata = {WEIGHTS: scoring_weights, CV_GROUPS: groups}
        routed_steps = _route_by_request(baseline, metadata | params)
    else:
        routed_steps = _route_by_name(baseline, estimator, params)
    *steps, (final, final_params) = routed_steps
    if isinstance(final, FrozenEstimator):
        return [*steps, (final, {})]
    searched_final, searched_params = _get_final_with_params(estimator, params)
    accepted_params = _select_accepted(final, searched_final, searched_params)
    final_params = accepted_params | final_params
    if groups is not None and needs_cv_groups(final):
        final_params[CV_GROUPS] = groups
    weights = _find_weights(searched_final, searched_params)
    if weights is not None and _lacks_weights(final, final_params):
        weight_parameter = get_weight_parameter(final)
        if weight_parameter is not None:
            final_params[weight_parameter] = weights
    return [*steps, (final, final_params)]


def warn_if_weights_are_dropped(baseline: Any, estimator: Any, params: Params) -> None:
    """Warn if `estimator` trains on weights that the baseline cannot take."""
    if _find_weights(*_get_final_with_params(estimator, params)) is None:
        return
    final, final_params = route_to_baseline(baseline, estimator, params, None)[-1]
    if not isinstance(final, FrozenEstimator) and _lacks_weights(final, final_params):
        warn(
            f"The candidates train with sample_weight, but {type(final).__name__}.fit "
            "cannot use it, so the baseline trains unweighted. For a meta-estimator, "
            "enable metadata routing and call set_fit_request(sample_weight=True) on "
            "the models inside it."
        )


def configure_baseline_routing(final: Any, params: Params) -> AbstractContextManager:
    """Return `configure_weight_routing` if the model gets only weights in `params`."""
    names = set(params)
    weight_parameter = get_weight_parameter(final)
    # These wrappers consume `groups`, and pass the weights to their estimator.
    while is_cv_wrapper(final):
        names.discard(CV_GROUPS)
        final = final.estimator
    if needs_cv_groups(final):
        names.discard(CV_GROUPS)
    has_only_weights = names == {weight_parameter}
    return configure_weight_routing(final) if has_only_weights else nullcontext()


def _get_final_with_params(estimator: Any, params: Params) -> tuple[Any, Params]:
    """Return the last step, which may be a placeholder, and its fit parameters."""
    if is_pipeline(estimator):
        steps = flatten_pipeline(estimator, params, should_flatten=is_pipeline)
        estimator, params = steps.steps_with_params[-1]
    return split_shared_steps(estimator, params).steps_with_params[-1]


def _route_by_name(
    baseline: Any, estimator: Any, params: Params
) -> list[tuple[Any, Params]]:
    """Give each preprocessing step the parameters that are prefixed with its name."""
    final_prefixes = (
        split_shared_steps(estimator).prefix,
        split_shared_steps(baseline).prefix,
    )
    named_params = {
        name: value
        for name, value in params.items()
        if "__" in name
        and not any(prefix and name.startswith(prefix) for prefix in final_prefixes)
        and accepts_parameter(baseline, name)
    }
    return split_shared_steps(baseline, named_params).steps_with_params


def _route_by_request(baseline: Any, params: Params) -> list[tuple[Any, Params]]:
    """Give each step what it requests. A step without requests gets nothing."""
    steps = split_shared_steps(baseline)
    routed = []
    for step in steps.preprocessing:
        method = "fit_resample" if is_sampler(step) else "fit_transform"
        routed.append((step, _select_requested(step, method, params)))
    return [*routed, (steps.final, _select_requested(steps.final, "fit", params))]


def _select_requested(step: Any, method: str, params: Params) -> Params:
    """Return the `params` that `step` requests for `method`, with aliases resolved."""
    if is_passthrough(step):
        return {}
    available = [name for name, value in params.items() if value is not None]
    requested = get_routing_for_object(step).consumes(method, available)
    mapping = MethodMapping().add(caller="fit", callee=method)
    router = MetadataRouter(owner="baseline").add(step=step, method_mapping=mapping)
    requested_params = {name: params[name] for name in requested}
    routed = process_routing(router, "fit", **requested_params)
    return dict(routed["step"][method])


def _select_accepted(final: Any, searched_final: Any, params: Params) -> Params:
    """Return the `params` of `searched_final` that mean the same to `final`."""
    if _list_classes(final) == _list_classes(searched_final):
        accepted = params
    elif len(_find_adapters(final) | _find_adapters(searched_final)) > 1:
        # Boosters share names, such as `callbacks`, for values that are incompatible.
        accepted = {}
    else:
        accepted = {k: v for k, v in params.items() if accepts_parameter(final, k)}
    if _declines_weights(final):
        return {name: value for name, value in accepted.items() if name != WEIGHTS}
    return accepted


def _list_classes(estimator: Any) -> list[Any]:
    """Return the classes and step names that decide which parameters `fit` takes."""
    parts = [estimator, *iter_nested_estimators(estimator)]
    return [(type(part), list(getattr(part, "named_steps", ()))) for part in parts]


def _find_adapters(estimator: Any) -> set[Any]:
    """Return the booster adapters of the estimators nested in `estimator`."""
    return set(map(get_adapter, iter_nested_estimators(estimator))) - {None}


def _find_weights(final: Any, params: Params) -> Any:
    """Return the sample weights in `params` for the step `final`, or None."""
    return split_off_weights(final, params)[0]


def _lacks_weights(final: Any, params: Params) -> bool:
    """Return whether `params` has no weights, and `final` has not declined them."""
    return _find_weights(final, params) is None and not _declines_weights(final)


def _declines_weights(final: Any) -> bool:
    """Return whether the user called `set_fit_request(sample_weight=False)`."""
    if not get_config()["enable_metadata_routing"]:
        return False
    routing = get_routing_for_object(final)
    subestimators = list(iter_nested_estimators(final))[1:]
    if subestimators and isinstance(routing, MetadataRouter):
        return all(map(_declines_weights, subestimators))
    return get_fit_requests(routing).get(WEIGHTS) is False
