"""Adapters that hold the library-specific code for each type of tree ensemble.

To add a library, subclass `BoosterAdapter` in a new file and list it in `ADAPTERS`.
"""

from typing import Any

from skfair_search._estimators.boosters.booster_adapter import BoosterAdapter
from skfair_search._estimators.boosters.catboost_adapter import CatBoostAdapter
from skfair_search._estimators.boosters.lightgbm_adapter import LightGBMAdapter
from skfair_search._estimators.boosters.sklearn_adapters import (
    ForestAdapter,
    GradientBoostingAdapter,
    HistGradientBoostingAdapter,
)
from skfair_search._estimators.boosters.xgboost_adapter import XGBoostAdapter

__all__ = ["ADAPTERS", "BoosterAdapter", "get_adapter"]

ADAPTERS: tuple[BoosterAdapter, ...] = (
    LightGBMAdapter(),
    XGBoostAdapter(),
    CatBoostAdapter(),
    GradientBoostingAdapter(),
    HistGradientBoostingAdapter(),
    ForestAdapter(),
)


def get_adapter(model: Any) -> BoosterAdapter | None:
    """Return the adapter for the class of `model`, or None if there is none."""
    matches = (adapter for adapter in ADAPTERS if adapter.get_base_class(model))
    return next(matches, None)
