"""The shuffled folds of format 2, which only saved searches and models still use."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import (
    BaseCrossValidator,
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
)

_PICKLED_MODULE = "skfair_search.data.row_order"
_RUNS_PER_FOLD = 5


class DealtRuns(BaseCrossValidator):
    """Splitter that assigns runs of consecutive samples to folds, round-robin."""

    # New pickles keep the old path too, so that this module can move.
    __module__ = _PICKLED_MODULE
    _is_reusable = True

    def __init__(self, n_splits: int, stratified: bool) -> None:
        self.n_splits = n_splits
        self.stratified = stratified

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def _iter_test_masks(self, X: Any, y: Any, groups: Any = None) -> Iterator[Any]:
        """Return the fold masks; `stratified` reassigns a class that a fold lacks."""
        fold_indices = self._assign_folds(len(y))
        if self.stratified:
            class_codes = pd.factorize(np.ravel(y))[0]
            for code in np.unique(class_codes):
                in_class = class_codes == code
                if len(set(fold_indices[in_class])) < self.n_splits:
                    fold_indices[in_class] = self._assign_folds(in_class.sum())
        return (fold_indices == fold for fold in range(self.n_splits))

    def _assign_folds(self, n_samples: int) -> np.ndarray:
        """Return the index of the test fold of each sample."""
        n_runs = min(n_samples, _RUNS_PER_FOLD * self.n_splits)
        run_indices = np.arange(n_samples) * n_runs // n_samples
        return run_indices % self.n_splits


def list_shuffled_splitters(
    n_splits: int, is_classification: bool, has_clusters: bool
) -> list[Any]:
    """Return the splitters that format 2 chose from; it did not save its choice."""
    if has_clusters:
        splitter_class = StratifiedGroupKFold if is_classification else GroupKFold
        return [splitter_class(n_splits, shuffle=True, random_state=0)]
    splitter_class = StratifiedKFold if is_classification else KFold
    return [
        splitter_class(n_splits, shuffle=True, random_state=0),
        DealtRuns(n_splits, is_classification),
    ]


# pickle looks in sys.modules first, so neither the file nor its package has to exist.
sys.modules[_PICKLED_MODULE] = sys.modules[__name__]
