"""Preprocessing fitted once per fold and subset, and shared by the candidates."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

import numpy as np
from scipy import sparse

from skfair_search._data.dataset import Subset
from skfair_search._data.hashing.fingerprints import compute_fingerprint
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.pipelines import apply_transformers
from skfair_search._estimators.training.fit_steps import (
    TrainingData,
    copy_params,
    fit_step,
)
from skfair_search._estimators.training.model_fitting import fit_steps
from skfair_search._metrics.scoring_context import FoldCache

_MAX_ENTRIES_PER_FOLD = 12
# Enough for five folds before and after a tuned step, or for ten folds.
_MAX_LARGE_ENTRIES = 10


@dataclass(frozen=True)
class PreprocessedFold:
    """A fold after some fitted steps; `perturbed` caches their perturbed outputs."""

    train: TrainingData
    X_validation: Any
    perturbed: dict[str, Any] = field(default_factory=dict)

    @property
    def steps(self) -> tuple[Any, ...]:
        return self.train.steps

    @property
    def n_bytes(self) -> int:
        train = self.train
        tables = train.X, train.y, train.sensitive_features, self.X_validation
        return sum(map(_estimate_bytes, tables))

    def copy(self) -> PreprocessedFold:
        """Return a copy, as estimators may write to their input."""
        return replace(
            self, train=self.train.copy(), X_validation=deepcopy(self.X_validation)
        )


def make_cache_keys(steps: Sequence[Any], defaults: Sequence[str]) -> dict[int, tuple]:
    """Return a cache key for each prefix of `steps` worth caching, by its length.

    Those are all the steps, and each prefix that ends before a tuned step: one whose
    fingerprint differs from its entry in `defaults`.
    """
    fingerprints = tuple(map(compute_fingerprint, steps))
    tuned = [n for n, key in enumerate(fingerprints) if key not in defaults[n : n + 1]]
    return {length: fingerprints[:length] for length in [*tuned, len(steps)]}


class PreprocessingCache:
    """A cache of fitted preprocessing, bounded by the size of the data.

    The capacity is at least `min_bytes` (half of it with many folds), and the least
    recently used entry is evicted. Candidates cycle through the folds, so if not all
    fit, each would evict the one needed next. Then only the first folds are cached.
    """

    def __init__(self, n_folds: int, min_bytes: int = 2**28) -> None:
        self._n_folds = n_folds
        self._min_bytes = min_bytes
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._fold_order: dict[int, int] = {}
        self._max_entry_bytes = 1
        self._lock = Lock()

    @property
    def n_bytes(self) -> int:
        return sum(size for _, size in list(self._entries.values()))

    def fit_transform(
        self,
        steps: Sequence[tuple[Any, dict[str, Any]]],
        keys: dict[int, Any],
        fold: int,
        train: Subset,
        validation: Subset,
    ) -> PreprocessedFold:
        """Fit `steps` on `train` and transform both subsets; reuse a cached prefix."""
        # Equal steps differ once they are fitted with different parameters.
        digests = [compute_fingerprint(params) if params else "" for _, params in steps]
        keys = {length: (key, *digests[:length]) for length, key in keys.items()}
        preprocessed = self._get_longest_prefix(keys)
        if preprocessed is None:
            raw = PreprocessedFold(fit_steps([], train), validation.X)
            preprocessed = self._store_fold(keys, fold, raw)
        for step, params in steps[len(preprocessed.steps) :]:
            step = clone(step, safe=False)
            fitted = fit_step(step, preprocessed.train, copy_params(params))
            X_validation = apply_transformers([step], preprocessed.X_validation)
            extended = PreprocessedFold(fitted, X_validation)
            preprocessed = self._store_fold(keys, fold, extended)
        return preprocessed

    def _get_longest_prefix(self, keys: dict[int, Hashable]) -> PreprocessedFold | None:
        """Return a copy of the entry with the most steps among `keys`, or None."""
        with self._lock:
            hits = [key for _, key in sorted(keys.items()) if key in self._entries]
            for key in hits:
                self._entries.move_to_end(key)
            longest = self._entries[hits[-1]][0] if hits else None
        return longest and longest.copy()

    def _store_fold(
        self, keys: dict[int, Hashable], fold: int, preprocessed: PreprocessedFold
    ) -> PreprocessedFold:
        """Cache `preprocessed` if it has a key and fits; return a writable version."""
        if len(preprocessed.steps) not in keys:
            return preprocessed
        size = preprocessed.n_bytes
        with self._lock:
            self._max_entry_bytes = max(self._max_entry_bytes, size)
            bytes_per_fold = self._max_entry_bytes * min(len(keys), 2)
            position = self._fold_order.setdefault(fold, len(self._fold_order))
            if position >= self._capacity // bytes_per_fold:
                return preprocessed
            self._entries[keys[len(preprocessed.steps)]] = (preprocessed, size)
            max_entries = _MAX_ENTRIES_PER_FOLD * self._n_folds
            while self.n_bytes > self._capacity or len(self._entries) > max_entries:
                self._entries.popitem(last=False)
        return preprocessed.copy()

    @property
    def _capacity(self) -> int:
        """The capacity in bytes, which grows with the largest entry."""
        n_entries = min(2 * self._n_folds, _MAX_LARGE_ENTRIES)
        capacity = max(self._min_bytes, self._max_entry_bytes * n_entries)
        # A few folds out of many save little time, so they get less memory.
        return capacity // 2 if self._n_folds > _MAX_LARGE_ENTRIES else capacity


class PerturbedTableCache:
    """A cache of the perturbed tables that objectives build on each fold.

    It holds ten folds, and more while the total size is within `max_bytes`.
    """

    def __init__(self, max_bytes: int = 2**25) -> None:
        self._max_bytes = max_bytes
        self._by_fold: dict[int, dict[str, Any]] = {}
        self._lock = Lock()

    def get_fold_cache(self, fold: int, preprocessed: PreprocessedFold) -> FoldCache:
        """Return the cache of `fold`, or a temporary one if the capacity is used."""
        with self._lock:
            if fold not in self._by_fold and self._is_full():
                return FoldCache()
            return FoldCache(self._by_fold.setdefault(fold, {}), preprocessed.perturbed)

    def _is_full(self) -> bool:
        """Return whether both the fold count and the byte size reach their limits."""
        sizes = (
            _estimate_bytes(getattr(entry, "table", entry))
            for entries in self._by_fold.values()
            for entry in list(entries.values())
        )
        return len(self._by_fold) >= _MAX_LARGE_ENTRIES and sum(sizes) > self._max_bytes


def _estimate_bytes(table: Any) -> int:
    """Estimate the size of a copy of `table`; a string counts as one pointer."""
    if sparse.issparse(table):
        return 12 * table.nnz
    if isinstance(table, list | tuple):
        return len(table) * (8 + _estimate_bytes(table[0])) if table else 0
    return 8 * int(np.prod(getattr(table, "shape", 0)))
