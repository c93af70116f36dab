import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.utils.estimator_checks import check_estimator
from xgboost import XGBClassifier

from skfair_search._estimators.encoders.table_encoder import TableEncoder
from skfair_search._estimators.training.fit_steps import trains_on_groups
from skfair_search._estimators.wrappers.label_encoding import LabelEncodedClassifier
from skfair_search._estimators.wrappers.reweighing import ReweighingClassifier

RNG = np.random.default_rng(0)
X, CODES = RNG.normal(size=(300, 3)), RNG.integers(3, size=300)
TOWNS = pd.DataFrame({"town": RNG.choice(list("abcdefghijklmno"), 300)})
NAN = np.nan


@pytest.mark.parametrize("labels", [["bad", "good"], [1, 2], ["a", "b", "c"]])
def test_label_encoding_equals_fitting_on_codes(labels):
    codes, weights = CODES % len(labels), np.abs(X[:, 0])
    unwrapped = XGBClassifier(n_estimators=3, n_jobs=1)
    model = LabelEncodedClassifier(unwrapped).fit(X, np.take(labels, codes), weights)
    unwrapped.fit(X, codes, sample_weight=weights)
    assert model.classes_.tolist() == labels
    assert_array_equal(model.predict_proba(X), unwrapped.predict_proba(X))
    assert_array_equal(model.predict(X), np.take(labels, unwrapped.predict(X)))


def test_groups_are_requested_only_for_an_estimator_that_trains_on_them():
    inner, groups = ReweighingClassifier(LogisticRegression()), X[:, 0] > 0
    assert not trains_on_groups(LabelEncodedClassifier(LogisticRegression()))
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(LabelEncodedClassifier(inner))
        model.fit(X, CODES, sensitive_features=groups)
    inner.fit(X, CODES, sensitive_features=groups)
    assert_array_equal(model.predict_proba(X), inner.predict_proba(X))


def test_label_encoding_passes_the_estimator_checks():
    check_estimator(LabelEncodedClassifier(LogisticRegression(tol=1e-10)))


RAW = {
    "count": [1, None, 3],
    "flag": [True, False, None],
    "job": ["b", None, "a"],
    "empty": [None, None, None],
    "same": ["x", "x", "x"],
}


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(RAW),
        pd.DataFrame(RAW).convert_dtypes(),
        pd.DataFrame(RAW).convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame(RAW).convert_dtypes().astype(object),
        pd.DataFrame(RAW).astype({"job": "category"}),
        pl.DataFrame(RAW),
        pl.DataFrame(RAW).cast({"job": pl.Categorical}),
        pd.DataFrame(RAW).to_numpy(),
        [list(row) for row in zip(*RAW.values(), strict=True)],
    ],
)
def test_every_container_type_is_encoded_identically(table):
    expected = [[1, 1, 0, 1, 0], [NAN, 0, 0, 0, 1], [3, NAN, 1, 0, 0]]
    encoder = TableEncoder()
    assert_array_equal(encoder.fit_transform(table, [0, 1, 0]), expected)
    for row in range(3):
        assert_array_equal(encoder.transform(table[row : row + 1]), [expected[row]])


def test_transform_accepts_unseen_and_missing_values():
    encoder = TableEncoder().fit(pd.DataFrame(RAW), [0, 1, 0])
    new = pd.DataFrame([[np.inf, pd.NA, "new", "text", 4]], columns=list(RAW))
    assert_array_equal(encoder.transform(new), [[NAN, NAN, 0, 0, 0]])
    names = ["count", "flag", "job=a", "job=b", "job=missing"]
    assert encoder.get_feature_names_out().tolist() == names
    with pytest.raises(ValueError, match="same order"):
        encoder.transform(new.iloc[:, ::-1])


def test_times_become_seconds():
    days = pd.DataFrame({"day": pd.to_datetime(["1970-01-02", None])})
    assert_array_equal(TableEncoder().fit_transform(days, [0, 1]), [[86_400], [NAN]])


@pytest.mark.parametrize(
    ("task", "target_type", "y"),
    [
        ("classification", "binary", CODES % 2),
        ("classification", "multiclass", CODES),
        ("regression", "continuous", CODES),
    ],
)
def test_high_cardinality_columns_match_target_encoder(task, target_type, y):
    new = pd.concat([TOWNS, pd.DataFrame({"town": ["unseen"]})])
    expected = (
        TargetEncoder(target_type=target_type, smooth=10).fit(TOWNS, y).transform(new)
    )
    assert_allclose(TableEncoder(task=task).fit(TOWNS, y).transform(new), expected)


@pytest.mark.parametrize(("n_levels", "width"), [(10, 10), (11, 1)])
def test_one_hot_encoding_is_limited_to_ten_levels(n_levels, width):
    table = [[f"level {i % n_levels}"] for i in range(300)]
    assert TableEncoder().fit_transform(table, CODES % 2).shape == (300, width)


def test_fit_transform_does_not_leak_the_target():
    teams, y = [[f"team {i // 5}"] for i in range(300)], X[:, 0]
    encoder = TableEncoder(task="regression", random_state=0)
    training = encoder.fit_transform(teams, y)
    assert abs(np.corrcoef(training[:, 0], y)[0, 1]) < 0.3
    assert np.corrcoef(encoder.transform(teams)[:, 0], y)[0, 1] > 0.35
    assert_array_equal(encoder.fit_transform(teams, y), training)


def test_standardize_scales_and_fills_with_the_mean():
    X_with_nan = np.where(X > 1, NAN, X)
    expected = np.nan_to_num(StandardScaler().fit_transform(X_with_nan))
    assert_allclose(
        TableEncoder(standardize=True).fit_transform(X_with_nan, CODES), expected
    )


def test_a_constant_table_keeps_one_column():
    encoded = TableEncoder(standardize=True).fit_transform([[NAN, 1]] * 2, [0, 1])
    assert_array_equal(encoded, [[0], [0]])


@pytest.mark.parametrize(
    ("table", "message"),
    [(csr_matrix(X), "sparse"), (X[:, 0], "rows and columns"), (X[:9], "X has 9")],
)
def test_invalid_tables_raise(table, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TableEncoder().fit(table, CODES)
