"""The validated inputs of `fit`, and subsets of their samples."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import indexable

from skfair_search._data.columns import (
    check_aligned,
    check_weights,
    to_indexable,
    to_indexable_groups,
)
from skfair_search._data.sensitive.attribute import read_attributes
from skfair_search._data.sensitive.sensitive_features import Groups, SensitiveFeatures
from skfair_search._data.target import Target, encode_target
from skfair_search._utils.sklearn_compat import (
    _check_method_params,
    _num_samples,
    _safe_indexing,
)

MAX_CLASSES = 1000
#: The maximum number of (class, group) pairs, summed over all attributes.
MAX_STRATA = 100_000


@dataclass(frozen=True)
class Dataset:
    """The validated inputs of a search or an audit.

    `weights` are the sample weights for metrics. `pairwise` marks a precomputed
    kernel, and `cache` holds properties of `X` that are expensive to compute.
    """

    X: Any
    y: Any
    target: Target
    sensitive: SensitiveFeatures
    weights: np.ndarray | None = None
    pairwise: bool = False
    cache: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return _num_samples(self.X)

    @property
    def lacks_labels(self) -> bool:
        """Whether `target` holds a model's predictions as a placeholder for `y`."""
        return self.y is None and self.target.values is not None

    @property
    def groups(self) -> Groups:
        """The groups of the primary sensitive attribute."""
        return self.sensitive.attributes[0]

    def select_attribute(self, index: int) -> Dataset:
        """Return the dataset with only the sensitive attribute at `index`."""
        attributes = (self.sensitive.attributes[index],)
        return replace(self, sensitive=replace(self.sensitive, attributes=attributes))

    def as_subset(self) -> Subset:
        """Return a `Subset` of all samples."""
        return Subset(self, np.arange(len(self)))


def check_dataset(
    X: Any,
    y: Any,
    sensitive_features: Any,
    sample_weight: Any,
    *,
    estimator_type: str | None,
    pos_label: Any,
    min_group_size: int,
    pairwise: bool = False,
    known_classes: Any = None,
    required_groups: Sequence[Any] = (),
    compare: Any = None,
    favorable_label: Any = None,
) -> Dataset:
    """Validate the inputs, and encode the target and the sensitive features.

    `known_classes` are the classes of a fitted model. Groups smaller than
    `min_group_size` are excluded from comparison, unless in `required_groups`.
    """
    X, y = indexable(to_indexable(X), to_indexable(y))
    if pairwise and not (hasattr(X, "shape") and X.shape[0] == X.shape[-1]):
        raise ValueError(
            "A precomputed kernel X should be a square array or sparse matrix."
        )
    target = encode_target(y, estimator_type, pos_label, known_classes)
    if known_classes is not None:
        target.warn_of_singleton_classes(known_classes)
    target = target.with_favorable_label(favorable_label)
    weights = check_weights(sample_weight, X)
    if sensitive_features is None:
        if known_classes is not None and target.n_classes > len(known_classes):
            _check_class_count(target, "keep to those that the model knows")
        sensitive = SensitiveFeatures.make_empty(_num_samples(X))
        return Dataset(X, y, target, sensitive, weights, pairwise)
    _check_class_count(target, "leave out sensitive_features")
    all_attributes = read_attributes(sensitive_features, X, compare)
    if y is not None:
        check_aligned(y, sensitive_features, "y", "sensitive_features")
    attributes = tuple(
        groups.drop_small_groups(min_group_size, weights, required_groups)
        for groups in all_attributes
    )
    _check_stratum_count(target, attributes)
    sensitive = SensitiveFeatures(to_indexable_groups(sensitive_features), attributes)
    return Dataset(X, y, target, sensitive, weights, pairwise)


def _check_class_count(target: Target, alternative: str) -> None:
    """Raise above `MAX_CLASSES` classes; the message suggests `alternative`."""
    if target.n_classes > MAX_CLASSES:
        raise ValueError(
            f"y has {target.n_classes:,} classes, and the limit is {MAX_CLASSES:,}. If "
            "it is an identifier, pass the label as y; if it is a quantity, use a "
            f"regressor. Otherwise merge the rare classes, or {alternative}."
        )


def _check_stratum_count(target: Target, attributes: Sequence[Groups]) -> None:
    """Raise if there are more than `MAX_STRATA` (class, group) pairs."""
    n_groups = sum(len(groups.names) for groups in attributes)
    n_strata = target.n_classes * n_groups
    if n_strata > MAX_STRATA:
        raise ValueError(
            f"{target.n_classes:,} classes in each of {n_groups:,} groups make "
            f"{n_strata:,} pairs to compare, and the limit is {MAX_STRATA:,}. Check "
            "that neither y nor sensitive_features is an identifier. Otherwise merge "
            "rare classes or groups, or list the columns in compare, so that they are "
            "not intersected."
        )


@dataclass(frozen=True)
class Subset:
    """The samples of `data` at `indices`.

    For a precomputed kernel, `X` has only the columns `train_indices`. If set,
    `weight_override` replaces the sample weights of `data`.
    """

    data: Dataset
    indices: np.ndarray
    train_indices: np.ndarray | None = None
    weight_override: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def take(self, indices: np.ndarray, weights: np.ndarray | None = None) -> Subset:
        """Return the samples at `indices` of this subset, with optional `weights`."""
        return Subset(self.data, self.indices[indices], self.train_indices, weights)

    def select_attribute(self, index: int) -> Subset:
        """Return the subset with only the sensitive attribute at `index`."""
        return replace(self, data=self.data.select_attribute(index))

    def with_groups(self, codes: np.ndarray, n_groups: int) -> Subset:
        """Return the same samples, with these `codes` as their primary groups."""
        subset = replace(self)
        vars(subset)["groups"] = Groups(codes, tuple(range(n_groups)))
        return subset

    def index_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return `params` with each per-sample value indexed to this subset."""
        return _check_method_params(self.data.X, params, self.indices) if params else {}

    @property
    def X(self) -> Any:
        """A new copy on each access, since estimators may modify their input."""
        if np.array_equal(self.indices, np.arange(len(self.data))):
            X = deepcopy(self.data.X)
        else:
            X = _safe_indexing(self.data.X, self.indices)
        if isinstance(X, list):
            # Indexing a list makes only a shallow copy.
            X = deepcopy(X)
        if self.data.pairwise and self.train_indices is not None:
            return _safe_indexing(X, self.train_indices, axis=1)
        return X

    @cached_property
    def y(self) -> Any:
        return self._take_samples(self.data.y)

    @cached_property
    def sensitive_features(self) -> Any:
        return self._take_samples(self.data.sensitive.values)

    @cached_property
    def target(self) -> np.ndarray:
        """The encoded target: class indices, or floats for regression."""
        values = self.data.target.values
        return None if values is None else values[self.indices]  # type: ignore[return-value]

    @cached_property
    def groups(self) -> Groups:
        """The groups of the primary sensitive attribute, for these samples."""
        return self.data.groups.take(self.indices)

    @cached_property
    def group_codes(self) -> np.ndarray:
        return self.data.groups.codes[self.indices]

    @cached_property
    def weights(self) -> np.ndarray | None:
        """The `weight_override` if set, else these samples' weights, or None."""
        if self.weight_override is not None or self.data.weights is None:
            return self.weight_override
        return self.data.weights[self.indices]

    @property
    def present_groups(self) -> np.ndarray:
        """A mask over all attributes' groups: True if one has positive weight here."""
        counts = [
            groups.take(self.indices).count_samples(self.weights)
            for groups in self.data.sensitive.attributes
        ]
        return np.concatenate(counts) > 0

    @property
    def weights_or_ones(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    def _take_samples(self, values: Any) -> Any:
        return None if values is None else _safe_indexing(values, self.indices)
