"""Edits to user code invalidate the results that memory and warm_start reuse."""

import pickle
import signal
import sys
from importlib import import_module, invalidate_caches

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from skfair_search import FairRandomSearchCV
from tests.support import (
    assert_same_results,
    every_search,
    make_biased_data,
    make_small_search,
)

X, y, groups = make_biased_data(200)
SOURCES = {
    "user_utils": """
from functools import cache

__version__ = "1.0"
COLUMN = 0
UNUSED = 5

def select_columns(X):
    return X[:, [COLUMN, 1]]

def kind_a(X):
    return X

def kind_b(X):
    return X * 1

@cache
def get_scale():
    return 1.0
""",
    "user_late": "POWER = 1",
    "user_steps": """
import os
from pathlib import Path

import pandas as pd
from sklearn.base import BaseEstimator

import user_utils as utils

SHIFT = pd.Series([0.0, 0.0])

class Step(BaseEstimator):
    SCALE = 1

    def __init__(self, kind="a"):
        self.kind = kind

    def fit(self, X, y):
        return self

    def transform(self, X):
        from user_late import POWER

        X = getattr(utils, f"kind_{self.kind}")(utils.select_columns(X)) ** POWER
        if self.kind == "b":
            X = X * float(Path(__file__).with_name("factor").read_text())
            X = X * float(os.environ.get("USER_FACTOR", 1))
        return X * self.SCALE * utils.get_scale() * SHIFT.add(1).to_numpy()
""",
}
EDITS = {
    "function": ("user_utils", "COLUMN, 1", "COLUMN, 3", "user_utils.select_columns"),
    "variable": ("user_utils", "COLUMN = 0", "COLUMN = 2", "user_utils.COLUMN"),
    "cached": ("user_utils", "1.0\n", "0.1\n", "user_utils.get_scale"),
    "class constant": ("user_steps", "SCALE = 1", "SCALE = 0.1", "Step.SCALE"),
    "series": ("user_steps", "[0.0, 0.0]", "[0.0, -1.0]", "user_steps.SHIFT"),
}
RUNTIME_DETECTED_EDITS = {
    "computed name": ("user_utils", "X * 1", "X * 0.1"),
    "late import": ("user_late", "1", "3"),
}


class Project:
    """A user's modules, which are reimported for each search."""

    def __init__(self, directory):
        self.directory = directory
        (directory / "factor").write_text("1")
        for name, source in SOURCES.items():
            (directory / f"{name}.py").write_text(source)

    def edit(self, module, old, new):
        assert old in SOURCES[module]
        (self.directory / f"{module}.py").write_text(SOURCES[module].replace(old, new))
        self.unload()

    def unload(self):
        for name in SOURCES:
            sys.modules.pop(name, None)
        invalidate_caches()

    def run_search(self, search_class=FairRandomSearchCV, **params):
        self.unload()
        step = import_module("user_steps").Step()
        pipeline = Pipeline([("step", step), ("model", LogisticRegression())])
        space = {"step__kind": ["a", "b"], "model__C": [0.01, 0.1]}
        params = {"scoring": "neg_log_loss", "cv": 2, "threshold": None, **params}
        return fit_search(make_small_search(search_class, pipeline, space, **params))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    project = Project(tmp_path)
    yield project
    project.unload()


def fit_search(search, **params):
    return search.set_params(**params).fit(X, y, sensitive_features=groups)


def get_scores(search):
    return search.cv_results_["mean_test_score"].tolist()


def get_fit_times(search):
    return search.cv_results_["mean_fit_time"].tolist()


@pytest.mark.filterwarnings("error:The scores in memory")
@pytest.mark.parametrize("name", EDITS | RUNTIME_DETECTED_EDITS)
@pytest.mark.slow
def test_memory_misses_after_an_edit(name, project, tmp_path):
    before = project.run_search(memory=tmp_path)
    assert get_fit_times(project.run_search(memory=tmp_path)) == get_fit_times(before)
    project.edit(*(EDITS | RUNTIME_DETECTED_EDITS)[name][:3])
    after = project.run_search(memory=tmp_path)
    assert get_scores(before) != get_scores(after) == get_scores(project.run_search())


@pytest.mark.slow
def test_memory_misses_after_an_assignment(project, tmp_path):
    search = project.run_search(memory=tmp_path)
    before = get_scores(search)
    sys.modules["user_utils"].COLUMN = 2
    assert (
        before
        != get_scores(fit_search(search))
        == get_scores(fit_search(search, memory=None))
    )


@every_search
@pytest.mark.parametrize("source", ["file", "environment"])
@pytest.mark.slow
def test_memory_detects_external_changes_to_some_candidates(
    search_class, source, project, tmp_path, monkeypatch
):
    before = project.run_search(search_class, memory=tmp_path)
    if source == "file":
        (tmp_path / "factor").write_text("0.1")
    else:
        monkeypatch.setenv("USER_FACTOR", "0.1")
    with pytest.warns(UserWarning, match="differ from those of a fresh fit"):
        after = project.run_search(search_class, memory=tmp_path)
    assert get_scores(after) != get_scores(before)
    assert_same_results(after, project.run_search(search_class))
    # A candidate that passed its check before the others failed theirs is fitted again.
    assert (
        get_fit_times(project.run_search(search_class, memory=tmp_path))[-1]
        == get_fit_times(after)[-1]
    )


@pytest.mark.filterwarnings("error:The scores in memory")
def test_memory_detects_a_changed_closure_in_the_space(tmp_path):
    columns = [0, 1]
    pipeline = Pipeline([("step", FunctionTransformer()), ("m", LogisticRegression())])
    space = {"step__func": [None, lambda X: X[:, columns]]}
    search = make_small_search(FairRandomSearchCV, pipeline, space, n_iter=2)
    before = get_scores(fit_search(search, memory=tmp_path))
    columns[0] = 2
    assert (
        before
        != get_scores(fit_search(search))
        == get_scores(fit_search(search, memory=None))
    )


def test_memory_warns_about_an_unhashable_variable(project, tmp_path):
    project.edit("user_utils", "UNUSED = 5", "LAZY = (n for n in range(3))")
    project.edit("user_steps", "utils.get_scale()", "bool(utils.LAZY)")
    with pytest.warns(UserWarning, match=r"user_utils\.LAZY"):
        first, second = (project.run_search(memory=tmp_path) for _ in range(2))
    assert get_fit_times(first) != get_fit_times(second)


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.slow
def test_warm_start_error_names_the_edited_code(name, project):
    saved = pickle.dumps(project.run_search(n_iter=2))
    *edit, cause = EDITS[name]
    project.edit(*edit)
    with pytest.raises(ValueError, match=f"differ: .*{cause}"):
        fit_search(pickle.loads(saved), n_iter=4, warm_start=True)


@pytest.mark.parametrize(
    "edit",
    [
        ("user_utils", "UNUSED = 5", "UNUSED = 6"),
        (
            "user_utils",
            "def select_columns",
            "# A comment.\ndef other(): pass\ndef select_columns",
        ),
        ("user_steps", "import os", "import os\nkind = 'an attribute has this name'"),
    ],
)
@pytest.mark.slow
def test_warm_start_ignores_unrelated_edits(edit, project):
    search = project.run_search(n_iter=2)
    saved = pickle.dumps(search)
    project.edit(*edit)
    resumed = fit_search(pickle.loads(saved), n_iter=4, warm_start=True)
    assert get_fit_times(resumed)[:2] == get_fit_times(search)


def test_warm_start_ignores_mutated_counters_and_logs(project):
    counter_source = """calls, log = 0, []
def select_columns(X):
    global calls
    calls += 1
    log.append(len(X))"""
    project.edit("user_utils", "def select_columns(X):", counter_source)
    search = project.run_search(n_iter=2)
    first = get_fit_times(search)
    search.predict(X)
    assert get_fit_times(fit_search(search, n_iter=3, warm_start=True))[:2] == first
    sys.modules["user_utils"].COLUMN = 2
    with pytest.raises(ValueError, match=r"differ: 'user_utils\.COLUMN'\."):
        fit_search(search, n_iter=4)


@pytest.mark.filterwarnings("ignore:Training interrupted", "ignore:Stochastic")
def test_a_fit_that_suppresses_sigint_is_not_scored_or_cached(tmp_path, monkeypatch):
    def make_search(**params):
        network = MLPClassifier((4,), max_iter=10, random_state=0)
        space = {"alpha": [0.1, 1.0]}
        return make_small_search(FairRandomSearchCV, network, space, n_iter=2, **params)

    epochs = []
    end_epoch = MLPClassifier._update_no_improvement_count

    def interrupt_fifth_fit(*args):
        epochs.append(end_epoch(*args))
        if len(epochs) == 42:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(
        MLPClassifier, "_update_no_improvement_count", interrupt_fifth_fit
    )
    search = make_search(memory=tmp_path)
    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit_search(search)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, original_handler)
    assert (len(epochs), len(get_scores(search))) == (42, 1)
    np.testing.assert_array_equal(
        get_scores(fit_search(make_search(memory=tmp_path))),
        get_scores(fit_search(make_search())),
    )
