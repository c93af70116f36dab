"""The adapter for XGBoost."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import is_classifier

from skfair_search._estimators.boosters.booster_adapter import (
    BoosterAdapter,
    ValidationSplit,
    stack_binary_probabilities,
    truncate_history,
)

_NON_PREFIX_PARAMS = frozenset({"process_type", "rate_drop", "one_drop"})
_CLASS_OBJECTIVES = ("binary:logistic", "multi:softprob", "multi:softmax")
_LOGISTIC_OBJECTIVES = ("binary:logistic", "binary:logitraw", "reg:logistic")
_ALIASES = (
    ("learning_rate", "eta"),
    ("gamma", "min_split_loss"),
    ("reg_alpha", "alpha"),
    ("reg_lambda", "lambda"),
    ("random_state", "seed"),
    ("n_jobs", "nthread"),
)


class XGBoostAdapter(BoosterAdapter):
    """XGBoost's classifier and regressor. `clone` copies their callbacks."""

    module = "xgboost"
    classes = ("XGBClassifier", "XGBRegressor")
    training_hooks = ("get_xgb_params", "get_num_boosting_rounds")
    validation_pairs = ("eval_set",)
    validation_weights = ("sample_weight_eval_set", "base_margin_eval_set")
    offset_parameter = "base_margin"
    initial_models = ("xgb_model",)

    def has_prefixes(self, model: Any) -> bool:
        kwargs = getattr(model, "kwargs", None) or {}
        if is_classifier(model) and (
            model.objective not in _CLASS_OBJECTIVES
            # With a softmax over two classes, predict returns a matrix.
            or kwargs.get("num_class") == 2
        ):
            return False
        return (
            model.booster in (None, "gbtree")
            and not callable(model.objective)
            and not (model.early_stopping_rounds or model.callbacks)
            and _NON_PREFIX_PARAMS.isdisjoint(kwargs)
        )

    def get_requested_rounds(self, model: Any) -> int:
        return model.get_num_boosting_rounds()

    def get_fitted_rounds(self, model: Any) -> int:
        return model.get_booster().num_boosted_rounds()

    def predict_staged(
        self, model: Any, X: Any, rounds: Sequence[int]
    ) -> Iterator[np.ndarray]:
        """Accumulate all but each stage's last round as `base_margin`, then predict.

        XGBoost thus does the float32 sums and applies the link function, so the output
        is bitwise equal to that of the shorter fit.
        """
        from xgboost import DMatrix

        booster = model.get_booster()
        matrix = DMatrix(
            X,
            missing=model.missing,
            nthread=model.n_jobs,
            feature_types=model.feature_types,
            enable_categorical=True,
        )
        outputs_labels = is_classifier(model) and model.objective == "multi:softmax"
        start = 0
        for count in rounds:
            if count - 1 > start:
                segment = (start, count - 1)
                matrix.set_base_margin(
                    booster.predict(matrix, output_margin=True, iteration_range=segment)
                )
                start = count - 1
            output = booster.predict(
                matrix, output_margin=outputs_labels, iteration_range=(start, count)
            )
            if outputs_labels:
                output = softmax(output, axis=1)
            is_binary = is_classifier(model) and output.ndim == 1
            yield stack_binary_probabilities(output) if is_binary else output

    def truncate(self, model: Any, n_rounds: int) -> None:
        # The public load_model would overwrite parameters, such as base_score.
        model._Booster = model.get_booster()[:n_rounds]
        # Without an eval_set, it is None from XGBoost 3.5 on, and absent before.
        if getattr(model, "evals_result_", None):
            model.evals_result_ = truncate_history(model.evals_result_, n_rounds)

    def stops_early(self, model: Any, params: dict[str, Any]) -> bool:
        from xgboost.callback import EarlyStopping

        if model.early_stopping_rounds:
            return True
        return any(isinstance(item, EarlyStopping) for item in model.callbacks or ())

    def compute_class_weights(self, model: Any, class_counts: pd.Series) -> pd.Series:
        weights = super().compute_class_weights(model, class_counts)
        is_logistic = model.objective in _LOGISTIC_OBJECTIVES
        if len(weights) == 2 and is_logistic and model.scale_pos_weight is not None:
            weights *= [1, model.scale_pos_weight]
        return weights

    def make_validation_params(
        self, model: Any, params: dict[str, Any], split: ValidationSplit
    ) -> dict[str, Any]:
        # By default XGBoost prints a line for every round of every fit.
        return super().make_validation_params(model, params, split) | {"verbose": False}

    def get_aliases(self) -> Collection[Collection[str]]:
        return _ALIASES

    def override_alias(self, model: Any, alias: str, value: Any) -> None:
        if alias in (getattr(model, "kwargs", None) or {}):
            del model.kwargs[alias]
        else:
            # Parameters that are None are not passed to XGBoost.
            super().override_alias(model, alias, None)
