"""Fairband against its paper, and operating points on Adult's test samples."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.stats import uniform
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from skfair_search import (
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
    datasets,
)
from skfair_search._evaluation.model_spec import ModelSpec
from skfair_search._evaluation.trials import Evaluation, Trial
from skfair_search._search.strategies.successive_halving import select_promoted
from skfair_search._selection.criteria import Criteria, MetricInfo
from skfair_search._selection.ranking import Ranking
from skfair_search._selection.results import Results
from tests.support import (
    load_shared_table,
    make_biased_data,
    make_small_search,
)

TABLE_I = {4: [81, 27, 9, 3, 1], 3: [34, 11, 3, 1], 2: [15, 5, 1], 1: [8, 2], 0: [5]}


def fit_fairband(**params):
    X, y, groups = make_biased_data(2000)
    cv = ShuffleSplit(1, train_size=1620, random_state=0)
    search = FairHalvingSearchCV(
        GaussianNB(), {"var_smoothing": uniform(0, 3)}, cv=cv, random_state=0, **params
    )
    return search.fit(X, y, sensitive_features=groups)


@pytest.mark.slow
def test_min_resources_of_one_percent_reproduces_table_one_with_alpha_per_rung():
    search = fit_fairband(min_resources=0.01, min_skill=0, alpha="auto")
    table = pd.DataFrame(search.cv_results_)
    assert (len(table), table["candidate"].nunique()) == (206, 143)
    for (bracket, step), rung in table.groupby(["bracket", "iter"]):
        assert len(rung) == TABLE_I[bracket][step]
        assert set(rung["n_resources"]) == {1620 // 3 ** (bracket - step)}
        alpha = (
            0.5 * (rung["mean_test_fairness"].mean() - rung["mean_test_score"].mean())
            + 0.5
        )
        np.testing.assert_allclose(rung["alpha"], alpha)
        tradeoff = (
            alpha * rung["mean_test_score"] + (1 - alpha) * rung["mean_test_fairness"]
        )
        is_promoted = rung["candidate"].isin(
            table.loc[table["iter"] == step + 1, "candidate"]
        )
        assert (
            step == bracket
            or tradeoff[is_promoted].min() >= tradeoff[~is_promoted].max() - 1e-12
        )
    assert search.best_n_resources_ == 1620


def test_result_from_a_small_rung_is_refitted_at_that_size():
    search = fit_fairband(select_from="any", n_brackets=1, refit=lambda results: 0)
    assert set(search.cv_results_["bracket"]) == {4}
    assert search.best_estimator_.class_count_.sum() == search.best_n_resources_ == 20


def test_resources_accept_counts_and_fractions():
    search = fit_fairband(min_resources=100, max_resources=0.5, factor=2, n_brackets=1)
    assert sorted(set(search.cv_results_["n_resources"])) == [101, 202, 405, 810]
    assert search.best_estimator_.class_count_.sum() == 810
    with pytest.raises(ValueError, match="a training fold has 1620"):
        fit_fairband(min_resources=5000)


@pytest.mark.parametrize(
    "search_class", [FairRandomSearchCV, FairTPESearchCV, ParEgoSearchCV]
)
@pytest.mark.slow
def test_other_searches_apply_halving_to_their_batches(search_class):
    X, y, groups = make_biased_data(900)
    budget = (
        {"n_iter": 9}
        if search_class is FairRandomSearchCV
        else {"n_iter": 12, "n_initial": 9, "batch_size": 3}
    )
    search = make_small_search(
        search_class, space={"C": uniform(0, 1)}, min_resources=0.1, **budget
    )
    table = pd.DataFrame(search.fit(X, y, sensitive_features=groups).cv_results_)
    n_candidates_by_size = (
        table[table["candidate"] < 9].groupby("n_resources")["candidate"].nunique()
    )
    assert n_candidates_by_size.to_dict() == {67: 9, 200: 3, 600: 1}
    assert search.best_n_resources_ == 600


def rank_logged_trials(trials):
    criteria = Criteria(
        performance="score",
        fairness="ratio",
        alpha="auto" if trials["tuner"].iloc[0] == "FB-auto" else 0.5,
        min_skill=0,
        dummy_score=0,
        perfect_score=1,
        is_classification=True,
        metrics=dict.fromkeys(["score", "ratio"], MetricInfo(greater_is_better=True)),
    )
    evaluations = [
        Evaluation(
            Trial(trial.config, ModelSpec({}, trial.budget, criteria.rule), ()),
            None,
            0,
            {
                "test_score": np.array([[trial.performance]]),
                "test_ratio": np.array([[trial.fairness]]),
                "rounds": np.zeros(1),
            },
            (),
            False,
        )
        for trial in trials.itertuples()
    ]
    return Ranking(Results(evaluations, criteria), any_rung=True)


@pytest.mark.slow
def test_promotions_and_selections_match_the_paper():
    n_promotions = n_selections = 0
    for _, trials in load_shared_table("fairband_trials").groupby(
        ["dataset", "tuner", "run"]
    ):
        ranking = rank_logged_trials(trials)
        n_selections += np.isclose(
            ranking.tradeoff[trials["picked"] == 1], ranking.tradeoff[ranking.order[0]]
        ).all()
        rungs = dict(iter(trials.groupby(["bracket", "rung"])))
        for (bracket, step), rung in rungs.items():
            if (bracket, step + 1) in rungs:
                ranking = rank_logged_trials(rung)
                actual = ranking.tradeoff[
                    select_promoted(ranking.order_evaluations(ranking.order), 3)
                ]
                expected = ranking.tradeoff[
                    rung["config"].isin(rungs[bracket, step + 1]["config"])
                ]
                n_promotions += np.allclose(
                    np.sort(actual), np.sort(expected), atol=1e-5
                )
    assert (n_promotions, n_selections) == (600, 60)


@pytest.fixture(scope="module")
def adult():
    bunch = datasets.load_adult()
    X = StandardScaler().fit_transform(
        pd.get_dummies(bunch.data.drop(columns="native-country"))
    )
    parts = X, np.asarray(bunch.target), np.asarray(bunch.sensitive_features["sex"])
    is_train = np.asarray(bunch.split == "train")
    return [part[is_train] for part in parts], [part[~is_train] for part in parts]


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (LogisticRegression(C=1e-5), {}),
        (RandomForestClassifier(60, random_state=0), {}),
        (LGBMClassifier(n_estimators=40, verbose=-1), {}),
        (XGBClassifier(n_estimators=30), {}),
        (LogisticRegression(), {"min_resources": 0.03, "refit": lambda results: 0}),
    ],
)
@pytest.mark.slow
def test_five_percent_fpr_holds_on_test_samples(adult, model, params):
    (X, y, sex), (X_test, y_test, _) = adult
    cv = ShuffleSplit(1, test_size=0.25, random_state=0)
    search = FairRandomSearchCV(
        model,
        {},
        scoring="recall",
        threshold={"fpr": 0.05},
        cv=cv,
        random_state=0,
        **params,
    )
    search.fit(X, y, sensitive_features=sex)
    assert search.cv_results_["mean_test_fpr"][search.best_index_] <= 0.05
    assert 0.04 <= search.predict(X_test)[y_test == 0].mean() <= 0.06
