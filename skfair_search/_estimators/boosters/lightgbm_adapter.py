"""The adapter for LightGBM."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import is_classifier

from skfair_search._estimators.boosters.booster_adapter import (
    BoosterAdapter,
    stack_binary_probabilities,
    truncate_history,
)
from skfair_search._utils.signatures import get_signature
from skfair_search._utils.sklearn_compat import _num_samples

# Keyword arguments that override a constructor parameter, or enable early stopping.
_NON_PREFIX_PARAMS = (
    "num_iterations",
    "boosting",
    "objective",
    "early_stopping_round",
    "pred_early_stop",
)
_SAMPLING_FRACTIONS = (
    "bagging_fraction",
    "pos_bagging_fraction",
    "neg_bagging_fraction",
    "feature_fraction",
    "feature_fraction_bynode",
)
_CLASS_OBJECTIVES = (None, "binary", "multiclass", "softmax", "multiclassova")
_LEAF_VALUES = re.compile(r"\nleaf_value=(.*)")
# Leaf indices are predicted in batches of trees, to limit memory.
_MAX_BATCH_LEAVES = 2**22
_MIN_BATCH_TREES = 16


class LightGBMAdapter(BoosterAdapter):
    """LightGBM's classifier and regressor."""

    module = "lightgbm"
    classes = ("LGBMClassifier", "LGBMRegressor")
    validation_pairs = ("eval_set",)
    validation_features = ("eval_X",)
    validation_labels = ("eval_y",)
    validation_weights = ("eval_sample_weight", "eval_init_score")
    offset_parameter = "init_score"
    callbacks = ("callbacks",)
    initial_models = ("init_model",)

    def has_prefixes(self, model: Any) -> bool:
        if is_classifier(model) and model.objective not in _CLASS_OBJECTIVES:
            return False
        return (
            model.boosting_type in ("gbdt", "gbrt", "goss", "rf")
            and not callable(model.objective)
            and _expand_aliases(*_NON_PREFIX_PARAMS).isdisjoint(_get_kwarg_names(model))
        )

    def get_fitted_rounds(self, model: Any) -> int:
        return model.n_iter_

    def get_min_prefix_rounds(self, model: Any) -> float:
        # A round without a split adds no tree, but a later random round may split.
        params = vars(model)
        fractions = map(params.get, _expand_aliases(*_SAMPLING_FRACTIONS))
        random_options = _expand_aliases("extra_trees", "use_quantized_grad")
        is_stochastic = (
            any((fraction or 1) < 1 for fraction in fractions)
            or "goss" in (model.boosting_type, params.get("data_sample_strategy"))
            or any(map(params.get, random_options))
        )
        return np.inf if is_stochastic and model.n_iter_ < model.n_estimators else 1

    def predict_staged(
        self, model: Any, X: Any, rounds: Sequence[int]
    ) -> Iterator[np.ndarray]:
        """Sum the leaf values in LightGBM's order if possible, else call `predict`.

        Summing raw scores of ranges of rounds would differ in the last bit, which
        breaks ties between samples and so changes metrics such as ROC AUC.
        """
        dump = model.booster_.model_to_string(num_iteration=rounds[-1])
        objective = "binary sigmoid:1" if is_classifier(model) else "regression"
        # A forest's `average_output` would appear between these two lines.
        is_additive = f"\nobjective={objective}\nfeature_names=" in dump
        if is_additive and "\nis_linear=1" not in dump:
            raw_scores = _iter_raw_scores(model, X, _LEAF_VALUES.findall(dump), rounds)
            if is_classifier(model):
                return map(stack_binary_probabilities, map(expit, raw_scores))
            return raw_scores
        predict = model.predict_proba if is_classifier(model) else model.predict
        return (predict(X, num_iteration=count) for count in rounds)

    def truncate(self, model: Any, n_rounds: int) -> None:
        from lightgbm import Booster

        # The fitted attributes are read-only properties.
        booster = model.booster_
        dump = booster.model_to_string(num_iteration=n_rounds)
        model._Booster = Booster(model_str=dump)
        model._Booster.params = {**booster.params, "num_iterations": n_rounds}
        model._evals_result = truncate_history(model.evals_result_, n_rounds)
        model._best_iteration = min(model.best_iteration_, n_rounds)
        model._best_score = {
            name: {metric: values[-1] for metric, values in curves.items()}
            for name, curves in model.evals_result_.items()
        }

    def stops_early(self, model: Any, params: dict[str, Any]) -> bool:
        callbacks = params.get("callbacks") or ()
        if any(hasattr(callback, "stopping_rounds") for callback in callbacks):
            return True
        names = _expand_aliases("early_stopping_round")
        return any((vars(model).get(name) or 0) > 0 for name in names)

    def compute_class_weights(self, model: Any, class_counts: pd.Series) -> pd.Series:
        weights = super().compute_class_weights(model, class_counts)
        if model.class_weight == "balanced":
            weights *= class_counts.mean() / class_counts
        elif model.class_weight is not None:
            weights *= [model.class_weight.get(label, 1) for label in weights.index]
        # "multiclass" ignores the other two parameters, and "multiclassova" applies
        # them to each class's loss, which no sample weight can express.
        objective = _get_setting(model, "objective") or "binary"
        if len(weights) != 2 or objective != "binary":
            return weights
        if str(_get_setting(model, "is_unbalance")).lower() in ("true", "+"):
            weights *= class_counts.max() / class_counts
        return weights * [1, float(_get_setting(model, "scale_pos_weight") or 1)]

    def get_aliases(self) -> Collection[Collection[str]]:
        return _load_aliases().values()

    def override_alias(self, model: Any, alias: str, value: Any) -> None:
        if alias in _get_kwarg_names(model):
            # set_params cannot remove a keyword argument.
            model._other_params.pop(alias, None)
            delattr(model, alias)
        else:
            # Named constructor parameters are always passed to LightGBM.
            super().override_alias(model, alias, value)


def _iter_raw_scores(
    model: Any, X: Any, leaf_values: list[str], rounds: Sequence[int]
) -> Iterator[np.ndarray]:
    """Yield the raw scores of `X` after each of the ascending `rounds`.

    `leaf_values` holds one string of space-separated values per tree.
    """
    n_samples = _num_samples(X)
    raw_scores = np.zeros(n_samples)
    batch_size = max(_MAX_BATCH_LEAVES // n_samples, _MIN_BATCH_TREES)
    for start in range(0, len(leaf_values), batch_size):
        batch = leaf_values[start : start + batch_size]
        leaf_indices = model.predict(
            X, pred_leaf=True, start_iteration=start, num_iteration=len(batch)
        ).reshape(n_samples, -1)
        for offset, tree_values in enumerate(batch):
            values = np.array(tree_values.split(), dtype=float)
            raw_scores += values[leaf_indices[:, offset]]
            if start + offset + 1 in rounds:
                yield raw_scores.copy()


@cache
def _load_aliases() -> dict[str, list[str]]:
    """Return all the names of each parameter, by its main name."""
    from lightgbm.basic import _ConfigAliases

    return _ConfigAliases._get_all_param_aliases()


def _expand_aliases(*names: str) -> set[str]:
    """Return the parameter `names` and all their aliases."""
    aliases = _load_aliases()
    return {alias for name in names for alias in aliases.get(name, [name])}


def _get_setting(model: Any, parameter: str) -> Any:
    """Return the model's value of a parameter under any of its names, or None."""
    settings = model.get_params()
    values = (settings.get(name) for name in sorted(_expand_aliases(parameter)))
    return next((value for value in values if value is not None), None)


def _get_kwarg_names(model: Any) -> set[str]:
    """Return the names set on the model that its constructor takes as **kwargs."""
    from lightgbm import LGBMModel

    return model.get_params().keys() - get_signature(LGBMModel).parameters.keys()
