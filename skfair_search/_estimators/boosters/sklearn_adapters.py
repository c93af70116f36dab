"""The adapters for scikit-learn's gradient boosting and forests."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skfair_search._estimators.boosters.booster_adapter import BoosterAdapter


class _BoostingAdapter(BoosterAdapter):
    """Base class for scikit-learn's two gradient boosting implementations."""

    module = "sklearn.ensemble"
    labels_from_margin = True

    def has_prefixes(self, model: Any) -> bool:
        return not model.warm_start

    def predict_staged(
        self, model: Any, X: Any, rounds: Sequence[int]
    ) -> Iterator[np.ndarray]:
        method = "staged_predict_proba" if is_classifier(model) else "staged_predict"
        outputs = getattr(model, method)(X)
        for start, stop in pairwise([0, *rounds]):
            yield next(islice(outputs, stop - start - 1, None))


class GradientBoostingAdapter(_BoostingAdapter):
    """scikit-learn's exact gradient boosting."""

    classes = ("GradientBoostingClassifier", "GradientBoostingRegressor")
    callbacks = ("monitor",)

    def get_fitted_rounds(self, model: Any) -> int:
        return model.n_estimators_

    def truncate(self, model: Any, n_rounds: int) -> None:
        model.n_estimators_ = n_rounds
        for name in ("estimators_", "train_score_", "oob_improvement_", "oob_scores_"):
            if hasattr(model, name):
                # A view would keep the later trees alive.
                setattr(model, name, getattr(model, name)[:n_rounds].copy())
        if hasattr(model, "oob_scores_"):
            model.oob_score_ = model.oob_scores_[-1]


class HistGradientBoostingAdapter(_BoostingAdapter):
    """scikit-learn's gradient boosting on histograms."""

    classes = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
    validation_features = ("X_val",)
    validation_labels = ("y_val",)
    validation_weights = ("sample_weight_val",)

    def get_rounds_parameter(self, model: Any) -> str:
        return "max_iter"

    def get_fitted_rounds(self, model: Any) -> int:
        return model.n_iter_

    def truncate(self, model: Any, n_rounds: int) -> None:
        model._predictors = model._predictors[:n_rounds]
        # The scores begin with that of the model without trees.
        model.train_score_ = model.train_score_[: n_rounds + 1]
        model.validation_score_ = model.validation_score_[: n_rounds + 1]


class ForestAdapter(BoosterAdapter):
    """scikit-learn's random forests and extra trees, whose rounds are their trees."""

    module = "sklearn.ensemble"
    classes = (
        "RandomForestClassifier",
        "RandomForestRegressor",
        "ExtraTreesClassifier",
        "ExtraTreesRegressor",
    )
    is_boosted = False

    def has_prefixes(self, model: Any) -> bool:
        return isinstance(model.random_state, Integral) and not model.warm_start

    def get_fitted_rounds(self, model: Any) -> int:
        return len(model.estimators_)

    def predict_staged(
        self, model: Any, X: Any, rounds: Sequence[int]
    ) -> Iterator[np.ndarray]:
        """Sum the trees in the same order as the forest, so that ties are preserved."""
        X = model._validate_X_predict(X)
        method = "predict_proba" if is_classifier(model) else "predict"
        total: Any = 0.0
        for start, stop in pairwise([0, *rounds]):
            for tree in model.estimators_[start:stop]:
                total += getattr(tree, method)(X, check_input=False)
            yield total / stop

    def truncate(self, model: Any, n_rounds: int) -> None:
        if n_rounds < len(model.estimators_):
            # These describe the full forest, and recomputing them needs the data.
            for name in ("oob_score_", "oob_decision_function_", "oob_prediction_"):
                vars(model).pop(name, None)
        model.estimators_ = model.estimators_[:n_rounds]
