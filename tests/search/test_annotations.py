"""Users' annotations may name what only a type checker imports."""

from typing import TYPE_CHECKING

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

from skfair_search import make_fairness_metric, make_objective
from tests.support import every_search, make_biased_data, make_small_search

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

X, y, groups = make_biased_data(400)


class Annotated(ClassifierMixin, BaseEstimator):
    classes_: ArrayLike

    def __init__(self, C=1.0):
        self.C = C

    def fit(self, X: ArrayLike, y, sample_weight=None):
        self.model_ = LogisticRegression(C=self.C).fit(X, y, sample_weight)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, X: ArrayLike):
        return self.model_.predict(X)

    def predict_proba(self, X: ArrayLike):
        return self.model_.predict_proba(X)


def compute_accuracy(model, X: ArrayLike, y):
    return np.mean(model.predict(X) == y)


def compute_rate_difference(y_true, y_pred: ArrayLike, *, sensitive_features):
    return np.ptp(
        [y_pred[sensitive_features == g].mean() for g in np.unique(sensitive_features)]
    )


@every_search
@pytest.mark.parametrize(
    "params",
    [
        {"scoring": compute_accuracy},
        {"objectives": [make_objective(compute_accuracy)]},
        {
            "fairness": make_fairness_metric(
                compute_rate_difference, greater_is_better=False
            )
        },
        {"mitigate": True},
    ],
    ids=["scorer", "objective", "metric", "mitigate"],
)
@pytest.mark.slow
def test_annotations_are_never_evaluated(search_class, params):
    plain, annotated = (
        make_small_search(
            search_class, model, {"C": [0.1, 1.0]}, error_score="raise", **params
        )
        .fit(X, y, sensitive_features=groups)
        .predict(X)
        for model in (LogisticRegression(), Annotated())
    )
    np.testing.assert_array_equal(annotated, plain)
