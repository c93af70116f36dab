"""The adapter for CatBoost."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skfair_search._estimators.boosters.booster_adapter import (
    BoosterAdapter,
    ValidationSplit,
)

_ROUNDS_ALIASES = ("iterations", "n_estimators", "num_boost_round", "num_trees")
_ALIASES = (
    _ROUNDS_ALIASES,
    ("learning_rate", "eta"),
    ("depth", "max_depth"),
    ("l2_leaf_reg", "reg_lambda"),
    ("random_seed", "random_state"),
    ("loss_function", "objective"),
    ("border_count", "max_bin"),
    ("rsm", "colsample_bylevel"),
    ("min_data_in_leaf", "min_child_samples"),
    ("max_leaves", "num_leaves"),
    ("od_wait", "early_stopping_rounds"),
    ("custom_metric", "custom_loss"),
)
_EARLY_STOPPING_PARAMS = (
    "early_stopping_rounds",
    "od_wait",
    "od_type",
    "od_pval",
    "use_best_model",
)
# With these, later rounds rescale earlier trees, or `predict` is not an argmax.
_NON_PREFIX_PARAMS = (
    "langevin",
    "diffusion_temperature",
    "posterior_sampling",
    "model_shrink_rate",
    "monotone_constraints",
    "class_names",
    "classes_count",
    "callback",
    "task_type",
)
_FEATURE_TYPES = ("cat_features", "text_features", "embedding_features")
_PREFIX_LOSSES = (None, "Logloss", "MultiClass", "RMSE", "MAE")
# Below this many rounds, CatBoost has other defaults for these parameters.
_DEFAULTS_SWITCH_ROUNDS = 200
_ROUND_DEPENDENT_PARAMS = {"max_ctr_complexity", "leaf_estimation_iterations"}


class CatBoostAdapter(BoosterAdapter):
    """CatBoost's classifier and regressor, whose `get_params` omits unset values."""

    module = "catboost"
    classes = ("CatBoostClassifier", "CatBoostRegressor")
    validation_pairs = ("eval_set",)
    offset_parameter = "baseline"
    callbacks = ("callbacks",)
    initial_models = ("init_model",)

    def get_rounds_parameter(self, model: Any) -> str:
        params = model.get_params()
        return next((name for name in _ROUNDS_ALIASES if name in params), "iterations")

    def get_requested_rounds(self, model: Any) -> int:
        return model.get_params().get(self.get_rounds_parameter(model), 1000)

    def has_prefixes(self, model: Any) -> bool:
        params = model.get_params()
        return (
            # The default learning rate depends on the number of rounds.
            bool(params.get("learning_rate") or params.get("eta"))
            and not any(map(params.get, _EARLY_STOPPING_PARAMS + _NON_PREFIX_PARAMS))
            and params.get("loss_function", params.get("objective")) in _PREFIX_LOSSES
        )

    def get_fitted_rounds(self, model: Any) -> int:
        return model.tree_count_

    def get_min_prefix_rounds(self, model: Any) -> float:
        if model.get_evals_result().keys() - {"learn"}:
            # Given a validation set, it keeps the trees up to the best round.
            return np.inf
        uses_defaults = not _ROUND_DEPENDENT_PARAMS.issubset(model.get_params())
        if uses_defaults and model.tree_count_ >= _DEFAULTS_SWITCH_ROUNDS:
            return _DEFAULTS_SWITCH_ROUNDS
        return 1

    def predict_staged(
        self, model: Any, X: Any, rounds: Sequence[int]
    ) -> Iterator[np.ndarray]:
        predict = model.predict_proba if is_classifier(model) else model.predict
        return (predict(X, ntree_end=count) for count in rounds)

    def truncate(self, model: Any, n_rounds: int) -> None:
        # Mutation is safe: `copy` of a CatBoost model is a deep copy.
        model.shrink(n_rounds)

    def set_rounds(self, model: Any, n_rounds: int) -> None:
        # set_params raises on a fitted model.
        model._init_params[self.get_rounds_parameter(model)] = n_rounds

    def stops_early(self, model: Any, params: dict[str, Any]) -> bool:
        return any(map((model.get_params() | params).get, _EARLY_STOPPING_PARAMS))

    def make_validation_params(
        self, model: Any, params: dict[str, Any], split: ValidationSplit
    ) -> dict[str, Any]:
        """Return a Pool, to which CatBoost applies the class weights itself."""
        from catboost import Pool

        settings = model.get_params() | params
        feature_types = {name: settings.get(name) for name in _FEATURE_TYPES}
        pool = Pool(
            split.X,
            split.booster_y,
            weight=split.weights,
            baseline=split.offsets,
            **feature_types,
        )
        return {"eval_set": pool}

    def get_aliases(self) -> Collection[Collection[str]]:
        return _ALIASES

    def override_alias(self, model: Any, alias: str, value: Any) -> None:
        # set_params cannot remove a parameter, and an alias conflicts even if None.
        del model._init_params[alias]
