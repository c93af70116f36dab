"""Conversion of a fitted FeatureMask to functions of the table's own library."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import narwhals
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skfair_search._data.columns import as_columns
from skfair_search._estimators.encoders.feature_mask import FeatureMask


def export_mask(mask: FeatureMask) -> Pipeline:
    """Return a Pipeline that masks tables of the type that `mask` was fitted on."""
    pipeline = make_pipeline(*map(FunctionTransformer, _make_functions(mask)))
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(mask, name):
            setattr(pipeline[0], name, getattr(mask, name))
    # Otherwise a global `transform_output` would convert the table.
    return pipeline.set_output(transform="default")


def _make_functions(mask: FeatureMask) -> list[Callable]:
    """Return the functions that put the fill values into a table, in turn."""
    row = mask.fill_values_
    is_masked = np.isin(np.arange(mask.n_features_in_), mask.indices_)
    if sparse.issparse(row):
        selection = sparse.diags_array(~is_masked, dtype=row.dtype).tocsr()
        # A stored zero would propagate NaN.
        selection.eliminate_zeros()
        return [selection.__rmatmul__, sparse.csr_array, methodcaller("sorted_indices")]
    if isinstance(row, np.ndarray):
        full_row = np.zeros(len(is_masked), dtype=row.dtype)
        full_row[is_masked] = row[0]
        return [partial(np.where, is_masked, full_row)]
    if isinstance(row, pd.DataFrame):
        # `assign` takes only strings as column names.
        labels = {str(label): label for label in row.columns}
        columns = dict(zip(labels, as_columns(row), strict=True))
        return [
            methodcaller("rename", columns={v: k for k, v in labels.items()}),
            methodcaller("assign", **{k: v.iloc[0] for k, v in columns.items()}),
            methodcaller("astype", {k: v.dtype for k, v in columns.items()}),
            methodcaller("rename", columns=labels),
        ]
    frame: Any = narwhals.from_native(row, eager_only=True)
    literals = {
        name: narwhals.lit(frame[name].to_list()[0]).cast(dtype)
        for name, dtype in frame.schema.items()
    }
    fill = methodcaller("with_columns", **literals)
    return [narwhals.from_native, fill, narwhals.to_native]
