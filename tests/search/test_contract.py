"""Common checks of all searches: each result is a model with the reported scores."""

import pickle
from itertools import cycle
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from scipy.stats import loguniform, uniform
from sklearn import metrics
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from skfair_search import FairRandomSearchCV, ReweighingClassifier, make_fairness_metric
from skfair_search._selection.refit import Refitter
from tests.support import (
    SEARCHES,
    assert_same_results,
    every_search,
    make_biased_data,
    make_small_search,
)

FRACTIONS = {"round_fractions": (0.25, 0.5)}


def make_scaled_pipeline(model):
    return Pipeline([("scale", StandardScaler()), ("model", model)])


CASES = {
    "estimator predict": (
        LogisticRegression(),
        {"C": loguniform(0.01, 1)},
        {"threshold": None},
    ),
    "fixed threshold": (
        LogisticRegression(),
        {"C": loguniform(0.01, 1)},
        {"threshold": 0.4},
    ),
    "margins at an operating point": (
        LinearSVC(),
        {"C": [0.01, 1]},
        {"threshold": {"tpr": 0.7}, "min_resources": 0.3},
    ),
    "lightgbm": (
        make_scaled_pipeline(LGBMClassifier(n_estimators=12, verbose=-1)),
        {"model__num_leaves": [3, 6]},
        {"threshold": "search", **FRACTIONS},
    ),
    "xgboost": (
        XGBClassifier(max_depth=2),
        {"n_estimators": [6, 12]},
        {"threshold": {"fpr": 0.2}, **FRACTIONS},
    ),
    "reweighed pipeline": (
        ReweighingClassifier(
            make_scaled_pipeline(RandomForestClassifier(8, max_depth=3, random_state=0))
        ),
        {"strength": uniform(0, 2)},
        {"threshold": "search", **FRACTIONS},
    ),
}


def assert_result_matches(search, index, fold, model, X, y, groups):
    predicted = model.predict(X)
    result = {name: column[index] for name, column in search.cv_results_.items()}
    disparity = fairlearn.equalized_odds_difference(
        y, predicted, sensitive_features=groups
    )
    assert result[f"split{fold}_test_score"] == pytest.approx(
        metrics.accuracy_score(y, predicted)
    )
    assert result[f"split{fold}_test_fairness"] == pytest.approx(1 - disparity)


@every_search
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_a_result_refitted_on_a_fold_reproduces_its_scores(search_class, case):
    estimator, space, params = CASES[case]
    X, y, groups = make_biased_data()
    search = make_small_search(
        search_class, estimator, space, error_score="raise", **params
    )
    search.fit(X, y, sensitive_features=groups)
    splits = list(StratifiedKFold(3).split(X, y))
    n_results = len(search.cv_results_["params"])
    for iteration, index in enumerate(
        np.unique(np.linspace(0, n_results - 1, 5, dtype=int))
    ):
        is_skipped = np.isnan(
            search.cv_results_[f"split{iteration % 3}_test_score"][index]
        )
        fold = 2 if is_skipped else iteration % 3
        test = splits[fold][1]
        model = search.refit_at(index, X, y, sensitive_features=groups, split=fold)
        assert_result_matches(
            search, index, fold, model, X[test], y[test], groups[test]
        )


@pytest.mark.parametrize(
    ("model", "rounds"),
    [
        (LGBMClassifier(n_estimators=20, num_leaves=4, verbose=-1), "n_estimators"),
        (
            HistGradientBoostingClassifier(
                max_iter=200, early_stopping=True, n_iter_no_change=2, random_state=0
            ),
            "max_iter",
        ),
    ],
)
@pytest.mark.slow
def test_every_result_is_reproducible_with_scikit_learn_alone(model, rounds):
    X, y, groups = make_biased_data()
    search = make_small_search(
        FairRandomSearchCV,
        model,
        {"learning_rate": [0.1, 0.3]},
        threshold="search",
        **FRACTIONS,
        fairness="demographic_parity_ratio",
    ).fit(X, y, sensitive_features=groups)
    results = pd.DataFrame(search.cv_results_)
    assert (
        results[f"param_{rounds}"].nunique() > 1 and results["threshold"].nunique() > 2
    )
    train, test = next(StratifiedKFold(3).split(X, y))
    for result in results.itertuples():
        fitted = clone(model).set_params(**result.params).fit(X[train], y[train])
        predicted = fitted.predict_proba(X[test])[:, 1] >= result.threshold
        assert result.split0_test_score == pytest.approx(np.mean(predicted == y[test]))


@every_search
def test_multiclass_results_apply_their_class_weights(search_class):
    X, y, groups = make_biased_data(n_classes=3)
    search = make_small_search(search_class, threshold="search").fit(
        X, y, sensitive_features=groups
    )
    test = list(StratifiedKFold(3).split(X, y))[-1][1]
    thresholds = search.cv_results_["threshold"]
    index = next(
        i
        for i, weights in enumerate(thresholds)
        if len(set(weights)) > 1 and search.cv_results_["n_resources"][i] == 400
    )
    deployed = search.refit_at(index, X, y, sensitive_features=groups)
    assert deployed.threshold_ == thresholds[index]
    model = search.refit_at(index, X, y, sensitive_features=groups, split=2)
    predicted = np.argmax(model.predict_proba(X[test]) * thresholds[index], axis=1)
    np.testing.assert_array_equal(model.predict(X[test]), predicted)
    assert search.cv_results_["split2_test_score"][index] == np.mean(
        predicted == y[test]
    )


@every_search
def test_select_and_refit_at_do_not_mutate_the_search(search_class):
    X, y, groups = make_biased_data()
    search = make_small_search(search_class, threshold="search").fit(
        X, y, sensitive_features=groups
    )
    results = pd.DataFrame(search.cv_results_)
    before = pickle.dumps(search)
    eligible = results[results["is_eligible"]]
    assert search.select() == search.best_index_
    assert (
        results["mean_test_score"][search.select(alpha=1)]
        == eligible["mean_test_score"].max()
    )
    assert (
        results["mean_test_fairness"][search.select(alpha=0)]
        == eligible["mean_test_fairness"].max()
    )

    index = search.select(constraints={"recall": 0.85})
    model = search.refit_at(index, X, y, sensitive_features=groups)
    assert metrics.recall_score(y, model.predict(X)) > 0.8
    with pytest.raises(ValueError, match="closest is result"):
        search.select(constraints={"accuracy": 0.99})
    with pytest.raises(ValueError, match="did not measure 'roc_auc'"):
        search.select(constraints={"roc_auc": 0.5})
    assert pickle.dumps(search) == before


def test_pooled_fairness_is_that_of_all_folds_together():
    X, y, groups = make_biased_data()
    search = make_small_search(
        FairRandomSearchCV, fairness=fairlearn.demographic_parity_ratio
    )
    search.fit(X, y, sensitive_features=groups)
    predicted = np.empty_like(y)
    for train, test in StratifiedKFold(3).split(X, y):
        predicted[test] = (
            LogisticRegression(**search.best_params_)
            .fit(X[train], y[train])
            .predict(X[test])
        )
    assert search.cv_results_["pooled_test_fairness"][
        search.best_index_
    ] == pytest.approx(
        fairlearn.demographic_parity_ratio(y, predicted, sensitive_features=groups)
    )


@every_search
def test_a_custom_fairness_metric_equals_the_builtin_one(search_class):
    X, y, groups = make_biased_data()

    def compute_disparity(y_true, y_pred, *, sensitive_features):
        return abs(
            y_pred[sensitive_features == "a"].mean()
            - y_pred[sensitive_features == "b"].mean()
        )

    metric = make_fairness_metric(compute_disparity, greater_is_better=False)
    equivalent_metrics = [metric, "demographic_parity_difference"]
    search = make_small_search(search_class, fairness=equivalent_metrics, prune=False)
    results = search.fit(X, y, sensitive_features=groups).cv_results_
    np.testing.assert_allclose(
        results["mean_test_compute_disparity"],
        results["mean_test_demographic_parity_difference"],
    )
    np.testing.assert_allclose(
        results["mean_test_fairness"], 1 - results["mean_test_compute_disparity"]
    )
    is_full = results["n_resources"] == 400
    assert results["mean_test_compute_disparity"][
        results["rank_test_compute_disparity"].argmin()
    ] == min(results["mean_test_compute_disparity"][is_full])


@every_search
def test_a_loss_is_normalized_by_the_dummy_score(search_class):
    X, y, groups = make_biased_data()
    search = make_small_search(
        search_class,
        scoring="neg_log_loss",
        fairness="calibration_difference",
        alpha=0.7,
    ).fit(X, y, sensitive_features=groups)
    results = search.cv_results_
    skill = np.clip(1 + results["mean_test_score"] / np.log(2), 0, 1)
    np.testing.assert_allclose(
        results["mean_test_tradeoff"], 0.7 * skill + 0.3 * results["mean_test_fairness"]
    )


class SampleRecorder(LogisticRegression):
    """Records the sample indices, in the last column, of each fit and prediction."""

    fits = []

    def fit(self, X, y, sample_weight=None):
        self.trained_on_ = set(X[:, -1].astype(int))
        self.predicted_ = set()
        self.fits.append((self.trained_on_, self.predicted_))
        return super().fit(X[:, :-1], y, sample_weight)

    def decision_function(self, X):
        self.predicted_.update(X[:, -1].astype(int))
        return X[:, :-1] @ self.coef_[0] + self.intercept_


SPLITTERS = [
    KFold(3, shuffle=True),
    GroupKFold(3),
    TimeSeriesSplit(2),
    ShuffleSplit(1, test_size=0.3),
]
scenarios = given(
    st.sampled_from(SEARCHES),
    st.sampled_from(SPLITTERS),
    st.sampled_from([None, "search", {"selection_rate": 0.4}]),
    st.integers(0, 1000),
)


def fit_random_scenario(search_class, cv, threshold, seed, rename=None, **params):
    # A search hashes class attributes, so a long list of fits would slow it.
    SampleRecorder.fits.clear()
    X, y, groups = make_biased_data(500, seed, n_groups=2 + seed % 3)
    X = np.column_stack([X, np.arange(500)])
    rng = np.random.default_rng(seed)
    space = [
        {"C": loguniform(10.0 ** -rng.integers(1, 5), 1)},
        {"fit_intercept": [False, True], "C": [0.01, 1]},
    ]
    metadata = {
        "sensitive_features": groups if rename is None else [rename[g] for g in groups]
    }
    if seed % 2:
        metadata["sample_weight"] = rng.uniform(0.2, 2, 500)
    if isinstance(cv, GroupKFold):
        metadata["groups"] = np.arange(500) // 10
    search = make_small_search(
        search_class,
        SampleRecorder(),
        space[: 1 + seed % 2],
        cv=cv,
        threshold=threshold,
        random_state=seed,
        **params,
    )
    fit_inputs = (X, y, metadata, search.estimator, cv)
    before = pickle.dumps(fit_inputs)
    search.fit(X, y, **metadata)
    assert pickle.dumps(fit_inputs) == before
    return search


@settings(max_examples=20)
@scenarios
@pytest.mark.slow
def test_the_front_is_exact_and_contains_the_selected_model(
    search_class, cv, threshold, seed
):
    search = fit_random_scenario(search_class, cv, threshold, seed)
    results = pd.DataFrame(search.cv_results_)
    columns = ["mean_test_score", "mean_test_equalized_odds_difference"]
    points = {
        (score, -disparity)
        for score, disparity in results.loc[results["is_eligible"], columns].to_numpy()
    }
    expected = {
        p
        for p in points
        if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points)
    }
    front = pd.DataFrame(search.pareto_front_)
    assert [
        (score, -disparity) for score, disparity in front[columns].to_numpy()
    ] == sorted(expected, reverse=True)
    assert search.select(alpha=0.5) in set(front["index"])
    assert results["rank_test_tradeoff"][search.best_index_] == 1


@settings(max_examples=10)
@scenarios
@pytest.mark.slow
def test_renaming_groups_changes_nothing(search_class, cv, threshold, seed):
    renamed = fit_random_scenario(
        search_class, cv, threshold, seed, rename={"a": 9, "b": 7, "c": 8, "d": 1}
    )
    assert_same_results(fit_random_scenario(search_class, cv, threshold, seed), renamed)


@pytest.mark.filterwarnings("ignore:No result could be certified")
@settings(max_examples=20)
@scenarios
@pytest.mark.slow
def test_no_validation_or_holdout_sample_is_used_for_training(
    search_class, cv, threshold, seed
):
    refit, n_fits_at_refit = Refitter.refit, []

    def record_refit(*args, **kwargs):
        n_fits_at_refit.append(len(SampleRecorder.fits))
        return refit(*args, **kwargs)

    with patch.object(Refitter, "refit", record_refit):
        search = fit_random_scenario(
            search_class, cv, threshold, seed, constraints={"accuracy": 0.4}
        )
    search_fits = SampleRecorder.fits[: n_fits_at_refit[0]]
    final_fits = SampleRecorder.fits[n_fits_at_refit[0] :]
    in_search = set().union(*(a | b for a, b in search_fits))
    holdout = set().union(*(predicted for _, predicted in final_fits)) - in_search
    assert len(holdout) == search.certificate_.n_rows >= 125
    separated = [(trained, predicted | holdout) for trained, predicted in search_fits]
    # To transfer a threshold, these models also score their own training samples.
    separated += [(trained, holdout) for trained, _ in final_fits]
    for trained, unseen in separated:
        assert not trained & unseen
        if isinstance(cv, GroupKFold):
            assert not {i // 10 for i in trained} & {i // 10 for i in unseen}
        if isinstance(cv, TimeSeriesSplit):
            assert max(trained) < min(unseen)


@pytest.mark.slow
def test_boosting_with_init_model_is_scored_on_all_rounds():
    X, y, groups = make_biased_data()
    model = LGBMClassifier(n_estimators=20, verbose=-1)
    start = {"init_model": clone(model).fit(X, 1 - y).booster_}
    search = make_small_search(FairRandomSearchCV, model, {}, **FRACTIONS)
    search.fit(X, y, sensitive_features=groups, **start)
    assert search.best_score_ == pytest.approx(
        cross_val_score(model, X, y, cv=3, params=start).mean()
    )


class ShiftedInterceptClassifier(LogisticRegression):
    """Adds the next of `shifts` to its intercept, which preserves the ranking."""

    shifts = iter(())

    def fit(self, X, y):
        super().fit(X, y).intercept_ += next(self.shifts) * self.fit_intercept
        return self


def test_a_searched_threshold_is_adjusted_to_the_scale_of_the_refit():
    X, y, groups = make_biased_data()
    ShiftedInterceptClassifier.shifts = iter([0, 0, 0, 3, 0, 0, 0, 3])
    search = make_small_search(
        FairRandomSearchCV, ShiftedInterceptClassifier(), {}, threshold="search"
    )
    search.fit(X, y, sensitive_features=groups)
    index = search.best_index_
    assert search.best_threshold_ > search.cv_results_["threshold"][index] + 0.2
    assert search.score(X, y) == pytest.approx(search.best_score_, abs=0.02)
    test = list(StratifiedKFold(3).split(X, y))[-1][1]
    model = search.refit_at(index, X, y, sensitive_features=groups, split=2)
    assert_result_matches(search, index, 2, model, X[test], y[test], groups[test])


def test_a_threshold_that_is_unstable_across_folds_is_ineligible():
    X, y, groups = make_biased_data(3000)
    ShiftedInterceptClassifier.shifts = cycle([0, 6, -6])
    space = {"fit_intercept": [True, False]}
    search = make_small_search(
        FairRandomSearchCV,
        ShiftedInterceptClassifier(),
        space,
        threshold="search",
        alpha=0.1,
    )
    results = search.fit(X, y, sensitive_features=groups).cv_results_
    assert not results["is_eligible"][results["param_fit_intercept"].data].any()


def test_refit_at_rejects_the_same_samples_without_their_weights():
    X, y, groups = make_biased_data()
    search = make_small_search(FairRandomSearchCV).fit(
        X, y, sensitive_features=groups, sample_weight=y + 1
    )
    with pytest.raises(ValueError, match="not its weights"):
        search.refit_at(0, X, y, sensitive_features=groups)
