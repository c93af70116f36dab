"""Detection of duplicated samples, such as those that oversampling creates."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from skfair_search._data.columns import as_columns, factorize_column

# A smaller fraction of duplicates has a negligible effect on confidence bounds.
_MIN_DUPLICATE_FRACTION = 0.01
# Label conflicts are evidently absent only if this many are expected by chance.
_MIN_EXPECTED_CONFLICTS = 10
_N_BLOCKS = 4


def find_duplicates(X: Any, y: Any) -> np.ndarray | None:
    """Return a code per sample, equal for duplicates, or None if none are evident.

    Low-cardinality features also repeat by chance, but such samples have near
    duplicates or conflicting labels. So the evidence is repeated samples that are
    isolated (no other sample shares three quarters of the columns) and have one label.
    """
    blocks = _encode_column_blocks(X)
    feature_codes = combine_codes(blocks)
    n_samples = len(feature_codes)
    first_indices = np.unique(feature_codes, return_index=True)[1]
    if len(first_indices) > (1 - _MIN_DUPLICATE_FRACTION) * n_samples:
        return None

    def count_matches(codes: np.ndarray) -> np.ndarray:
        """Count the samples that share a code with each distinct row of `X`."""
        return np.bincount(codes)[codes[first_indices]]

    counts = count_matches(feature_codes)
    is_isolated = counts > 1
    for block_subset in combinations(blocks, max(1, len(blocks) - 1)):
        is_isolated &= count_matches(combine_codes(block_subset)) == counts
    if np.sum(counts[is_isolated] - 1) < _MIN_DUPLICATE_FRACTION * n_samples:
        return None
    if y is None:
        return feature_codes if is_isolated.sum() >= _MIN_EXPECTED_CONFLICTS else None

    label_codes = combine_codes(_encode_column_blocks(y))
    codes = combine_codes([feature_codes, label_codes])
    n_conflicts = np.sum(count_matches(codes) < counts, where=is_isolated)
    label_frequencies = count_matches(label_codes) / n_samples
    n_expected = np.sum(1 - label_frequencies ** (counts - 1), where=is_isolated)
    return codes if n_expected >= _MIN_EXPECTED_CONFLICTS * (1 + n_conflicts) else None


def _encode_column_blocks(table: Any) -> list[np.ndarray]:
    """Split the columns into up to `_N_BLOCKS` blocks; return each one's row codes."""
    if sparse.issparse(table):
        # A random projection of each block identifies its distinct rows.
        matrix = sparse.csr_array(table).sorted_indices()
        projection = np.random.default_rng(0).random(matrix.shape[1])
        blocks = np.arange(len(projection)) % _N_BLOCKS
        columns = [matrix @ (projection * (blocks == i)) for i in np.unique(blocks)]
    else:
        columns = as_columns(table)
    codes = list(map(factorize_column, columns))
    n_blocks = min(_N_BLOCKS, len(codes))
    return [combine_codes(codes[i::_N_BLOCKS]) for i in range(n_blocks)]


def combine_codes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return one integer code per distinct combination of the codes in `columns`."""
    joint = columns[0]
    for column in columns[1:]:
        joint = pd.factorize(joint * len(joint) + column)[0]
    return joint
