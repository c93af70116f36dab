"""What the report measures on the samples that it is given."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import equalized_odds_difference
from scipy import sparse, stats
from sklearn import config_context, metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from skfair_search import FairHalvingSearchCV, FairRandomSearchCV, audit
from skfair_search._estimators.deployed_model import inspect_deployed_model
from skfair_search._reporting.audit.audit_data import split_by_attribute
from skfair_search._reporting.html.evidence import SampleEvidence
from skfair_search._reporting.html.report_settings import resolve_settings
from skfair_search._reporting.html.sensitive_columns import find_sensitive_columns
from skfair_search._reporting.search_view import SearchView
from skfair_search._reporting.training_facts import get_training_size
from tests.reporting.searches import PARITY, TARGETS, X, fit_search, groups, y
from tests.support import make_biased_data, make_small_search

WEIGHTS = np.arange(len(y)) % 3 + 1
BASELINE = LogisticRegression().fit(X * [1, 0.2, 1, 1], y)


def make_evidence(
    search, X=X, y=y, groups=groups, weights=None, baseline=None, clusters=None
):
    view, deployed = SearchView(search), inspect_deployed_model(search, None)
    data = deployed.make_dataset(X, y, groups, weights, min_group_size=0)
    audit_data = split_by_attribute(data, search.min_group_size, clusters)
    settings = resolve_settings(deployed.model, data, view)
    return SampleEvidence(deployed.model, baseline, audit_data, settings)


def get_estimates(evidence):
    return {e.metric.name: e for e in evidence.performance + evidence.fairness}


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_estimates_match_scikit_learn_scipy_and_fairlearn(weights):
    search = fit_search("plain")
    estimates = get_estimates(make_evidence(search, weights=weights, baseline=BASELINE))
    indices = np.repeat(np.arange(len(y)), 1 if weights is None else weights)
    y_true = y[indices]
    for position, model in enumerate((search, BASELINE)):
        probabilities, decisions = (
            model.predict_proba(X[indices])[:, 1],
            model.predict(X[indices]),
        )
        residuals = (
            pd.Series(probabilities - y_true).groupby(probabilities * 10 // 1).sum()
        )
        expected = {
            "accuracy": metrics.accuracy_score(y_true, decisions),
            "roc_auc": metrics.roc_auc_score(y_true, probabilities),
            "KS": stats.ks_2samp(
                probabilities[y_true == 1], probabilities[y_true == 0]
            ).statistic,
            "calibration error": residuals.abs().sum() / len(indices),
            "Brier score": metrics.brier_score_loss(y_true, probabilities),
            "selection_rate": decisions.mean(),
            "equalized_odds_difference": equalized_odds_difference(
                y_true, decisions, sensitive_features=groups[indices]
            ),
        }
        values = {name: item.values[position] for name, item in estimates.items()}
        assert values == pytest.approx(expected)


@pytest.mark.slow
def test_copies_in_a_cluster_count_once_in_every_interval():
    search, people = fit_search("plain"), np.repeat(np.arange(len(y)), 100)
    copies, similar = (X[people], y[people], groups[people]), LogisticRegression(C=0.05)
    once = make_evidence(search, baseline=similar.fit(X, y))
    unclustered = make_evidence(search, *copies, baseline=similar)
    clustered = make_evidence(search, *copies, baseline=similar, clusters=people)
    errors = [
        get_estimates(e)["accuracy"].standard_errors
        for e in (once, unclustered, clustered)
    ]
    assert errors[1] == pytest.approx(errors[0] / 10, rel=0.35)
    assert errors[2] == pytest.approx(errors[0], rel=0.35)
    assert get_verdicts(clustered) == get_verdicts(once) != get_verdicts(unclustered)


def get_verdicts(evidence):
    return [row.cells[0] for row in evidence.impact_tables[0].rows]


@pytest.mark.parametrize(("rate", "label"), [("fpr", 0), ("tpr", 1)])
def test_an_operating_point_rate_is_measured_on_the_given_samples(rate, label):
    search = make_small_search(FairRandomSearchCV, threshold={rate: 0.3})
    search.fit(X, y, sensitive_features=groups)
    estimates = get_estimates(make_evidence(search))[rate]
    assert estimates.values == pytest.approx(search.predict(X)[y == label].mean())


def test_a_search_for_calibration_reports_it_by_group():
    search = make_small_search(FairRandomSearchCV, fairness="calibration_difference")
    search.fit(X, y, sensitive_features=groups)
    (table,) = make_evidence(search).table_builders[0].make_audit_tables()
    column = table.titles.index("Calibration error")
    expected = audit(search, X, y, sensitive_features=groups)["calibration"]
    assert [row.cells[column][0] for row in table.rows] == [
        f"{e:.1%}" for e in expected
    ]
    assert "mitigate" not in search.summary()


def test_groups_too_small_in_the_given_samples_are_named():
    more = np.where(np.arange(len(y)) < 20, "few", groups)
    assert make_evidence(fit_search("plain"), groups=more).uncompared_groups == ["few"]
    assert not make_evidence(fit_search("plain")).uncompared_groups


def test_estimates_of_a_regressor_and_of_several_classes():
    search, y_true = fit_search("regression"), TARGETS["regression"]
    estimates = get_estimates(make_evidence(search, y=y_true))
    assert estimates["neg_mean_squared_error"].values == pytest.approx(
        search.score(X, y_true)
    )
    errors = search.predict(X) - y_true
    assert estimates["mean absolute error"].values == pytest.approx(abs(errors).mean())
    search, y_true = fit_search("multiclass"), TARGETS["multiclass"]
    auc = metrics.roc_auc_score(y_true, search.predict_proba(X), multi_class="ovr")
    assert get_estimates(make_evidence(search, y=y_true))[
        "roc_auc"
    ].values == pytest.approx(auc)


@pytest.mark.parametrize("n_samples", [2000, 60_000])
@pytest.mark.slow
def test_errors_are_near_the_closed_form_and_differences_are_paired(n_samples):
    X, y, groups = make_biased_data(n_samples, seed=1)
    search = fit_search("blind")
    estimates = get_estimates(make_evidence(search, X, y, groups, baseline=BASELINE))[
        "accuracy"
    ]
    is_right = np.array([model.predict(X) == y for model in (search, BASELINE)]) * 1
    assert estimates.standard_errors == pytest.approx(
        stats.sem(is_right, axis=1), rel=0.3
    )
    paired = 1.96 * stats.sem(is_right[0] - is_right[1])
    assert estimates.margin == pytest.approx(paired, rel=0.3)


def test_calibration_by_decile_of_the_scores():
    probabilities = fit_search("plain").predict_proba(X)[:, 1]
    table = pd.DataFrame({"p": probabilities, "y": y})
    expected = table.groupby(pd.qcut(probabilities, 10), observed=True).mean().T
    np.testing.assert_allclose(
        make_evidence(fit_search("plain")).calibration_curves["Model"],
        expected,
    )


def test_a_scorer_gets_the_groups_and_one_that_needs_more_is_not_fatal():
    def in_a(y_true, y_pred, sensitive_features):
        return np.mean((y_true == y_pred)[sensitive_features == "a"])

    def compute_profit(y_true, y_pred, amounts):
        return amounts @ (y_true == y_pred)

    with config_context(enable_metadata_routing=True):
        scoring = {
            "in_a": metrics.make_scorer(in_a).set_score_request(
                sensitive_features=True
            ),
            "profit": metrics.make_scorer(compute_profit).set_score_request(
                amounts=True
            ),
        }
        search = make_small_search(FairRandomSearchCV, scoring=scoring)
        search.fit(X, y, sensitive_features=groups, amounts=WEIGHTS)
        estimates = get_estimates(make_evidence(search))
    assert estimates["in_a"].values == pytest.approx(in_a(y, search.predict(X), groups))
    assert estimates["profit"].exception_name == "TypeError"


def test_sensitive_columns_are_found_by_name_and_by_value():
    rng = np.random.default_rng(0)
    age, race = rng.integers(18, 70, 600), rng.choice(list("abc"), 600)
    people = pd.DataFrame(
        {"sex": groups, "band": age // 20, "race": race, "probability": rng.random(600)}
    )
    unrelated = pd.DataFrame(
        {
            "id": range(600),
            "noise": X[:, 0],
            "constant": 1,
            "label": y,
            "text": [[1]] * 600,
        }
    )
    revealing = {
        "SEX": X[:, 1],
        "gender": groups == "a",
        "age": age,
        "exact age": age + rng.random(600),
        "race_b": 1.0 * (race == "b"),
        "p": people["probability"],
    }
    assert find_sensitive_columns(unrelated.assign(**revealing), people) == list(
        revealing
    )
    repeated = np.tile(np.arange(600), 6)
    assert not find_sensitive_columns(unrelated.iloc[repeated], people.iloc[repeated])
    numbers = np.column_stack([X, groups == "a"])
    for table in (numbers, sparse.csr_matrix(numbers), numbers.tolist()):
        assert find_sensitive_columns(table, groups) == ["column 4"]


class SampleCounter(LogisticRegression):
    def fit(self, X, y):
        self.n_seen_ = len(X)
        return super().fit(X, y)


@pytest.mark.parametrize(
    ("search_class", "params"),
    [
        (FairRandomSearchCV, {}),
        (FairRandomSearchCV, {"threshold": 0.4}),
        (FairRandomSearchCV, {"threshold": "search"}),
        (FairRandomSearchCV, {"threshold": {"fpr": 0.1}, "cv": KFold(7)}),
        (FairRandomSearchCV, {"constraints": {PARITY: 0.9}}),
        (FairHalvingSearchCV, {"refit": lambda table: table["n_resources"].argmin()}),
    ],
)
@pytest.mark.slow
def test_the_training_size_matches_the_deployed_model(search_class, params):
    search = make_small_search(search_class, SampleCounter(), **params).fit(
        X, y, sensitive_features=groups
    )
    model = getattr(search.best_estimator_, "estimator_", search.best_estimator_)
    assert get_training_size(SearchView(search), search.best_index_) == model.n_seen_


def test_one_changed_cluster_is_not_a_significant_loss():
    class OneCorrection(LogisticRegression):
        def predict(self, X):
            return np.where(X[:, 0] == corrected[0], 1 - y_pred, search.predict(X))

    search = fit_search("blind")
    index = np.flatnonzero(search.predict(X) != y)[0]
    corrected, y_pred = X[index], search.predict(X)[index]
    people = np.repeat(np.arange(len(y)), 20)
    evidence = make_evidence(
        search,
        X[people],
        y[people],
        groups[people],
        baseline=OneCorrection().fit(X, y),
        clusters=people,
    )
    assert sorted(get_verdicts(evidence)) == [["no change"], ["no clear difference"]]
