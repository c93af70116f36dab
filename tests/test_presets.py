import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import loguniform
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterSampler
from threadpoolctl import threadpool_limits

from skfair_search import presets
from skfair_search._estimators.boosting_rounds import get_rounds_parameter
from skfair_search._estimators.training.fit_steps import fit_estimator
from skfair_search.datasets import load_adult

pytestmark = pytest.mark.filterwarnings("error")

ADULT = load_adult(subset="test")
X, Y = ADULT.data[:1000], ADULT.target[:1000]
NEW, NEW_Y = ADULT.data[1000:2000], ADULT.target[1000:2000]


def set_sampled_params(pipeline, space):
    pipeline, space = pickle.loads(pickle.dumps((pipeline, space)))
    (params,) = ParameterSampler(space, 1, random_state=0)
    return pipeline.set_params(**params)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("reweigh", [False, True])
@pytest.mark.slow
def test_boosting_learns_from_raw_features_and_string_labels(library, reweigh):
    model = set_sampled_params(*presets.boosting(library=library, reweigh=reweigh))
    assert get_rounds_parameter(model[-1]).endswith("n_estimators")
    fit_estimator(model, X, Y.map({0: "low", 1: "top"}), X["sex"])
    assert set(model.predict(NEW)) == {"low", "top"}
    assert roc_auc_score(NEW_Y, model.predict_proba(NEW)[:, 1]) > 0.75


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosting_is_silent_on_multiclass_with_a_singleton_class(library, capfd):
    y = Y.mask(Y.index == 0, 7)[:200]
    model = set_sampled_params(*presets.boosting(library=library)).fit(X[:200], y)
    assert model.predict_proba(NEW).shape == (1000, 3)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosting_regresses_on_an_integer_target(library):
    model = set_sampled_params(*presets.boosting(library=library, task="regression"))
    model.fit(X.drop(columns="age"), X["age"])
    assert model.score(NEW.drop(columns="age"), NEW["age"]) > 0.1


@pytest.mark.parametrize("family", range(5))
@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.slow
def test_each_family_learns_and_is_seeded(family, extras):
    pipeline, spaces = presets.portfolio(undersample=extras, reweigh=extras)
    model = set_sampled_params(pipeline, spaces[family])
    first, second = (
        fit_estimator(clone(model), X, Y, X["sex"]).predict_proba(NEW) for _ in range(2)
    )
    assert_array_equal(first, second)
    assert roc_auc_score(NEW_Y, first[:, 1]) > 0.65


@pytest.mark.parametrize("routing", [False, True])
def test_undersampling_works_in_pipeline_fit(routing):
    pipeline, _ = presets.portfolio(undersample=True)
    with config_context(enable_metadata_routing=routing):
        pipeline.set_params(undersample__share=0.5).fit(X, Y)
    assert Y[pipeline["undersample"].sample_indices_].mean() == 0.5


@pytest.mark.parametrize(
    ("share", "before", "after"),
    [
        (0.2, [980, 20], [80, 20]),
        (0.1, [20, 980], [20, 180]),
        (0.05, [980, 20], [380, 20]),
        (0.1, [600, 300, 10], [60, 30, 10]),
        (0.2, [70, 30], [70, 30]),
        (None, [980, 20], [980, 20]),
    ],
)
def test_undersampler_reaches_the_share_and_keeps_the_order(share, before, after):
    y = np.random.default_rng(0).permutation(np.repeat(range(len(before)), before))
    sampler = presets.Undersampler(share, random_state=0)
    samples, labels = sampler.fit_resample(np.arange(len(y))[:, None], y)
    assert np.bincount(labels).tolist() == after
    assert_array_equal(samples[:, 0], np.unique(sampler.sample_indices_))


def test_log_uniform_integers_are_the_floor_of_a_log_uniform():
    integers, values = presets.LogUniformInteger()(5, 80), np.arange(5, 81)
    assert_allclose(integers.cdf(values), loguniform(5, 81).cdf(values + 1))
    assert_allclose(integers.pmf(values).cumsum(), integers.cdf(values))
    assert_array_equal(integers.ppf(integers.cdf(values)), values)
    assert set(integers.rvs(10_000, random_state=0)) == set(values)
    assert isinstance(integers.rvs(random_state=0), int)


def test_mlp_propagates_keyboard_interrupt(monkeypatch):
    def raise_interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(presets.FixedEpochsMLPClassifier, "_backprop", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        presets.FixedEpochsMLPClassifier().fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("module", "preset", "options", "extra"),
    [
        ("xgboost", presets.boosting, {}, "boost"),
        ("lightgbm", presets.portfolio, {}, "boost"),
        ("imblearn.pipeline", presets.portfolio, {"undersample": True}, "imbalanced"),
    ],
)
def test_a_missing_library_names_its_extra(monkeypatch, module, preset, options, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"\.\[{extra}\]"):
        preset(**options)


@pytest.mark.parametrize(
    "options",
    [{"library": "xgb"}, {"task": "ranking"}, {"reweigh": True, "task": "regression"}],
)
def test_invalid_options_are_named_in_the_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        presets.boosting(**options)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_the_regression_space_has_no_penalty_in_the_units_of_y(library):
    _, space = presets.boosting(library=library, task="regression")
    assert "model__reg_lambda" in space
    assert not {"model__reg_alpha", "model__gamma"} & set(space)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
@pytest.mark.slow
def test_boosting_does_not_depend_on_the_thread_limit(library):
    model = set_sampled_params(*presets.boosting(library=library))
    rounds_name = f"model__{get_rounds_parameter(model[-1])}"
    model.set_params(**{rounds_name: 3})
    probabilities = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count, user_api="openmp"):
            model.fit(ADULT.data[:5000], ADULT.target[:5000])
        probabilities.append(model.predict_proba(NEW))
    assert_array_equal(*probabilities)
