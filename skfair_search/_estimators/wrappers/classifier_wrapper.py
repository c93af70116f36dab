"""The base class of classifiers that wrap another."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skfair_search._estimators.wrappers.estimator_wrapper import EstimatorWrapper


def make_delegation_check(method: str) -> Callable[[Any], bool]:
    """Return an `available_if` check that the wrapped estimator has `method`."""
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class ClassifierWrapper(ClassifierMixin, EstimatorWrapper):
    """A classifier that predicts by `estimator_`, the fitted clone of `estimator`."""

    @available_if(make_delegation_check("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the wrapped model's class probabilities."""
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    @available_if(make_delegation_check("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the wrapped model's log-probabilities."""
        check_is_fitted(self)
        return self.estimator_.predict_log_proba(X)

    @available_if(make_delegation_check("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the wrapped model's decision scores."""
        check_is_fitted(self)
        return self.estimator_.decision_function(X)

    @property
    def classes_(self) -> np.ndarray:
        """The class labels."""
        return self.estimator_.classes_
