"""Removing fitted state that describes training samples and that prediction ignores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.tree import BaseDecisionTree

from skfair_search._estimators.boosters import get_adapter
from skfair_search._estimators.pipelines import is_sampler
from skfair_search._utils.sklearn_compat import drop_stored_weights

# A Pipeline reads the feature names from its first step. The other holds class counts.
_RETAINED_SAMPLER_ATTRIBUTES = ("feature_names_in_", "sampling_strategy_")


def iter_nested_estimators(model: Any) -> Iterator[Any]:
    """Yield the model and all estimators inside it, fitted or not.

    Frozen ones are skipped, since their clones share them with the user.
    """
    if isinstance(model, np.ndarray):
        # Gradient boosting stores its trees in an array of (n_rounds, n_classes).
        if model.size and isinstance(model.flat[0], BaseEstimator):
            yield from iter_nested_estimators(list(model.flat))
    elif isinstance(model, list | tuple | pd.Series):
        for part in model:
            yield from iter_nested_estimators(part)
    elif not isinstance(model, FrozenEstimator) and (
        # CalibratedClassifierCV keeps its models in objects that only predict.
        isinstance(model, BaseEstimator)
        or hasattr(type(model), "predict_proba")
        or (hasattr(type(model), "fit") and get_adapter(model))
    ):
        yield model
        yield from iter_nested_estimators(list(getattr(model, "__dict__", {}).values()))


def drop_sampler_state(model: Any) -> None:
    """Delete the non-scalar fitted attributes of every sampler in `model`.

    Samplers act in training only. SMOTE's `nn_k_` holds raw samples, and
    `sample_indices_` reveals which samples have the minority label.
    """
    samplers = list(filter(is_sampler, iter_nested_estimators(model)))
    for sampler in samplers:
        for name, value in list(vars(sampler).items()):
            is_removable = name.endswith("_") and not np.isscalar(value)
            if is_removable and name not in _RETAINED_SAMPLER_ATTRIBUTES:
                delattr(sampler, name)


def drop_training_weights(model: Any) -> None:
    """Remove the sample weights from a model, as they identify each sample's group."""
    parts = list(iter_nested_estimators(model))
    # Their importances decide which features are selected, so must not change at all.
    selectors = [part for part in parts if isinstance(part, SelectFromModel)]
    selector_part_ids = set(map(id, iter_nested_estimators(selectors)))
    # An ensemble can reference one tree from several attributes.
    for part_id, part in {id(part): part for part in parts}.items():
        drop_stored_weights(part)
        is_tree = isinstance(part, BaseDecisionTree) and hasattr(part, "tree_")
        if is_tree and part_id not in selector_part_ids:
            _replace_weights_with_counts(part.tree_)


def _replace_weights_with_counts(tree: Any) -> None:
    """Rewrite in place the node statistics of a `Tree` that depend on sample weights.

    The weight of a leaf with one sample is that sample's weight, and the `value` and
    `impurity` of its parent give the ratio of two weights. Prediction reads only the
    splits and the leaves' `value`, which do not change.
    """
    left, right = tree.children_left, tree.children_right
    counts = tree.n_node_samples.astype(float)
    is_split = left >= 0
    split_features = tree.feature[is_split]

    # Each feature's impurity decrease is divided among its splits by sample count,
    # which preserves `feature_importances_`.
    feature_decreases = tree.compute_feature_importances(normalize=False) * counts[0]
    feature_counts = np.bincount(split_features, counts[is_split])
    split_fractions = counts[is_split] / feature_counts[split_features]
    impurity_sums = tree.impurity * counts
    impurity_sums[is_split] = feature_decreases[split_features] * split_fractions

    value_sums = tree.value * counts[:, None, None]
    node_depths = tree.compute_node_depths()
    # From the deepest splits up to the root, whose depth is 1.
    for depth in range(tree.max_depth, 0, -1):
        nodes = np.flatnonzero(is_split & (node_depths == depth))
        impurity_sums[nodes] += impurity_sums[left[nodes]] + impurity_sums[right[nodes]]
        value_sums[nodes] = value_sums[left[nodes]] + value_sums[right[nodes]]

    tree.value[is_split] = value_sums[is_split] / counts[is_split, None, None]
    tree.impurity[:] = impurity_sums / counts
    tree.weighted_n_node_samples[:] = counts
