"""Sparse tables of counts use little memory, and give the results of dense ones."""

import pickle

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import multilabel_confusion_matrix
from sklearn.model_selection import KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB

from skfair_search import Attribute, FairRandomSearchCV, FairTPESearchCV
from skfair_search._data.dataset import check_dataset
from skfair_search._metrics.confusion.counts import TN, count_predictions
from skfair_search._metrics.confusion.sparse_counts import (
    apply_to_counts,
    deserialize_counts,
    is_sparse,
    pack_counts,
    unpack_counts,
)
from skfair_search._persistence.migration import _columns_from_format_1
from skfair_search._persistence.schema import History
from skfair_search._thresholds.threshold_grids import (
    densify_class_weights,
    make_class_weight_grid,
    predict_with_class_weights,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
GRID = {"var_smoothing": [1e-9, 0.3, 3.0, -1.0]}


def make_data(n_samples, n_classes, n_groups):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_samples)
    groups = rng.integers(n_groups, size=n_samples)
    X = rng.normal(size=(n_classes, 4))[y] + rng.normal(size=(n_samples, 4))
    X[:, 0] += groups % 2
    return X, y, groups


def make_subset(y, groups, weights):
    return check_dataset(
        y,
        y,
        groups,
        weights,
        estimator_type="classifier",
        pos_label=None,
        min_group_size=0,
    ).as_subset()


@pytest.mark.parametrize("n_classes", [2, 3, 30])
def test_counts_equal_scikit_learn_and_empty_counts_are_exactly_zero(n_classes):
    _, y, groups = make_data(600, n_classes, 4)
    rng = np.random.default_rng(1)
    weights, predicted = rng.lognormal(0, 2, 600), rng.permutation(y)
    counts, constant = count_predictions(
        make_subset(y, groups, weights), np.array([predicted, np.zeros_like(y)])
    )
    for actual, group in zip(counts, dict.fromkeys(groups), strict=False):
        mask = groups == group
        matrices = multilabel_confusion_matrix(
            y[mask],
            predicted[mask],
            sample_weight=weights[mask],
            labels=range(n_classes),
        )
        expected = matrices.reshape(-1, 4)[:, [3, 1, 2, 0]]
        np.testing.assert_allclose(actual, expected, atol=1e-9)
    assert not constant[:, 0, TN].any()


@pytest.mark.parametrize("scale", [1, 300, 70_000, 2.0**40, 0.1, -1])
def test_packing_is_lossless(scale):
    tables = np.random.default_rng(0).poisson(1, (5, 40, 10, 4)) * float(scale)
    counts = pack_counts(tables)
    assert counts.shape == (5,)
    np.testing.assert_array_equal(unpack_counts(counts), tables)
    np.testing.assert_allclose(unpack_counts(counts.sum(axis=0)), tables.sum(axis=0))


@pytest.mark.parametrize("score_type", ["smooth", "tied", "undefined"])
def test_class_weights_predict_the_weighted_argmax(score_type):
    scores = np.random.default_rng(0).dirichlet(np.ones(6), 300)
    scores = scores if score_type == "smooth" else (4 * scores).round() / 4
    scores[0] = np.nan if score_type == "undefined" else 0
    vectors = make_class_weight_grid(np.arange(6.0))
    expected = [
        np.argmax(scores * densify_class_weights(6, v), axis=1) for v in vectors
    ]
    np.testing.assert_array_equal(predict_with_class_weights(scores, vectors), expected)


def test_tables_are_unpacked_in_batches():
    tables = np.random.default_rng(0).poisson(1, (300, 40, 10, 4)).astype(float)
    batch_sizes = []

    def sum_classes(dense):
        batch_sizes.append(len(dense))
        return dense.sum(axis=-2)

    actual = apply_to_counts(sum_classes, pack_counts(tables))
    np.testing.assert_array_equal(actual, tables.sum(axis=-2))
    assert len(batch_sizes) > 1


def run_search(n_classes, settings, is_large):
    """Return the outputs of a search that is fitted, unpickled and warm-started.

    The last 260 samples have zero weight. If `is_large`, they form 130 more groups,
    which makes the counts sparse and changes no metric.
    """
    X, y, groups = make_data(1160, n_classes, 3)
    weights = np.append(0.5 + np.arange(900) % 3, np.zeros(260))
    probability = np.where(groups == 0, 0.7, 0.2)
    groups[900:] = 3 + np.arange(260) % 130 if is_large else 0
    params = {"sensitive_features": groups, "sample_weight": weights}
    if "compare" in settings:
        columns = groups, X[:, 1] > 0, probability, 1 - probability
        params["sensitive_features"] = np.column_stack(columns)
    defaults = {
        "threshold": "search",
        "cv": KFold(3, shuffle=True, random_state=0),
        "min_group_size": 0,
        "confidence": None,
        "random_state": 0,
    }
    # The default significance test depends on the table size; alpha replaces it.
    if "max_loss" not in settings:
        defaults["alpha"] = 0.5
    search = FairTPESearchCV(GaussianNB(), GRID, n_iter=3, **defaults | settings)
    search = pickle.loads(pickle.dumps(search.fit(X, y, **params)))
    evaluation = History.load(search._history).evaluations[0]
    assert is_sparse(evaluation.columns["counts"]) == is_large
    selected = [search.select(constraints={"accuracy_score_ratio": 0.7})]
    search.set_params(warm_start=True, n_iter=4).fit(X, y, **params)
    results = {k: v for k, v in search.cv_results_.items() if "time" not in k}
    results["threshold"] = list(map(str, results["threshold"]))
    return results | {"selected": [*selected, search.select()], "y": search.predict(X)}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize(
    ("n_classes", "settings"),
    [
        (4, {}),
        (4, {"fairness": "f1_score_ratio", "scoring": "matthews_corrcoef"}),
        (4, {"fairness": "roc_auc_score_ratio"}),
        (3, {"baseline": GaussianNB(), "max_loss": 0.05}),
        (3, {"constraints": {"equalized_odds_difference": 0.9}}),
        (2, {"threshold": None, "scoring": "f1"}),
        (2, {"compare": [0, 1, Attribute("estimated", probabilities=[2, 3])]}),
    ],
)
@pytest.mark.slow
def test_sparse_counts_give_the_search_results_of_dense_counts(n_classes, settings):
    expected = run_search(n_classes, settings, is_large=False)
    actual = run_search(n_classes, settings, is_large=True)
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(actual[name], values, atol=1e-12, err_msg=name)
        else:
            np.testing.assert_equal(actual[name], values, err_msg=name)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.slow
def test_mitigation_scores_costs_with_sparse_counts(n_classes):
    name = "demographic_parity_difference"
    settings = {"fairness": name, "threshold": None, "mitigate": True}
    results = run_search(n_classes, settings, is_large=True)
    has_costs = np.array([costs is not None for costs in results["group_costs"]])
    assert (
        has_costs.any() and np.isfinite(results[f"mean_test_{name}"][has_costs]).all()
    )


def test_a_large_search_saves_plain_data_far_smaller_than_its_tables():
    X, y, groups = make_data(3000, 20, 40)
    search = FairRandomSearchCV(GaussianNB(), {}, n_iter=1, threshold="search", cv=2)
    saved = pickle.dumps(search.fit(X, y, sensitive_features=groups)._history)
    (evaluation,) = History.load(pickle.loads(saved)).evaluations
    dense = unpack_counts(evaluation.columns["counts"])
    assert dense.shape[1:] == (2, 41, 20, 4)
    assert b"skfair_search._metrics" not in saved
    columns = search._history["evaluations"][0]["columns"]
    assert len(pickle.dumps(columns)) < dense.nbytes / 5

    migrated = _columns_from_format_1({"counts": dense})["counts"]
    restored = unpack_counts(deserialize_counts(migrated))
    np.testing.assert_array_equal(restored, dense)


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro", "precision_weighted"])
def test_the_dummy_score_equals_the_best_constant_classifier(scoring):
    X, y, groups = make_data(400, 6, 2)
    search = FairRandomSearchCV(
        GaussianNB(), {}, n_iter=1, scoring=scoring, cv=KFold(2)
    )
    search.fit(X, y, sensitive_features=groups)
    constants = (DummyClassifier(strategy="constant", constant=c) for c in range(6))
    best = max(
        cross_val_score(dummy, X, y, scoring=scoring, cv=KFold(2)).mean()
        for dummy in constants
    )
    assert search._history["criteria"]["blind_score"] == pytest.approx(best)
