"""The guide to deployment runs as printed, and its recipes hold for other models."""

import re
from pathlib import Path
from textwrap import dedent

import mlflow
import numpy as np
import onnx
import onnxruntime
import pytest
import shap
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from onnxmltools import convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterSampler
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skfair_search import (
    DecisionRuleClassifier,
    MitigatedClassifier,
    presets,
    to_sklearn,
)
from skfair_search.datasets import load_adult
from tests.support import make_biased_data

PAGE = (Path(__file__).parents[2] / "doc" / "deploy.rst").read_text(encoding="utf-8")
ADULT = load_adult(subset="test")
X, NEW = ADULT.data[:1000], ADULT.data[1000:3000]
Y = ADULT.target[:1000].map({0: "low", 1: "top"})


def find_code_blocks(language):
    matches = re.findall(rf"code-block:: {language}\n((?:\n|    .*\n)+)", PAGE)
    return list(map(dedent, matches))


def load_recipe(name):
    """Return the function `name` as the guide defines it."""
    source = "".join(find_code_blocks("python"))
    definition = re.search(rf"^def {name}\(.*\n(    .*\n)+", source, re.MULTILINE)[0]
    namespace = dict(vars(onnx))
    exec(definition, namespace)
    return namespace[name]


def predict_positive_with_onnx(onnx_model, exported, inputs, slack=0):
    add_threshold = load_recipe("add_threshold")
    graph = add_threshold(onnx_model, exported, slack).SerializeToString()
    return onnxruntime.InferenceSession(graph).run(["is_positive"], inputs)[0]


def round_trip_skops(model):
    saved = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=saved)
    assert not any("skfair" in name for name in trusted)
    return skops.io.loads(saved, trusted=trusted)


def fit_preset(preset, family=None, y=Y, **rule):
    pipeline, space = preset
    space = space if family is None else space[family]
    pipeline.set_params(**next(iter(ParameterSampler(space, 1, random_state=0))))
    rule = rule or {"threshold": {"selection_rate": 0.3}, "pos_label": "top"}
    return DecisionRuleClassifier(pipeline, **rule).fit(X, y)


def test_the_guide_prints_what_it_shows(list_runs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    *local, to_mlflow = find_code_blocks("python")
    names = {}
    exec("".join(local), names)
    assert capsys.readouterr().out.split() == "".join(find_code_blocks("text")).split()
    exec(to_mlflow, names)
    samples, search, explanation = names["X_new"], names["search"], names["explanation"]
    served = mlflow.pyfunc.load_model(names["logged"].model_uri)
    assert_array_equal(served.predict(samples), search.predict(samples))
    assert_array_equal(names["loaded"].predict(samples), search.predict(samples))
    (requirements,) = tmp_path.rglob("requirements.txt")
    assert not re.search("skfair|optuna", requirements.read_text())
    assert {"age", "race=White"} <= set(explanation.feature_names)
    margin = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(1 / (1 + np.exp(-margin)), search.predict_proba(samples)[:, 1])
    explanation = names["mitigated_explanation"]
    margin = explanation.values.sum(axis=1) + explanation.base_values
    uncalibrated = names["mitigated"].estimator_.estimator_.predict_proba(samples)
    assert_allclose(1 / (1 + np.exp(-margin)), uncalibrated[:, 1])


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_shap_names_the_features_of_an_unexported_model(library):
    pipeline = presets.boosting(library=library)[0].fit(X, Y)
    booster = getattr(pipeline[-1], "estimator_", pipeline[-1])
    explanation = shap.TreeExplainer(booster)(pipeline[:-1].transform(NEW[:20]))
    assert "sex=Male" in explanation.feature_names
    assert "sex=Male" in booster.feature_names_in_


@pytest.mark.parametrize("positive", ["low", "top"])
@pytest.mark.parametrize(
    ("model", "threshold", "slack"),
    [
        (LogisticRegression(), {"fpr": 0.1}, 0),
        # Many scores tie with this threshold.
        (RandomForestClassifier(random_state=0), 0.7, 1e-6),
    ],
)
def test_onnx_predictions_match_on_raw_columns(model, threshold, slack, positive):
    numeric_columns, text_columns = ["age", "fnlwgt"], ["race", "relationship"]
    columns = make_column_transformer(
        (
            "passthrough" if hasattr(model, "n_estimators") else StandardScaler(),
            numeric_columns,
        ),
        (OneHotEncoder(), text_columns),
    )
    train, new = (
        samples[numeric_columns + text_columns].astype(
            dict.fromkeys(numeric_columns, "float32")
            | dict.fromkeys(text_columns, object)
        )
        for samples in (X, NEW)
    )
    classifier = DecisionRuleClassifier(
        make_pipeline(columns, model), threshold=threshold, pos_label=positive
    ).fit(train, Y)
    exported = to_sklearn(classifier)
    onnx_model = to_onnx(exported.estimator, train[:1], options={"zipmap": False})
    inputs = {name: new[[name]].to_numpy() for name in new}
    assert_array_equal(
        predict_positive_with_onnx(onnx_model, exported, inputs, slack),
        classifier.predict(new) == positive,
    )


@pytest.mark.parametrize("family", [0, 1, 2, 4])
def test_portfolio_exports_to_skops_and_onnx(family):
    classifier = fit_preset(presets.portfolio(undersample=True, reweigh=True), family)
    exported = round_trip_skops(to_sklearn(classifier))
    assert_array_equal(exported.predict(NEW), classifier.predict(NEW))
    samples = exported.estimator[:-1].transform(NEW).to_numpy("float32")
    onnx_model = to_onnx(exported.estimator[-1], samples[:1], options={"zipmap": False})
    assert_array_equal(
        predict_positive_with_onnx(onnx_model, exported, {"X": samples}),
        classifier.predict(NEW) == "top",
    )


def test_xgboost_exports_to_skops_and_onnx():
    classifier = fit_preset(presets.boosting())
    exported = round_trip_skops(to_sklearn(classifier))
    assert type(exported.threshold) is np.float64
    assert_array_equal(exported.predict(NEW), classifier.predict(NEW))
    samples = exported.estimator[:-1].transform(NEW).to_numpy("float32")
    booster = exported.estimator[-1].estimators_[0]
    booster.get_booster().feature_names = None
    inputs = [("rows", FloatTensorType([None, samples.shape[1]]))]
    onnx_model = convert_xgboost(booster, initial_types=inputs)
    assert_array_equal(
        predict_positive_with_onnx(onnx_model, exported, {"rows": samples}),
        classifier.predict(NEW) == "top",
    )


@pytest.mark.parametrize(
    "model", [LogisticRegression(), RandomForestClassifier(10, random_state=0)]
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_mitigated_model_exports_to_skops_and_onnx(model, n_classes):
    samples, y, groups = make_biased_data(300, n_classes=n_classes)
    samples = samples.astype("float32")
    pipeline = make_pipeline(StandardScaler(), model)
    classifier = MitigatedClassifier(pipeline, group_costs={"a": {1: 4.0}}, cv=2)
    classifier.fit(samples, y, sensitive_features=groups)
    stack = round_trip_skops(to_sklearn(classifier))
    for name in ("predict", "predict_proba", "predict_log_proba"):
        expected = getattr(classifier, name)(samples)
        assert_array_equal(getattr(stack, name)(samples), expected)

    onnx_model = to_onnx(stack.estimators_[0], samples[:1], options={"zipmap": False})
    graph = load_recipe("add_calibration")(onnx_model, stack).SerializeToString()
    session = onnxruntime.InferenceSession(graph)
    labels, probabilities = session.run(None, {"X": samples})
    assert_allclose(probabilities, classifier.predict_proba(samples), atol=1e-4)
    # In float32, a forest's tied votes can resolve to either class.
    top_two = np.sort(classifier.estimator_.predict_proba(samples))[:, -2:]
    is_untied = top_two[:, 1] - top_two[:, 0] > 1e-6
    assert_array_equal(labels[is_untied], classifier.predict(samples)[is_untied])


def test_class_weights_and_text_columns_round_trip_through_skops():
    def add_text_columns(samples):
        return samples.assign(
            pay=samples["fnlwgt"].map("${:,.2f}".format),
            born=(2000 - samples["age"]).map("{}-01-31".format),
            wait=samples["age"].map("{}:30".format),
        )

    classifier = DecisionRuleClassifier(presets.portfolio()[0], threshold=(1, 2, 0.5))
    classifier.fit(add_text_columns(X), X["age"] % 3)
    exported, samples = round_trip_skops(to_sklearn(classifier)), add_text_columns(NEW)
    assert_array_equal(exported.predict(samples), classifier.predict(samples))
    assert_allclose(exported.predict_proba(samples), classifier.predict_proba(samples))
