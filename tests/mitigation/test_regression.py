"""`mitigate=True` for regressors, and `MitigatedRegressor`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from scipy.stats import ks_2samp, norm
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.model_selection import GroupKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import check_estimator

from skfair_search import (
    Attribute,
    FairGridSearchCV,
    FairHalvingSearchCV,
    FairTPESearchCV,
    MitigatedRegressor,
    ParEgoSearchCV,
    certify,
    to_sklearn,
    write_report,
)

MEAN = "mean_prediction_difference"
DISTRIBUTION = "prediction_distribution_difference"
ERROR = "mean_squared_error_ratio"


def make_data(n_samples=900, seed=0):
    """Group "b" has a higher mean of y, through the proxy in the first column."""
    rng = np.random.default_rng(seed)
    is_b = rng.random(n_samples) < 0.4
    X = rng.normal(size=(n_samples, 3))
    X[:, 0] += 2 * is_b
    y = 0.6 * X[:, 0] + 1.5 * X[:, 1] + rng.normal(scale=0.5, size=n_samples)
    return X, y, np.where(is_b, "b", "a")


X, y, GROUPS = make_data()
X_NEW, Y_NEW, GROUPS_NEW = make_data(20_000, seed=1)


def make_search(estimator=None, grid=None, **params):
    settings = {"fairness": MEAN, "mitigate": True, "cv": 3, "random_state": 0}
    estimator = Ridge() if estimator is None else estimator
    return FairGridSearchCV(estimator, grid or {}, **settings | params)


def compute_mean_difference(model, groups=GROUPS_NEW, X=X_NEW):
    return np.ptp(pd.Series(model.predict(X)).groupby(groups).mean())


def assert_retrains(model, X=X, y=y, sensitive_features=GROUPS, **params):
    retrained = clone(model).fit(X, y, sensitive_features=sensitive_features, **params)
    np.testing.assert_allclose(retrained.predict(X), model.predict(X), atol=1e-9)


class CountingRidge(Ridge):
    n_fits = 0

    def fit(self, X, y, sample_weight=None):
        CountingRidge.n_fits += 1
        return super().fit(X, y, sample_weight)


def test_shifts_reach_the_best_linear_model_with_equal_means():
    search = make_search(alpha=0.1).fit(X, y, sensitive_features=GROUPS)
    model = search.best_estimator_
    assert model.target_shifts == search.best_target_shifts_
    assert compute_mean_difference(model) < 0.2 * compute_mean_difference(
        Ridge().fit(X, y)
    )
    # Only the proxy differs between the groups, so the optimum drops it.
    np.testing.assert_allclose(model.coef_, [0, 1.5, 0], atol=0.15)
    assert_retrains(model)
    exported = to_sklearn(search)
    assert type(exported) is Ridge
    np.testing.assert_array_equal(exported.predict(X), search.predict(X))
    with pytest.raises(ValueError, match="target_shifts, so fit needs sensitive_f"):
        clone(model).fit(X, y)


def test_a_constraint_is_met_closely_in_few_fits():
    CountingRidge.n_fits = 0
    search = make_search(
        CountingRidge(), constraints={MEAN: 0.5}, confidence=None, cv=5, refit=False
    )
    search.fit(X, y, sensitive_features=GROUPS)
    assert 0.45 < search.cv_results_[f"mean_test_{MEAN}"][search.best_index_] <= 0.5
    assert CountingRidge.n_fits <= 5 + 30


def test_weights_lower_the_error_of_the_worst_group():
    def make_target(X, groups):
        return np.where(groups == "b", -X[:, 1], X[:, 1]) + X[:, 2]

    def compute_errors(model):
        residuals = model.predict(X_NEW) - make_target(X_NEW, GROUPS_NEW)
        return pd.Series(residuals**2).groupby(GROUPS_NEW).mean()

    target = make_target(X, GROUPS)
    search = make_search(fairness=ERROR, scoring="neg_mean_squared_error", min_skill=0)
    search.set_params(constraints={ERROR: 0.75}, confidence=None)
    search.fit(X, target, sensitive_features=GROUPS)
    assert search.best_group_weights_["b"] > 1 > search.best_group_weights_["a"]
    errors = compute_errors(search)
    assert errors.max() < 0.9 * compute_errors(Ridge().fit(X, target)).max()
    assert_retrains(search.best_estimator_, y=target)


@pytest.mark.parametrize(
    "estimator",
    [
        PoissonRegressor(alpha=0.01),
        pytest.param(GammaRegressor(alpha=0.01), marks=pytest.mark.slow),
        pytest.param(
            LGBMRegressor(objective="tweedie", n_estimators=30, verbose=-1, n_jobs=1),
            marks=pytest.mark.slow,
        ),
        pytest.param(
            TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_non_negative_target_is_scaled(estimator):
    target = np.exp(y / 3)
    search = make_search(estimator, alpha=0.2, error_score="raise")
    search.fit(X, target, sensitive_features=GROUPS)
    assert search.best_target_factors_["a"] > 1 > search.best_target_factors_["b"] > 0
    unmitigated = compute_mean_difference(clone(estimator).fit(X, target))
    assert compute_mean_difference(search) < 0.35 * unmitigated


def test_parameters_define_the_targets_and_weights():
    is_b, weights = GROUPS == "b", np.linspace(0.5, 2, len(y))
    cases = {
        "target_shifts": ({"b": {0: 0, 2: -1}}, y - is_b * y.clip(0, 2) / 2, weights),
        "target_factors": ({"b": 0.5}, y * (1 - is_b / 2), weights),
        "group_weights": ({"b": 3}, y, weights * (1 + 2 * is_b)),
    }
    for name, (values, expected_y, expected_weights) in cases.items():
        model = MitigatedRegressor(make_pipeline(Ridge()), **{name: values})
        model.fit(X, y, weights, sensitive_features=GROUPS)
        expected = Ridge().fit(X, expected_y, expected_weights)
        np.testing.assert_allclose(model.coef_, expected.coef_)


def test_a_model_without_weights_trains_on_a_resample():
    model = MitigatedRegressor(KNeighborsRegressor(), group_weights={"a": 0, "b": 1})
    model.fit(X, 1.0 * (GROUPS == "b"), sensitive_features=GROUPS)
    assert np.all(model.predict(X) == 1)


def test_training_weights_are_not_stored():
    forest = RandomForestRegressor(2, bootstrap=False, random_state=0)
    model = MitigatedRegressor(forest, group_weights={"b": 3.5})
    tree = model.fit(X, y, sensitive_features=GROUPS).estimator_[0].tree_
    np.testing.assert_array_equal(tree.weighted_n_node_samples, tree.n_node_samples)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"target_shifts": {"f": 1}}, "Name the groups as for fit"),
        ({"target_shifts": {"a": "high"}}, "finite numbers"),
        ({"group_weights": {"a": -1}}, r"finite numbers in \[0"),
        ({"target_shifts": {"a": 1}, "group_weights": {"a": 2}}, "Set only one"),
    ],
)
def test_invalid_parameters_raise(params, message):
    with pytest.raises(ValueError, match=message):
        MitigatedRegressor(Ridge(), **params).fit(X, y, sensitive_features=GROUPS)


def test_excluded_features_need_no_groups():
    search = make_search(mitigate="features", alpha=0.2)
    search.fit(X, y, sensitive_features=GROUPS)
    assert 0 in search.best_estimator_.excluded_features
    assert_retrains(search.best_estimator_, sensitive_features=None)


def test_a_failing_pilot_fit_warns():
    search = make_search(KNeighborsRegressor(500))
    with pytest.warns(UserWarning, match="failed on half of the samples"):
        search.fit(X, y, sensitive_features=GROUPS)
    assert len(search.cv_results_["params"]) == 1


@pytest.mark.slow
def test_the_summary_and_reports_disclose_the_use_of_groups(tmp_path):
    search = make_search(fairness=DISTRIBUTION, alpha=0.2)
    search.fit(X, y, sensitive_features=GROUPS)
    disclosure = "its training targets were shifted by group"
    assert disclosure in " ".join(str(search.summary()).split())
    path = tmp_path / "report.html"
    for model in (search, search.best_estimator_):
        write_report(model, path, X=X, y=y, sensitive_features=GROUPS)
        page = path.read_text(encoding="utf-8")
        assert disclosure in page and "calibrated probabilities" not in page


def test_the_distribution_bound_covers_a_known_distance():
    # Two normal distributions of unit variance, whose means differ by 0.5.
    true_distance = 2 * norm.cdf(0.25) - 1
    model = LinearRegression().fit([[0], [1]], [0, 1])
    rng, is_b = np.random.default_rng(0), np.arange(500) < 100
    bounds = []
    for _ in range(40):
        values = rng.normal(0.5 * is_b)
        params = {"sensitive_features": is_b, "constraints": {DISTRIBUTION: 0.5}}
        certificate = certify(model, values[:, None], values, **params)
        bounds.append(certificate.constraints[DISTRIBUTION].bound)
    assert np.mean(np.less(bounds, true_distance)) <= 0.05
    assert np.mean(bounds) < 2 * true_distance


@pytest.mark.slow
def test_estimator_checks():
    results = check_estimator(MitigatedRegressor(Ridge()), on_skip=None, on_fail=None)
    assert [r["check_name"] for r in results if r["status"] == "failed"] == []


@pytest.mark.slow
def test_distribution_parity_matches_the_spread_too():
    def make_spread_data(n_samples, seed):
        X, y, groups = make_data(n_samples, seed)
        # A column that only group "b" has, and that widens its predictions.
        X[:, 2] *= 3 * (groups == "b")
        X[:, 1] *= groups == "a"
        return X, X[:, 1] + X[:, 2] + 0.1 * y, groups

    def compute_distance(model):
        X, _, groups = make_spread_data(10_000, 1)
        predictions = model.predict(X)
        return ks_2samp(*(predictions[groups == g] for g in "ab")).statistic

    X, y, groups = make_spread_data(3000, 0)
    CountingRidge.n_fits = 0
    search = make_search(CountingRidge(), fairness=DISTRIBUTION, alpha=0.1, cv=5)
    search.fit(X, y, sensitive_features=groups)
    assert CountingRidge.n_fits <= 5 + 40 + 1
    assert compute_distance(Ridge().fit(X, y)) > 0.2
    assert compute_distance(search) < 0.07
    assert_retrains(search.best_estimator_, X, y, groups)


@pytest.mark.slow
@pytest.mark.parametrize("fairness", [MEAN, DISTRIBUTION])
def test_a_certified_constraint_holds_on_new_samples(fairness):
    bound = {MEAN: 0.6, DISTRIBUTION: 0.2}[fairness]
    X, y, groups = make_data(6000)
    # The constraint, and not the default `fairness`, selects the method.
    search = make_search(fairness=None, constraints={fairness: bound})
    search.fit(X, y, sensitive_features=groups)
    assert search.best_target_shifts_
    params = {"sensitive_features": GROUPS_NEW, "constraints": {fairness: bound}}
    assert certify(search, X_NEW, Y_NEW, **params).passed


@pytest.mark.slow
def test_max_loss_is_measured_from_a_mitigated_baseline():
    baseline = MitigatedRegressor(Ridge(), target_shifts={"b": -0.2})
    search = make_search(baseline=baseline, max_loss=0.06, confidence=None)
    search.fit(X, y, sensitive_features=GROUPS, sample_weight=np.linspace(1, 2, len(y)))
    table = search.cv_results_
    scores = table["mean_test_score"]
    assert 0.045 < scores[table["is_baseline"]][0] - scores[search.best_index_] <= 0.06


@pytest.mark.slow
@pytest.mark.parametrize("fairness", [MEAN, DISTRIBUTION, ERROR])
def test_several_attributes_with_estimated_and_missing_groups(fairness):
    rng = np.random.default_rng(0)
    probability = np.clip((GROUPS == "b") * 0.7 + rng.uniform(0, 0.3, len(y)), 0, 1)
    band = pd.Series(np.digitize(X[:, 1] + rng.normal(size=len(y)), [-1, 1]))
    people = pd.DataFrame({"a": 1 - probability, "b": probability})
    people["band"] = band.mask(rng.random(len(y)) < 0.1)
    # The third column is the only signal that is independent of both attributes.
    target = y + 1.5 * X[:, 2]
    compare = ["band", Attribute("race", probabilities=["a", "b"])]
    search = make_search(fairness=fairness, compare=compare, alpha=0.01, min_skill=0)
    with pytest.warns(UserWarning, match="band is missing"):
        search.set_params(error_score="raise").fit(X, target, sensitive_features=people)
    disparities = search.cv_results_[f"mean_test_{fairness}"]
    if fairness != ERROR:
        # On folds of 300 samples, noise alone gives a KS distance of about 0.2.
        assert disparities.min() < 0.55 * disparities[0]
    assert_retrains(
        search.refit_at(3, X, target, sensitive_features=people), X, target, people
    )


@pytest.mark.slow
@pytest.mark.parametrize("cls", [FairHalvingSearchCV, FairTPESearchCV, ParEgoSearchCV])
def test_other_strategies(cls):
    size = {} if cls is FairHalvingSearchCV else {"n_iter": 3}
    settings = {"fairness": MEAN, "mitigate": True, "alpha": 0.2, "random_state": 0}
    search = cls(Ridge(), {"alpha": [0.1, 1, 10]}, cv=2, **settings | size)
    search.fit(X, y, sensitive_features=GROUPS)
    assert compute_mean_difference(search) < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("cv", [GroupKFold(3), TimeSeriesSplit(3)])
def test_early_stopping_in_a_pipeline_with_weights(cv):
    booster = HistGradientBoostingRegressor(
        max_iter=12,
        max_depth=3,
        max_bins=8,
        learning_rate=0.4,
        early_stopping=True,
        random_state=0,
    )
    params = {"sample_weight": np.linspace(1, 2, len(y))}
    if isinstance(cv, GroupKFold):
        params["groups"] = np.arange(len(y)) % 30
    search = make_search(make_pipeline(StandardScaler(), booster), cv=cv, alpha=0.2)
    search.fit(X, y, sensitive_features=GROUPS, **params)
    assert compute_mean_difference(search) < 0.4
    assert_retrains(search.best_estimator_, **params)


@pytest.mark.slow
def test_a_precomputed_kernel():
    kernel = X[:300] @ X[:300].T
    search = make_search(SVR(kernel="precomputed", C=0.1), alpha=0.2)
    search.fit(kernel, y[:300], sensitive_features=GROUPS[:300])
    assert compute_mean_difference(search, GROUPS[:300], kernel) < 0.4


@pytest.mark.slow
def test_a_saved_search_continues_without_new_trials(tmp_path):
    search = make_search(alpha=0.2, warm_start=True, memory=str(tmp_path))
    search.fit(X, y, sensitive_features=GROUPS)
    resumed = pickle.loads(pickle.dumps(search)).fit(X, y, sensitive_features=GROUPS)
    cached = clone(search).fit(X, y, sensitive_features=GROUPS)
    for other in (resumed, cached):
        for column in ("target_shifts", "mean_test_score"):
            assert list(other.cv_results_[column]) == list(search.cv_results_[column])


def test_a_group_weight_of_zero_keeps_a_precomputed_kernel_square():
    features = np.random.default_rng(0).normal(size=(40, 2))
    kernel, targets = features @ features.T, features[:, 0]
    group_labels = np.tile(["a", "b"], 20)
    estimator = KernelRidge(kernel="precomputed")
    model = MitigatedRegressor(estimator, group_weights={"a": 1.0, "b": 0.0})
    model.fit(kernel, targets, sensitive_features=group_labels)
    expected = clone(estimator).fit(kernel, targets, 1.0 * (group_labels == "a"))
    np.testing.assert_allclose(model.predict(kernel), expected.predict(kernel))
