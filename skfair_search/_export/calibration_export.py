"""The calibration of a `MitigatedClassifier`, as a scikit-learn Pipeline."""

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, LabelBinarizer, StandardScaler

from skfair_search._stats.calibration import PROBABILITY_SMOOTHING


def export_calibration(slopes: np.ndarray, intercepts: np.ndarray) -> Pipeline:
    """Return a fitted Pipeline whose `predict_proba` equals `apply_calibration`.

    The arithmetic is the same, because a threshold can tie with a probability.
    """
    n_classes = len(intercepts)
    to_float64 = FunctionTransformer(np.asarray, kw_args={"dtype": "float64"})
    smooth = StandardScaler(with_std=False).fit(np.zeros((1, n_classes)))
    smooth.mean_ = np.full(n_classes, -PROBABILITY_SMOOTHING)
    steps = [
        ("to_float64", to_float64),
        ("smooth", smooth),
        ("log", FunctionTransformer(np.log)),
        ("softmax", _make_softmax_layer(slopes, intercepts)),
    ]
    return Pipeline(steps).set_output(transform="default")


def _make_softmax_layer(slopes: np.ndarray, intercepts: np.ndarray) -> MLPClassifier:
    """Return a network that computes `softmax(slopes * X + intercepts)`.

    For two classes, LogisticRegression would use a sigmoid, which rounds differently.
    """
    n_classes = len(intercepts)
    layer = MLPClassifier(hidden_layer_sizes=())
    layer.coefs_ = [slopes * np.eye(n_classes)]
    layer.intercepts_ = [intercepts.copy()]
    layer.out_activation_ = "softmax"
    layer.n_layers_ = 2
    layer.n_features_in_ = layer.n_outputs_ = n_classes
    layer.classes_ = np.arange(n_classes)
    layer._label_binarizer = LabelBinarizer().fit(layer.classes_)
    return layer
