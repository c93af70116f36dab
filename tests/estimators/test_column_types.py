"""A search infers the type of each text column once, from the whole table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from skfair_search import (
    FairRandomSearchCV,
    ReweighingClassifier,
    TableEncoder,
    to_sklearn,
)
from tests.support import every_search, make_small_search

RANDOM = np.random.default_rng(0)
AMOUNTS = RANDOM.integers(10_000, 99_999, 240).astype(float)
AMOUNTS[0] = 1_250_000
Y = (AMOUNTS + RANDOM.normal(0, 9000, 240) > 55_000).astype(int)
GROUPS = RANDOM.integers(2, size=240)
TREE = DecisionTreeClassifier(random_state=0)
FORMATS = {
    "currency": "${:,.0f}".format,
    "thousands_comma": "{:,.0f}".format,
    "thousands_point": lambda amount: f"{amount:,.0f}".replace(",", "."),
    "trailing_minus": lambda amount: f"{abs(amount):.2f}" + "-" * int(amount < 0),
}


def make_table(values):
    return pd.DataFrame({"amount": values})


def fit_search(search_class, X, encoder=None, **params):
    pipeline = make_pipeline(encoder or TableEncoder(), TREE)
    space = {"decisiontreeclassifier__max_depth": [1, 2, 3, 4]}
    params |= {"error_score": "raise", "threshold": None}
    search = make_small_search(search_class, pipeline, space, **params)
    return search.fit(X, Y, sensitive_features=GROUPS)


@every_search
@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.slow
def test_text_amounts_score_as_numbers_in_every_fold(search_class, format_name):
    amounts = AMOUNTS - 50_000 if format_name == "trailing_minus" else AMOUNTS
    X = make_table(list(map(FORMATS[format_name], amounts)))
    search, expected = (
        fit_search(search_class, X),
        fit_search(search_class, make_table(amounts)),
    )
    for key in ("split0_test_score", "split1_test_score", "split2_test_score"):
        assert_array_equal(search.cv_results_[key], expected.cv_results_[key])
    # Only the first sample determines the notation.
    retrained = clone(search.best_estimator_).fit(X[1:], Y[1:])
    assert_allclose(retrained[0].transform(X), np.c_[amounts])
    assert_allclose(to_sklearn(retrained[0]).transform(X), np.c_[amounts])
    assert search.estimator[0].column_types is None


def test_nested_encoders_and_baselines_get_the_types():
    X = make_table(list(map(FORMATS["thousands_comma"], AMOUNTS)))
    encoder = make_column_transformer(
        (TableEncoder(), ["amount"]), (TableEncoder(), make_column_selector("absent"))
    )
    baseline = ReweighingClassifier(make_pipeline(TableEncoder(), TREE))
    search = fit_search(FairRandomSearchCV, X, encoder, baseline=baseline)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


@every_search
def test_one_error_names_each_invalid_column_and_value(search_class):
    texts = list(map(FORMATS["currency"], AMOUNTS[1:]))
    X = pd.DataFrame({"income": ["pending", *texts], "debt": [*texts, "see note"]})
    with pytest.raises(
        ValueError, match=r"'income'.*'pending'.*\n.*'debt'.*'see note'"
    ):
        fit_search(search_class, X)


def test_column_types_resolve_ambiguous_text():
    X = make_table(["1,234", "5,678"])
    encoder = TableEncoder(column_types={"amount": "decimal_comma"})
    assert_allclose(encoder.fit_transform(X, [0, 1]), [[1.234], [5.678]])
    with pytest.raises(ValueError, match=r"column_types\['amount'\] must be one of"):
        TableEncoder(column_types={"amount": "money"}).fit(X, [0, 1])


def test_a_saved_column_of_both_types_transforms_the_same():
    encoder = TableEncoder().fit(make_table(["a", "b"]), [0, 1])
    # Earlier releases could read a column as both a category and a number.
    encoder.quantities_[0], encoder.kept_[0] = ("number", "."), np.array([0, 4])
    encoder._from_text.add(0)
    X = make_table(["a", "$1,200", "12.50-"])
    expected = [[1, np.nan], [0, 1200], [0, np.nan]]
    assert_array_equal(encoder.transform(X), expected)
    assert_array_equal(to_sklearn(encoder).transform(X), expected)
