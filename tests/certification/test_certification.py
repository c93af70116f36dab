import pickle

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_ratio
from scipy.stats import beta, binomtest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from skfair_search import (
    FairRandomSearchCV,
    ReweighingClassifier,
    certify,
    make_fairness_metric,
    write_report,
)
from tests.support import every_search, make_biased_data, make_small_search

PARITY = {"demographic_parity_ratio": 0.8}


class FirstColumnClassifier(ClassifierMixin, BaseEstimator):
    """Predicts the first column of X."""

    classes_ = np.array([0, 1])

    def fit(self, X, y): ...

    def __sklearn_is_fitted__(self):
        return True

    def predict(self, X):
        return X[:, 0]


def make_data_with_group_column(n_samples, seed=0):
    X, y, groups = make_biased_data(n_samples, seed)
    return np.column_stack([X, groups == "a"]), y, groups


@every_search
def test_the_certified_model_is_deployed_and_meets_the_constraint(search_class):
    X, y, groups = make_data_with_group_column(8000)
    space = {"strength": [0, 1.0, 1.4, 1.8]}
    search = make_small_search(
        search_class,
        ReweighingClassifier(LogisticRegression()),
        space,
        constraints={**PARITY, "accuracy": 0.6},
    )
    certificate = search.fit(X, y, sensitive_features=groups).certificate_
    test_result = certificate.constraints["demographic_parity_ratio"]
    assert certificate.passed and not certificate.approximate
    assert (certificate.n_rows, sorted(certificate.groups)) == (2000, ["a", "b"])
    assert (
        certificate.index == search.best_index_
        and 0.8 <= test_result.bound < test_result.estimate
    )
    X_new, y_new, groups_new = make_data_with_group_column(40_000, seed=1)
    assert (
        demographic_parity_ratio(
            y_new, search.predict(X_new), sensitive_features=groups_new
        )
        >= 0.8
    )
    refitted = search.refit_at(search.best_index_, X, y, sensitive_features=groups)
    np.testing.assert_array_equal(refitted.predict(X_new), search.predict(X_new))
    with pytest.raises(ValueError, match="certifies once"):
        search.set_params(warm_start=True).fit(X, y, sensitive_features=groups)
    with pytest.raises(ValueError, match="fresh samples"):
        certify(search, X, y, sensitive_features=groups, constraints=PARITY)


@every_search
@pytest.mark.parametrize("confidence", [0.95, None])
def test_when_no_result_passes_the_results_remain_and_predict_explains(
    search_class, confidence
):
    X, y, groups = make_biased_data(900)
    search = make_small_search(
        search_class, constraints={"accuracy": 0.95}, confidence=confidence
    )
    with pytest.warns(UserWarning, match="closest is"):
        search.fit(X, y, sensitive_features=groups)
    assert len(search.pareto_front_["index"]) and not hasattr(search, "best_estimator_")
    assert hasattr(search, "certificate_") == bool(confidence)
    for method in (search.predict, search.predict_proba):
        with pytest.raises(
            NotFittedError,
            match=r"(?s)closest is .*accuracy.*different space.*refit_at",
        ):
            method(X)


@every_search
def test_without_confidence_the_best_feasible_result_is_selected(search_class):
    X, y, groups = make_biased_data(900)
    constraints = {"recall": 0.85, "selection_rate_difference": 0.4}
    search = make_small_search(
        search_class,
        scoring="precision",
        threshold="search",
        constraints=constraints,
        confidence=None,
    )
    table = search.fit(X, y, sensitive_features=groups).cv_results_
    feasible = (table["mean_test_recall"] >= 0.85) & (
        table["mean_test_selection_rate_difference"] <= 0.4
    )
    assert (
        search.best_score_
        == table["mean_test_score"][feasible & (table["n_resources"] == 600)].max()
    )
    with pytest.raises(ValueError, match="certify"):
        search.set_params(warm_start=True, confidence=0.95).fit(
            X, y, sensitive_features=groups
        )


def test_model_size_is_checked_directly():
    X, y, groups = make_biased_data(900)
    tree = DecisionTreeClassifier(random_state=0)
    search = make_small_search(
        FairRandomSearchCV,
        tree,
        {"max_depth": [1, 2, 4]},
        constraints={"model_size": 2500},
    )
    test_result = search.fit(X, y, sensitive_features=groups).certificate_.constraints[
        "model_size"
    ]
    assert search.best_params_ == {"max_depth": 2}
    assert (
        test_result.method == "direct"
        and test_result.bound == test_result.estimate <= 2500
    )


@pytest.mark.parametrize(
    ("name", "limit", "params", "metadata"),
    [
        ("roc_auc", 0.7, {}, {}),
        ("roc_auc_score_difference", 0.3, {}, {}),
        ("perturbation_sensitivity", 0.2, {}, {}),
        ("accuracy", 0.6, {}, {"sample_weight": np.arange(900) % 3 + 1}),
        ("accuracy", 0.6, {"cv": GroupKFold(3)}, {"groups": np.arange(900) // 5}),
    ],
)
def test_other_metrics_and_dependent_samples_get_an_approximate_bound(
    name, limit, params, metadata
):
    X, y, groups = make_biased_data(900)
    search = make_small_search(
        FairRandomSearchCV, space={"C": [1]}, constraints={name: limit}, **params
    )
    certificate = search.fit(X, y, sensitive_features=groups, **metadata).certificate_
    test_result = certificate.constraints[name]
    assert certificate.passed and certificate.approximate
    assert test_result.method == ("bootstrap" if "sensitivity" in name else "means")
    assert "(approximate)" in certificate.message
    assert ("Assumed" in certificate.message) == ("roc_auc" not in name)
    assert (
        0
        < (test_result.estimate - test_result.bound)
        * (1 if test_result.greater_is_better else -1)
        < 0.15
    )


def test_a_regressor_can_be_certified():
    X, _, groups = make_biased_data(2000)
    y = X[:, 0] + X[:, 3]
    model = Ridge().fit(X[:500, :3], y[:500])
    constraints = {"mean_absolute_error_ratio": 0.75}
    assert certify(
        model,
        X[500:, :3],
        y[500:],
        sensitive_features=groups[500:],
        constraints=constraints,
    ).passed


def test_a_rate_gets_the_clopper_pearson_bound_on_the_constrained_side():
    y, predicted = (
        np.repeat([0, 0, 1, 1], [90, 10, 5, 45]),
        np.repeat([0, 1, 0, 1], [90, 10, 5, 45]),
    )
    test_results = certify(
        FirstColumnClassifier(),
        predicted[:, None],
        y,
        constraints={"recall": 0.7, "fpr": 0.15},
    ).constraints
    assert (
        test_results["recall"].bound == pytest.approx(beta.ppf(0.05, 45, 6))
        and test_results["recall"].passed
    )
    assert (
        test_results["fpr"].bound == pytest.approx(beta.ppf(0.95, 11, 90))
        and not test_results["fpr"].passed
    )


@pytest.mark.parametrize(
    "name",
    ["f1", "f1_macro", "precision_weighted", "balanced_accuracy", "matthews_corrcoef"],
)
@pytest.mark.slow
def test_count_scores_are_covered_at_small_counts(name):
    probabilities, rng = np.array([0.5, 0.1, 0.1, 0.3]), np.random.default_rng(0)

    def certify_counts(counts):
        y, predicted = np.repeat([0, 0, 1, 1], counts), np.repeat([0, 1, 0, 1], counts)
        return certify(
            FirstColumnClassifier(), predicted[:, None], y, constraints={name: 0}
        ).constraints[name]

    true_value = certify_counts((probabilities * 1000).astype(int)).estimate
    bounds = np.array(
        [certify_counts(rng.multinomial(40, probabilities)).bound for _ in range(100)]
    )
    assert (
        binomtest(
            int(np.sum(bounds > true_value)), 100, 0.05, alternative="greater"
        ).pvalue
        > 0.01
    )
    assert (
        certify_counts((probabilities * 10_000).astype(int)).bound > true_value - 0.05
    )


def test_the_message_recommends_more_samples_or_a_fairer_model():
    def get_message(rate_b, y=None):
        predicted = np.concatenate([np.arange(100) < 50, np.arange(100) < rate_b]) * 1
        name = "demographic_parity_ratio" if y is None else "true_positive_rate_ratio"
        y_true = predicted if y is None else y
        return certify(
            FirstColumnClassifier(),
            predicted[:, None],
            y_true,
            sensitive_features=np.repeat(["a", "b"], 100),
            constraints={name: 0.8},
        ).message

    assert "More samples" in get_message(45) and " 0.9 " in get_message(45)
    assert "a fairer model" in get_message(30)
    assert "['b'] have none" in get_message(45, y=np.repeat([1, 0], 100))


@pytest.mark.parametrize("rates", [(0.5, 0.399), (0.5, 0.5, 0.45, 0.399)])
@pytest.mark.parametrize("group_size", [60, 2000])
@pytest.mark.slow
def test_a_violating_model_is_rarely_certified(rates, group_size):
    rng, codes = np.random.default_rng(0), np.repeat(np.arange(len(rates)), group_size)
    n_passed = 0
    for _ in range(200):
        predicted = (rng.random(len(codes)) < np.take(rates, codes)) * 1
        n_passed += certify(
            FirstColumnClassifier(),
            predicted[:, None],
            predicted,
            sensitive_features=codes,
            constraints=PARITY,
        ).passed
    assert binomtest(n_passed, 200, 0.05, alternative="greater").pvalue > 0.01


@pytest.mark.parametrize("routing", [False, True])
def test_explicit_group_splits_do_not_leak_into_the_holdout(routing):
    X, y, groups = (np.repeat(part, 8, axis=0) for part in make_biased_data(200))
    person = np.arange(1600) // 8
    splits = list(GroupKFold(3).split(X, y, person))
    tree = DecisionTreeClassifier(random_state=0)
    search = make_small_search(
        FairRandomSearchCV, tree, {}, cv=splits, constraints={"accuracy": 0.9}
    )
    for metadata in ({}, {"groups": person}):
        with (
            config_context(enable_metadata_routing=routing),
            pytest.warns(UserWarning, match="could be certified"),
        ):
            search.fit(X, y, sensitive_features=groups, **metadata)
        assert search.certificate_.approximate
        assert search.certificate_.has_copies != bool(metadata)


def test_a_few_correct_weighted_samples_do_not_pass():
    y = np.arange(12) % 2
    certificate = certify(
        FirstColumnClassifier(),
        y[:, None],
        y,
        sample_weight=y + 1,
        constraints={"accuracy": 0.9},
    )
    assert certificate.approximate and not certificate.passed


def test_a_group_that_the_search_compared_is_not_dropped_from_its_certificate():
    X, y, groups = make_biased_data(3000, n_groups=3)
    search = make_small_search(FairRandomSearchCV).fit(
        X[:600], y[:600], sensitive_features=groups[:600]
    )
    holdout_indices = np.flatnonzero(groups != "c")[600:]
    certificate = certify(
        search,
        X[holdout_indices],
        y[holdout_indices],
        sensitive_features=groups[holdout_indices],
        constraints={"accuracy_score_ratio": 0.5},
    )
    assert not certificate.passed and "['c'] have none" in certificate.message


class Unfittable(LogisticRegression):
    def fit(self, X, y):
        raise AssertionError("Validation should raise before any fit.")


@every_search
def test_too_few_clusters_raise_before_any_fit(search_class):
    X, y, groups = make_biased_data(800)
    search = make_small_search(
        search_class, Unfittable(), cv=GroupKFold(3), constraints=PARITY
    )
    with pytest.raises(ValueError, match=r"from 2 of the clusters.*needs 10"):
        search.fit(X, y, sensitive_features=groups, groups=np.arange(800) % 8)


def test_a_metric_without_a_valid_bound_is_not_certified_and_the_message_says_why():
    X, y, _ = make_biased_data(800)
    few = certify(
        FirstColumnClassifier(),
        y[:, None],
        y,
        groups=np.arange(800) % 8,
        constraints={"accuracy": 0},
    )
    assert not few.passed and ". The held-out samples" in few.message
    model = Ridge().fit(X, y)
    largest = certify(model, X, y, constraints={"neg_max_error": -100})
    assert not largest.passed and "largest error" in largest.message
    heavy_tailed = y + np.random.default_rng(0).standard_cauchy(800)
    tail = certify(
        model, X, heavy_tailed, constraints={"neg_mean_squared_error": -1e12}
    )
    assert not tail.passed and "too far apart" in tail.message


@every_search
def test_duplicate_samples_do_not_certify_a_model_that_memorized_them(search_class):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 4)), rng.integers(2, size=300)
    indices = rng.permutation(np.repeat(np.arange(300), 10))
    tree = DecisionTreeClassifier(random_state=0)
    search = make_small_search(
        search_class,
        tree,
        {"max_depth": [30, 40]},
        alpha=1,
        constraints={"accuracy": 0.7},
    )
    with pytest.warns(UserWarning, match="(?s)could be certified.*copies"):
        search.fit(X[indices], y[indices])
    assert search.certificate_.constraints["accuracy"].estimate < 0.65


def test_duplicate_holdout_samples_add_no_evidence():
    X, y, _ = make_biased_data(400)
    model = LogisticRegression().fit(X[:200], y[:200])
    once, tenfold = (
        certify(model, X[indices], y[indices], constraints={"accuracy": 0.5})
        .constraints["accuracy"]
        .bound
        for indices in (np.arange(200, 400), np.repeat(np.arange(200, 400), 10))
    )
    assert tenfold == pytest.approx(once, abs=0.005)


def test_a_custom_metric_does_not_pass_for_a_group_without_samples():
    X, y, groups = make_biased_data(3000, n_groups=3)
    search = make_small_search(FairRandomSearchCV)
    search.fit(X[:600], y[:600], sensitive_features=groups[:600])
    holdout_indices = np.flatnonzero(groups != "c")[600:]
    metric = make_fairness_metric(
        demographic_parity_ratio, greater_is_better=True, name="custom"
    )
    certificate = certify(
        search,
        X[holdout_indices],
        y[holdout_indices],
        sensitive_features=groups[holdout_indices],
        constraints={"custom": 0},
        metrics=metric,
    )
    assert not certificate.passed and "['c'] have none" in certificate.message


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline, FrozenEstimator])
def test_a_refitted_model_is_certified_on_the_class_of_its_search(wrap):
    X, y, groups = make_biased_data(2000)
    estimator = wrap(LogisticRegression().fit(X[:500], y[:500]))
    search = make_small_search(FairRandomSearchCV, estimator, {}, alpha=1, pos_label=0)
    search.fit(X[:500], y[:500], sensitive_features=groups[:500])
    model = pickle.loads(pickle.dumps(search.refit_at(0, X[:500], y[:500])))
    assert type(model) is type(estimator) and not hasattr(estimator, "pos_label_")
    messages = {
        certify(
            fitted,
            X[500:],
            y[500:],
            sensitive_features=groups[500:],
            constraints=PARITY,
        ).message
        for fitted in (search, search.best_estimator_, model)
    }
    assert len(messages) == 1 and "ratio (class 0)" in messages.pop()


def test_a_ratio_of_selection_rates_is_shown_for_both_classes():
    approved = np.concatenate([np.arange(5000) < 1000, np.arange(5000) < 300]) * 1
    certificate = certify(
        FirstColumnClassifier(),
        approved[:, None],
        approved,
        sensitive_features=np.repeat(["a", "b"], 5000),
        constraints=PARITY,
        pos_label=0,
    )
    assert certificate.passed
    assert "(class 0)" in certificate.message
    assert (
        "class 1, demographic_parity_ratio is 0.3, which was not" in certificate.message
    )


@pytest.mark.slow
def test_the_report_states_the_class_and_the_assumptions(tmp_path):
    X, y, groups = make_biased_data(1500)
    search = make_small_search(
        FairRandomSearchCV, constraints={"demographic_parity_ratio": 0.1}
    ).fit(X, y, sensitive_features=groups, sample_weight=np.arange(1500) % 3 + 1)
    X, y, groups = make_biased_data(500, seed=1)
    path = write_report(
        search, tmp_path / "r.html", X=X, y=y, sensitive_features=groups
    )
    page = path.read_text(encoding="utf-8")
    for text in ("(class 1)", "For class 0, ", "Assumed: no sample"):
        assert page.count(text) == 1


def test_a_panel_is_certified_on_its_latest_samples_and_trains_on_all_others():
    X, y, _ = make_biased_data(2400)
    search = make_small_search(
        FairRandomSearchCV,
        DecisionTreeClassifier(),
        {"max_depth": [2]},
        cv=TimeSeriesSplit(3),
        alpha=1,
        constraints={"accuracy": 0.5},
    )
    with pytest.warns(UserWarning, match="groups parameter is ignored"):
        search.fit(X, y, groups=np.arange(2400) % 100)
    assert search.best_estimator_.tree_.n_node_samples[0] == 1800
    assert search.certificate_.n_rows == 600 and search.certificate_.approximate


@pytest.mark.parametrize(
    ("point", "constraints"),
    [
        ({"fpr": 0.05}, {"fpr": 0.05}),
        ({"selection_rate": 0.3}, {"selection_rate": 0.3}),
        ({"tpr": 0.8}, {"recall": 0.8}),
    ],
)
@pytest.mark.filterwarnings("ignore:No .* could be certified")
@pytest.mark.slow
def test_an_operating_point_at_a_limit_gets_the_margin_to_pass(point, constraints):
    ((rate, value),) = point.items()
    n_passed = 0
    for seed in range(10):
        X, y, _ = make_biased_data(12_000, seed)
        search = make_small_search(
            FairRandomSearchCV,
            space={"C": [1]},
            alpha=1,
            threshold=point,
            constraints=constraints,
        ).fit(X, y)
        margin = (value - search.threshold_[rate]) * (-1 if rate == "tpr" else 1)
        assert 0 < margin < 0.06
        n_passed += search.certificate_.passed
    assert n_passed >= 9


def test_an_operating_point_with_enough_slack_is_unchanged():
    X, y, _ = make_biased_data(4000)
    search = make_small_search(
        FairRandomSearchCV, alpha=1, threshold={"fpr": 0.05}, constraints={"fpr": 0.3}
    )
    assert search.fit(X, y).threshold_ == {"fpr": 0.05}


@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize("name", ["roc_auc", "neg_log_loss", "neg_brier_score"])
def test_a_bound_on_scores_converges_to_scikit_learn_s_value(name, pos_label):
    X, y, _ = make_biased_data(40_000)
    model, weights = LogisticRegression().fit(X[:200], y[:200]), 1 + (X[:, 0] > 0)
    test_result = certify(
        model, X, y, sample_weight=weights, pos_label=pos_label, constraints={name: 0}
    ).constraints[name]
    score = get_scorer(name)(model, X, y, sample_weight=weights)
    assert test_result.method == "means" and 0 < score - test_result.bound < 0.01


def test_an_objective_s_bound_follows_the_confidence():
    X, y, _ = make_biased_data(400)
    model, name = LogisticRegression().fit(X, y), "shift_sensitivity"
    bounds = [
        certify(model, X, y, constraints={name: 1}, confidence=level)
        .constraints[name]
        .bound
        for level in (0.9, 0.99, 0.999)
    ]
    assert bounds[0] < bounds[1] < bounds[2]


@pytest.mark.parametrize(
    ("name", "step"), [("main_effect_complexity", 1), ("features_used", 0.25)]
)
def test_a_discrete_objective_is_bounded_a_whole_step_away(name, step):
    X, y, _ = make_biased_data(300)
    model = Ridge().fit(X, y)
    test_result = certify(model, X, y, constraints={name: 5}).constraints[name]
    assert test_result.bound == pytest.approx(test_result.estimate + step)
