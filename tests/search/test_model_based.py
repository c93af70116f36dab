"""TPE and ParEGO, on a problem with a known, concave Pareto front."""

import moocore
import numpy as np
import optuna
import pandas as pd
import pytest
from scipy.stats import loguniform, randint, uniform
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier

from benchmarks.concave import fit_concave_search, get_front_points
from skfair_search import FairRandomSearchCV, FairTPESearchCV, ParEgoSearchCV
from skfair_search._search.samplers.weight_vectors import draw_weights
from tests.support import make_biased_data, make_small_search

model_based = pytest.mark.parametrize("search_class", [FairTPESearchCV, ParEgoSearchCV])


@pytest.mark.slow
def test_tpe_and_parego_beat_random_search():
    def average_over_seeds(search_class, metric):
        return np.mean(
            [metric(fit_concave_search(search_class, seed)) for seed in range(3)]
        )

    def get_best_tradeoff(search):
        return search.cv_results_["mean_test_tradeoff"].max()

    def compute_hypervolume(search):
        return moocore.hypervolume(get_front_points(search), ref=[0, 0], maximise=True)

    assert average_over_seeds(FairTPESearchCV, get_best_tradeoff) > average_over_seeds(
        FairRandomSearchCV, get_best_tradeoff
    )
    assert average_over_seeds(ParEgoSearchCV, compute_hypervolume) > average_over_seeds(
        FairRandomSearchCV, compute_hypervolume
    )


@pytest.mark.slow
def test_parego_finds_the_concave_part_and_weight_bounds_focus_it():
    def get_proposed_balances(search_class, **params):
        search = fit_concave_search(search_class, 0, **params)
        return np.asarray(
            search.cv_results_["param_balance"][25:],
            dtype=float,
        )

    def compute_interior_fraction(balance):
        return np.mean((balance > 0.25) & (balance < 0.75))

    assert compute_interior_fraction(
        get_proposed_balances(ParEgoSearchCV)
    ) > 2 * compute_interior_fraction(get_proposed_balances(FairTPESearchCV))
    high, low = (
        get_proposed_balances(ParEgoSearchCV, weight_bounds={"score": bounds})
        for bounds in [(0.8, 0.95), (0.05, 0.2)]
    )
    assert np.median(low) < 0.4 and np.median(high) > 0.6


def test_weights_are_uniform_within_their_bounds():
    rng = np.random.default_rng(0)
    unbounded = np.array(
        [draw_weights(np.tile([0.0, 1.0], (3, 1)), rng) for _ in range(600)]
    )
    np.testing.assert_allclose(unbounded.sum(axis=1), 1)
    np.testing.assert_allclose((unbounded > 0.5).mean(axis=0), 0.25, atol=0.06)
    bounded = np.array(
        [
            draw_weights(np.array([[0.3, 0.31], [0, 0.7], [0, 0.7]]), rng)
            for _ in range(50)
        ]
    )
    assert (
        bounded[:, 0].min() >= 0.3
        and bounded[:, 0].max() <= 0.31
        and bounded[:, 1].std() > 0.1
    )


@model_based
@pytest.mark.slow
def test_conditional_mixed_spaces_yield_no_duplicate_candidates(search_class):
    X, y, groups = make_biased_data(300)
    space = [
        {
            "model__C": loguniform(0.01, 1),
            "model__class_weight": [None, "balanced", {0: 2, 1: 1}],
        },
        {
            "model": [DecisionTreeClassifier(random_state=0)],
            "model__max_depth": randint(1, 4),
        },
    ]
    verbosity = optuna.logging.get_verbosity()
    search = make_small_search(
        search_class,
        Pipeline([("model", LogisticRegression())]),
        space,
        n_iter=16,
        n_initial=6,
        error_score="raise",
    )
    table = pd.DataFrame(
        search.fit(X, y, sensitive_features=groups).cv_results_
    ).drop_duplicates("candidate")
    assert table["params"].map(repr).nunique() == 16
    assert {frozenset(params) for params in table["params"]} == set(
        map(frozenset, space)
    )
    assert optuna.logging.get_verbosity() == verbosity


@model_based
def test_small_space_is_exhausted_without_duplicates(search_class):
    X, y, groups = make_biased_data(300)
    search = make_small_search(search_class, n_iter=30, threshold=None).fit(
        X, y, sensitive_features=groups
    )
    assert sorted(search.cv_results_["param_C"]) == [0.003, 0.03, 0.3, 3.0]


@model_based
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.slow
def test_failing_regions_are_avoided(search_class):
    X, y, groups = make_biased_data(200)
    search = make_small_search(
        search_class,
        space={"C": uniform(-3, 4)},
        n_iter=36,
        n_initial=12,
        cv=2,
        threshold=None,
    )
    failed = search.fit(X, y, sensitive_features=groups).cv_results_["failed"]
    assert failed[:12].mean() >= 0.75 and failed[12:].mean() < 0.4


@model_based
@pytest.mark.slow
def test_proposals_approach_the_best_feasible_result(search_class):
    search = fit_concave_search(
        search_class, 0, constraints={"fairness": 0.25}, confidence=None
    )
    random_search = fit_concave_search(
        FairRandomSearchCV, 0, constraints={"fairness": 0.25}, confidence=None
    )
    assert (
        search.best_fairness_ >= 0.25 and search.best_score_ > random_search.best_score_
    )


@pytest.mark.parametrize(
    ("search_class", "params", "match"),
    [
        (FairTPESearchCV, {"alpha": "auto"}, "stable objective"),
        (
            ParEgoSearchCV,
            {"weight_bounds": {"scor": (0, 1)}},
            "nearest valid names are 'score'",
        ),
        (ParEgoSearchCV, {"weight_bounds": {"score": (0.9, 0.1)}}, "low <= high"),
        (
            ParEgoSearchCV,
            {"weight_bounds": {"score": (0.7, 1), "fairness": (0.7, 1)}},
            "sum to 1",
        ),
    ],
)
def test_invalid_strategy_parameters_raise(search_class, params, match):
    X, y, groups = make_biased_data(200)
    with pytest.raises(ValueError, match=match):
        make_small_search(search_class, **params).fit(X, y, sensitive_features=groups)
