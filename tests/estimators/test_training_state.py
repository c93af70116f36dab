import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from skfair_search import (
    FairRandomSearchCV,
    ReweighingClassifier,
    to_sklearn,
    write_report,
)
from skfair_search._estimators.wrappers.reweighing import compute_reweighing_weights
from tests.support import make_biased_data, make_small_search

X, y, GROUPS = make_biased_data(300)
TREE_MODELS = [
    DecisionTreeClassifier(random_state=0),
    DecisionTreeClassifier(max_leaf_nodes=20, criterion="entropy", random_state=0),
    ExtraTreesClassifier(3, random_state=0),
    RandomForestClassifier(3, random_state=0),
    GradientBoostingClassifier(n_estimators=3, max_depth=8, random_state=0),
    AdaBoostClassifier(DecisionTreeClassifier(max_depth=4), n_estimators=3),
    BaggingClassifier(n_estimators=3, random_state=0),
]


def list_trees(model):
    members = getattr(model, "estimators_", [model])
    members = members.ravel() if isinstance(members, np.ndarray) else members
    return [member.tree_ for member in members]


def count_stored_samples(model):
    serialized = pickle.dumps(model)
    return sum(value.tobytes() in serialized for value in X[:, 0])


def assert_has_no_weights(model):
    for tree in list_trees(model):
        counts = tree.n_node_samples
        assert_array_equal(tree.weighted_n_node_samples, counts)
        is_split = tree.children_left >= 0
        sums = tree.value[:, 0] * counts[:, None]
        child_sums = sums[tree.children_left] + sums[tree.children_right]
        assert_allclose(sums[is_split], child_sums[is_split], atol=1e-9)


@pytest.mark.parametrize("estimator", TREE_MODELS, ids=lambda e: type(e).__name__)
def test_reweighed_trees_keep_predictions_and_importances_but_no_weights(estimator):
    estimator = clone(estimator).set_params(random_state=0)
    weights = compute_reweighing_weights(
        np.unique(GROUPS, return_inverse=True)[1], y, 1.0, None
    )
    expected = clone(estimator).fit(X, y, sample_weight=weights)
    model = ReweighingClassifier(estimator).fit(X, y, sensitive_features=GROUPS)
    X_new = make_biased_data(300, seed=1)[0]
    assert_array_equal(model.predict_proba(X_new), expected.predict_proba(X_new))
    if hasattr(expected, "feature_importances_"):
        assert_allclose(model.feature_importances_, expected.feature_importances_)
    assert_has_no_weights(to_sklearn(model))


@pytest.mark.slow
def test_trees_trained_with_group_costs_keep_no_weights():
    search = make_small_search(
        FairRandomSearchCV,
        ExtraTreesClassifier(3, random_state=0),
        {"max_depth": [None]},
        n_iter=1,
        mitigate=True,
        threshold=None,
    ).fit(X, y, sensitive_features=GROUPS)
    has_costs = list(map(bool, search.cv_results_["group_costs"]))
    model = search.refit_at(has_costs.index(True), X, y, sensitive_features=GROUPS)
    assert_has_no_weights(model.estimator_)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("over_sampling", "SMOTE"),
        ("over_sampling", "ADASYN"),
        ("over_sampling", "SVMSMOTE"),
        ("combine", "SMOTEENN"),
        ("under_sampling", "NearMiss"),
        ("under_sampling", "RandomUnderSampler"),
    ],
)
def test_saved_searches_hold_no_sampler_state(module, name):
    sampler = getattr(pytest.importorskip(f"imblearn.{module}"), name)()
    if "random_state" in sampler.get_params():
        sampler.set_params(random_state=0)
    pipeline = pytest.importorskip("imblearn.pipeline").Pipeline(
        [("sampler", sampler), ("model", LogisticRegression())]
    )
    labels = y * (X[:, 2] > 0)
    search = make_small_search(
        FairRandomSearchCV,
        pipeline,
        {"model__C": [1.0]},
        n_iter=1,
        baseline=pipeline,
        alpha=1,
    ).fit(X, labels)
    expected = clone(pipeline).fit(X, labels)
    assert count_stored_samples(expected) or hasattr(expected[0], "sample_indices_")
    for model in (
        search.best_estimator_,
        search.baseline_estimator_,
        search.refit_at(0, X, labels),
        ReweighingClassifier(pipeline).fit(X, labels).estimator_,
    ):
        assert count_stored_samples(model) == 0
        assert not hasattr(model[0], "sample_indices_")
        assert model.n_features_in_ == X.shape[1]
        assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    assert count_stored_samples(search) == 0


def test_samplers_inside_an_ensemble_hold_no_samples():
    ensemble = pytest.importorskip("imblearn.ensemble").BalancedBaggingClassifier(
        LogisticRegression(),
        n_estimators=2,
        sampler=pytest.importorskip("imblearn.over_sampling").SMOTE(),
        random_state=0,
    )
    labels = y * (X[:, 2] > 0)
    search = make_small_search(
        FairRandomSearchCV, ensemble, {"n_estimators": [2]}, n_iter=1, alpha=1
    ).fit(X, labels)
    expected = clone(ensemble).fit(X, labels)
    assert count_stored_samples(expected) > 0
    assert count_stored_samples(search) == 0
    assert_array_equal(search.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    ("estimator", "space", "expected"),
    [
        (KNeighborsClassifier(), {"n_neighbors": [5]}, "does (KNeighborsClassifier)"),
        (
            ReweighingClassifier(DecisionTreeClassifier(max_depth=2)),
            {"strength": [1.0]},
            "A leaf with few samples can reveal their groups",
        ),
    ],
)
@pytest.mark.slow
def test_the_report_names_what_a_model_must_keep(estimator, space, expected, tmp_path):
    search = make_small_search(FairRandomSearchCV, estimator, space, n_iter=1)
    search.fit(X, y, sensitive_features=GROUPS)
    X_new, y_new, groups_new = make_biased_data(300, seed=1)
    path = write_report(
        search,
        tmp_path / "report.html",
        X=X_new,
        y=y_new,
        sensitive_features=groups_new,
    )
    assert expected in path.read_text(encoding="utf-8")
