import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import (
    BoundedGroupLoss,
    DemographicParity,
    ErrorRate,
    ExponentiatedGradient,
    GridSearch,
    ZeroOneLoss,
)
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skfair_search._data.hashing.sample_hashing import hash_samples_to_uniform
from skfair_search._estimators.fairlearn.fairlearn_classifier import (
    FairlearnClassifier,
    needs_adapter,
    predicts_with_groups,
)

pytestmark = pytest.mark.filterwarnings("ignore:::fairlearn.reductions.*")

TREE = DecisionTreeClassifier(max_depth=2, random_state=0)


def make_data(n):
    rng = np.random.default_rng(0)
    male = rng.random(n) < 0.6
    X = rng.normal(size=(n, 2)) + male[:, None] * [0.5, 2]
    y = (X @ [1, 0.5] + rng.normal(size=n) > 1).astype(int)
    return X, y, np.where(male, "m", "f")


X, y, sex = make_data(600)


def make_mixture(model=TREE, **settings):
    return ExponentiatedGradient(model, DemographicParity(), max_iter=3, **settings)


def make_grid(model=TREE):
    return GridSearch(model, DemographicParity(), grid_size=5, grid_limit=1.0)


def make_thresholder(model=TREE, **settings):
    return ThresholdOptimizer(estimator=model, grid_size=100, **settings)


every_mitigator = pytest.mark.parametrize(
    "make_mitigator", [make_mixture, make_grid, make_thresholder]
)


def fit_adapter(estimator, X=X, y=y, groups=sex, **settings):
    model = FairlearnClassifier(estimator, **settings)
    return model.fit(X, y, sensitive_features=groups)


@cache
def fit_cached(make_mitigator):
    return fit_adapter(make_mitigator())


def compute_disparity(predicted, groups):
    return abs(predicted[groups == "m"].mean() - predicted[groups == "f"].mean())


@every_mitigator
def test_mitigators_are_detected(make_mitigator):
    pipeline = make_pipeline(StandardScaler(), make_mitigator())
    adapted = FairlearnClassifier(pipeline)
    assert needs_adapter(make_mitigator()) and needs_adapter(pipeline)
    assert not needs_adapter(adapted) and not needs_adapter(TREE)
    for estimator in (make_mitigator(), pipeline, adapted):
        assert predicts_with_groups(estimator) == (make_mitigator is make_thresholder)
    assert is_classifier(adapted)
    assert hasattr(adapted, "predict_proba") == (make_mitigator is not make_thresholder)
    assert not hasattr(adapted, "decision_function")


def test_reductions_give_fairlearns_probabilities():
    mitigator = make_mixture().fit(X, y, sensitive_features=sex)
    assert_allclose(
        fit_cached(make_mixture).predict_proba(X), mitigator._pmf_predict(X), atol=1e-9
    )
    mitigator = make_grid()
    mitigator.fit(X, y, sensitive_features=sex)
    assert_allclose(fit_cached(make_grid).predict_proba(X), mitigator.predict_proba(X))
    assert_array_equal(fit_cached(make_grid).predict(X), mitigator.predict(X))
    assert not hasattr(
        FairlearnClassifier(make_grid(RidgeClassifier())), "predict_proba"
    )


@pytest.mark.parametrize("constraints", ["demographic_parity", "equalized_odds"])
def test_thresholder_draws_with_fairlearns_probabilities(constraints):
    mitigator = make_thresholder(constraints=constraints).fit(
        X, y, sensitive_features=sex
    )
    probability = mitigator._pmf_predict(X, sensitive_features=sex)[:, 1]
    assert np.any((probability > 0) & (probability < 1))
    assert_array_equal(
        fit_adapter(mitigator).predict(X, sex),
        hash_samples_to_uniform(X, 0) < probability,
    )


@every_mitigator
def test_pos_label_can_be_the_first_class(make_mitigator):
    labels = np.array(["good", "bad"])
    model = fit_adapter(make_mitigator(), y=labels[y], pos_label="bad")
    assert model.classes_.tolist() == ["bad", "good"]
    assert_array_equal(
        model.predict(X, sex), labels[fit_cached(make_mitigator).predict(X, sex)]
    )
    assert model.score(X, labels[y], None, sex) == fit_cached(make_mitigator).score(
        X, y, None, sex
    )
    if make_mitigator is not make_thresholder:
        assert_allclose(
            model.predict_proba(X), fit_cached(make_mitigator).predict_proba(X)[:, ::-1]
        )


@every_mitigator
@pytest.mark.slow
def test_predictions_do_not_depend_on_the_batch(make_mitigator):
    frame = pd.DataFrame({"x": X[:, 0], "band": np.where(X[:, 1] > 1, "hi", "lo")})
    encode = make_column_transformer(
        (OneHotEncoder(), ["band"]), remainder="passthrough", sparse_threshold=1
    )
    frame["code"] = np.arange(len(X)) % 5
    encode.transformers.append(("code", OneHotEncoder(), ["code"]))
    model = fit_adapter(make_pipeline(encode, make_mitigator()), frame)
    batch = model.predict(frame, sex)
    assert_array_equal(model.predict(frame[::-1], sex[::-1]), batch[::-1])
    for i, row in enumerate(frame[:10].to_dict("records")):
        assert model.predict(pd.DataFrame([row]), [sex[i]]) == batch[i]
    assert_array_equal(model.predict(pl.from_pandas(frame), pl.Series(sex)), batch)


@pytest.mark.parametrize("make_mitigator", [make_mixture, make_thresholder])
def test_parity_holds_on_new_samples(make_mitigator):
    X_new, _, sex_new = make_data(5000)
    assert compute_disparity(clone(TREE).fit(X, y).predict(X_new), sex_new) > 0.3
    assert (
        compute_disparity(fit_cached(make_mitigator).predict(X_new, sex_new), sex_new)
        < 0.1
    )


def test_pipelines_with_text_input_and_samplers_work():
    texts = [f"a{round(a)}x b{round(b)}x".replace("-", "n") for a, b in X]
    steps = CountVectorizer(), RandomUnderSampler(random_state=0), make_thresholder()
    model = fit_adapter(make_sampling_pipeline(*steps), texts)
    assert sum(model.group_sizes_.values()) == 2 * np.bincount(y).min()
    assert model.predict(texts[:1], sex[:1]) == model.predict(texts, sex)[0]


def test_multiple_sensitive_columns_are_intersected():
    half = np.arange(len(X)) % 2
    columns = pd.DataFrame({"sex": sex, "half": half})
    joined = columns.sex + columns.half.astype(str)
    assert_array_equal(
        fit_adapter(make_thresholder(), groups=columns).predict(X, columns),
        fit_adapter(make_thresholder(), groups=joined).predict(X, joined),
    )


PARTLY_KNOWN = np.where(np.arange(len(sex)) % 3, sex, None)


def test_reductions_train_on_unknown_groups_without_constraining_them():
    search = fit_adapter(make_grid(), groups=PARTLY_KNOWN).estimator_
    for column, tree in zip(search.gammas_, search.predictors_, strict=True):
        assert tree.tree_.n_node_samples[0] == len(X)
        measured = np.ptp(search.gammas_[column]["+"].to_numpy())
        assert measured == pytest.approx(
            compute_disparity(tree.predict(X), PARTLY_KNOWN)
        )
    probability = fit_adapter(make_mixture(), groups=PARTLY_KNOWN).predict_proba(X)[
        :, 1
    ]
    assert compute_disparity(probability, PARTLY_KNOWN) < 0.05


def test_thresholder_gives_unknown_groups_the_average_rule():
    model = fit_adapter(make_thresholder(), groups=PARTLY_KNOWN)
    mitigator = model.estimator_
    assert mitigator.estimator_.tree_.n_node_samples[0] == len(X)
    rules = [
        mitigator._pmf_predict(X, sensitive_features=[g] * len(X))[:, 1] for g in (0, 1)
    ]
    probability = np.average(rules, axis=0, weights=[*model.group_sizes_.values()])
    assert_array_equal(
        model.predict(X, [None] * len(X)), hash_samples_to_uniform(X, 0) < probability
    )


@every_mitigator
@pytest.mark.slow
def test_sensitive_features_are_requested_by_default(make_mitigator):
    model = FairlearnClassifier(make_pipeline(StandardScaler(), make_mitigator()))
    with config_context(enable_metadata_routing=True):
        result = cross_validate(
            model, X, y, cv=2, params={"sensitive_features": sex}, error_score="raise"
        )
    assert result["test_score"].min() > 0.55


@pytest.mark.slow
def test_a_used_moment_can_be_fitted_again():
    used = make_mixture(objective=ErrorRate(), nu=0.01).fit(
        X, y, sensitive_features=sex
    )
    model = fit_adapter(used)
    expected = model.predict(X)
    assert_array_equal(model.fit(X, y, sensitive_features=sex).predict(X), expected)


def test_grid_search_takes_sampled_parameters():
    model = FairlearnClassifier(make_grid()).set_params(
        estimator__grid_limit=np.float64(1)
    )
    for estimator in (model, clone(model)):
        estimator.fit(X, y, sensitive_features=sex)
        assert_array_equal(estimator.predict(X), fit_cached(make_grid).predict(X))


def test_a_frozen_model_is_thresholded_without_refitting():
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    assert (
        compute_disparity(
            fit_adapter(make_thresholder(frozen, prefit=True)).predict(X, sex), sex
        )
        < 0.05
    )
    with pytest.raises(ValueError, match="greater class"):
        fit_adapter(make_thresholder(frozen), pos_label=0)


@pytest.mark.parametrize(
    "make_mitigator",
    [
        lambda model: make_mixture(model, objective=ErrorRate()),
        make_grid,
        make_thresholder,
    ],
)
@pytest.mark.slow
def test_the_pickle_holds_no_per_sample_data(make_mitigator):
    forest = RandomForestClassifier(2, max_depth=2, random_state=0)
    sizes = []
    for n in (300, 20_000):
        X_train, labels, groups = make_data(n)
        dump = pickle.dumps(
            fit_adapter(make_mitigator(forest), X_train, labels, groups)
        )
        assert not any(value.tobytes() in dump for value in X_train[:50].flat)
        sizes.append(len(dump))
    # The number of predictors may differ, but not by one byte per sample.
    assert sizes[1] - sizes[0] < 15_000


@pytest.mark.slow
def test_a_fresh_process_predicts_the_same():
    models = [
        fit_cached(make_mitigator)
        for make_mitigator in (make_mixture, make_grid, make_thresholder)
    ]
    script = """
import pickle, sys
from skfair_search._estimators.fairlearn.fairlearn_classifier import needs_adapter
from skfair_search._data.hashing.sample_hashing import hash_samples_to_uniform
assert not needs_adapter(None) and "fairlearn" not in sys.modules
models, X, sex = pickle.load(sys.stdin.buffer)
results = [model.predict(X, sex) for model in models]
results.append(hash_samples_to_uniform(sex, 0))
pickle.dump(results, sys.stdout.buffer)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps((models, X, sex))
    )
    expected = [model.predict(X, sex) for model in models]
    expected.append(hash_samples_to_uniform(sex, 0))
    assert_array_equal(pickle.loads(output), expected)


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (make_mixture(), {"sensitive_features": None}, "Pass sensitive_features"),
        (make_mixture(), {"sample_weight": y + 1}, "does not support sample_weight"),
        (
            make_pipeline(make_grid()),
            {"gridsearch__sample_weight": y + 1},
            "does not support sample_weight",
        ),
        (make_mixture(), {"y": np.arange(len(y)) % 3}, "Only binary"),
        (GridSearch(TREE, BoundedGroupLoss(ZeroOneLoss())), {}, "regression moments"),
        (make_thresholder(prefit=True), {}, "FrozenEstimator"),
        (
            make_thresholder(),
            {"sensitive_features": ["x", *sex[1:]]},
            "only one in 'x'",
        ),
        (TREE, {}, "not DecisionTreeClassifier"),
    ],
)
def test_invalid_fit_arguments_raise(estimator, arguments, message):
    arguments = {"X": X, "y": y, "sensitive_features": sex} | arguments
    with pytest.raises((ValueError, TypeError), match=message):
        FairlearnClassifier(estimator).fit(**arguments)


def test_thresholder_rejects_missing_or_unseen_groups():
    with pytest.raises(ValueError, match="Pass sensitive_features"):
        fit_cached(make_thresholder).predict(X)
    with pytest.raises(ValueError, match="no rule for 'x'"):
        fit_cached(make_thresholder).predict(X[:1], ["x"])
