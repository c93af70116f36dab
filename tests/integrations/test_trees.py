"""SHAP and ONNX on tree models whose training weights were removed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier

from skfair_search import ReweighingClassifier, to_sklearn
from tests.support import make_biased_data

X, y, GROUPS = make_biased_data(200)
X = X.astype(np.float32)


@pytest.fixture(params=[ExtraTreesClassifier, GradientBoostingClassifier])
def model(request):
    reweighed = ReweighingClassifier(request.param(n_estimators=3, random_state=0))
    return to_sklearn(reweighed.fit(X, y, sensitive_features=GROUPS))


def test_shap_values_add_up_to_the_output(model):
    explanation = pytest.importorskip("shap").TreeExplainer(model)(X)
    predict = getattr(model, "decision_function", model.predict_proba)
    totals = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(totals, predict(X), atol=1e-9)


def test_onnx_gives_the_same_probabilities(model):
    to_onnx = pytest.importorskip("skl2onnx").to_onnx
    graph = to_onnx(model, X[:1], options={"zipmap": False}).SerializeToString()
    session = pytest.importorskip("onnxruntime").InferenceSession(graph)
    _, probabilities = session.run(None, {"X": X})
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-5)
