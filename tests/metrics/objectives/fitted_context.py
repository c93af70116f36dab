"""A stub of ScoringContext over fitted models, one per stage, for objective tests."""

from types import SimpleNamespace

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score

from skfair_search._data.dataset import Dataset
from skfair_search._data.target import Target
from skfair_search._metrics.objectives.objective import make_objective


class FormulaRegressor:
    """A regressor whose prediction is a known function."""

    def __init__(self, predict):
        self.predict = predict


class ThresholdClassifier:
    def __init__(self, model, threshold):
        self.model, self.threshold = model, threshold

    def predict(self, X):
        return (self.model.decision_function(X) >= self.threshold).astype(int)


class StubContext:
    def __init__(self, models, X, y=None, *, thresholds=(), sample_weight=None, seed=0):
        self.models = models if isinstance(models, list) else [models]
        first = self.models[0]
        self.is_classifier = not isinstance(first, FormulaRegressor) and is_classifier(
            first
        )
        self.X, self.y, self.target = X, y, None if y is None else np.asarray(y)
        self.thresholds, self.sample_weight, self.seed = thresholds, sample_weight, seed
        self.n_rules = [len(thresholds) or 1] * len(self.models)
        self.cache, self.batch_sizes = {}, []

    def _predict_response(self, model, X):
        output = (model.decision_function if self.is_classifier else model.predict)(X)
        output = np.asarray(output, dtype=float)
        predictions = [output >= threshold for threshold in self.thresholds] or [
            model.predict(X)
        ]
        return SimpleNamespace(
            output=output.reshape(len(output), -1), predictions=np.array(predictions)
        )

    def predict_table(self, X, stage=None):
        models = self.models if stage is None else [self.models[stage]]
        responses = [self._predict_response(model, X) for model in models]
        self.batch_sizes.append(len(responses[0].output))
        return responses

    def get_stage_predictions(self):
        return [self._predict_response(model, self.X) for model in self.models]

    def score(self, response, indices, sample_weight=None):
        if sample_weight is None and self.sample_weight is not None:
            sample_weight = self.sample_weight[indices]
        metric = accuracy_score if self.is_classifier else r2_score
        return np.array(
            [
                metric(self.target[indices], predicted, sample_weight=sample_weight)
                for predicted in response.predictions
            ]
        )

    def get_deployed_model(self, stage, rule):
        model = self.models[stage]
        return (
            ThresholdClassifier(model, self.thresholds[rule])
            if self.thresholds
            else model
        )

    def memoize(self, key, build):
        return self.memoize_for_fold(("fit", key), build)

    def memoize_for_fold(self, key, build):
        if key not in self.cache:
            self.cache[key] = build()
        return self.cache[key]

    def compute_by_stage(self, func_or_name, **settings):
        objective = make_objective(func_or_name, **settings)
        objective.check_inputs(Dataset(self.X, self.y, Target(), None), ())
        return np.array(objective.compute_by_stage(self))

    def compute_value(self, name, **settings):
        return self.compute_by_stage(name, **settings).item()
