"""An estimator that returns precomputed predictions, to pass to scorers."""

from collections.abc import Callable, Collection
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metaestimators import available_if


class PrecomputedModel(BaseEstimator):
    """An estimator whose methods ignore `X` and return `get_response(method_name)`.

    `methods` lists the available methods. `classes` is None for a regressor.
    """

    def __init__(
        self, get_response: Callable, methods: Collection[str], classes: Any
    ) -> None:
        self.get_response = get_response
        self.methods = methods
        self.classes = classes

    def predict(self, X: Any) -> Any:
        """Return the precomputed predictions; `X` is ignored."""
        return self.get_response("predict")

    @available_if(lambda self: "predict_proba" in self.methods)
    def predict_proba(self, X: Any) -> Any:
        """Return the precomputed probabilities; `X` is ignored."""
        return self.get_response("predict_proba")

    @available_if(lambda self: "decision_function" in self.methods)
    def decision_function(self, X: Any) -> Any:
        """Return the precomputed decision scores; `X` is ignored."""
        return self.get_response("decision_function")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, or R² if `classes` is None; `X` is ignored."""
        metric = r2_score if self.classes is None else accuracy_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    @property
    def classes_(self) -> Any:
        return self.classes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes is None else "classifier"
        tags.classifier_tags = None if self.classes is None else ClassifierTags()
        return tags
