"""TableEncoder on raw tables, such as CSV and spreadsheet exports."""

import io
import pickle
from datetime import time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.utils import estimator_checks

from skfair_search import TableEncoder, presets
from skfair_search.datasets import load_adult

pytestmark = pytest.mark.filterwarnings("error", "ignore:X .* feature names")

NAN, DAY = np.nan, 86_400
JAN_2, JAN_31, FEB_1 = DAY, 30 * DAY, 31 * DAY
ADULT = load_adult(subset="test")
X, Y = ADULT.data[:400], ADULT.target[:400]


def make_table(values):
    return pd.DataFrame({"c": values})


def fit_encoder(values, **params):
    return TableEncoder(**params).fit(make_table(values), np.arange(len(values)) % 2)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.to_timedelta(["1 day", None, "1s"]), [DAY, NAN, 1]),
        (pd.Series([timedelta(1), None], dtype=object), [DAY, NAN]),
        (pd.array([timedelta(1), None], "duration[s][pyarrow]"), [DAY, NAN]),
        (["1 days 00:00:01", "0:01:30", "2:00", "?"], [DAY + 1, 90, 7200, NAN]),
        ([time(1), None], [3600, NAN]),
        (pd.PeriodIndex(["1970-02", None], freq="M"), [FEB_1, NAN]),
        (["1970-02", "1970Q1"], [FEB_1, 0]),
        (["1970-01-02", "1970-01-02T01:00+01:00", "n/a"], [JAN_2, JAN_2, NAN]),
        (["31/01/1970", "01/02/1970"], [JAN_31, FEB_1]),
        (["31.01.1970", "1.2.1970"], [JAN_31, FEB_1]),
        (["1/31/1970", "1/2/1970 1:00 PM"], [JAN_31, JAN_2 + 13 * 3600]),
        (["2-Jan-1970", "January 31, 1970", "Feb 1970"], [JAN_2, JAN_31, FEB_1]),
        ([pd.Timestamp("1970-01-02"), "?"], [JAN_2, NAN]),
        (["39", " 50 ", "?"], [39, 50, NAN]),
        ([39, 0.5, "#N/A", "", "-"], [39, 0.5, NAN, NAN, NAN]),
        (["1,234", "1,234.5", "1,00,000"], [1234, 1234.5, 100_000]),
        (["1.234", "0,5", "1\xa0234,5"], [1234, 0.5, 1234.5]),
        (["$5", "($7.50)", "-$1", "\u22122"], [5, -7.5, -1, -2]),
        (["50%", "0.1 %"], [0.5, 0.001]),
        (["$67,349", "$5"], [67_349, 5]),
        (["12.50-", "$1,200-", "3"], [-12.5, -1200, 3]),
        (["TRUE", "false", "?"], [1, 0, NAN]),
    ],
)
@pytest.mark.slow
def test_quantities_become_numbers_or_seconds(values, expected):
    encoder = TableEncoder()
    encoded = encoder.fit_transform(make_table(values), np.arange(len(values)) % 2)
    assert_allclose(encoded, np.c_[expected])
    for row, value in enumerate(expected):
        assert_allclose(encoder.transform(make_table(values)[row : row + 1]), [[value]])


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
def test_polars_and_arrow_times_become_seconds(library):
    frame = library({"wait": [timedelta(1), None], "at": [None, time(1)]})
    assert_array_equal(
        TableEncoder().fit_transform(frame, [0, 1]), [[DAY, NAN], [NAN, 3600]]
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024' does not tell its order"),
        (["31/01/2024", "01/31/2024"], "one notation, but got '01/31/2024'"),
        (["31/01/24", "15/02/68"], "four-digit year.*'31/01/24'"),
        (["1,234", "12"], "'1,234' does not tell its decimal mark"),
        (["1,5", "1.5"], "one notation, but got '1,5'"),
        ([*map(str, range(20)), "refused"], "got 'refused'"),
        (["$1", "€1"], "currencies"),
        ([[1], [2]], "lists"),
    ],
)
def test_ambiguous_values_raise_with_the_column_name(values, cause):
    with pytest.raises(ValueError, match=f"column 'c' .*{cause}"):
        fit_encoder(values)


@pytest.mark.parametrize(
    ("training", "new", "cause"),
    [
        ([1, 2], ["many"], "got 'many'"),
        ([1, 2], ["1,234"], "decimal mark"),
        ([1, 2], pd.to_datetime(["2024-01-01"]), "holds times, but held numbers"),
        (["2024-01-01", "2024-01-02"], [45292], "holds numbers, but held times"),
        (["31/01/2024", "01/02/2024"], ["01/31/2024"], "got '01/31/2024'"),
        (["01", "1"], [1], "several codes"),
        (["female", "male"], [0, 1], "only words"),
    ],
)
def test_unparsable_new_values_raise_with_the_column_name(training, new, cause):
    with pytest.raises(ValueError, match=f"column 'c' .*{cause}"):
        fit_encoder(training).transform(make_table(new))


@pytest.mark.parametrize("max_levels", [0, 10])
@pytest.mark.parametrize(
    ("training", "new"),
    [
        (["1", "2"], [1, 2]),
        (["1", "2"], [1.0, 2.0]),
        (["02134", "10001"], [2134, 10001]),
        (["7", "V45"], [7, "V45"]),
        (pd.Categorical([1, 2]), ["1", "2"]),
        (pd.Categorical(["2.50", "3.00"]), [2.5, 3]),
        (["True", "False"], [True, False]),
        (["a b", "c"], [" A  b", "C "]),
        (["\xe9", "x"], ["e\u0301", "\uff58"]),
        (["a", "A"], ["a ", "A"]),
        (["a", "?"], ["a", None]),
        (["a", None], ["a", "NA"]),
    ],
)
def test_level_lookup_ignores_dtype_and_whitespace(training, new, max_levels):
    encoder = fit_encoder(pd.Series(training).take([0, 1] * 10), max_levels=max_levels)
    expected = encoder.transform(make_table(training))
    assert expected[0, 0] != expected[1, 0]
    assert_array_equal(encoder.transform(make_table(new)), expected)


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ([*map(str, range(20)), "?"], ["c"]),
        ([*map(str, range(20))], ["c"]),
        ([*map(str, range(20)), *map("A{}".format, range(11))], ["c_target0"]),
        ([*map("{:03}".format, range(20)), "?"], ["c_target0"]),
        (["1", 1, "2"], ["c=1", "c=2"]),
        (["1", "2", "3+"], ["c=1", "c=2", "c=3+"]),
        (["None", "NA", "?"], ["c=NA", "c=None", "c=missing"]),
    ],
)
def test_digits_are_numbers_unless_they_are_codes(values, names):
    assert fit_encoder(values * 5).get_feature_names_out().tolist() == names


@pytest.mark.parametrize(
    "frame",
    [
        make_table(pd.Categorical(["0.5", "1.5"])),
        pl.DataFrame({"c": ["0.5", "1.5"]}, schema={"c": pl.Categorical}),
        pa.table({"c": pa.array([0.5, 1.5]).dictionary_encode()}),
    ],
)
def test_a_categorical_dtype_skips_type_inference(frame):
    assert_array_equal(TableEncoder().fit_transform(frame, [0, 1]), np.eye(2))


@pytest.mark.parametrize("n_addresses", [3, 400])
def test_identifiers_are_not_stored(n_addresses):
    emails = [f"person{i}@example.org" if i < n_addresses else None for i in range(400)]
    encoder = TableEncoder().fit(X.assign(email=emails, owner="me@example.org"), Y)
    assert b"example.org" not in pickle.dumps(encoder)
    unseen_emails = [email and f"other {email}" for email in emails]
    assert_array_equal(
        encoder.transform(X.assign(email=emails, owner="")),
        encoder.transform(X.assign(email=unseen_emails, owner="")),
    )


def test_target_encoded_levels_need_five_samples_and_are_hashed():
    sizes = [1, 2, 3, 4, 5, 6]
    emails = np.repeat([f"{size}@example.org" for size in sizes], sizes).tolist()
    y = np.arange(22.0)
    encoder = TableEncoder(task="regression", max_levels=2)
    encoder.fit(make_table([*emails, None]), y)
    assert b"example.org" not in pickle.dumps(encoder)
    has_mean = encoder.transform(make_table([*emails, None]))[:, 0] != y.mean()
    assert has_mean.tolist() == [False] * 10 + [True] * 11 + [False]


@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_scikit_learns_checks_of_named_output(check):
    getattr(estimator_checks, check)("TableEncoder", TableEncoder())


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosters_take_the_output_as_a_data_frame(library):
    levels = np.resize(np.array(["[0, 9)", "<5", '{"a": 1}', "missing", None]), len(X))
    frame = X.assign(band=levels)
    model = presets.boosting(library=library)[0]
    expected = model.fit(frame, Y).predict_proba(frame)
    with config_context(transform_output="pandas"):
        assert model[0].transform(frame[5:]).index.equals(frame.index[5:])
        assert_array_equal(model.fit(frame, Y).predict_proba(frame), expected)


def test_an_encoder_saved_by_the_first_release_transforms_the_same():
    encoder = TableEncoder.__new__(TableEncoder)
    encoder.__setstate__(
        {
            **TableEncoder(max_levels=2).get_params(),
            "n_features_in_": 3,
            "levels_": {1: {" a": 0, "a": 1}, 2: {"1": 0, "2": 1, "?": 2}},
            "tables_": {1: np.eye(4), 2: np.c_[[0.1, 0.2, 0.3, 0.4, 0.5]]},
            "kept_": {0: np.array([0]), 1: np.array([0, 1]), 2: np.array([0])},
            "center_": np.zeros(4),
            "scale_": np.ones(4),
        }
    )
    encoder = pickle.loads(pickle.dumps(encoder))
    frame = [[pd.Timestamp("1970-01-02"), " a", "?"], [None, "A", 1]]
    assert_array_equal(encoder.transform(frame), [[DAY, 1, 0, 0.3], [NAN, 0, 0, 0.4]])
    names = ["x0", "x1= a", "x1=a", "x2_target0"]
    assert encoder.get_feature_names_out().tolist() == names


def save_with_one_placeholder(frame):
    return frame.astype({"age": object}).fillna({"age": "?"}).to_csv(index=False)


@pytest.mark.parametrize(
    "save",
    [
        save_with_one_placeholder,
        lambda frame: frame.to_csv(index=False, na_rep="?"),
        lambda frame: frame.to_csv(index=False, na_rep=" "),
        lambda frame: frame.assign(race=" " + frame["race"]).to_csv(index=False),
        lambda frame: frame.assign(
            fnlwgt=frame["fnlwgt"].map("${:,.2f}".format)
        ).to_csv(index=False),
    ],
)
@pytest.mark.slow
def test_adult_is_encoded_the_same_however_it_was_saved(save):
    clean = X.assign(age=X["age"].mask(X.index == 3))
    saved = pd.read_csv(io.StringIO(save(clean)))
    expected = TableEncoder().fit(clean, Y).transform(clean)
    for training, new in [(saved, saved), (saved, clean), (clean, saved)]:
        assert_array_equal(TableEncoder().fit(training, Y).transform(new), expected)
