"""Stratification by sensitive group, for tables that are ordered by group."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv

from skfair_search._data.dataset import Dataset
from skfair_search._data.splits.duplicates import combine_codes

_SIGNIFICANCE_LEVEL = 1e-3
# Clustered samples make small, harmless imbalances statistically significant.
_MIN_FRACTION_OF_EXPECTED_COUNT = 0.5


def get_group_codes(data: Dataset) -> list[np.ndarray]:
    """Return each sample's group code, for each compared attribute."""
    return [attribute.codes for attribute in data.sensitive.attributes]


def is_fold_count(cv: Any) -> bool:
    """Return whether `cv` is None or a number of folds, instead of a splitter."""
    return cv is None or isinstance(cv, Integral)


def has_uneven_groups(
    data: Dataset, cv: Any, group_codes: Sequence[np.ndarray]
) -> bool:
    """Return whether one of scikit-learn's default folds underrepresents a group.

    The group's count must be below half of its expected value, and significantly
    low. If `cv` is a splitter, the result is False.
    """
    attributes = [codes for codes in group_codes if np.any(codes != codes[0])]
    if not (attributes and is_fold_count(cv)):
        return False
    splitter = check_cv(cv, data.y, classifier=data.target.is_classification)
    with warnings.catch_warnings():
        # make_folds gives the same warning about rare classes.
        warnings.simplefilter("ignore", UserWarning)
        splits = list(splitter.split(np.empty(len(data)), data.y))
    validations = [validation for _, validation in splits]
    return any(_is_underrepresented(codes, validations) for codes in attributes)


def _is_underrepresented(codes: np.ndarray, validations: list[np.ndarray]) -> bool:
    """Return whether any group's count is significantly low in a validation fold."""
    codes, groups = pd.factorize(codes)
    counts = np.array(
        [np.bincount(codes[indices], minlength=len(groups)) for indices in validations]
    )
    expected = stats.contingency.expected_freq(counts)
    fold_indices, group_indices = np.nonzero(
        counts < _MIN_FRACTION_OF_EXPECTED_COUNT * expected
    )
    p_values = stats.binom.cdf(
        counts[fold_indices, group_indices],
        n=counts.sum(axis=0)[group_indices],
        p=counts.sum(axis=1)[fold_indices] / len(codes),
    )
    return bool(np.any(p_values < _SIGNIFICANCE_LEVEL / counts.size))


def make_strata(data: Dataset, group_codes: Sequence[np.ndarray]) -> np.ndarray:
    """Return a code for each sample's combination of groups and class."""
    columns = list(group_codes)
    if data.target.is_classification and data.target.values is not None:
        columns.append(data.target.values)
    return combine_codes([pd.factorize(column)[0] for column in columns])


@dataclass(frozen=True)
class StrataKFold:
    """Unshuffled folds that are stratified by `strata` and keep `clusters` whole.

    A shuffle would put the consecutive samples of one person in different folds.
    """

    n_splits: int
    strata: np.ndarray
    clusters: np.ndarray | None

    def split_samples(self, indices: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the training and validation indices of each fold of `indices`."""
        strata = self.strata[indices]
        clusters = indices if self.clusters is None else self.clusters[indices]
        if len(np.unique(clusters)) == len(indices):
            splits = StratifiedKFold(self.n_splits).split(indices, strata)
        else:
            splitter = StratifiedGroupKFold(self.n_splits)
            splits = splitter.split(indices, strata, clusters)
        with warnings.catch_warnings():
            # A stratum smaller than n_splits does not imply a rare class.
            warnings.filterwarnings("ignore", "The least populated class")
            return [(indices[train], indices[test]) for train, test in splits]
