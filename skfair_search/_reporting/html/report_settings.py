"""What a report measures: its arguments, or else the settings of a search."""

from dataclasses import dataclass
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer_names
from sklearn.utils import Bunch

from skfair_search._data.dataset import Dataset
from skfair_search._estimators.pipelines import get_final_step
from skfair_search._metrics.fairness.custom import FairnessMetric
from skfair_search._metrics.fairness.definitions import (
    FAIRNESS_NAMES,
    get_default_fairness_name,
    get_fairness_name,
    make_disparity_metric,
)
from skfair_search._metrics.performance.count_scores import NAMED_RATES
from skfair_search._metrics.performance.scoring import SINGLE_SCORER_NAME, make_scorers
from skfair_search._metrics.registry import as_list
from skfair_search._reporting.formatting import get_scorer_name
from skfair_search._reporting.search_view import SearchView

_DEFAULT_MIN_GROUP_SIZE = 50


@dataclass(frozen=True)
class ReportSettings:
    """The `scorers` by label and the `fairness` metrics by name, the primary first.

    A fairness metric is None if it is built in. `score_key` selects an entry if a
    scorer returns a dict. `rates` are the `NAMED_RATES` to report.
    """

    scorers: dict[str, Any]
    score_key: str | None
    fairness: dict[str, FairnessMetric | None]
    rates: list[str]


def find_search(estimator: Any) -> SearchView | None:
    """Return the fitted search that `estimator` is, freezes or ends in, if any."""
    final_step = get_final_step(estimator)
    if isinstance(final_step, FrozenEstimator):
        return find_search(final_step.estimator)
    return SearchView(final_step) if hasattr(final_step, "pareto_front_") else None


def get_min_group_size(source: SearchView | None) -> int:
    """Return the `min_group_size` of the search `source`, or else the default."""
    return _DEFAULT_MIN_GROUP_SIZE if source is None else source.search.min_group_size


def resolve_settings(
    model: Any,
    data: Dataset,
    source: SearchView | None = None,
    certificate: Bunch | None = None,
    scoring: Any = None,
    fairness: Any = None,
) -> ReportSettings:
    """Resolve `scoring` and `fairness`, from `source` or `certificate` if None."""
    if not (certificate is None or isinstance(certificate, Bunch)):
        raise TypeError("certificate must be a result of certify.")
    # A key is a metric, with an optional attribute, range side or "gain in".
    keys = (
        [] if source is None else [*source.primary_metrics, *source.greater_is_better]
    )
    keys += certificate.constraints if certificate else []
    names = [key.removeprefix("gain in ").partition("[")[0] for key in keys]
    names = [name.removesuffix(" (low)").removesuffix(" (high)") for name in names]

    score_key = None
    if scoring is None and source is not None:
        scorers = _get_search_scorers(source)
        refit = source.search.refit
        score_key = refit if isinstance(refit, str) else None
    else:
        scorers = _make_labeled_scorers(
            scoring or _get_default_scoring(data, certificate), model
        )

    if fairness is None:
        metrics = _get_default_fairness(names, source, data)
    else:
        metrics = _check_fairness(fairness, data)
    threshold = getattr(get_final_step(model), "threshold", None)
    names += threshold if isinstance(threshold, dict) else []
    rates = [name for name in NAMED_RATES if name in names]
    return ReportSettings(scorers, score_key, metrics, rates)


def _get_search_scorers(view: SearchView) -> dict[str, Any]:
    """Return a search's scorers by label, the primary first."""
    scorers = view.search.scorer_
    if not isinstance(scorers, dict):
        scorers = {SINGLE_SCORER_NAME: scorers}
    names = sorted(scorers, key=lambda name: name != view.objectives[0])
    return {view.get_label(name): scorers[name] for name in names}


def _get_default_scoring(data: Dataset, certificate: Bunch | None) -> str:
    """Return the scorer of `certificate`, or else accuracy or R²."""
    if certificate and certificate.get("scorer_name") in get_scorer_names():
        return certificate.scorer_name
    return "r2" if data.target.is_regression else "accuracy"


def _make_labeled_scorers(scoring: Any, model: Any) -> dict[str, Any]:
    """Return the scorers of `scoring` by label."""
    scorers = make_scorers(scoring, model)
    if isinstance(scoring, str) or callable(scoring):
        label = scoring if isinstance(scoring, str) else get_scorer_name(scoring)
        return {label: scorers[SINGLE_SCORER_NAME]}
    return scorers


def _get_default_fairness(
    names: list[str], source: SearchView | None, data: Dataset
) -> dict[str, FairnessMetric | None]:
    """Return the fairness metrics among `names`, or else the default for the task."""
    known: dict[str, FairnessMetric | None] = dict.fromkeys(FAIRNESS_NAMES)
    for metric in as_list(None if source is None else source.search.fairness):
        if isinstance(metric, FairnessMetric):
            known[metric.name] = metric
    metrics = {name: known[name] for name in names if name in known}
    if data.target.values is None:
        return metrics
    if data.lacks_labels:
        # The others may all need labels.
        is_regression = data.target.is_regression
        name = "mean_prediction_difference" if is_regression else "selection_rate_ratio"
        return metrics | {name: None}
    return metrics or {get_default_fairness_name(data.target): None}


def _check_fairness(fairness: Any, data: Dataset) -> dict[str, FairnessMetric | None]:
    """Return the metrics of `fairness` by name; raise unless they suit `data`."""
    metrics: dict[str, FairnessMetric | None] = {}
    for metric in as_list(fairness):
        if isinstance(metric, FairnessMetric):
            metrics[metric.name] = metric
        else:
            metric = make_disparity_metric(get_fairness_name(metric), data.target)
            metrics[metric.name] = None
        metric.check_inputs(data, ())
    return metrics
