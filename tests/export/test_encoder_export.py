"""An exported TableEncoder reproduces the encoder's output, or raises."""

import pickle
from datetime import time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context

from skfair_search import TableEncoder, to_sklearn
from skfair_search.datasets import load_adult

pytestmark = pytest.mark.filterwarnings("error")

ADULT = load_adult(subset="test")
X, Y, NEW = ADULT.data[:400], ADULT.target[:400], ADULT.data[400:900]
UNSEEN_VALUES = ["other", "", "?", " n/a ", "NONE", None, np.nan, pd.NA]


def make_table(values):
    return pd.DataFrame({"c": values})


def fit_encoder(values, **params):
    column = pd.Series(values).take(list(range(len(values))) * 6)
    y = np.random.default_rng(0).random(len(column))
    return TableEncoder(task="regression", **params).fit(make_table(column), y)


def export_and_reload(encoder):
    saved = pickle.dumps(to_sklearn(encoder))
    assert b"skfair_search" not in saved
    return pickle.loads(saved)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("y", [Y, X["age"] % 3], ids=["binary", "multiclass"])
@pytest.mark.parametrize("container", ["default", "pandas", "polars"])
@pytest.mark.slow
def test_adult_has_the_same_values_and_names(standardize, y, container):
    encoder = TableEncoder(standardize=standardize).set_output(transform=container)
    exported = export_and_reload(encoder.fit(X, y))
    samples = NEW.assign(age=NEW["age"].mask(NEW.index % 7 == 0), fnlwgt=np.inf)[::-1]
    actual, expected = exported.transform(samples), encoder.transform(samples)
    assert type(actual) is type(expected)
    assert_array_equal(actual, expected)
    assert_array_equal(
        exported.get_feature_names_out(), encoder.get_feature_names_out()
    )
    if container == "pandas":
        pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda samples: samples.to_numpy(),
        lambda samples: samples.to_numpy().tolist(),
        lambda samples: samples.convert_dtypes(),
        lambda samples: samples.convert_dtypes(dtype_backend="pyarrow"),
        lambda samples: samples.astype({"workclass": "category", "age": "category"}),
        lambda samples: samples.rename(columns={"age": "a__b {c}"}),
    ],
)
@pytest.mark.slow
def test_output_matches_for_any_container(convert):
    encoder = TableEncoder().fit(convert(X), Y)
    exported = export_and_reload(encoder)
    assert_array_equal(
        exported.get_feature_names_out(), encoder.get_feature_names_out()
    )
    for samples in (convert(NEW), convert(NEW[:1])):
        assert_array_equal(exported.transform(samples), encoder.transform(samples))


@pytest.mark.parametrize("max_levels", [0, 10])
@pytest.mark.parametrize(
    ("training", "new"),
    [
        (["1", "2", "100", "0"], [1, 2.0, 100.0, 0, 10, "+0100.", "0.0"]),
        (["02134", "10001"], [2134, 10001]),
        (["7", "V45"], [7, "v45"]),
        (pd.Categorical([1, 2, None]), ["1", 2.0]),
        (pd.Categorical(["2.50", "3.00"]), [2.5, 3]),
        (pd.Categorical(pd.to_datetime(["2024-01-01", "2024-01-02"])), []),
        (["True", "False", "maybe"], [True, False]),
        ([" a b", " c", " ?"], [" A  b", "C "]),
        (["\xe9", "x"], ["e\u0301", "\uff58"]),
        (["ab", "AB", "c"], ["ab ", "AB", "Ab", "C"]),
        (["None", "NA", "na", None], ["none", "Na"]),
    ],
)
@pytest.mark.slow
def test_categories_are_matched_as_by_the_encoder(training, new, max_levels):
    encoder = fit_encoder(training, max_levels=max_levels)
    exported = export_and_reload(encoder)
    for values in (training, pd.Series([*new, *UNSEEN_VALUES], dtype=object)):
        samples = make_table(values)
        assert_array_equal(exported.transform(samples), encoder.transform(samples))


@pytest.mark.parametrize(
    "values",
    [
        [True, False],
        np.array([0.1, np.inf, 0.3], dtype="float32"),
        pd.array([1, None, 3], "Int64"),
        pd.to_datetime(["2024-01-31 12:00:00.5", None, "1960-02-01 00:00:00.0"]),
        pd.to_datetime(["2024-01-31", "2024-07-01"]).tz_localize("Europe/Paris"),
        pd.to_timedelta(["1 day", None, "-1s"]),
        pd.Series([timedelta(2), timedelta(-1, 5), None], dtype=object),
        ["1 days 00:00:01", "0:01:30", "2:00", "?"],
        [time(1), None],
        pd.PeriodIndex(["1970-02", None], freq="M"),
        ["1970-02", "1970Q1"],
        ["1970-01-02", "1970-01-02T01:00+01:00", "n/a"],
        ["31/01/1970", "01/02/1970", "1.2.1970", "1970-01-02"],
        ["1/31/1970", "1/2/1970 1:00 PM"],
        ["2-Jan-1970", "January 31, 1970", "Feb 1970"],
        ["39", " 50 ", "?"],
        [39, 0.5, "#N/A", "", "-"],
        ["1,234", "1,234.5", "1,00,000", "1'000"],
        ["$5", "($7.50)", "-$1", "\u22122", "5 $"],
        ["1.234", "0,5", "12,50-"],
        ["50%", "12.3 %", "(5%)"],
        ["TRUE", "false", "?"],
    ],
)
@pytest.mark.slow
def test_quantities_are_parsed_as_by_the_encoder(values):
    encoder, samples = fit_encoder(values), make_table(values)
    actual = export_and_reload(encoder).transform(samples)
    assert_allclose(actual, encoder.transform(samples), rtol=1e-15)


@pytest.mark.parametrize(
    ("training", "new"),
    [
        ([1, 2], ["$5"]),
        ([1, 2], pd.to_datetime(["2024-01-01"])),
        (["1.5", "2.5", "?"], ["0,5"]),
        (["1.5", "2.5", "?"], ["many"]),
        ([*map(str, range(20))], ["1,234.5"]),
        (["2024-01-01", "2024-01-02"], ["01/02/2024", "31/01/2024"]),
    ],
)
def test_values_in_another_format_raise(training, new):
    with pytest.raises((ValueError, TypeError)):
        export_and_reload(fit_encoder(training)).transform(make_table(new))


DICTIONARY_TABLE = pa.table(
    {"c": pa.array(["a", "None", None] * 6).dictionary_encode()}
)


@pytest.mark.parametrize(
    "samples",
    [
        DICTIONARY_TABLE,
        DICTIONARY_TABLE.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_arrow(DICTIONARY_TABLE),
        make_table(pd.Categorical([2**60 + 1, 2**60 + 2, None] * 6)),
    ],
)
def test_a_null_category_stays_missing(samples):
    encoder = TableEncoder().fit(samples, [0, 1] * 9)
    assert_array_equal(
        export_and_reload(encoder).transform(samples), encoder.transform(samples)
    )


def test_hashed_categories_are_not_exported_as_text():
    encoder = fit_encoder([f"{i}@example.org" for i in range(12)])
    assert b"example.org" not in pickle.dumps(to_sklearn(encoder))


def test_a_global_output_setting_does_not_reach_the_inner_steps():
    encoder = TableEncoder().fit(X, Y)
    with config_context(transform_output="pandas"):
        actual = to_sklearn(encoder).transform(NEW)
        pd.testing.assert_frame_equal(actual, encoder.transform(NEW))
