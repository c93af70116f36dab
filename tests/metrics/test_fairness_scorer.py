"""`get_fairness_scorer` in scikit-learn's model selection, and in ours."""

import pickle

import numpy as np
import pytest
from fairlearn import metrics as fair
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate

from skfair_search import (
    Attribute,
    FairGridSearchCV,
    get_fairness_scorer,
    make_fairness_metric,
)
from skfair_search._metrics.fairness.definitions import FAIRNESS_NAMES
from tests.support import RACES, make_biased_data, make_people_data

X, y, groups = make_biased_data(n_groups=3)
MODEL = LogisticRegression().fit(X, y)
FOLDS = KFold(2)
PARITY = "demographic_parity_ratio"
REGRESSION_NAMES = [name for name in FAIRNESS_NAMES if name.startswith("mean_")]


def assert_matches_cv_results(model, X, y, names, fit_params, **settings):
    fairness = [name for name in names if "[" not in name]
    search = FairGridSearchCV(model, {}, fairness=fairness, cv=FOLDS, **settings)
    results = search.fit(X, y, **fit_params).cv_results_
    scoring = {name: get_fairness_scorer(name, **settings) for name in names}
    with config_context(enable_metadata_routing=True):
        if "sample_weight" in fit_params:
            model.set_fit_request(sample_weight=True)
        scores = cross_validate(
            model,
            X,
            y,
            scoring=scoring,
            cv=FOLDS,
            params=fit_params,
            error_score="raise",
        )
    for name in names:
        sign = 1 if search.greater_is_better_[name] else -1
        expected = [sign * results[f"split{i}_test_{name}"][0] for i in range(2)]
        assert_allclose(scores[f"test_{name}"], expected, err_msg=name)


def test_weighted_classification_metrics_equal_cv_results():
    names = [name for name in FAIRNESS_NAMES if name not in REGRESSION_NAMES]
    weights = np.random.default_rng(0).uniform(0.1, 3, len(y))
    assert_matches_cv_results(
        LogisticRegression(),
        X,
        np.where(y, "deny", "ok"),
        names,
        {"sensitive_features": groups, "sample_weight": weights},
        pos_label="deny",
        favorable_label="ok",
    )


def test_regression_metrics_equal_cv_results():
    target = X[:, 0] + X[:, 1] ** 2
    params = {"sensitive_features": groups}
    assert_matches_cv_results(LinearRegression(), X, target, REGRESSION_NAMES, params)


@pytest.mark.slow
def test_metrics_of_several_attributes_equal_cv_results():
    X, y, people = make_people_data()
    assert_matches_cv_results(
        LogisticRegression(),
        X,
        y,
        [PARITY, f"{PARITY}[sex]"],
        {"sensitive_features": people},
        compare=["sex", Attribute("race", probabilities=RACES, reference="white")],
    )


def test_outer_cross_validation_uses_the_settings_and_groups_of_the_search():
    # The search compares "c", of which a test fold has under 50 samples, but not "d".
    group_labels = np.tile([*"aaaaaaaabbbbbbbbccc", "d"], 30)
    labels = np.where(y, "deny", "ok")
    search = FairGridSearchCV(
        LogisticRegression(), {"C": [0.1, 1]}, pos_label="deny", cv=2
    )
    with (
        config_context(enable_metadata_routing=True),
        pytest.warns(UserWarning, match="smaller than min_group_size"),
    ):
        scores = cross_validate(
            search,
            X,
            labels,
            scoring={"accuracy": "accuracy", "parity": get_fairness_scorer(PARITY)},
            cv=KFold(3),
            params={"sensitive_features": group_labels},
            return_estimator=True,
            return_indices=True,
        )
    for fold, test in enumerate(scores["indices"]["test"]):
        test = test[group_labels[test] != "d"]
        is_denied = scores["estimator"][fold].predict(X[test]) == "deny"
        expected = fair.demographic_parity_ratio(
            y[test], is_denied, sensitive_features=group_labels[test]
        )
        assert scores["test_parity"][fold] == pytest.approx(expected)


@pytest.mark.slow
def test_scorer_selects_the_fairest_candidate_in_both_grid_searches():
    scorer = get_fairness_scorer("demographic_parity_difference")
    arguments = (LogisticRegression(), {"C": [1e-4, 1.0]})
    with config_context(enable_metadata_routing=True):
        reference = GridSearchCV(*arguments, scoring=scorer, cv=2)
        search = FairGridSearchCV(*arguments, scoring=scorer, cv=2, alpha=1)
        for estimator in (reference, search):
            estimator.fit(X, y, sensitive_features=groups)
    assert reference.best_score_ == reference.cv_results_["mean_test_score"].max() <= 0
    assert search.best_score_ == pytest.approx(reference.best_score_)
    assert b"skfair_search._metrics" not in pickle.dumps(search)


@pytest.mark.slow
def test_alias_and_custom_metric_survive_pickling():
    metric = make_fairness_metric(
        fair.equalized_odds_difference, greater_is_better=False
    )
    scorers = {
        "custom": get_fairness_scorer(metric),
        "named": get_fairness_scorer(fair.equalized_odds_difference),
    }
    for scorer in scorers.values():
        scorer.set_score_request(sensitive_features="sex")
    scoring = pickle.loads(pickle.dumps(scorers))
    with config_context(enable_metadata_routing=True):
        scores = cross_validate(
            MODEL, X, y, scoring=scoring, cv=2, params={"sex": groups}
        )
    assert_allclose(scores["test_custom"], scores["test_named"])
    assert (scores["test_named"] < 0).all()


@pytest.mark.parametrize("is_routing_enabled", [False, True])
def test_missing_groups_raise_an_error_that_names_the_fix(is_routing_enabled):
    with (
        config_context(enable_metadata_routing=is_routing_enabled),
        pytest.raises(ValueError, match=r"enable_metadata_routing=True.*params="),
    ):
        cross_validate(
            MODEL, X, y, scoring=get_fairness_scorer(PARITY), error_score="raise"
        )


def test_only_metrics_that_need_labels_need_y_true():
    scorer = get_fairness_scorer(PARITY)
    expected = scorer(MODEL, X, y, sensitive_features=groups)
    assert scorer(MODEL, X, sensitive_features=groups) == expected
    with pytest.raises(ValueError, match="equalized_odds_ratio needs labels"):
        get_fairness_scorer("equalized_odds_ratio")(MODEL, X, sensitive_features=groups)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("demographic_parity", {}, "not a fairness metric.*demographic_parity_ratio"),
        ("accuracy", {}, "not a fairness metric"),
        (len, {}, "make_fairness_metric"),
        (PARITY, {"min_group_size": -1}, "min_group_size"),
    ],
)
def test_invalid_arguments_raise_at_once(name, settings, message):
    with pytest.raises(ValueError, match=message):
        get_fairness_scorer(name, **settings)
