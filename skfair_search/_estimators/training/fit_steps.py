"""Fitting any estimator step by step, each step with the metadata it trains on.

`fit_step` and `fit_final` do all the fitting, on a fold and for deployment.
"""

import sys
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from skfair_search._estimators.boosters import ADAPTERS
from skfair_search._estimators.pipelines import (
    Params,
    apply_transformers,
    flatten_pipeline,
    is_passthrough,
    is_pipeline,
    is_sampler,
    route_to_steps,
)
from skfair_search._estimators.training.resampling import resample
from skfair_search._estimators.training.training_state import drop_sampler_state
from skfair_search._estimators.training.validation_sets import (
    VALIDATION_PARAMS,
    VALIDATION_TABLES,
    map_validation_sets,
    strip_step_prefix,
)
from skfair_search._utils.signatures import has_fit_parameter
from skfair_search._utils.sklearn_compat import _check_method_params, _num_samples

GROUPS = "sensitive_features"
_REDUCTIONS = ("ExponentiatedGradient", "GridSearch")
_MUTABLE_PARAMS = VALIDATION_PARAMS.union(*(adapter.callbacks for adapter in ADAPTERS))


@dataclass(frozen=True)
class TrainingData:
    """The training data after the fitted preprocessing `steps`.

    `sensitive_features` and fit parameters are aligned with the `n_input_samples` that
    entered the Pipeline. `sample_indices` maps the resampled `X` to those samples.
    `untraceable_sampler` names a sampler after which that mapping is unknown.
    """

    X: Any
    y: Any
    sensitive_features: Any
    n_input_samples: int
    steps: tuple[Any, ...] = ()
    sample_indices: np.ndarray | None = None
    untraceable_sampler: str | None = None

    def copy(self) -> TrainingData:
        """Return a deep copy of the arrays, which an estimator may then modify."""
        X, y, groups = map(deepcopy, (self.X, self.y, self.sensitive_features))
        return replace(self, X=X, y=y, sensitive_features=groups)

    def prepare_params(self, step: Any, params: Params) -> Params:
        """Return the keyword arguments for `step.fit`, aligned with `X`."""
        params = self.subset_params(_add_groups(step, params, self.sensitive_features))
        if self.steps:
            params = map_validation_sets(
                params, transform_X=self._preprocess_validation_set
            )
        return _prepare_pipeline_params(step, params) if is_pipeline(step) else params

    def subset_params(self, params: Params) -> Params:
        """Index the sample-aligned `params` by `sample_indices`."""
        aligned = {k: v for k, v in params.items() if self._is_sample_aligned(k, v)}
        if aligned and self.untraceable_sampler:
            raise ValueError(
                f"A step needs {sorted(aligned)} for each sample, but "
                f"{self.untraceable_sampler} made new samples, or selected among "
                "duplicates. Use a sampler with sample_indices_, such as "
                "RandomOverSampler."
            )
        if self.sample_indices is None:
            return params
        input_samples = range(self.n_input_samples)
        return params | _check_method_params(
            input_samples, aligned, self.sample_indices
        )

    def _is_sample_aligned(self, name: str, value: Any) -> bool:
        """Return whether the fit parameter `name` has one entry per input sample."""
        return (
            strip_step_prefix(name) not in _MUTABLE_PARAMS
            and not isinstance(value, str | dict)
            and bool(getattr(value, "shape", hasattr(value, "__len__")))
            and _num_samples(value) == self.n_input_samples
        )

    def _preprocess_validation_set(self, X: Any) -> Any:
        """Return a copy of a validation set's `X`, transformed by `steps`."""
        try:
            return apply_transformers(self.steps, deepcopy(X))
        except Exception as error:
            error.add_note(
                "A validation set goes through the Pipeline's steps. Pass it with the "
                "columns of X, not already transformed."
            )
            raise


def fit_estimator(
    estimator: Any, X: Any, y: Any, sensitive_features: Any = None, **params: Any
) -> Any:
    """Fit `estimator` in place, on copies of the data, which steps may modify."""
    X, y, sensitive_features = map(deepcopy, (X, y, sensitive_features))
    return fit_inner(estimator, X, y, sensitive_features, copy_params(params))


def fit_inner(
    estimator: Any, X: Any, y: Any, sensitive_features: Any, params: Params
) -> Any:
    """Fit `estimator` in place, step by step, without copying the data."""
    data = TrainingData(X, y, sensitive_features, _num_samples(X))
    steps = flatten_pipeline(estimator, params).steps_with_params
    *preprocessing, (final, final_params) = steps
    for step, step_params in preprocessing:
        data = fit_step(step, data, step_params)
    fit_final(final, data, final_params)
    return estimator


def fit_step(step: Any, data: TrainingData, params: Params) -> TrainingData:
    """Fit a transformer or sampler in place, and return the next step's input."""
    output = replace(data, steps=(*data.steps, step))
    if is_passthrough(step):
        return output
    params = data.prepare_params(step, params)
    if is_sampler(step):
        X, y, sample_indices = resample(step, data.X, data.y, params)
        drop_sampler_state(step)
        if sample_indices is None:
            return replace(output, X=X, y=y, untraceable_sampler=type(step).__name__)
        if data.sample_indices is not None and not data.untraceable_sampler:
            sample_indices = data.sample_indices[sample_indices]
        return replace(output, X=X, y=y, sample_indices=sample_indices)
    with _enable_routing_for_groups(step, params):
        if hasattr(step, "fit_transform"):
            return replace(output, X=step.fit_transform(data.X, data.y, **params))
        return replace(output, X=step.fit(data.X, data.y, **params).transform(data.X))


def fit_final(
    final: Any, data: TrainingData, params: Params, aligned_params: Params | None = None
) -> Any:
    """Fit the final step in place on `data`, and return it.

    `params` are aligned with the Pipeline's input, and `aligned_params` with `data.X`.
    """
    params = data.prepare_params(final, params) | (aligned_params or {})
    args = (data.X,) if data.y is None else (data.X, data.y)
    # The return value is ignored: fairlearn's GridSearch.fit returns None.
    with _enable_routing_for_groups(final, params):
        final.fit(*args, **params)
    drop_sampler_state(final)
    return final


def copy_params(params: Params) -> Params:
    """Return `params` with deep copies of arrays, validation sets and callbacks."""
    return {
        name: deepcopy(value)
        if strip_step_prefix(name) in _MUTABLE_PARAMS or hasattr(value, "shape")
        else value
        for name, value in params.items()
    }


def _add_groups(estimator: Any, params: Params, sensitive_features: Any) -> Params:
    """Return `params`, with `sensitive_features` if `estimator` trains on them."""
    if sensitive_features is None or not trains_on_groups(estimator):
        return params
    return {GROUPS: sensitive_features, **params}


def _prepare_pipeline_params(pipeline: Any, params: Params) -> Params:
    """Return the arguments of `pipeline.fit`, for one that cannot be flattened."""
    transformed = getattr(pipeline, "transform_input", None) or ()
    untransformed = VALIDATION_TABLES.difference(transformed)
    for name, value in params.items():
        skips_steps = value is not None and strip_step_prefix(name) in untransformed
        if skips_steps and len(pipeline.steps) > 1:
            raise ValueError(
                f"{name} would skip the steps of this {type(pipeline).__name__}. "
                "Use the Pipeline class of scikit-learn or imbalanced-learn, without "
                "set_callbacks or other names in transform_input."
            )
    if get_config()["enable_metadata_routing"]:
        return params
    # Without routing, a Pipeline accepts only prefixed parameters.
    other_params = {name: value for name, value in params.items() if name != GROUPS}
    routed = route_to_steps(pipeline, other_params)
    prefixed_params = {}
    for (name, step), step_params in zip(pipeline.steps, routed, strict=True):
        for key, value in _add_groups(step, step_params, params.get(GROUPS)).items():
            prefixed_params[f"{name}__{key}"] = value
    return prefixed_params


def _enable_routing_for_groups(
    estimator: Any, params: Params
) -> AbstractContextManager:
    """Enable metadata routing if a meta-estimator must pass `sensitive_features` on."""
    is_needed = (
        GROUPS in params
        and isinstance(get_routing_for_object(estimator), MetadataRouter)
        and not has_fit_parameter(estimator, GROUPS)
    )
    return config_context(enable_metadata_routing=True if is_needed else None)


def trains_on_groups(estimator: Any) -> bool:
    """Return whether `estimator`, or a subestimator, consumes `sensitive_features`."""
    if is_pipeline(estimator):
        return any(trains_on_groups(step) for _, step in estimator.steps)
    if is_passthrough(estimator):
        return False
    if is_instance(estimator, "fairlearn.reductions", *_REDUCTIONS):
        # Its `fit` takes `sensitive_features` through **kwargs.
        return True
    if has_fit_parameter(estimator, GROUPS):
        requests = getattr(get_routing_for_object(estimator), "fit", None)
        return requests is None or requests.requests.get(GROUPS) is not False
    values = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
    subestimators = (v for v in values if hasattr(v, "fit") and not isinstance(v, type))
    if not any(map(trains_on_groups, subestimators)):
        return False
    return bool(get_routing_for_object(estimator).consumes("fit", [GROUPS]))


def is_instance(obj: Any, module_name: str, *class_names: str) -> bool:
    """Return `isinstance` for classes of an optional library, without importing it."""
    module = sys.modules.get(module_name)
    return any(isinstance(obj, getattr(module, name, ())) for name in class_names)
