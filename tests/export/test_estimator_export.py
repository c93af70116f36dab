"""`to_sklearn` preserves predictions, and removes every reference to this package."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient, GridSearch
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, ParameterSampler
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from skfair_search import (
    DecisionRuleClassifier,
    FairlearnClassifier,
    FairRandomSearchCV,
    LabelEncodedClassifier,
    MitigatedClassifier,
    ReweighingClassifier,
    TableEncoder,
    presets,
    to_sklearn,
)
from skfair_search._estimators.training.fit_steps import fit_estimator
from skfair_search.datasets import load_adult
from tests.released.cases import make_fit_arguments
from tests.released.test_released import load_case
from tests.support import every_search, make_biased_data, make_small_search

X, Y, GROUPS = make_biased_data(300)
Y3 = make_biased_data(300, n_classes=3)[1]
ADULT = load_adult(subset="test")
TABLE, INCOME, NEW = ADULT.data[:400], ADULT.target[:400], ADULT.data[400:700]
METHODS = ("predict_proba", "predict_log_proba", "decision_function")


def check_export(model, X):
    """Export `model`, assert that its predictions on `X` are equal, and return it."""
    before = pickle.dumps(model)
    saved = pickle.dumps(to_sklearn(model))
    assert pickle.dumps(model) == before
    assert b"skfair_search" not in saved and b"imblearn" not in saved
    exported = pickle.loads(saved)
    assert_array_equal(exported.predict(X), model.predict(X))
    assert exported.predict(X).dtype.kind == model.predict(X).dtype.kind
    for name in (name for name in METHODS if hasattr(model, name)):
        with np.errstate(divide="ignore"):
            assert_allclose(getattr(exported, name)(X), getattr(model, name)(X), 1e-12)
    if hasattr(model, "classes_"):
        assert_array_equal(exported.classes_, model.classes_)
    return exported


def fit_search(estimator=None, space=None, y=Y, **params):
    unfitted = make_small_search(FairRandomSearchCV, estimator, space, **params)
    return unfitted.set_params(n_iter="all").fit(X, y, sensitive_features=GROUPS)


@every_search
def test_selected_model_without_a_rule_is_the_bare_estimator(search_class):
    fitted = make_small_search(search_class, threshold=None).fit(
        X, Y, sensitive_features=GROUPS
    )
    assert type(check_export(fitted, X)) is LogisticRegression
    assert not np.shares_memory(to_sklearn(fitted).coef_, fitted.best_estimator_.coef_)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()], ids=str)
@pytest.mark.parametrize("threshold", [0.3, {"fpr": 0.1}, "search"], ids=str)
@pytest.mark.parametrize(
    ("labels", "positive"), [([0, 1], 0), (["b", "a"], "a"), ([False, True], True)]
)
@pytest.mark.slow
def test_thresholds_keep_their_labels_and_direction(
    estimator, threshold, labels, positive
):
    y, options = np.take(labels, Y), {"threshold": threshold, "pos_label": positive}
    fitted = fit_search(estimator, {"C": [1]}, y, **options)
    exported = check_export(fitted, X)
    assert type(exported) is FixedThresholdClassifier
    assert exported.threshold == fitted.best_threshold_ and exported.n_features_in_ == 4


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize(
    "estimator", [DecisionTreeClassifier(max_depth=2), XGBClassifier(n_estimators=1)]
)
def test_scores_are_positive_from_the_threshold_on(estimator, positive):
    model = DecisionRuleClassifier(estimator, pos_label=positive).fit(X, Y)
    model.threshold_ = float(model.predict_proba(X)[0, positive])
    assert check_export(model, X).predict(X)[0] == positive
    model.threshold_ = float(np.nextafter(model.threshold_, 1))
    assert check_export(model, X).predict(X)[0] != positive


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        RidgeClassifier(),
        DecisionTreeClassifier(max_depth=2),
        LabelEncodedClassifier(XGBClassifier(n_estimators=3)),
    ],
)
def test_class_weights_change_decisions_and_not_scores(estimator):
    model = DecisionRuleClassifier(estimator, threshold=(1, 4, 0.5))
    model.fit(X, np.take(["low", "mid", "top"], Y3))
    assert (model.predict(X) != model.estimator_.predict(X)).any()
    check_export(model, X)


def test_searched_class_weights():
    fitted = fit_search(None, {"C": [1]}, Y3, threshold="search")
    for index in range(len(fitted.cv_results_["params"])):
        check_export(fitted.refit_at(index, X, Y3, sensitive_features=GROUPS), X)


def test_pos_label_is_kept_when_a_wrapper_is_removed():
    model = ReweighingClassifier(LogisticRegression())
    fitted = fit_search(model, {"strength": [1]}, pos_label=0, threshold=None)
    assert check_export(fitted, X).pos_label_ == 0


@pytest.mark.parametrize(
    ("labels", "expected_class"),
    [
        ([0, 1], XGBClassifier),
        ([1, 2], VotingClassifier),
        ([False, True], VotingClassifier),
        (["c", "a", "b"], VotingClassifier),
    ],
)
def test_encoded_labels_are_decoded(labels, expected_class):
    y = np.take(labels, Y if len(labels) == 2 else Y3)
    model = LabelEncodedClassifier(XGBClassifier(n_estimators=3)).fit(X, y)
    assert type(check_export(model, X)) is expected_class


@pytest.mark.slow
def test_round_prefixes_group_costs_and_the_baseline():
    booster = LGBMClassifier(verbose=-1, n_jobs=1)
    baseline = ReweighingClassifier(LogisticRegression()).fit(X, Y)
    fitted = fit_search(
        booster,
        {"n_estimators": [2, 6]},
        mitigate=True,
        baseline=FrozenEstimator(baseline),
    )
    assert type(check_export(fitted.baseline_estimator_, X)) is LogisticRegression
    mitigated_index = next(
        i for i, value in enumerate(fitted.cv_results_["group_costs"]) if value
    )
    for index in (0, mitigated_index):
        check_export(fitted.refit_at(index, X, Y, sensitive_features=GROUPS), X)


def make_mitigated(estimator, label=1, group="a"):
    return MitigatedClassifier(estimator, group_costs={group: {label: 6.0}}, cv=2)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        DecisionTreeClassifier(min_samples_leaf=20, random_state=0),
        LabelEncodedClassifier(XGBClassifier(n_estimators=3)),
        CalibratedClassifierCV(LinearSVC(), cv=2),
    ],
)
@pytest.mark.parametrize("labels", [[False, True], ["b", "a"], [7, 3, 5]], ids=str)
def test_mitigated_model_keeps_decisions_and_calibration(estimator, labels):
    y = np.take(labels, Y if len(labels) == 2 else Y3)
    model = make_mitigated(estimator, labels[1]).fit(X, y, sensitive_features=GROUPS)
    most_probable = model.classes_[model.predict_proba(X).argmax(axis=1)]
    assert (model.predict(X) != most_probable).any()
    exported = check_export(model, X)
    assert type(exported) is StackingClassifier
    assert_array_equal(exported.predict_proba(X), model.predict_proba(X))
    assert exported.score(X, y) == model.score(X, y)
    for name in METHODS:
        assert hasattr(exported, name) == hasattr(model, name)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize(
    "estimator", [DecisionTreeClassifier(max_depth=2), XGBClassifier(n_estimators=1)]
)
@pytest.mark.slow
def test_calibrated_scores_that_tie_with_the_threshold(estimator, positive):
    model = DecisionRuleClassifier(make_mitigated(estimator), pos_label=positive)
    model.fit(X, Y, sensitive_features=GROUPS)
    for score in np.unique(model.predict_proba(X)[:, positive])[:4]:
        for model.threshold_ in (score, np.nextafter(score, 1)):
            check_export(model, X)


def test_mitigated_model_with_class_weights():
    model = DecisionRuleClassifier(
        make_mitigated(LogisticRegression()), threshold=(1, 4, 0.5)
    )
    check_export(model.fit(X, Y3, sensitive_features=GROUPS), X)


@pytest.mark.parametrize(
    "model", [make_mitigated(LinearSVC()), MitigatedClassifier(LogisticRegression())]
)
def test_mitigated_model_without_calibration_is_the_bare_estimator(model):
    exported = check_export(model.fit(X, Y, sensitive_features=GROUPS), X)
    assert type(exported) is type(model.estimator)


def test_calibration_ignores_the_transform_output_setting():
    model = make_mitigated(LogisticRegression()).fit(X, Y, sensitive_features=GROUPS)
    with config_context(transform_output="pandas"):
        check_export(model, X)


def test_a_regressor():
    fitted = fit_search(Ridge(), {"alpha": [1, 9]}, X[:, 0] + Y)
    assert type(check_export(fitted, X)) is Ridge


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.slow
def test_boosting_preset_is_exported(library, task):
    is_classification = task == "classification"
    pipeline, space = presets.boosting(
        library=library, task=task, reweigh=is_classification
    )
    space |= {name: [5] for name in space if name.endswith("n_estimators")}
    y = INCOME.map({0: "low", 1: "top"}) if is_classification else INCOME + TABLE["age"]
    options = (
        {"threshold": {"fpr": 0.2}, "pos_label": "top"} if is_classification else {}
    )
    fitted = FairRandomSearchCV(pipeline, space, n_iter=1, cv=2, **options)
    exported = check_export(fitted.fit(TABLE, y, sensitive_features=TABLE["sex"]), NEW)
    steps = exported.estimator if is_classification else exported
    assert "sex=Male" in steps[:-1].get_feature_names_out()
    original = (
        fitted.best_estimator_.estimator_
        if is_classification
        else fitted.best_estimator_
    )
    assert "sex=Male" in original[-1].feature_names_in_
    assert len(original[-1].feature_importances_) == len(original[-1].feature_names_in_)


@pytest.mark.parametrize("family", range(5))
@pytest.mark.slow
def test_each_family_of_the_portfolio(family):
    pipeline, spaces = presets.portfolio(undersample=True, reweigh=True)
    (params,) = ParameterSampler(spaces[family], 1, random_state=0)
    pipeline.set_params(**params | {"undersample__share": 0.4})
    exported = check_export(fit_estimator(pipeline, TABLE, INCOME, TABLE["sex"]), NEW)
    assert type(exported) is Pipeline and list(exported.named_steps) == [
        "encode",
        "model",
    ]


@pytest.mark.slow
def test_nested_estimators_are_converted():
    columns = make_column_transformer(
        (TableEncoder(standardize=True), ["age", "sex", "occupation"])
    )
    inner = make_small_search(FairRandomSearchCV, alpha=1)
    vote = VotingClassifier(
        [("a", ReweighingClassifier(LogisticRegression())), ("b", inner)], voting="soft"
    )
    model = CalibratedClassifierCV(make_pipeline(columns, vote), cv=2)
    check_export(model.fit(TABLE, INCOME), NEW)


def test_user_functions_are_preserved():
    model = make_pipeline(FunctionTransformer(lambda X: X**2), LogisticRegression())
    assert_array_equal(to_sklearn(model.fit(X, Y)).predict(X), model.predict(X))


def test_fairlearn_grid_search_exports_its_best_predictor():
    grid = GridSearch(LogisticRegression(), DemographicParity(), grid_size=3)
    model = FairlearnClassifier(grid).fit(X, Y, sensitive_features=GROUPS)
    assert type(check_export(model, X)) is LogisticRegression
    with pytest.raises(ValueError, match="Fit it on those labels"):
        to_sklearn(model.fit(X, Y + 1, sensitive_features=GROUPS))


class CustomWrapper(ReweighingClassifier):
    pass


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (
            FairlearnClassifier(
                ExponentiatedGradient(
                    RidgeClassifier(), DemographicParity(), max_iter=2
                )
            ),
            "ExponentiatedGradient decides at random",
        ),
        (
            FairlearnClassifier(ThresholdOptimizer(estimator=LogisticRegression())),
            "ThresholdOptimizer decides at random",
        ),
        (CustomWrapper(LogisticRegression()), "holds CustomWrapper"),
        (
            make_pipeline(
                FunctionTransformer(inv_kw_args={"draw": presets.LogUniformInteger()}),
                LogisticRegression(),
            ),
            "holds LogUniformInteger",
        ),
        (LabelEncodedClassifier(LinearSVC()), "labels of LinearSVC"),
        (DecisionRuleClassifier(LogisticRegression(), threshold=(1, 3)), "=0.25"),
    ],
)
def test_a_model_without_an_equivalent_raises(model, cause):
    with pytest.raises(ValueError, match=cause):
        to_sklearn(fit_estimator(model, X, Y + 1, GROUPS))


def test_a_search_without_a_model_raises_with_the_reason():
    with pytest.raises(NotFittedError):
        to_sklearn(make_small_search(FairRandomSearchCV))
    with pytest.raises(AttributeError, match="refit=False"):
        to_sklearn(fit_search(refit=False))
    with pytest.warns(UserWarning):
        infeasible = fit_search(constraints={"accuracy": 0.99})
    with pytest.raises(NotFittedError, match="accuracy"):
        to_sklearn(infeasible)


@pytest.mark.parametrize("name", ["boosting", "portfolio", "pipeline", "multiclass"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_models_of_the_first_release_are_exported(name):
    check_export(load_case(name, "model")[0], make_fit_arguments(name)["X"])


@pytest.mark.slow
def test_exported_model_predicts_without_this_package(tmp_path):
    pipeline, _ = presets.portfolio(undersample=True, reweigh=True)
    mitigated = make_mitigated(pipeline, group="Female")
    model = DecisionRuleClassifier(mitigated, threshold=0.3)
    model.fit(TABLE, INCOME, sensitive_features=TABLE["sex"])
    path = tmp_path / "model.pkl"
    path.write_bytes(pickle.dumps((to_sklearn(model), NEW)))
    code = (
        "import pickle, sys;"
        "sys.modules.update(skfair_search=None, optuna=None, imblearn=None);"
        "model, X = pickle.load(open(sys.argv[1], 'rb'));"
        "print(model.predict(X).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    assert printed.strip() == str(model.predict(NEW).tolist())
