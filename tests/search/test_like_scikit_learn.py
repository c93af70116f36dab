"""The searches compared with scikit-learn's searches, and its estimator checks."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import equalized_odds_difference
from scipy.stats import loguniform, randint
from sklearn import callback, config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from skfair_search import (
    DecisionRuleClassifier,
    FairRandomSearchCV,
    ReweighingClassifier,
)
from tests.support import SEARCHES, make_biased_data, make_small_search


def assert_same_columns(search, reference):
    for name, expected in reference.cv_results_.items():
        if name.startswith("param"):
            assert list(map(repr, search.cv_results_[name])) == list(
                map(repr, expected)
            )
        elif "time" not in name and "disparity" not in name:
            np.testing.assert_allclose(
                search.cv_results_[name], expected, atol=1e-12, err_msg=name
            )


@pytest.mark.parametrize("make_state", [int, np.random.RandomState])
@pytest.mark.slow
def test_candidates_and_scores_match_randomized_search_with_fairlearn(make_state):
    X, y, groups = make_biased_data()
    pipeline = Pipeline([("scale", StandardScaler()), ("model", LogisticRegression())])
    space = [
        {"model__C": loguniform(1e-3, 10), "scale__with_mean": [True, False]},
        {
            "model": [DecisionTreeClassifier(random_state=0)],
            "model__max_depth": randint(1, 6),
        },
    ]
    scoring = {name: name for name in ("f1", "roc_auc", "neg_log_loss")}
    common_params = {"n_iter": 6, "cv": 3, "refit": "f1", "return_train_score": True}
    search = FairRandomSearchCV(
        pipeline, space, scoring=scoring, random_state=make_state(3), **common_params
    )
    search.fit(X, y, sensitive_features=groups)
    with config_context(enable_metadata_routing=True):
        disparity_scorer = make_scorer(equalized_odds_difference).set_score_request(
            sensitive_features=True
        )
        reference = RandomizedSearchCV(
            pipeline,
            space,
            scoring={**scoring, "disparity": disparity_scorer},
            random_state=make_state(3),
            **common_params,
        ).fit(X, y, sensitive_features=groups)
    assert_same_columns(search, reference)
    for column in ("split0_test", "split2_train", "mean_test", "std_test"):
        np.testing.assert_allclose(
            search.cv_results_[f"{column}_equalized_odds_difference"],
            reference.cv_results_[f"{column}_disparity"],
        )


@pytest.mark.parametrize(
    "scoring", [None, "precision", "neg_log_loss", "average_precision"]
)
@pytest.mark.slow
def test_alpha_one_selects_and_refits_as_grid_search(scoring):
    X, y, groups = make_biased_data()
    model = GradientBoostingClassifier(subsample=0.7, random_state=0)
    grid = {"n_estimators": [3, 10, 20], "max_depth": [1, 3]}
    weights = np.random.default_rng(0).random(len(y))
    search = FairRandomSearchCV(
        model, grid, n_iter="all", alpha=1, scoring=scoring, cv=3
    )
    search.fit(X, y, sensitive_features=groups, sample_weight=weights)
    reference = GridSearchCV(model, grid, scoring=scoring, cv=3).fit(
        X, y, sample_weight=weights
    )
    if hasattr(reference, "_check_scorers_accept_sample_weight"):
        assert_same_columns(search, reference)
        assert (search.best_index_, search.best_score_) == (
            reference.best_index_,
            pytest.approx(reference.best_score_),
        )
    expected = (
        clone(model).set_params(**search.best_params_).fit(X, y, sample_weight=weights)
    )
    assert type(search.best_estimator_) is GradientBoostingClassifier
    np.testing.assert_array_equal(search.predict_proba(X), expected.predict_proba(X))


class Doubler(StandardScaler):
    """Writes to its input, and counts its fits."""

    n_fits = 0

    def fit(self, X, y=None):
        type(self).n_fits += 1
        return super().fit(X)

    def transform(self, X):
        X *= 2
        return X


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_shared_preprocessing_is_fitted_once_per_fold_with_the_same_results():
    X, y, _ = make_biased_data()
    frame = pd.DataFrame(X, columns=list("abcd")).assign(code=(X[:, 1] * 9).astype(int))
    encode = make_column_transformer(
        (TargetEncoder(random_state=0), ["code"]), remainder="passthrough"
    )
    pipeline = make_pipeline(encode, Doubler(), Ridge(copy_X=False))
    grid = {"ridge__alpha": [0.1, 10, 1000]}
    cv = KFold(3)
    Doubler.n_fits = 0
    search = FairRandomSearchCV(pipeline, grid, n_iter="all", alpha=1, cv=cv).fit(
        frame, y * 1.5
    )
    assert Doubler.n_fits == 3 + 1
    assert_same_columns(search, GridSearchCV(pipeline, grid, cv=cv).fit(frame, y * 1.5))


def test_callable_scorers_and_a_callable_refit():
    X, y, groups = make_biased_data()

    def compute_scores(model, X, y):
        return {"hits": model.score(X, y), "size": -np.abs(model.coef_).sum()}

    def select_index(results):
        return int(np.argmax(results["mean_test_size"]))

    grid = {"C": [1, 0.01]}
    search = FairRandomSearchCV(
        LogisticRegression(),
        grid,
        n_iter="all",
        scoring=compute_scores,
        refit=select_index,
    )
    search.fit(X, y, sensitive_features=groups)
    assert_same_columns(
        search,
        GridSearchCV(
            LogisticRegression(), grid, scoring=compute_scores, refit=select_index
        ).fit(X, y),
    )
    assert search.multimetric_ and search.best_params_ == {"C": 0.01}
    assert search.score(X, y) == search.best_estimator_.score(X, y)


def test_a_grid_truncated_by_the_default_n_iter_warns():
    X, y, _ = make_biased_data(100)
    with pytest.warns(UserWarning, match="has 25 candidates.*n_iter='all'"):
        FairRandomSearchCV(Ridge(), {"alpha": range(25)}, alpha=1, cv=2).fit(X, y)


def test_callbacks_see_every_fit_and_verbose_shows_progress(capsys):
    class Recorder(callback.FitCallback):
        ended = []

        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context): ...
        def on_fit_task_end(self, estimator, context):
            self.ended.append(context.task_name)

    X, y, groups = make_biased_data()
    search = make_small_search(FairRandomSearchCV, verbose=1).set_callbacks(Recorder())
    search.fit(X, y, sensitive_features=groups)
    assert Recorder.ended == ["candidate-split-evaluation"] * 12 + [
        "search",
        "refit-with-best-params",
        "fit",
    ]
    assert "12/12" in capsys.readouterr().err


def iter_checked_estimators():
    for search_class in SEARCHES:
        common_params = {"cv": 2, "error_score": "raise"}
        yield make_small_search(
            search_class, LogisticRegression(), {"C": [0.1, 1.0]}, **common_params
        )
        pipeline = make_pipeline(StandardScaler(), LogisticRegression())
        yield make_small_search(
            search_class,
            pipeline,
            {"logisticregression__C": [0.1, 1.0]},
            **common_params,
        )
    yield make_small_search(
        FairRandomSearchCV, Ridge(), {"alpha": [0.1, 1.0]}, cv=2, error_score="raise"
    )
    yield ReweighingClassifier(LogisticRegression())


def get_expected_failures(estimator):
    if isinstance(estimator.estimator, Ridge):
        return {"check_supervised_y_2d": "As GridSearchCV: Ridge takes a column for y."}
    return {}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    list(iter_checked_estimators()), expected_failed_checks=get_expected_failures
)
@pytest.mark.slow
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("threshold", [0.3, {"fpr": 0.1}])
def test_the_decision_rule_wrapper_clones_and_refits(threshold):
    X, y, groups = make_biased_data(1500)
    search = make_small_search(FairRandomSearchCV, threshold=threshold)
    model = search.fit(X, y, sensitive_features=groups).best_estimator_
    assert isinstance(model, DecisionRuleClassifier)
    np.testing.assert_array_equal(clone(model).fit(X, y).predict(X), model.predict(X))
    flipped = clone(model).fit(X, 1 - y)
    assert np.all(flipped.estimator_.coef_[0, :2] < 0) and np.all(
        model.estimator_.coef_[0, :2] > 0
    )
