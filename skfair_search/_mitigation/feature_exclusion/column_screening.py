"""Ranking columns by their permutation importance for the disparity and the score."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skfair_search._data.column_replacement import shuffle_columns
from skfair_search._estimators.encoders.feature_mask import find_column_indices
from skfair_search._estimators.pipelines import apply_transformers
from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._stats.arrays import compute_nanmean
from skfair_search._study.study import Study

# Subsamples suffice, since the importances only guide the proposals.
_N_VALIDATION_SAMPLES = 3000
_MAX_TRAINING_SAMPLES = 20_000


def screen_columns(study: Study, spec: ModelSpec, columns: Sequence[Any]) -> list[Any]:
    """Return the `columns` that add to the disparity of `spec`, most promising first.

    That is in descending order of the fairness gain per score loss from shuffling.
    """
    folds = study.problem.folds
    fold_gains = []
    n_remaining = _N_VALIDATION_SAMPLES
    for fold in reversed(range(len(folds))):
        fold_gains.append(_compute_gains(study, spec, fold, columns))
        n_remaining -= len(folds.get_validation_subset(fold))
        if n_remaining <= 0:
            break
    stacked_gains = np.stack(fold_gains, axis=-1)
    gains: np.ndarray = np.nan_to_num(compute_nanmean(stacked_gains))
    score_loss = np.maximum(-gains[:, 0], 0)
    fairness_gain = gains[:, 1:].sum(axis=1)
    # The offset stops a column without any effect from ranking first by noise.
    offset = score_loss.max() / 4 or 1
    gain_per_loss: np.ndarray = fairness_gain / (score_loss + offset)
    order = np.argsort(-gain_per_loss, kind="stable")
    return [columns[index] for index in order if fairness_gain[index] > 0]


def _compute_gains(
    study: Study, spec: ModelSpec, fold: int, columns: Sequence[Any]
) -> np.ndarray:
    """Fit `spec` on `fold`, and return the gains from shuffling each of `columns`.

    The shape is (n_columns, n_metrics): the score, and then the fairness metrics.
    """
    problem, criteria = study.problem, study.criteria
    folds = problem.folds
    study.check_deadline()
    n_samples = min(spec.n_resources, _MAX_TRAINING_SAMPLES)
    train = folds.get_training_subset(fold, n_samples)
    model = spec.fit(problem.estimator, train, problem.fit_params, folds)
    validation = folds.get_validation_subset(fold)
    order = study.make_rng(fold).permutation(len(validation))
    validation = validation.take(np.sort(order[:_N_VALIDATION_SAMPLES]))
    names = [*criteria.judged_metrics, criteria.at_base_rate]
    metrics = [problem.metrics[name] for name in names if name]
    performance = problem.metrics[problem.performance]
    metrics = [performance, *(metric for metric in metrics if metric.compares_groups)]

    def compute_metrics(X: Any) -> list[float]:
        """Return the value of each of `metrics` on `X`, under the rule of `spec`."""
        study.check_deadline()
        X_prepared = apply_transformers(model.steps, X)
        context = ScoringContext(model, validation, X_prepared, performance, folds.seed)
        (predictions,) = context.get_stage_predictions()
        context.set_rules([predictions.fit_rules(spec.rule)])
        return [metric.compute_estimate(context) for metric in metrics]

    reference = compute_metrics(validation.X)
    X = validation.X
    shuffled = np.array(
        [
            compute_metrics(shuffle_columns(X, [index], folds.seed))
            for index in find_column_indices(X, columns)
        ]
    )
    gains = [
        metric.compute_improvement(shuffled[:, index], reference[index])
        for index, metric in enumerate(metrics)
    ]
    return np.column_stack(gains)
