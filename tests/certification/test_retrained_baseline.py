"""An earlier search's `best_estimator_` as the `baseline` of a search."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skfair_search import (
    Attribute,
    DecisionRuleClassifier,
    FairRandomSearchCV,
    MitigatedClassifier,
)
from tests.support import make_biased_data

X, y, sensitive = make_biased_data(400)
rng = np.random.default_rng(0)
WEIGHTS = rng.exponential(size=len(y))
CLUSTERS = rng.integers(60, size=len(y))
SCORERS = ["accuracy", "neg_log_loss"]


def make_model(has_requests=False):
    scaler, classifier = StandardScaler(), LogisticRegression(C=0.05)
    if has_requests:
        scaler.set_fit_request(sample_weight=True)
        classifier.set_fit_request(sample_weight=True)
    return make_pipeline(scaler, classifier)


def make_search(model, **params):
    defaults = {"n_iter": "all", "threshold": None, "random_state": 0}
    return FairRandomSearchCV(
        model, {"logisticregression__C": [0.05]}, **defaults | params
    )


def make_mitigated(model, **params):
    return MitigatedClassifier(model, group_costs={"a": {1: 4.0}}, **params)


def get_baseline_scores(search, name):
    results = search.cv_results_
    index = results["is_baseline"].argmax()
    return [results[f"split{k}_test_{name}"][index] for k in range(search.n_splits_)]


def make_scoring(is_weighted):
    """Return scorers with requests; call it with metadata routing on."""
    return {
        name: get_scorer(name).set_score_request(sample_weight=is_weighted)
        for name in SCORERS
    }


@pytest.mark.parametrize("is_routing", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("threshold", [None, 0.4, {"fpr": 0.2}])
@pytest.mark.slow
def test_the_baseline_has_the_scores_of_cross_validate(
    threshold, is_weighted, is_routing
):
    params = {"sensitive_features": sensitive, "groups": CLUSTERS}
    with config_context(enable_metadata_routing=is_routing):
        model = make_model(has_requests=is_routing)
        baseline = make_mitigated(model, cv=GroupKFold(3))
        if threshold is not None:
            baseline = DecisionRuleClassifier(baseline, threshold=threshold)
        scoring = make_scoring(False) if is_routing else SCORERS
        search_params = dict(params)
        if is_weighted:
            # With this name, as in `cross_validate`, the scorers get no weights.
            name = (
                "sample_weight" if is_routing else "logisticregression__sample_weight"
            )
            search_params[name] = params["sample_weight"] = WEIGHTS
        settings = {"cv": GroupKFold(2), "scoring": scoring}
        search = make_search(model, baseline=baseline, refit="accuracy", **settings)
        search.fit(X, y, **search_params)
        groups = None if is_routing else CLUSTERS
        expected = cross_validate(
            baseline, X, y, groups=groups, params=params, **settings
        )
    for name in SCORERS:
        np.testing.assert_allclose(
            get_baseline_scores(search, name), expected[f"test_{name}"]
        )


@pytest.mark.parametrize("is_routing", [False, True])
@pytest.mark.parametrize("threshold", [None, {"selection_rate": 0.3}])
@pytest.mark.slow
def test_a_deployed_model_is_retrained_with_its_mitigation(threshold, is_routing):
    params = {
        "sensitive_features": sensitive,
        "groups": CLUSTERS,
        "sample_weight": WEIGHTS,
    }
    with config_context(enable_metadata_routing=is_routing):
        model = make_model(has_requests=is_routing)
        settings = {
            "cv": GroupKFold(2),
            "scoring": make_scoring(True)["accuracy"] if is_routing else "accuracy",
            "compare": [Attribute(0, reference="b")],
            "fairness": "demographic_parity_difference",
        }
        previous = make_search(
            model, mitigate=True, threshold=threshold, alpha=0.1, **settings
        ).fit(X, y, **params)
        assert previous.best_group_costs_
        deployed = previous.best_estimator_
        search = make_search(model, baseline=deployed, **settings).fit(X, y, **params)
        folds = cross_validate(
            clone(deployed),
            X,
            y,
            groups=None if is_routing else CLUSTERS,
            params=params,
            cv=GroupKFold(2),
            scoring=settings["scoring"],
            return_estimator=True,
            return_indices=True,
        )
    expected = [
        fitted.score(X[test], y[test], sample_weight=WEIGHTS[test])
        for fitted, test in zip(
            folds["estimator"], folds["indices"]["test"], strict=True
        )
    ]
    np.testing.assert_allclose(get_baseline_scores(search, "score"), expected)
    retrained = search.baseline_estimator_
    np.testing.assert_allclose(retrained.predict_proba(X), deployed.predict_proba(X))
    np.testing.assert_array_equal(retrained.predict(X), deployed.predict(X))


@pytest.mark.parametrize("is_routing", [False, True])
def test_groups_reach_a_baseline_search_if_cv_lists_the_splits(is_routing):
    splits = list(GroupKFold(2).split(X, y, CLUSTERS))
    baseline = GridSearchCV(LogisticRegression(), {"C": [0.01, 1]}, cv=GroupKFold(3))
    with config_context(enable_metadata_routing=is_routing):
        search = make_search(make_model(), baseline=baseline, cv=splits)
        search.fit(X, y, sensitive_features=sensitive, groups=CLUSTERS)
    expected = cross_validate(baseline, X, y, cv=splits, params={"groups": CLUSTERS})
    np.testing.assert_allclose(
        get_baseline_scores(search, "score"), expected["test_score"]
    )


def test_a_baseline_with_a_second_operating_point_can_be_retrained():
    mitigated = make_mitigated(make_model(), cv=GroupKFold(2))
    baseline = DecisionRuleClassifier(mitigated, threshold={"fpr": 0.2})
    params = {"sensitive_features": sensitive, "groups": CLUSTERS}
    search = make_search(
        make_model(), baseline=baseline, cv=GroupKFold(2), threshold={"fpr": 0.1}
    ).fit(X, y, **params)
    retrained = clone(search.baseline_estimator_).fit(X, y, **params)
    assert retrained.threshold_ == pytest.approx(search.baseline_estimator_.threshold_)
