"""Training a model that ignores some of its input columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from skfair_search._data.column_replacement import fill_columns, take_columns
from skfair_search._data.columns import as_columns, count_columns, factorize_column
from skfair_search._data.dataset import Dataset, Subset
from skfair_search._estimators.encoders.feature_mask import (
    FeatureMask,
    find_column_indices,
)
from skfair_search._estimators.pipelines import apply_transformers
from skfair_search._estimators.training.fit_steps import TrainingData
from skfair_search._estimators.training.mitigation import (
    Mitigation,
    Preprocessor,
    StepsWithParams,
)
from skfair_search._utils.sklearn_compat import _safe_indexing


@dataclass(frozen=True)
class FeatureExclusion(Mitigation):
    """Masks `columns` of `X`, by name or index, before the first step of the model."""

    parameter_names = ("excluded_features",)
    needs_groups = False
    changes_input = True

    columns: list[Any]

    def check_data(self, data: Dataset) -> None:
        if data.pairwise:
            raise ValueError(
                "Features cannot be excluded from a precomputed kernel or distance "
                "matrix, whose columns are samples. Pass the features as X."
            )
        find_column_indices(data.X, self.columns)

    def wrap_model(self, model: Any) -> Any:
        return Pipeline([("mask", FeatureMask(self.columns)), ("model", model)])

    def unwrap_model(self, model: Any) -> Any:
        return model["model"]

    def fit_preprocessing(
        self, preprocess: Preprocessor, steps: StepsWithParams, train: Subset
    ) -> TrainingData:
        """Fit `steps` on shuffled columns, and then make their outputs constant.

        An encoder that was fitted on a constant would drop outputs, and so misalign
        monotone constraints. But the final step would overfit shuffled values.
        """
        data = preprocess([(FeatureMask(self.columns), {}), *steps], train)
        X_masked = apply_transformers(data.steps, train.X)
        indices = _find_constant_columns(X_masked)
        if not indices:
            return data
        row = take_columns(_safe_indexing(X_masked, [0]), indices)
        return replace(data, X=fill_columns(data.X, indices, row))


def _find_constant_columns(X: Any) -> list[int]:
    """Return the indices of the columns that hold one value; none unless `X` is 2D."""
    if not count_columns(X):
        return []
    if sparse.issparse(X):
        is_constant = X.max(axis=0).toarray() == X.min(axis=0).toarray()
    elif isinstance(X, np.ndarray) and X.dtype != object:
        is_constant = X.max(axis=0) == X.min(axis=0)
    else:
        is_constant = [not factorize_column(column).any() for column in as_columns(X)]
    return np.flatnonzero(is_constant).tolist()
