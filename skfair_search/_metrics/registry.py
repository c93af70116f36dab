"""The lookup of metrics by name, and the registration of custom ones."""

from collections.abc import Callable, Iterable
from typing import Any

from sklearn.metrics import get_scorer_names

from skfair_search._data.dataset import Dataset
from skfair_search._data.sensitive.sensitive_features import Groups
from skfair_search._metrics.fairness.custom import FairnessMetric
from skfair_search._metrics.fairness.definitions import (
    FAIRNESS_NAMES,
    get_fairness_name,
    make_disparity_metric,
)
from skfair_search._metrics.fairness.worst_attribute import make_attribute_metrics
from skfair_search._metrics.metric import Metric
from skfair_search._metrics.objectives.objective import OBJECTIVE_NAMES, make_objective
from skfair_search._metrics.performance.count_scores import NAMED_RATES, make_named_rate
from skfair_search._metrics.performance.scoring import (
    get_named_scorer,
    make_scorer_metric,
)
from skfair_search._utils.messages import suggest_names

_RESERVED_NAMES = ("fairness", "tradeoff")
_FACTORIES: dict[str, Callable[[str, Dataset], Metric]] = {
    **dict.fromkeys(
        get_scorer_names(),
        lambda n, data: make_scorer_metric(n, get_named_scorer(n), data),
    ),
    **dict.fromkeys(NAMED_RATES, lambda name, data: make_named_rate(name, data.target)),
    **dict.fromkeys(OBJECTIVE_NAMES, lambda name, data: make_objective(name)),
}


def make_named_metrics(
    name: str, data: Dataset, custom_names: Iterable[str] = ()
) -> list[Metric]:
    """Return the named metric; for a fairness metric, its variants by attribute too.

    `custom_names` are the user's metrics, which an error suggests for a typo.
    """
    if name in _FACTORIES:
        return [_FACTORIES[name](name, data)]
    prefix = name.partition("[")[0]
    variants = make_fairness_metrics(prefix, data) if prefix in FAIRNESS_NAMES else []
    names = [metric.name for metric in variants]
    if name not in names:
        valid_names = names or [*custom_names, *_FACTORIES, *FAIRNESS_NAMES]
        raise ValueError(
            f"{name!r} is not a scorer, fairness metric or objective. "
            + suggest_names(name, valid_names)
        )
    return variants


def make_fairness_metrics(spec: Any, data: Dataset) -> list[Metric]:
    """Return the metrics of an item of `fairness`: for all attributes, then each."""

    def make_metric(groups: Groups) -> Metric:
        """Return the metric that `spec` names, for one attribute's `groups`."""
        if isinstance(spec, FairnessMetric):
            return spec
        name = get_fairness_name(spec)
        return make_disparity_metric(name, data.target, groups.reference_code)

    return make_attribute_metrics(make_metric, data.sensitive)


def add_metric(metrics: dict[str, Metric], spec: Any, data: Dataset) -> str:
    """Add `spec`, a metric or a metric name, to `metrics`, and return its name."""
    if isinstance(spec, str):
        if spec not in metrics:
            for metric in make_named_metrics(spec, data, metrics):
                metrics.setdefault(metric.name, metric)
        return spec
    if not isinstance(spec, Metric):
        raise ValueError(
            f"The direction of the objective {spec!r} is not known. Wrap it: "
            "make_objective(func, greater_is_better=...)."
        )
    is_custom = isinstance(spec, FairnessMetric)
    variants = make_fairness_metrics(spec, data) if is_custom else [spec]
    return add_new_metrics(metrics, variants)


def add_new_metrics(metrics: dict[str, Metric], new_metrics: list[Metric]) -> str:
    """Add `new_metrics`, whose names must be unused, and return the first name."""
    for metric in new_metrics:
        if metric.name in metrics or metric.name in _RESERVED_NAMES:
            raise ValueError(
                f"The name {metric.name!r} is taken. Give each scorer, fairness "
                "metric and objective a unique name."
            )
        metrics[metric.name] = metric
    return new_metrics[0].name


def as_list(items: Any) -> list[Any]:
    """Convert None, a single item, a list or a tuple to a list."""
    if items is None:
        return []
    return list(items) if isinstance(items, list | tuple) else [items]
