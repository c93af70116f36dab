"""Refitting the model that a result describes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skfair_search._data.dataset import Subset
from skfair_search._data.splits.folds import Folds, make_reusable_cv
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.cross_fitting import CrossFit
from skfair_search._estimators.deployed_model import set_positive_class
from skfair_search._estimators.wrappers.mitigated_classifier import MitigatedClassifier
from skfair_search._estimators.wrappers.mitigated_regressor import MitigatedRegressor
from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._thresholds.decision_rule_classifier import (
    calibrate_rule,
    fit_rule,
    wrap_with_rule,
)
from skfair_search._thresholds.rules import OperatingPoint, SearchedThreshold, make_rule
from skfair_search._thresholds.transfer import transfer_threshold
from skfair_search._utils.sklearn_compat import CallbackTask


@dataclass(frozen=True)
class Refitter:
    """Fits the results of a search as deployable models.

    `cv` and `compare` are the search's parameters. The returned wrappers hold them, so
    that their clones retrain the same model.
    """

    estimator: Any
    folds: Folds
    fit_params: dict[str, Any]
    cv: Any
    compare: Any

    def refit(
        self,
        spec: ModelSpec,
        split: int | None = None,
        callback: CallbackTask | None = None,
    ) -> Any:
        """Fit `spec` on all samples or, with `split`, as on that split."""
        folds = self.folds
        if split is None and self._trains_on_last_split(spec):
            split = len(folds) - 1
        train = folds.get_training_subset(split, spec.n_resources)
        estimator = self._fit_subset(spec, train, callback)
        if split is None:
            cross_fit = CrossFit(
                folds.data,
                folds.list_cross_fit_splits(),
                lambda subset: self._fit_subset(spec, subset),
                estimator,
            )
        else:
            splits = [folds.splits[split]]
            cross_fit = CrossFit(folds.data, splits, lambda _: estimator, estimator)

        model = estimator
        if spec.mitigation is not None:
            model = self._wrap_with_mitigation(spec, cross_fit)
        if spec.rule.threshold is None:
            return set_positive_class(model, folds.data.target)
        return self._wrap_with_rule(spec, model, cross_fit, split)

    def _trains_on_last_split(self, spec: ModelSpec) -> bool:
        """Return whether the deployed model is that of the last split.

        A result that was scored on a subsample would be a different model on all
        samples. And with custom splits, only that split is independent of the holdout.
        """
        last_train, _ = self.folds.splits[-1]
        is_subsampled = spec.n_resources < self.folds.n_train
        return is_subsampled or np.array_equal(self.folds.refit_indices, last_train)

    def _fit_subset(
        self, spec: ModelSpec, train: Subset, callback: CallbackTask | None = None
    ) -> Any:
        """Fit `spec` on `train`, and return a deployable estimator without a rule."""
        staged = spec.fit(
            self.estimator, train, self.fit_params, self.folds, callback=callback
        )
        return staged.build_deployable_estimator(train)

    def _wrap_with_mitigation(self, spec: ModelSpec, cross_fit: CrossFit) -> Any:
        """Return the wrapper of `spec.mitigation`, fitted from `cross_fit`."""
        assert spec.mitigation is not None
        target = self.folds.data.target
        make_wrapper: Any = MitigatedRegressor
        if target.is_classification:
            make_wrapper = partial(MitigatedClassifier, pos_label=target.positive_label)
        model = make_wrapper(
            clone(spec.mitigation.unwrap_model(cross_fit.final_model)),
            **spec.mitigation.get_params(),
            compare=self.compare,
            cv=make_reusable_cv(self.cv, self.folds),
            random_state=self.folds.seed,
        )
        model._set_fitted(cross_fit)
        return model

    def _wrap_with_rule(
        self, spec: ModelSpec, model: Any, cross_fit: CrossFit, split: int | None
    ) -> Any:
        """Fit the decision rule of `spec`, and return `model` wrapped with it."""
        data, rule = self.folds.data, spec.rule
        if isinstance(rule, SearchedThreshold):
            rule = self._resolve_searched_threshold(rule, cross_fit, split)
        if split is not None and rule.is_tuned:
            validation = Subset(data, cross_fit.validation_indices)
            fitted_rule = fit_rule(rule, model, validation)
        else:
            fitted_rule = rule
            if isinstance(rule, OperatingPoint):
                fitted_rule = transfer_threshold(rule, cross_fit, data)
            calibration = (
                getattr(model, "calibration_", None) if spec.mitigation else None
            )
            fitted_rule = calibrate_rule(fitted_rule, calibration, data.target)
        cv = make_reusable_cv(self.cv, self.folds)
        return wrap_with_rule(
            model,
            fitted_rule,
            data.target,
            requested_rule=rule,
            cv=cv,
            seed=self.folds.seed,
        )

    def _resolve_searched_threshold(
        self, rule: SearchedThreshold, cross_fit: CrossFit, split: int | None
    ) -> SearchedThreshold | OperatingPoint:
        """Return a rule that keeps the selection rate, as scores shift on a refit."""
        if split is not None:
            return SearchedThreshold(rule.value, (rule.selection_rates[split],))
        rates = rule.selection_rates[-len(cross_fit.splits) :]
        return OperatingPoint("selection_rate", float(np.mean(rates)), is_nearest=True)


def get_refit_size(threshold: Any, n_resources: int, sample_sizes: Bunch) -> int:
    """Return the number of samples that the deployed model of a result trained on.

    `sample_sizes` is the search's `sample_sizes_`. `threshold` is its `threshold_`,
    or None for a result that has no decision rule.
    """
    if n_resources < min(sample_sizes.train):
        return n_resources
    # Up to saved format 2, a model with a tuned threshold trained on the last split.
    if "out_of_fold" not in sample_sizes and make_rule(threshold).is_tuned:
        return sample_sizes.train[-1]
    return sample_sizes.refit
