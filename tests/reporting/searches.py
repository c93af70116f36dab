"""Fitted searches of every case that reporting supports."""

import warnings
from contextlib import suppress
from functools import cache

import numpy as np
from fairlearn.postprocessing import ThresholdOptimizer
from scipy.stats import loguniform
from sklearn.cluster import KMeans
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skfair_search import (
    Attribute,
    FairHalvingSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
)
from skfair_search import FairRandomSearchCV as Random
from tests.support import RACES, make_biased_data, make_people_data, make_small_search

PARITY = "demographic_parity_difference"
MARKUP = "<script>alert(1)</script>"
MATH = r"_$\nosuchcommand$"
SECRET = "4242.4242"
X, y, groups = make_biased_data()
TARGETS = {
    "regression": X[:, 0] + X[:, 1] ** 2,
    "multiclass": make_biased_data(n_classes=3)[1],
    "words": np.where(y, MARKUP, MATH),
    "unsupervised": None,
}
PEOPLE = dict(zip(("X", "y", "sensitive_features"), make_people_data(), strict=True))
BIASED_MODEL = LogisticRegression().fit(PEOPLE["X"], 1 * (PEOPLE["X"][:, 0] > 0.3))
WITHOUT_GROUPS = ("blind", "unsupervised")


class FaultyClassifier(LogisticRegression):
    """A classifier whose `fit` succeeds, raises or interrupts, per `behavior`."""

    def __init__(self, behavior="succeed", C=1.0):
        super().__init__(C=C)
        self.behavior = behavior

    def fit(self, X, y):
        if self.behavior == "fail":
            raise ValueError(f"Cannot read the row\nSecretError: {SECRET}")
        if self.behavior == "interrupt":
            raise KeyboardInterrupt
        return super().fit(X, y)


def _make_faulty_search(*behaviors, **params):
    space = {"behavior": list(behaviors)}
    return make_small_search(Random, FaultyClassifier(), space, n_iter="all", **params)


def _make_baseline_search(baseline, **params):
    compare = [Attribute("sex", reference="m"), Attribute("race", probabilities=RACES)]
    settings = {
        "fairness": "adverse_impact_ratio",
        "favorable_label": 0,
        "max_loss": 0.2,
    }
    return make_small_search(
        FairHalvingSearchCV, compare=compare, baseline=baseline, **settings | params
    )


def _make_families_search():
    space = [
        {"model": [LogisticRegression()], "model__C": loguniform(1e-3, 10)},
        {
            "model": [DecisionTreeClassifier(random_state=0)],
            "model__max_depth": [2, 4, None],
        },
    ]
    pipeline = Pipeline([("model", GaussianNB())])
    return make_small_search(FairHalvingSearchCV, pipeline, space, cv=2)


SEARCH_FACTORIES = {
    "plain": lambda: make_small_search(Random, threshold="search"),
    "families": _make_families_search,
    "focused": lambda: make_small_search(
        ParEgoSearchCV, weight_bounds={"score": (0.6, 0.8)}
    ),
    "three": lambda: make_small_search(
        FairTPESearchCV, objectives="demographic_parity_ratio"
    ),
    "blind": lambda: make_small_search(Random, alpha=1),
    "regression": lambda: make_small_search(
        Random, Ridge(), {"alpha": [1, 10, 100, 1000]}, scoring="neg_mean_squared_error"
    ),
    "multiclass": lambda: make_small_search(Random, threshold="search"),
    "words": lambda: _make_faulty_search(
        MARKUP, MATH, scoring={MATH: "accuracy", MARKUP: "accuracy"}
    ),
    "failing": lambda: _make_faulty_search("succeed", "fail"),
    "all failed": lambda: _make_faulty_search("fail"),
    "interrupted": lambda: _make_faulty_search("succeed", "also succeed", "interrupt"),
    "certified": lambda: make_small_search(Random, constraints={PARITY: 0.9}),
    "uncertified": lambda: make_small_search(Random, constraints={PARITY: 0.001}),
    "infeasible": lambda: make_small_search(
        Random, constraints={"score": 0.99}, confidence=None
    ),
    "one split": lambda: make_small_search(
        Random,
        cv=ShuffleSplit(1, test_size=0.3, random_state=0),
        threshold={"fpr": 0.1},
    ),
    "by group": lambda: make_small_search(
        Random,
        ThresholdOptimizer(estimator=LogisticRegression(), grid_size=20),
        {"estimator__C": [1.0]},
        n_iter=1,
        cv=2,
    ),
    "beaten": lambda: _make_baseline_search(
        FrozenEstimator(BIASED_MODEL), confidence=0.5
    ),
    "unbeaten": lambda: _make_baseline_search(LogisticRegression(C=0.001), max_loss=0),
    "costs": lambda: make_small_search(
        Random, SVC(), {"C": [1]}, n_iter=1, cv=2, mitigate=True, fairness=PARITY
    ),
    "pruned": lambda: make_small_search(
        Random,
        DecisionTreeClassifier(random_state=0),
        {
            "max_depth": [4, 3, 2, 1],
            "max_features": [4, 1],
            "min_samples_leaf": [5, 150],
        },
        n_iter="all",
        cv=5,
        prune=True,
    ),
    "no refit": lambda: make_small_search(Random, refit=False),
    "unsupervised": lambda: make_small_search(
        Random, KMeans(n_init=1, random_state=0), {"n_clusters": [2, 3, 4, 5]}, alpha=1
    ),
}


def get_data(case_name):
    if case_name.endswith("beaten"):
        return PEOPLE
    sensitive_features = None if case_name in WITHOUT_GROUPS else groups
    return {
        "X": X,
        "y": TARGETS.get(case_name, y),
        "sensitive_features": sensitive_features,
    }


@cache
def fit_search(case_name):
    search = SEARCH_FACTORIES[case_name]()
    expected_errors = {"interrupted": [KeyboardInterrupt], "all failed": [ValueError]}
    with (
        warnings.catch_warnings(action="ignore"),
        suppress(*expected_errors.get(case_name, [])),
    ):
        search.fit(**get_data(case_name))
    return search
