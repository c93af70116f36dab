"""The cross-validation splits, and the holdout set for certification."""

from copy import copy
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import (
    GroupKFold,
    PredefinedSplit,
    TimeSeriesSplit,
    check_cv,
)

from skfair_search._data.dataset import Dataset, Subset
from skfair_search._data.splits.duplicates import find_duplicates
from skfair_search._data.splits.stratification import StrataKFold, is_fold_count
from skfair_search._data.splits.subsets import compute_stratified_order, take_subset

Split = tuple[np.ndarray, np.ndarray]
# The maximum ratio of a temporal holdout's index range to its size. The other samples
# in that range are discarded, since they are too recent to train on.
_MAX_HOLDOUT_SPAN_RATIO = 1.25


@dataclass(frozen=True)
class Folds:
    """A dataset with its cross-validation splits and its holdout set.

    `holdout` holds sample indices; a model trained on `refit_indices` is independent of
    them. `clusters` encodes the splitter's `groups`. With a holdout and no `groups`,
    duplicated samples form clusters, and `has_duplicates` is then True.
    `groups` keeps the original labels, whose order affects how a splitter assigns them.
    """

    data: Dataset
    seed: int
    splits: list[Split]
    holdout: np.ndarray
    refit_indices: np.ndarray
    clusters: np.ndarray | None
    has_duplicates: bool = False
    groups: Any = None
    _orders: dict[int, np.ndarray] = field(default_factory=dict)
    _validation_indices: dict[tuple[bytes, float], np.ndarray] = field(
        default_factory=dict
    )

    def __len__(self) -> int:
        return len(self.splits)

    def get_clusters(self, indices: np.ndarray) -> np.ndarray | None:
        """Return the cluster codes of the samples at `indices`, if there are any."""
        return None if self.clusters is None else self.clusters[indices]

    @property
    def n_train(self) -> int:
        """The number of samples in the smallest training fold."""
        return min(len(train) for train, _ in self.splits)

    def get_training_subset(self, fold: int | None, n_resources: int) -> Subset:
        """Return `n_resources` training samples of `fold`; for None, the refit set."""
        indices = self.refit_indices if fold is None else self.splits[fold][0]
        train = Subset(self.data, indices, indices)
        if fold is None or n_resources >= self.n_train:
            return train
        if fold not in self._orders:
            order = compute_stratified_order(train, self.seed)
            self._orders[fold] = order.astype(np.min_scalar_type(len(train)))
        return take_subset(train, self._orders[fold], n_resources)

    def get_validation_subset(self, fold: int, train: Subset | None = None) -> Subset:
        """Return the validation samples of `fold`; `train` selects kernel columns."""
        train_indices, indices = self.splits[fold]
        if train is not None:
            train_indices = train.indices
        return Subset(self.data, indices, train_indices)

    def list_cross_fit_splits(self) -> list[Split]:
        """Return the splits that set the final model's threshold and calibration.

        Of time-ordered splits, that is the most recent one. Repeats of a splitter are
        left out once they would validate more samples than there are.
        """
        if are_chronological(self.splits):
            return self.splits[-1:]
        sizes = np.cumsum([len(validation) for _, validation in reversed(self.splits)])
        n_splits = int(np.searchsorted(sizes, len(self.refit_indices))) + 1
        return self.splits[-n_splits:]

    def split_off_validation(
        self, train: Subset, fraction: float
    ) -> tuple[Subset, Subset]:
        """Split `train` into (train, validation), respecting clusters and time."""
        key = sha256(train.indices.tobytes()).digest(), fraction
        if key not in self._validation_indices:
            self._validation_indices[key] = self._draw_validation_indices(
                train, fraction
            )
        held_out = self._validation_indices[key]
        return train.take(np.delete(np.arange(len(train)), held_out)), train.take(
            held_out
        )

    def _draw_validation_indices(self, train: Subset, fraction: float) -> np.ndarray:
        """Return the indices into `train` of a validation set of this `fraction`."""
        n_samples = max(1, round(fraction * len(train)))
        is_chronological = are_chronological(self.splits)
        if is_chronological or self.clusters is not None:
            # As in the folds, time order takes precedence over clusters.
            clusters = None if is_chronological else self.clusters
            rng = np.random.default_rng(self.seed)
            indices = np.unique(train.indices)
            held_out = _draw_holdout(
                indices, n_samples, clusters, is_chronological, rng
            )
        else:
            # The model must not depend on the groups, so that it retrains without them.
            order = compute_stratified_order(train, self.seed, by_group=False)
            held_out = train.indices[order[-n_samples:]]
        return np.flatnonzero(np.isin(train.indices, held_out))

    def get_validation_subsets(self) -> list[Subset]:
        return [self.get_validation_subset(fold) for fold in range(len(self))]


def make_folds(
    data: Dataset,
    cv: Any,
    split_params: dict[str, Any],
    holdout_fraction: float,
    seed: int,
    strata: np.ndarray | None = None,
) -> Folds:
    """Hold out `holdout_fraction` of the samples, and split the others with `cv`.

    With `strata`, the folds are stratified by them, and `cv` gives only their number.
    """
    splitter = check_cv(cv, data.y, classifier=data.target.is_classification)
    splitter = _seed_splitter(splitter, seed)
    groups = split_params.get("groups")
    clusters = encode_clusters(groups)
    if strata is not None:
        splitter = StrataKFold(splitter.get_n_splits(), strata, clusters)
    elif is_fold_count(cv) and clusters is not None and clusters[-1] == len(data) - 1:
        # Singleton clusters only declare independence; the splitter ignores them.
        split_params = {}
    indices = np.arange(len(data))
    if not holdout_fraction:
        splits = _compute_splits(splitter, data.X, data.y, split_params, indices)
        return Folds(data, seed, splits, indices[:0], indices, clusters, groups=groups)

    duplicate_codes = find_duplicates(data.X, data.y) if clusters is None else None
    has_copies = duplicate_codes is not None
    clusters = duplicate_codes if has_copies else clusters
    n_holdout = max(1, round(holdout_fraction * len(data)))
    rng = np.random.default_rng(seed)
    if strata is not None or is_reusable(splitter):
        is_chronological = isinstance(splitter, TimeSeriesSplit)
        holdout = _draw_holdout(indices, n_holdout, clusters, is_chronological, rng)
        span = len(indices) - holdout[0]
        if is_chronological and span > _MAX_HOLDOUT_SPAN_RATIO * len(holdout):
            # The clusters overlap in time, as in panel data. The folds validate on
            # later samples of the same clusters, so the holdout does too.
            holdout = indices[-n_holdout:]
        remaining = np.setdiff1d(indices, holdout)
        if is_chronological:
            remaining = remaining[remaining < holdout[0] - splitter.gap]
        if duplicate_codes is not None:
            is_leaked = np.isin(duplicate_codes[remaining], duplicate_codes[holdout])
            remaining = remaining[~is_leaked]
        subset = Subset(data, remaining, remaining)
        params = subset.index_params(split_params)
        splits = _compute_splits(splitter, subset.X, subset.y, params, remaining)
        return Folds(
            data, seed, splits, holdout, remaining, clusters, has_copies, groups
        )

    splits = _compute_splits(splitter, data.X, data.y, split_params, indices)
    validation = splits[-1][1]
    n_holdout = max(1, min(n_holdout, len(validation) // 2))
    validation = np.unique(validation)
    is_chronological = are_chronological(splits)
    holdout = _draw_holdout(validation, n_holdout, clusters, is_chronological, rng)
    removed = holdout
    if clusters is not None:
        removed = indices[np.isin(clusters, clusters[holdout])]
    splits = [
        (train[~np.isin(train, removed)], test[~np.isin(test, removed)])
        for train, test in splits
    ]
    _check_splits(splits)
    # Custom splits may separate clusters or periods by an unknown rule. Only the last
    # training set is known to be independent of the holdout.
    return Folds(
        data, seed, splits, holdout, splits[-1][0], clusters, has_copies, groups
    )


def encode_clusters(groups: Any) -> np.ndarray | None:
    """Encode a splitter's `groups` as integers, in order of first appearance."""
    if groups is None:
        return None
    return pd.factorize(np.ravel(groups), use_na_sentinel=False)[0]


def is_reusable(cv: Any) -> bool:
    """Return whether `cv` can split arbitrary samples, unlike predefined splits."""
    cv_type = type(cv)
    return getattr(cv, "_is_reusable", False) or (
        cv_type.__module__.startswith("sklearn.model_selection._split")
        and not cv_type.__name__.startswith("_")
        and not isinstance(cv, PredefinedSplit)
    )


def make_reusable_cv(cv: Any, folds: Folds) -> Any:
    """Return a deterministic `cv` that splits any samples like `folds`."""
    if is_fold_count(cv):
        return cv
    if is_reusable(cv):
        return _seed_splitter(cv, folds.seed)
    has_groups = folds.groups is not None
    return make_similar_cv(folds.splits, has_groups)


def make_similar_cv(splits: list[Split], has_groups: bool) -> Any:
    """Return a `cv` that keeps the time order of `splits`, or else the clusters."""
    if are_chronological(splits):
        return TimeSeriesSplit()
    return GroupKFold() if has_groups else None


def are_chronological(splits: list[Split]) -> bool:
    """Return whether the training indices precede the test indices in every split."""
    return all(train.max() < test.min() for train, test in splits)


def _seed_splitter(splitter: Any, seed: int) -> Any:
    """Return a deterministic `splitter`, so that later calls reproduce its folds."""
    random_state = getattr(splitter, "random_state", 0)
    if random_state is None or isinstance(random_state, np.random.RandomState):
        splitter = copy(splitter)
        splitter.random_state = seed if random_state is None else copy(random_state)
    return splitter


def _compute_splits(
    splitter: Any, X: Any, y: Any, params: dict[str, Any], indices: np.ndarray
) -> list[Split]:
    """Split `X` and `y`, the samples at `indices`; return indices into the dataset."""
    if isinstance(splitter, StrataKFold):
        return _check_splits(splitter.split_samples(indices))
    splits = _check_splits(list(splitter.split(X, y, **params)))
    return [
        (indices[np.asarray(train)], indices[np.asarray(test)])
        for train, test in splits
    ]


def _check_splits(splits: list[Split]) -> list[Split]:
    """Return `splits`. Raise if there are none, or if a train or test set is empty."""
    if not splits:
        raise ValueError(
            "No fits were performed: cv gave no splits. A generator can be read only "
            "once; pass list(splits)."
        )
    if not all(len(train) and len(test) for train, test in splits):
        raise ValueError(
            "A split has no training or no validation samples. Use fewer folds, or "
            "with constraints a smaller holdout."
        )
    return splits


def _draw_holdout(
    indices: np.ndarray,
    n_samples: int,
    clusters: np.ndarray | None,
    is_chronological: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return about `n_samples` of `indices`, in whole clusters: the last, or random.

    The draw is not stratified, since exact bounds require it to be independent of y.
    """
    cluster_codes = pd.factorize(indices if clusters is None else clusters[indices])[0]
    n_clusters = cluster_codes.max() + 1
    order = (
        np.arange(n_clusters)[::-1] if is_chronological else rng.permutation(n_clusters)
    )
    cumulative_sizes = np.bincount(cluster_codes)[order].cumsum()
    n_required = np.searchsorted(cumulative_sizes, n_samples) + 1
    n_selected = min(n_required, max(1, n_clusters - 1))
    return indices[np.isin(cluster_codes, order[:n_selected])]
