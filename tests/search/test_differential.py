"""Random search configurations, compared with `GridSearchCV` and with `refit_at`.

Set DIFFERENTIAL_CASES, or DIFFERENTIAL_PAIRS for pairs of features, to run more.
"""

import os
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import config_context, ensemble, linear_model, metrics, model_selection
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

from skfair_search import (
    FairHalvingSearchCV,
    FairRandomSearchCV,
    LabelEncodedClassifier,
)
from tests.support import SEARCHES, make_biased_data

pytestmark = pytest.mark.filterwarnings("ignore")
N_SAMPLES = 240
SEEDED = {"random_state": 0}
ROUNDS = {"n_estimators": [3, 8]}
LIGHTGBM = {"verbose": -1, "min_child_samples": 5, "n_jobs": 1}
CLASSIFIERS = [
    (linear_model.LogisticRegression(), {"C": [1e-4, 0.1, 10]}),
    (linear_model.RidgeClassifier(), {"class_weight": [None, "balanced"]}),
    (LinearSVC(**SEEDED), {"C": [1e-3, 1]}),
    (SVC(), {"C": [0.1, 3]}),
    (GaussianNB(), {"var_smoothing": [1e-9, 1]}),
    (KNeighborsClassifier(), {"n_neighbors": [2, 25]}),
    (DecisionTreeClassifier(**SEEDED), {"max_depth": [1, 3, None]}),
    (ensemble.RandomForestClassifier(**SEEDED), {**ROUNDS, "max_depth": [1, None]}),
    (ensemble.GradientBoostingClassifier(**SEEDED), ROUNDS),
    (ensemble.HistGradientBoostingClassifier(**SEEDED), {"max_iter": [2, 6]}),
    (LGBMClassifier(**LIGHTGBM), {**ROUNDS, "learning_rate": [0.01, 2]}),
    (LabelEncodedClassifier(XGBClassifier()), {"estimator__n_estimators": [2, 5]}),
]
REGRESSORS = [
    (linear_model.Ridge(), {"alpha": [1, 1e4]}),
    (DecisionTreeRegressor(**SEEDED), {"max_depth": [1, 4]}),
    (ensemble.ExtraTreesRegressor(**SEEDED), ROUNDS),
    (ensemble.GradientBoostingRegressor(**SEEDED), ROUNDS),
    (LGBMRegressor(**LIGHTGBM), ROUNDS),
    (XGBRegressor(), ROUNDS),
]
LABELS = [(0, 1, 2), (-1, 1, 5), ("no", "yes", "zero"), (1.0, 2.0, 3.0), (False, True)]


def double_in_place(X):
    X *= 2
    return X


def compute_neg_log_loss(model, X, y):
    return -metrics.log_loss(y, model.predict_proba(X), labels=model.classes_)


def score_with_two_predictions(model, X, y):
    return np.mean(model.predict(X.copy()) == y) + np.mean(model.predict(X) == y)


def compute_class_zero_recall(y_true, y_pred, pos_label=0):
    return metrics.recall_score(y_true, y_pred, pos_label=pos_label)


STEPS = [
    [],
    [("scale", StandardScaler())],
    [("scale", StandardScaler(copy=False)), ("reduce", PCA(3))],
    [("double", FunctionTransformer(double_in_place)), ("skip", "passthrough")],
    [("columns", make_column_transformer((StandardScaler(), [0, 1, 3])))],
    [("inner", make_pipeline(StandardScaler(), PCA(2)))],
]
SCORERS = [
    # The others are for multilabel targets, which no fairness metric takes.
    *(name for name in metrics.get_scorer_names() if "samples" not in name),
    None,
    compute_neg_log_loss,
    score_with_two_predictions,
    lambda model, X, y: model.score(X, y),
    metrics.make_scorer(partial(metrics.recall_score, pos_label=0)),
    metrics.make_scorer(compute_class_zero_recall),
    metrics.make_scorer(metrics.fbeta_score, beta=2, average="macro"),
    metrics.make_scorer(metrics.f1_score, labels=[1], average="micro"),
    metrics.make_scorer(metrics.zero_one_loss, greater_is_better=False),
    metrics.make_scorer(
        metrics.hinge_loss,
        greater_is_better=False,
        response_method=("decision_function", "predict_proba"),
    ),
]
SPLITTERS = [
    None,
    3,
    model_selection.KFold(3, shuffle=True, **SEEDED),
    model_selection.ShuffleSplit(2, test_size=0.4, **SEEDED),
    model_selection.RepeatedKFold(n_splits=2, n_repeats=2, **SEEDED),
    model_selection.GroupKFold(3),
    model_selection.TimeSeriesSplit(2),
    model_selection.PredefinedSplit(np.arange(N_SAMPLES) % 3 - 1),
]
N_CASES = int(os.environ.get("DIFFERENTIAL_CASES", len(SCORERS)))


@dataclass
class Case:
    estimator: object
    grid: dict
    X: object
    y: np.ndarray
    groups: np.ndarray
    shared: dict
    metadata: dict
    pos_label: object

    def fit_search(self, search_class, **params):
        budget = {"min_resources": 1.0} if search_class is FairHalvingSearchCV else {}
        budget = {"n_iter": "all"} if search_class is FairRandomSearchCV else budget
        settings = {**self.shared, **budget, **SEEDED, **params}
        search = search_class(
            self.estimator, self.grid, pos_label=self.pos_label, **settings
        )
        return search.fit(
            self.X.copy(), self.y, sensitive_features=self.groups, **self.metadata
        )


def get_scorer_name(scoring):
    return scoring if isinstance(scoring, str) else ""


def draw_case(scoring, rng):
    def choose_option(options):
        return options[rng.integers(len(options))]

    groups = rng.choice(["a", "b"], N_SAMPLES)
    X = rng.normal(size=(N_SAMPLES, 4)) + np.outer(groups == "a", [1, 0, 0, 0])
    latent = X[:, 0] + X[:, 1] + rng.normal(size=N_SAMPLES)
    is_error = any(
        word in get_scorer_name(scoring)
        for word in ("error", "deviance", "r2", "varia")
    )
    if is_error or (scoring is None and rng.random() < 0.5):
        model, grid = choose_option(REGRESSORS)
        y = np.exp(latent / 3) + 1
        pos_label = None
    else:
        model, grid = choose_option(CLASSIFIERS)
        labels = np.array(choose_option(LABELS))
        edges = choose_option([[0.5], [0.9], [0.15], [0.3, 0.6], [0.7, 0.9]])
        edges = edges[: len(labels) - 1]
        y = labels[np.searchsorted(np.quantile(latent, edges), latent)]
        # The class that scikit-learn's scorers take for the positive one.
        is_one = labels.dtype.kind == "f" and "brier" not in get_scorer_name(scoring)
        pos_label = labels[0 if is_one else 1].item() if len(edges) == 1 else None
    metadata = {}
    steps = choose_option(STEPS)
    if steps:
        model = Pipeline([*steps, ("model", model)])
        grid = {f"model__{name}": values for name, values in grid.items()}
    cv = choose_option(SPLITTERS)
    if isinstance(cv, model_selection.GroupKFold):
        metadata["groups"] = np.arange(N_SAMPLES) // 8
    if not steps and rng.random() < 0.7:
        metadata["sample_weight"] = rng.uniform(0.2, 2, N_SAMPLES)
    if rng.random() < 0.3:
        X = pd.DataFrame(X, columns=list("abcd"))
    shared = {"scoring": scoring, "cv": cv}
    return Case(clone(model), grid, X, y, groups, shared, metadata, pos_label)


def draw_valid_case(case_index):
    """Draw until scikit-learn itself can score every candidate."""
    rng = np.random.default_rng(case_index)
    scoring = SCORERS[case_index % len(SCORERS)]
    for _ in range(200):
        case = draw_case(scoring, rng)
        if "likelihood" in get_scorer_name(scoring) and case.pos_label != max(case.y):
            continue
        grid_search = model_selection.GridSearchCV(
            case.estimator, case.grid, error_score="raise", **case.shared
        )
        try:
            grid_search.fit(case.X.copy(), case.y, **case.metadata)
        except ValueError, AttributeError, TypeError:
            continue
        if np.isfinite(grid_search.cv_results_["mean_test_score"]).all():
            return case, grid_search
    raise AssertionError(f"No drawn case suits {scoring}.")


def index_by_params(results, column):
    keys = (repr(sorted(params.items())) for params in results["params"])
    return dict(zip(keys, results[column], strict=True))


def assert_equals_grid_search(case, search, expected):
    results, reference_results = search.cv_results_, expected.cv_results_
    is_grid = isinstance(search, FairRandomSearchCV)
    for column in [name for name in reference_results if name.endswith("_test_score")]:
        if is_grid or not column.startswith("rank"):
            actual_scores, expected_scores = (
                index_by_params(results, column),
                index_by_params(reference_results, column),
            )
            assert actual_scores == pytest.approx(
                {p: expected_scores[p] for p in actual_scores}, 1e-9
            ), column
    assert search.best_score_ == max(results["mean_test_score"])
    assert search.best_params_ == expected.best_params_ or not is_grid
    if search.best_params_ == expected.best_params_:
        np.testing.assert_array_equal(
            search.predict(case.X.copy()), expected.predict(case.X.copy())
        )


def assert_refits_reproduce_scores(case, search, rng):
    table, metadata = search.cv_results_, case.metadata
    splitter = model_selection.check_cv(
        search.cv, case.y, classifier=is_classifier(search)
    )
    splits = list(splitter.split(case.X, case.y, metadata.get("groups")))
    for index in {search.best_index_, *rng.integers(len(table["params"]), size=2)}:
        fold = int(rng.integers(len(splits)))
        if "pruned" in table and table["pruned"][index]:
            fold = len(splits) - 1
        model = search.refit_at(
            index,
            case.X.copy(),
            case.y,
            sensitive_features=case.groups,
            split=fold,
            **metadata,
        )
        indices = splits[fold][1]
        weights = {}
        scorer = metrics.check_scoring(model, search.scoring)
        if "sample_weight" in metadata and scorer_takes_weights(scorer):
            weights = {"sample_weight": metadata["sample_weight"][indices]}
        score = scorer(
            model, case.X.take(indices, axis=0).copy(), case.y[indices], **weights
        )
        assert table[f"split{fold}_test_score"][index] == pytest.approx(score, rel=1e-6)


def scorer_takes_weights(scorer):
    return getattr(scorer, "_accept_sample_weight", lambda: False)()


@pytest.mark.parametrize("case_index", range(N_CASES))
@pytest.mark.slow
def test_a_random_configuration_matches_grid_search(case_index):
    case, expected = draw_valid_case(case_index)
    rng = np.random.default_rng([case_index, 1])
    search_classes = [SEARCHES[i] for i in rng.integers(len(SEARCHES), size=2)]
    for search_class in {FairRandomSearchCV, search_classes[0]}:
        assert_equals_grid_search(
            case, case.fit_search(search_class, alpha=1), expected
        )
    assert_refits_reproduce_scores(case, case.fit_search(search_classes[1]), rng)


WEIGHT_SYNTAXES = ("weights", "last step weights", "step weights", "routed weights")
FEATURES = (
    *WEIGHT_SYNTAXES,
    "baseline",
    "early stopping",
    "mitigation",
    "meta-estimator",
    "n_jobs",
)
FEATURE_PAIRS = [
    pair for pair in combinations(FEATURES, 2) if not {*pair} <= {*WEIGHT_SYNTAXES}
]
PAIR_COUNT = int(os.environ.get("DIFFERENTIAL_PAIRS", len(FEATURE_PAIRS)))


def draw_features(case_index, rng):
    """Return a pair of features. After one pass over all pairs, add others to it."""
    features = set(FEATURE_PAIRS[case_index % len(FEATURE_PAIRS)])
    if case_index >= len(FEATURE_PAIRS):
        extras = [name for name in FEATURES if name not in WEIGHT_SYNTAXES]
        features |= {name for name in extras if rng.random() < 0.25}
        if features.isdisjoint(WEIGHT_SYNTAXES):
            features.add(str(rng.choice(WEIGHT_SYNTAXES)))
    return features


def draw_classifier(features, rng):
    """Return the last step of the pipeline, with its requests if routing is enabled."""
    stopping = {"n_estimators": 12, "max_depth": 2, "learning_rate": 0.5, "n_jobs": 1}
    if "early stopping" in features and "meta-estimator" not in features:
        lightgbm = LGBMClassifier(early_stopping_round=2, **LIGHTGBM | stopping)
        models = [
            clone(lightgbm).set_params(is_unbalance=True),
            clone(lightgbm).set_params(class_weight="balanced"),
            XGBClassifier(early_stopping_rounds=2, scale_pos_weight=2, **stopping),
        ]
    elif "early stopping" in features:
        # A meta-estimator passes on no eval_set, so this model makes its own split.
        models = [
            ensemble.GradientBoostingClassifier(
                n_estimators=4, max_depth=1, n_iter_no_change=1, **SEEDED
            )
        ]
    else:
        models = [
            linear_model.LogisticRegression(C=0.05),
            GaussianNB(),
            DecisionTreeClassifier(max_depth=3, min_samples_leaf=10, **SEEDED),
        ]
    model = models[rng.integers(len(models))]
    scorer = metrics.get_scorer("neg_log_loss")
    if "routed weights" in features:
        model.set_fit_request(sample_weight=True)
        scorer.set_score_request(sample_weight=True)
    if "meta-estimator" not in features:
        return model, scorer
    combiner = linear_model.LogisticRegression()
    if "routed weights" in features:
        combiner.set_fit_request(sample_weight=True)
    meta_estimators = [
        ensemble.VotingClassifier([("a", model), ("b", combiner)], voting="soft"),
        ensemble.StackingClassifier([("a", model)], combiner, cv=2),
        model_selection.GridSearchCV(model, {}, scoring=scorer, cv=2),
    ]
    return meta_estimators[rng.integers(len(meta_estimators))], scorer


def draw_training_setup(features, rng):
    """Return an estimator, a scorer, and fit parameters in the drawn syntax."""
    model, scorer = draw_classifier(features, rng)
    weights, step_weights = rng.exponential(size=(2, N_SAMPLES)) + 0.1
    if "weights" in features:
        return model, scorer, {"sample_weight": weights}
    scaler, params = StandardScaler(), {}
    if "routed weights" in features:
        scaler.set_fit_request(sample_weight=bool(rng.integers(2)))
        params["sample_weight"] = weights
    if features & {"last step weights", "step weights"}:
        params["model__sample_weight"] = weights
    if "step weights" in features:
        params["scale__sample_weight"] = step_weights
    return Pipeline([("scale", scaler), ("model", model)]), scorer, params


def check_feature_combination(features, rng):
    X, y, groups = make_biased_data(N_SAMPLES, seed=int(rng.integers(1000)))
    estimator, scorer, params = draw_training_setup(features, rng)
    cv = model_selection.KFold(2, shuffle=True, **SEEDED)
    search = FairRandomSearchCV(
        estimator,
        {},
        n_iter=1,
        scoring=scorer,
        cv=cv,
        threshold=None,
        round_fractions=None,
        baseline=clone(estimator) if "baseline" in features else None,
        mitigate="mitigation" in features,
        n_jobs=2 if "n_jobs" in features else None,
        error_score="raise",
        **SEEDED,
    )
    search.fit(X, y, sensitive_features=groups, **params)
    table = pd.DataFrame(search.cv_results_)
    scores = table[["split0_test_score", "split1_test_score"]].to_numpy()

    # GridSearchCV cannot supply the eval_set that LightGBM and XGBoost stop on.
    if "early stopping" not in features or "meta-estimator" in features:
        expected = model_selection.GridSearchCV(estimator, {}, scoring=scorer, cv=cv)
        results = expected.fit(X, y, **params).cv_results_
        expected_scores = [results[f"split{fold}_test_score"][0] for fold in (0, 1)]
        np.testing.assert_allclose(scores[0], expected_scores, rtol=1e-6)
    if "baseline" in features:
        np.testing.assert_allclose(
            scores[table["is_baseline"]][0], scores[0], rtol=1e-6
        )
        candidate = search.refit_at(0, X, y, sensitive_features=groups, **params)
        np.testing.assert_array_equal(
            search.baseline_estimator_.predict_proba(X), candidate.predict_proba(X)
        )

    # A rebuilt model uses no cache and no worker, so it checks both.
    _, validation = list(cv.split(X))[1]
    weights = params["sample_weight"][validation] if "sample_weight" in params else None
    for index in {0, len(table) - 1, int(rng.integers(len(table)))}:
        model = search.refit_at(
            index, X, y, sensitive_features=groups, split=1, **params
        )
        probabilities = model.predict_proba(X[validation])
        loss = metrics.log_loss(y[validation], probabilities, sample_weight=weights)
        assert scores[index, 1] == pytest.approx(-loss, rel=1e-5)


@pytest.mark.parametrize("case_index", range(PAIR_COUNT))
@pytest.mark.slow
def test_a_pair_of_features_matches_grid_search(case_index):
    rng = np.random.default_rng([case_index, 2])
    features = draw_features(case_index, rng)
    with config_context(enable_metadata_routing="routed weights" in features):
        check_feature_combination(features, rng)
