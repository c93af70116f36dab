"""The base class of estimators that wrap another."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from skfair_search._estimators.pipelines import get_final_step


class EstimatorWrapper(MetaEstimatorMixin, BaseEstimator):
    """An estimator that predicts by `estimator_`, the fitted clone of `estimator`."""

    estimator: Any
    estimator_: Any

    def predict(self, X: Any) -> np.ndarray:
        """Return the wrapped model's prediction for each sample of `X`."""
        check_is_fitted(self)
        return self.estimator_.predict(X)

    @property
    def n_features_in_(self) -> int:
        """The number of features seen in `fit`."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The feature names seen in `fit`."""
        return self.estimator_.feature_names_in_

    @property
    def coef_(self) -> np.ndarray:
        """The coefficients of the wrapped model, or of its last step."""
        return get_final_step(self.estimator_).coef_

    @property
    def intercept_(self) -> np.ndarray:
        """The intercept of the wrapped model, or of its last step."""
        return get_final_step(self.estimator_).intercept_

    @property
    def feature_importances_(self) -> np.ndarray:
        """The feature importances of the wrapped model, or of its last step."""
        return get_final_step(self.estimator_).feature_importances_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = deepcopy(get_tags(self.estimator).input_tags)
        return tags
