"""Each step trains on the correct samples, and fits do not affect each other."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from imblearn import FunctionSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skfair_search import FairRandomSearchCV, ReweighingClassifier
from skfair_search._estimators.candidates import configure_estimator
from skfair_search._estimators.training.fit_steps import fit_estimator
from skfair_search._estimators.wrappers.reweighing import compute_reweighing_weights
from tests.support import every_search, make_biased_data, make_small_search

X, Y, GROUPS = make_biased_data(300)
FOLDS = KFold(3)


def make_grid_search(estimator, space, **params):
    return FairRandomSearchCV(
        estimator, space, n_iter="all", alpha=1, cv=FOLDS, error_score="raise", **params
    )


def assert_scores_match_cross_val_score(search, X):
    table = search.cv_results_
    for params, score in zip(table["params"], table["mean_test_score"], strict=True):
        model = configure_estimator(search.estimator, params)
        assert score == pytest.approx(cross_val_score(model, X, Y, cv=FOLDS).mean())


def select_noise_features(X):
    return X[:, 2:]


NOISY = Pipeline(
    [("a", FunctionTransformer(select_noise_features)), ("m", LogisticRegression())]
)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.slow
def test_replaced_estimator_does_not_reuse_another_candidates_preprocessing(
    order, nested
):
    estimator, path = ReweighingClassifier(NOISY, strength=0), ""
    if nested:
        estimator, path = Pipeline([("s", StandardScaler()), ("r", estimator)]), "r__"
    space = [
        {f"{path}estimator__m__C": [1.0]},
        {f"{path}estimator": [LogisticRegression()]},
        {f"{path}estimator": [make_pipeline(StandardScaler(), NOISY)]},
    ]
    search = make_grid_search(estimator, space[::order]).fit(X, Y)
    assert np.ptp(search.cv_results_["mean_test_score"]) > 0.2
    assert_scores_match_cross_val_score(search, X)


class CountingScaler(StandardScaler):
    fits = 0

    def fit(self, X, y=None):
        CountingScaler.fits += 1
        return super().fit(X)


@pytest.mark.parametrize("nested", [False, True])
def test_preprocessing_is_fitted_once_per_fold(nested):
    CountingScaler.fits = 0
    first = make_pipeline(CountingScaler()) if nested else CountingScaler()
    pipeline = Pipeline([("first", first), ("m", LogisticRegression())])
    make_grid_search(pipeline, {"m__C": [0.1, 1, 10]}, refit=False).fit(X, Y)
    assert CountingScaler.fits == 3


class InputMutatingClassifier(LogisticRegression):
    def fit(self, X, y, sample_weight=None, sensitive_features=None):
        super().fit(X, y, sample_weight)
        X[:], y[:], sample_weight[:], sensitive_features[:] = 0, 0, 0, "a"
        return self


@every_search
@pytest.mark.parametrize("steps", [[], [("scale", StandardScaler(copy=False))]])
def test_in_place_writes_affect_neither_other_fits_nor_the_input(search_class, steps):
    inputs = (X, Y, GROUPS, 1.0 + np.arange(300) % 3)
    results = []
    for model in (InputMutatingClassifier(), LogisticRegression()):
        copies = deepcopy(inputs)
        samples, y, groups, weights = copies
        pipeline = Pipeline([*steps, ("m", model)])
        search = make_small_search(search_class, pipeline, {"m__C": [0.01, 0.1, 1, 10]})
        search.fit(samples, y, sensitive_features=groups, sample_weight=weights)
        for after, before in zip(copies, inputs, strict=True):
            assert_array_equal(after, before)
        results.append(search.cv_results_["mean_test_score"])
    assert_array_equal(*results)


def cube_in_place(records):
    for record in records:
        record["x1"] = record["x1"] ** 3
    return records


def test_step_that_mutates_records_does_not_change_the_input_list():
    records = pd.DataFrame(X).add_prefix("x").to_dict("records")
    before = deepcopy(records)
    pipeline = make_pipeline(
        FunctionTransformer(cube_in_place), DictVectorizer(), LogisticRegression()
    )
    make_grid_search(pipeline, {"logisticregression__C": [0.1, 1]}).fit(records, Y)
    assert records == before


class RecordingClassifier(LogisticRegression):
    def fit(self, X, y, sample_weight, sensitive_features):
        self.seen_ = np.column_stack([X, sample_weight, sensitive_features])
        return self


def fit_with_samplers(samplers, X):
    """Return the samples that the model receives, each with its weight and group."""
    samplers = [
        s if hasattr(s, "fit_resample") else FunctionSampler(func=s) for s in samplers
    ]
    pipeline = make_sampling_pipeline(*samplers, RecordingClassifier())
    indices = np.arange(len(X))
    y = (X[:, 0] > 0) * 1
    return fit_estimator(pipeline, X, y, -indices, sample_weight=indices)[-1].seen_


def make_sampler(select_indices):
    return lambda X, y: (X[select_indices(X)], y[select_indices(X)])


def shuffle_in_place(X, y):
    order = np.random.default_rng(0).permutation(len(y))
    X[:], y[:] = X[order], y[order]
    return X, y


SHUFFLE = make_sampler(lambda X: np.random.default_rng(0).permutation(len(X)))
BOOTSTRAP = make_sampler(
    lambda X: np.random.default_rng(0).integers(len(X), size=len(X))
)
INLIERS = make_sampler(lambda X: X[:, 1] < 1)


@pytest.mark.parametrize(
    "samplers",
    [
        [SHUFFLE],
        [BOOTSTRAP],
        [INLIERS],
        [shuffle_in_place],
        [lambda X, y: (X, 1 - y)],
        [RandomUnderSampler(random_state=0), SHUFFLE],
        [INLIERS, RandomUnderSampler(random_state=0), lambda X, y: (X, y)],
    ],
)
def test_groups_and_weights_follow_a_function_sampler(samplers):
    seen = fit_with_samplers(samplers, X)
    assert_array_equal(seen[:, :-2], X[seen[:, -2].astype(int)])
    assert_array_equal(seen[:, -1], -seen[:, -2])


def test_duplicate_samples_keep_one_weight_each():
    coarse = X.round()[:, :2]
    seen = fit_with_samplers([SHUFFLE, INLIERS], coarse)
    assert_array_equal(seen[:, :-2], coarse[seen[:, -2].astype(int)])
    assert_array_equal(np.sort(seen[:, -2]), np.flatnonzero(coarse[:, 1] < 1))


@pytest.mark.parametrize(
    ("sampler", "samples"),
    [(lambda X, y: (X[::-1] + 1, y[::-1]), X), (BOOTSTRAP, X.round())],
)
def test_untraceable_resampled_samples_raise(sampler, samples):
    with pytest.raises(ValueError, match="FunctionSampler made new samples"):
        fit_with_samplers([sampler], samples)


FOREST = RandomForestClassifier(3, random_state=0)


@pytest.mark.parametrize(
    "ensemble",
    [FOREST, BaggingClassifier(n_estimators=3, random_state=0)],
)
def test_ensemble_reports_only_the_samples_that_it_drew(ensemble):
    weights = compute_reweighing_weights(pd.factorize(GROUPS)[0], Y, 1.0, None)
    plain = clone(ensemble).fit(X, Y, sample_weight=weights)
    model = ReweighingClassifier(ensemble).fit(X, Y, sensitive_features=GROUPS)
    assert_allclose(model.predict_proba(X), plain.predict_proba(X))
    assert weights.tobytes() not in pickle.dumps(model)
    # Older releases of scikit-learn draw without the weights, and keep the attribute.
    drawn = plain.estimators_samples_
    assert_array_equal(getattr(model.estimator_, "estimators_samples_", drawn), drawn)
    assert model._repr_html_()

    without_groups = ReweighingClassifier(ensemble).fit(X, Y, sample_weight=weights)
    assert_array_equal(without_groups.estimator_.estimators_samples_, drawn)


def test_a_calibrated_forest_keeps_no_weights():
    calibrated = CalibratedClassifierCV(FOREST, cv=2, ensemble=False)
    model = ReweighingClassifier(calibrated).fit(X, Y, sensitive_features=GROUPS)
    weights = compute_reweighing_weights(pd.factorize(GROUPS)[0], Y, 1.0, None)
    assert weights.tobytes() not in pickle.dumps(model)
