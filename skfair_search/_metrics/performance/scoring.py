"""Conversion of the `scoring` parameter to scorers and metrics."""

from collections.abc import Sequence
from typing import Any

from sklearn import get_config, metrics
from sklearn.base import ClassifierMixin, RegressorMixin

from skfair_search._data.dataset import Dataset
from skfair_search._data.target import Target
from skfair_search._estimators.fairlearn.fairlearn_classifier import (
    FairlearnClassifier,
    needs_adapter,
)
from skfair_search._estimators.pipelines import get_final_step
from skfair_search._metrics.metric import Metric
from skfair_search._metrics.performance.count_scores import make_count_score
from skfair_search._metrics.performance.scorer_metric import (
    ScorerMetric,
    receives_only_weights,
)
from skfair_search._utils.messages import suggest_names
from skfair_search._utils.signatures import get_signature
from skfair_search._utils.sklearn_compat import (
    _check_multimetric_scoring,
    _PassthroughScorer,
    accepts_weights,
    copy_scorer_with,
    get_scorer_parts,
)

SINGLE_SCORER_NAME = "score"


def is_multimetric(scoring: Any) -> bool:
    return isinstance(scoring, list | tuple | set | dict)


def make_scorers(scoring: Any, estimator: Any) -> dict[str, Any]:
    """Return the scorers by name; a single one is called "score"."""
    if scoring is None and needs_adapter(estimator):
        scoring = "accuracy"
    specs = scoring if isinstance(scoring, dict) else {SINGLE_SCORER_NAME: scoring}
    if is_multimetric(scoring) and not isinstance(scoring, dict):
        specs = {str(name): name for name in scoring}
    named = {k: get_named_scorer(v) for k, v in specs.items() if isinstance(v, str)}
    if is_multimetric(scoring):
        return {**_check_multimetric_scoring(estimator, scoring), **named}
    return named or {SINGLE_SCORER_NAME: metrics.check_scoring(estimator, scoring)}


def get_primary_scorer_name(scoring: Any, refit: Any, scorers: dict[str, Any]) -> str:
    """Return the name of the scorer to optimize: `refit`, or else the first."""
    if not (is_multimetric(scoring) and isinstance(refit, str)):
        if isinstance(scoring, set) and len(scorers) > 1:
            raise ValueError(
                "A set of scorers is unordered. Pass a list, or name one in refit."
            )
        return next(iter(scorers))
    if refit not in scorers:
        raise ValueError(
            "For multi-metric scoring, the parameter refit must be set to a scorer "
            f"key, not {refit!r}. {suggest_names(refit, scorers)}"
        )
    return refit


def get_named_scorer(name: str) -> Any:
    """Return scikit-learn's scorer `name`, requesting `sample_weight` if routed."""
    names = metrics.get_scorer_names()
    if name not in names:
        raise ValueError(
            f"{name!r} is not a valid scoring value. {suggest_names(name, names)}"
        )
    scorer = metrics.get_scorer(name)
    # A name cannot carry a metadata request, so request the weights for it.
    if get_config()["enable_metadata_routing"] and accepts_weights(scorer):
        scorer.set_score_request(sample_weight=True)
    return scorer


def bind_positive_class(name: str, scorer: Any, target: Target) -> Any:
    """Return `scorer` with the positive class of `target`, unless it specifies one."""
    parts = get_scorer_parts(scorer)
    if parts is None or not target.is_classification or "pos_label" in parts.keywords:
        return scorer
    func, keywords = parts.func, parts.keywords
    func_name = getattr(func, "__name__", name)
    is_likelihood_ratio = func_name.endswith("likelihood_ratio")
    if is_likelihood_ratio and target.require_positive(func_name) != 1:
        raise ValueError(
            f"{func_name} takes the greater label as positive, whatever pos_label is. "
            "Recode y as 0 and 1."
        )
    parameters = get_signature(func).parameters
    if "pos_label" not in parameters or not _has_default_pos_label(func):
        return scorer
    default_average = getattr(parameters.get("average"), "default", None)
    average = keywords.get("average", default_average)
    if target.n_classes == 2:
        if average == "binary" or parts.metric == "average_precision_score":
            target.require_positive(func_name)
        elif "average" in parameters:
            return scorer
        return copy_scorer_with(scorer, pos_label=target.get_label(target.scored_class))
    if average != "binary" or target.n_classes < 2:
        return scorer
    label = target.get_label(target.require_positive(f"With no average, {func_name}"))
    return copy_scorer_with(scorer, labels=[label], average="macro", pos_label=None)


def _has_default_pos_label(func: Any) -> bool:
    """Return whether the `pos_label` of `func` is unset or a scikit-learn default."""
    parameter = get_signature(func).parameters["pos_label"]
    is_bound = "pos_label" in getattr(func, "keywords", {})
    return not is_bound and parameter.default in (None, 1, parameter.empty)


def make_scorer_metric(
    name: str,
    scorer: Any,
    data: Dataset,
    params: dict[str, Any] | None = None,
    estimators: Sequence[Any] = (),
    key: str | None = None,
) -> Metric:
    """Return the fastest metric that computes the scorer's values.

    Without `params` the scorer receives the sample weights and no other metadata.
    `estimators` are the candidates whose `score` method a passthrough scorer calls, and
    `key` selects an entry if the scorer returns a dict.
    """
    if params is None:
        is_weighted = data.weights is not None and accepts_weights(scorer)
        params = {"sample_weight": data.weights} if is_weighted else {}
    scorer = bind_positive_class(name, scorer, data.target)
    if isinstance(scorer, _PassthroughScorer) and data.target.values is not None:
        scorer = _get_equivalent_scorer(estimators) or scorer
    parts = get_scorer_parts(scorer)
    reads_labels = parts and (parts.sign, parts.methods) == (1, ("predict",))
    if parts and parts.metric and reads_labels and receives_only_weights(params, data):
        count_metric = make_count_score(name, parts.metric, parts.keywords, data.target)
        if count_metric:
            return count_metric
    return ScorerMetric(name, scorer, params, key)


def _get_equivalent_scorer(estimators: Sequence[Any]) -> Any:
    """Return the scorer that equals the `score` method of all `estimators`, or None."""
    methods = {
        ClassifierMixin.score
        if isinstance(estimator, FairlearnClassifier)
        else getattr(type(get_final_step(estimator)), "score", None)
        for estimator in estimators
    }
    if methods == {ClassifierMixin.score}:
        return metrics.get_scorer("accuracy")
    return metrics.get_scorer("r2") if methods == {RegressorMixin.score} else None
