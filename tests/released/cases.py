"""The searches that were saved with each release, and their samples.

The pickles name this module, so its classes and functions keep their names. Most cases
use the models below, as those load on any version of any library.
"""

import numpy as np
import pandas as pd
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampler_pipeline
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skfair_search import (
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
    ReweighingClassifier,
    TableEncoder,
    make_fairness_metric,
    make_objective,
    presets,
)

N_ROWS = 400


class Centroids(ClassifierMixin, BaseEstimator):
    """The nearest class mean; `tilt` weighs the feature that shows the group."""

    def __init__(self, tilt=1.0):
        self.tilt = tilt

    def fit(self, X, y, sample_weight=None):
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        self.classes_ = np.unique(y)
        self.means_ = np.array(
            [np.average(X, axis=0, weights=weights * (y == c)) for c in self.classes_]
        )
        return self

    def predict_proba(self, X):
        squares = (np.asarray(X)[:, None] - self.means_) ** 2
        return softmax(-squares @ [self.tilt, 1, 1], axis=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class Line(RegressorMixin, BaseEstimator):
    def __init__(self, tilt=1.0):
        self.tilt = tilt

    def fit(self, X, y):
        self.intercept_ = np.mean(y - X @ [self.tilt, 1, 0])
        return self

    def predict(self, X):
        return X @ [self.tilt, 1, 0] + self.intercept_


def rate_gap(y_true, y_pred, *, sensitive_features):
    return np.ptp(pd.Series(y_pred).groupby(sensitive_features).mean().to_numpy())


def share_flagged(estimator, X, y):
    return estimator.predict(X).mean()


def make_text_table(X):
    """Return the features as text: amounts, dates and a category."""
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta((X[:, 1] * 90).round(), "D")
    return pd.DataFrame(
        {
            "amount": [f"${5000 + 1000 * value:,.2f}" for value in X[:, 0]],
            "date": list(dates.strftime("%Y-%m-%d")),
            "us_date": list(dates.strftime("%m/%d/%Y")),
            "percentage": [f"{50 + 10 * value:.1f}%" for value in X[:, 2]],
            "kind": np.where(X[:, 1] > 0, "high", "low"),
        },
        dtype=object,
    )


def sort_by_group(fit_arguments, name):
    """Return the samples of a `sorted*` case, in order of the sensitive group."""
    order = np.argsort(fit_arguments["sensitive_features"], kind="stable")
    if name.startswith("sorted_repeats"):
        order = np.repeat(order[::4], 4)
    sorted_arguments = {key: values[order] for key, values in fit_arguments.items()}
    if name == "sorted_clusters":
        sorted_arguments["groups"] = np.arange(N_ROWS) // 4
    return sorted_arguments


def make_fit_arguments(name):
    """Return the arguments of a case's `fit`."""
    # Unlike a Generator, RandomState draws the same numbers on every NumPy.
    rng = np.random.RandomState(0)
    codes = (rng.rand(N_ROWS) < 0.5).astype(int)
    X = (rng.randn(N_ROWS, 3) + np.outer(codes, [1, 0, 0])).round(3)
    latent = (X[:, 0] + X[:, 1] + 0.8 * rng.randn(N_ROWS)).round(3)
    given = {
        "X": X,
        "y": (latent > 0.5).astype(int),
        "sensitive_features": np.array(["a", "b"])[codes],
    }
    if name == "sorted_regressor":
        given["y"] = latent
    if name.startswith("sorted"):
        return sort_by_group(given, name)
    if name == "text_columns":
        return given | {"X": make_text_table(X)}
    if name == "compare":
        age = np.where(X[:, 2] > 0, "old", "young")
        attributes = {"sex": given["sensitive_features"], "age": age}
        return given | {"sensitive_features": pd.DataFrame(attributes, dtype=object)}
    table = pd.DataFrame(X, columns=list("uvw")).assign(
        kind=pd.Series(np.where(X[:, 1] > 0, "high", "low"), dtype=object)
    )
    return given | {
        "regressor": {"y": latent},
        "multiclass": {"y": np.digitize(latent, [-0.2, 1.2])},
        "operating_point": {"y": np.where(latent > 0.5, "bad", "good")},
        "weights": {"sample_weight": 1.0 + np.arange(N_ROWS) % 3},
        "boosting": {"X": table},
        "portfolio": {"X": table},
    }.get(name, {})


def _make_search(estimator=None, space=None, kind=FairRandomSearchCV, **params):
    budget = {} if kind is FairHalvingSearchCV else {"n_iter": 4}
    return kind(
        Centroids() if estimator is None else estimator,
        space or {"tilt": [0.0, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 1.5, 2.0]},
        **{"cv": 3, "random_state": 0, **budget, **params},
    )


def _make_preset_search(make, **params):
    pipeline, space = make()
    sizes = ("n_estimators", "hidden_layer_sizes")
    small = [
        branch | {name: [5] for name in branch if name.endswith(sizes)}
        for branch in (space if isinstance(space, list) else [space])
    ]
    return _make_search(pipeline, small, **params)


_BATCHES = {"n_initial": 2, "batch_size": 2}
_INNER = {"estimator__C": [0.01, 0.1, 1.0, 10.0]}

CASES = {
    "random": _make_search,
    "halving": lambda: _make_search(kind=FairHalvingSearchCV, min_resources=0.3),
    "tpe": lambda: _make_search(kind=FairTPESearchCV, **_BATCHES),
    "parego": lambda: _make_search(kind=ParEgoSearchCV, **_BATCHES),
    "certified": lambda: _make_search(constraints={"selection_rate_difference": 0.6}),
    "regressor": lambda: _make_search(Line()),
    "searched_cuts": lambda: _make_search(threshold="search", n_iter=2),
    "operating_point": lambda: _make_search(
        threshold={"fpr": 0.2}, scoring="recall", pos_label="bad"
    ),
    "multiclass": lambda: _make_search(scoring=["f1_macro", "neg_log_loss"]),
    "custom": lambda: _make_search(
        fairness=make_fairness_metric(rate_gap, greater_is_better=False),
        objectives=[make_objective(share_flagged)],
    ),
    "weights": lambda: _make_search(cv=KFold(3, shuffle=True), scoring="roc_auc"),
    "reweighed": lambda: _make_search(
        ReweighingClassifier(Centroids()), {"estimator__tilt": [0, 0.3, 0.6, 1, 2, 3]}
    ),
    "interrupted": _make_search,
    "pipeline": lambda: _make_search(
        make_pipeline(StandardScaler(), LogisticRegression()),
        {"logisticregression__C": [0.01, 0.1, 1.0, 10.0]},
        n_iter=2,
    ),
    "boosting": lambda: _make_preset_search(presets.boosting, n_iter=2),
    "portfolio": lambda: _make_preset_search(presets.portfolio, n_iter=4),
    "reduction": lambda: _make_search(
        ExponentiatedGradient(Centroids(), DemographicParity(), max_iter=2),
        {"eps": [0.05, 0.1, 0.2, 0.3]},
        n_iter=2,
        cv=2,
    ),
    "postprocessed": lambda: _make_search(
        ThresholdOptimizer(estimator=LogisticRegression(), grid_size=20),
        _INNER,
        n_iter=2,
        cv=2,
    ),
}

_PARITY = {"fairness": "demographic_parity_difference"}
_MITIGATED = {"mitigate": True, "n_iter": 2, "alpha": 0.5, **_PARITY}
_LOGISTIC = {"logisticregression__C": [0.01, 0.1, 1.0, 10.0]}
_FORMAT_1_ONLY = ("portfolio", "reduction", "multiclass", "random", "reweighed")

FORMAT_2_CASES = {
    **{name: make for name, make in CASES.items() if name not in _FORMAT_1_ONLY},
    "mitigated": lambda: _make_search(space={"tilt": [1.0, 1.5, 2.0]}, **_MITIGATED),
    "mitigated_threshold": lambda: _make_search(
        threshold={"selection_rate": 0.4}, **_MITIGATED
    ),
    "mitigated_forest": lambda: _make_search(
        ExtraTreesClassifier(n_estimators=3, random_state=0),
        {"max_depth": [3, 4, 5]},
        **_MITIGATED,
    ),
    "baseline": lambda: _make_search(baseline=Centroids(3.0), **_PARITY),
    "baseline_certified": lambda: _make_search(
        baseline=Centroids(3.0), max_loss=0.3, holdout=0.5, **_PARITY
    ),
    "compare": lambda: _make_search(compare=["sex", "age"]),
    "pruned": lambda: _make_search(
        space={"tilt": [1.0, 0.5, 0.8, 0.6, -5.0, -10.0, -20.0, -3.0, -2.0]},
        prune=True,
        n_iter=8,
        cv=5,
    ),
    # Format 2 shuffled the folds of these tables, each with another splitter.
    "sorted": _make_search,
    "sorted_clusters": _make_search,
    "sorted_regressor": lambda: _make_search(Line()),
    "sorted_certified": lambda: _make_search(
        constraints={"selection_rate_difference": 0.6}
    ),
    # These pickles hold `skfair_search.data.row_order.DealtRuns`.
    "sorted_repeats": lambda: _make_search(threshold={"fpr": 0.2}),
    "sorted_repeats_certified": lambda: _make_search(
        threshold={"selection_rate": 0.4}, constraints={"accuracy": 0.4}
    ),
    "smote": lambda: _make_search(
        make_sampler_pipeline(SMOTE(random_state=0), LogisticRegression()),
        _LOGISTIC,
        n_iter=2,
    ),
    "text_columns": lambda: _make_search(
        make_pipeline(
            TableEncoder(standardize=True, random_state=0), LogisticRegression()
        ),
        _LOGISTIC,
        n_iter=2,
    ),
}
CASES_BY_FORMAT = {1: CASES, 2: FORMAT_2_CASES}


def predict_case(name, model):
    given = make_fit_arguments(name)
    needed = ["sensitive_features"] if name == "postprocessed" else []
    return model.predict(given["X"], **{key: given[key] for key in needed})
