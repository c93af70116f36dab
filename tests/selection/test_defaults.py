"""A user's own pipeline and scorer, with our defaults, give no silently worse model."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from lightgbm import LGBMClassifier
from scipy.stats import rv_discrete
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skfair_search import (
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
    audit,
    certify,
    make_objective,
)
from skfair_search.datasets import load_adult
from tests.support import (
    assert_same_results,
    every_search,
    make_biased_data,
    make_small_search,
)

X, y, groups = make_biased_data(1500)
RARE = (X[:, 0] + X[:, 1] + 2.5 * np.random.default_rng(1).normal(size=1500) > 4.2) * 1
FOREST = RandomForestClassifier(15, random_state=0), {"min_samples_leaf": [1, 50]}
PARITY = {"fairness": "demographic_parity_ratio"}


def fit_search(search_class, estimator=None, space=None, y=y, **params):
    search = make_small_search(search_class, estimator, space, **params)
    return search.fit(X, y, sensitive_features=groups)


def get_full_grid_params(search_class):
    """Return parameters that evaluate every grid point on all samples."""
    return {"min_resources": "auto"} if search_class is FairHalvingSearchCV else {}


def score_auc(model, X, y):
    return metrics.roc_auc_score(y, model.predict_proba(X)[:, 1])


@every_search
@pytest.mark.filterwarnings("ignore:The selected model predicts one class")
@pytest.mark.parametrize(
    "params",
    [
        {"scoring": "roc_auc", "alpha": 1},
        {"scoring": "roc_auc"},
        {"scoring": score_auc},
        {"scoring": "accuracy", "threshold": None},
        {"scoring": "neg_brier_score", "fairness": "calibration_difference"},
    ],
    ids=["blind", "auc", "callable", "accuracy", "calibration"],
)
@pytest.mark.slow
def test_the_best_model_is_selected_even_if_it_predicts_no_positives(
    search_class, params
):
    expected = GridSearchCV(*FOREST, scoring=params["scoring"], cv=3).fit(X, RARE)
    assert not expected.predict(X).any()
    search = fit_search(search_class, *FOREST, y=RARE, round_fractions=None, **params)
    assert search.best_params_ == expected.best_params_


@pytest.mark.filterwarnings("ignore:The selected model predicts one class")
def test_searched_thresholds_never_score_below_all_negative_predictions():
    noise = (np.random.default_rng(0).random(1500) < 0.1) * 1
    search = fit_search(ParEgoSearchCV, y=noise)
    assert search.threshold_ == "search"
    assert search.best_score_ >= np.mean(noise == 0) - 1e-9


def test_a_selected_model_that_predicts_no_positives_warns():
    with pytest.warns(UserWarning, match="predicts one class for all samples"):
        fit_search(FairRandomSearchCV, *FOREST, y=RARE, scoring="roc_auc")


@every_search
@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
def test_predicting_no_positives_is_not_credited_as_fair(search_class, scoring):
    space = {"model": [DummyClassifier(), LogisticRegression()]}
    pipeline = Pipeline([("model", DummyClassifier())])
    search = fit_search(search_class, pipeline, space, scoring=scoring, alpha=0.01)
    assert isinstance(search.best_params_["model"], LogisticRegression)


class Scorecard(ClassifierMixin, BaseEstimator):
    """`tilt` weighs the feature that shows the group; `offset` lowers every score."""

    def __init__(self, tilt=1.0, offset=0.0):
        self.tilt = tilt
        self.offset = offset

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        margin = self.tilt * (X[:, 0] - 0.5) + X[:, 1] - self.offset
        probability = 1 / (1 + np.exp(-margin))
        return np.column_stack([1 - probability, probability])

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


@every_search
@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", score_auc])
def test_only_fairness_that_remains_at_the_base_rate_counts(search_class, scoring):
    timid = [{"tilt": [1.0]}, {"tilt": [1.5], "offset": [2.5]}]
    params = {"scoring": scoring, "fairness": "demographic_parity_difference"}
    params |= {"min_skill": 0.1, "alpha": 0.5, **get_full_grid_params(search_class)}
    search = fit_search(search_class, Scorecard(), timid, **params)
    assert search.best_fairness_ < max(search.cv_results_["mean_test_fairness"]) - 0.05
    assert search.best_params_ == {"tilt": 1.0}
    fairer = fit_search(search_class, Scorecard(), {"tilt": [1.0, 0.4]}, **params)
    assert fairer.best_params_ == {"tilt": 0.4}


def test_the_column_at_equal_shares_predicts_positive_at_the_base_rate():
    search = fit_search(
        FairRandomSearchCV, Scorecard(offset=2), {}, scoring="roc_auc", **PARITY
    )
    test_indices = next(StratifiedKFold(3).split(X, y))[1]
    scores = search.predict_proba(X[test_indices])[:, 1]
    y_pred = scores >= np.sort(scores)[-y[test_indices].sum()]
    column = "split0_test_demographic_parity_ratio_at_equal_shares"
    assert search.cv_results_[column][0] == pytest.approx(
        fairlearn.demographic_parity_ratio(
            y[test_indices], y_pred, sensitive_features=groups[test_indices]
        )
    )


def score_recall(model, X, y):
    return metrics.recall_score(y, model.predict(X))


@pytest.mark.parametrize(
    "scoring", ["roc_auc", "neg_log_loss", score_auc, score_recall]
)
@pytest.mark.slow
def test_fairness_alone_never_chooses_the_threshold(scoring):
    assert fit_search(ParEgoSearchCV, scoring=scoring, **PARITY).threshold_ is None
    with pytest.raises(ValueError, match="operating point"):
        fit_search(ParEgoSearchCV, scoring=scoring, threshold="search", **PARITY)


@every_search
def test_the_most_informative_feasible_threshold_is_selected(search_class):
    limits = {"constraints": {"recall": 0.5}, "confidence": None}
    search = fit_search(
        search_class, scoring="roc_auc", threshold="search", **limits, **PARITY
    )
    assert 0.35 < search.predict(X).mean() < 0.65


def test_in_halving_rank_one_is_the_best_scoring_candidate():
    space = {"tilt": [0.2, 0.5, 1.0, 2.0, 4.0]}
    search = fit_search(
        FairHalvingSearchCV, Scorecard(), space, alpha=1, min_resources=0.1
    )
    table = pd.DataFrame(search.cv_results_)
    assert table["rank_test_score"][search.best_index_] == 1
    by_rank = table.sort_values("rank_test_score")["n_resources"]
    assert by_rank.is_monotonic_decreasing and by_rank.nunique() == 3


@every_search
def test_alpha_counts_beside_constraints(search_class):
    setup = Scorecard(), {"tilt": [0.0, 0.5, 1.0]}
    params = {
        "threshold": None,
        "confidence": None,
        **get_full_grid_params(search_class),
        **PARITY,
    }
    search = fit_search(search_class, *setup, **params)
    table, lower_bound = search.cv_results_, {"score": 0.76}
    assert table["params"][search.select(constraints=lower_bound)] == {"tilt": 1.0}
    assert table["params"][search.select(alpha=0, constraints=lower_bound)] == {
        "tilt": 0.5
    }
    explicit = fit_search(
        search_class, *setup, alpha=0, constraints=lower_bound, **params
    )
    assert explicit.best_params_ == {"tilt": 0.5}
    assert explicit.select() == explicit.best_index_


def shift_in_place(X):
    X += 3
    return X


def shift_copy(X):
    return X + 3


def score_custom(model, X, y):
    return model.score(X, y)


@every_search
@pytest.mark.parametrize("frame", [np.array, pd.DataFrame])
@pytest.mark.slow
def test_a_step_that_edits_its_input_changes_nothing(search_class, frame):
    def get_outcome(edit, copy):
        steps = FunctionTransformer(edit), StandardScaler(copy=copy)
        search = make_small_search(
            search_class,
            make_pipeline(*steps, LogisticRegression()),
            {"logisticregression__C": [1]},
            scoring={"a": "accuracy", "b": score_custom, "c": score_auc},
            objectives=[make_objective(score_custom), "features_used"],
            constraints={"demographic_parity_difference": 0.9, "roc_auc": 0.5},
            threshold=0.4,
        )
        search.fit(frame(X.copy()), y, sensitive_features=groups)
        fresh, metadata = frame(X + 0.01), {"sensitive_features": groups}
        limits = {"roc_auc": 0.5, "demographic_parity_difference": 0.9}
        certificate = certify(search, fresh, y, constraints=limits, **metadata)
        table = audit(search, fresh, y, **metadata)
        np.testing.assert_array_equal(fresh, X + 0.01)
        return search, (
            search.certificate_.message,
            certificate.message,
            table.to_csv(),
        )

    (ours, actual), (clean, expected) = (
        get_outcome(shift_in_place, False),
        get_outcome(shift_copy, True),
    )
    assert_same_results(ours, clean)
    assert actual == expected


@pytest.mark.parametrize("params", [{"alpha": 1}, {"cv": KFold(3)}], ids=str)
def test_user_folds_are_kept_and_missing_groups_are_reported(params):
    order = np.argsort(groups, kind="stable")
    with pytest.warns(UserWarning, match="fold 0 lacks 'b'; fold 2 lacks 'a'"):
        make_small_search(FairRandomSearchCV, **params).fit(
            X[order], y[order], sensitive_features=groups[order]
        )


@every_search
@pytest.mark.parametrize("fairness", ["equal_opportunity_ratio", "roc_auc_score_ratio"])
def test_a_group_without_the_needed_class_is_not_listed_as_compared(
    search_class, fairness
):
    three = np.where((np.arange(1500) % 4 == 0) & (y == 0), "c", groups)
    with pytest.warns(UserWarning, match="not compared.*'c'"):
        search = make_small_search(search_class, fairness=fairness).fit(
            X, y, sensitive_features=three
        )
    assert (sorted(search.groups_), search.excluded_groups_) == (["a", "b"], ["c"])
    assert (
        len(
            make_small_search(search_class, **PARITY)
            .fit(X, y, sensitive_features=three)
            .groups_
        )
        == 3
    )


@pytest.mark.parametrize(
    ("scoring", "n_classes"),
    [
        (metrics.make_scorer(partial(metrics.recall_score, pos_label=0)), 2),
        ("average_precision", 3),
    ],
)
@pytest.mark.slow
def test_a_scorer_keeps_its_own_class_and_its_own_method(scoring, n_classes):
    labels = make_biased_data(1500, n_classes=n_classes)[1]
    setup = LGBMClassifier(verbose=-1), {"n_estimators": [3, 9]}
    expected = GridSearchCV(*setup, scoring=scoring, cv=3).fit(X, labels)
    search = fit_search(
        FairRandomSearchCV, *setup, y=labels, scoring=scoring, n_iter="all"
    )
    np.testing.assert_allclose(
        search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"]
    )


@pytest.mark.parametrize("threshold", ["auto", 0.4])
def test_a_scorer_may_read_the_model(threshold):
    def sparse_accuracy(model, X, y):
        return model.score(X, y) - 0.01 * np.abs(model.coef_).sum()

    search = fit_search(ParEgoSearchCV, scoring=sparse_accuracy, threshold=threshold)
    assert not search.failures_ and search.best_score_ > 0.7


@pytest.mark.parametrize(
    ("search_class", "params"),
    [(ParEgoSearchCV, {}), (FairRandomSearchCV, {"threshold": "search"})],
)
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(
    "later",
    [{"alpha": 0.5}, {"constraints": {"recall": 0.9}, "confidence": None}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Some validation folds lack")
@pytest.mark.slow
def test_warm_start_with_other_preferences_equals_a_fresh_search(
    search_class, params, is_sorted, later
):
    order = np.argsort(groups, kind="stable") if is_sorted else slice(None)
    data = {"X": X[order], "y": y[order], "sensitive_features": groups[order]}
    setup = LGBMClassifier(n_estimators=8, verbose=-1), {"num_leaves": [2, 6]}
    search = make_small_search(search_class, *setup, alpha=1, **params, **PARITY).fit(
        **data
    )
    search = pickle.loads(pickle.dumps(search))
    search.set_params(warm_start=True, **later).fit(**data)
    fresh = make_small_search(
        search_class, *setup, **{"alpha": 1, **params, **PARITY, **later}
    )
    assert_same_results(search, fresh.fit(**data))


@every_search
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("lone", [0, 1, 2])
@pytest.mark.slow
def test_a_class_of_one_sample_does_not_break_the_deployed_rule(search_class, lone):
    labels = np.delete(np.arange(3), lone)[y]
    labels[-1] = lone
    search = fit_search(search_class, y=labels, cv=KFold(3), threshold="search")
    model = search.refit_at(
        search.best_index_, X, labels, sensitive_features=groups, split=2
    )
    expected = search.cv_results_["split2_test_score"][search.best_index_]
    assert model.score(X[1000:], labels[1000:]) == pytest.approx(expected)
    assert search.score(X[1000:], labels[1000:]) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("search_class", [FairTPESearchCV, ParEgoSearchCV])
@pytest.mark.parametrize(
    "values", [rv_discrete(values=([0.5, 1.0], [0.5, 0.5])), [1, 1.0, 0.5]]
)
def test_a_sampled_value_keeps_its_type(search_class, values):
    search = fit_search(
        search_class, DecisionTreeClassifier(max_depth=2), {"max_features": values}
    )
    drawn = {repr(params["max_features"]) for params in search.cv_results_["params"]}
    assert drawn == (
        {"1", "1.0", "0.5"} if isinstance(values, list) else {"1.0", "0.5"}
    )


def test_one_class_raises_with_its_label():
    with pytest.raises(ValueError, match="only one class, 'no'"):
        make_small_search(FairRandomSearchCV).fit(
            X, ["no"] * len(X), sensitive_features=groups
        )


@pytest.mark.slow
def test_noise_in_small_groups_does_not_select_an_undertrained_model():
    adult = load_adult(subset="train")
    table, labels = adult.data.select_dtypes("number"), adult.target
    setup = (
        LGBMClassifier(num_leaves=8, verbose=-1, n_jobs=1),
        {"n_estimators": [3, 60]},
    )
    for seed in range(4):
        # Groups that are drawn at random can differ only by chance.
        drawn = np.random.default_rng(seed).choice(4, len(table), p=[0.97, *[0.01] * 3])
        search = FairRandomSearchCV(*setup, n_iter="all", scoring="roc_auc")
        search.fit(table, labels, sensitive_features=drawn)
        assert search.best_params_ == {"n_estimators": 60}
