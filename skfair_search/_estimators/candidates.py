"""Building a candidate's estimator, and splitting it into cacheable steps."""

from collections.abc import Iterator
from typing import Any

from sklearn import config_context
from sklearn.utils import get_tags

from skfair_search._data.target import Target
from skfair_search._estimators.boosters import get_adapter
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.fairlearn.fairlearn_classifier import (
    FairlearnClassifier,
    make_cloneable,
    needs_adapter,
)
from skfair_search._estimators.pipelines import (
    PipelineSteps,
    copy_with,
    flatten_pipeline,
    is_plain_pipeline,
    is_sampler,
)
from skfair_search._estimators.wrappers.reweighing import ReweighingClassifier


def configure_estimator(estimator: Any, params: dict[str, Any]) -> Any:
    """Return a clone of `estimator` with clones of `params` set on it."""
    estimator = clone(estimator)
    if params:
        estimator = estimator.set_params(**clone(params, safe=False))
        _override_aliases(estimator, params)
    return make_cloneable(estimator)


def _override_aliases(estimator: Any, params: dict[str, Any]) -> None:
    """Give the booster parameters in `params` precedence over their aliases."""
    nested_params = estimator.get_params()
    params_by_path: dict[str, dict[str, Any]] = {}
    for full_name, value in params.items():
        path, _, name = full_name.rpartition("__")
        params_by_path.setdefault(path, {})[name] = value
    for path, searched_params in params_by_path.items():
        owner = nested_params.get(path) if path else estimator
        if adapter := get_adapter(owner):
            adapter.override_aliases(owner, searched_params)


def wrap_fairlearn_estimator(estimator: Any, target: Target, seed: int) -> Any:
    """Wrap a fairlearn mitigator to predict deterministically; return others as is."""
    if not needs_adapter(estimator):
        return estimator
    return FairlearnClassifier(
        estimator, pos_label=target.positive_label, random_state=seed
    )


def get_estimator_type(estimator: Any) -> str | None:
    """Return the `estimator_type` tag, or "classifier" for a fairlearn mitigator."""
    if needs_adapter(estimator):
        return "classifier"
    return get_tags(estimator).estimator_type


def split_shared_steps(
    estimator: Any, params: dict[str, Any] | None = None
) -> PipelineSteps:
    """Flatten `estimator` so that candidates can share the most preprocessing steps.

    Only the last step receives a ReweighingClassifier's weights, so that wrapper is
    moved from around a Pipeline to its last step. A sampler prevents this, because it
    changes the frequencies that the weights are computed from.
    """
    outer = flatten_pipeline(estimator, params)
    wrapper, wrapper_params = outer.steps_with_params[-1]
    if not (
        type(wrapper) is ReweighingClassifier
        and is_plain_pipeline(wrapper.estimator)
        and not any(map(is_sampler, flatten_pipeline(wrapper.estimator).preprocessing))
    ):
        return outer
    with config_context(enable_metadata_routing=False):
        inner = flatten_pipeline(wrapper.estimator, wrapper_params)

    def rebuild(steps: Iterator[Any]) -> Any:
        """Reassemble the fitted `steps` into the outer Pipeline and its wrapper."""
        *preprocessing, final_wrapper = steps
        n_outer = len(outer.preprocessing)
        rebuilt = copy_with(final_wrapper, estimator=wrapper.estimator)
        inner_steps = [*preprocessing[n_outer:], final_wrapper.estimator_]
        rebuilt.estimator_ = inner.rebuild(iter(inner_steps))
        return outer.rebuild(iter([*preprocessing[:n_outer], rebuilt]))

    *inner_steps, (final, final_params) = inner.steps_with_params
    wrapped_final = (copy_with(wrapper, estimator=final), final_params)
    steps = [*outer.steps_with_params[:-1], *inner_steps, wrapped_final]
    return PipelineSteps(steps, f"{outer.prefix}estimator__{inner.prefix}", rebuild)


def get_full_param_name(estimator: Any, name: str) -> str:
    """Return the `estimator.set_params` key for its final step's parameter `name`."""
    prefix = split_shared_steps(estimator).prefix
    has_moved = prefix != flatten_pipeline(estimator).prefix
    return prefix + (name.removeprefix("estimator__") if has_moved else name)
