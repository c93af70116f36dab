"""Sensitive groups that are known only as probabilities, such as imputed race."""

import numpy as np
import pandas as pd

from skfair_search._data.sensitive.sensitive_features import (
    LINEAR,
    UNKNOWN,
    WEIGHTED,
    Groups,
)

# Probabilities are often stored with two decimals.
_SUM_TOLERANCE = 0.03
_MIN_EIGENVALUE = 1e-8


def make_estimated_groups(table: pd.DataFrame) -> list[Groups]:
    """Return a `Groups` per estimator, from one probability column per group."""
    group_probabilities = _check_probabilities(table)
    is_missing = ~group_probabilities.any(axis=1)
    probabilities = np.column_stack([group_probabilities, is_missing])
    draws = np.random.default_rng(0).random((len(table), 1))
    codes = np.argmax(group_probabilities.cumsum(axis=1) > draws, axis=1)
    codes[is_missing] = UNKNOWN
    return [
        Groups(
            codes,
            tuple(table.columns),
            probabilities=probabilities,
            estimator=estimator,
        )
        for estimator in (WEIGHTED, LINEAR)
    ]


def _check_probabilities(table: pd.DataFrame) -> np.ndarray:
    """Validate the probabilities; return rows that sum to 1, or to 0 if missing."""
    if table.shape[1] < 2:
        raise ValueError(
            "probabilities needs a column for each of two or more groups. For one "
            "group against the rest, add a column of 1 minus its probability."
        )
    is_missing = table.isna().to_numpy()
    try:
        values = table.astype(object).mask(is_missing, 0).to_numpy(dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Its probabilities must be numbers: {error}") from None
    is_known = ~is_missing.all(axis=1)
    if n_partial := is_missing[is_known].any(axis=1).sum():
        raise ValueError(
            f"{n_partial} rows have only some of their probabilities. Fill in 0 if "
            "that is meant, or leave the whole row missing."
        )
    if not is_known.any() or np.any(values < 0):
        raise ValueError("Its probabilities are all missing, or some are negative.")
    sums = values[is_known].sum(axis=1)
    expected_sum = 100 if np.median(sums) > 10 else 1
    invalid_sums = sums[np.abs(sums / expected_sum - 1) > _SUM_TOLERANCE]
    if len(invalid_sums):
        raise ValueError(
            f"The probabilities of {len(invalid_sums)} rows do not sum to "
            f"{expected_sum}: one has {invalid_sums[0]:.3g}. List a column for every "
            "group, or one for all the others, and mark an unknown row as missing."
        )
    values[is_known] /= sums[:, None]
    columns = values[:, values.any(axis=0)]
    columns = columns / np.linalg.norm(columns, axis=0)
    eigenvalues = np.linalg.eigvalsh(columns.T @ columns)
    if len(eigenvalues) < 2 or eigenvalues[0] < _MIN_EIGENVALUE:
        raise ValueError(
            "Its probabilities cannot tell the groups apart: a column is constant, or "
            "linearly dependent on the others. Merge such groups."
        )
    return values
