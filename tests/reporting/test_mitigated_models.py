"""The summary and the report state how the deployed model was trained."""

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TimeSeriesSplit
from sklearn.svm import LinearSVC

from skfair_search import (
    DecisionRuleClassifier,
    FairRandomSearchCV,
    MitigatedClassifier,
    audit,
    write_report,
)
from skfair_search._reporting.descriptions import describe_decision_rule
from skfair_search._reporting.search_view import SearchView
from tests.released.test_released import FINISHED_CASES, load_case
from tests.support import make_biased_data, make_people_data

X, Y, GROUPS = make_biased_data(300)
COSTS = {"a": {1: 3.0}}
USED_COSTS = "an error cost more in some groups than in others"


def select_mitigated(cv_results):
    return list(map(bool, cv_results["group_costs"])).index(True)


def select_baseline(cv_results):
    return int(np.argmax(cv_results["is_baseline"]))


def fit_search(estimator=None, space=None, groups=GROUPS, **params):
    estimator = LogisticRegression() if estimator is None else estimator
    params = {"n_iter": "all", "cv": 3, "random_state": 0} | params
    search = FairRandomSearchCV(estimator, space or {"C": [1.0]}, **params)
    return search.fit(X, Y, sensitive_features=groups)


def get_summary(search):
    return " ".join(str(search.summary()).split())


def render_report(search, directory):
    path = directory / "report.html"
    write_report(search, path, X=X, y=Y, sensitive_features=GROUPS)
    return path.read_text(encoding="utf-8")


@pytest.mark.slow
def test_calibration_errors_and_the_calibrated_threshold_are_stated(tmp_path):
    search = fit_search(mitigate=True, refit=select_mitigated, threshold=0.3)
    summary, report = get_summary(search), render_report(search, tmp_path)
    errors = search.best_estimator_.estimator_.calibration_errors_
    assert errors.keys() == {"a", "b"}
    for group, error in errors.items():
        assert f"{error:.2g} for {group}" in summary
    assert "calibrated out of fold" in report and "do not take them" not in report
    assert f"calibrated probabilities, {search.best_threshold_:.4g} gives" in report


def test_only_the_largest_calibration_errors_are_listed():
    groups = np.resize(list("abcdef"), len(X))
    model = MitigatedClassifier(LogisticRegression(), group_costs=COSTS)
    search = fit_search(model, {"cv": [2]}, groups)
    errors = search.best_estimator_.calibration_errors_
    worst = max(errors, key=errors.get)
    assert f"remains is {errors[worst]:.2g} for {worst}, " in get_summary(search)
    assert "no larger for 2 other groups" in get_summary(search)


@pytest.mark.slow
def test_a_model_without_probabilities_is_not_called_calibrated(tmp_path):
    search = fit_search(LinearSVC(), mitigate=True, refit=select_mitigated)
    assert "calibration error" not in get_summary(search)
    assert "do not take them for calibrated" in render_report(search, tmp_path)


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("has_rule", [False, True])
@pytest.mark.slow
def test_a_mitigated_baseline_trained_on_the_groups(is_frozen, has_rule, tmp_path):
    baseline = MitigatedClassifier(LogisticRegression(), group_costs=COSTS, cv=2)
    if has_rule:
        baseline = DecisionRuleClassifier(baseline, threshold=0.4)
    if is_frozen:
        baseline = FrozenEstimator(baseline.fit(X, Y, sensitive_features=GROUPS))
    search = fit_search(baseline=baseline, refit=select_baseline)
    assert USED_COSTS in get_summary(search)
    assert "calibration error that remains" in get_summary(search)
    assert f"Used: {USED_COSTS}" in render_report(search, tmp_path)


def test_a_baseline_with_only_a_threshold_did_not_train_on_the_groups():
    baseline = DecisionRuleClassifier(LogisticRegression(), threshold=0.4)
    search = fit_search(baseline=baseline, refit=select_baseline)
    assert "used to train" not in get_summary(search)


@pytest.mark.parametrize("costs", [COSTS, None])
def test_a_searched_wrapper_uses_the_groups_only_with_costs(costs):
    booster = GradientBoostingClassifier(max_depth=1, random_state=0)
    model = MitigatedClassifier(booster, group_costs=costs, cv=2)
    summary = get_summary(fit_search(model, {"estimator__n_estimators": [2, 4]}))
    assert ("used to train the selected model" in summary) == bool(costs)
    assert (USED_COSTS in summary) == bool(costs)


def test_an_audit_does_not_inherit_the_attributes_of_the_costs():
    X, y, people = make_people_data(300)
    model = MitigatedClassifier(LogisticRegression(), compare=["sex", "age"]).fit(X, y)
    table = audit(model, X, y, sensitive_features=people["sex"])
    expected = audit(model.estimator_, X, y, sensitive_features=people["sex"])
    assert str(table) == str(expected)


@pytest.mark.parametrize("threshold", [{"fpr": 0.2}, "search"], ids=str)
@pytest.mark.parametrize(("cv", "n_out_of_fold"), [(3, 300), (TimeSeriesSplit(2), 100)])
@pytest.mark.slow
def test_the_report_counts_the_samples_that_set_the_threshold(
    threshold, cv, n_out_of_fold, tmp_path
):
    report = render_report(fit_search(threshold=threshold, cv=cv), tmp_path)
    assert f"from {n_out_of_fold} out-of-fold predictions" in report
    assert "300 of the 300 samples" in report


@pytest.mark.parametrize(("saved_format", "name"), FINISHED_CASES)
@pytest.mark.filterwarnings("ignore")
def test_released_searches_claim_no_out_of_fold_deployment(saved_format, name):
    search, _ = load_case(name, saved_format=saved_format)
    description = describe_decision_rule(SearchView(search), search.best_index_)
    assert "out-of-fold" not in description and "calibrated" not in description
    assert "calibration error that remains" not in get_summary(search)
