"""`mitigate="features"`, and the models that it deploys."""

import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import parallel_config
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import accuracy_score
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from skfair_search import (
    FairGridSearchCV,
    FeatureMask,
    MitigatedClassifier,
    TableEncoder,
    to_sklearn,
    write_report,
)
from tests.reporting.pages import extract_text
from tests.support import (
    assert_same_results,
    every_search,
    make_biased_data,
    make_people_data,
    make_small_search,
)

# The first column is the only proxy of the groups.
X, Y, GROUPS = make_biased_data()
FRAME = pd.DataFrame(X, columns=["proxy", "b", "c", "d"], index=np.arange(600)[::-1])
LEVELS = np.array(["north", "south", "east"])[np.digitize(X[:, 0], [0, 1])]
PARITY = "demographic_parity_difference"


def make_search(estimator=None, grid=None, **params):
    settings = {"cv": 3, "fairness": PARITY, "alpha": 0.3, "random_state": 0}
    estimator = LogisticRegression() if estimator is None else estimator
    return FairGridSearchCV(
        estimator, grid or {}, mitigate="features", **settings | params
    )


def assert_exports(model, X):
    saved = pickle.dumps(to_sklearn(model))
    assert b"skfair_search" not in saved
    exported = pickle.loads(saved)
    assert_array_equal(exported.predict(X), model.predict(X))
    if hasattr(model, "predict_proba"):
        assert_allclose(exported.predict_proba(X), model.predict_proba(X))


@every_search
def test_a_search_excludes_the_proxy_and_retrains_without_groups(search_class):
    search = make_small_search(
        search_class, mitigate="features", fairness=PARITY, alpha=0.3
    ).fit(FRAME, Y, sensitive_features=GROUPS)
    model = search.best_estimator_
    assert "proxy" in search.best_excluded_features_
    assert search.cv_results_["excluded_features"][0] is None
    assert "group_costs" not in search.cv_results_
    expected = model.predict_proba(FRAME)
    assert_array_equal(clone(model).fit(FRAME, Y).predict_proba(FRAME), expected)
    assert_array_equal(search.predict_proba(FRAME.assign(proxy=None)), expected)
    saved = pickle.dumps(search)
    assert b"skfair_search._" not in saved
    assert_same_results(pickle.loads(saved), search)
    assert_array_equal(pickle.loads(saved).predict_proba(FRAME), expected)


def test_each_result_scores_as_a_model_without_its_columns():
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier())
    grid = {"kneighborsclassifier__n_neighbors": [9, 25]}
    splits = list(KFold(2).split(X))
    search = make_search(pipeline, grid, cv=splits)
    results = search.fit(X, Y, sensitive_features=GROUPS).cv_results_
    assert len(set(map(repr, results["excluded_features"]))) >= 3
    train, test = splits[0]
    for index, excluded in enumerate(results["excluded_features"]):
        X_reduced = np.delete(X, excluded or [], axis=1)
        model = clone(pipeline).set_params(**results["params"][index])
        y_pred = model.fit(X_reduced[train], Y[train]).predict(X_reduced[test])
        assert results["split0_test_score"][index] == accuracy_score(Y[test], y_pred)


X_MISSING = np.column_stack([np.full(len(X), np.nan), X[:, 1:]])
CONTAINERS = {
    "numpy": np.asarray,
    "list": np.ndarray.tolist,
    "csr_matrix": sparse.csr_matrix,
    "csc_array": sparse.csc_array,
    "unnamed pandas": lambda X: pd.DataFrame(X, columns=[0.5, 0, 7, 9]),
    "polars": pl.DataFrame,
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_exclusion_equals_deletion_in_any_container(convert):
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    for estimator in (LogisticRegression(tol=1e-8), tree):
        expected = clone(estimator).fit(X[:, 1:], Y).predict_proba(X[:, 1:])
        model = MitigatedClassifier(estimator, excluded_features=[0]).fit(convert(X), Y)
        assert_allclose(model.predict_proba(convert(X_MISSING)), expected, atol=1e-4)
        assert_exports(model, convert(X_MISSING))


def make_text_pipeline(encoder, columns):
    encode = make_column_transformer((encoder, columns), remainder="passthrough")
    return make_pipeline(encode, LogisticRegression())


@pytest.mark.parametrize(
    ("estimator", "dtype"),
    [
        (make_text_pipeline(OneHotEncoder(), ["proxy"]), "str"),
        (make_text_pipeline(TfidfVectorizer(max_df=0.9), "proxy"), object),
        (make_pipeline(TableEncoder(), KNeighborsClassifier()), "category"),
        (LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1), "category"),
        (make_text_pipeline(OneHotEncoder(), ["proxy"]), pl.Categorical),
    ],
    ids=["one-hot", "text", "table encoder", "native categories", "polars"],
)
@pytest.mark.slow
def test_missing_and_unseen_values_cannot_affect_a_prediction(estimator, dtype):
    if dtype is pl.Categorical:
        table = pl.DataFrame(FRAME.to_dict("list")).with_columns(
            proxy=pl.Series(LEVELS, dtype=dtype)
        )
        edited = [table.with_columns(proxy=pl.lit(v)) for v in (None, "unseen")]
    else:
        table = FRAME.assign(proxy=LEVELS).astype({"proxy": dtype})
        edited = [table.assign(proxy=value) for value in (np.nan, "unseen")]
    model = MitigatedClassifier(estimator, excluded_features=["proxy"]).fit(table, Y)
    for other in edited:
        assert_array_equal(model.predict_proba(other), model.predict_proba(table))
        assert_exports(model, other)


def test_a_step_that_mixes_columns_gets_nothing_from_an_excluded_one():
    pipeline = make_pipeline(PCA(2), LogisticRegression())
    model = MitigatedClassifier(pipeline, excluded_features=[0]).fit(X, Y)
    assert_array_equal(model.predict_proba(X_MISSING), model.predict_proba(X))


def test_monotone_constraints_keep_their_columns_behind_an_encoder():
    # The three indicators of "proxy" come first. The constraint opposes the data.
    booster = HistGradientBoostingClassifier(
        max_iter=5, monotonic_cst=[0, 0, 0, -1, 0, 0]
    )
    table = FRAME.assign(proxy=LEVELS)
    model = MitigatedClassifier(
        make_pipeline(TableEncoder(), booster), excluded_features=["proxy"]
    ).fit(table, Y)
    low, high = (model.predict_proba(table.assign(b=b))[:, 1] for b in (-2, 2))
    assert np.all(high <= low)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_prediction_accepts_what_the_estimator_accepts():
    model = MitigatedClassifier(LogisticRegression(), excluded_features=["proxy"])
    expected = model.fit(FRAME, Y).predict_proba(FRAME)
    for table in (X_MISSING, pl.DataFrame(X_MISSING, schema=list(FRAME))):
        assert_allclose(model.predict_proba(table), expected)
    model.set_params(estimator=make_text_pipeline(StandardScaler(), ["proxy"]))
    expected = model.fit(FRAME, Y).predict_proba(FRAME)
    assert_allclose(model.predict_proba(FRAME.iloc[:, ::-1]), expected)
    with pytest.raises(ValueError, match=r"\['proxy'\] are not among the 3 columns"):
        model.predict(FRAME.drop(columns="proxy"))


def test_a_regressor_excludes_the_proxy():
    y = X[:, 0] + 2 * X[:, 1]
    search = make_search(Ridge(), fairness="mean_prediction_difference", alpha=0.3)
    model = search.fit(X, y, sensitive_features=GROUPS).best_estimator_
    assert 0 in model.excluded_features
    assert_array_equal(clone(model).fit(X, y).predict(X), model.predict(X_MISSING))
    assert_exports(model, X_MISSING)


@pytest.mark.parametrize(
    ("estimator", "table", "groups", "message"),
    [
        (SVC(kernel="precomputed"), X @ X.T, GROUPS, "precomputed kernel"),
        (make_pipeline(TfidfVectorizer(), SVC()), list(LEVELS), GROUPS, "raw text"),
        (SVC(), X[:, :1], GROUPS, "at least two columns"),
        (SVC(), X, None, "sensitive_features"),
    ],
)
def test_a_search_rejects_inputs_without_columns_to_exclude(
    estimator, table, groups, message
):
    with pytest.raises(ValueError, match=message):
        make_search(estimator).fit(table, Y, sensitive_features=groups)


def test_a_model_rejects_unknown_columns_and_a_second_mitigation():
    model = MitigatedClassifier(LogisticRegression(), excluded_features=["zip"])
    with pytest.raises(ValueError, match=r"\['zip'\] are not among"):
        model.fit(FRAME, Y)
    model.set_params(excluded_features=["b"], group_costs={"a": {1: 2.0}})
    with pytest.raises(ValueError, match="not both"):
        model.fit(FRAME, Y, sensitive_features=GROUPS)


@pytest.mark.slow
def test_the_mask_passes_the_estimator_checks():
    check_estimator(FeatureMask())


@pytest.mark.slow
def test_a_proxy_among_200_columns_takes_tens_of_trials():
    noise = np.random.default_rng(1).normal(size=(1500, 196))
    X_narrow, y, groups = make_biased_data(1500)
    X_wide = np.insert(noise, [120] * 4, X_narrow, axis=1)
    search = make_search(
        RidgeClassifier(),
        cv=ShuffleSplit(1, test_size=0.4, random_state=0),
        alpha=None,
        constraints={PARITY: 0.1},
        confidence=None,
    ).fit(X_wide, y, sensitive_features=groups)
    assert 120 in search.best_excluded_features_
    assert 121 not in search.best_excluded_features_
    assert len(search.cv_results_["params"]) <= 31


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [None, 0.4, {"fpr": 0.2}, "search"])
def test_a_clone_repeats_early_stopping_weights_and_thresholds(threshold):
    booster = LGBMClassifier(
        n_estimators=30, num_leaves=4, early_stopping_round=2, verbose=-1, n_jobs=1
    )
    weights = np.random.default_rng(0).uniform(0.5, 2, len(Y))
    search = make_search(
        make_pipeline(StandardScaler(), booster),
        threshold=threshold,
        cv=KFold(3, shuffle=True, random_state=0),
    ).fit(X, Y, sensitive_features=GROUPS, sample_weight=weights)
    assert 0 in search.best_excluded_features_
    model = search.best_estimator_
    retrained = clone(model).fit(X, Y, sample_weight=weights)
    assert_array_equal(retrained.predict_proba(X), model.predict_proba(X_MISSING))
    assert_array_equal(retrained.predict(X), model.predict(X))
    assert_exports(model, X_MISSING)


@pytest.mark.slow
def test_a_constraint_is_certified_for_several_attributes():
    X_people, y, people = make_people_data(4000)
    search = make_search(
        alpha=None,
        compare=["race", "sex"],
        constraints={PARITY: 0.17},
    ).fit(X_people, y, sensitive_features=people[["race", "sex"]])
    assert 0 in search.best_excluded_features_
    assert search.certificate_.passed


@pytest.mark.slow
def test_an_exclusion_beats_the_baseline_and_can_be_the_next_one():
    X_large, y, groups = make_biased_data(3000)
    y = np.where(X_large[:, 1] > 0.5, 1, y)
    search = make_search(alpha=None, baseline=LogisticRegression(), max_loss=0.2)
    model = search.fit(X_large, y, sensitive_features=groups).best_estimator_
    assert 0 in model.excluded_features
    assert search.comparison_.is_beaten
    expected = search.best_score_
    search.set_params(baseline=model, mitigate=False)
    with pytest.warns(UserWarning, match="baseline"):
        search.fit(X_large, y, sensitive_features=groups)
    assert search.best_score_ == expected


@pytest.mark.slow
def test_warm_starts_memory_and_workers_give_the_same_results(tmp_path):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    search = make_search(pipeline, cv=2)
    expected = clone(search).fit(X, Y, sensitive_features=GROUPS)
    search.set_params(warm_start=True, mitigate=True, max_time=600)
    search.fit(X, Y, sensitive_features=GROUPS).set_params(mitigate="features")
    for _ in range(2):
        search = pickle.loads(pickle.dumps(search))
        assert_same_results(search.fit(X, Y, sensitive_features=GROUPS), expected)
    for n_jobs in (2, 1):
        cached = clone(expected).set_params(memory=str(tmp_path), n_jobs=n_jobs)
        with parallel_config("threading"):
            cached.fit(X, Y, sensitive_features=GROUPS)
        assert_same_results(cached, expected)


@pytest.mark.slow
def test_three_classes_refit_without_groups_and_a_deadline_leaves_a_model():
    X_three, y, groups = make_biased_data(n_classes=3)
    search = make_search(cv=KFold(3), min_skill=0)
    search.fit(X_three, y, sensitive_features=groups)
    assert 0 in search.best_excluded_features_
    refitted = search.refit_at(search.best_index_, X_three, y)
    assert_array_equal(refitted.predict(X_three), search.predict(X_three))
    search.set_params(max_time=1e-6).fit(X_three, y, sensitive_features=groups)
    assert search.cv_results_["excluded_features"].tolist() == [None]
    assert search.best_excluded_features_ is None


@pytest.mark.slow
def test_the_summary_and_the_report_list_exclusions_and_no_use_of_groups(tmp_path):
    table = FRAME.rename(columns={"proxy": "<i>zip"})
    search = make_search(threshold="search").fit(table, Y, sensitive_features=GROUPS)
    assert "excluded features=[<i>zip" in search.summary()
    assert "used to train" not in search.summary()
    path = tmp_path / "report.html"
    write_report(search, path, X=table, y=Y, sensitive_features=GROUPS)
    page = path.read_text(encoding="utf-8")
    assert "<i>zip" not in page
    assert "did not use them to train" in extract_text(page, "model")
    section = page.partition('id="exclusions"')[2].partition("</section>")[0]
    listed = list(map(extract_text, re.findall('"settings">(.*)</td>', section)))
    tried = (", ".join(c or ["none"]) for c in search.cv_results_["excluded_features"])
    assert listed == list(dict.fromkeys(tried))

    model = search.best_estimator_
    write_report(model, path, X=table, y=Y, sensitive_features=GROUPS)
    text = extract_text(path.read_text(encoding="utf-8"), "model")
    assert "excluded_features=[<i>zip" in text
    assert "No step of this model takes them" in text
