"""Truncating a fitted ensemble to its first rounds (a prefix), to avoid shorter fits.

The functions take the final step of a Pipeline, and unwrap `ReweighingClassifier` and
`LabelEncodedClassifier`.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skfair_search._estimators.boosters import BoosterAdapter, get_adapter
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.training.validation_sets import VALIDATION_TABLES
from skfair_search._estimators.wrappers.label_encoding import LabelEncodedClassifier
from skfair_search._estimators.wrappers.reweighing import ReweighingClassifier

_WRAPPERS = (ReweighingClassifier, LabelEncodedClassifier)
# A subclass that overrides one of these may train or predict differently.
_CORE_METHODS = (
    "__init__",
    "fit",
    "predict",
    "predict_proba",
    "decision_function",
    "get_params",
)


def get_rounds_parameter(estimator: Any) -> str | None:
    """Return the `set_params` key of the number of rounds.

    Return None unless a fit truncated to k rounds equals a fit with k rounds.
    """
    if _is_wrapper(estimator):
        inner_name = get_rounds_parameter(estimator.estimator)
        return inner_name and f"estimator__{inner_name}"
    adapter = _get_supported_adapter(estimator)
    if adapter and adapter.has_prefixes(estimator):
        return adapter.get_rounds_parameter(estimator)
    return None


def is_boosted(estimator: Any) -> bool:
    """Return whether the rounds of `estimator` are additive on the log-odds scale."""
    adapter = _get_supported_adapter(_unwrap_model(estimator))
    return adapter is not None and adapter.is_boosted


def get_requested_rounds(estimator: Any) -> int:
    """Return the number of rounds set in the parameters of `estimator`."""
    model, adapter = _unwrap_with_adapter(estimator)
    return adapter.get_requested_rounds(model)


def get_fitted_rounds(fitted: Any) -> int:
    """Return the number of rounds trained, which early stopping can reduce."""
    model, adapter = _unwrap_with_adapter(fitted)
    return adapter.get_fitted_rounds(model)


def get_min_prefix_rounds(fitted: Any) -> float:
    """Return the smallest k for which truncating `fitted` equals a k-round fit."""
    model, adapter = _unwrap_with_adapter(fitted)
    return adapter.get_min_prefix_rounds(model)


def get_early_stopping_adapter(
    estimator: Any, params: dict[str, Any]
) -> BoosterAdapter | None:
    """Return the adapter if `estimator` stops early and `params` has no eval_set."""
    if any(params.get(name) is not None for name in VALIDATION_TABLES):
        return None
    model = _unwrap_model(estimator)
    adapter = get_adapter(model)
    return adapter if adapter and adapter.stops_early(model, params) else None


def truncate_rounds(fitted: Any, n_rounds: int) -> Any:
    """Return a copy of `fitted` that equals a fit with `n_rounds` rounds."""
    truncated = copy(fitted)
    model, adapter = _unwrap_with_adapter(fitted)
    n_rounds = min(int(n_rounds), adapter.get_requested_rounds(model))
    if _is_wrapper(fitted):
        truncated.estimator_ = truncate_rounds(fitted.estimator_, n_rounds)
        truncated.estimator = clone(fitted.estimator)
        adapter.set_rounds(_unwrap_model(truncated.estimator), n_rounds)
        return truncated
    # LightGBM and XGBoost keep parameters in dicts that set_params writes to.
    for name, value in vars(fitted).items():
        if isinstance(value, dict):
            setattr(truncated, name, copy(value))
    adapter.truncate(truncated, min(n_rounds, adapter.get_fitted_rounds(fitted)))
    adapter.set_rounds(truncated, n_rounds)
    return truncated


def predict_staged(fitted: Any, X: Any, rounds: Sequence[int]) -> list[np.ndarray]:
    """Return `predict_proba`, or a regressor's `predict`, for each count in `rounds`.

    The argmax of the probabilities equals the output of `predict`, also for ties.
    """
    model, adapter = _unwrap_with_adapter(fitted)
    n_fitted = adapter.get_fitted_rounds(model)
    counts = [min(int(count), n_fitted) for count in rounds]
    unique_counts = sorted(set(counts))
    if unique_counts == [n_fitted]:
        outputs = [model.predict_proba(X) if is_classifier(model) else model.predict(X)]
    else:
        outputs = list(adapter.predict_staged(model, X, unique_counts))
    if adapter.labels_from_margin and is_classifier(model):
        for count, probabilities in zip(unique_counts, outputs, strict=True):
            _break_ties(probabilities, model, X, count)
    return [outputs[unique_counts.index(count)] for count in counts]


def _break_ties(probabilities: np.ndarray, model: Any, X: Any, n_rounds: int) -> None:
    """Lower a first-class probability of 0.5 by one ulp where `predict` disagrees.

    `probabilities` is modified in place.
    """
    is_tied = (probabilities[:, 0] == 0.5) & (probabilities[:, 1] == 0.5)
    if is_tied.any():
        is_second = truncate_rounds(model, n_rounds).predict(X) == model.classes_[1]
        probabilities[is_tied & is_second, 0] = np.nextafter(0.5, 0)


def _unwrap_with_adapter(estimator: Any) -> tuple[Any, BoosterAdapter]:
    """Return the unwrapped model and its adapter; TypeError if it has no adapter."""
    model = _unwrap_model(estimator)
    adapter = _get_supported_adapter(model)
    if adapter is None:
        raise TypeError(f"{type(model).__name__} does not support truncation.")
    return model, adapter


def list_layers(estimator: Any) -> list[Any]:
    """Return the nested wrappers, outermost first, and then the wrapped model."""
    layers = [estimator]
    while _is_wrapper(estimator):
        estimator = getattr(estimator, "estimator_", estimator.estimator)
        layers.append(estimator)
    return layers


def _unwrap_model(estimator: Any) -> Any:
    """Return the model inside any nested `_WRAPPERS`, fitted if they are."""
    return list_layers(estimator)[-1]


def _is_wrapper(estimator: Any) -> bool:
    """Return whether `estimator` is an unmodified instance of one of `_WRAPPERS`."""
    return any(_is_unmodified_instance(estimator, wrapper) for wrapper in _WRAPPERS)


def _get_supported_adapter(model: Any) -> BoosterAdapter | None:
    """Return the adapter of `model`, or None if a subclass overrides its behavior."""
    adapter = get_adapter(model)
    if adapter is None:
        return None
    base = adapter.get_base_class(model)
    is_supported = _is_unmodified_instance(model, base, adapter.training_hooks)
    return adapter if is_supported else None


def _is_unmodified_instance(model: Any, base: Any, hooks: Sequence[str] = ()) -> bool:
    """Return whether `model` is a `base` that overrides no core method or `hooks`."""
    return isinstance(model, base) and all(
        vars(ancestor).keys().isdisjoint([*_CORE_METHODS, *hooks])
        for ancestor in type(model).__mro__
        if ancestor not in base.__mro__
    )
