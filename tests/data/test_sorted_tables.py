"""Folds and certificates on tables that are sorted, or that repeat people."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from skfair_search import DecisionRuleClassifier, FairRandomSearchCV, certify
from tests.released.test_released import load_case
from tests.support import every_search, make_biased_data, make_small_search

X, y, SEX = make_biased_data(1500)
BY_SEX = np.argsort(SEX, kind="stable")
SORTED = {"X": X[BY_SEX], "y": y[BY_SEX], "sensitive_features": SEX[BY_SEX]}
CONSTRAINTS = {"accuracy": 0.55}


def make_visits(is_text=False, sort_key=None, n_people=150, seed=0):
    """Return ten consecutive samples per person, and each sample's person."""
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(n_people, 2))
    labels = (traits[:, 0] + rng.normal(size=n_people) > 0).astype(int)
    sex = rng.integers(2, size=n_people)
    key = {None: np.zeros(n_people), "group": sex, "label": labels}[sort_key]
    people = np.repeat(np.argsort(key, kind="stable"), 10)
    features = np.hstack([traits[people], rng.normal(size=(len(people), 12))])
    if is_text:
        features = [
            f"name{person} level{round(values[0] + 9)} word{round(values[2] + 9)}"
            for person, values in zip(people, features, strict=True)
        ]
    data = {"X": features, "y": labels[people], "sensitive_features": sex[people]}
    return data, people


def make_memorizing_model(is_text):
    if is_text:
        return make_pipeline(TfidfVectorizer(), KNeighborsClassifier(1))
    return DecisionTreeClassifier(random_state=0)


def make_search(estimator=None, **params):
    estimator = LogisticRegression() if estimator is None else estimator
    return FairRandomSearchCV(estimator, {}, n_iter=1, random_state=0, **params)


def get_split_scores(search):
    return [search.cv_results_[f"split{fold}_test_score"][0] for fold in range(5)]


@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize("sort_key", [None, "group"])
@pytest.mark.slow
def test_people_leak_no_more_than_in_grid_search(is_text, sort_key):
    data, _ = make_visits(is_text, sort_key)
    model = make_memorizing_model(is_text)
    expected = GridSearchCV(model, {}).fit(data["X"], data["y"])
    search = make_search(model).fit(**data)
    if sort_key is None:
        assert get_split_scores(search) == get_split_scores(expected)
    assert search.best_score_ < expected.best_score_ + 0.05


@pytest.mark.parametrize("estimator", [LogisticRegression(), Ridge()])
def test_a_sorted_feature_keeps_the_folds_of_grid_search(estimator):
    order = np.argsort(X[:, 2])
    expected = GridSearchCV(estimator, {}).fit(X[order], y[order])
    search = make_search(estimator)
    search.fit(X[order], y[order], sensitive_features=SEX[order])
    assert get_split_scores(search) == pytest.approx(get_split_scores(expected))


@every_search
def test_sorted_groups_are_stratified_without_a_shuffle(search_class):
    search = make_small_search(
        search_class, LogisticRegression(), {}, cv=5, threshold=None
    )
    search.fit(**SORTED)
    strata = 2 * (SORTED["sensitive_features"] == "a") + SORTED["y"]
    folds = list(StratifiedKFold(5).split(X, strata))
    expected = GridSearchCV(LogisticRegression(), {}, cv=folds)
    expected.fit(SORTED["X"], SORTED["y"])
    assert search.best_score_ == pytest.approx(expected.best_score_)


def test_stratified_folds_keep_interleaved_clusters_whole():
    data, people = make_visits(sort_key="group")
    visit_numbers = np.arange(len(people)) % 10
    order = np.lexsort((visit_numbers, data["sensitive_features"]))
    interleaved = {name: values[order] for name, values in data.items()}
    search = make_search(make_memorizing_model(is_text=False))
    assert search.fit(**interleaved, groups=people[order]).best_score_ < 0.75


@pytest.mark.filterwarnings("ignore:Some validation folds lack")
@pytest.mark.parametrize("alpha", [None, 1])
def test_refit_at_and_a_clone_set_the_same_threshold(alpha):
    search = make_search(threshold={"selection_rate": 0.3}, alpha=alpha).fit(**SORTED)
    expected = search.best_estimator_.threshold_
    assert search.refit_at(0, **SORTED).threshold_ == expected
    assert clone(search.best_estimator_).fit(**SORTED).threshold_ == expected


def test_refit_at_needs_the_groups_only_for_one_stratified_fold():
    search = make_search().fit(**SORTED)
    refitted = search.refit_at(0, SORTED["X"], SORTED["y"])
    np.testing.assert_array_equal(refitted.coef_, search.best_estimator_.coef_)
    with pytest.raises(ValueError, match="stratified by sensitive group"):
        search.refit_at(0, SORTED["X"], SORTED["y"], split=0)


def test_a_decision_rule_keeps_the_folds_of_scikit_learn():
    model = DecisionRuleClassifier(LogisticRegression(), threshold={"fpr": 0.2})
    expected = clone(model).set_params(cv=StratifiedKFold(5))
    data = SORTED["X"], SORTED["y"]
    assert model.fit(*data).threshold_ == expected.fit(*data).threshold_


def test_a_released_splitter_is_pickled_under_its_released_path():
    model, _ = load_case("sorted_repeats", "model", saved_format=2)
    content = pickle.dumps(model)
    assert b"skfair_search.data.row_order" in content
    assert pickle.loads(content).cv.get_n_splits() == 3


class UnfittableClassifier(LogisticRegression):
    def fit(self, X, y):
        pytest.fail("The search must raise before any fit.")


@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize("sort_key", [None, "group", "label"])
@pytest.mark.parametrize(
    "params",
    [
        {"constraints": CONSTRAINTS},
        {"baseline": UnfittableClassifier(), "max_loss": 0.1},
    ],
    ids=["constraints", "baseline"],
)
def test_a_search_does_not_certify_repeated_people(is_text, sort_key, params):
    data, _ = make_visits(is_text, sort_key)
    with pytest.raises(ValueError, match=r"Cannot certify.*groups=np\.arange"):
        make_search(UnfittableClassifier(), **params).fit(**data)


def test_certify_needs_groups_for_repeated_people():
    data, people = make_visits()
    training, _ = make_visits(seed=1)
    model = LogisticRegression().fit(training["X"], training["y"])
    with pytest.raises(ValueError, match=r"Cannot certify.*groups=np\.arange"):
        certify(model, **data, constraints=CONSTRAINTS)
    assert certify(model, **data, constraints=CONSTRAINTS, groups=people).approximate


@pytest.mark.filterwarnings("error")
def test_one_cluster_per_sample_keeps_the_exact_bounds():
    data, people = make_visits()
    groups = np.arange(len(people))
    search = make_search(constraints=CONSTRAINTS).fit(**data, groups=groups)
    assert not search.certificate_.approximate
    fresh, _ = make_visits(seed=1)
    certificate = certify(search, **fresh, constraints=CONSTRAINTS, groups=groups)
    assert not certificate.approximate


@pytest.mark.parametrize(
    "keys",
    [(X[:, 0],), (SEX,), (y,), (y, SEX), (SEX, y), (X[:, 0], SEX)],
    ids=["feature", "group", "label", "group-label", "label-group", "group-feature"],
)
def test_a_sort_does_not_change_the_certificate(keys):
    model = LogisticRegression().fit(X, y)
    order = np.lexsort(keys)
    expected = certify(model, X, y, sensitive_features=SEX, constraints=CONSTRAINTS)
    certificate = certify(
        model,
        X[order],
        y[order],
        sensitive_features=SEX[order],
        constraints=CONSTRAINTS,
    )
    assert certificate.message == expected.message
