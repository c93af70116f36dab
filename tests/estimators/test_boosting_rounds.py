import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier
from xgboost.callback import EarlyStopping

from skfair_search._estimators.boosting_rounds import (
    get_fitted_rounds,
    get_min_prefix_rounds,
    get_requested_rounds,
    get_rounds_parameter,
    is_boosted,
    predict_staged,
    truncate_rounds,
)
from skfair_search._estimators.training.fit_steps import fit_estimator
from skfair_search._estimators.wrappers.label_encoding import LabelEncodedClassifier
from skfair_search._estimators.wrappers.reweighing import ReweighingClassifier

X, Y = make_classification(
    240, n_features=6, n_informative=4, n_classes=3, random_state=0
)
BINARY, CONTINUOUS, GROUP = Y % 2, np.exp(X[:, 0] / 3) + Y, X[:, 1] > 0
STRING_LABELS = np.array(["c", "a", "b"])[Y]
LIGHTGBM_PARAMS = {"verbose": -1, "n_jobs": 1}
BAGGED = {
    "subsample": 0.7,
    "subsample_freq": 1,
    "colsample_bytree": 0.7,
    **LIGHTGBM_PARAMS,
}
SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.7, "n_jobs": 1}
ROUNDS = [1, 2, 5, 8]

CASES = [
    (LGBMClassifier(**BAGGED), BINARY),
    (LGBMClassifier(**LIGHTGBM_PARAMS), STRING_LABELS),
    (
        LGBMClassifier(boosting_type="goss", learning_rate=0.5, **LIGHTGBM_PARAMS),
        BINARY,
    ),
    (LGBMClassifier(boosting_type="rf", **BAGGED), BINARY),
    (LGBMClassifier(sigmoid=0.5, **LIGHTGBM_PARAMS), BINARY),
    (LGBMClassifier(objective="multiclassova", **LIGHTGBM_PARAMS), Y),
    (LGBMRegressor(linear_tree=True, **LIGHTGBM_PARAMS), CONTINUOUS),
    (LGBMRegressor(reg_sqrt=True, **LIGHTGBM_PARAMS), CONTINUOUS),
    (LGBMRegressor(objective="poisson", **LIGHTGBM_PARAMS), CONTINUOUS),
    (LGBMRegressor(objective="quantile", **LIGHTGBM_PARAMS), CONTINUOUS),
    (XGBClassifier(**SAMPLED), BINARY),
    (XGBClassifier(num_parallel_tree=2, **SAMPLED), Y),
    (XGBClassifier(objective="multi:softmax", n_jobs=1), Y),
    (XGBClassifier(multi_strategy="multi_output_tree", n_jobs=1), Y),
    (XGBRegressor(**SAMPLED), CONTINUOUS),
    (XGBRegressor(objective="count:poisson", n_jobs=1), CONTINUOUS),
    (XGBRegressor(objective="reg:absoluteerror", n_jobs=1), CONTINUOUS),
    (GradientBoostingClassifier(subsample=0.7, random_state=0), STRING_LABELS),
    (GradientBoostingClassifier(n_iter_no_change=2, random_state=0), BINARY),
    (GradientBoostingRegressor(loss="huber", random_state=0), CONTINUOUS),
    (HistGradientBoostingClassifier(early_stopping=True, random_state=0), Y),
    (HistGradientBoostingRegressor(max_features=0.5, random_state=0), CONTINUOUS),
    (RandomForestClassifier(random_state=0), BINARY),
    (RandomForestRegressor(random_state=0), CONTINUOUS),
    (ExtraTreesClassifier(random_state=0), STRING_LABELS),
    (ExtraTreesRegressor(random_state=0), CONTINUOUS),
    (
        ReweighingClassifier(LabelEncodedClassifier(XGBClassifier(n_jobs=1))),
        STRING_LABELS,
    ),
    (
        LabelEncodedClassifier(ReweighingClassifier(LGBMClassifier(**LIGHTGBM_PARAMS))),
        STRING_LABELS,
    ),
]


def fit_with_rounds(estimator, n_rounds, y, features=X):
    model = clone(estimator).set_params(**{get_rounds_parameter(estimator): n_rounds})
    return fit_estimator(model, features, y, GROUP)


def predict_response(model, features=X):
    return (
        model.predict_proba(features)
        if is_classifier(model)
        else model.predict(features)
    )


def describe_params(model):
    return {k: repr(v) for k, v in model.get_params().items() if not hasattr(v, "fit")}


@pytest.mark.parametrize(("estimator", "y"), CASES)
@pytest.mark.slow
def test_truncated_models_equal_shorter_fits(estimator, y):
    full_model = fit_with_rounds(estimator, 8, y)
    before = predict_response(full_model), describe_params(full_model)
    for count, staged in zip(
        ROUNDS, predict_staged(full_model, X, ROUNDS), strict=True
    ):
        expected_model, truncated = (
            fit_with_rounds(estimator, count, y),
            truncate_rounds(full_model, count),
        )
        assert_allclose(staged, predict_response(expected_model), rtol=0, atol=1e-12)
        assert staged.dtype == predict_response(expected_model).dtype
        if is_classifier(expected_model):
            assert_array_equal(
                full_model.classes_[staged.argmax(axis=1)], expected_model.predict(X)
            )
        assert type(truncated) is type(expected_model)
        assert describe_params(truncated) == describe_params(expected_model)
        assert get_fitted_rounds(truncated) == get_fitted_rounds(expected_model)
        pickled = pickle.dumps(truncated)
        assert_array_equal(
            predict_response(pickle.loads(pickled)), predict_response(expected_model)
        )
        assert len(pickled) == pytest.approx(len(pickle.dumps(expected_model)), rel=0.1)
    assert_array_equal(predict_response(full_model), before[0])
    assert describe_params(full_model) == before[1]


FRAME = (
    pd.DataFrame(X)
    .add_prefix("x")
    .mask(X > 2)
    .assign(kind=pd.Categorical(STRING_LABELS))
)


@pytest.mark.parametrize(
    ("estimator", "features"),
    [
        (LGBMClassifier(**LIGHTGBM_PARAMS), FRAME),
        (XGBClassifier(enable_categorical=True, n_jobs=1), FRAME),
        (XGBClassifier(n_jobs=1), csr_matrix(X.clip(0))),
        (XGBClassifier(missing=0, n_jobs=1), X.clip(0)),
        (HistGradientBoostingClassifier(), FRAME),
        (RandomForestClassifier(random_state=0), FRAME.drop(columns="kind")),
        (RandomForestClassifier(random_state=0), csr_matrix(X.clip(0))),
    ],
)
def test_truncation_supports_data_frames_and_sparse_input(estimator, features):
    full_model, expected_model = (
        fit_with_rounds(estimator, n, BINARY, features) for n in (6, 3)
    )
    expected = predict_response(expected_model, features)
    assert_allclose(predict_staged(full_model, features, [3, 6])[0], expected, 0, 1e-12)
    assert_array_equal(
        predict_response(truncate_rounds(full_model, 3), features), expected
    )


def test_rounds_beyond_early_stopping_use_the_full_model():
    estimator = GradientBoostingClassifier(n_iter_no_change=1, tol=0.1, random_state=0)
    full_model = fit_with_rounds(estimator, 50, BINARY)
    assert get_fitted_rounds(full_model) < 40 < get_requested_rounds(full_model)
    for staged in predict_staged(full_model, X, [1, 40, 50])[1:]:
        assert_allclose(staged, predict_response(full_model), rtol=0, atol=1e-12)
    assert describe_params(truncate_rounds(full_model, 40)) == describe_params(
        fit_with_rounds(estimator, 40, BINARY)
    )
    assert_array_equal(
        predict_response(truncate_rounds(full_model, 99)), predict_response(full_model)
    )


@pytest.mark.parametrize("rounds", [[1, 3], [3]])
def test_tied_probabilities_agree_with_predict(rounds):
    features = np.zeros((4, 1))
    model = GradientBoostingClassifier(n_estimators=3).fit(features, [0, 1, 0, 1])
    for staged in predict_staged(model, features, rounds):
        assert_array_equal(staged.argmax(axis=1), model.predict(features))
        assert_array_equal(staged[:, 1], 0.5)


def test_lightgbm_rounds_without_a_split_disable_truncation():
    features = np.column_stack(
        [X[:, 0] + 3 * BINARY, np.random.default_rng(0).random(240)]
    )
    sampled = LGBMClassifier(colsample_bytree=0.5, min_split_gain=15, **LIGHTGBM_PARAMS)
    full_model = fit_with_rounds(sampled, 40, BINARY, features)
    n_trees = get_fitted_rounds(full_model)
    assert (
        get_fitted_rounds(fit_with_rounds(sampled, n_trees, BINARY, features)) < n_trees
    )
    assert get_min_prefix_rounds(full_model) == np.inf
    unsampled = fit_with_rounds(
        sampled.set_params(colsample_bytree=1), 40, BINARY, features
    )
    assert get_fitted_rounds(unsampled) < 40 and get_min_prefix_rounds(unsampled) == 1


def test_a_truncated_forest_drops_the_oob_score():
    full_model = fit_with_rounds(
        RandomForestClassifier(oob_score=True, random_state=0), 30, Y
    )
    assert not hasattr(truncate_rounds(full_model, 5), "oob_score_")
    assert truncate_rounds(full_model, 30).oob_score_ == full_model.oob_score_


class PlainSubclass(RandomForestClassifier):
    pass


class OverridesPredict(RandomForestClassifier):
    def predict(self, X):
        return 1 - super().predict(X)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        ReweighingClassifier(LogisticRegression()),
        OverridesPredict(random_state=0),
        RandomForestClassifier(),
        RandomForestClassifier(random_state=0, warm_start=True),
        HistGradientBoostingClassifier(warm_start=True),
        LGBMClassifier(boosting_type="dart"),
        LGBMClassifier(boosting="dart"),
        LGBMClassifier(num_iterations=5),
        LGBMClassifier().set_params(early_stopping_round=5),
        LGBMClassifier(objective="regression"),
        LGBMRegressor(objective=np.subtract),
        XGBClassifier(booster="dart"),
        XGBClassifier(booster="gblinear"),
        XGBClassifier(early_stopping_rounds=5),
        XGBClassifier(callbacks=[EarlyStopping(rounds=2)]),
        XGBClassifier(objective="binary:logitraw"),
        XGBClassifier(objective="multi:softprob", num_class=2),
        XGBRegressor(objective=np.subtract),
        XGBRFClassifier(),
    ],
)
def test_rounds_parameter_is_none_if_truncation_is_inexact(estimator):
    assert get_rounds_parameter(estimator) is None


@pytest.mark.parametrize("has_eval_set", [False, True])
@pytest.mark.parametrize(
    "booster", [XGBClassifier(n_jobs=1), LGBMClassifier(**LIGHTGBM_PARAMS)]
)
@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
def test_truncation_gives_the_history_of_the_shorter_fit(booster, has_eval_set):
    params = {"eval_set": [(X[:50], BINARY[:50])]} if has_eval_set else {}
    longer = clone(booster).set_params(n_estimators=6).fit(X, BINARY, **params)
    expected = clone(booster).set_params(n_estimators=3).fit(X, BINARY, **params)
    truncated = truncate_rounds(longer, 3)
    for name in ("evals_result_", "best_score_", "best_iteration_"):
        assert getattr(truncated, name, None) == getattr(expected, name, None)


def test_round_queries_work_on_unfitted_estimators():
    wrapped = ReweighingClassifier(LabelEncodedClassifier(XGBClassifier()))
    assert get_rounds_parameter(wrapped) == "estimator__estimator__n_estimators"
    assert get_rounds_parameter(PlainSubclass(random_state=0)) == "n_estimators"
    assert get_requested_rounds(wrapped) == 100
    assert is_boosted(wrapped)
    assert not is_boosted(RandomForestClassifier())
    assert not is_boosted(LogisticRegression())


@pytest.mark.slow
def test_boosting_libraries_are_not_imported():
    code = (
        "import sys; from skfair_search._estimators import boosting_rounds;"
        "boosting_rounds.get_rounds_parameter(None);"
        "print({'lightgbm', 'xgboost'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"set()"


@pytest.mark.parametrize(
    ("model_class", "y", "params"),
    [
        (LGBMClassifier, BINARY, {}),
        (LGBMClassifier, Y, {}),
        (LGBMClassifier, BINARY, {"sigmoid": 2}),
        (LGBMClassifier, BINARY, {"linear_tree": True}),
        (LGBMClassifier, BINARY, {"boosting_type": "rf", "colsample_bytree": 0.6}),
        (LGBMRegressor, Y, {}),
        (LGBMRegressor, Y, {"reg_sqrt": True}),
        (LGBMRegressor, Y, {"objective": "poisson"}),
    ],
)
def test_lightgbm_stages_are_bitwise_equal_to_shorter_fits(model_class, y, params):
    estimator = model_class(learning_rate=0.01, **LIGHTGBM_PARAMS, **params)
    staged = predict_staged(fit_with_rounds(estimator, 8, y), X, ROUNDS)
    for count, response in zip(ROUNDS, staged, strict=True):
        expected = predict_response(fit_with_rounds(estimator, count, y))
        assert_array_equal(response, expected)


def test_lightgbm_stages_are_exact_across_batches_of_trees():
    # With this many samples, the leaves of 20 trees are predicted in two batches.
    X_large = np.tile(X, (1100, 1))
    estimator = LGBMClassifier(num_leaves=3, **LIGHTGBM_PARAMS)
    rounds = [15, 16, 17, 20]
    staged = predict_staged(fit_with_rounds(estimator, 20, BINARY), X_large, rounds)
    for count, probabilities in zip(rounds, staged, strict=True):
        expected = fit_with_rounds(estimator, count, BINARY).predict_proba(X)
        assert_array_equal(probabilities, np.tile(expected, (1100, 1)))
