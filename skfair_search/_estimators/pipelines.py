"""Flattening a Pipeline into steps with their fit parameters, and rebuilding it."""

import sys
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import process_routing

from skfair_search._estimators.training.validation_sets import VALIDATION_TABLES
from skfair_search._utils.sklearn_compat import has_callbacks

Params = dict[str, Any]


@dataclass(frozen=True)
class PipelineSteps:
    """An estimator as a flat list of steps, each with its fit parameters.

    `prefix` is the `set_params` prefix of the last step, such as ``"model__"``.
    `rebuild(steps)` returns a copy of the estimator with its steps replaced, in order.
    """

    steps_with_params: list[tuple[Any, Params]]
    prefix: str
    rebuild: Callable[[Iterator[Any]], Any]

    @property
    def preprocessing(self) -> list[Any]:
        return [step for step, _ in self.steps_with_params[:-1]]

    @property
    def final(self) -> Any:
        return self.steps_with_params[-1][0]

    def with_final(self, final: Any) -> Any:
        """Return a shallow copy of the estimator with `final` as its last step."""
        return self.rebuild(iter([*self.preprocessing, final]))


def copy_with(estimator: Any, /, **attributes: Any) -> Any:
    """Return a shallow copy of `estimator` with `attributes` replaced."""
    estimator = copy(estimator)
    for name, value in attributes.items():
        setattr(estimator, name, value)
    return estimator


def is_pipeline(estimator: Any) -> bool:
    return isinstance(estimator, Pipeline)


def is_plain_pipeline(estimator: Any) -> bool:
    """Return whether `estimator` is a Pipeline that can be fitted step by step."""
    imblearn_pipeline = getattr(sys.modules.get("imblearn.pipeline"), "Pipeline", None)
    return (
        type(estimator) in (Pipeline, imblearn_pipeline)
        # `TrainingData` transforms validation sets, but no other fit parameters.
        and VALIDATION_TABLES.issuperset(estimator.transform_input or ())
        and not is_passthrough(estimator.steps[-1][1])
        and not has_callbacks(estimator)
    )


def flatten_pipeline(
    estimator: Any,
    params: Params | None = None,
    *,
    should_flatten: Callable[[Any], bool] = is_plain_pipeline,
    method: str = "fit",
) -> PipelineSteps:
    """Flatten nested Pipelines. Any other estimator becomes a single step.

    `should_flatten` selects the Pipelines to flatten on the path to the last step.
    `params` are arguments of `method`, and are routed to the steps.
    """
    if not should_flatten(estimator):
        return PipelineSteps([(estimator, params or {})], "", next)
    *head, (name, last) = estimator.steps
    *head_params, last_params = route_to_steps(estimator, params or {}, method)
    parts = [
        flatten_pipeline(step, step_params, method="fit_transform")
        for (_, step), step_params in zip(head, head_params, strict=True)
    ]
    parts.append(
        flatten_pipeline(
            last, last_params, should_flatten=should_flatten, method=method
        )
    )

    def rebuild(steps: Iterator[Any]) -> Any:
        """Return a copy of the Pipeline, with its steps consumed from `steps`."""
        rebuilt = copy(estimator)
        rebuilt.steps = [
            (step_name, part.rebuild(steps))
            for (step_name, _), part in zip(estimator.steps, parts, strict=True)
        ]
        return rebuilt

    flat_steps = [pair for part in parts for pair in part.steps_with_params]
    return PipelineSteps(flat_steps, f"{name}__{parts[-1].prefix}", rebuild)


def get_final_step(estimator: Any) -> Any:
    """Return the last step of nested Pipelines, or else `estimator` itself."""
    return flatten_pipeline(estimator, should_flatten=is_pipeline).final


def route_to_steps(pipeline: Any, params: Params, method: str = "fit") -> list[Params]:
    """Split fit parameters among the steps, as the Pipeline itself would."""
    routed: dict[str, Params] = {name: {} for name, _ in pipeline.steps}
    final_name = pipeline.steps[-1][0]
    if params and get_config()["enable_metadata_routing"]:
        requests = process_routing(pipeline, method, **params)
        for name, step_params in routed.items():
            for callee in ("fit", "fit_transform", "fit_resample"):
                step_params.update(requests.get(name, {}).get(callee, {}))
        return list(routed.values())
    for key, value in params.items():
        name, _, param_name = key.partition("__")
        if key == "sample_weight":
            routed[final_name][key] = value
        elif param_name and name in routed:
            routed[name][param_name] = value
        else:
            raise ValueError(
                f"No step takes the fit parameter {key!r}. Write it as "
                f"<step>__<parameter>; the steps are {list(routed)}."
            )
    return list(routed.values())


def apply_transformers(steps: Iterable[Any], X: Any) -> Any:
    """Transform `X` by the fitted `steps`, skipping samplers as a Pipeline does."""
    for step in steps:
        if not (is_passthrough(step) or is_sampler(step)):
            X = step.transform(X)
    return X


def is_passthrough(step: Any) -> bool:
    """Return whether `step` is None or a string, such as "passthrough"."""
    return step is None or isinstance(step, str)


def is_sampler(step: Any) -> bool:
    """Return whether `step` is a resampler, such as those of imbalanced-learn."""
    return hasattr(step, "fit_resample") and not hasattr(step, "transform")
