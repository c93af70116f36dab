"""Additional objectives, and regression, through all four searches."""

import pickle

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skfair_search import FairRandomSearchCV, make_objective
from skfair_search._metrics.objectives.objective import OBJECTIVE_NAMES
from tests.support import every_search, make_biased_data, make_small_search

X, Y, GROUPS = make_biased_data(450)
BOOSTER = make_pipeline(
    StandardScaler(), LGBMClassifier(n_estimators=16, num_leaves=4, verbose=-1)
)
UNTIMED = [name for name in OBJECTIVE_NAMES if name != "predict_time"]


@every_search
def test_objectives_of_a_linear_model_match_their_closed_forms(search_class):
    search = make_small_search(
        search_class,
        LogisticRegression(),
        {"C": [0.1, 1]},
        objectives=list(OBJECTIVE_NAMES),
        threshold=None,
    )
    results = search.fit(X, Y).cv_results_
    np.testing.assert_allclose(results["mean_test_interaction_strength"], 0, atol=1e-6)
    np.testing.assert_allclose(results["mean_test_main_effect_complexity"], 1)
    np.testing.assert_allclose(results["mean_test_features_used"], 1)
    assert (
        results["mean_test_predict_time"].min() > 0
        and results["mean_test_adversarial_sensitivity"].min() > 0
    )


@pytest.mark.slow
def test_truncated_and_thresholded_results_match_separate_fits():
    common_params = {"objectives": UNTIMED, "cv": 2, "error_score": "raise"}
    search = make_small_search(
        FairRandomSearchCV,
        BOOSTER,
        {},
        threshold="search",
        round_fractions=[0.25],
        **common_params,
    )
    results = search.fit(X, Y, sensitive_features=GROUPS).cv_results_
    index = next(
        i
        for i, params in enumerate(results["params"])
        if params and results["threshold"][i] != 0.5
    )
    space = {name: [value] for name, value in results["params"][index].items()}
    reference = make_small_search(
        FairRandomSearchCV,
        BOOSTER,
        space,
        threshold=results["threshold"][index],
        **common_params,
    )
    reference.fit(X, Y, sensitive_features=GROUPS)
    for name in UNTIMED:
        # A freshly trained booster keeps a few bookkeeping attributes.
        tolerance = 400 if name == "model_size" else 1e-6
        assert results[f"mean_test_{name}"][index] == pytest.approx(
            reference.cv_results_[f"mean_test_{name}"][0], abs=tolerance
        ), name
    model = search.refit_at(index, X, Y, sensitive_features=GROUPS)
    assert len(pickle.dumps(model)) == pytest.approx(
        results["split1_test_model_size"][index], rel=0.05
    )


@every_search
def test_a_custom_objective_gets_the_final_model_and_affects_only_the_front(
    search_class,
):
    positive_rate = make_objective(
        lambda model, X, y: model.predict(X).mean(), name="positive_rate"
    )
    search = make_small_search(
        search_class,
        objectives=[positive_rate, "recall"],
        threshold="search",
        alpha=0.5,
    )
    results = search.fit(X, Y, sensitive_features=GROUPS).cv_results_
    test = list(StratifiedKFold(3).split(X, Y))[-1][1]
    model = search.refit_at(
        search.best_index_, X, Y, sensitive_features=GROUPS, split=2
    )
    assert (
        model.predict(X[test]).mean()
        == results["split2_test_positive_rate"][search.best_index_]
    )
    assert (
        results["mean_test_tradeoff"][search.best_index_]
        == results["mean_test_tradeoff"][results["is_eligible"]].max()
    )
    minimum = results["mean_test_positive_rate"][results["is_eligible"]].min()
    assert search.pareto_front_["mean_test_positive_rate"].min() == minimum


@every_search
@pytest.mark.parametrize(
    "fairness", [None, "mean_squared_error_difference", "mean_prediction_difference"]
)
@pytest.mark.slow
def test_regression_selection_is_invariant_to_the_scale_of_y(search_class, fairness):
    y = X[:, 0] * 2 + X[:, 1] + X[:, 2] * (GROUPS == "a")
    model = GradientBoostingRegressor(n_estimators=12, max_depth=1, random_state=0)
    space = {"learning_rate": [0.05, 0.1, 0.3, 0.8]}
    first, second = (
        make_small_search(
            search_class,
            model,
            space,
            scoring="neg_mean_squared_error",
            fairness=fairness,
        ).fit(X, y * unit, sensitive_features=GROUPS)
        for unit in (1, 1000)
    )
    assert first.best_params_ == second.best_params_
    np.testing.assert_allclose(
        first.cv_results_["mean_test_tradeoff"],
        second.cv_results_["mean_test_tradeoff"],
    )
    assert np.ptp(first.cv_results_["mean_test_fairness"]) > 0
    assert np.isfinite(first.cv_results_["pooled_test_fairness"]).all()
