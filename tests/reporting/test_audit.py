import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from fairlearn.postprocessing import ThresholdOptimizer
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression

from skfair_search import Attribute, FairlearnClassifier, audit, certify
from tests.reporting.searches import fit_search, get_data
from tests.support import RACES, make_biased_data, make_people_data

X, y, groups = make_biased_data(n_groups=3)
MODEL = LogisticRegression().fit(X, y)
RATES = {
    function.__name__: function
    for function in (
        fair.selection_rate,
        fair.true_positive_rate,
        fair.false_positive_rate,
        fair.false_negative_rate,
        fair.true_negative_rate,
        metrics.accuracy_score,
        metrics.precision_score,
        metrics.f1_score,
    )
}
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, len(y))


def make_metric_frame(functions, y_true, predicted, weights=None):
    params = {name: {"sample_weight": weights} for name in functions}
    return fair.MetricFrame(
        metrics=functions,
        y_true=y_true,
        y_pred=predicted,
        sensitive_features=groups,
        sample_params=None if weights is None else params,
    )


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_rates_and_ratios_are_fairlearns(weights):
    table = audit(MODEL, X, y, sensitive_features=groups, sample_weight=weights)
    frame = make_metric_frame(RATES, y, MODEL.predict(X), weights)
    assert table["count"].to_dict() == pd.Series(groups).value_counts().to_dict()
    assert_allclose(table[list(RATES)], frame.by_group)
    for name in RATES:
        assert table[f"{name}_ratio"].min() == pytest.approx(frame.ratio()[name])
        assert table[name].between(table[f"{name}_low"], table[f"{name}_high"]).all()
    assert (
        table["false_positive_rate_ratio"][table["false_positive_rate"].idxmin()] == 1
    )
    assert table["selection_rate_ratio"][table["selection_rate"].idxmax()] == 1


@pytest.mark.parametrize("weights", [None, np.full(len(y), 0.1), np.full(len(y), 1000)])
def test_intervals_are_clopper_pearsons_whatever_the_scale_of_the_weights(weights):
    row = audit(
        MODEL, X, y, sensitive_features=groups, confidence=0.9, sample_weight=weights
    ).loc["b"]
    y_pred = MODEL.predict(X)[(groups == "b") & (y == 1)]
    expected = stats.binomtest(y_pred.sum(), len(y_pred)).proportion_ci(0.9)
    assert_allclose([row.true_positive_rate_low, row.true_positive_rate_high], expected)


def test_regression_errors_are_fairlearns_with_intervals_near_students():
    target = X[:, 1] + X[:, 2] ** 2
    model = LinearRegression().fit(X, target)
    table = audit(model, X, target, sensitive_features=groups)
    functions = {
        "mean_absolute_error": metrics.mean_absolute_error,
        "mean_squared_error": metrics.mean_squared_error,
        "mean_prediction": fair.mean_prediction,
    }
    frame = make_metric_frame(functions, target, model.predict(X))
    assert_allclose(table[list(functions)], frame.by_group)
    assert_allclose(table["mean_squared_error_ratio"].min(), frame.ratio().iloc[1])
    student = stats.ttest_1samp(
        model.predict(X)[groups == "a"], 0
    ).confidence_interval()
    interval = table.loc["a", ["mean_prediction_low", "mean_prediction_high"]]
    assert_allclose(interval.to_numpy(float), student, atol=0.03)


def test_multiclass_rates_are_each_class_against_the_rest():
    labels = np.array(["low", "mid", "top"])[
        make_biased_data(n_groups=3, n_classes=3)[1]
    ]
    model = LogisticRegression().fit(X, labels)
    predicted = model.predict(X)
    every = audit(model, X, labels, sensitive_features=groups)
    one = audit(model, X, labels, sensitive_features=groups, pos_label="mid")
    expected = make_metric_frame(RATES, labels == "mid", predicted == "mid").by_group
    for name in RATES.keys() - {"accuracy_score"}:
        assert_allclose(every[f"{name}[mid]"], expected[name])
        assert_allclose(one[name], expected[name])
    accuracy = pd.Series(predicted == labels).groupby(groups).mean()
    assert_allclose(one["accuracy_score"], accuracy)


def test_string_labels_need_a_positive_class():
    words = np.where(y, "bad", "good")
    model = LogisticRegression().fit(X, words)
    with pytest.raises(ValueError, match=r"'bad', 'good'\. Name it with pos_label"):
        audit(model, X, words, sensitive_features=groups)
    pd.testing.assert_frame_equal(
        audit(model, X, words, sensitive_features=groups, pos_label="bad"),
        audit(MODEL, X, y, sensitive_features=groups),
    )


@pytest.mark.filterwarnings("error")
def test_small_and_unknown_groups_are_marked_and_do_not_set_the_best():
    hits = np.flatnonzero((MODEL.predict(X) == 1) & (y == 1))
    group_labels = np.where(groups == "c", "Unknown", groups).astype(object)
    group_labels[hits[:3]], group_labels[hits[3:63]] = "tiny", None
    table = audit(MODEL, X, y, sensitive_features=group_labels)
    assert list(table.index) == ["Unknown", "a", "b", "tiny", "unknown (missing)"]
    assert list(table.index[table["is_small"]]) == ["tiny"]
    assert list(table["is_unknown"]) == [False] * 4 + [True]
    assert table["count"].sum() == len(y)
    assert table["selection_rate_ratio"].iloc[:3].max() == 1
    assert (table["selection_rate_ratio"].iloc[3:] > 1).all()
    assert table.loc["tiny"].filter(like="false_positive_rate").isna().all()


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_threshold_optimizer_predicts_with_the_groups(is_wrapped):
    model = ThresholdOptimizer(estimator=LogisticRegression())
    model = FairlearnClassifier(model) if is_wrapped else model
    model.fit(X, y, sensitive_features=groups)
    mitigated, plain = (
        np.ptp(audit(fitted, X, y, sensitive_features=groups)["selection_rate"])
        for fitted in (model, MODEL)
    )
    assert mitigated < plain / 2


def test_a_search_is_audited_with_its_decision_rule():
    search, rows = fit_search("one split"), get_data("one split")
    selected = pd.Series(search.predict(rows["X"])).groupby(rows["sensitive_features"])
    assert_allclose(audit(search, **rows)["selection_rate"], selected.mean())
    with pytest.raises(NotFittedError, match="No result could be certified"):
        audit(fit_search("uncertified"), **rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sensitive_features": None}, "compares groups"),
        ({"sensitive_features": groups[1:]}, "599 rows, but X has 600"),
        ({"y": X[:, 0]}, "needs classes in y"),
        ({"y": X[:, :2] > 0}, "one column of y"),
        ({"groups": groups[1:]}, "groups has 599 rows"),
        ({"compare": ["sex"]}, "no column 'sex'"),
        ({"confidence": 95}, "confidence"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        audit(MODEL, **{"X": X, "y": y, "sensitive_features": groups, **change})


def test_score_metrics_match_reference_implementations():
    table, scores = (
        audit(MODEL, X, y, sensitive_features=groups),
        MODEL.predict_proba(X)[:, 1],
    )
    area = make_metric_frame({"area": metrics.roc_auc_score}, y, scores).by_group[
        "area"
    ]
    assert_allclose(table["roc_auc_score"], area)
    assert_allclose(table["roc_auc_score_difference"], area - area.max())
    residuals = pd.Series(scores - y).groupby([groups, (10 * scores).astype(int)]).sum()
    assert_allclose(
        table["calibration"], residuals.abs().groupby(level=0).sum() / table["count"]
    )
    # The model is of the family that made the labels, so it is all but calibrated.
    assert (table["calibration_low"] == 0).all()
    above = pd.Series(scores > np.median(scores)).groupby(groups).mean()
    assert_allclose(table["scoring_rate"], above)
    assert_allclose(table["scoring_rate_ratio"], above / above.max())


def test_intervals_of_disparities_are_near_the_textbook_ones():
    X, y, groups = make_biased_data(6000, n_groups=3)
    row = audit(MODEL, X, y, sensitive_features=groups).loc["a"]
    (k, n), (best, m) = (
        (MODEL.predict(X[groups == g]).sum(), sum(groups == g)) for g in "ac"
    )
    katz = stats.contingency.relative_risk(k, n, best, m).confidence_interval()
    assert_allclose(
        [row.selection_rate_ratio_low, row.selection_rate_ratio_high], katz, atol=0.003
    )
    error = 1.96 * np.sqrt(k * (n - k) / n**3 + best * (m - best) / m**3)
    assert_allclose(
        [row.selection_rate_difference_low, row.selection_rate_difference_high],
        k / n - best / m + np.array([-error, error]),
        atol=0.002,
    )


def test_repeating_people_does_not_narrow_an_interval_given_their_clusters():
    rows, name = np.tile(np.arange(len(y)), 4), "selection_rate_ratio"
    repeated = {"X": X[rows], "y": y[rows], "sensitive_features": groups[rows]}
    once, unclustered, clustered = (
        table.loc["a", f"{name}_high"] - table.loc["a", f"{name}_low"]
        for table in (
            audit(MODEL, X, y, sensitive_features=groups),
            audit(MODEL, **repeated),
            audit(MODEL, **repeated, groups=rows),
        )
    )
    assert unclustered < 0.55 * once and clustered == pytest.approx(once, rel=0.15)


def test_clustered_intervals_at_0_and_1_count_clusters_and_not_samples():
    # 10 people per group and label, each with 25 samples that are classified correctly.
    people = np.arange(1000) // 25
    labels, group_labels = people % 2, people // 20
    features = labels[:, None]
    model = LogisticRegression().fit(features, labels)
    row = audit(
        model, features, labels, sensitive_features=group_labels, groups=people
    ).iloc[0]
    expected_low = stats.binomtest(10, 10).proportion_ci().low
    assert row.true_positive_rate_low == pytest.approx(expected_low)
    assert row.false_positive_rate_high == pytest.approx(1 - expected_low)
    assert row.roc_auc_score_low == pytest.approx(expected_low)
    assert row.accuracy_score_low == pytest.approx(
        stats.binomtest(20, 20).proportion_ci().low
    )


def test_intervals_from_blocks_of_many_clusters_are_near_the_textbook_ones():
    X, y, groups = make_biased_data(12_000)
    row = audit(MODEL, X, y, sensitive_features=groups).loc["a"]
    scores, labels = MODEL.predict_proba(X[groups == "a"])[:, 1], y[groups == "a"]
    is_ordered = scores[labels == 1][:, None] > scores[labels == 0]
    delong_error = np.hypot(*(stats.sem(is_ordered.mean(axis)) for axis in (0, 1)))
    width = row.roc_auc_score_high - row.roc_auc_score_low
    assert width == pytest.approx(2 * 1.96 * delong_error, rel=0.12)


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_one_table_holds_all_attributes_and_agrees_with_the_metrics():
    X, y, people = make_people_data()
    compare = [
        Attribute("sex", reference="f"),
        ["sex", "age"],
        Attribute("race", probabilities=RACES, reference="white"),
    ]
    settings = {"sensitive_features": people, "compare": compare, "favorable_label": 0}
    table = audit(MODEL, X, y, **settings)
    parts = table.index.unique("attribute")
    assert list(parts) == ["sex", "sex & age", "race, weighted", "race, linear"]
    assert (table["count"].groupby("attribute").sum() - len(y)).abs().max() <= 1
    limits = {f"adverse_impact_ratio[{part}]": 0.5 for part in parts}
    estimates = certify(
        MODEL, X, y, constraints=limits, **settings
    ).constraints.values()
    ratios = table["favorable_rate_ratio"][~table["is_reference"]]
    assert_allclose(
        ratios.groupby("attribute").min()[parts], [f.estimate for f in estimates]
    )
    assert ratios["sex", "m"] > 1
    widths = table["favorable_rate_ratio_high"] - table["favorable_rate_ratio_low"]
    assert widths["race, linear", "black"] > widths["race, weighted", "black"] > 0


def test_one_hot_probabilities_give_the_audit_of_known_groups():
    X, y, people = make_people_data()
    people[RACES] = pd.get_dummies(people["race"])[RACES]
    compare = ["race", Attribute("r", probabilities=RACES)]
    table = audit(MODEL, X, y, sensitive_features=people, compare=compare)
    values = table.drop(columns=table.filter(regex="_low$|_high$")).astype(float)
    for estimate in ("r, weighted", "r, linear"):
        pd.testing.assert_frame_equal(values.loc[estimate], values.loc["race"])
