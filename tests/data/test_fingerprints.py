import pickle
from functools import partial
from threading import Lock

import cloudpickle
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from skfair_search._data.hashing.fingerprints import (
    compute_data_fingerprint,
    compute_fingerprint,
)
from tests.search.workloads import start_python, wait_for_process
from tests.support import make_biased_data

SCRIPT = """
import numpy as np
from dataclasses import dataclass
from enum import Enum
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.metaestimators import available_if

COSTS = {"miss": 5}
SCALE = 2
log = []
n_calls = 0

class Side(Enum):
    LEFT = 17

@dataclass
class Options:
    depth: int = 19

def helper(x, *, power=3):
    return x**power if x in {"a", "b", "c", "d"} else helper(x - 1)

class Base(TransformerMixin, BaseEstimator):
    def transform(self, X):
        return np.sqrt(X)

class Model(Base):
    offset = 7
    n_fits = 0

    def fit(self, X=None):
        global n_calls
        n_calls += 1
        Model.n_fits += 1
        log.append(X)

    def predict(self, X):
        return [helper(x) * SCALE * COSTS["miss"] for x in X], Side.LEFT, Options()

    @property
    def width(self):
        return 11

    @staticmethod
    def floor():
        return 13

    @available_if(lambda self: True)
    def score(self):
        return 23
"""
X, y, _ = make_biased_data(60)


def make_model(source, module="__main__"):
    namespace = {"__name__": module}
    exec(source, namespace)
    return namespace["Model"]()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"miss": 5', '"miss": 6'),
        ("SCALE = 2", "SCALE = 3"),
        ("power=3", "power=4"),
        ("x - 1", "x - 2"),
        ("np.sqrt", "np.log"),
        ("offset = 7", "offset = 8"),
        ("return 11", "return 12"),
        ("return 13", "return 14"),
        ("= 17", "= 18"),
        ("= 19", "= 20"),
        ("return 23", "return 24"),
    ],
)
def test_editing_a_script_changes_the_fingerprint(old, new):
    original = compute_fingerprint(make_model(SCRIPT))
    assert compute_fingerprint(make_model("\n# A comment.\n" + SCRIPT)) == original
    assert compute_fingerprint(make_model(SCRIPT.replace(old, new))) != original


def test_editing_an_imported_module_changes_the_fingerprint():
    edited = SCRIPT.replace("x - 1", "x - 2")
    first, again, other = (make_model(s, __name__) for s in (SCRIPT, SCRIPT, edited))
    assert (
        compute_fingerprint(first)
        == compute_fingerprint(again)
        != compute_fingerprint(other)
    )


def test_running_code_does_not_change_the_fingerprint():
    model = make_model(SCRIPT)
    before = compute_fingerprint(model)
    model.fit()
    assert compute_fingerprint(model) == before


def test_pickled_code_has_the_same_fingerprint():
    saved = cloudpickle.dumps(make_model(SCRIPT))
    assert compute_fingerprint(pickle.loads(saved)) == compute_fingerprint(
        make_model(SCRIPT)
    )


def make_adder(amount):
    return lambda value: value + amount


def make_frozen_forest(seed):
    return clone(
        FrozenEstimator(RandomForestClassifier(2, random_state=seed).fit(X, y))
    )


SETTINGS = {
    "closure": make_adder,
    "partial": lambda n: partial(np.round, decimals=n),
    "bound method": lambda n: LogisticRegression(C=n).fit,
    "frozen": make_frozen_forest,
    "output": lambda n: StandardScaler().set_output(
        transform=["pandas", "polars"][n - 1]
    ),
    "type": lambda n: [1, 1.0][n - 1],
    "long array": lambda n: np.where(np.arange(5000) == 2500, n, 0),
    "set": lambda n: {"a", "b", n},
    "series index": lambda n: pd.Series([1.0], index=[n]),
}


@pytest.mark.parametrize("make", SETTINGS.values(), ids=SETTINGS)
def test_settings_fingerprints_are_distinct_and_stable_under_pickling(make):
    copied = pickle.loads(cloudpickle.dumps(make(1)))
    assert (
        compute_fingerprint(make(1))
        == compute_fingerprint(copied)
        != compute_fingerprint(make(2))
    )


def test_identity_and_layout_do_not_matter():
    model = LogisticRegression()
    assert compute_fingerprint([model, model]) == compute_fingerprint(
        [model, clone(model)]
    )
    assert compute_fingerprint({"a": np.int64(1), "b": X}) == compute_fingerprint(
        {"b": np.asfortranarray(X), "a": 1}
    )


def test_unpicklable_values_get_unique_fingerprints():
    lock = Lock()
    assert compute_fingerprint(lock) != compute_fingerprint(lock)


def test_unpicklable_function_equals_only_itself():
    first, second = make_adder(Lock()), make_adder(Lock())
    assert (
        compute_fingerprint(first)
        == compute_fingerprint(first)
        != compute_fingerprint(second)
    )


def make_tables():
    levels = ["a", "b"]
    frame = pd.DataFrame(X, columns=list("abcd"))
    return [
        X,
        X[::-1],
        X.reshape(-1, 2),
        np.zeros(4),
        np.zeros(4, dtype=int),
        sparse.csr_array(X),
        sparse.csr_array(X[::-1]),
        frame,
        frame.rename(columns={"a": "e"}),
        frame.rename(columns={"a": 1}),
        frame.rename(columns={"a": "1"}),
        pl.DataFrame({"a": levels}),
        pl.DataFrame({"b": levels}),
        pl.DataFrame({"a": levels}, schema={"a": pl.Enum(levels)}),
        pl.DataFrame({"a": levels}, schema={"a": pl.Enum(levels[::-1])}),
        pd.DataFrame({"a": pd.Categorical(levels, levels)}),
        pd.DataFrame({"a": pd.Categorical(levels, levels[::-1])}),
        pd.DataFrame({"a": pd.Categorical(levels, levels, ordered=True)}),
        pd.Series([1, 2], dtype=object),
        pd.Series(["1", "2"], dtype=object),
        pd.MultiIndex.from_product([levels, levels]),
        ["ab", "c"],
        ["a", "bc"],
        [{"a": 1}, {"b": {"c", "d", "e"}}],
        [],
        None,
    ]


def test_data_fingerprints_are_distinct_and_stable_under_pickling():
    fingerprints = list(map(compute_data_fingerprint, make_tables()))
    assert len(set(fingerprints)) == len(fingerprints)
    assert (
        list(map(compute_data_fingerprint, pickle.loads(pickle.dumps(make_tables()))))
        == fingerprints
    )
    assert compute_data_fingerprint(np.asfortranarray(X)) == fingerprints[0]


def compute_fingerprints():
    settings = [make_model(SCRIPT), *(make(1) for make in SETTINGS.values())]
    return [
        *map(compute_fingerprint, settings),
        *map(compute_data_fingerprint, make_tables()),
    ]


@pytest.mark.slow
def test_fingerprints_are_equal_across_processes():
    code = "from tests.data.test_fingerprints import *; print(*compute_fingerprints())"
    output, _ = wait_for_process(start_python("-c", code, PYTHONHASHSEED="123"))
    assert output.split() == compute_fingerprints()
