"""Which fit parameters an estimator accepts, and how it takes sample weights."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_selection import RFE, RFECV
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    get_routing_for_object,
    process_routing,
)

from skfair_search._estimators.cloning import clone
from skfair_search._estimators.pipelines import (
    Params,
    flatten_pipeline,
    get_final_step,
    is_pipeline,
)
from skfair_search._estimators.wrappers.estimator_wrapper import EstimatorWrapper
from skfair_search._utils.signatures import has_fit_parameter
from skfair_search._utils.sklearn_compat import BaseSearchCV

WEIGHTS = "sample_weight"
_ENSEMBLES = (VotingClassifier, VotingRegressor, StackingClassifier, StackingRegressor)


def takes_weights(estimator: Any) -> bool:
    """Return whether the last step of `estimator` can train on sample weights."""
    return get_weight_parameter(estimator) is not None


def get_weight_parameter(estimator: Any) -> str | None:
    """Return the argument of `fit` that weights the samples of every model inside.

    Call `fit` within `configure_weight_routing`.
    """
    if _routes_weights(estimator):
        return WEIGHTS
    steps = flatten_pipeline(estimator, should_flatten=is_pipeline)
    prefix = steps.prefix
    while isinstance(steps.final, BaseSearchCV):
        steps = flatten_pipeline(steps.final.estimator, should_flatten=is_pipeline)
        prefix += steps.prefix
    name = prefix + WEIGHTS
    return name if accepts_parameter(estimator, name) else None


def split_off_weights(estimator: Any, params: Params) -> tuple[Any, Params]:
    """Return the sample weights in `params`, or None, and the other parameters."""
    names = {WEIGHTS, get_weight_parameter(estimator)}
    if isinstance(estimator, EstimatorWrapper):
        estimator = estimator.estimator
    names.add(flatten_pipeline(estimator, should_flatten=is_pipeline).prefix + WEIGHTS)
    weights = next((params[name] for name in params if name in names), None)
    return weights, {name: params[name] for name in params if name not in names}


def configure_weight_routing(estimator: Any) -> AbstractContextManager:
    """Disable metadata routing, unless the estimator's requests deliver the weights."""
    return config_context(enable_metadata_routing=_routes_weights(estimator))


def accepts_parameter(estimator: Any, name: str) -> bool:
    """Return whether the fit parameter `name` reaches all models, without routing."""
    if is_pipeline(estimator):
        step_name, _, step_parameter = name.partition("__")
        step = estimator.named_steps.get(step_name)
        return accepts_parameter(step, step_parameter)
    subestimators = _get_subestimators(estimator)
    if isinstance(estimator, EstimatorWrapper) and name == WEIGHTS:
        model = get_final_step(estimator.estimator)
        return accepts_parameter(model, WEIGHTS)
    if isinstance(estimator, BaseSearchCV):
        subestimators += _list_searched_variants(estimator)
    if _forwards_parameter(estimator, name):
        return all(accepts_parameter(model, name) for model in subestimators)
    if name != WEIGHTS:
        return has_fit_parameter(estimator, name)
    # CalibratedClassifierCV and similar pass weights only if the signature has them.
    return has_fit_parameter(estimator, name) and all(
        has_fit_parameter(model, name) and accepts_parameter(model, name)
        for model in subestimators
    )


def _forwards_parameter(estimator: Any, name: str) -> bool:
    """Return whether `fit(**params)` passes `name` on, without routing.

    The signature does not show this: other meta-estimators raise instead.
    """
    if isinstance(estimator, _ENSEMBLES):
        return name == WEIGHTS
    forwarding = EstimatorWrapper, BaseSearchCV, TransformedTargetRegressor, RFE
    return isinstance(estimator, forwarding) and not isinstance(estimator, RFECV)


def _get_subestimators(estimator: Any) -> list[Any]:
    """Return the subestimators, omitting defaults (None), which all accept weights."""
    if isinstance(estimator, _ENSEMBLES):
        subestimators = [model for _, model in estimator.estimators]
        subestimators.append(getattr(estimator, "final_estimator", None))
    elif isinstance(estimator, TransformedTargetRegressor):
        subestimators = [estimator.regressor]
    else:
        subestimators = [getattr(estimator, "estimator", None)]
    return [model for model in subestimators if hasattr(model, "fit")]


def _list_searched_variants(search: Any) -> list[Any]:
    """Return the estimator of `search` with each component that its space lists."""
    space = getattr(search, "param_grid", getattr(search, "param_distributions", {}))
    variants = []
    for branch in [space] if isinstance(space, dict) else space:
        for name, values in branch.items():
            listed = values if isinstance(values, list | tuple) else ()
            for component in filter(lambda value: hasattr(value, "fit"), listed):
                variants.append(clone(search.estimator).set_params(**{name: component}))
    return variants


def _routes_weights(estimator: Any) -> bool:
    """Return whether metadata routing is on and passes weights to a subestimator."""
    if not get_config()["enable_metadata_routing"]:
        return False
    is_router = isinstance(get_routing_for_object(estimator), MetadataRouter)
    if not (is_router and _requests_weights(estimator)):
        return False
    try:
        process_routing(estimator, "fit", sample_weight=np.ones(1))
    except UnsetMetadataPassedError:
        return False
    return True


def _requests_weights(estimator: Any) -> bool:
    """Return whether the final step, or a subestimator of it, requests the weights."""
    model = get_final_step(estimator)
    routing = get_routing_for_object(model)
    subestimators = _get_subestimators(model)
    if subestimators and isinstance(routing, MetadataRouter):
        return any(map(_requests_weights, subestimators))
    return bool(routing.consumes("fit", [WEIGHTS]))
