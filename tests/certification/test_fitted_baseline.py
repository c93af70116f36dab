"""`certify` with a fitted `baseline`."""

from functools import cache

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, recall_score, roc_auc_score

from skfair_search import (
    DecisionRuleClassifier,
    FairRandomSearchCV,
    MitigatedClassifier,
    certify,
    make_fairness_metric,
)
from tests.certification.test_baseline import (
    FAIREST,
    FixedRateClassifier,
    fit_with_baseline,
    make_fixed_rate_data,
)
from tests.support import make_biased_data, make_small_search

X, y, sensitive = make_biased_data(600)
X_new, y_new, sensitive_new = make_biased_data(2000, seed=1)
OLD = LogisticRegression(C=0.01).fit(X[:200], y[:200])
NEW = LogisticRegression().fit(X, y)
PARITY = "demographic_parity_difference"


def get_gain(certificate, name="score"):
    return certificate.constraints[f"gain in {name}"]


def test_a_retrained_model_passes_with_no_claim_of_fairness():
    mitigated = MitigatedClassifier(LogisticRegression(), group_costs={"a": {1: 2.0}})
    model = DecisionRuleClassifier(mitigated, threshold={"selection_rate": 0.5}, cv=2)
    model.fit(X[:500], y[:500], sensitive_features=sensitive[:500])
    retrained = clone(model).fit(X, y, sensitive_features=sensitive)
    certificate = certify(
        retrained,
        X_new,
        y_new,
        sensitive_features=sensitive_new,
        baseline=model,
        max_loss=0.02,
    )
    assert certificate.passed
    assert list(certificate.constraints) == ["gain in score"]
    expected = retrained.score(X_new, y_new) - model.score(X_new, y_new)
    assert get_gain(certificate).estimate == pytest.approx(expected)
    assert "loss in accuracy  at most 0.02" in certificate.message
    assert "Fairness is not compared" in certificate.message


def test_a_loss_above_max_loss_fails():
    weak = LogisticRegression().fit(X * [0, 1, 1, 1], y)
    certificate = certify(weak, X_new, y_new, baseline=NEW, max_loss=0.01)
    assert not certificate.passed
    assert certificate.message.startswith("Not certified")
    assert certificate.advice[0].startswith("Keep the baseline")


def test_the_advice_on_a_loss_does_not_mention_groups():
    certificate = certify(NEW, X_new[:100], y_new[:100], baseline=NEW, max_loss=0.001)
    assert "More samples are needed" in certificate.message
    assert "min_group_size" not in certificate.message


@pytest.mark.parametrize("is_fairer", [False, True])
def test_fairness_adds_the_test_of_a_gain(is_fairer):
    data = make_fixed_rate_data(3000)
    baseline = FixedRateClassifier().fit(None, None)
    model = FixedRateClassifier(FAIREST).fit(None, None) if is_fairer else baseline
    certificate = certify(
        model, **data, baseline=baseline, max_loss=0.1, fairness=PARITY
    )
    assert get_gain(certificate).passed
    assert certificate.passed == get_gain(certificate, PARITY).passed == is_fairer
    assert f"gain in {PARITY}" in certificate.message


def test_fairness_takes_a_custom_metric():
    def compute_disparity(y_true, y_pred, *, sensitive_features):
        is_first = np.asarray(sensitive_features) == "a"
        return abs(y_pred[is_first].mean() - y_pred[~is_first].mean())

    metric = make_fairness_metric(compute_disparity, greater_is_better=False)
    data = {
        "X": X_new[:300],
        "y": y_new[:300],
        "sensitive_features": sensitive_new[:300],
    }
    certificate = certify(
        NEW, **data, baseline=OLD, max_loss=0.1, fairness=[metric, PARITY]
    )
    expected = get_gain(certificate, PARITY).estimate
    assert get_gain(certificate, metric.name).estimate == pytest.approx(expected)


def test_constraints_must_pass_too():
    certificate = certify(
        NEW,
        X_new,
        y_new,
        sensitive_features=sensitive_new,
        constraints={PARITY: 0.01},
        baseline=OLD,
        max_loss=0.05,
    )
    assert get_gain(certificate).passed
    assert not certificate.passed


@pytest.mark.slow
def test_a_loss_just_above_max_loss_passes_at_the_nominal_rate_at_most():
    # The baseline is always right, and the model errs on 10% of the population.
    baseline = FixedRateClassifier((0.5,)).fit(None, None)
    model = FixedRateClassifier((0.6,)).fit(None, None)
    n_samples = 200

    @cache
    def is_certified(error_count):
        values = np.resize([-1.0, 1.0], n_samples)
        values[:error_count] = 0.1
        features = np.column_stack([values, np.zeros(n_samples)])
        return certify(
            model,
            features,
            baseline.predict(features),
            baseline=baseline,
            max_loss=0.0999,
            groups=np.arange(n_samples),
        ).passed

    rng = np.random.default_rng(0)
    error_counts = rng.binomial(n_samples, 0.1, size=2000)
    pass_rate = np.mean(list(map(is_certified, error_counts)))
    assert 0 < pass_rate <= 0.05


def test_the_gain_is_weighted():
    weights = np.random.default_rng(0).exponential(size=len(y_new))
    certificate = certify(
        NEW, X_new, y_new, baseline=OLD, max_loss=0.01, sample_weight=weights
    )
    expected = NEW.score(X_new, y_new, weights) - OLD.score(X_new, y_new, weights)
    assert get_gain(certificate).estimate == pytest.approx(expected)


def test_clusters_widen_the_bound():
    clusters = np.repeat(np.arange(200), 10)
    clustered, independent = (
        get_gain(
            certify(
                NEW,
                X_new[clusters],
                y_new[clusters],
                baseline=OLD,
                max_loss=0,
                groups=groups,
            )
        )
        for groups in (clusters, np.arange(2000))
    )
    assert clustered.estimate == pytest.approx(independent.estimate)
    margin = independent.estimate - independent.bound
    assert clustered.estimate - clustered.bound > 2 * margin


@pytest.mark.parametrize("is_inherited", [False, True])
def test_pos_label_sets_the_scored_class(is_inherited):
    labels = np.array(["bad", "good"])
    model = LogisticRegression().fit(X, labels[y])
    baseline = DecisionRuleClassifier(model, threshold=0.7, pos_label="bad")
    baseline.fit(X, labels[y])
    certificate = certify(
        model,
        X_new,
        labels[y_new],
        baseline=baseline,
        max_loss=0.01,
        scoring="recall",
        pos_label=None if is_inherited else "good",
    )
    pos_label = "bad" if is_inherited else "good"
    model_recall, baseline_recall = (
        recall_score(labels[y_new], fitted.predict(X_new), pos_label=pos_label)
        for fitted in (model, baseline)
    )
    assert get_gain(certificate).estimate == pytest.approx(
        model_recall - baseline_recall
    )
    assert certificate.passed == is_inherited


def test_regressors_are_compared_by_r2():
    target, target_new = X[:, 0] + y, X_new[:, 0] + y_new
    model, baseline = Ridge().fit(X, target), Ridge(alpha=300).fit(X, target)
    certificate = certify(model, X_new, target_new, baseline=baseline, max_loss=0)
    scores = [r2_score(target_new, m.predict(X_new)) for m in (model, baseline)]
    assert get_gain(certificate).estimate == pytest.approx(scores[0] - scores[1])
    assert certificate.passed
    assert "gain in r2  at least 0" in certificate.message


@pytest.fixture(scope="module")
def search():
    search = make_small_search(FairRandomSearchCV, scoring="roc_auc")
    return search.fit(X, y, sensitive_features=sensitive)


@pytest.mark.parametrize("role", ["estimator", "baseline", "frozen baseline"])
@pytest.mark.slow
def test_a_search_supplies_its_scorer(search, role):
    models = {
        "estimator": (search, OLD),
        "baseline": (OLD, search),
        "frozen baseline": (OLD, FrozenEstimator(search)),
    }[role]
    X_test, y_test = X_new[:300], y_new[:300]
    certificate = certify(models[0], X_test, y_test, baseline=models[1], max_loss=0.1)
    scores = [roc_auc_score(y_test, m.predict_proba(X_test)[:, 1]) for m in models]
    assert get_gain(certificate).estimate == pytest.approx(scores[0] - scores[1])
    assert "loss in roc_auc" in certificate.message
    assert ("index" in certificate) == (role == "estimator")


def test_the_samples_of_a_baseline_search_are_rejected(search):
    with pytest.raises(ValueError, match="that the baseline was fitted on"):
        certify(OLD, X, y, baseline=search, max_loss=0.01)


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"baseline": LogisticRegression()}, NotFittedError, "baseline must be fitted"),
        ({"baseline": Ridge().fit(X, y)}, ValueError, "not a regressor"),
        ({"baseline": KMeans(2, random_state=0).fit(X)}, ValueError, "not a clusterer"),
        ({"baseline": clone(OLD).fit(X, y + 1)}, ValueError, "has the classes 1, 2"),
        ({"baseline": "model.joblib"}, TypeError, "with a predict method"),
        ({"baseline": None}, ValueError, "max_loss compares the model with a baseline"),
        ({"max_loss": None}, ValueError, "baseline needs max_loss"),
        ({"max_loss": -0.01}, ValueError, "at least 0"),
        ({"max_loss": np.nan}, ValueError, "must be finite"),
        ({"fairness": "recall"}, ValueError, "must be a fairness metric"),
        ({"fairness": PARITY}, ValueError, "sensitive_features"),
        ({"baseline": None, "max_loss": None}, ValueError, "nothing to certify"),
        (
            {"baseline": None, "max_loss": None, "fairness": PARITY},
            ValueError,
            "fairness compares the model with a baseline",
        ),
    ],
)
def test_invalid_input_raises(params, error, message):
    with pytest.raises(error, match=message):
        certify(NEW, X_new, y_new, **{"baseline": OLD, "max_loss": 0.01} | params)


@pytest.mark.filterwarnings("ignore:The baseline stays")
@pytest.mark.parametrize("is_beaten", [False, True])
def test_a_search_states_the_training_sizes(is_beaten):
    search = fit_with_baseline(FAIREST, max_loss=0.04 if is_beaten else 0.001)
    assert search.comparison_.is_beaten == is_beaten
    message, summary = search.comparison_.message, " ".join(search.summary().split())
    assert message.count("retrained on 6,750 of the 9,000 samples") == 1
    assert ("result 0 is trained on 6,750" in message) == is_beaten
    assert "samples in the final fit, of 9,000 6,750 6,750 6,750" in summary
    for text in (message, summary):
        assert text.count("certify(..., baseline=fitted)") == 1
