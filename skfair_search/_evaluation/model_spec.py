"""The specification of one model: parameters, training size and mitigation."""

from dataclasses import dataclass
from typing import Any

from skfair_search._data.dataset import Subset
from skfair_search._data.splits.folds import Folds
from skfair_search._data.target import Target
from skfair_search._estimators.candidates import (
    configure_estimator,
    wrap_fairlearn_estimator,
)
from skfair_search._estimators.staged_model import StagedModel
from skfair_search._estimators.training.mitigation import Mitigation
from skfair_search._estimators.training.model_fitting import Preprocessor, fit_model
from skfair_search._thresholds.rules import DecisionRule
from skfair_search._utils.sklearn_compat import CallbackTask


@dataclass(frozen=True)
class ModelSpec:
    """Everything that defines one model, given the user's estimator and data.

    `params` includes the number of boosting rounds. `n_resources` is the number of
    training samples; the size of a full training fold means all available samples.
    `mitigation` changes the training to improve fairness. `baseline`, if not None,
    replaces the searched estimator.
    """

    params: dict[str, Any]
    n_resources: int
    rule: DecisionRule
    mitigation: Mitigation | None = None
    baseline: Any = None

    @property
    def is_baseline(self) -> bool:
        return self.baseline is not None

    def build_model(self, estimator: Any, target: Target, seed: int) -> Any:
        """Return the unfitted model."""
        estimator = self.baseline if self.is_baseline else estimator
        return wrap_fairlearn_estimator(
            configure_estimator(estimator, self.params), target, seed
        )

    def fit(
        self,
        estimator: Any,
        train: Subset,
        fit_params: dict[str, Any],
        folds: Folds,
        *,
        model: Any = None,
        callback: CallbackTask | None = None,
        preprocess: Preprocessor | None = None,
    ) -> StagedModel:
        """Call `fit_model`. Pass `model` if `build_model` has made it already."""
        if model is None:
            model = self.build_model(estimator, folds.data.target, folds.seed)
        return fit_model(
            model,
            train,
            fit_params,
            folds,
            callback or CallbackTask(),
            mitigation=self.mitigation,
            preprocess=preprocess,
            baseline_of=estimator if self.is_baseline else None,
        )
