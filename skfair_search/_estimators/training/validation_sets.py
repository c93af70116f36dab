"""Fit parameters that hold validation sets for early stopping, such as `eval_set`.

They are identified by name, as the booster may be nested in other estimators.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from skfair_search._estimators.boosters import ADAPTERS
from skfair_search._utils.messages import format_values

_PAIRS = {name for adapter in ADAPTERS for name in adapter.validation_pairs}
_FEATURES = {name for adapter in ADAPTERS for name in adapter.validation_features}
_LABELS = {name for adapter in ADAPTERS for name in adapter.validation_labels}
_WEIGHTS = {name for adapter in ADAPTERS for name in adapter.validation_weights}
VALIDATION_TABLES = _PAIRS | _FEATURES
VALIDATION_PARAMS = VALIDATION_TABLES | _LABELS | _WEIGHTS


def strip_step_prefix(name: str) -> str:
    """Return the parameter `name` without any ``step__`` prefixes."""
    return name.rpartition("__")[2]


def map_validation_sets(
    params: dict[str, Any],
    transform_X: Callable[[Any], Any] = lambda X: X,
    transform_y: Callable[[Any], Any] = lambda y: y,
) -> dict[str, Any]:
    """Return `params` with the transforms applied to every validation set."""

    def map_pairs(value: Any) -> Any:
        """Transform an (X, y) pair or a sequence of pairs; skip other values."""
        if not isinstance(value, list | tuple):
            return value
        if isinstance(value, tuple) and value and not isinstance(value[0], tuple):
            return transform_X(value[0]), transform_y(value[1])
        return [(transform_X(X), transform_y(y)) for X, y in value]

    def map_value(name: str, value: Any) -> Any:
        """Transform the fit parameter `name` if it holds validation data."""
        if name in _PAIRS:
            return map_pairs(value)
        if value is None or name not in _FEATURES | _LABELS:
            return value
        transform = transform_X if name in _FEATURES else transform_y
        if isinstance(value, tuple):
            return tuple(map(transform, value))
        return transform(value)

    return {
        name: map_value(strip_step_prefix(name), value)
        for name, value in params.items()
    }


def encode_validation_labels(params: dict[str, Any], classes: Any) -> dict[str, Any]:
    """Replace each validation label by its index in `classes`."""

    def encode(y: Any) -> np.ndarray:
        """Return each label's index in `classes`; raise for an unseen label."""
        y = np.ravel(y)
        codes = pd.Index(classes).get_indexer(y)
        if (codes < 0).any():
            unseen = format_values(pd.unique(y[codes < 0]))
            raise ValueError(
                f"The validation set has the labels {unseen}, which the training "
                "samples lack. Use the same labels as in y."
            )
        return codes

    return map_validation_sets(params, transform_y=encode)
