"""A classifier wrapper that encodes arbitrary labels as 0, 1, 2, ..."""

from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from skfair_search._data.columns import check_no_missing
from skfair_search._estimators.cloning import clone
from skfair_search._estimators.training.fit_steps import (
    GROUPS,
    fit_inner,
    trains_on_groups,
)
from skfair_search._estimators.training.validation_sets import encode_validation_labels
from skfair_search._estimators.wrappers.classifier_wrapper import ClassifierWrapper
from skfair_search._utils.sklearn_compat import HasMethods, _fit_context


class LabelEncodedClassifier(ClassifierWrapper):
    """Let a classifier that needs the labels 0, 1, 2, ... take any labels.

    XGBoost is such a classifier.

    Parameters
    ----------
    estimator : classifier
        It is trained on each label's index among the sorted labels.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    labels_ : ndarray of shape (n_classes,)
        The sorted labels, also available as ``classes_``.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skfair_search import LabelEncodedClassifier
    >>> model = LabelEncodedClassifier(LogisticRegression())
    >>> model.fit([[0], [1]], ["bad", "good"]).predict([[2]]).tolist()
    ['good']
    """

    __metadata_request__fit = {"sensitive_features": True, "sample_weight": True}
    _parameter_constraints: dict = {"estimator": [HasMethods(["fit", "predict"])]}

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @_fit_context(prefer_skip_nested_validation=False)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sensitive_features: Any = None,
        **params: Any,
    ) -> Self:
        """Fit a clone of ``estimator`` on the encoded labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Passed to the estimator's ``fit``.
        sensitive_features : array-like, default=None
            Passed to the estimator's ``fit`` if it trains on groups.
        **params : dict
            Passed to the estimator's ``fit``. The labels in a validation set, such as
            ``eval_set``, are encoded too.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        labels = column_or_1d(y, warn=True)
        check_no_missing(y, "y")
        check_classification_targets(labels)
        self.labels_, codes = np.unique(labels, return_inverse=True)
        params = encode_validation_labels(params, self.labels_)
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        # The metadata has a single consumer, so no request is needed.
        with config_context(enable_metadata_routing=False):
            self.estimator_ = fit_inner(
                clone(self.estimator), X, codes, sensitive_features, params
            )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the label of each sample of `X`."""
        check_is_fitted(self)
        return self.labels_[self.estimator_.predict(X)]

    @property
    def classes_(self) -> np.ndarray:
        """The class labels."""
        return self.labels_

    def get_metadata_routing(self) -> Any:
        """Return the metadata requests: groups only if the estimator needs them."""
        requests = super().get_metadata_routing()
        if not trains_on_groups(self.estimator):
            requests.fit.add_request(param=GROUPS, alias=False)
        return requests
