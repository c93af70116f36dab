"""Input containers, dtypes and invalid inputs, in all searches."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import StackingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, PredefinedSplit, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from tests.support import (
    assert_same_results,
    every_search,
    make_biased_data,
    make_small_search,
)

pytestmark = [
    every_search,
    pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning"),
]
X, Y, GROUPS = make_biased_data(360)
IS_A = GROUPS == "a"


class NeverFitted(ClassifierMixin, BaseEstimator):
    def __init__(self, C=1.0):
        self.C = C

    def fit(self, X, y, sample_weight=None):
        pytest.fail("Validation must raise before any fit.")

    def predict(self, X): ...


class NeverFittedWithScores(NeverFitted):
    def predict_proba(self, X): ...


def fit_search(search_class, groups=GROUPS, X=X, y=Y, metadata=None, **params):
    return make_small_search(search_class, **params).fit(
        X, y, sensitive_features=groups, **(metadata or {})
    )


def assert_fit_raises(search_class, match, **params):
    with pytest.raises((ValueError, TypeError), match=match):
        fit_search(search_class, **{"estimator": NeverFittedWithScores(), **params})


@contextmanager
def expect_one_warning(match):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", FutureWarning)
        yield
    assert [match in str(warning.message) for warning in caught] == [True]


def test_any_container_and_dtype_of_groups_gives_the_same_result(search_class):
    expected = fit_search(search_class)
    for groups in (
        list(GROUPS),
        GROUPS[:, None],
        pd.Categorical(GROUPS, categories=["z", "b", "a"]),
        pd.Series(GROUPS, dtype="string[pyarrow]"),
        pd.Series(IS_A, dtype="boolean"),
        pd.Series(IS_A * 5, dtype="int64[pyarrow]"),
        pl.Series(GROUPS).cast(pl.Categorical),
        pl.DataFrame({"sex": IS_A}),
        IS_A * 1.0,
    ):
        assert_same_results(fit_search(search_class, groups), expected)


def test_several_columns_are_their_intersections(search_class):
    frame = pd.DataFrame({"sex": GROUPS, "old": X[:, 2] > 0})
    expected = fit_search(search_class, frame["sex"] + frame["old"].astype(str))
    for groups in (
        frame,
        frame.to_numpy(),
        pl.from_pandas(frame),
        frame.to_numpy().tolist(),
    ):
        search = fit_search(search_class, groups)
        assert_same_results(search, expected)
        assert sorted(search.groups_) == ["a, False", "a, True", "b, False", "b, True"]


@pytest.mark.parametrize(
    ("groups", "match"),
    [
        (GROUPS[:-1], "359 rows, but X has 360"),
        (pd.Series(GROUPS).sample(frac=1, random_state=0), "another order"),
        (
            np.where(IS_A, "Female", ["female ", "Male"] * 180),
            "'Female'.*'female '|'female '.*'Female'",
        ),
        (X[:, 0], "continuous.*Bin"),
        (["a"] * 360, "only one group"),
        ("sex", "one value per row"),
    ],
)
def test_invalid_groups_raise(search_class, groups, match):
    assert_fit_raises(search_class, match, groups=groups, X=pd.DataFrame(X))


def test_more_than_a_thousand_groups_raise(search_class):
    X, y, _ = make_biased_data(2002)
    assert_fit_raises(
        search_class, "1001 distinct.*Bin", groups=np.arange(2002) // 2, X=X, y=y
    )


def test_samples_without_a_group_count_for_performance_only(search_class):
    groups = list(GROUPS)
    groups[:5] = [None, np.nan, pd.NA, "", "  "]
    with expect_one_warning("missing in 5 samples"):
        search = fit_search(
            search_class, groups, fairness="selection_rate_difference", threshold=None
        )
    test = next(StratifiedKFold(3).split(X, Y))[1]
    model = search.refit_at(
        search.best_index_, X, Y, sensitive_features=groups, split=0
    )
    predicted, known = model.predict(X[test]), test >= 5
    rates = pd.Series(predicted[known]).groupby(GROUPS[test][known]).mean()
    result = pd.DataFrame(search.cv_results_).iloc[search.best_index_]
    assert result["split0_test_score"] == np.mean(predicted == Y[test])
    assert result["split0_test_fairness"] == pytest.approx(1 - np.ptp(rates))


def test_a_small_group_is_excluded_unless_too_few_would_remain(search_class):
    groups = np.where(np.arange(360) % 52 == 0, "tiny", GROUPS)
    with expect_one_warning("'tiny'"):
        search = fit_search(search_class, groups)
    assert search.excluded_groups_ == ["tiny"] and sorted(search.groups_) == ["a", "b"]
    assert fit_search(search_class, groups, min_group_size=300).excluded_groups_ == []


def test_a_fold_without_comparable_groups_is_excluded_from_the_mean(search_class):
    y = np.where((np.arange(360) < 120) & IS_A, 0, Y)
    settings = {"fairness": "true_positive_rate_ratio", "cv": KFold(3), "prune": False}
    results = fit_search(search_class, y=y, **settings).cv_results_
    assert np.isnan(results["split0_test_fairness"]).all()
    np.testing.assert_allclose(
        results["mean_test_fairness"],
        (results["split1_test_fairness"] + results["split2_test_fairness"]) / 2,
    )
    assert_fit_raises(
        search_class,
        "No validation fold can compare",
        y=Y * IS_A,
        fairness="true_positive_rate_ratio",
    )


def test_missing_sensitive_features_raise_or_warn(search_class):
    assert_fit_raises(
        search_class, "sensitive_features", groups=None, fairness="selection_rate_ratio"
    )
    assert_fit_raises(
        search_class,
        "sensitive_features",
        groups=None,
        constraints={"selection_rate_ratio": 0.8},
    )
    with expect_one_warning("fairness-blind"):
        search = fit_search(search_class, None)
    assert search.best_fairness_ is None and search.alpha_ == 1
    assert_same_results(fit_search(search_class, None, alpha=1), search)
    assert fit_search(search_class, None, objectives=["model_size"]).objectives_ == [
        "score",
        "model_size",
    ]


@pytest.mark.parametrize(("negative", "positive"), [("good", "bad"), (1, 2), (2, 1)])
@pytest.mark.slow
def test_other_labels_with_pos_label_match_zero_one_labels(
    search_class, negative, positive
):
    params = {
        "estimator": GaussianNB(),
        "space": {"var_smoothing": [1e-9, 0.1, 1]},
        "scoring": ["recall", "average_precision", "roc_auc", "neg_brier_score"],
        "fairness": ["false_positive_rate_ratio", "calibration_difference"],
        "threshold": {"fpr": 0.2},
    }
    y = np.where(Y, positive, negative)
    search, expected = (
        fit_search(search_class, y=y, pos_label=positive, **params),
        fit_search(search_class, **params),
    )
    assert_same_results(search, expected)
    np.testing.assert_array_equal(search.predict(X) == positive, expected.predict(X))
    assert search.score(X, y) == expected.score(X, Y)


@pytest.mark.parametrize(
    "params",
    [
        {"fairness": "selection_rate_ratio"},
        {"scoring": "f1"},
        {"threshold": {"fpr": 0.1}},
        {"threshold": 0.3},
    ],
)
def test_other_labels_need_pos_label_where_it_matters(search_class, params):
    assert_fit_raises(
        search_class, "'bad', 'good'.*pos_label", y=np.where(Y, "bad", "good"), **params
    )
    assert_fit_raises(search_class, "1, 2.*pos_label", y=Y + 1, **params)


def test_other_labels_need_no_pos_label_for_symmetric_metrics(search_class):
    assert_same_results(
        fit_search(search_class, y=np.where(Y, "yes", "no")), fit_search(search_class)
    )
    assert_fit_raises(search_class, "pos_label='maybe' is not among", pos_label="maybe")


def test_subsampling_keeps_a_rare_class_and_the_full_validation_set(search_class):
    X, _, groups = make_biased_data(3000)
    y = (X[:, 1] > np.quantile(X[:, 1], 0.99)) * 1

    def score_model(model, X, y):
        return {
            "auc": model.score(X, y),
            "rarest": model.class_count_.min(),
            "n_classes": len(model.classes_),
            "n_samples": len(y),
        }

    space = {"var_smoothing": [1e-9, 1e-3]}
    search = fit_search(
        search_class,
        groups,
        X,
        y,
        estimator=GaussianNB(),
        space=space,
        scoring=score_model,
        min_resources=0.01,
        threshold=None,
    )
    results = search.cv_results_
    assert results["n_resources"].min() == 25
    assert set(results["mean_test_n_classes"]) == {2} and set(
        results["mean_test_n_samples"]
    ) == {1000}


class FirstColumn(ClassifierMixin, BaseEstimator):
    """Ignores its training samples, so that only the metrics see the weights."""

    def __init__(self, C=1.0):
        self.C = C

    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X[:, 1] + self.C * X[:, 0]

    def predict(self, X):
        return (self.decision_function(X) > 0) * 1


@pytest.mark.parametrize("threshold", [{"fpr": 0.2}, "search"])
def test_integer_weights_equal_repeated_samples(search_class, threshold):
    weights = np.random.default_rng(0).integers(4, size=360)
    fold = np.arange(360) % 3
    indices = np.repeat(np.arange(360), weights)
    params = {
        "estimator": FirstColumn(),
        "threshold": threshold,
        "scoring": ["f1", "roc_auc"],
        "fairness": ["equalized_odds_ratio", "roc_auc_score_ratio"],
    }
    weighted = fit_search(
        search_class,
        cv=PredefinedSplit(fold),
        metadata={"sample_weight": weights},
        **params,
    )
    repeated = fit_search(
        search_class,
        GROUPS[indices],
        X[indices],
        Y[indices],
        cv=PredefinedSplit(fold[indices]),
        **params,
    )
    for name in (
        "mean_test_f1",
        "mean_test_roc_auc",
        "mean_test_fairness",
        "mean_test_roc_auc_score_ratio",
        "threshold",
    ):
        np.testing.assert_allclose(
            weighted.cv_results_[name], repeated.cv_results_[name], err_msg=name
        )


def test_invalid_weights_and_labels_raise(search_class):
    assert_fit_raises(
        search_class, "sample_weight has 3 rows", metadata={"sample_weight": [1, 2, 3]}
    )
    assert_fit_raises(
        search_class, "Negative", metadata={"sample_weight": -np.ones(360)}
    )
    assert_fit_raises(
        search_class, "missing value in 180 rows", y=np.where(Y, np.nan, 0)
    )


def test_sparse_and_frames_give_the_result_of_arrays(search_class):
    params = {
        "estimator": DecisionTreeClassifier(random_state=0),
        "space": {"max_depth": [1, 2, 3]},
    }
    expected = fit_search(search_class, **params)
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(360)[::-1])
    for container in (sparse.coo_matrix(X), frame, pl.from_pandas(frame), X.tolist()):
        search = fit_search(search_class, X=container, y=list(Y), **params)
        assert_same_results(search, expected)
        np.testing.assert_array_equal(search.predict(container), expected.predict(X))


def test_text(search_class):
    texts = [
        f"{'high' if a > 0.5 else 'low'} {'up' if b > 0 else 'down'}"
        for a, b in X[:, :2]
    ]
    space = {"logisticregression__C": [0.1, 1]}
    bare = fit_search(
        search_class,
        X=texts,
        estimator=make_pipeline(CountVectorizer(), LogisticRegression()),
        space=space,
    )
    column = make_pipeline(
        make_column_transformer((CountVectorizer(), "text")), LogisticRegression()
    )
    assert_same_results(
        fit_search(
            search_class, X=pd.DataFrame({"text": texts}), estimator=column, space=space
        ),
        bare,
    )
    assert bare.score(texts, Y) > 0.65


@pytest.mark.parametrize(
    "params",
    [
        {"threshold": None},
        {"threshold": {"fpr": 0.2}},
        {"constraints": {"accuracy": 0.5}},
    ],
)
def test_a_precomputed_kernel(search_class, params):
    params = {"space": {"C": [0.1, 1]}, **params}
    kernel = fit_search(
        search_class, X=X @ X.T, estimator=SVC(kernel="precomputed"), **params
    )
    linear = fit_search(search_class, estimator=SVC(kernel="linear"), **params)
    assert kernel.best_score_ == pytest.approx(linear.best_score_)
    np.testing.assert_array_equal(kernel.predict(X[:50] @ X.T), linear.predict(X[:50]))


def test_no_y(search_class):
    search = fit_search(
        search_class,
        None,
        y=None,
        estimator=KMeans(n_init=1, random_state=0),
        space={"n_clusters": [1, 4]},
        alpha=1,
    )
    assert search.best_params_ == {"n_clusters": 4} and search.score(X) < 0


def test_a_generator_of_splits_and_unseeded_shuffling_give_one_set_of_folds(
    search_class,
):
    splits = StratifiedKFold(3).split(X, Y)
    assert_same_results(fit_search(search_class, cv=splits), fit_search(search_class))
    search = fit_search(
        search_class,
        space={"verbose": [0, False], "tol": [1e-9, 2e-9]},
        cv=KFold(3, shuffle=True),
        random_state=None,
        threshold=None,
    )
    results = pd.DataFrame(search.cv_results_)
    assert results.groupby("n_resources")["split0_test_score"].nunique().max() == 1


def test_tied_scores_never_exceed_the_operating_point(search_class):
    search = fit_search(
        search_class,
        estimator=DecisionTreeClassifier(random_state=0),
        space={"max_depth": [2, 3]},
        threshold={"fpr": 0.25},
        alpha=0.5,
    )
    assert all(search.cv_results_[f"split{k}_test_fpr"].max() <= 0.25 for k in range(3))
    test = list(StratifiedKFold(3).split(X, Y))[-1][1]
    assert search.predict(X)[Y == 0].mean() <= 0.25
    model = search.refit_at(
        search.best_index_, X, Y, sensitive_features=GROUPS, split=2
    )
    achieved_fpr = model.predict(X[test])[Y[test] == 0].mean()
    assert (
        achieved_fpr == search.cv_results_["split2_test_fpr"][search.best_index_] < 0.25
    )


@pytest.mark.parametrize("error_score", [np.nan, 1.0])
def test_failing_candidates_rank_last_with_one_warning(search_class, error_score):
    with expect_one_warning("fits failed"):
        search = fit_search(
            search_class, space={"C": [-1, -2, -3, 1]}, error_score=error_score
        )
    results = pd.DataFrame(search.cv_results_)
    failed = results["param_C"] < 0
    assert search.best_params_ == {"C": 1} and not results["is_pareto"][failed].any()
    assert (
        results["rank_test_tradeoff"][failed].min()
        > results["rank_test_tradeoff"][~failed].max()
    )
    assert "must be a float" in search.failures_[0].error


def test_nan_scores_rank_last(search_class):
    def score_model(model, X, y):
        return np.nan if model.C > 0.1 else model.score(X, y)

    with pytest.warns(UserWarning, match="non-finite"):
        assert (
            fit_search(search_class, scoring=score_model, threshold=None).best_params_[
                "C"
            ]
            < 0.1
        )


def test_if_all_fail_the_first_cause_is_shown(search_class):
    with pytest.raises(ValueError, match=r"(?s)All the \d+ fits failed.*Got -1"):
        fit_search(search_class, space={"C": [-1]})


@pytest.mark.parametrize("scoring", ["accuracy", "recall"])
def test_a_constant_predictor_is_never_selected(search_class, scoring):
    pipeline = Pipeline([("model", LogisticRegression())])
    space = {
        "model": [
            DummyClassifier(strategy="constant", constant=1),
            LogisticRegression(),
        ]
    }
    search = fit_search(
        search_class, estimator=pipeline, space=space, scoring=scoring, alpha=0.1
    )
    assert isinstance(search.best_params_["model"], LogisticRegression)
    assert len(set(search.predict(X))) == 2


@pytest.mark.parametrize(
    ("params", "match"),
    [
        ({"space": {"c": [1]}}, "'c'.*nearest valid names are 'C'"),
        (
            {"estimator": LGBMClassifier(), "space": {"num_leafs": [4]}},
            "nearest valid names are 'num_leaves'",
        ),
        (
            {
                "estimator": make_pipeline(NeverFitted()),
                "space": {"neverfited__C": [1]},
            },
            "are 'neverfitted__C'",
        ),
        ({"fairness": "equalised_odds_ratio"}, "are 'equalized_odds_ratio'"),
        ({"scoring": "acuracy"}, "are 'accuracy'"),
        ({"scoring": ["f1", "recal"]}, "are 'recall'"),
        ({"objectives": ["modelsize"]}, "are 'model_size'"),
        (
            {"constraints": {"demographic_parity_ration": 0.8}},
            "are 'demographic_parity_ratio'",
        ),
        ({"constraints": {"demographic_parity_ratio": 80}}, "cannot reach 80"),
        ({"fairness": lambda y, predicted: 0}, "make_fairness_metric"),
        ({"fairness": "mean_absolute_error_ratio"}, "needs a regressor"),
        (
            {"estimator": Ridge(), "space": {"alpha": [1]}, "threshold": 0.5},
            "a regressor has no threshold",
        ),
        ({"estimator": NeverFitted(), "threshold": {"fpr": 0.1}}, "needs scores"),
        ({"estimator": NeverFitted(), "threshold": "search"}, "needs scores"),
        ({"threshold": {"fpr": 5}}, "between 0 and 1"),
        ({"threshold": {"fnr": 0.1}}, "exactly one of"),
        ({"threshold": "search", "scoring": "recall"}, "one-sided"),
        ({"round_fractions": [2]}, r"round_fractions.*in \(0, 1"),
        ({"scoring": {"fairness": make_scorer(len)}}, "is taken"),
    ],
)
def test_invalid_settings_raise_with_a_remedy(search_class, params, match):
    assert_fit_raises(search_class, match, **params)


def test_bare_pandas_arrays_and_tuples_of_indices(search_class):
    splits = [tuple(map(tuple, split)) for split in StratifiedKFold(3).split(X, Y)]
    labels = pd.Series(np.where(Y, "yes", "no"), dtype="string[pyarrow]").array
    assert_same_results(
        fit_search(search_class, pd.Index(GROUPS), y=labels, cv=splits),
        fit_search(search_class),
    )


def test_a_misordered_or_continuous_y_is_named_as_the_cause(search_class):
    shuffled = pd.Series(Y).sample(frac=1, random_state=0)
    assert_fit_raises(
        search_class, "^y has the index labels", groups=pd.Series(GROUPS), y=shuffled
    )
    assert_fit_raises(search_class, "continuous y use a regressor", y=X[:, 0])


def test_a_stacker_has_scores_only_once_fitted(search_class):
    stack = StackingClassifier([("bayes", GaussianNB())], cv=2)
    search = fit_search(search_class, estimator=stack, space={}, threshold={"fpr": 0.2})
    assert search.cv_results_["split0_test_fpr"].max() <= 0.2
