import io
import pickle

import numpy as np
import pandas as pd
import pytest
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from skfair_search import (
    FairRandomSearchCV,
    ReweighingClassifier,
    make_fairness_metric,
    make_objective,
    presets,
)
from tests.search.workloads import start_python, wait_for_process
from tests.support import SEARCHES, make_biased_data, make_small_search

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:fairlearn")
X, y, groups = make_biased_data(400)
MODULE = "tests.persistence.test_pickles"
INNER_SPACE = {"estimator__C": [1.0]}


def compute_rate_difference(y_true, y_pred, *, sensitive_features):
    return np.ptp(pd.Series(y_pred).groupby(sensitive_features).mean().to_numpy())


def compute_selection_rate(estimator, X, y):
    return estimator.predict(X).mean()


def make_search(estimator=None, space=None, **params):
    params = {"n_iter": 1, "cv": 2, **params}
    return make_small_search(FairRandomSearchCV, estimator, space, **params)


def make_boosting_search():
    pipeline, space = presets.boosting()
    rounds = {name: [5] for name in space if name.endswith("n_estimators")}
    return make_search(pipeline, space | rounds)


def make_portfolio_search():
    pipeline, space = presets.portfolio()
    return make_search(pipeline, space[:2])


SETUPS = {
    **{cls.__name__: lambda cls=cls: make_small_search(cls) for cls in SEARCHES},
    "operating point": lambda: make_search(threshold={"fpr": 0.2}),
    "searched threshold": lambda: make_search(threshold="search"),
    "boosting": make_boosting_search,
    "portfolio": make_portfolio_search,
    "reweighed": lambda: make_search(
        ReweighingClassifier(LogisticRegression()), INNER_SPACE
    ),
    "reduction": lambda: make_search(
        ExponentiatedGradient(
            DecisionTreeClassifier(max_depth=2, random_state=0),
            DemographicParity(),
            max_iter=2,
        ),
        {"eps": [0.1]},
    ),
    "postprocessed": lambda: make_search(
        ThresholdOptimizer(estimator=LogisticRegression()), INNER_SPACE
    ),
    "certified": lambda: make_search(constraints={"selection_rate_difference": 0.9}),
    "custom": lambda: make_search(
        fairness=make_fairness_metric(compute_rate_difference, greater_is_better=False),
        objectives=[
            make_objective(compute_selection_rate),
            make_objective("features_used"),
        ],
    ),
}
UNBOUNDED = {"boosting", "portfolio"}


@pytest.fixture(scope="module")
def searches():
    return {
        name: make_case().fit(X, y, sensitive_features=groups)
        for name, make_case in SETUPS.items()
    }


def get_pickled_modules(saved):
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(saved)).load()
    return modules


def format_predictions(name, model):
    predict_params = {"sensitive_features": groups} if name == "postprocessed" else {}
    return "".join(map(str, model.predict(X, **predict_params)))


def print_predictions(path):
    with open(path, "rb") as file:
        for name, saved in pickle.load(file):
            print(format_predictions(name, pickle.loads(saved)))


@pytest.mark.slow
def test_a_fresh_process_predicts_the_same(searches, tmp_path):
    models = [
        (name, model)
        for name, search in searches.items()
        for model in (search, search.best_estimator_)
    ]
    path = tmp_path / "models.pkl"
    path.write_bytes(pickle.dumps([(name, pickle.dumps(m)) for name, m in models]))
    code = f"from {MODULE} import *; print_predictions({str(path)!r})"
    output, _ = wait_for_process(start_python("-c", code))
    assert output.split() == [format_predictions(name, model) for name, model in models]


@pytest.mark.parametrize("name", SETUPS)
def test_pickles_reference_only_public_modules(name, searches):
    modules = get_pickled_modules(pickle.dumps(searches[name]))
    package_modules = {
        module for module in modules if module.startswith("skfair_search")
    }
    assert (
        {"skfair_search"}
        <= package_modules
        <= {"skfair_search", "skfair_search.presets"}
    )


@pytest.mark.parametrize("name", SETUPS)
@pytest.mark.slow
def test_pickles_contain_no_samples(name, searches):
    saved = pickle.dumps(searches[name])
    assert not [value for value in X.ravel() if value.tobytes() in saved]
    X_large, y_large, groups_large = make_biased_data(8400)
    larger = SETUPS[name]().fit(X_large, y_large, sensitive_features=groups_large)
    if name in UNBOUNDED:
        # The size of the trees themselves grows with n_samples.
        del larger.best_estimator_
    # Less than one byte per additional sample.
    assert len(pickle.dumps(larger)) - len(saved) < 8000


def test_changing_the_stored_format_needs_a_new_number_and_a_migration(searches):
    history = searches["FairHalvingSearchCV"]._history
    evaluation = history["evaluations"][0]
    parts = {name: history[name] for name in ("identity", "criteria", "target")}
    parts |= {"history": history, "evaluation": evaluation}
    parts |= {"columns": evaluation["columns"], "metric": history["metrics"]["score"]}
    parts |= {"settings": history["identity"]["settings"]}
    assert history["format"] == 4
    assert {name: " ".join(sorted(part)) for name, part in parts.items()} == {
        "history": "attributes criteria evaluations fold_strategy format "
        "holdout_is_spent holdout_share identity metrics n_train round_fractions "
        "sampler seed target threshold",
        "identity": "X code folds groups settings sources versions weights y",
        "settings": "compare compared estimator favorable_label fit_params leading "
        "metric:equalized_odds_difference metric:score pos_label return_train_score "
        "round_fractions threshold",
        "criteria": "alpha alpha_is_given blind_score constraints fairness "
        "fairness_unit further is_classification max_loss min_skill perfect_score "
        "performance predates_significance_test validation_to_training_ratio",
        "metric": "ceiling compares_groups depends_on_cut extreme greater_is_better",
        "target": "classes favorable positive",
        "evaluation": "asked_rounds baseline candidate columns elapsed_time errors "
        "failed is_provisional labels mitigation n_resources params place rounds_param",
        "columns": "counts cut fit_time group_gaps jackknife pooled rounds score_time "
        "test_equalized_odds_difference test_score",
    }


def test_a_newer_format_raises(searches):
    search = pickle.loads(pickle.dumps(searches["FairRandomSearchCV"]))
    search._history["format"] += 1
    with pytest.raises(ValueError, match="newer skfair_search"):
        search.select()
