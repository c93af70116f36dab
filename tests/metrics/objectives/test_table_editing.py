import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from skfair_search._metrics.objectives.perturbations import perturb_features
from skfair_search._metrics.objectives.subsampling import draw_subsample, get_population
from skfair_search._metrics.objectives.table_editing import (
    encode_columns,
    set_values,
    swap_values,
)
from tests.metrics.objectives.fitted_context import FormulaRegressor, StubContext


def make_mixed_frame():
    return pd.DataFrame(
        {
            "single": np.array([0.5, np.nan, 2.5], dtype="float32"),
            "nullable": pd.array([1, 5, None], dtype="Int64"),
            "small": np.array([1, 2, 9], dtype="uint8"),
            "arrow": pd.array([None, 1.5, 3.0], dtype="double[pyarrow]"),
            "text": ["a", None, "b"],
            "category": pd.Categorical(["3", "1", "1"], categories=["3", "2", "1"]),
            "boolean": [True, False, True],
        },
        index=[7, 7, 3],
    )


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pl.from_pandas])
def test_edits_change_only_the_selected_entries(convert):
    frame, sample_indices = make_mixed_frame(), np.array([0, 1, 1, 2])
    X = convert(frame)
    assert [c.is_numeric for c in encode_columns(X)] == [True] * 4 + [False] * 3
    swapped = frame.iloc[sample_indices].reset_index(drop=True)
    edited = swapped.copy()
    columns, donors = np.array([1, 4, 5, 6]), np.array([2, 0, 0, 1])
    for row, (column, donor) in enumerate(zip(columns, donors, strict=True)):
        swapped.iloc[row, column] = frame.iloc[donor, column]
        edited.iloc[row, row] = 4
    indices = np.arange(4)
    for actual, expected in [
        (swap_values(X, sample_indices, columns, donors), swapped),
        (set_values(X, sample_indices, indices, indices, np.full(4, 4.0)), edited),
        (X, frame),
    ]:
        if isinstance(X, pd.DataFrame):
            pd.testing.assert_frame_equal(actual, expected)
        else:
            assert_frame_equal(actual, convert(expected))


def test_noise_skips_missing_values_and_keeps_integers_valid():
    X = pd.concat([make_mixed_frame()] * 50)
    context = StubContext(FormulaRegressor(None), X)
    perturbations = perturb_features(
        context, get_population(context), 0.3, gaussian=True
    )
    noisy = set_values(
        X,
        np.arange(150),
        perturbations.rows,
        perturbations.columns,
        perturbations.values[:, 0],
    )
    assert np.array_equal(noisy.isna(), X.isna())
    assert set(noisy["small"]) == {1, 2, 9}
    assert not np.array_equal(noisy["small"], X["small"])


def test_subsample_has_every_class_and_no_zero_weight():
    y = np.array([0] * 500 + [1] + [2] * 499)
    weights = (np.arange(1000) % 2 == 0).astype(float)
    context = StubContext(FormulaRegressor(None), y[:, None], y, sample_weight=weights)
    context.is_classifier = True
    sample_indices = draw_subsample(context, 20).indices
    assert list(np.bincount(y[sample_indices])) == [10, 1, 10]
    assert weights[sample_indices].all()
