"""A search's identity is stable across upgrades, and distinguishes settings."""

import json
import pickle
from functools import partial

import numpy as np
import pytest
import sklearn
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skfair_search
from skfair_search import FairRandomSearchCV, ReweighingClassifier, make_objective
from skfair_search._persistence.object_description import (
    are_equivalent,
    describe_object,
)
from tests.support import make_biased_data, make_small_search

X, y, groups = make_biased_data(300)


def fit_search(**params):
    model = make_pipeline(StandardScaler(), ReweighingClassifier(LogisticRegression()))
    space = {"reweighingclassifier__estimator__C": [0.01, 0.1, 1.0]}
    search = make_small_search(FairRandomSearchCV, model, space, n_iter=2, **params)
    return search.fit(X, y, sensitive_features=groups)


def test_identity_is_json_serializable_and_omits_module_paths():
    search = fit_search(scoring="roc_auc", objectives="features_used")
    settings = json.dumps(search._history["identity"]["settings"])
    assert '"sklearn.StandardScaler"' in settings
    assert '"skfair_search.ReweighingClassifier"' in settings
    assert "Measure" not in settings


@pytest.mark.parametrize("package", [skfair_search, sklearn])
def test_warm_start_works_after_an_upgrade(package, monkeypatch):
    search = fit_search()
    resumed = pickle.loads(pickle.dumps(search)).set_params(n_iter=3, warm_start=True)
    monkeypatch.setattr(package, "__version__", "99.0.0")
    monkeypatch.setattr(StandardScaler, "__module__", "sklearn.preprocessing")
    with pytest.raises(ValueError, match="differ: 'estimator'"):
        resumed.set_params(estimator__standardscaler__with_mean=False)
        resumed.fit(X, y, sensitive_features=groups)
    resumed.set_params(estimator__standardscaler__with_mean=True)
    resumed.fit(X, y, sensitive_features=groups)
    np.testing.assert_array_equal(
        resumed.cv_results_["mean_fit_time"][:2], search.cv_results_["mean_fit_time"]
    )


def test_a_library_may_add_parameters_and_change_defaults():
    class Model(BaseEstimator):
        def __init__(self, depth=1, inputs=None):
            self.depth, self.inputs = depth, inputs

    saved = Model(depth=2)
    old = describe_object(saved)

    def upgraded_init(self, depth=1, inputs=(), added=5):
        self.depth, self.inputs, self.added = depth, inputs, added

    Model.__init__ = upgraded_init
    assert are_equivalent(old, describe_object(Model(depth=2)))
    assert are_equivalent(old, describe_object(saved))
    for other in (Model(), Model(depth=2, added=6), Model(depth=2, inputs=["a"])):
        assert not are_equivalent(old, describe_object(other))


SETTINGS = {
    "keyword": lambda n: LGBMClassifier(max_bin=n),
    "function": lambda n: FunctionTransformer([np.log1p, np.sqrt][n - 1]),
    "partial": lambda n: partial(np.round, decimals=n),
    "scorer": lambda n: make_scorer(fbeta_score, beta=n),
    "objective": lambda n: make_objective("perturbation_sensitivity", epsilon=n),
    "dict": lambda n: LogisticRegression(class_weight={0: 1, n: 2}),
    "steps": lambda n: make_pipeline(*[StandardScaler()] * n),
    "array": lambda n: {"weights": np.arange(500) * n},
    "rows": lambda n: {"weights": [n] * 500, "table": [[1, n]] * 500},
}


@pytest.mark.parametrize("make_setting", SETTINGS.values(), ids=SETTINGS)
def test_descriptions_are_small_and_distinguish_settings(make_setting):
    assert are_equivalent(
        describe_object(make_setting(1)), describe_object(make_setting(1))
    )
    assert not are_equivalent(
        describe_object(make_setting(1)), describe_object(make_setting(2))
    )
    assert len(describe_object(make_setting(1))["values"]) < 30
