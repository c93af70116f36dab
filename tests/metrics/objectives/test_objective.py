import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skfair_search._data.dataset import Dataset
from skfair_search._data.target import Target
from skfair_search._metrics.objectives import inference_cost
from skfair_search._metrics.objectives.objective import OBJECTIVE_NAMES, make_objective
from tests.metrics.objectives.fitted_context import FormulaRegressor, StubContext

TABULAR_OBJECTIVES = OBJECTIVE_NAMES[:6]
rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
y = (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(int)


@pytest.fixture(scope="module")
def fitted_stages():
    frame = pd.DataFrame(
        {
            "x": np.where(X[:, 1] > 1, np.nan, X[:, 0]),
            "z": X[:, 2],
            "code": np.digitize(X[:, 1], [-1, 0, 1]) ** 2,
            "text": rng.choice(["a", "b", None], 300),
            "category": pd.Categorical(rng.choice(["u", "v"], 300)),
            "flag": X[:, 0] > 0,
            "constant": 1.0,
        }
    )
    encode = make_column_transformer(
        (SimpleImputer(), ["x", "z", "constant"]),
        (OneHotEncoder(), ["code", "text", "category", "flag"]),
    )
    stages = [
        make_pipeline(
            encode, GradientBoostingClassifier(n_estimators=n, random_state=0)
        )
        for n in (2, 30)
    ]
    return frame, [stage.fit(frame, y) for stage in stages]


@pytest.mark.parametrize("name", TABULAR_OBJECTIVES)
@pytest.mark.slow
def test_each_stage_and_rule_has_the_value_of_that_model_alone(name, fitted_stages):
    frame, stages = fitted_stages
    before, thresholds = frame.copy(), (-0.1, 0.1)
    actual = StubContext(stages, frame, y, thresholds=thresholds).compute_by_stage(
        name, n_samples=200
    )
    expected = [
        StubContext(stage, frame, y, thresholds=(threshold,)).compute_value(
            name, n_samples=200
        )
        for stage in stages
        for threshold in thresholds
    ]
    assert actual.ravel() == pytest.approx(expected)
    assert actual.any()
    assert make_objective(name).depends_on_cut == name.endswith("sensitivity")
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("name", TABULAR_OBJECTIVES)
@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.DataFrame,
        sparse.csr_matrix,
        sparse.csc_array,
        np.ndarray.tolist,
        lambda X: X.astype(object),
        lambda X: pa.table(dict(zip("abc", X.T, strict=True))),
    ],
)
def test_the_container_does_not_matter(name, convert):
    def compute_output(table):
        values = table.toarray() if sparse.issparse(table) else np.asarray(table)
        return values[:, 0] * values[:, 1] + values[:, 0] ** 2

    def compute_objective(table):
        return StubContext(FormulaRegressor(compute_output), table, y).compute_value(
            name, n_samples=100
        )

    assert compute_objective(convert(X)) == pytest.approx(compute_objective(X))


@pytest.mark.parametrize("name", TABULAR_OBJECTIVES)
@pytest.mark.slow
def test_zero_weight_samples_are_ignored(name, fitted_stages):
    frame, stages = fitted_stages
    mask = X[:, 2] < 1
    weighted = StubContext(stages[1], frame, y, sample_weight=3.0 * mask)
    dropped = StubContext(stages[1], frame[mask], y[mask])
    assert weighted.compute_value(name) == pytest.approx(dropped.compute_value(name))


@pytest.mark.parametrize("name", TABULAR_OBJECTIVES)
def test_the_number_of_predicted_samples_is_bounded(name):
    data = np.random.default_rng(0).normal(size=(20_000, 6))
    context = StubContext(FormulaRegressor(lambda X: X[:, 0]), data, data[:, 1])
    context.compute_by_stage(name)
    assert sum(context.batch_sizes) < 11_000
    assert len(context.batch_sizes) <= 4


def test_model_size_is_the_pickle_length_per_stage(fitted_stages):
    frame, stages = fitted_stages
    sizes = StubContext(stages, frame, y).compute_by_stage("model_size").ravel()
    assert sizes == pytest.approx([len(pickle.dumps(s)) for s in stages], rel=0.02)


def test_predict_time_is_the_fastest_call_per_sample(monkeypatch):
    seconds = iter([3.0, 2.0])

    def fake_timeit(call, number):
        assert len(call()) == 50
        return next(seconds)

    monkeypatch.setattr(inference_cost, "timeit", fake_timeit)
    context = StubContext(FormulaRegressor(lambda X: X[:, 0]), X)
    assert context.compute_value("predict_time", n_samples=50) == 2 / 50


def count_positives(estimator, X, y, scale=1):
    return scale * estimator.predict(X).sum()


def test_custom_function_gets_each_deployed_model():
    model = LogisticRegression().fit(X, y)
    (counts,) = StubContext(model, X, y, thresholds=(-1, 1)).compute_by_stage(
        count_positives, scale=2
    )
    scores = model.decision_function(X)
    assert list(counts) == [2 * (scores >= threshold).sum() for threshold in (-1, 1)]
    with pytest.raises(TypeError, match="must return one number"):
        StubContext(model, X, y).compute_by_stage(lambda estimator, X, y: None)


@pytest.mark.parametrize("func", [*OBJECTIVE_NAMES, count_positives])
def test_pickle_references_no_implementation_module(func):
    objective = make_objective(func, name="mine")
    pickled = pickle.dumps(objective)
    assert pickle.loads(pickled) == objective
    for module in (b"interpretability", b"robustness", b"inference_cost"):
        assert module not in pickled


@pytest.mark.parametrize(
    ("func", "options", "message"),
    [
        ("modelsize", {}, "nearest valid names are 'model_size'"),
        ("model_size", {"epsilon": 1}, "takes none"),
        ("model_size", {"greater_is_better": True}, "always minimized"),
        ("model_size", {"name": ""}, "non-empty string"),
        ("adversarial_sensitivity", {"eps": 1}, "nearest valid names are 'epsilon'"),
        ("adversarial_sensitivity", {"epsilon": -1}, "epsilon .* must be"),
        ("features_used", {"n_samples": None}, "n_samples .* must be"),
        (count_positives, {"scael": 2}, "unexpected keyword"),
        (count_positives, {"greater_is_better": "no"}, "must be a bool"),
        (lambda y_true, y_pred: 0, {}, r"func\(estimator, X, y"),
        (3, {}, "name of a built-in"),
    ],
)
def test_make_objective_rejects_invalid_arguments(func, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_objective(func, **options)


@pytest.mark.parametrize(
    ("name", "X", "y", "message"),
    [
        *[
            (name, ["some text", "more"], [0, 1], "table")
            for name in TABULAR_OBJECTIVES
        ],
        ("interaction_strength", sparse.eye(1001), None, "at most 1000 columns"),
        ("perturbation_sensitivity", [["a"], ["b"]], [0, 1], "numeric columns"),
        ("adversarial_sensitivity", X, None, "needs y"),
        ("adversarial_sensitivity", X, X, "needs y"),
    ],
)
def test_unsupported_input_raises(name, X, y, message):
    with pytest.raises(ValueError, match=message):
        make_objective(name).check_inputs(Dataset(X, y, Target(), None), ())
