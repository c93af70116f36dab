"""Setting the `column_types` of nested TableEncoders from the full dataset."""

from copy import copy
from typing import Any

from sklearn.compose import ColumnTransformer

from skfair_search._data.dataset import Dataset
from skfair_search._estimators.encoders.table_encoder import TableEncoder
from skfair_search._estimators.pipelines import (
    copy_with,
    is_passthrough,
    is_pipeline,
    is_sampler,
)
from skfair_search._estimators.wrappers.estimator_wrapper import EstimatorWrapper
from skfair_search._utils.sklearn_compat import _safe_indexing


def apply_column_types(estimator: Any, data: Dataset, selectors: tuple = ()) -> Any:
    """Return `estimator` with `column_types` set on its encoders of raw columns.

    The argument is not modified. A fold can lack the one value that determines a type,
    so types are inferred from all of `data.X`, without labels. `selectors` are the
    column selectors of the enclosing ColumnTransformers.
    """
    if isinstance(estimator, TableEncoder):
        column_types = _get_column_types(estimator, data, selectors)
        if column_types:
            return copy_with(estimator, column_types=column_types)
    elif isinstance(estimator, EstimatorWrapper):
        inner = apply_column_types(estimator.estimator, data, selectors)
        return copy_with(estimator, estimator=inner)
    elif is_pipeline(estimator):
        steps = list(estimator.steps)
        for index, (name, step) in enumerate(steps):
            if not (is_passthrough(step) or is_sampler(step)):
                steps[index] = (name, apply_column_types(step, data, selectors))
                # Later steps get this step's output, not the columns of `data.X`.
                return copy_with(estimator, steps=steps)
    elif isinstance(estimator, ColumnTransformer):
        transformers = [
            (name, apply_column_types(step, data, (*selectors, columns)), columns)
            for name, step, columns in estimator.transformers
        ]
        return copy_with(estimator, transformers=transformers)
    return estimator


def _get_column_types(encoder: TableEncoder, data: Dataset, selectors: tuple) -> dict:
    """Return the types of the columns that `selectors` pass to `encoder`, cached."""
    X, selections = data.X, []
    for selector in selectors:
        columns = selector(X) if callable(selector) else selector
        X = _safe_indexing(X, columns, axis=1)
        selections.append(columns if isinstance(columns, slice) else list(columns))
    if 0 in getattr(X, "shape", ()):
        # ColumnTransformer skips a transformer whose selection is empty.
        return {}
    key = repr(("column_types", selections, encoder.column_types, encoder.max_levels))
    if key not in data.cache:
        data.cache[key] = copy(encoder)._resolve_column_types(X)
    return dict(data.cache[key])
