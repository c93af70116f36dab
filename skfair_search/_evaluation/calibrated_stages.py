"""A mitigated model on one fold, with probabilities as the deployed model has them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from skfair_search._data.dataset import Subset
from skfair_search._estimators.class_scores import compute_class_scores
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.staged_model import StagedModel
from skfair_search._estimators.wrappers.mitigated_classifier import (
    MitigatedClassifier,
    fit_model_calibration,
)
from skfair_search._stats.calibration import Calibration, apply_calibration


@dataclass(frozen=True, kw_only=True)
class CalibratedStages(StagedModel):
    """A `StagedModel` whose probabilities are calibrated on the `validation` samples.

    Like an operating point, the calibration is fitted on the fold that scores it. With
    two parameters per class, that adds little optimism and needs no further fit.
    `X_validation` is preprocessed.
    """

    validation: Subset
    X_validation: Any
    _calibrations: dict[int, Calibration] = field(default_factory=dict)

    def get_calibration(self, stage: int) -> Calibration:
        """Return the calibration at `stage`, which is fitted on first use."""
        if stage not in self._calibrations:
            probabilities = compute_class_scores(
                self.final,
                partial(self._get_validation_response, stage),
                self.validation.data.target.classes,
            )
            self._calibrations[stage] = fit_model_calibration(
                self.final, self.validation, probabilities
            )
        return self._calibrations[stage]

    def build_estimator(self, stage: int = 0) -> Any:
        estimator = super().build_estimator(stage)
        wrapper = MitigatedClassifier(clone(estimator))
        wrapper.estimator_ = estimator
        wrapper.calibration_ = self.get_calibration(stage)
        return wrapper

    def make_response_function(
        self, X: Any, stages: Sequence[int], subset: Subset
    ) -> Callable[[int, str], Any]:
        get_raw_response = self._get_validation_response
        if X is not self.X_validation:
            get_raw_response = super().make_response_function(X, stages, subset)

        def get_response(stage: int, method: str) -> Any:
            """Return the output of `method`; only predict_proba is calibrated."""
            response = get_raw_response(stage, method)
            if method != "predict_proba":
                return response
            return apply_calibration(response, *self.get_calibration(stage))

        return get_response

    @cached_property
    def _get_validation_response(self) -> Callable[[int, str], Any]:
        """Return the uncalibrated response function of the validation samples."""
        stages = range(max(1, len(self.rounds)))
        return super().make_response_function(
            self.X_validation, stages, self.validation
        )
