"""Validation sets, callbacks and aliases work as they do for the booster alone."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from skfair_search import (
    FairRandomSearchCV,
    LabelEncodedClassifier,
    ReweighingClassifier,
    presets,
)
from skfair_search._estimators.training.fit_steps import fit_estimator
from tests.support import every_search, make_biased_data, make_small_search

pytestmark = pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")

X, Y, GROUPS = make_biased_data(300)
X_VAL, Y_VAL, _ = make_biased_data(200, seed=1)
X, X_VAL = 100 + 50 * X, 100 + 50 * X_VAL
STRING_LABELS = np.array(["no", "yes"])
LIGHTGBM_PARAMS = {"verbose": -1, "n_jobs": 1}
FOLDS = KFold(3)


def make_grid_search(estimator, space, **params):
    return FairRandomSearchCV(
        estimator, space, n_iter="all", alpha=1, cv=FOLDS, error_score="raise", **params
    )


def make_stopping_callbacks():
    return [lightgbm.early_stopping(5, verbose=False)]


EARLY_STOPPING_CASES = [
    (
        LGBMClassifier(**LIGHTGBM_PARAMS),
        lambda X, y: {"eval_set": [(X, y)], "callbacks": make_stopping_callbacks()},
    ),
    (
        LGBMClassifier(early_stopping_round=5, **LIGHTGBM_PARAMS),
        lambda X, y: {"eval_set": (X, y)},
    ),
    (
        LGBMClassifier(early_stopping_round=5, **LIGHTGBM_PARAMS),
        lambda X, y: {"eval_X": (X, X), "eval_y": (y, y)},
    ),
    (
        XGBClassifier(early_stopping_rounds=5, n_jobs=1),
        lambda X, y: {"eval_set": [(X, y), (X, y)], "verbose": False},
    ),
    (
        HistGradientBoostingClassifier(early_stopping=True, n_iter_no_change=5),
        lambda X, y: {"X_val": X, "y_val": y},
    ),
]


def make_scaled_pipeline(model):
    return Pipeline([("scale", StandardScaler(copy=False)), ("m", model)])


def fit_reference(model, make_fit_params, indices):
    scaler = StandardScaler().fit(X[indices])
    model = clone(model).fit(
        scaler.transform(X[indices]),
        Y[indices],
        **make_fit_params(scaler.transform(X_VAL), Y_VAL),
    )
    return make_pipeline(scaler, model)


@pytest.mark.parametrize(("model", "make_fit_params"), EARLY_STOPPING_CASES)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_scaled_pipeline(LabelEncodedClassifier(model)),
        lambda model: LabelEncodedClassifier(make_scaled_pipeline(model)),
        lambda model: ReweighingClassifier(
            make_scaled_pipeline(LabelEncodedClassifier(model))
        ),
    ],
)
@pytest.mark.slow
def test_validation_sets_are_transformed_and_label_encoded(
    model, make_fit_params, wrap
):
    X_val = X_VAL.copy()
    fit_params = make_fit_params(X_val, STRING_LABELS[Y_VAL])
    search = make_grid_search(wrap(model), {})
    search.fit(
        X,
        STRING_LABELS[Y],
        **{f"m__{name}": value for name, value in fit_params.items()},
    )
    for k, (train, test) in enumerate(FOLDS.split(X)):
        expected = fit_reference(model, make_fit_params, train).score(X[test], Y[test])
        assert search.cv_results_[f"split{k}_test_score"][0] == pytest.approx(expected)
    expected = fit_reference(model, make_fit_params, slice(None)).predict_proba(X)
    assert_allclose(search.predict_proba(X.copy()), expected)
    assert_array_equal(X_val, X_VAL)


@pytest.mark.parametrize("transform_input", [None, ["X_val"]])
def test_a_routed_validation_set_is_transformed_once(transform_input):
    model, make_fit_params = EARLY_STOPPING_CASES[-1]
    with config_context(enable_metadata_routing=True):
        pipeline = make_scaled_pipeline(
            clone(model).set_fit_request(X_val=True, y_val=True)
        )
        pipeline.set_params(transform_input=transform_input)
        search = make_grid_search(pipeline, {}).fit(
            X, Y, **make_fit_params(X_VAL, Y_VAL)
        )
    expected = fit_reference(model, make_fit_params, slice(None)).predict_proba(X)
    assert_allclose(search.predict_proba(X.copy()), expected)


@every_search
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_presets_stop_early_on_a_raw_table(search_class, library):
    def make_table(X):
        return (
            pd.DataFrame(X)
            .add_prefix("x")
            .assign(text=STRING_LABELS[(X[:, 1] > 100) * 1])
        )

    pipeline, space = presets.boosting(library=library, reweigh=True)
    path = next(name for name in space if "max_depth" in name).removesuffix("max_depth")
    pipeline.set_params(**{f"{path}early_stopping_rounds": 3})
    search = make_small_search(
        search_class, pipeline, {f"{path}max_depth": [2, 3]}, error_score="raise"
    ).fit(
        make_table(X),
        STRING_LABELS[Y],
        sensitive_features=GROUPS,
        model__eval_set=[(make_table(X_VAL), STRING_LABELS[Y_VAL])],
    )
    assert search.score(make_table(X_VAL), STRING_LABELS[Y_VAL]) > 0.65


class PipelineSubclass(Pipeline):
    pass


@pytest.mark.parametrize(
    ("estimator", "eval_set", "message"),
    [
        (
            make_scaled_pipeline(LGBMClassifier()),
            (X_VAL[:, :2], Y_VAL),
            "not already transformed",
        ),
        (
            make_scaled_pipeline(LabelEncodedClassifier(XGBClassifier())),
            (X_VAL, Y_VAL + 1),
            "lack",
        ),
        (
            PipelineSubclass(make_scaled_pipeline(LGBMClassifier()).steps),
            (X_VAL, Y_VAL),
            "would skip",
        ),
    ],
)
def test_invalid_validation_sets_raise(estimator, eval_set, message):
    with pytest.raises(ValueError, match=message):
        fit_estimator(estimator, X, Y, m__eval_set=[eval_set])


class StopAfterFiveCalls:
    calls = 0

    def __call__(self, *state):
        self.calls += 1
        if self.calls >= 5 and len(state) == 1:
            raise lightgbm.callback.EarlyStopException(state[0].iteration, [])
        return self.calls >= 5


@pytest.mark.parametrize(
    ("model", "make_fit_params"),
    [
        (LGBMClassifier(**LIGHTGBM_PARAMS), lambda callback: {"callbacks": [callback]}),
        (
            GradientBoostingClassifier(random_state=0),
            lambda callback: {"monitor": callback},
        ),
    ],
)
def test_each_fit_gets_a_copy_of_the_callbacks(model, make_fit_params):
    space, callback = {"max_depth": [1, 3]}, StopAfterFiveCalls()
    with parallel_config("threading"):
        search = make_grid_search(model, space, n_jobs=2, scoring="neg_log_loss")
        search.fit(X, Y, **make_fit_params(callback))
    truncated = clone(model).set_params(n_estimators=5)
    expected = GridSearchCV(truncated, space, cv=FOLDS, scoring="neg_log_loss").fit(
        X, Y
    )
    assert_allclose(
        search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"]
    )
    assert_allclose(search.predict_proba(X), expected.predict_proba(X))
    assert callback.calls == 0


LGBM, XGB = (
    LGBMClassifier(n_estimators=5, **LIGHTGBM_PARAMS),
    XGBClassifier(n_estimators=5),
)


@pytest.mark.parametrize(
    ("model", "fixed_params", "searched", "canonical", "values"),
    [
        (LGBM, {"num_iterations": 3}, "n_estimators", "n_estimators", [2, 9]),
        (LGBM, {"num_iterations": 3}, "num_trees", "n_estimators", [2, 9]),
        (LGBM, {"lambda_l2": 1}, "reg_lambda", "reg_lambda", [0, 50]),
        (LGBM, {"min_data": 5}, "min_child_samples", "min_child_samples", [2, 60]),
        (LGBM, {}, "eta", "learning_rate", [0.01, 0.5]),
        (LGBM, {}, "max_leaves", "num_leaves", [2, 6]),
        (XGB, {"eta": 0.2}, "learning_rate", "learning_rate", [0.01, 0.5]),
        (XGB, {"reg_lambda": 3}, "lambda", "reg_lambda", [0, 50]),
    ],
)
@pytest.mark.slow
def test_a_searched_parameter_overrides_its_aliases(
    model, fixed_params, searched, canonical, values
):
    aliased = make_scaled_pipeline(clone(model).set_params(**fixed_params))
    search = make_grid_search(
        aliased, {f"m__{searched}": values}, scoring="neg_log_loss"
    )
    expected = GridSearchCV(
        make_scaled_pipeline(model),
        {f"m__{canonical}": values},
        cv=FOLDS,
        scoring="neg_log_loss",
    )
    search.fit(X.copy(), Y)
    expected.fit(X.copy(), Y)
    assert_allclose(
        search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"]
    )
    assert_allclose(search.predict_proba(X.copy()), expected.predict_proba(X.copy()))
    assert fixed_params.items() <= aliased[-1].get_params().items()


def test_searching_two_aliases_raises():
    with pytest.raises(ValueError, match="are one parameter"):
        make_grid_search(LGBM, {"eta": [0.1], "learning_rate": [0.2]}).fit(X, Y)


@pytest.mark.parametrize("objective", ["binary", "cross_entropy"])
def test_a_regressor_with_a_binary_objective_matches_grid_search(objective):
    model = LGBMRegressor(objective=objective, **LIGHTGBM_PARAMS)
    space = {"n_estimators": [2, 5, 9]}
    assert_allclose(
        make_grid_search(model, space).fit(X, Y).cv_results_["mean_test_score"],
        GridSearchCV(model, space, cv=FOLDS).fit(X, Y).cv_results_["mean_test_score"],
    )
