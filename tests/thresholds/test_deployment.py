"""The selected model trains on all samples, is calibrated, and can be retrained."""

import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from skfair_search import (
    DecisionRuleClassifier,
    FairRandomSearchCV,
    MitigatedClassifier,
    certify,
)
from skfair_search._stats.calibration import apply_calibration, fit_calibration
from tests.support import make_biased_data

X_ALL, Y_ALL, GROUPS_ALL = make_biased_data(21_500)
X, Y, GROUPS = X_ALL[:1500], Y_ALL[:1500], GROUPS_ALL[:1500]
X_NEW, Y_NEW, GROUPS_NEW = X_ALL[1500:], Y_ALL[1500:], GROUPS_ALL[1500:]
COSTS = {"a": {0: 0.4, 1: 3.0}, "b": {0: 0.8, 1: 1.5}}


class CountingClassifier(LogisticRegression):
    """Records the size of every training set."""

    sizes = []

    def fit(self, X, y, sample_weight=None):
        self.sizes.append(len(y))
        self.n_samples_ = len(y)
        return super().fit(X, y, sample_weight)


def fit_search(estimator=None, **params):
    params = {
        "fairness": "demographic_parity_ratio",
        "cv": 3,
        "random_state": 0,
    } | params
    estimator = CountingClassifier() if estimator is None else estimator
    search = FairRandomSearchCV(estimator, {}, n_iter="all", **params)
    return search.fit(X, Y, sensitive_features=GROUPS)


def compute_fpr(model):
    return model.predict(X_NEW)[Y_NEW == 0].mean()


@pytest.mark.parametrize("threshold", [{"fpr": 0.1}, "search"])
@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(3)], ids=["k-fold", "temporal"])
def test_a_model_with_a_threshold_trains_on_all_samples(threshold, cv):
    model = fit_search(threshold=threshold, cv=cv).best_estimator_
    assert model.estimator_.n_samples_ == len(Y)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(C=1e-4),
        SGDClassifier(random_state=0),
        RandomForestClassifier(50, random_state=0),
    ],
    ids=["scores shift", "arbitrary scale", "overfitted"],
)
@pytest.mark.slow
def test_the_operating_point_holds_on_new_samples(estimator):
    model = DecisionRuleClassifier(estimator, threshold={"fpr": 0.1}).fit(X, Y)
    # The sampling error of a rate on 750 negatives is 0.011.
    assert compute_fpr(model) == pytest.approx(0.1, abs=0.025)


def test_a_searched_threshold_keeps_its_selection_rate_if_scores_shift():
    search = fit_search(LogisticRegression(C=1e-4), threshold="search", alpha=0.5)
    rates = [
        search.refit_at(search.best_index_, X, Y, sensitive_features=GROUPS, split=k)
        .predict(X[validation])
        .mean()
        for k, (_, validation) in enumerate(StratifiedKFold(3).split(X, Y))
    ]
    assert search.predict(X).mean() == pytest.approx(np.mean(rates), abs=0.02)


def test_temporal_splits_set_the_threshold_on_the_latest_samples():
    drifted = X + np.linspace(0, 1.5, len(X))[:, None] * [0, 1, 0, 0]
    model = DecisionRuleClassifier(
        LogisticRegression(), threshold={"selection_rate": 0.2}, cv=TimeSeriesSplit(3)
    ).fit(drifted, Y)
    assert model.predict(drifted[-375:]).mean() == pytest.approx(0.2, abs=0.03)
    assert model.predict(drifted).mean() < 0.15


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"threshold": 0.4},
        {"threshold": {"fpr": 0.1}, "cv": KFold(3, shuffle=True)},
        {"threshold": "search"},
        {"threshold": {"tpr": 0.6}, "pos_label": 0},
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_clone_of_the_selected_model_retrains_the_same_model(params):
    search = fit_search(mitigate=True, alpha=0.3, **params)
    assert search.best_group_costs_ is not None
    model = pickle.loads(pickle.dumps(search.best_estimator_))
    retrained = clone(model).fit(X, Y, sensitive_features=GROUPS)
    np.testing.assert_array_equal(retrained.predict(X_NEW), search.predict(X_NEW))
    np.testing.assert_allclose(retrained.predict_proba(X), search.predict_proba(X))
    with pytest.raises(ValueError, match="fit needs sensitive_features"):
        clone(model).fit(X, Y)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        CalibratedClassifierCV(LogisticRegression(), cv=2),
        RandomForestClassifier(20, min_samples_leaf=10, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_calibration_restores_the_mean_risk_and_changes_no_decision(estimator):
    model = MitigatedClassifier(estimator, group_costs=COSTS)
    model.fit(X, Y, sensitive_features=GROUPS)
    raw, risk = (m.predict_proba(X_NEW)[:, 1] for m in (model.estimator_, model))
    assert raw.mean() > Y_NEW.mean() + 0.08
    assert risk.mean() == pytest.approx(Y_NEW.mean(), abs=0.025)
    assert np.all(np.diff(risk[np.argsort(raw)]) >= -1e-12)
    np.testing.assert_array_equal(model.predict(X_NEW), model.estimator_.predict(X_NEW))
    assert model.calibration_errors_.keys() == {"a", "b"}


def test_calibration_corrects_an_asymmetric_distortion():
    raw = np.linspace(0.01, 0.99, 500)
    true_risk = expit(2 * np.log(raw) - 0.3 * np.log(1 - raw) + 0.5)
    probabilities = np.column_stack([1 - raw, raw])
    # Each score has both labels, weighted by their probabilities, so there is no noise.
    calibration = fit_calibration(
        np.tile(probabilities, (2, 1)),
        np.repeat([0, 1], len(raw)),
        np.concatenate([1 - true_risk, true_risk]),
    )
    risk = apply_calibration(probabilities, *calibration)[:, 1]
    np.testing.assert_allclose(risk, true_risk, atol=0.002)
    assert np.all(np.diff(risk) > 0)


@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.slow
def test_a_fixed_threshold_keeps_its_decisions_on_tied_scores(pos_label):
    forest = RandomForestClassifier(5, random_state=0)
    search = fit_search(forest, mitigate=True, threshold=0.6, pos_label=pos_label)
    model = search.refit_at(1, X, Y, sensitive_features=GROUPS)
    raw = model.estimator_.estimator_.predict_proba(X_NEW)[:, pos_label]
    assert np.any(raw == 0.6)
    np.testing.assert_array_equal(model.predict(X_NEW) == pos_label, raw >= 0.6)


@pytest.mark.slow
def test_the_log_loss_of_a_result_is_that_of_calibrated_probabilities():
    search = fit_search(
        mitigate=True, scoring=["accuracy", "neg_log_loss"], refit="accuracy"
    )
    index = search.select(alpha=0.1)
    model = search.refit_at(index, X, Y, sensitive_features=GROUPS, split=0)
    _, validation = next(StratifiedKFold(3).split(X, Y))
    loss, raw_loss = (
        log_loss(Y[validation], m.predict_proba(X[validation]))
        for m in (model, model.estimator_)
    )
    assert -search.cv_results_["split0_test_neg_log_loss"][index] == pytest.approx(loss)
    assert loss < raw_loss


def test_the_threshold_and_the_calibration_share_their_fold_models():
    mitigated = MitigatedClassifier(CountingClassifier(), group_costs=COSTS)
    model = DecisionRuleClassifier(mitigated, threshold={"fpr": 0.1}, cv=3)
    CountingClassifier.sizes.clear()
    model.fit(X, Y, sensitive_features=GROUPS)
    assert CountingClassifier.sizes == [1500, 1000, 1000, 1000]
    assert compute_fpr(model) == pytest.approx(0.1, abs=0.025)


def test_a_model_without_probabilities_is_not_calibrated():
    model = MitigatedClassifier(SVC(), group_costs=COSTS)
    model.fit(X[:300], Y[:300], sensitive_features=GROUPS[:300])
    assert model.calibration_ is None and not hasattr(model, "predict_proba")


def test_cross_validate_retrains_the_mitigation():
    model = MitigatedClassifier(LogisticRegression(), group_costs=COSTS, cv=2)
    params = {"sensitive_features": GROUPS}
    results = cross_validate(model, X, Y, cv=2, params=params, return_estimator=True)
    for fitted in results["estimator"]:
        assert fitted.predict(X).mean() > Y.mean() + 0.1


@parametrize_with_checks([MitigatedClassifier(LogisticRegression())])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_fit_threshold_moves_the_operating_point_without_training():
    model = DecisionRuleClassifier(CountingClassifier(), threshold={"fpr": 0.05})
    model.fit(X, Y)
    drifted = X_NEW + 0.3
    assert model.predict(drifted)[Y_NEW == 0].mean() > 0.1
    CountingClassifier.sizes.clear()
    assert model.fit_threshold(drifted, Y_NEW) is model
    assert model.predict(drifted)[Y_NEW == 0].mean() == pytest.approx(0.05, abs=1e-3)
    model.set_params(threshold={"selection_rate": 0.2}).fit_threshold(drifted)
    assert model.predict(drifted).mean() == pytest.approx(0.2, abs=1e-3)
    assert CountingClassifier.sizes == []


@pytest.mark.parametrize(
    ("threshold", "y", "message"),
    [
        (0.3, Y, "needs an operating point"),
        ({"fpr": 0.1}, None, "needs the labels y"),
        ({"fpr": 0.1}, np.ones_like(Y), "lack the class"),
        ({"fpr": 0.1}, Y + 1, "3 classes"),
    ],
)
def test_fit_threshold_rejects_invalid_input(threshold, y, message):
    model = DecisionRuleClassifier(LogisticRegression(), threshold=threshold).fit(X, Y)
    before = model.threshold_
    with pytest.raises(ValueError, match=message):
        model.fit_threshold(X, y)
    assert model.threshold_ == before


@pytest.mark.parametrize(
    "cv",
    [
        [(np.arange(1000), np.arange(1000, 1500))],
        PredefinedSplit(np.arange(1500) % 3),
    ],
    ids=["list", "predefined"],
)
def test_refit_at_uses_all_of_other_samples_or_raises(cv):
    data = {
        "X": X_ALL[:2000],
        "y": Y_ALL[:2000],
        "sensitive_features": GROUPS_ALL[:2000],
    }
    assert fit_search(cv=cv).refit_at(0, **data).n_samples_ == 2000
    search = fit_search(cv=cv, threshold={"fpr": 0.1})
    with pytest.raises(ValueError, match="indices of other samples than these 2,000"):
        search.refit_at(0, **data)
    model = search.set_params(cv=3).refit_at(0, **data)
    assert model.estimator_.n_samples_ == 2000


def test_refit_at_holds_out_only_the_samples_of_the_search():
    search = fit_search(constraints={"accuracy": 0.6})
    assert search.refit_at(0, X, Y, sensitive_features=GROUPS).n_samples_ == 1125
    model = search.refit_at(0, X_NEW, Y_NEW, sensitive_features=GROUPS_NEW)
    assert model.n_samples_ == len(Y_NEW)


def test_a_clone_keeps_the_nearest_selection_rate_of_tied_scores():
    search = fit_search(DecisionTreeClassifier(max_depth=1), threshold="search")
    for start in range(0, 8000, 1000):
        part = slice(start, start + 1000)
        retrained = clone(search.best_estimator_).fit(X_NEW[part], Y_NEW[part])
        assert 0.1 < retrained.predict(X).mean() < 0.9


def test_a_clone_keeps_the_clusters_of_a_custom_splitter():
    class CustomGroupKFold(GroupKFold):
        pass

    clusters = np.arange(len(Y)) % 50
    search = FairRandomSearchCV(
        LogisticRegression(), {}, alpha=1, threshold={"fpr": 0.1}, cv=CustomGroupKFold()
    ).fit(X, Y, groups=clusters)
    retrained = clone(search.best_estimator_).fit(X, Y, groups=clusters)
    assert retrained.threshold_ == search.best_threshold_


def test_a_clone_has_the_folds_and_the_positive_class_of_a_search_with_compare():
    order = np.argsort(GROUPS, kind="stable")
    data = {
        "X": X[order],
        "y": Y[order],
        "sensitive_features": pd.DataFrame({"site": GROUPS[order]}),
    }
    search = FairRandomSearchCV(
        LogisticRegression(), {}, compare=["site"], mitigate=True, pos_label=0, cv=3
    ).fit(**data)
    model = search.refit_at(1, **data)
    retrained = clone(model).fit(**data)
    np.testing.assert_allclose(retrained.predict_proba(X), model.predict_proba(X))
    certificate = certify(retrained, X_NEW, Y_NEW, constraints={"tpr": 0.1})
    assert certificate.constraints["tpr"].classes == [0]


def test_a_clone_with_an_operating_point_stops_early():
    booster = LGBMClassifier(early_stopping_round=3, verbose=-1, n_jobs=1)
    search = fit_search(booster, threshold={"fpr": 0.1})
    retrained = clone(search.best_estimator_).fit(X, Y)
    assert 0 < retrained.estimator_.best_iteration_ < 100
    assert compute_fpr(retrained) == pytest.approx(0.1, abs=0.03)


def test_a_clone_with_a_fixed_threshold_stops_early():
    booster = LGBMClassifier(early_stopping_round=3, verbose=-1, n_jobs=1)
    search = fit_search(booster, threshold=0.4, random_state=7)
    retrained = clone(search.best_estimator_).fit(X, Y, sensitive_features=GROUPS)
    np.testing.assert_array_equal(retrained.predict_proba(X), search.predict_proba(X))


def test_a_clone_takes_a_precomputed_kernel():
    kernel = X[:300] @ X[:300].T
    search = FairRandomSearchCV(
        SVC(kernel="precomputed"), {}, alpha=1, threshold={"fpr": 0.1}
    ).fit(kernel, Y[:300])
    retrained = clone(search.best_estimator_).fit(kernel, Y[:300])
    assert retrained.threshold_ == search.best_threshold_
