"""A fitted estimator that can predict after several numbers of boosting rounds."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from skfair_search._data.dataset import Subset
from skfair_search._estimators.boosting_rounds import predict_staged, truncate_rounds
from skfair_search._estimators.candidates import split_shared_steps
from skfair_search._estimators.fairlearn.fairlearn_classifier import (
    predicts_with_groups,
)


@dataclass(frozen=True)
class StagedModel:
    """Fitted preprocessing `steps`, and a `final` model to evaluate at all `rounds`.

    A stage is an index into `rounds`. A model that cannot be truncated has empty
    `rounds` and one stage. `template` is the unfitted estimator. `refitted` maps a
    stage to a separate fit, where truncation would not reproduce that fit.
    """

    final: Any
    template: Any = None
    steps: tuple[Any, ...] = ()
    rounds: tuple[int, ...] = ()
    refitted: dict[int, Any] = field(default_factory=dict)
    _truncated: dict[int, Any] = field(default_factory=dict)

    def get_final_step_at(self, stage: int) -> Any:
        """Return the final model with ``rounds[stage]`` rounds."""
        if stage >= len(self.rounds) - 1 or stage in self.refitted:
            return self.refitted.get(stage, self.final)
        if stage not in self._truncated:
            self._truncated[stage] = truncate_rounds(self.final, self.rounds[stage])
        return self._truncated[stage]

    def build_estimator(self, stage: int = 0) -> Any:
        """Return the fitted estimator at `stage`, including its preprocessing."""
        parts = iter([*self.steps, self.get_final_step_at(stage)])
        return split_shared_steps(self.template).rebuild(parts)

    def build_deployable_estimator(self, train: Subset) -> Any:
        """Return `build_estimator()`, made to predict any samples of `train.data`."""
        estimator = self.build_estimator()
        if not train.data.pairwise or len(train) == len(train.data):
            return estimator
        # At prediction, a kernel has a column for every sample of the dataset.
        columns = FunctionTransformer(
            np.take, kw_args={"indices": train.indices, "axis": 1}
        )
        return Pipeline([("training_columns", columns), ("model", estimator)])

    def make_response_function(
        self, X: Any, stages: Sequence[int], subset: Subset
    ) -> Callable[[int, str], Any]:
        """Return a cached function from (stage, method name) to the output for `X`.

        `X` is preprocessed. Each call gets a copy, as a model may modify its input.
        """
        is_classifier = subset.data.target.is_classification
        staged_method = "predict_proba" if is_classifier else "predict"

        @cache
        def predict_all_stages() -> dict[int, np.ndarray]:
            rounds = [self.rounds[stage] for stage in stages]
            outputs = predict_staged(self.final, deepcopy(X), rounds)
            return dict(zip(stages, outputs, strict=True))

        @cache
        def get_response(stage: int, method: str) -> Any:
            """Return the output of `method` at `stage`, staged where possible."""
            if self.rounds and not self.refitted:
                if method == staged_method:
                    return predict_all_stages()[stage]
                if method == "predict":
                    codes = predict_all_stages()[stage].argmax(axis=1)
                    return self.final.classes_[codes]
            if predicts_with_groups(self.final):
                groups = subset.sensitive_features
                return self.final.predict(deepcopy(X), sensitive_features=groups)
            return getattr(self.get_final_step_at(stage), method)(deepcopy(X))

        return get_response
