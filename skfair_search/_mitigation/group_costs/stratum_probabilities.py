"""Estimating P(group, label | x) with the candidate itself as the classifier.

The candidate suits the features, and can infer of the groups exactly what it could
learn from costs. These models are used only to propose costs, and are then discarded.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from skfair_search._data.dataset import Subset
from skfair_search._data.target import Target
from skfair_search._estimators.class_scores import SCORE_METHODS, predict_class_scores
from skfair_search._estimators.pipelines import apply_transformers
from skfair_search._estimators.training.cost_training import SampleCosts
from skfair_search._estimators.training.fit_steps import TrainingData
from skfair_search._estimators.training.model_fitting import StepsWithParams, fit_steps
from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._mitigation.group_costs.strata import Strata
from skfair_search._stats.arrays import safe_divide
from skfair_search._study.study import Study

# Subsamples suffice, since the probabilities only guide the proposals.
_MAX_VALIDATION_SAMPLES = 5000
_MIN_TRAINING_SAMPLES = 5000
_MAX_TRAINING_SAMPLES = 40_000
# The total number of training samples of one fold's models, in training folds.
_N_FULL_FITS = 6
_N_SCALING_ITERATIONS = 10


def estimate_stratum_probabilities(
    spec: ModelSpec, study: Study, strata: Strata, max_fits: int
) -> tuple[np.ndarray, int]:
    """Return P(group, label | x) times the sample weight, and the number of fits.

    The shape is (n_samples, n_groups, n_classes). The samples are out of fold, from as
    many folds as `max_fits` allows and `_MAX_VALIDATION_SAMPLES` needs; at least one.
    """
    data, folds = study.problem.data, study.problem.folds
    attributes = data.sensitive.distinct_attributes
    has_weight = data.as_subset().weights_or_ones > 0
    codes_by_attribute = [np.unique(groups.codes[has_weight]) for groups in attributes]
    # Of two groups, one model gives the probabilities of both.
    n_models = 1 + sum(len(c) if len(c) > 2 else 1 for c in codes_by_attribute)
    n_folds = ceil(_MAX_VALIDATION_SAMPLES / strata.n_validation)
    n_folds = max(1, min(n_folds, len(folds), max_fits // n_models))
    n_samples = max(_N_FULL_FITS * folds.n_train // n_models, _MIN_TRAINING_SAMPLES)
    n_samples = min(n_samples, spec.n_resources, _MAX_TRAINING_SAMPLES)
    scorers = [
        _FoldScorer(replace(spec, n_resources=n_samples), study, fold)
        for fold in range(len(folds) - n_folds, len(folds))
    ]
    samples = Subset(data, np.concatenate([s.validation.indices for s in scorers]))

    def predict_scores(relabeling: _Relabeling | None) -> np.ndarray:
        return np.vstack([scorer.predict_scores(relabeling) for scorer in scorers])

    label_scores = predict_scores(None)
    label_probabilities = np.column_stack(
        [
            _calibrate_scores(scores, samples.target == code, samples)
            for code, scores in enumerate(label_scores.T)
        ]
    )
    blocks = []
    for groups, codes in zip(attributes, codes_by_attribute, strict=True):
        block = np.zeros((len(samples), len(groups.labels_with_others)))
        for code in codes:
            if len(codes) == 2 and code == codes[1]:
                block[:, code] = 1 - block[:, codes[0]]
                continue
            is_member = groups.codes == code
            scores = predict_scores(_Relabeling(is_member))[:, 0]
            is_member = is_member[samples.indices]
            block[:, code] = _calibrate_scores(scores, is_member, samples)
        blocks.append(block)
    group_probabilities = np.hstack(blocks)
    joint = _fit_joint_probabilities(
        group_probabilities, label_probabilities, samples.weights_or_ones, strata
    )
    return joint, n_folds * n_models


@dataclass(frozen=True, eq=False)
class _Relabeling(SampleCosts):
    """Costs that train class 0 on the samples in the mask `is_member`."""

    is_member: np.ndarray

    def compute_costs(self, subset: Subset) -> np.ndarray:
        n_classes = subset.data.target.n_classes
        # The estimator's parameters may name every class, so each must get samples.
        other_codes = 1 + subset.indices % (n_classes - 1)
        codes = np.where(self.is_member[subset.indices], 0, other_codes)
        return np.eye(n_classes)[codes]


class _FoldScorer:
    """Fits one candidate to several targets on one fold, with shared preprocessing."""

    def __init__(self, spec: ModelSpec, study: Study, fold: int) -> None:
        self._spec = spec
        self._study = study
        folds = study.problem.folds
        self._train = folds.get_training_subset(fold, spec.n_resources)
        validation = folds.get_validation_subset(fold)
        indices = np.random.default_rng(folds.seed).permutation(len(validation))
        indices = indices[validation.weights_or_ones[indices] > 0]
        self.validation = validation.take(indices[:_MAX_VALIDATION_SAMPLES])
        self._training_data: TrainingData | None = None

    def predict_scores(self, relabeling: _Relabeling | None) -> np.ndarray:
        """Return the validation samples' log-odds of each class; 0 if the fit fails."""
        self._study.check_deadline()
        problem = self._study.problem
        target = problem.data.target
        spec = replace(self._spec, mitigation=relabeling)
        try:
            fitted = spec.fit(
                problem.estimator,
                self._train,
                problem.fit_params,
                problem.folds,
                preprocess=self._preprocess_once,
            )
            return _predict_log_odds(fitted.final, deepcopy(self._X_validation), target)
        except Exception:
            # A model that fits the labels may still fail on a very small group.
            return np.zeros((len(self.validation), target.n_classes))

    def _preprocess_once(self, steps: StepsWithParams, train: Subset) -> TrainingData:
        """Fit the preprocessing `steps` on the first call, and reuse their output."""
        if self._training_data is None:
            data = fit_steps(steps, train)
            self._X_validation = apply_transformers(data.steps, self.validation.X)
            self._training_data = data
        return self._training_data.copy()


def _predict_log_odds(model: Any, X: Any, target: Target) -> np.ndarray:
    """Return each class's log-odds, or else decision scores or one-hot predictions."""
    if not any(hasattr(model, method) for method in SCORE_METHODS):
        return np.eye(target.n_classes)[target.encode(model.predict(X))]
    scores = predict_class_scores(model, X, target.classes)
    if hasattr(model, "predict_proba"):
        return logit(scores.clip(1e-4, 1 - 1e-4))
    return scores


def _calibrate_scores(scores: np.ndarray, y: np.ndarray, samples: Subset) -> np.ndarray:
    """Return the probabilities of the Boolean target `y`, by Platt scaling."""
    if y.all() or not y.any():
        return np.full(len(y), y.mean())
    model = LogisticRegression().fit(scores[:, None], y, samples.weights)
    return model.predict_proba(scores[:, None])[:, 1]


def _fit_joint_probabilities(
    by_group: np.ndarray, by_label: np.ndarray, weights: np.ndarray, strata: Strata
) -> np.ndarray:
    """Combine P(group | x) and P(label | x), by iterative proportional fitting.

    The result also has the sizes of `strata` over all folds, which captures the
    association of group and label that the features do not explain.
    """
    by_group, by_label = (
        weights[:, None] * (p + 1e-6) / np.sum(p + 1e-6, axis=1, keepdims=True)
        for p in (by_group, by_label)
    )
    margins = {
        1: by_label[:, None],
        2: by_group[:, :, None],
        0: strata.fractions * weights.sum(),
    }
    joint = np.ones((len(weights), *strata.sizes.shape))
    for _ in range(_N_SCALING_ITERATIONS):
        for axis, margin in margins.items():
            joint *= safe_divide(margin, joint.sum(axis, keepdims=True), empty=0.0)
    return joint
