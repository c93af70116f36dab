"""A classifier's scores, as one column per class."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skfair_search._estimators.pipelines import get_final_step

SCORE_METHODS = ("predict_proba", "decision_function")


def will_have_method(estimator: Any, *methods: str) -> bool:
    """Return whether `estimator` has any of `methods` once it is fitted."""
    # With final_estimator=None, a stacking estimator has these methods only after fit.
    if getattr(get_final_step(estimator), "final_estimator", True) is None:
        return True
    return any(hasattr(estimator, name) for name in methods)


def compute_class_scores(
    model: Any, call_method: Callable[[str], np.ndarray], classes: Any = None
) -> np.ndarray:
    """Return the scores of `model`, of shape (n_samples, n_classes).

    `call_method(name)` returns the output of the model's method `name`. Any of
    `classes` that the model was not trained on gets the lowest score. The dtype is
    float64, because comparing float32 scores depends on the threshold's dtype.
    """
    has_probabilities = hasattr(model, "predict_proba")
    method = "predict_proba" if has_probabilities else "decision_function"
    scores = np.asarray(call_method(method), dtype=float)
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    if classes is None or scores.shape[1] == len(classes):
        return scores
    # The training samples lacked a class.
    fill_value = 0.0 if has_probabilities else scores.min() - 1
    padded_scores = np.full((len(scores), len(classes)), fill_value)
    class_indices = np.searchsorted(classes, model.classes_)
    padded_scores[:, class_indices] = scores[:, : len(class_indices)]
    return padded_scores


def predict_class_scores(model: Any, X: Any, classes: Any) -> np.ndarray:
    """Return `compute_class_scores` for the samples `X`."""
    return compute_class_scores(model, lambda name: getattr(model, name)(X), classes)
