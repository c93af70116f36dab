"""Irregular group names and class labels, in searches and in reports."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from skfair_search import (
    Attribute,
    FairlearnClassifier,
    FairRandomSearchCV,
    audit,
    certify,
    write_report,
)
from tests.support import every_search, make_biased_data, make_small_search

X, Y, CODES = make_biased_data(n_groups=4)
CODES = np.unique(CODES, return_inverse=True)[1]
NEW_X = X + np.random.default_rng(1).normal(scale=0.1, size=X.shape)
COMPOSED, DECOMPOSED = "M\u00e9tis", "Me\u0301tis"
BANDS = pd.cut(CODES * 10 + 5, [0, 20, 40])
CONSTRAINTS = {"selection_rate_difference": 0.99}
# The sensitive features, `compare`, and the expected group labels.
CASES = {
    "unicode": (
        {"a": np.array([COMPOSED, DECOMPOSED, "x", "x"])[CODES]},
        [Attribute("a", reference=DECOMPOSED)],
        {f"a={COMPOSED}", "a=x"},
    ),
    "interval": (
        {"a": BANDS},
        [Attribute("a", reference=pd.Interval(20, 40))],
        {"a=(0, 20]", "a=(20, 40]"},
    ),
    "interval_intersection": (
        {"a": BANDS, "b": CODES % 2},
        [Attribute(["a", "b"], reference=(pd.Interval(20, 40), 1.0))],
        {f"a & b={band}, {b}" for band in BANDS.categories for b in (0, 1)},
    ),
    "boolean_and_integer": (
        {"a": CODES > 1, "b": CODES % 2},
        [Attribute("a", reference=True), Attribute("b", reference=1)],
        {"a=True", "a=False", "b=0", "b=1"},
    ),
    "commas": (
        {
            "a": np.array(["x, y", "x"])[CODES % 2],
            "b": np.array(["z", "y, z"])[CODES % 2],
        },
        [Attribute(["a", "b"], reference=("x", "y, z"))],
        {'a & b="x, y", z', 'a & b=x, "y, z"'},
    ),
    "mixed_types": (
        {"a": np.array([1, 2.5, "x", "x"], dtype=object)[CODES]},
        None,
        {1, 2.5, "x"},
    ),
}


def fit_case(search_class, case):
    columns, compare, expected = CASES[case]
    features = pd.DataFrame(columns)
    search = make_small_search(
        search_class, compare=compare, fairness="selection_rate_difference"
    )
    return search.fit(X, Y, sensitive_features=features), features, expected


@every_search
@pytest.mark.parametrize("case", CASES)
def test_each_group_has_a_distinct_label(search_class, case):
    search, _, expected = fit_case(search_class, case)
    assert len(search.groups_) == len(expected)
    assert set(search.groups_) == expected


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_audit_certify_and_report_keep_the_groups(case, tmp_path):
    search, features, expected = fit_case(FairRandomSearchCV, case)
    data = {"X": NEW_X, "y": Y, "sensitive_features": features}
    table = audit(search, **data)
    if search.compare:
        labels = [f"{attribute}={group}" for attribute, group in table.index]
        assert table["is_reference"].sum() == len(search.compare)
    else:
        labels = table.index.tolist()
    assert sorted(labels, key=str) == sorted(expected, key=str)
    assert certify(search, **data, constraints=CONSTRAINTS).passed
    write_report(search, tmp_path / "report.html", **data)
    assert (tmp_path / "report.html").stat().st_size


@pytest.mark.filterwarnings("ignore::DeprecationWarning:fairlearn")
def test_a_group_is_found_in_another_unicode_form_at_prediction():
    from fairlearn.postprocessing import ThresholdOptimizer

    composed, decomposed = (np.where(CODES > 1, n, "x") for n in (COMPOSED, DECOMPOSED))
    mitigator = ThresholdOptimizer(estimator=LogisticRegression())
    model = FairlearnClassifier(mitigator, random_state=0)
    model.fit(X, Y, sensitive_features=decomposed)
    expected = model.predict(X, sensitive_features=decomposed)
    assert_array_equal(model.predict(X, sensitive_features=composed), expected)
    # Earlier releases saved the names without normalization.
    model.group_sizes_ = {
        name.replace(COMPOSED, DECOMPOSED): size
        for name, size in model.group_sizes_.items()
    }
    assert_array_equal(model.predict(X, sensitive_features=composed), expected)


@every_search
def test_mixed_label_types_raise(search_class):
    y = pd.Series([*Y[:-1], "Total"], dtype=object)
    with pytest.raises(ValueError, match=r"mix text \('Total'\)"):
        make_small_search(search_class).fit(X, y, sensitive_features=CODES)


@every_search
def test_a_singleton_class_is_named_and_the_search_completes(search_class):
    y = np.append(Y[:-1], 288)
    with pytest.warns(UserWarning, match="only one sample of 288"):
        search = make_small_search(search_class, cv=KFold(3)).fit(
            X, y, sensitive_features=CODES
        )
    assert np.isfinite(search.best_score_)


@pytest.mark.parametrize("function", [audit, certify, write_report])
@pytest.mark.slow
def test_labels_that_the_model_lacks_are_named(function, tmp_path):
    search = make_small_search(FairRandomSearchCV).fit(X, Y, sensitive_features=CODES)
    params = {"X": NEW_X, "sensitive_features": CODES}
    if function is certify:
        params["constraints"] = {"accuracy": 0.1}
    paths = [tmp_path / "report.html"] if function is write_report else []
    with pytest.raises(ValueError, match="y and the model's classes_ mix text"):
        function(search, *paths, y=Y.astype(str), **params)
    with pytest.warns(UserWarning, match="only one sample of 288"):
        function(search, *paths, y=np.append(Y[:-1], 288), **params)
