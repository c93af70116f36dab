"""scikit-learn's `clone`, extended to CatBoost models with list or dict parameters."""

from copy import deepcopy
from functools import partial
from typing import Any

import sklearn.base

from skfair_search._estimators.training.fit_steps import is_instance
from skfair_search._estimators.training.training_state import iter_nested_estimators


def clone(estimator: Any, *, safe: bool = True) -> Any:
    """Return an unfitted copy of `estimator` with the same parameters.

    CatBoost's `get_params` returns deep copies, so a mutable value fails the identity
    check in scikit-learn's `clone`. `GridSearchCV` never clones after `set_params`.
    """
    try:
        return sklearn.base.clone(estimator, safe=safe)
    except RuntimeError:
        if not _find_catboost_models(estimator):
            raise
    # The hooks go on a copy, since other threads may be reading `estimator`.
    template = deepcopy(estimator)
    for model in _find_catboost_models(template):
        model_class: type = type(model)
        model.__sklearn_clone__ = partial(model_class, **model.get_params())
    return sklearn.base.clone(template, safe=safe)


def _find_catboost_models(estimator: Any) -> list[Any]:
    parts = iter_nested_estimators(estimator)
    return [part for part in parts if is_instance(part, "catboost", "CatBoost")]
