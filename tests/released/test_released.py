"""Searches and models that earlier releases saved still work."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost

from skfair_search import write_report
from tests.released.cases import CASES_BY_FORMAT, make_fit_arguments, predict_case
from tests.released.make import fit_clone, get_path

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:fairlearn",
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
    "ignore:(?s).*older version of XGBoost:UserWarning",
)
SAVED_CASES = [
    (saved_format, name)
    for saved_format, cases in CASES_BY_FORMAT.items()
    for name in cases
]
FINISHED_CASES = [case for case in SAVED_CASES if case[1] != "interrupted"]
every_case = pytest.mark.parametrize(("saved_format", "name"), SAVED_CASES)
every_finished_case = pytest.mark.parametrize(("saved_format", "name"), FINISHED_CASES)


def skip_if_scikit_learn_differs(saved):
    """Skip what scikit-learn does not support across its own minor versions."""
    saved_version = saved["versions"]["scikit-learn"]
    if saved_version.split(".")[:2] != sklearn.__version__.split(".")[:2]:
        pytest.skip("another scikit-learn cannot load its trees or clone its models")


def load_case(name, part="search", saved_format=1):
    """Return a saved search or model, and its recorded outputs."""
    saved = pickle.loads(gzip.decompress(get_path(name, saved_format).read_bytes()))
    if name == "mitigated_forest":
        skip_if_scikit_learn_differs(saved)
    return pickle.loads(saved[part]), saved


def skip_if_xgboost_differs(name, saved):
    if name == "boosting" and xgboost.__version__ != saved["versions"]["xgboost-cpu"]:
        pytest.skip("another XGBoost trains other trees from the same seed")


def assert_predicts(name, model, expected):
    assert predict_case(name, model).tolist() == pytest.approx(expected)


@every_finished_case
@pytest.mark.parametrize("part", ["search", "model"])
@pytest.mark.slow
def test_predictions_are_unchanged(saved_format, name, part):
    model, saved = load_case(name, part, saved_format)
    assert_predicts(name, model, saved["predict"])


@every_case
def test_select_is_unchanged(saved_format, name):
    search, saved = load_case(name, saved_format=saved_format)
    assert {a: search.select(alpha=a) for a in saved["select"]} == saved["select"]


@every_case
@pytest.mark.slow
def test_refit_at_is_unchanged(saved_format, name):
    search, saved = load_case(name, saved_format=saved_format)
    skip_if_xgboost_differs(name, saved)
    for (index, split), expected in saved["refit_at"].items():
        if split is None and isinstance(search.threshold_, dict | str):
            # These releases deployed a tuned threshold with the last split's model.
            split = search.n_splits_ - 1
        model = search.refit_at(index, **make_fit_arguments(name), split=split)
        assert_predicts(name, model, expected)


@every_finished_case
@pytest.mark.slow
def test_write_report_accepts_a_saved_search(saved_format, name, tmp_path):
    search, _ = load_case(name, saved_format=saved_format)
    write_report(search, tmp_path / "report.html", **make_fit_arguments(name))
    assert search.data_fingerprint_ in (tmp_path / "report.html").read_text("utf-8")


@every_finished_case
def test_summary_accepts_a_saved_search(saved_format, name):
    search, _ = load_case(name, saved_format=saved_format)
    assert str(search.best_index_) in str(search.summary())


@pytest.mark.parametrize("name", [case[1] for case in FINISHED_CASES if case[0] == 2])
def test_a_clone_of_a_saved_model_trains_identically(name):
    model, saved = load_case(name, "model", saved_format=2)
    skip_if_xgboost_differs(name, saved)
    skip_if_scikit_learn_differs(saved)
    retrained = fit_clone(name, model)
    if isinstance(getattr(model, "threshold", None), dict):
        # A clone with an operating point trained on one split, and now on all samples.
        assert np.mean(predict_case(name, retrained) == saved["retrained"]) > 0.9
    else:
        assert_predicts(name, retrained, saved["retrained"])


def get_timed_trials(search):
    """Return each trial with its fit time, which a second fit would not reproduce."""
    table = pd.DataFrame(search.cv_results_)
    if "is_baseline" in table:
        # The baseline is scored again by every call of fit.
        table = table[~table["is_baseline"]]
    trials = table[["candidate", "n_resources", "mean_fit_time"]]
    return set(trials.itertuples(index=False, name=None))


@every_case
@pytest.mark.slow
def test_warm_start_repeats_no_fit(saved_format, name):
    search, _ = load_case(name, saved_format=saved_format)
    before = get_timed_trials(search)
    if name == "halving":
        search.set_params(param_distributions={"tilt": np.linspace(3, 4, 9)})
    elif name.endswith("certified"):
        # Its holdout has been used.
        search.set_params(n_iter=search.n_iter + 1, confidence=None)
    else:
        search.set_params(n_iter=search.n_iter + 1)
    search.set_params(warm_start=True).fit(**make_fit_arguments(name))
    after = get_timed_trials(search)
    if (saved_format, name) == (1, "weights"):
        # With ROC AUC, results need their fairness at the base rate, which is new.
        assert {trial[:2] for trial in after} > {trial[:2] for trial in before}
    else:
        assert after > before
    assert len(predict_case(name, search)) == len(make_fit_arguments(name)["y"])


@pytest.mark.parametrize(
    ("data", "params", "cause"),
    [
        ({"X": make_fit_arguments("random")["X"] + 1}, {}, "X"),
        ({"y": 1 - make_fit_arguments("random")["y"]}, {}, "y"),
        (
            {"sample_weight": make_fit_arguments("weights")["sample_weight"]},
            {},
            "weights",
        ),
        ({}, {"cv": 4}, "folds"),
        ({}, {"estimator__tilt": 3}, "estimator"),
        ({}, {"scoring": "f1"}, "scor"),
        ({}, {"threshold": 0.3}, "threshold"),
        ({}, {"pos_label": 0}, "pos_label"),
    ],
)
def test_warm_start_rejects_changed_inputs(data, params, cause):
    search, _ = load_case("random")
    with pytest.raises(ValueError, match=f"differ: .*{cause}"):
        search.set_params(warm_start=True, **params).fit(
            **make_fit_arguments("random") | data
        )
