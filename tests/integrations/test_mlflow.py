"""With MLflow autologging, a search logs one run, for its selected model."""

from contextlib import nullcontext

import mlflow
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from sklearn import model_selection
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from skfair_search import FairRandomSearchCV, to_sklearn
from tests.support import (
    every_search,
    make_biased_data,
    make_people_data,
    make_small_search,
)

X, Y, GROUPS = make_biased_data(300)
MODELS = {
    "sklearn": DecisionTreeClassifier(random_state=0),
    "lightgbm": LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1),
    "xgboost": XGBClassifier(n_estimators=5, n_jobs=1),
}
pytestmark = pytest.mark.filterwarnings("error:The search is fitted")


def make_search(library="sklearn", **params):
    space = {"max_depth": [20, 3, 15]}
    return FairRandomSearchCV(MODELS[library], space, n_iter="all", cv=2, **params)


def fit_search(search):
    return search.fit(X, Y, sensitive_features=GROUPS)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("library", MODELS)
def test_the_run_describes_the_selected_model(list_runs, library, has_run, n_jobs):
    getattr(mlflow, library).autolog(log_models=False)
    with mlflow.start_run() if has_run else nullcontext():
        search = fit_search(make_search(library, n_jobs=n_jobs, random_state=0))
        assert (mlflow.active_run() is not None) == has_run
    (run,) = list_runs()
    depth = str(search.best_params_["max_depth"])
    assert run.data.params["max_depth"] == run.data.params["best_max_depth"] == depth
    assert run.data.metrics["best_cv_score"] == search.best_score_
    assert run.data.metrics["mean_test_fairness"] == search.best_fairness_
    assert run.info.status == "FINISHED"


@every_search
def test_steps_costs_thresholds_and_a_baseline_add_no_runs(list_runs, search_class):
    mlflow.autolog(log_models=False)
    X, y, people = make_people_data(400)
    search = make_small_search(
        search_class,
        make_pipeline(PCA(3), LogisticRegression()),
        {"logisticregression__C": [0.01, 0.1, 1, 10]},
        threshold={"selection_rate": 0.3},
        compare=["sex", "age"],
        mitigate=True,
        baseline=DecisionTreeClassifier(max_depth=1),
    ).fit(X, y, sensitive_features=people)
    search.refit_at(0, X, y, sensitive_features=people)
    to_sklearn(search)
    (run,) = list_runs()
    assert run.data.params["best_threshold"] == str(search.best_threshold_)
    assert run.data.params["logisticregression__C"] == str(
        search.best_params_["logisticregression__C"]
    )
    assert any(name.endswith(".sex") for name in run.data.metrics)


@pytest.mark.parametrize("threshold", [None, {"selection_rate": 0.3}])
def test_mitigated_model_logs_the_names_of_the_search_space(list_runs, threshold):
    def select_mitigated(cv_results):
        return list(map(bool, cv_results["group_costs"])).index(True)

    mlflow.sklearn.autolog(log_models=False)
    options = {"threshold": threshold, "refit": select_mitigated, "random_state": 0}
    search = fit_search(make_search(mitigate=True, **options))
    (run,) = list_runs()
    assert run.data.params["max_depth"] == str(search.best_params_["max_depth"])
    assert run.data.params["best_group_costs"] == str(search.best_group_costs_)


@pytest.mark.parametrize("scoring", ["balanced_accuracy", "f1", "roc_auc"])
def test_patched_metrics_keep_their_exact_bounds(list_runs, scoring):
    def get_certificate():
        search = make_search(scoring=scoring, constraints={scoring: 0.1})
        return fit_search(search.set_params(random_state=0)).certificate_

    expected = get_certificate()
    mlflow.sklearn.autolog(log_models=False)
    assert get_certificate().message == expected.message


def test_the_selected_model_is_logged(list_runs):
    mlflow.sklearn.autolog()
    search = fit_search(make_search(threshold=0.7))
    logged = mlflow.sklearn.load_model(
        f"runs:/{list_runs()[0].info.run_id}/best_estimator"
    )
    assert_array_equal(logged.predict(X), search.predict(X))


@pytest.mark.parametrize(
    ("has_signature", "has_example"), [(True, False), (True, True), (False, True)]
)
def test_the_signature_and_example_follow_the_settings(
    list_runs, has_signature, has_example
):
    mlflow.sklearn.autolog(
        log_model_signatures=has_signature, log_input_examples=has_example
    )
    search = fit_search(make_search(threshold=0.7))
    uri = f"runs:/{list_runs()[0].info.run_id}/best_estimator"
    logged = mlflow.models.Model.load(uri)
    expected = mlflow.models.infer_signature(X, search.predict(X))
    assert logged.signature == (expected if has_signature else None)
    assert (logged.saved_input_example_info is not None) == has_example


def test_nothing_is_logged_unless_enabled(list_runs):
    mlflow.lightgbm.autolog(log_models=False)
    fit_search(make_search())
    assert not list_runs()
    mlflow.sklearn.autolog(log_models=False, exclusive=True)
    with mlflow.start_run():
        fit_search(make_search())
    assert not list_runs()[0].data.params


def test_a_nested_search_logs_no_run(list_runs):
    mlflow.sklearn.autolog(log_models=False)
    model_selection.cross_val_score(make_search(alpha=1), X, Y, cv=2)
    assert not list_runs()
    make_pipeline(PCA(2), make_search(alpha=1)).fit(X, Y)
    assert [run.data.tags["estimator_name"] for run in list_runs()] == ["Pipeline"]


def test_autologging_resumes_after_a_failed_search(list_runs):
    mlflow.sklearn.autolog(log_models=False)
    with pytest.raises(ValueError, match="max_depth"):
        fit_search(make_search().set_params(param_distributions={"max_depth": [-1]}))
    LogisticRegression().fit(X, Y)
    assert [run.data.tags["estimator_name"] for run in list_runs()] == [
        "LogisticRegression"
    ]


def test_a_logging_failure_only_warns(list_runs):
    mlflow.sklearn.autolog(log_models=False)
    with mlflow.start_run(), pytest.warns(UserWarning, match="could not log"):
        mlflow.log_param("max_depth", "taken")
        assert fit_search(make_search()).score(X, Y) > 0.5
