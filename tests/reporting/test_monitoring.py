"""Audits and certificates without labels, and audits of logged predictions."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.postprocessing import ThresholdOptimizer
from pandas.testing import assert_frame_equal
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier

from skfair_search import (
    Attribute,
    FairGridSearchCV,
    FairlearnClassifier,
    audit,
    audit_predictions,
    certify,
)
from tests.support import RACES, make_biased_data, make_people_data

X, y, groups = make_biased_data(n_groups=3)
WORDS = np.where(y, "approve", "deny")
GRADES = np.array(["low", "mid", "top"])[make_biased_data(n_groups=3, n_classes=3)[1]]
AMOUNTS = X[:, 0] + X[:, 2] ** 2
MODEL = LogisticRegression().fit(X, y)
REGRESSOR = LinearRegression().fit(X, AMOUNTS)
Y_PRED, Y_SCORE = MODEL.predict(X), MODEL.predict_proba(X)[:, 1]
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, len(y))
CLUSTERS = np.arange(len(y)) // 3
PARITY = "demographic_parity_ratio"
SETTINGS = {
    "plain": {},
    "weights": {"sample_weight": WEIGHTS},
    "clusters": {"groups": CLUSTERS},
    "missing groups": {"sensitive_features": np.where(groups == "c", None, groups)},
}
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def get_metric_names(table):
    return [name for name in table if f"{name}_difference" in table]


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_audit_without_labels_is_part_of_the_audit_with_labels(settings):
    settings = {"sensitive_features": groups, "favorable_label": 0} | settings
    table, expected = audit(MODEL, X, **settings), audit(MODEL, X, y, **settings)
    names = get_metric_names(table)
    assert names == ["favorable_rate", "selection_rate", "scoring_rate"]
    assert_frame_equal(table, expected[table.columns])
    omitted_names = [name for name in get_metric_names(expected) if name not in names]
    assert table.attrs["needs_labels"] == omitted_names
    assert expected.attrs["needs_labels"] == []


def test_regressor_is_audited_without_labels():
    table = audit(REGRESSOR, X, None, sensitive_features=groups)
    expected = audit(REGRESSOR, X, AMOUNTS, sensitive_features=groups)
    assert get_metric_names(table) == ["mean_prediction", "scoring_rate"]
    assert_frame_equal(table, expected[table.columns])


@pytest.mark.slow
def test_search_is_monitored_with_its_settings_and_estimated_groups():
    X, y, people = make_people_data(1800)
    compare = ["sex", Attribute("race", probabilities=RACES)]
    search = FairGridSearchCV(
        LogisticRegression(),
        {"C": [1.0]},
        compare=compare,
        pos_label="deny",
        favorable_label="approve",
        threshold={"selection_rate": 0.3},
        fairness="adverse_impact_ratio",
        cv=2,
    )
    labels = np.where(y, "deny", "approve")
    search.fit(X[:900], labels[:900], sensitive_features=people[:900])
    X, labels, people = X[900:], labels[900:], people[900:]
    table = audit(search, X, sensitive_features=people)
    expected = audit(search, X, labels, sensitive_features=people)
    assert_frame_equal(table, expected[table.columns])
    assert "true_positive_rate" in table.attrs["needs_labels"]
    settings = {"sensitive_features": people, "constraints": {"fairness": 0.2}}
    unlabeled, labeled = (
        certify(search, X, targets, **settings).constraints["adverse_impact_ratio"]
        for targets in (None, labels)
    )
    assert unlabeled.estimate == pytest.approx(labeled.estimate)
    assert unlabeled.bound == pytest.approx(labeled.bound, abs=0.02)


@pytest.mark.slow
def test_model_that_predicts_with_groups_is_audited_without_labels():
    model = FairlearnClassifier(ThresholdOptimizer(estimator=LogisticRegression()))
    model.fit(X, y, sensitive_features=groups)
    table = audit(model, X, sensitive_features=groups)
    expected = audit(model, X, y, sensitive_features=groups)
    assert_frame_equal(table, expected[table.columns])


@pytest.mark.parametrize("name", ["plain", "weights", "clusters"])
def test_certificate_of_selection_rates_does_not_depend_on_labels(name):
    settings = SETTINGS[name] | {
        "sensitive_features": groups,
        "constraints": {PARITY: 0.2, "selection_rate": (0.3, 0.7)},
    }
    certificate = certify(MODEL, X, **settings)
    assert certificate.passed
    for title, expected in certify(MODEL, X, y, **settings).constraints.items():
        test = certificate.constraints[title]
        assert test.estimate == pytest.approx(expected.estimate)
        assert test.bound == pytest.approx(expected.bound)


def test_regressor_is_certified_without_labels():
    names = [
        "mean_prediction_difference",
        "standardized_mean_difference",
        "prediction_distribution_difference",
    ]
    settings = {"sensitive_features": groups, "constraints": dict.fromkeys(names, 2)}
    tests = certify(REGRESSOR, X, None, **settings).constraints
    expected = certify(REGRESSOR, X, AMOUNTS, **settings).constraints
    for name in (names[0], names[2]):
        assert tests[name] == expected[name]
    assert tests[names[1]].estimate == expected[names[1]].estimate
    assert tests[names[1]].bound == pytest.approx(expected[names[1]].bound, abs=0.1)


def test_constraint_that_needs_labels_is_refused_and_the_others_run():
    constraints = {PARITY: 0.2, "equal_opportunity_ratio": 0.1, "model_size": 1e6}
    certificate = certify(
        MODEL,
        X,
        sensitive_features=groups,
        constraints=constraints,
        baseline=MODEL,
        max_loss=0.5,
    )
    passed = [name for name, test in certificate.constraints.items() if test.passed]
    assert passed == [PARITY, "model_size"]
    assert not certificate.passed
    assert np.isnan(certificate.constraints["equal_opportunity_ratio"].estimate)
    assert "equal_opportunity_ratio, loss in accuracy. It needs" in certificate.message


@pytest.mark.parametrize(
    "name",
    ["accuracy", "fpr", "roc_auc", "calibration_difference", "shift_sensitivity"],
)
def test_certify_raises_if_every_test_needs_labels(name):
    with pytest.raises(ValueError, match=f"labels are needed for '{name}'"):
        certify(MODEL, X, None, sensitive_features=groups, constraints={name: 0.5})


def test_serially_dependent_predictions_are_not_certified():
    repeated = np.repeat(X, 5, axis=0)
    repeated += np.random.default_rng(0).normal(scale=0.01, size=repeated.shape)
    with pytest.raises(ValueError, match="adjacent samples"):
        certify(MODEL, repeated, constraints={"selection_rate": 0.9})


def test_clusterer_is_certified_with_its_own_scorer():
    model = KMeans(2, random_state=0).fit(X)
    certificate = certify(
        model,
        X,
        scoring=lambda model, X, y=None: model.score(X) / len(X),
        constraints={"score": -10},
    )
    estimate = certificate.constraints["score"].estimate
    assert estimate == pytest.approx(model.score(X) / len(X))


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize("y_true", [None, y], ids=["unlabeled", "labeled"])
def test_logged_predictions_give_the_audit_of_the_model(y_true, settings):
    settings = {"sensitive_features": groups} | settings
    assert_frame_equal(
        audit_predictions(Y_PRED, y_true, y_score=Y_SCORE, **settings),
        audit(MODEL, X, y_true, **settings),
    )


@pytest.mark.parametrize("model", [LogisticRegression(), RidgeClassifier()])
def test_one_score_column_belongs_to_the_positive_class(model):
    model.fit(X, WORDS)
    # "approve" is the first of classes_.
    has_probabilities = hasattr(model, "predict_proba")
    scores = (
        model.predict_proba(X)[:, 0]
        if has_probabilities
        else -model.decision_function(X)
    )
    settings = {
        "sensitive_features": groups,
        "pos_label": "approve",
        "favorable_label": "deny",
    }
    assert_frame_equal(
        audit_predictions(model.predict(X), WORDS, y_score=scores, **settings),
        audit(model, X, WORDS, **settings),
    )


@pytest.mark.slow
def test_multiclass_score_columns_are_matched_by_order_labels_or_name():
    model = LogisticRegression().fit(X, GRADES)
    expected = audit(model, X, GRADES, sensitive_features=groups)
    scores = pd.DataFrame(model.predict_proba(X), columns=model.classes_)
    order = ["top", "low", "mid"]
    for arguments in (
        {"y_score": scores.to_numpy()},
        {"y_score": scores[order].to_numpy(), "labels": order},
        {"y_score": scores[order]},
    ):
        table = audit_predictions(
            model.predict(X), GRADES, sensitive_features=groups, **arguments
        )
        assert_frame_equal(table, expected)


def test_regression_is_inferred_or_requested():
    y_pred = REGRESSOR.predict(X)
    assert_frame_equal(
        audit_predictions(y_pred, AMOUNTS, sensitive_features=groups),
        audit(REGRESSOR, X, AMOUNTS, sensitive_features=groups),
    )
    rounded = pd.Series(y_pred.round().astype(int))
    table = audit_predictions(rounded, sensitive_features=groups, task="regression")
    np.testing.assert_allclose(table["mean_prediction"], rounded.groupby(groups).mean())


@pytest.mark.parametrize("container", ["list", "category", "nullable", "polars"])
@pytest.mark.slow
def test_containers_give_the_same_table(container):
    def convert_values(values):
        if container == "polars":
            return pytest.importorskip("polars").Series(values)
        if container == "list":
            return values.tolist()
        series = pd.Series(values, index=np.arange(len(values))[::-1])
        return (
            series.astype("category")
            if container == "category"
            else series.convert_dtypes()
        )

    words = np.where(Y_PRED, "approve", "deny")
    expected = audit(MODEL, X, y, sensitive_features=groups)
    for y_pred, y_true, pos_label in [(words, WORDS, "approve"), (Y_PRED > 0, y, None)]:
        table = audit_predictions(
            convert_values(y_pred),
            convert_values(y_true),
            y_score=convert_values(Y_SCORE),
            sensitive_features=convert_values(groups),
            pos_label=pos_label,
        )
        assert_frame_equal(table, expected)


@pytest.mark.parametrize(
    ("decision", "settings"),
    [(0, {}), (False, {}), ("deny", {"labels": ["deny", "ok"], "pos_label": "ok"})],
)
def test_log_without_positive_decisions_has_a_selection_rate_of_0(decision, settings):
    table = audit_predictions(
        [decision] * len(y), sensitive_features=groups, **settings
    )
    assert table["selection_rate"].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_pred": None}, "pass them as y_pred"),
        ({"y_pred": [], "sensitive_features": []}, "no samples"),
        ({"y_pred": X}, "y_pred must be one column"),
        ({"y_pred": np.where(y, 1, None)}, "y_pred contains NaN"),
        ({"y_true": np.where(y, 1, np.nan)}, "y_true contains NaN"),
        ({"y_true": y[1:]}, "y_true has 599 rows, but y_pred has 600"),
        ({"y_true": WORDS}, "mix text with other types"),
        ({"y_pred": WORDS}, "Name it with pos_label"),
        ({"y_pred": WORDS, "pos_label": "aprove"}, "not among the classes"),
        ({"y_pred": ["deny"] * 600}, "List all classes in labels"),
        ({"labels": [1, 2]}, "labels must list"),
        ({"y_pred": Y_SCORE, "y_true": y}, "the scores as y_score"),
        ({"y_pred": Y_SCORE, "y_score": Y_SCORE}, "y_score applies to classification"),
        ({"y_pred": Y_SCORE, "task": "classification"}, "fractional numbers"),
        ({"y_pred": WORDS, "task": "regression"}, "y_pred must be numeric"),
        ({"y_pred": GRADES, "y_score": Y_SCORE}, "a column for each of the classes"),
        ({"y_score": np.full(600, np.inf)}, "y_score contains infinity"),
        ({"y_pred": np.arange(600) % 10, "y_true": y}, "the scores as y_score"),
        ({"y_pred": np.arange(600)}, "600 distinct whole numbers. Set task"),
        ({"task": "ranking"}, "task must be one of"),
        ({"sensitive_features": None}, "compares groups"),
        (
            {
                "y_score": pd.Series(Y_SCORE),
                "sensitive_features": pd.Series(groups)[::-1],
            },
            "sensitive_features has the index labels of y_score in another order",
        ),
    ],
)
def test_invalid_log_raises(change, message):
    with pytest.raises(ValueError, match=message):
        audit_predictions(**{"y_pred": Y_PRED, "sensitive_features": groups, **change})
