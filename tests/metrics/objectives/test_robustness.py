import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score

from tests.metrics.objectives.fitted_context import FormulaRegressor, StubContext

rng = np.random.default_rng(0)
X = rng.normal(size=(1000, 3)) * [1, 10, 0.1]
signal = X @ [1, -0.1, 10] + rng.normal(size=1000)
y = (signal > 0).astype(int)
weights = rng.integers(1, 4, 1000).astype(float)
THRESHOLDS = (-1.0, 0.0, 0.7)


def test_adversarial_loss_of_linear_classifiers_is_exact():
    stages = [LogisticRegression().fit(X, labels) for labels in (y, X[:, 1] > X[:, 0])]
    context = StubContext(stages, X, y, thresholds=THRESHOLDS, sample_weight=weights)
    losses = context.compute_by_stage("adversarial_sensitivity", epsilon=0.02)
    for model, loss in zip(stages, losses, strict=True):
        max_change = 0.02 * np.abs(model.coef_[0]) @ np.ptp(X, axis=0)
        margins = (model.decision_function(X) - np.c_[list(THRESHOLDS)]) * (2 * y - 1)
        flipped = (margins > 0) & (margins < max_change)
        assert loss == pytest.approx(np.average(flipped, axis=1, weights=weights))
        assert loss.min() > 0


def test_adversarial_loss_of_linear_regression_is_exact():
    model = LinearRegression().fit(X, signal)
    max_change = 0.01 * np.abs(model.coef_) @ np.ptp(X, axis=0)
    clean = model.predict(X)
    worst = clean + max_change * np.sign(clean - signal)
    assert StubContext(model, X, signal).compute_value("adversarial_sensitivity") == (
        pytest.approx(r2_score(signal, clean) - r2_score(signal, worst))
    )


def test_multiclass_attack_comes_close_to_the_exact_loss():
    classes = pd.qcut(signal, 3, labels=False)
    model = LogisticRegression().fit(X, classes)
    scores = model.decision_function(X)
    margins = scores[np.arange(len(X)), classes, None] - scores
    slopes = np.abs(model.coef_[classes, None] - model.coef_)
    max_change = slopes @ (0.01 * np.ptp(X, axis=0))
    exact = model.score(X, classes) - (margins >= max_change).all(axis=1).mean()
    actual = StubContext(model, X, classes).compute_value("adversarial_sensitivity")
    assert 0.95 * exact <= actual <= exact + 1e-12


def test_single_perturbation_is_used_where_combined_ones_cancel():
    data = np.repeat([[0.5, 0.5], [10.5, 10.5]], 5, axis=0)

    def compute_output(X):
        perturbed = ~np.isin(X, data)
        return X[:, 0].round(-1) + (perturbed[:, 0] ^ perturbed[:, 1])

    context = StubContext(FormulaRegressor(compute_output), data, compute_output(data))
    assert context.compute_value("adversarial_sensitivity") == pytest.approx(1 / 25)


def test_noise_flips_the_expected_fraction_at_each_threshold():
    data = np.random.default_rng(1).normal(size=(5000, 3)) * [1, 10, 0.1]
    model = LogisticRegression().fit(X, y)
    scores = model.decision_function(data)
    labels = (scores >= 0).astype(int)
    noise_std = 0.1 * np.linalg.norm(model.coef_[0] * np.ptp(data, axis=0))
    margins = (scores - np.c_[list(THRESHOLDS)]) * (2 * labels - 1)
    expected = np.abs(((margins > 0) - norm.cdf(margins / noise_std)).mean(axis=1))
    context = StubContext(model, data, labels, thresholds=THRESHOLDS)
    (actual,) = context.compute_by_stage("perturbation_sensitivity", epsilon=0.1)
    assert actual == pytest.approx(expected, abs=0.02)
    assert not context.compute_by_stage("perturbation_sensitivity", epsilon=0).any()


def test_perturbations_below_an_integer_step_have_an_effect():
    data = np.tile(np.arange(21), 95)[:, None]
    context = StubContext(FormulaRegressor(lambda X: X[:, 0]), data, data[:, 0])
    # Each direction changes a value by 1 with probability 0.2; extremes have only one.
    perturbed = (19 * (1 - 0.8**2) + 2 * 0.2) / 21
    loss = context.compute_value("adversarial_sensitivity")
    assert loss == pytest.approx(perturbed / data.var(), rel=0.1)


@pytest.mark.parametrize("sample_weight", [None, weights])
def test_shift_is_the_worst_reweighted_half(sample_weight):
    model = LogisticRegression().fit(X, y)
    base = np.ones(len(X)) if sample_weight is None else sample_weight
    medians = np.median(np.repeat(X, base.astype(int), axis=0), axis=0)
    masks = [*(medians >= X).T, *(medians < X).T]
    is_correct = (model.decision_function(X) >= np.c_[list(THRESHOLDS)]) == y
    shifted = [np.average(is_correct, 1, base * (1 + 2 * mask)) for mask in masks]
    expected = np.average(is_correct, 1, base) - np.min(shifted, axis=0)
    context = StubContext(
        model, X, y, thresholds=THRESHOLDS, sample_weight=sample_weight
    )
    (actual,) = context.compute_by_stage("shift_sensitivity", factor=3)
    assert actual == pytest.approx(expected, abs=1e-3)


def test_shift_upweights_the_mispredicted_categories():
    data = pd.DataFrame({"c": ["a", "a", "b", None] * 10, "x": [1, -1, 1, -1] * 10})
    y_true = np.array([1, -1, 1, -1] * 10)
    model = FormulaRegressor(lambda X: X["x"] * (X["c"] == "a"))
    loss = StubContext(model, data, y_true).compute_value("shift_sensitivity")
    assert loss == pytest.approx(1 / 2 - 1 / 3)
