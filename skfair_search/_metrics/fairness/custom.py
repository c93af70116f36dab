"""User-defined fairness metrics."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from skfair_search._data.dataset import Dataset, Subset
from skfair_search._data.sensitive.sensitive_features import UNKNOWN
from skfair_search._data.splits.duplicates import combine_codes
from skfair_search._metrics.bounds.holdout import Bound, Holdout
from skfair_search._metrics.metric import Metric, as_number, map_over_rules
from skfair_search._metrics.predictions import Predictions
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._stats.bootstrap import draw_bootstrap_indices
from skfair_search._utils.signatures import get_signature
from skfair_search._utils.sklearn_compat import _safe_indexing

_RESPONSE_METHODS = ("predict", "predict_proba", "decision_function")
# The number of inputs on which merging samples must leave the value unchanged.
_N_CHECKS = 3


@dataclass(frozen=True)
class FairnessMetric(Metric):
    """A fairness function with its direction; see :func:`make_fairness_metric`."""

    compares_groups = True
    # Each resample calls `func`. The degrees of freedom account for their number.
    n_resamples = 50
    func: Callable
    greater_is_better: bool
    name: str
    response_method: str
    scale: float | None
    keywords: dict[str, Any]

    @property
    def depends_on_cut(self) -> bool:
        return self.response_method == "predict"

    def check_inputs(self, data: Dataset, models: Sequence[Any]) -> None:
        super().check_inputs(data, models)
        if data.groups.estimator:
            raise ValueError(
                f"{self.name} needs each sample's group, but {data.groups.attribute!r} "
                "is known only as probabilities. Use a named fairness metric."
            )
        if data.weights is not None and not self._takes_weights:
            raise ValueError(
                f"The samples are weighted, so {self.name} must take sample_weight."
            )

    def compute_scale(self, validations: Sequence[Subset]) -> float | None:
        return self.scale

    def compute_value(self, predictions: Predictions) -> np.ndarray:
        is_known = predictions.subset.group_codes != UNKNOWN
        predictions = predictions.take(np.flatnonzero(is_known))
        subset, n_rules = predictions.subset, len(predictions.rules)
        if len(np.unique(subset.group_codes)) < 2:
            return np.full(n_rules, np.nan)
        groups = np.array(subset.data.groups.names)[subset.group_codes]
        keywords = {"sensitive_features": groups, **self.keywords}
        if subset.weights is not None:
            keywords["sample_weight"] = subset.weights

        def evaluate(func: Callable, rule: int) -> float:
            """Call `func` on copies of the targets and of the response of `rule`."""
            y_pred = self._get_response(predictions, rule)
            return as_number(func(*deepcopy((subset.y, y_pred)), **keywords))

        func = self.func
        if n_rules > 4 * _N_CHECKS:
            rules = (k * n_rules // (_N_CHECKS + 1) for k in range(1, _N_CHECKS + 1))
            checks = (partial(evaluate, rule=rule) for rule in rules)
            func = self._select_fastest_func(subset, checks)
        evaluate_rule = partial(evaluate, func)
        return np.array(map_over_rules(evaluate_rule, predictions, self.depends_on_cut))

    def compute_bound(self, context: ScoringContext, holdout: Holdout) -> Bound:
        metric = self._optimize_for_bootstrap([context], holdout)
        return Metric.compute_bound(metric, context, holdout)

    def compute_gain_bound(
        self, context: ScoringContext, baseline: ScoringContext, holdout: Holdout
    ) -> Bound:
        metric = self._optimize_for_bootstrap([context, baseline], holdout)
        return Metric.compute_gain_bound(metric, context, baseline, holdout)

    def _optimize_for_bootstrap(
        self, contexts: Sequence[ScoringContext], holdout: Holdout
    ) -> Metric:
        """Return a copy with the fastest function that agrees on a few resamples."""

        def evaluate(func: Callable, context: ScoringContext) -> float:
            """Return this metric's estimate on `context`, computed with `func`."""
            return replace(self, func=func).compute_estimate(context)

        resamples = draw_bootstrap_indices(
            holdout.cluster_codes, _N_CHECKS, holdout.seed
        )
        pairs = product(resamples, contexts)
        checks = (partial(evaluate, context=c.take(indices)) for indices, c in pairs)
        return replace(self, func=self._select_fastest_func(contexts[0].subset, checks))

    def _select_fastest_func(
        self, subset: Subset, checks: Iterable[Callable[[Callable], float]]
    ) -> Callable:
        """Return `func` wrapped to merge identical samples, if valid; else `func`.

        A function may accept `sample_weight` and still count samples, so each of
        `checks`, which evaluates a function, must return the same value for both.
        """
        reads_labels = self.depends_on_cut and subset.data.target.is_classification
        if not (reads_labels and self._takes_weights):
            return self.func
        merged_func = partial(_call_on_merged_samples, self.func)
        for evaluate in checks:
            value = evaluate(self.func)
            try:
                is_same = np.isclose(evaluate(merged_func), value, rtol=1e-10, atol=0)
            except Exception:
                return self.func
            # A value at the end of its range may hide the difference.
            if not is_same or value % 1 == 0:
                return self.func
        return merged_func

    @property
    def _takes_weights(self) -> bool:
        """Whether the signature of `func` accepts `sample_weight`."""
        try:
            get_signature(self.func).bind_partial(sample_weight=None)
        except TypeError, ValueError:
            return False
        return True

    def _get_response(self, predictions: Predictions, rule: int) -> Any:
        """Return `y_pred` for `func`; binary scores are those of the positive class."""
        if self.depends_on_cut:
            return predictions.get_labels(rule)
        scores = predictions.get_response(self.response_method)
        if predictions.target.n_classes != 2:
            return scores
        positive = predictions.target.scored_class
        if scores.ndim == 2:
            return scores[:, positive]
        return scores if positive else -scores


def _call_on_merged_samples(
    func: Callable,
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: np.ndarray,
    sample_weight: np.ndarray | None = None,
    **keywords: Any,
) -> Any:
    """Call `func` with identical samples merged into one, with their total weight."""
    columns = y_true, y_pred, sensitive_features
    codes = combine_codes([pd.factorize(np.ravel(column))[0] for column in columns])
    first = np.unique(codes, return_index=True)[1]
    y_true, y_pred, groups = (_safe_indexing(column, first) for column in columns)
    keywords["sample_weight"] = np.bincount(codes, sample_weight).astype(float)
    return func(y_true, y_pred, sensitive_features=groups, **keywords)


def make_fairness_metric(
    func: Callable,
    *,
    greater_is_better: bool,
    name: str | None = None,
    response_method: str = "predict",
    scale: float | None = None,
    **keywords: Any,
) -> FairnessMetric:
    """Make any function usable as a search's ``fairness``.

    Parameters
    ----------
    func : callable
        ``func(y_true, y_pred, *, sensitive_features)``, returning a number. It sees
        only the samples of the compared groups, with labels as in ``y``. In a weighted
        search it must also take ``sample_weight``. If it does, identical samples may
        be merged into one weighted sample, after a check that the value is unchanged;
        this makes certification and threshold search much faster. With ``compare``, it
        is called for one attribute at a time, without any reference group.
    greater_is_better : bool
        True for a ratio, where 1 is parity. False for a difference, where 0 is.
    name : str, default=None
        Its name in ``cv_results_`` and ``constraints``; the function's by default.
    response_method : {"predict", "predict_proba", "decision_function"}, \
default="predict"
        Where ``y_pred`` comes from. Binary scores are those of the positive class.
    scale : float, default=None
        The value that is normalized to 1 when weighing the metric against performance.
        By default 1; but the largest value seen, if that exceeds 1 or if the metric
        is a regression disparity, whose units are unknown.
    **keywords : dict
        Passed to ``func``.

    Returns
    -------
    metric : FairnessMetric
        Pass it as ``fairness``, alone or in a list.

    Examples
    --------
    >>> from fairlearn.metrics import recall_score_group_min
    >>> from skfair_search import make_fairness_metric
    >>> make_fairness_metric(recall_score_group_min, greater_is_better=True).name
    'recall_score_group_min'
    """
    if not callable(func):
        raise TypeError(f"func must be callable, got {func!r}.")
    if response_method not in _RESPONSE_METHODS:
        raise ValueError(
            f"response_method must be one of {_RESPONSE_METHODS}, "
            f"got {response_method!r}."
        )
    if scale is not None:
        check_scalar(scale, "scale", Real, min_val=0, include_boundaries="neither")
    name = name or str(getattr(func, "__name__", "custom_fairness")).strip("<>")
    return FairnessMetric(
        func, bool(greater_is_better), name, response_method, scale, keywords
    )
