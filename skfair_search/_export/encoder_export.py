"""Conversion of a fitted TableEncoder to a ColumnTransformer.

scikit-learn's encoders match categories exactly, and would treat " Male" or "?" as
unseen. So each column gets a Pipeline of FunctionTransformers, which call only pandas,
narwhals, numpy and the standard library. A value that they cannot parse as the
TableEncoder does raises an error.
"""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import narwhals
import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skfair_search._data.text.text_parsing import (
    BLANK_PLACEHOLDERS,
    DURATION,
    NUMBER,
    TIME,
    build_parser,
)
from skfair_search._estimators.encoders.categories import (
    AMBIGUOUS,
    DIGEST,
    LOOSE_SPELLING,
)
from skfair_search._estimators.encoders.table_encoder import TableEncoder

# A value is looked up in several ways, and the match of highest priority is used.
_UNSEEN, _MISSING, _AMBIGUOUS_MATCH, _FIRST_LEVEL = range(4)


def _make_map_steps(*functions: Callable) -> list[Callable]:
    """Return steps that apply the functions to each value of a Series, in turn."""
    return [methodcaller("map", function) for function in functions]


# Convert elementwise, since Arrow's conversion maps a null to a valid category.
_AS_OBJECTS = [
    partial(narwhals.from_native, allow_series=True, pass_through=True),
    list,
    partial(pd.Series, dtype=object),
]
# With a categorical dtype, each distinct value is processed only once.
_AS_TEXT = [
    *_AS_OBJECTS,
    methodcaller("astype", "category"),
    methodcaller("map", str, "ignore"),
    methodcaller("astype", "string"),
    methodcaller("fillna", ""),
    methodcaller("astype", "category"),
    *_make_map_steps(methodcaller("strip")),
]
_AS_COLUMN = [partial(np.asarray, dtype=float), methodcaller("reshape", -1, 1)]


def export_encoder(encoder: TableEncoder) -> Any:
    """Return fitted scikit-learn transformers with the encoder's output and names."""
    feature_names = getattr(encoder, "feature_names_in_", None)
    empty_frame = pd.DataFrame([[None] * encoder.n_features_in_], columns=feature_names)
    example = encoder.transform(empty_frame)
    library = type(example).__module__.partition(".")[0]
    container = "default" if library == "numpy" else library

    names = encoder.get_feature_names_out().tolist()
    transformers = []
    for index, output_indices in encoder.kept_.items():
        n_levels = sum(
            encoder._is_level(index, output) for output in output_indices.tolist()
        )
        if n_levels:
            table = encoder.tables_[index][:, output_indices[:n_levels]]
            pipeline = _make_named_pipeline(
                _make_category_steps(encoder, index, table), names[:n_levels]
            )
            transformers.append((f"levels_{index}", pipeline, index))
        if n_levels < len(output_indices):
            steps = _make_quantity_steps(encoder, index)
            pipeline = _make_named_pipeline(steps, [names[n_levels]])
            transformers.append((f"number_{index}", pipeline, index))
        names = names[len(output_indices) :]
    columns = ColumnTransformer(transformers, verbose_feature_names_out=False)
    columns.set_output(transform=container)
    for _, pipeline, _ in transformers:
        pipeline.set_output(transform="default")
    columns.fit(empty_frame)
    if not encoder.standardize:
        return columns
    scaler = StandardScaler().set_output(transform=container).fit(example)
    scaler.mean_, scaler.scale_ = encoder.center_.copy(), encoder.scale_.copy()
    scaler.var_ = scaler.scale_**2
    imputer = SimpleImputer(strategy="constant", fill_value=0, keep_empty_features=True)
    imputer.set_output(transform=container).fit(example)
    return Pipeline([("columns", columns), ("scale", scaler), ("impute", imputer)])


def _make_function_pipeline(steps: list) -> Pipeline:
    """Return a Pipeline of the steps, with each function in a FunctionTransformer."""
    return make_pipeline(
        *(
            FunctionTransformer(step, feature_names_out="one-to-one")
            if callable(step)
            else step
            for step in steps
        )
    )


def _make_named_pipeline(steps: list, names: list[str]) -> Pipeline:
    """Return a Pipeline of the steps whose output columns have these names."""
    pipeline = _make_function_pipeline(steps)
    # feature_names_out must be a callable, and must not reference this package. This
    # one returns `names`: min keeps its first argument when all keys are equal.
    pipeline[-1].feature_names_out = partial(min, names, key=callable)
    return pipeline


def _make_category_steps(encoder: TableEncoder, index: int, table: np.ndarray) -> list:
    """Return the steps from a category to its row of `table`, as `find_codes` does."""
    levels, aliases = encoder.levels_[index], encoder._aliases.get(index)
    if aliases is None:
        # Version 0.1.0 matched levels exactly.
        conversion = _AS_OBJECTS
        lookups: list[list[Callable]] = [
            [methodcaller("isna")],
            [_make_lookup_step(levels)],
        ]
    else:
        conversion = _AS_TEXT
        lookups = [
            [*BLANK_PLACEHOLDERS, methodcaller("map", {"": _MISSING})],
            [*_make_map_steps(*LOOSE_SPELLING, *DIGEST), _make_lookup_step(aliases)],
        ]
        if AMBIGUOUS in aliases.values():
            hashing = [] if index in encoder._one_hot else _make_map_steps(*DIGEST)
            lookups.append([*hashing, _make_lookup_step(levels)])
    unseen, missing = table[-2:]
    return [
        *conversion,
        make_union(
            *(_make_function_pipeline([*lookup, *_AS_COLUMN]) for lookup in lookups)
        ),
        partial(np.nan_to_num, nan=_UNSEEN),
        methodcaller("max", 1),
        methodcaller("astype", int),
        partial(np.take, np.vstack([unseen, missing, unseen, table[:-2]]), axis=0),
    ]


def _make_lookup_step(codes: dict) -> Callable:
    """Return a step that maps each key of `codes` to its match priority."""
    priorities = {
        key: _AMBIGUOUS_MATCH if code == AMBIGUOUS else _FIRST_LEVEL + code
        for key, code in codes.items()
    }
    return methodcaller("map", priorities)


def _make_quantity_steps(encoder: TableEncoder, index: int) -> list:
    """Return the steps from a number, time or duration to a float."""
    kind, notation = encoder.quantities_[index]
    is_text = index in encoder._from_text
    if is_text or kind in (TIME, DURATION):
        parser = build_parser(kind or NUMBER, notation, "raise", check_format=is_text)
        steps = [*_AS_TEXT, *encoder._build_word_filter(index), *parser]
    else:
        steps = [pd.Series, methodcaller("astype", float)]
    replace_infinity = partial(np.nan_to_num, nan=np.nan, posinf=np.nan, neginf=np.nan)
    return [*steps, *_AS_COLUMN, replace_infinity]
