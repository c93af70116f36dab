"""The metric for any scorer that cannot be computed from confusion counts."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from skfair_search._data.dataset import Dataset
from skfair_search._data.target import Target
from skfair_search._metrics.bounds.holdout import Bound, Holdout
from skfair_search._metrics.bounds.mean_forms import SCORE_FORMS
from skfair_search._metrics.metric import Metric, as_number, map_over_rules
from skfair_search._metrics.predictions import Predictions
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._utils.sklearn_compat import (
    ScorerParts,
    accepts_weights,
    get_scorer_parts,
)

_PRECOMPUTED_METHODS = {"predict", "predict_proba", "decision_function"}
_RANK_BASED_METRICS = ("roc_auc_score", "average_precision_score")


@dataclass(frozen=True)
class ScorerMetric(Metric):
    """A scikit-learn scorer or a callable, with the metadata `params` passed to it.

    If it returns a dict, the value is the entry `key`, or by default the first entry.
    """

    is_score = True
    name: str
    scorer: Callable
    params: dict[str, Any]
    key: str | None = None
    greater_is_better = True

    @property
    def depends_on_cut(self) -> bool:
        parts = get_scorer_parts(self.scorer)
        return parts is None or parts.methods[0] == "predict"

    def compute_value(self, predictions: Predictions) -> np.ndarray:
        weights = predictions.subset.weight_override
        if weights is not None and not accepts_weights(self.scorer):
            # Repeat the samples in proportion to their weights instead.
            cdf = weights.cumsum() / weights.sum()
            quantiles = (np.arange(len(weights)) + 0.5) / len(weights)
            predictions = predictions.take(np.searchsorted(cdf, quantiles))
        return self._extract_values(self._call_scorer(predictions))

    def compute_by_stage(self, context: ScoringContext) -> list[np.ndarray]:
        """Return the scores per stage; also fill `context.additional_scores`."""
        stages = list(map(self._call_scorer, context.get_stage_predictions()))
        results = [result for stage in stages for result in stage]
        if isinstance(results[0], dict):
            for key in results[0]:
                context.additional_scores[key] = np.array(
                    [as_number(r[key]) for r in results]
                )
        return list(map(self._extract_values, stages))

    def get_compared_classes(self, target: Target) -> list[Any]:
        parts = get_scorer_parts(self.scorer)
        keywords = parts.keywords if parts else {}
        label = keywords.get("pos_label")
        return list(keywords.get("labels", ())) if label is None else [label]

    def explain_missing_bound(self, holdout: Holdout) -> str | None:
        parts = get_scorer_parts(self.scorer)
        if parts and parts.metric == "max_error":
            return (
                "No sample bounds the largest error in a population. Constrain a mean "
                "or median error instead."
            )
        return super().explain_missing_bound(holdout)

    def compute_bound(self, context: ScoringContext, holdout: Holdout) -> Bound:
        parts = get_scorer_parts(self.scorer)
        if not (parts and self._has_mean_form(parts, context.subset.data)):
            return super().compute_bound(context, holdout)
        form, predictions = (
            SCORE_FORMS[parts.metric],
            context.get_stage_predictions()[0],
        )
        if context.is_classifier:
            # Use the scorer's response method: rounded probabilities can add ties.
            method = next(m for m in parts.methods if hasattr(predictions.model, m))
            scores = np.asarray(predictions.get_response(method), dtype=float)
            y_score = scores.reshape(len(scores), -1)[:, -1]
            samples = holdout.make_samples(context.target == 1, y_score)
        else:
            samples = holdout.make_samples(context.target, predictions.predictions[0])
        value = holdout.bound_metric(form, samples, is_lower=parts.sign > 0)
        return holdout.make_means_bound(parts.sign * value, form.is_unbounded)

    def _has_mean_form(self, parts: ScorerParts, data: Dataset) -> bool:
        """Return whether an entry of `SCORE_FORMS` computes exactly this scorer."""
        reads_scores = data.target.n_classes == 2 and "predict" not in parts.methods
        return (
            parts.metric in SCORE_FORMS
            and set(parts.keywords) <= {"pos_label"}
            and receives_only_weights(self.params, data)
            and (data.target.is_regression or reads_scores)
        )

    def _call_scorer(self, predictions: Predictions) -> list[Any]:
        """Return the scorer's result, a number or a dict, under each decision rule."""
        subset, parts = predictions.subset, get_scorer_parts(self.scorer)
        params = subset.index_params(self.params)
        if subset.weight_override is not None:
            params["sample_weight"] = subset.weight_override
        methods = parts.methods if parts and subset.target is not None else None
        is_rank_based = parts is not None and parts.metric in _RANK_BASED_METRICS

        def score_rule(rule: int) -> Any:
            """Call the scorer for `rule`, on precomputed responses where possible."""
            y = () if subset.y is None else (deepcopy(subset.y),)
            if methods is not None and _PRECOMPUTED_METHODS.issuperset(methods):
                model = predictions.make_precomputed_model(rule, methods, is_rank_based)
                return self.scorer(model, None, *y, **params)
            model = predictions.get_deployed_model(rule)
            return self.scorer(model, predictions.get_X(), *y, **params)

        return map_over_rules(score_rule, predictions, self.depends_on_cut)

    def _extract_values(self, results: list[Any]) -> np.ndarray:
        """Convert the scorer's `results` to floats, selecting `key` from dicts."""
        if isinstance(results[0], dict):
            key = self.key or next(iter(results[0]))
            if key not in results[0]:
                raise ValueError(
                    f"For multi-metric scoring, the parameter refit must be set to a "
                    f"scorer key, one of {list(results[0])}; got {key!r}."
                )
            results = [result[key] for result in results]
        return np.array(list(map(as_number, results)))


def receives_only_weights(params: dict[str, Any], data: Dataset) -> bool:
    """Return whether a scorer's metadata `params` is exactly the weights of `data`."""
    return set(params) == (set() if data.weights is None else {"sample_weight"})
