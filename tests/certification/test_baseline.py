"""`baseline` and `max_loss`: the comparison with a baseline model."""

import pickle

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from scipy.stats import norm
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from skfair_search import Attribute, FairHalvingSearchCV, FairRandomSearchCV
from tests.support import (
    assert_same_results,
    every_search,
    make_biased_data,
    make_small_search,
)

AIR = "adverse_impact_ratio"


class FixedRateClassifier(ClassifierMixin, BaseEstimator):
    """Has a fixed selection rate in each of three groups, so its metrics are known."""

    def __init__(self, rates=(0.5, 0.3, 0.45)):
        self.rates = rates

    def fit(self, X, y):
        self.classes_ = np.arange(2)
        return self

    def predict(self, X):
        return 1 * (X[:, 0] < norm.ppf(self.rates)[X[:, 1].astype(int)])


def make_fixed_rate_data(n_samples=9000, true_rates=(0.5, 0.3, 0.45)):
    """Return data on which a rate that is d from `true_rates` loses d / 3 accuracy."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=n_samples), rng.integers(3, size=n_samples)])
    return {
        "X": X,
        "y": FixedRateClassifier(true_rates).predict(X),
        "sensitive_features": X[:, 1],
    }


def fit_with_baseline(*rates, search_class=FairRandomSearchCV, data=None, **params):
    defaults = {
        "fairness": AIR,
        "favorable_label": 1,
        "compare": [Attribute(0, reference=0)],
        "baseline": FixedRateClassifier(),
        "max_loss": 0.04,
    }
    if search_class is FairRandomSearchCV:
        defaults["n_iter"] = "all"
    search = make_small_search(
        search_class, FixedRateClassifier(), {"rates": list(rates)}, **defaults | params
    )
    return search.fit(**data or make_fixed_rate_data())


FAIRER, FAIREST, TOO_COSTLY = (0.5, 0.34, 0.45), (0.5, 0.38, 0.45), (0.5, 0.48, 0.48)


@every_search
def test_the_fairest_result_within_max_loss_is_tested_and_deployed(search_class):
    search = fit_with_baseline(FAIRER, FAIREST, TOO_COSTLY, search_class=search_class)
    assert search.best_params_ == {"rates": FAIREST}
    assert search.comparison_.is_beaten
    assert search.comparison_.certificate is search.certificate_
    loss, gain = search.certificate_.constraints.values()
    assert -0.04 <= loss.bound < -0.08 / 3 and loss.bound < loss.estimate
    assert 0 < gain.bound < 0.08 / 0.5 and gain.bound < gain.estimate
    assert loss.estimate == pytest.approx(-0.08 / 3, abs=0.01)
    assert (
        search.cv_results_["is_baseline"].tolist().index(True)
        == len(search.cv_results_["params"]) - 1
    )


def test_an_alternative_leaves_no_group_worse_off_below_parity():
    harms_the_third, third_at_parity = (0.5, 0.38, 0.4), (0.5, 0.34, 0.55)
    search = fit_with_baseline(
        FAIRER, harms_the_third, (0.5, 0.29, 0.45), confidence=None
    )
    assert search.cv_results_["is_alternative"].tolist() == [True, False, False, False]
    assert search.best_index_ == 0
    above_parity = (0.5, 0.3, 0.6)
    data = make_fixed_rate_data(true_rates=above_parity)
    search = fit_with_baseline(
        third_at_parity, baseline=FixedRateClassifier(above_parity), data=data
    )
    assert search.comparison_.is_beaten


@every_search
def test_without_an_alternative_the_baseline_is_selected(search_class):
    with pytest.warns(UserWarning, match="The baseline stays: no other result"):
        search = fit_with_baseline(
            TOO_COSTLY, (0.5, 0.25, 0.45), search_class=search_class
        )
    data = make_fixed_rate_data()
    assert search.cv_results_["is_baseline"][search.best_index_]
    assert not search.comparison_.is_beaten and not hasattr(search, "certificate_")
    np.testing.assert_array_equal(search.predict(data["X"]), data["y"])


def test_a_search_that_tested_nothing_can_be_continued():
    with pytest.warns(UserWarning, match="stays"):
        search = fit_with_baseline(TOO_COSTLY, warm_start=True)
    search.set_params(param_distributions={"rates": [TOO_COSTLY, FAIRER]})
    assert search.fit(**make_fixed_rate_data()).best_params_ == {"rates": FAIRER}
    assert search.cv_results_["is_baseline"].sum() == 1


def test_a_gain_that_is_not_significant_keeps_the_baseline():
    with pytest.warns(UserWarning, match=f"(?s)failed its test.*gain in {AIR}"):
        search = fit_with_baseline((0.5, 0.302, 0.45))
    assert search.best_index_ == 1 and search.cv_results_["is_alternative"][0]
    assert not search.comparison_.certificate.passed


@pytest.mark.slow
def test_constraints_apply_to_the_baseline_and_its_alternatives():
    search = fit_with_baseline(FAIRER, FAIREST, constraints={"accuracy": 0.975})
    assert search.best_params_ == {"rates": FAIRER}
    assert search.certificate_.confidence == 0.975
    with pytest.warns(UserWarning, match="stays"):
        search = fit_with_baseline((0.5, 0.302, 0.45), constraints={"accuracy": 0.9})
    assert search.certificate_.passed and search.certificate_.index == 1
    for confidence in (0.95, None):
        with pytest.warns(UserWarning, match="which itself does not meet them"):
            search = fit_with_baseline(
                TOO_COSTLY, constraints={AIR: 0.8}, confidence=confidence
            )
        assert not hasattr(search, "best_index_")


@pytest.mark.parametrize("baseline", [None, FixedRateClassifier()])
def test_select_takes_max_loss(baseline):
    search = fit_with_baseline(
        (0.5, 0.3, 0.45),
        FAIRER,
        FAIREST,
        TOO_COSTLY,
        baseline=baseline,
        confidence=None,
    )
    search = pickle.loads(pickle.dumps(search))
    assert search.select() == search.best_index_ == 2
    selected_indices = [search.select(max_loss=loss) for loss in (0, 0.02, 0.1)]
    assert selected_indices == [4 if baseline else 0, 1, 3]
    assert search.select(alpha=1) == 0
    assert search.select(max_loss=0.1, constraints={"accuracy": 0.98}) == 1
    with pytest.raises(ValueError, match="No result that meets the constraints"):
        search.select(max_loss=0.02, constraints={AIR: 0.8})
    with pytest.raises(ValueError, match="place of alpha"):
        search.select(max_loss=0.1, alpha=0.5)


X, y, GROUPS = make_biased_data()


def select_two_columns(X):
    return X[:, :2]


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(FunctionTransformer(select_two_columns), LogisticRegression()),
        LGBMClassifier(n_estimators=8, verbose=-1),
    ],
    ids=["pipeline", "booster"],
)
@pytest.mark.slow
def test_the_baseline_has_one_result_with_the_scores_of_its_own_folds(model, is_frozen):
    baseline = FrozenEstimator(clone(model).fit(X, y)) if is_frozen else model
    search = make_small_search(
        FairRandomSearchCV,
        make_pipeline(StandardScaler(), LogisticRegression()),
        {"logisticregression__C": [0.1, 1]},
        n_iter=2,
        baseline=baseline,
        threshold="search",
        round_fractions=[0.5],
        cv=KFold(3),
    ).fit(X, y, sensitive_features=GROUPS)
    (index,) = np.flatnonzero(search.cv_results_["is_baseline"])
    scores = [search.cv_results_[f"split{k}_test_score"][index] for k in range(3)]
    np.testing.assert_allclose(scores, cross_val_score(baseline, X, y, cv=KFold(3)))
    for fitted in (
        search.baseline_estimator_,
        search.refit_at(index, X, y, sensitive_features=GROUPS),
    ):
        np.testing.assert_array_equal(
            fitted.predict(X), clone(model).fit(X, y).predict(X)
        )


def test_a_frozen_baseline_is_thresholded_at_the_operating_point_and_named_as_frozen():
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    with pytest.warns(UserWarning, match="frozen: if it was trained on these samples"):
        search = make_small_search(
            FairRandomSearchCV,
            baseline=frozen,
            max_loss=0,
            threshold={"selection_rate": 0.2},
            scoring="roc_auc",
        ).fit(X, y, sensitive_features=GROUPS)
    assert search.cv_results_["mean_test_selection_rate"][-1] == pytest.approx(0.2)
    np.testing.assert_array_equal(search.predict_proba(X), frozen.predict_proba(X))
    assert search.predict(X).mean() == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize("routing", [False, True])
def test_the_baseline_trains_with_the_weights(routing):
    weights, target = 1 + 9.0 * y, X[:, 0] ** 2
    with config_context(enable_metadata_routing=routing):
        ridge = Ridge().set_fit_request(sample_weight=True) if routing else Ridge()
        search = make_small_search(
            FairRandomSearchCV,
            ridge,
            {"alpha": [1, 2, 3, 4]},
            scoring="r2",
            baseline=make_pipeline(StandardScaler(), LinearRegression()),
        ).fit(X, target, sensitive_features=GROUPS, sample_weight=weights)
    np.testing.assert_allclose(
        search.baseline_estimator_.predict(X),
        LinearRegression().fit(X, target, weights).predict(X),
    )


def test_a_baseline_does_not_outrank_halving_that_stops_below_full_size():
    search = fit_with_baseline(
        FAIRER, search_class=FairHalvingSearchCV, max_resources=0.6
    )
    assert search.comparison_.is_beaten


@pytest.mark.slow
def test_the_memory_cache_distinguishes_baselines(tmp_path):
    for rates in (FAIRER, (0.5, 0.3, 0.45)):
        cached, fresh = (
            fit_with_baseline(
                FAIREST, baseline=FixedRateClassifier(rates), memory=memory
            )
            for memory in (tmp_path, None)
        )
        assert_same_results(cached, fresh)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"alpha": 0.5, "max_loss": 0.1}, "place of alpha"),
        ({"max_loss": -1}, "max_loss"),
        ({"baseline": Ridge()}, "baseline must be one too"),
        ({"baseline": SVC(C=-1)}, "(?s)baseline could not be scored.*'C' parameter"),
        (
            {"baseline": FixedRateClassifier(), "threshold": 0.3},
            "FixedRateClassifier has no usable predict_proba",
        ),
        ({"baseline": SVC(), "max_loss": 0.1, "refit": False}, "confidence=None"),
        ({"baseline": SVC(), "space": {"C": [-1, -2, -3, -4]}}, "All the"),
    ],
)
def test_invalid_input_raises(params, message):
    with pytest.raises(ValueError, match=message):
        make_small_search(FairRandomSearchCV, **params).fit(
            X, y, sensitive_features=GROUPS
        )


def test_max_loss_needs_groups():
    with pytest.raises(ValueError, match="needs sensitive_features"):
        make_small_search(FairRandomSearchCV, max_loss=0.1).fit(X, y)


def test_disparities_of_more_than_a_standard_deviation_still_rank():
    target = 5 * (GROUPS == "a") + X[:, 1]
    columns = np.column_stack([GROUPS == "a", 9 * X[:, 1]])
    search = FairRandomSearchCV(
        Ridge(),
        {"alpha": [30, 60]},
        n_iter="all",
        baseline=Ridge(),
        max_loss=0.3,
        fairness="standardized_mean_difference",
        confidence=None,
    ).fit(columns, target, sensitive_features=GROUPS)
    assert np.all(search.cv_results_["mean_test_standardized_mean_difference"] > 1)
    assert search.best_params_ == {"alpha": 60}
