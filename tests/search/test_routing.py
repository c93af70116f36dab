"""`sensitive_features` is routed only to the steps that train on it."""

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_ratio
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient, GridSearch
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import Pipeline as SamplingPipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn import callback, config_context
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import GroupKFold, StratifiedKFold, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skfair_search import FairRandomSearchCV, ReweighingClassifier
from skfair_search._estimators.wrappers.reweighing import compute_reweighing_weights
from tests.support import (
    assert_same_results,
    every_search,
    make_biased_data,
    make_small_search,
)

X, Y, GROUPS = make_biased_data(450)


@pytest.fixture(params=[False, True], ids=["unrouted", "routed"])
def routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield request.param


@every_search
@pytest.mark.slow
def test_as_a_pipeline_step_and_nested_in_cross_validate(search_class, routing):
    expected = make_small_search(search_class).fit(X, Y, sensitive_features=GROUPS)
    pipeline = Pipeline(
        [("same", FunctionTransformer()), ("search", make_small_search(search_class))]
    )
    key = "sensitive_features" if routing else "search__sensitive_features"
    assert_same_results(pipeline.fit(X, Y, **{key: GROUPS})[-1], expected)
    assert pipeline.score(X, Y) == expected.score(X, Y)
    outer = cross_validate(
        pipeline,
        X,
        Y,
        cv=2,
        params={key: GROUPS},
        return_estimator=True,
        error_score="raise",
    )
    assert all(
        sorted(fitted[-1].groups_) == ["a", "b"] for fitted in outer["estimator"]
    )
    assert outer["test_score"].min() > 0.6


@pytest.mark.slow
def test_routed_weights_groups_and_a_fairlearn_scorer():
    metadata = {"sample_weight": np.arange(450) % 3 + 1, "groups": np.arange(450) // 10}
    common_params = {"cv": GroupKFold(3), "fairness": "demographic_parity_ratio"}
    plain = make_small_search(FairRandomSearchCV, scoring="f1", **common_params).fit(
        X, Y, sensitive_features=GROUPS, **metadata
    )
    with config_context(enable_metadata_routing=True):
        ratio = make_scorer(demographic_parity_ratio).set_score_request(
            sensitive_features=True, sample_weight=True
        )
        model = LogisticRegression().set_fit_request(sample_weight=True)
        routed = make_small_search(
            FairRandomSearchCV,
            model,
            scoring={"f1": "f1", "ratio": ratio},
            **common_params,
        )
        routed.fit(X, Y, sensitive_features=GROUPS, **metadata)
    np.testing.assert_allclose(
        routed.cv_results_["mean_test_f1"], plain.cv_results_["mean_test_score"]
    )
    np.testing.assert_allclose(
        routed.cv_results_["mean_test_ratio"], plain.cv_results_["mean_test_fairness"]
    )


class GroupCheckingClassifier(LogisticRegression):
    """The last column of X says which group each sample is in."""

    def fit(self, X, y, sensitive_features):
        np.testing.assert_array_equal(X[:, -1] == 1, sensitive_features == "a")
        return super().fit(X, y)


class GroupCheckingScaler(StandardScaler):
    def fit(self, X, y, sensitive_features):
        GroupCheckingClassifier().fit(X, y, sensitive_features)
        return super().fit(X)

    def transform(self, X):
        return X


@every_search
def test_groups_stay_aligned_in_steps_that_the_space_replaces(search_class, routing):
    pipeline = SamplingPipeline(
        [
            ("sample", RandomUnderSampler(random_state=0)),
            ("prepare", "passthrough"),
            ("model", LogisticRegression()),
        ]
    )
    space = {
        "prepare": ["passthrough", GroupCheckingScaler()],
        "model": [LogisticRegression(), GroupCheckingClassifier()],
    }
    search = make_small_search(search_class, pipeline, space, error_score="raise")
    search.fit(
        np.column_stack([X, GROUPS == "a"]),
        Y * (X[:, 2] > 0),
        sensitive_features=GROUPS,
    )
    assert len({repr(params) for params in search.cv_results_["params"]}) >= 3


def test_groups_after_oversampling_raise():
    pipeline = SamplingPipeline(
        [("sample", SMOTE()), ("model", ReweighingClassifier(LogisticRegression()))]
    )
    with pytest.raises(ValueError, match="made new samples"):
        make_small_search(FairRandomSearchCV, pipeline, {}).fit(
            X, Y * (X[:, 2] > 0), sensitive_features=GROUPS
        )


def test_reweighing_decorrelates_group_and_label_and_bounds_small_strata():
    codes = (GROUPS == "a").astype(int)
    sample_weight = np.arange(450) % 3 + 1.0
    weights = compute_reweighing_weights(codes, Y, 1.0, sample_weight)
    rates = [
        np.average(Y[codes == code], weights=weights[codes == code]) for code in (0, 1)
    ]
    assert rates[0] == pytest.approx(rates[1]) and weights.sum() == pytest.approx(
        sample_weight.sum()
    )
    np.testing.assert_allclose(
        compute_reweighing_weights(codes, Y, 0.0, sample_weight), sample_weight
    )
    singleton_stratum = (
        np.append(codes[1:], 1 - codes[0]),
        np.append(codes[1:], codes[0]),
    )
    assert compute_reweighing_weights(*singleton_stratum, 4.0, None)[-1] < 0.05 * 450


@every_search
def test_searching_the_strength_finds_a_fairer_model(search_class, routing):
    X, y, groups = make_biased_data(1500)
    X = np.column_stack([X, groups == "a"])
    pipeline = Pipeline(
        [
            ("scale", StandardScaler()),
            ("model", ReweighingClassifier(LogisticRegression())),
        ]
    )
    search = make_small_search(
        search_class,
        pipeline,
        {"model__strength": [0, 1.4]},
        fairness="demographic_parity_ratio",
    )
    search.fit(X, y, sensitive_features=groups)
    assert search.best_params_ == {"model__strength": 1.4}
    plain = LogisticRegression().fit(X, y)
    mitigated_ratio, plain_ratio = (
        demographic_parity_ratio(y, m.predict(X), sensitive_features=groups)
        for m in (search, plain)
    )
    assert mitigated_ratio > plain_ratio + 0.2


STUMP = DecisionTreeClassifier(max_depth=2, random_state=0)


@pytest.mark.parametrize(
    "mitigator",
    [
        ExponentiatedGradient(STUMP, DemographicParity(), max_iter=5),
        GridSearch(STUMP, DemographicParity(), grid_size=3),
        ThresholdOptimizer(
            estimator=STUMP, predict_method="predict_proba", grid_size=50
        ),
    ],
    ids=lambda mitigator: type(mitigator).__name__,
)
@pytest.mark.slow
def test_fairlearn_estimators_alone_or_as_one_family(mitigator, routing):
    common_params = {
        "fairness": "demographic_parity_ratio",
        "cv": 2,
        "n_iter": "all",
        "error_score": "raise",
    }
    single_family = make_small_search(
        FairRandomSearchCV, mitigator, {"estimator__max_depth": [2]}, **common_params
    )
    single_family.fit(X, Y, sensitive_features=GROUPS)
    space = [{"model__C": [1]}, {"model": [mitigator]}]
    multi_family = make_small_search(
        FairRandomSearchCV,
        Pipeline([("model", LogisticRegression())]),
        space,
        **common_params,
    )
    multi_family.fit(X, Y, sensitive_features=GROUPS)
    assert (
        multi_family.cv_results_["mean_test_fairness"][1]
        == single_family.best_fairness_
    )

    test = next(StratifiedKFold(2).split(X, Y))[1]
    model = multi_family.refit_at(1, X, Y, sensitive_features=GROUPS, split=0)
    predicted = model.predict(X[test], sensitive_features=GROUPS[test])
    assert (
        np.mean(predicted == Y[test])
        == multi_family.cv_results_["split0_test_score"][1]
    )
    batch = single_family.predict(X, sensitive_features=GROUPS)
    assert [
        single_family.predict(X[[i]], sensitive_features=GROUPS[[i]])[0]
        for i in range(8)
    ] == list(batch[:8])
    assert single_family.score(X, Y, sensitive_features=GROUPS) == np.mean(batch == Y)


def test_groups_reach_a_reweigher_inside_a_meta_estimator(routing):
    reweighed = ReweighingClassifier(LogisticRegression(), strength=3)
    nested = make_small_search(
        FairRandomSearchCV, VotingClassifier([("only", reweighed)]), {}
    )
    bare = make_small_search(FairRandomSearchCV, reweighed, {})
    assert_same_results(
        *(s.fit(X, Y, sensitive_features=GROUPS) for s in (nested, bare))
    )


def test_prefixed_weights_reach_a_reweighed_pipeline():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", LogisticRegression())])
    weights = {"model__sample_weight": 1 + 9 * Y}
    search = make_small_search(FairRandomSearchCV, ReweighingClassifier(pipeline), {})
    search.fit(X, Y, sensitive_features=GROUPS, **weights)
    test = next(StratifiedKFold(3).split(X, Y))[1]
    model = search.refit_at(0, X, Y, sensitive_features=GROUPS, split=0, **weights)
    assert model.score(X[test], Y[test]) == search.cv_results_["split0_test_score"][0]
    assert search.predict(X).mean() > 0.7


def test_a_callback_need_not_request_the_weights():
    class Counter(callback.FitCallback):
        ended = []

        def on_fit_task_begin(self, estimator, context): ...
        def on_fit_task_end(self, estimator, context):
            self.ended.append(context.task_name)

    with config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        search = make_small_search(FairRandomSearchCV, model, error_score="raise")
        search.set_callbacks(Counter())
        search.fit(X, Y, sensitive_features=GROUPS, sample_weight=1.0 + Y)
    assert Counter.ended.count("candidate-split-evaluation") == 12
