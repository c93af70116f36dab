"""The early-stopping split, weighted and offset as the training samples are."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from skfair_search._data.columns import check_weights
from skfair_search._data.dataset import Subset
from skfair_search._data.sensitive.sensitive_features import encode_groups
from skfair_search._estimators.boosters import BoosterAdapter
from skfair_search._estimators.boosters.booster_adapter import ValidationSplit
from skfair_search._estimators.boosting_rounds import list_layers
from skfair_search._estimators.pipelines import Params, apply_transformers, is_sampler
from skfair_search._estimators.training.fit_steps import TrainingData
from skfair_search._estimators.training.mitigation import Mitigation
from skfair_search._estimators.wrappers.label_encoding import LabelEncodedClassifier
from skfair_search._estimators.wrappers.reweighing import (
    ReweighingClassifier,
    compute_reweighing_weights,
)
from skfair_search._utils.sklearn_compat import _safe_indexing

STOPPING_FRACTION = 0.1


def make_validation_params(
    adapter: BoosterAdapter,
    final: Any,
    params: Params,
    samples: Subset,
    validation: Subset,
    mitigation: Mitigation,
    data: TrainingData,
) -> Params:
    """Return the fit parameters for early stopping of `final` on `validation`.

    `params` are aligned with `samples`, which include `validation`. `data` holds
    the other samples, preprocessed. The returned features are preprocessed too.
    """
    *wrappers, booster = list_layers(final)
    is_validation = np.isin(samples.indices, validation.indices)
    user_weights = check_weights(params.get("sample_weight"), is_validation)
    sampling_rates = _compute_sampling_rates(samples, is_validation, data)
    # From here on, the arrays have one entry for each copy of a sample.
    sources, y, weights = mitigation.make_copies(samples)
    is_validation, sampling_rates = is_validation[sources], sampling_rates[sources]
    if user_weights is not None:
        weights = weights * user_weights[sources]
    for wrapper in wrappers:
        weights = _apply_reweighing(wrapper, samples.take(sources), y, weights)

    booster_y = y
    if samples.data.target.is_classification:
        booster_y = np.ravel(y)
        if any(isinstance(wrapper, LabelEncodedClassifier) for wrapper in wrappers):
            booster_y = np.unique(booster_y, return_inverse=True)[1]
        class_counts = (
            pd.Series(sampling_rates[~is_validation])
            .groupby(booster_y[~is_validation])
            .sum()
        )
        class_weights = adapter.compute_class_weights(booster, class_counts)
        # A class without training samples cannot be scored by the booster.
        class_factors = class_weights.reindex(booster_y, fill_value=0).to_numpy()
        weights = weights * sampling_rates * class_factors

    indices = np.flatnonzero(is_validation & (weights > 0))
    if not len(indices):
        raise ValueError(
            f"All {len(validation)} samples of the early-stopping split have a "
            "weight of 0. Pass an eval_set, or disable early stopping."
        )
    offsets = params.get(adapter.offset_parameter)
    split = ValidationSplit(
        X=apply_transformers(data.steps, samples.take(sources[indices]).X),
        y=_safe_indexing(y, indices),
        booster_y=_safe_indexing(booster_y, indices),
        weights=None if np.all(weights[indices] == 1) else weights[indices],
        offsets=None if offsets is None else _safe_indexing(offsets, sources[indices]),
    )
    return adapter.make_validation_params(booster, params, split)


def _apply_reweighing(
    wrapper: Any, samples: Subset, y: Any, weights: np.ndarray
) -> np.ndarray:
    """Return the weights that `wrapper` passes to its estimator."""
    groups = samples.sensitive_features
    if not isinstance(wrapper, ReweighingClassifier) or groups is None:
        return weights
    group_codes = encode_groups(groups, weights).codes
    label_codes = pd.factorize(np.ravel(y))[0]
    return compute_reweighing_weights(
        group_codes, label_codes, wrapper.strength, weights
    )


def _compute_sampling_rates(
    samples: Subset, is_validation: np.ndarray, data: TrainingData
) -> np.ndarray:
    """Return, for each sample, the factor by which samplers scaled its class count."""
    is_resampled = any(map(is_sampler, data.steps))
    if not (is_resampled and samples.data.target.is_classification):
        return np.ones(len(samples))
    labels = np.ravel(samples.y)
    counts_before = pd.Series(labels[~is_validation]).value_counts()
    counts_after = pd.Series(np.ravel(data.y)).value_counts()
    return (counts_after / counts_before).reindex(labels).fillna(0).to_numpy()


@contextmanager
def ignore_eval_set_deprecation() -> Iterator[None]:
    # LightGBM recommends eval_y instead, but does not encode the labels in that.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The argument 'eval_set' is deprecated")
        yield
