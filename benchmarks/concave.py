"""A cheap problem with a known, concave Pareto front.

Performance is ``balance ** 2`` and fairness ``(1 - balance) ** 2``, both shrunk as four
other parameters leave their optimum. A weighted sum is maximal only at the two ends.
"""

import numpy as np
from scipy.stats import uniform
from sklearn.base import BaseEstimator, RegressorMixin

from skfair_search import make_fairness_metric

SPACE = {name: uniform(0, 1) for name in ("balance", "a", "b", "c", "d")}


class ConcaveRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, balance=0.5, a=0.0, b=0.0, c=0.0, d=0.0):
        self.balance, self.a, self.b, self.c, self.d = balance, a, b, c, d

    def fit(self, X, y):
        offsets = np.subtract([self.a, self.b, self.c, self.d], [0.2, 0.4, 0.6, 0.8])
        self.quality_ = 1 / (1 + 4 * offsets @ offsets)
        return self

    def predict(self, X):
        return np.full(len(X), self.quality_ * (1 - self.balance) ** 2)

    def score(self, X, y):
        return self.quality_ * self.balance**2


def get_predicted_fairness(y_true, y_pred, *, sensitive_features):
    return y_pred[0]


def fit_concave_search(search_class, seed, n_iter=60, **params):
    indices = np.arange(4)
    search = search_class(
        ConcaveRegressor(),
        SPACE,
        n_iter=n_iter,
        fairness=make_fairness_metric(get_predicted_fairness, greater_is_better=True),
        cv=[(indices, indices)],
        random_state=seed,
        **params,
    )
    return search.fit(indices[:, None], indices * 1.0, sensitive_features=indices % 2)


def get_front_points(search):
    front = search.pareto_front_
    return np.column_stack([front["mean_test_score"], front["mean_test_fairness"]])
