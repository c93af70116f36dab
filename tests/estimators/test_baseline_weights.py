"""Weights and fit parameters reach a baseline, and a mitigated meta-estimator."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from skfair_search import FairRandomSearchCV, LabelEncodedClassifier
from skfair_search._estimators.training.sample_weights import takes_weights
from tests.support import make_biased_data

X, y, GROUPS = make_biased_data(300)
WEIGHTS = 1 + 9.0 * y
MEMBERS = [("linear", LogisticRegression()), ("bayes", GaussianNB())]
SCALED = Pipeline([("scale", StandardScaler()), ("model", LogisticRegression(C=0.01))])
# From scikit-learn 1.10, routing sends weights to StandardScaler by default.
MIN_MAX = clone(SCALED).set_params(scale=MinMaxScaler())
META_ESTIMATORS = {
    "voting": (VotingClassifier(MEMBERS, voting="soft"), "sample_weight"),
    "stacking": (StackingClassifier(MEMBERS, cv=2), "sample_weight"),
    "search": (GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2), "sample_weight"),
    "pipeline search": (GridSearchCV(MIN_MAX, {}, cv=2), "model__sample_weight"),
    "elimination": (RFE(LogisticRegression()), "sample_weight"),
    "encoded": (LabelEncodedClassifier(SCALED), "sample_weight"),
}


def fit_search(estimator, baseline, space=None, memory=None, **params):
    search = FairRandomSearchCV(
        estimator,
        space or {},
        n_iter="all",
        baseline=baseline,
        scoring="neg_log_loss",
        alpha=1,
        cv=2,
        memory=memory,
        random_state=0,
        error_score="raise",
    )
    return search.fit(X, y, sensitive_features=GROUPS, **params)


def assert_baseline_equals(search, expected):
    np.testing.assert_allclose(
        search.baseline_estimator_.predict_proba(X), expected.predict_proba(X)
    )


def request_weights(estimator, request=True):
    return estimator.set_fit_request(sample_weight=request)


@pytest.mark.parametrize("name", META_ESTIMATORS)
@pytest.mark.parametrize(
    "spelling", ["sample_weight", "model__sample_weight", "routed"]
)
@pytest.mark.slow
def test_a_meta_estimator_baseline_trains_with_the_weights(name, spelling):
    baseline, parameter = META_ESTIMATORS[name]
    if spelling == "routed":
        with config_context(enable_metadata_routing=True):
            estimator = request_weights(LogisticRegression())
            search = FairRandomSearchCV(
                estimator, {}, n_iter=1, baseline=baseline, cv=2
            )
            estimator.set_score_request(sample_weight=True)
            search.fit(X, y, sensitive_features=GROUPS, sample_weight=WEIGHTS)
    else:
        search = fit_search(SCALED, baseline, **{spelling: WEIGHTS})
    assert_baseline_equals(search, clone(baseline).fit(X, y, **{parameter: WEIGHTS}))


def test_weights_reach_the_baseline_when_the_space_supplies_the_last_step():
    template = clone(SCALED).set_params(model="passthrough")
    space = {"model": [GaussianNB()]}
    search = fit_search(
        template, LogisticRegression(), space, model__sample_weight=WEIGHTS
    )
    assert_baseline_equals(search, LogisticRegression().fit(X, y, WEIGHTS))


@pytest.mark.parametrize(
    "baseline",
    [
        KNeighborsClassifier(),
        OneVsRestClassifier(LogisticRegression()),
        VotingClassifier([("scaled", SCALED)], voting="soft"),
    ],
    ids=lambda baseline: type(baseline).__name__,
)
def test_a_baseline_that_cannot_take_the_weights_warns(baseline):
    with pytest.warns(UserWarning, match="baseline trains unweighted"):
        search = fit_search(SCALED, baseline, model__sample_weight=WEIGHTS)
    assert_baseline_equals(search, clone(baseline).fit(X, y))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_frozen_baseline_needs_no_weights():
    fitted = KNeighborsClassifier().fit(X, y)
    search = fit_search(SCALED, FrozenEstimator(fitted), sample_weight=WEIGHTS)
    assert_baseline_equals(search, fitted)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("is_requested", [True, False])
def test_the_requests_of_a_baseline_hold(is_requested):
    with config_context(enable_metadata_routing=True):
        estimator = request_weights(LogisticRegression())
        estimator.set_score_request(sample_weight=True)
        baseline = make_pipeline(
            request_weights(StandardScaler(), not is_requested),
            OneVsRestClassifier(request_weights(LogisticRegression(), is_requested)),
        )
        search = FairRandomSearchCV(estimator, {}, n_iter=1, baseline=baseline, cv=2)
        search.fit(X, y, sensitive_features=GROUPS, sample_weight=WEIGHTS)
        expected = clone(baseline).fit(X, y, sample_weight=WEIGHTS)
    assert_baseline_equals(search, expected)


def test_other_fit_parameters_reach_only_a_baseline_that_takes_them():
    booster = LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1)
    estimator = Pipeline([("model", booster)])
    search = fit_search(estimator, booster, model__init_score=X[:, 0])
    assert_baseline_equals(search, clone(booster).fit(X, y, init_score=X[:, 0]))
    search = fit_search(estimator, GaussianNB(), model__init_score=X[:, 0])
    assert_baseline_equals(search, GaussianNB().fit(X, y))


@pytest.mark.parametrize("step_name", ["scale", "other"])
def test_candidates_share_no_step_that_was_fitted_with_other_parameters(step_name):
    baseline = Pipeline([(step_name, StandardScaler()), SCALED.steps[-1]])
    params = {"scale__sample_weight": 1 + 50.0 * (abs(X[:, 1]) > 1.5)}
    search = fit_search(SCALED, baseline, **params)
    expected = GridSearchCV(SCALED, {}, scoring="neg_log_loss", cv=2).fit(
        X, y, **params
    )
    candidate_score, baseline_score = search.cv_results_["mean_test_score"]
    assert candidate_score == pytest.approx(expected.best_score_)
    assert (baseline_score == candidate_score) == (step_name == "scale")


@pytest.mark.slow
def test_memory_distinguishes_the_routes_of_the_weights(tmp_path):
    def get_scores(memory, is_routing, is_requested):
        with config_context(enable_metadata_routing=True):
            model = request_weights(LogisticRegression(C=0.01))
            model.set_score_request(sample_weight=True)
            baseline = make_pipeline(
                request_weights(StandardScaler(), is_requested), model
            )
        search = FairRandomSearchCV(
            model, {}, n_iter=1, baseline=baseline, cv=2, memory=memory, random_state=0
        )
        with config_context(enable_metadata_routing=is_routing):
            search.fit(X, y, sensitive_features=GROUPS, sample_weight=1 + X[:, 1] ** 4)
        return search.cv_results_["mean_test_score"]

    for settings in [(True, True), (False, True), (True, False)]:
        expected = get_scores(None, *settings)
        np.testing.assert_array_equal(get_scores(tmp_path, *settings), expected)


@pytest.mark.parametrize(
    "estimator",
    [
        VotingClassifier([*MEMBERS, ("neighbors", KNeighborsClassifier())]),
        StackingClassifier(MEMBERS, KNeighborsClassifier()),
        GridSearchCV(make_pipeline(StandardScaler(), KNeighborsClassifier()), {}),
        GridSearchCV(SCALED, {"model": [GaussianNB(), KNeighborsClassifier()]}),
        CalibratedClassifierCV(SCALED),
    ],
    ids=["voting", "stacking", "search", "searched step", "calibration"],
)
def test_a_meta_estimator_takes_no_weights_unless_every_member_does(estimator):
    assert not takes_weights(estimator)


class WeightRecorder(LogisticRegression):
    is_weighted = []

    def fit(self, X, y, sample_weight=None):
        self.is_weighted.append(sample_weight is not None)
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("name", ["voting", "pipeline search", "routed"])
@pytest.mark.slow
def test_group_costs_reach_a_meta_estimator_as_weights(name):
    with config_context(enable_metadata_routing=name == "routed"):
        if name == "voting":
            estimator = VotingClassifier([("model", WeightRecorder())], voting="soft")
        elif name == "routed":
            estimator = OneVsRestClassifier(request_weights(WeightRecorder()))
        else:
            estimator = GridSearchCV(make_pipeline(WeightRecorder()), {}, cv=2)
        WeightRecorder.is_weighted.clear()
        search = FairRandomSearchCV(
            estimator, {}, n_iter=1, mitigate=True, cv=2, error_score="raise"
        )
        search.fit(X, y, sensitive_features=GROUPS)
    assert np.mean(WeightRecorder.is_weighted) > 0.5
