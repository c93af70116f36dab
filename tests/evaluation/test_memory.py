import pickle
import signal
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from joblib import Memory, parallel_config
from sklearn import config_context
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import KFold

from skfair_search import FairRandomSearchCV
from skfair_search._evaluation.worker import Worker
from tests.search.workloads import (
    make_tilted_search,
    record_fits,
    start_python,
    wait_for_process,
)
from tests.support import (
    assert_same_results,
    count_scored_folds,
    every_search,
    make_biased_data,
    make_small_search,
)

X, y, groups = make_biased_data(300)
N_VERIFICATION_FITS = 3


def run_search(search_class=FairRandomSearchCV, data=None, **params):
    """Return a fitted search of three candidates, and the number of fits it took."""
    search = make_tilted_search(search_class, **{"n_iter": 3, "refit": False, **params})
    with record_fits() as fits:
        search.fit(**{"X": X, "y": y, "sensitive_features": groups, **(data or {})})
    return search, fits.total()


def count_trials(search):
    table = search.cv_results_
    return len(set(zip(table["candidate"], table["n_resources"], strict=True)))


@every_search
@pytest.mark.parametrize("random_state", [0, None])
def test_rerun_of_user_code_verifies_one_fit_per_trial(
    search_class, random_state, tmp_path
):
    params = {"random_state": random_state, "cv": KFold(3, shuffle=True)}
    first, n_first = run_search(search_class, memory=tmp_path, **params)
    second, n_second = run_search(
        search_class, memory=Memory(tmp_path / "joblib", verbose=0), **params
    )
    assert (n_first, n_second) == (count_scored_folds(first), count_trials(first))
    assert_same_results(first, second)


@pytest.mark.slow
def test_changing_any_input_of_a_result_misses_the_cache(tmp_path):
    frame = pd.DataFrame(X)
    changes = [
        {},
        {"data": {"X": X + 1e-9}},
        {"data": {"X": frame}},
        {"data": {"X": frame.set_axis(frame.index + 1)}},
        {"data": {"y": 1 - y}},
        {"data": {"sensitive_features": groups[::-1]}},
        {"data": {"sample_weight": 1 + y}},
        {"cv": KFold(3, shuffle=True, random_state=1)},
        {"scoring": "f1"},
        {"scoring": lambda model, X, y: model.score(X, y)},
        {"scoring": lambda model, X, y: model.score(X, y) ** 2},
        {"fairness": "selection_rate_ratio"},
        {"threshold": 0.1},
        {"threshold": {"fpr": 0.1}},
        {"pos_label": 0},
        {"return_train_score": True},
    ]
    for change in changes:
        assert run_search(memory=tmp_path, **change)[1] == 9, change
    with config_context(transform_output="pandas"):
        assert run_search(memory=tmp_path)[1] == 9


def test_changed_alpha_and_larger_n_iter_reuse_stored_fits(tmp_path):
    run_search(memory=tmp_path)
    changed_params = {"alpha": 0.9, "n_iter": 4, "error_score": "raise"}
    search, n_fits = run_search(memory=tmp_path, **changed_params)
    assert n_fits == 3 + N_VERIFICATION_FITS
    assert_same_results(search, run_search(**changed_params)[0])


def test_failed_fit_is_retried(tmp_path):
    search = make_tilted_search(FairRandomSearchCV, n_iter=3, memory=tmp_path)
    with record_fits(2, MemoryError), pytest.warns(FitFailedWarning):
        search.fit(X, y, sensitive_features=groups)
    search, n_fits = run_search(memory=tmp_path)
    assert n_fits == 1 + N_VERIFICATION_FITS
    assert_same_results(search, run_search()[0])


def run_forest_search(memory, seed=0, **params):
    """Return a search with no user code, and the number of fits it took."""
    forest = RandomForestClassifier(3, random_state=seed)
    search = make_small_search(
        FairRandomSearchCV, forest, {"max_depth": [2, 3, 4, 5]}, memory=memory, **params
    )
    spy = patch.object(Worker, "run", autospec=True, side_effect=Worker.run)
    with spy as fit:
        search.fit(X, y, sensitive_features=groups)
    return search, fit.call_count


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("seed", "n_verifications"), [(0, 1), (None, 2)])
@pytest.mark.slow
def test_library_models_are_verified_once_and_need_no_seed(
    seed, n_verifications, tmp_path
):
    params = {"scoring": "neg_brier_score", "objectives": "predict_time"}
    first, _ = run_forest_search(tmp_path, seed, **params)
    second, n_fits = run_forest_search(tmp_path, seed, **params)
    assert n_fits == n_verifications
    np.testing.assert_array_equal(
        first.cv_results_["mean_test_score"], second.cv_results_["mean_test_score"]
    )


def test_patched_library_invalidates_stored_results(tmp_path, monkeypatch):
    run_forest_search(tmp_path)
    fit = RandomForestClassifier.fit
    monkeypatch.setattr(
        RandomForestClassifier, "fit", lambda self, X, y: fit(self, X * 2, y)
    )
    with pytest.warns(UserWarning, match="differ from those of a fresh fit"):
        search, _ = run_forest_search(tmp_path)
    assert_same_results(search, run_forest_search(None)[0])


def test_parallel_workers_store_and_verify_results(tmp_path):
    with parallel_config(backend="threading"):
        first, _ = run_search(memory=tmp_path, n_jobs=2, threshold="search")
        second, _ = run_search(memory=tmp_path, n_jobs=2, threshold="search")
    third, n_fits = run_search(memory=tmp_path, threshold="search")
    assert n_fits == N_VERIFICATION_FITS
    assert_same_results(first, second)
    assert_same_results(first, third)


def test_memory_without_a_location_stores_nothing():
    assert [run_search(memory=Memory(None))[1] for _ in range(2)] == [9, 9]


def flip_bit_near_end(content):
    index = max(0, len(content) - 80)
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: b"\xff\x00" * 50,
    "another pickle": lambda content: pickle.dumps(np.ones(3)),
    "one bit": flip_bit_near_end,
}


@pytest.mark.filterwarnings("ignore::joblib.memory.JobLibCollisionWarning")
@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
@pytest.mark.parametrize("name", ["output.pkl", "func_code.py"])
@pytest.mark.slow
def test_corrupt_entries_are_replaced(name, corrupt, tmp_path):
    first, _ = run_search(memory=tmp_path)
    paths = list(tmp_path.rglob(name))
    assert paths
    for path in paths:
        path.write_bytes(corrupt(path.read_bytes()))
    assert_same_results(run_search(memory=tmp_path)[0], first)
    search, n_fits = run_search(memory=tmp_path)
    assert n_fits == N_VERIFICATION_FITS
    assert_same_results(search, first)


SCRIPT = """
import os, signal, sys
from pathlib import Path
from scipy.stats import uniform
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from tests.support import count_scored_folds
from tests.support import SEARCHES, get_results_without_times
from tests.support import make_biased_data, make_small_search
import numpy as np

def margin(X, tilt):
    return tilt * X[:, 0] + 1.0 * X[:, 1]

class Rule(ClassifierMixin, BaseEstimator):
    def __init__(self, tilt=1.0):
        self.tilt = tilt

    def fit(self, X, y):
        with open(os.environ["LOG"], "a") as log:
            if log.tell() == int(os.environ["KILL_AT"]):
                os.kill(os.getpid(), signal.SIGKILL)
            log.write(".")
        self.classes_ = np.unique(y)
        self.threshold_ = np.median(margin(X, self.tilt))
        return self

    def predict(self, X):
        return (margin(X, self.tilt) > self.threshold_).astype(int)

def search_and_save(kind, step, kill_at=-1, **params):
    log = Path(sys.argv[1], f"{kind.__name__} {step}.log")
    os.environ.update(LOG=str(log), KILL_AT=str(kill_at))
    log.touch()
    X, y, groups = make_biased_data(300)
    search = make_small_search(
        kind,
        make_pipeline(FunctionTransformer(lambda X: X * 2), Rule()),
        {"rule__tilt": uniform(0, 2)},
        scoring=lambda model, X, y: np.mean(model.predict(X) == y),
        refit=False,
        prune=False,
        **params,
    ).fit(X, y, sensitive_features=groups)
    log.with_suffix(".json").write_text(get_results_without_times(search).to_json())

for kind in SEARCHES:
    memory = Path(sys.argv[1], kind.__name__)
    if sys.argv[2] == "killed":
        # One child for each search avoids repeating the imports.
        if not os.fork():
            search_and_save(kind, "killed", kill_at=8, memory=memory)
        assert os.WTERMSIG(os.wait()[1]) == signal.SIGKILL
        search_and_save(kind, "complete")
    else:
        search_and_save(kind, "rerun", memory=memory)
        source = Path(__file__).read_text().replace("1.0 * X", "0.5 * X")
        original = margin
        exec(source[source.index("def margin") : source.index("class Rule")])
        search_and_save(kind, "edited", memory=memory)
        margin = original
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
@pytest.mark.slow
def test_killed_script_repeats_only_unfinished_and_verification_fits(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    wait_for_process(start_python(script, tmp_path, "killed", PYTHONHASHSEED="1"))
    wait_for_process(start_python(script, tmp_path, "rerun", PYTHONHASHSEED="2"))
    n_fits = {path.stem: path.stat().st_size for path in tmp_path.glob("*.log")}
    tables = {path.stem: path.read_text() for path in tmp_path.glob("*.json")}
    kinds = {name.split()[0] for name in tables}
    assert len(kinds) == 5
    for search_class in kinds:
        assert n_fits[f"{search_class} killed"] == 8
        # The eight finished fits belong to three candidates.
        n_verifications = n_fits[f"{search_class} rerun"] - (
            n_fits[f"{search_class} complete"] - 8
        )
        assert n_verifications == 3
        assert n_fits[f"{search_class} edited"] == n_fits[f"{search_class} complete"]
        assert tables[f"{search_class} rerun"] == tables[f"{search_class} complete"]
        assert tables[f"{search_class} edited"] != tables[f"{search_class} complete"]
