import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.metrics.objectives.fitted_context import FormulaRegressor, StubContext

X = np.random.default_rng(0).uniform(-1, 1, (3000, 4))


def compute_objective(name, formula, X=X, **options):
    return StubContext(FormulaRegressor(formula), X, **options).compute_value(name)


@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_linear_model_on_correlated_columns(n_classes):
    data = np.exp(X.cumsum(axis=1))
    y = data @ [1, -2, 3, 0.5]
    if n_classes:
        y = pd.qcut(y, n_classes, labels=False)
    model = LogisticRegression(C=0.01) if n_classes else LinearRegression()
    context = StubContext(model.fit(data, y), data, y)
    assert context.compute_value("interaction_strength") == pytest.approx(0, abs=1e-20)
    assert context.compute_value("main_effect_complexity") == pytest.approx(1)
    assert len(context.batch_sizes) == 1


@pytest.mark.parametrize("n_levels", [2, 60])
def test_linear_model_with_categories_and_missing_values(n_levels):
    levels = pd.cut(X[:, 1], n_levels).astype(str)
    data = pd.DataFrame({"x": np.where(X[:, 2] > 0.7, np.nan, X[:, 0]), "c": levels})
    y = (X[:, 0] + X[:, 1] + X[:, 3] > 0).astype(int)
    encode = make_column_transformer(
        (SimpleImputer(add_indicator=True), ["x"]), (OneHotEncoder(), ["c"])
    )
    context = StubContext(
        make_pipeline(encode, LogisticRegression()).fit(data, y), data
    )
    assert context.compute_value("interaction_strength") == pytest.approx(0, abs=1e-20)
    is_one = context.compute_value("main_effect_complexity") == pytest.approx(1)
    assert is_one == (n_levels == 2)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda X: X[:, 0] * X[:, 1], 1),
        (lambda X: X[:, 0] * X[:, 1] + X[:, 2], (1 / 9) / (1 / 9 + 1 / 3)),
        (lambda X: X[:, 0] ** 2 + np.sin(3 * X[:, 1]), 0),
    ],
)
def test_interaction_closed_forms(formula, expected):
    assert compute_objective("interaction_strength", formula) == pytest.approx(
        expected, abs=0.03
    )


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda X: X[:, 0] > 0.2, 1),
        (lambda X: np.maximum(X[:, 0], 0), 2),
        (lambda X: np.abs(X[:, 0]), 3),
        (lambda X: np.sin(20 * X[:, 0]), 9),
        # The variances are 4 / 12 and 1 / 3.
        (lambda X: 2 * np.abs(X[:, 0]) + X[:, 1], (3 + 1) / 2),
    ],
)
def test_complexity_closed_forms(formula, expected):
    value = compute_objective("main_effect_complexity", formula)
    assert value == pytest.approx(expected, abs=0.05)


def test_categories_with_equal_effects_share_a_parameter():
    data = pd.DataFrame({"c": list("abcdef") * 20})
    effect = dict(zip("abcdef", [0, 1, 2, 0, 1, 2], strict=True))
    assert (
        compute_objective("main_effect_complexity", lambda X: X["c"].map(effect), data)
        == 2
    )


def test_sample_weights_are_applied():
    def compute_output(X):
        return np.where(X[:, 0] > 0, X[:, 1], X[:, 1] * X[:, 2])

    weights = np.where(X[:, 0] > 0, 1, 1e-6)
    assert compute_objective("interaction_strength", compute_output) > 0.2
    assert (
        compute_objective("interaction_strength", compute_output, sample_weight=weights)
        < 0.05
    )


@pytest.mark.parametrize(
    "name", ["interaction_strength", "main_effect_complexity", "features_used"]
)
def test_units_do_not_matter_and_a_constant_scores_zero(name):
    small = compute_objective(name, lambda X: 1e-12 * np.exp(X[:, 0] + X[:, 1]))
    large = compute_objective(name, lambda X: 1e6 * np.exp(X[:, 0] + X[:, 1]) + 5)
    assert small == pytest.approx(large)
    assert compute_objective(name, lambda X: np.full(len(X), 0.1)) == 0


def test_features_used_is_a_fraction_of_the_columns():
    assert compute_objective("features_used", lambda X: X[:, 0] * X[:, 3]) == 0.5


def test_features_that_affect_one_sample_are_counted():
    data = X.copy()
    data[1:, 0] = 0
    data[5, 1] = np.nan

    def compute_output(X):
        return X[:, 0] + np.isnan(X[:, 1]) + (X[:, 2] == data[:, 2].max())

    assert compute_objective("features_used", compute_output, data) == 0.75
