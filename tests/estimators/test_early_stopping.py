"""Early stopping uses a validation split of the booster's training samples."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from skfair_search import (
    FairRandomSearchCV,
    LabelEncodedClassifier,
    ReweighingClassifier,
)
from tests.search.test_contract import assert_result_matches
from tests.support import every_search, make_biased_data, make_small_search

X, y, groups = make_biased_data()
EARLY_STOPPING_CASES = {
    "lightgbm": (
        LGBMClassifier(n_estimators=300, early_stopping_round=3, verbose=-1, n_jobs=1),
        {},
        lambda m: m.best_iteration_,
    ),
    "callback": (
        LGBMClassifier(n_estimators=300, verbose=-1, n_jobs=1),
        {"m__callbacks": [lightgbm.early_stopping(3, verbose=False)]},
        lambda m: m.best_iteration_,
    ),
    "xgboost": (
        LabelEncodedClassifier(
            XGBClassifier(n_estimators=300, early_stopping_rounds=3)
        ),
        {},
        lambda m: m.estimator_.best_iteration,
    ),
}


def assert_stops_early(model, params, n_rounds, mitigate):
    labels = np.array(["no", "yes"])[y]
    pipeline = Pipeline([("scale", StandardScaler()), ("m", model)])
    search = make_small_search(
        FairRandomSearchCV, pipeline, {}, cv=2, mitigate=mitigate, error_score="raise"
    )
    search.fit(100 + 50 * X, labels, sensitive_features=groups, **params)
    pipeline = getattr(search.best_estimator_, "estimator_", search.best_estimator_)
    assert 2 < n_rounds(pipeline[-1]) < 150
    assert search.score(100 + 50 * X, labels) > 0.75


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", EARLY_STOPPING_CASES)
@pytest.mark.parametrize("mitigate", [False, True])
@pytest.mark.slow
def test_early_stopping_works_in_a_pipeline_with_string_labels(name, mitigate):
    assert_stops_early(*EARLY_STOPPING_CASES[name], mitigate)


class RecordingClassifier(LGBMClassifier):
    """Record each fit's training and validation indices, from the last column."""

    fits = []

    def fit(self, X, y, eval_set):
        self.fits.append(
            [set(features[:, -1].astype(int)) for features in (X, eval_set[0][0])]
        )
        return super().fit(X, y, eval_set=eval_set)


@every_search
@pytest.mark.parametrize("cv", [KFold(3), GroupKFold(3), TimeSeriesSplit(3)], ids=str)
def test_the_stopping_split_respects_folds_groups_and_time_order(search_class, cv):
    numbered, clusters = np.column_stack([X, np.arange(600)]), np.arange(600) % 60
    model = RecordingClassifier(
        n_estimators=5, early_stopping_round=2, verbose=-1, n_jobs=1
    )
    metadata = {"groups": clusters} if isinstance(cv, GroupKFold) else {}
    RecordingClassifier.fits.clear()
    search = make_small_search(
        search_class, model, {}, cv=cv, refit=False, error_score="raise"
    )
    search.fit(numbered, y, sensitive_features=groups, **metadata)
    train_sets = [set(train) for train, _ in cv.split(X, y, **metadata)]
    assert RecordingClassifier.fits
    for train_indices, validation_indices in RecordingClassifier.fits:
        assert validation_indices and not train_indices & validation_indices
        assert any(train_indices | validation_indices <= train for train in train_sets)
        if metadata:
            assert not {*clusters[[*train_indices]]} & {
                *clusters[[*validation_indices]]
            }
        if isinstance(cv, TimeSeriesSplit):
            assert max(train_indices) < min(validation_indices)


def test_refit_at_reproduces_an_early_stopped_result():
    search = make_small_search(
        FairRandomSearchCV, EARLY_STOPPING_CASES["lightgbm"][0], {}, cv=KFold(3)
    )
    search.fit(X, y, sensitive_features=groups)
    model = search.refit_at(0, X, y, sensitive_features=groups, split=0)
    assert_result_matches(search, 0, 0, model, X[:200], y[:200], groups[:200])


RARE_X, RARE_Y = make_biased_data(2000)[0], np.zeros(2000, dtype=int)
RARE_Y[np.argsort(RARE_X[:, 0] + RARE_X[:, 1] + RARE_X[:, 3])[-60:]] = 1
RARE_X = RARE_X[:, :3]
LIGHTGBM = LGBMClassifier(
    n_estimators=60, early_stopping_round=5, num_leaves=4, verbose=-1, n_jobs=1
)
XGBOOST = XGBClassifier(n_estimators=60, early_stopping_rounds=5, max_depth=2, n_jobs=1)


def fit_booster(model, X, y, **params):
    search = FairRandomSearchCV(
        model, {}, n_iter=1, cv=2, alpha=1, random_state=0, error_score="raise"
    )
    return search.fit(X, y, **params).best_estimator_


def find_stopping_indices(X, y, **params):
    """Return the indices of the samples that `fit_booster` stops on."""
    model = RecordingClassifier(
        n_estimators=1, early_stopping_round=1, verbose=-1, n_jobs=1
    )
    fit_booster(model, np.column_stack([X, np.arange(len(X))]), y, **params)
    return sorted(RecordingClassifier.fits[-1][1])


def get_validation_losses(model):
    (curves,) = [v for name, v in model.evals_result_.items() if name != "learn"]
    (losses,) = curves.values()
    return losses


def make_catboost(**params):
    catboost = pytest.importorskip("catboost")
    return catboost.CatBoostClassifier(
        iterations=20,
        depth=2,
        early_stopping_rounds=5,
        verbose=0,
        thread_count=1,
        allow_writing_files=False,
        **params,
    )


def make_booster(library, **params):
    if library == "catboost":
        return make_catboost(**params)
    return clone({"lightgbm": LIGHTGBM, "xgboost": XGBOOST}[library]).set_params(
        **params
    )


@pytest.mark.parametrize(
    ("library", "params", "positive_weight"),
    [
        ("lightgbm", {"is_unbalance": True}, "balanced"),
        ("lightgbm", {"unbalanced_sets": "true"}, "balanced"),
        ("lightgbm", {"class_weight": "balanced"}, "balanced"),
        ("lightgbm", {"class_weight": {1: 20}}, 20),
        ("lightgbm", {"scale_pos_weight": 20}, 20),
        ("xgboost", {"scale_pos_weight": 20}, 20),
        ("catboost", {"class_weights": [1, 20]}, 20),
        ("catboost", {"auto_class_weights": "Balanced"}, "balanced"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_stopping_loss_has_the_class_weights(library, params, positive_weight):
    indices = find_stopping_indices(RARE_X, RARE_Y)
    if positive_weight == "balanced":
        negative_count, positive_count = np.bincount(np.delete(RARE_Y, indices))
        positive_weight = negative_count / positive_count
    model = fit_booster(make_booster(library, **params), RARE_X, RARE_Y)
    expected = log_loss(
        RARE_Y[indices],
        model.predict_proba(RARE_X[indices]),
        sample_weight=np.where(RARE_Y[indices], positive_weight, 1),
    )
    assert min(get_validation_losses(model)) == pytest.approx(expected, rel=1e-4)
    assert balanced_accuracy_score(RARE_Y, model.predict(RARE_X)) > 0.8


@pytest.mark.parametrize(
    ("library", "offset_parameter", "raw_output"),
    [
        ("lightgbm", "init_score", {"raw_score": True}),
        (
            "xgboost",
            "base_margin",
            {"output_margin": True, "base_margin": np.zeros(600)},
        ),
        ("catboost", "baseline", {"prediction_type": "RawFormulaVal"}),
    ],
    ids=["lightgbm", "xgboost", "catboost"],
)
@pytest.mark.slow
def test_the_stopping_loss_has_step_weights_and_offsets(
    library, offset_parameter, raw_output
):
    weights, offsets = 1 + np.arange(600) % 5, 2 * X[:, 1]
    pipeline = Pipeline([("scale", StandardScaler()), ("m", make_booster(library))])
    params = {"m__sample_weight": weights, f"m__{offset_parameter}": offsets}
    fitted = fit_booster(pipeline, 10 * X, y, **params)
    margins = fitted[-1].predict(fitted[0].transform(10 * X), **raw_output) + offsets
    indices = find_stopping_indices(X, y)
    expected = log_loss(
        y[indices], expit(margins[indices]), sample_weight=weights[indices]
    )
    assert min(get_validation_losses(fitted[-1])) == pytest.approx(expected, rel=1e-4)


def test_class_weights_follow_encoded_labels():
    booster = make_booster("lightgbm", class_weight={1: 20})
    labels = np.array(["no", "yes"])[RARE_Y]
    encoded = fit_booster(LabelEncodedClassifier(booster), RARE_X, labels).estimator_
    expected = fit_booster(booster, RARE_X, RARE_Y)
    assert get_validation_losses(encoded) == get_validation_losses(expected)


@pytest.mark.slow
def test_the_stopping_loss_has_the_class_proportions_of_a_sampler():
    pipeline = make_pipeline(RandomOverSampler(random_state=0), LIGHTGBM)
    model = fit_booster(pipeline, RARE_X, RARE_Y)[-1]
    indices = find_stopping_indices(RARE_X, RARE_Y)
    class_weights = 1 / np.bincount(np.delete(RARE_Y, indices))
    expected = log_loss(
        RARE_Y[indices],
        model.predict_proba(RARE_X[indices]),
        sample_weight=class_weights[RARE_Y[indices]],
    )
    assert min(get_validation_losses(model)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_the_stopping_loss_is_reweighed():
    frame = pd.DataFrame({"group": groups, "label": y})
    counts = {
        name: frame.groupby(columns)["label"].transform("size")
        for name, columns in [
            ("group", "group"),
            ("label", "label"),
            ("joint", list(frame)),
        ]
    }
    weights = (counts["group"] * counts["label"] / counts["joint"] / len(y)).to_numpy()
    reweighed = fit_booster(
        ReweighingClassifier(LIGHTGBM), X, y, sensitive_features=groups
    )
    indices = find_stopping_indices(X, y, sensitive_features=groups)
    expected = log_loss(
        y[indices], reweighed.predict_proba(X[indices]), sample_weight=weights[indices]
    )
    losses = get_validation_losses(reweighed.estimator_)
    assert min(losses) == pytest.approx(expected, rel=1e-4)


def test_a_multilabel_booster_stops_early():
    labels = np.column_stack([y, X[:, 2] > 0])
    assert fit_booster(XGBOOST, X, labels).predict(X).shape == labels.shape
