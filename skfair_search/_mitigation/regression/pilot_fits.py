"""Two-fold predictions of a candidate, from which mitigations are proposed."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from skfair_search._data.dataset import Subset
from skfair_search._data.splits.subsets import compute_stratified_order, take_subset
from skfair_search._estimators.training.cost_training import list_group_labels
from skfair_search._estimators.training.mitigation import Mitigation
from skfair_search._estimators.training.regression_training import TargetShifts
from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._study.study import Study

# A subsample suffices, since these fits only guide the proposals.
_MAX_SAMPLES = 30_000


class PilotFits:
    """Fits the candidate of `spec` on each half of `samples`, to predict the other.

    The folds would validate as many samples only in more fits. The holdout is unused.
    """

    def __init__(self, study: Study, spec: ModelSpec) -> None:
        self._study = study
        self._spec = spec
        folds = study.problem.folds
        samples = folds.get_training_subset(None, study.n_train)
        order = compute_stratified_order(samples, folds.seed)
        samples = take_subset(samples, order, min(2 * spec.n_resources, _MAX_SAMPLES))
        self._halves = [
            Subset(folds.data, half.indices, half.indices)
            for half in folds.split_off_validation(samples, 0.5)
        ]
        indices = np.concatenate([half.indices for half in self._halves])
        self.samples = Subset(folds.data, indices)

    @cached_property
    def unmitigated_predictions(self) -> np.ndarray:
        return self.predict(None)

    def predict(self, mitigation: Mitigation | None) -> np.ndarray:
        """Return out-of-fold predictions of `samples` under `mitigation`."""
        predictions = []
        for validation, train in zip(self._halves, self._halves[::-1], strict=True):
            self._study.check_deadline()
            model = self._fit_candidate(train, mitigation)
            # A deployable model takes all columns of a precomputed kernel.
            X = Subset(validation.data, validation.indices).X
            predictions.append(np.ravel(model.predict(X)))
        return np.concatenate(predictions, dtype=float)

    def accepts_negative_targets(self) -> bool:
        """Return whether the candidate trains on negative targets.

        No estimator tag tells this for a booster's objective or a target transformer.
        """
        targets = self.samples.target
        if targets.min() < 0:
            return True
        # Below -1, as log1p is defined above that.
        shift = -float(targets.max()) - 2
        shifts = dict.fromkeys(list_group_labels(self.samples.data), shift)
        try:
            with np.errstate(invalid="raise"):
                self._fit_candidate(self._halves[0], TargetShifts(shifts))
        except Exception:
            return False
        return True

    def _fit_candidate(self, train: Subset, mitigation: Mitigation | None) -> Any:
        problem = self._study.problem
        spec = replace(self._spec, mitigation=mitigation)
        staged = spec.fit(problem.estimator, train, problem.fit_params, problem.folds)
        return staged.build_deployable_estimator(train)
