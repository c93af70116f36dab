"""A fitted model together with the samples that it is evaluated on."""

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from skfair_search._data.dataset import Subset
from skfair_search._estimators.pipelines import apply_transformers
from skfair_search._estimators.staged_model import StagedModel
from skfair_search._metrics.predictions import Predictions
from skfair_search._thresholds.rules import DecisionRule


@dataclass
class FoldCache:
    """Perturbed inputs that objectives build once per fold, raw and preprocessed."""

    inputs: dict[str, Any] = field(default_factory=dict)
    preprocessed: dict[str, Any] = field(default_factory=dict)


class ScoringContext:
    """The predictions of one fitted model on `subset`, from which metrics are computed.

    A boosted model has several *stages* (numbers of boosting rounds), and any other
    model has one. Each stage has one or more decision rules. `X_prepared` is `subset.X`
    after the model's fitted preprocessing steps. `performance` is the metric that
    `score` computes, and `seed` is the same for all candidates.
    """

    def __init__(
        self,
        model: StagedModel,
        subset: Subset,
        X_prepared: Any,
        performance: Any,
        seed: int,
        cache: FoldCache | None = None,
    ) -> None:
        self.subset = subset
        self.seed = seed
        #: Additional scores, by name, from a scorer that returns a dict.
        self.additional_scores: dict[str, np.ndarray] = {}
        self._model = model
        self._performance = performance
        self._cache = cache or FoldCache()
        self._memoized: dict[str, Any] = {}
        stages = range(max(1, len(model.rounds)))
        self._stages = self._predict_stages(lambda: subset.X, X_prepared, stages)

    @classmethod
    def from_deployed_model(
        cls, model: Any, subset: Subset, performance: Any = None, seed: int = 0
    ) -> ScoringContext:
        """Return the context of any fitted `model`, as a single stage."""
        return cls(StagedModel(model), subset, subset.X, performance, seed)

    def set_rules(self, rules: Sequence[Sequence[DecisionRule]]) -> None:
        """Set the decision rules: `rules[i]` are those of stage i."""
        self._stages = [
            replace(stage, rules=stage_rules)
            for stage, stage_rules in zip(self._stages, rules, strict=True)
        ]

    def take(
        self, indices: np.ndarray, target_indices: np.ndarray | None = None
    ) -> ScoringContext:
        """Return the context of the samples at `indices`, without predicting again.

        If `target_indices` is set, targets, groups and weights come from those samples.
        """
        subset = self.subset.take(indices if target_indices is None else target_indices)
        context = copy(self)
        vars(context).pop("X", None)
        context.subset = subset
        context._cache = FoldCache()
        context._memoized = {}
        stages = (stage.take(indices) for stage in self._stages)
        context._stages = [replace(stage, subset=subset) for stage in stages]
        return context

    def select_attribute(self, index: int) -> ScoringContext:
        """Return the context with only the sensitive attribute at `index`."""
        context = copy(self)
        context._stages = [stage.by_attribute[index] for stage in self._stages]
        context.subset = context._stages[0].subset
        return context

    @cached_property
    def X(self) -> Any:
        """The samples before preprocessing, in the container type of the input."""
        return self.subset.X

    @property
    def y(self) -> Any:
        return self.subset.y

    @property
    def target(self) -> np.ndarray | None:
        """Class codes from 0, or floats for regression."""
        return self.subset.target

    @property
    def is_classifier(self) -> bool:
        return self.subset.data.target.is_classification

    @property
    def sample_weight(self) -> np.ndarray | None:
        return self.subset.weights

    @property
    def n_rules(self) -> list[int]:
        """The number of rules of each stage."""
        return [len(stage.rules) for stage in self._stages]

    def get_stage_predictions(self) -> list[Predictions]:
        """Return each stage's predictions for all of `X`."""
        return self._stages

    def predict_table(self, X: Any, stage: int | None = None) -> list[Predictions]:
        """Return the predictions for another `X`, for one `stage` or by default all."""
        stages = range(len(self._stages)) if stage is None else [stage]
        by_stage = self._predict_stages(
            lambda: deepcopy(X), self._preprocess_input(X), stages
        )
        return [
            replace(predictions, rules=self._stages[index].rules)
            for predictions, index in zip(by_stage, stages, strict=True)
        ]

    def score(
        self,
        predictions: Predictions,
        indices: np.ndarray,
        sample_weight: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the primary score under each rule; greater is better.

        `predictions` are for `X[indices]`, or for perturbed copies of those samples.
        `sample_weight`, if set, replaces their weights.
        """
        subset = self.subset.take(indices, sample_weight)
        return self._performance.compute_value(replace(predictions, subset=subset))

    def get_deployed_model(self, stage: int, rule: int) -> Any:
        """Return the fitted estimator for these stage and rule indices."""
        return self._stages[stage].get_deployed_model(rule)

    def memoize[T](self, key: str, build: Callable[[], T]) -> T:
        """Return `build()`, computed once for this fit."""
        return _memoize(self._memoized, key, build)

    def memoize_for_fold[T](self, key: str, build: Callable[[], T]) -> T:
        """Return `build()`, computed once for all candidates on this fold.

        It must not depend on the model. When the result, or its `table` attribute,
        is passed to `predict_table`, its preprocessing is shared by the candidates too.
        """
        return _memoize(self._cache.inputs, key, build)

    def _preprocess_input(self, X: Any) -> Any:
        """Apply the model's transformers to a copy of `X`, using the fold's cache."""
        transform = partial(apply_transformers, list(self._model.steps))
        for key, built in list(self._cache.inputs.items()):
            if X is getattr(built, "table", built):
                store = self._cache.preprocessed
                return deepcopy(_memoize(store, key, lambda: transform(deepcopy(X))))
        return transform(deepcopy(X))

    def _predict_stages(
        self, get_X: Callable[[], Any], X_prepared: Any, stages: Sequence[int]
    ) -> list[Predictions]:
        """Return lazily computed predictions for each of `stages`."""
        model = self._model
        get_response = model.make_response_function(X_prepared, stages, self.subset)
        return [
            Predictions(
                model.final,
                partial(get_response, stage),
                self.subset,
                get_X,
                partial(model.build_estimator, stage),
                prefers_probabilities=bool(model.rounds),
            )
            for stage in stages
        ]


def repeat_for_rules(
    context: ScoringContext, values: Sequence[float]
) -> list[np.ndarray]:
    """Broadcast one threshold-independent value per stage to that stage's rules."""
    return [
        np.full(n_rules, value, dtype=float)
        for n_rules, value in zip(context.n_rules, values, strict=True)
    ]


def _memoize[T](store: dict[str, Any], key: str, build: Callable[[], T]) -> T:
    if key not in store:
        store[key] = build()
    return store[key]
