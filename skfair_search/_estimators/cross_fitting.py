"""Out-of-fold scores, on which a final model's threshold and calibration are fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from skfair_search._data.dataset import Dataset, Subset, check_dataset
from skfair_search._data.splits.folds import Folds, Split, are_chronological, make_folds
from skfair_search._data.splits.stratification import (
    get_group_codes,
    has_uneven_groups,
    make_strata,
)
from skfair_search._estimators.class_scores import predict_class_scores
from skfair_search._estimators.training.mitigation import Mitigation
from skfair_search._estimators.training.model_fitting import fit_model
from skfair_search._utils.sklearn_compat import CallbackTask


@dataclass(frozen=True)
class CrossFit:
    """A `final_model`, and the models that `fit` trains on each of `splits`.

    The fold models are trained on first use. Scores have one column per class, and
    their rows follow the concatenated indices of the splits.
    """

    data: Dataset
    splits: list[Split]
    fit: Callable[[Subset], Any]
    final_model: Any

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        folds: Folds,
        params: dict[str, Any],
        mitigation: Mitigation | None = None,
    ) -> CrossFit:
        """Fit a clone of `estimator` on all samples, as a search would train it."""

        def fit_subset(train: Subset) -> Any:
            staged = fit_model(
                estimator, train, params, folds, CallbackTask(), mitigation=mitigation
            )
            return staged.build_deployable_estimator(train)

        final_model = fit_subset(folds.get_training_subset(None, len(folds.data)))
        return cls(folds.data, folds.list_cross_fit_splits(), fit_subset, final_model)

    @property
    def validation_indices(self) -> np.ndarray:
        return np.concatenate([validation for _, validation in self.splits])

    @property
    def train_indices(self) -> np.ndarray:
        """The samples on which each fold model is compared with the final model."""
        return np.concatenate(self._train_indices_by_fold)

    @cached_property
    def validation_scores(self) -> np.ndarray:
        """Each fold model's scores on its validation samples."""
        return self._predict_by_fold([validation for _, validation in self.splits])

    @cached_property
    def train_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The fold models' and the final model's scores on `train_indices`."""
        fold_scores = self._predict_by_fold(self._train_indices_by_fold)
        indices, inverse = np.unique(self.train_indices, return_inverse=True)
        return fold_scores, self._predict_scores(self.final_model, indices)[inverse]

    @property
    def _train_indices_by_fold(self) -> list[np.ndarray]:
        """Each fold's training indices; only the latest for chronological splits."""
        if not are_chronological(self.splits):
            return [train for train, _ in self.splits]
        # Under drift, only the latest training samples resemble the validation ones.
        return [np.sort(train)[-len(validation) :] for train, validation in self.splits]

    @cached_property
    def _fold_models(self) -> list[Any]:
        return [self.fit(Subset(self.data, train, train)) for train, _ in self.splits]

    def _predict_by_fold(self, indices_by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """Return each fold model's class scores on its indices, concatenated."""
        pairs = zip(self._fold_models, indices_by_fold, strict=True)
        return np.concatenate([self._predict_scores(*pair) for pair in pairs])

    def _predict_scores(self, model: Any, indices: np.ndarray) -> np.ndarray:
        """Return the class scores of `model` for the samples at `indices`."""
        X = Subset(self.data, indices).X
        return predict_class_scores(model, X, self.data.target.classes)


def cross_fit_mitigation(
    wrapper: Any,
    mitigation: Mitigation,
    X: Any,
    y: Any,
    sensitive_features: Any,
    groups: Any,
    params: dict[str, Any],
    cv: Any,
) -> CrossFit:
    """Validate the arguments of `wrapper.fit`, and fit its estimator with `mitigation`.

    `wrapper` is a `MitigatedClassifier` or a `MitigatedRegressor`.
    """
    if mitigation.needs_groups and sensitive_features is None:
        raise ValueError(
            f"This model trains with {mitigation.parameter_names[0]}, so fit needs "
            "sensitive_features=..."
        )
    tags = get_tags(wrapper)
    data = check_dataset(
        X,
        y,
        sensitive_features,
        params.get("sample_weight"),
        estimator_type=tags.estimator_type,
        pos_label=None,
        min_group_size=0,
        pairwise=tags.input_tags.pairwise,
        compare=wrapper.compare,
    )
    mitigation.check_data(data)
    group_codes = get_group_codes(data)
    folds = make_cross_fit_folds(data, cv, groups, group_codes, wrapper.random_state)
    return CrossFit.from_estimator(wrapper.estimator, folds, params, mitigation)


def make_cross_fit_folds(
    data: Dataset, cv: Any, groups: Any, group_codes: list[np.ndarray], seed: int
) -> Folds:
    """Split `data` as a search does: stratified, if `cv` spreads groups unevenly.

    `group_codes` has the codes of each sensitive attribute, and `groups` the clusters.
    """
    strata = None
    if group_codes and has_uneven_groups(data, cv, group_codes):
        strata = make_strata(data, group_codes)
    return make_folds(data, cv, {"groups": groups}, 0, seed, strata)
