"""The table of named fairness metrics. A new one is an entry in `QUANTITIES`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from skfair_search._data.target import Target
from skfair_search._metrics import group_statistics
from skfair_search._metrics.confusion import rates
from skfair_search._metrics.fairness.disparities import (
    GroupDisparity,
    RateDisparity,
    StandardizedDisparity,
    StatisticDisparity,
)
from skfair_search._metrics.fairness.distribution import DistributionDisparity
from skfair_search._utils.messages import suggest_names


@dataclass(frozen=True)
class Quantity:
    """What is compared between groups: `rates`, or a `statistic` of a model `output`.

    `forms` lists the available disparities, and `symmetric_forms` those that are
    invariant to swapping two classes. `target_power` is the exponent of the target's
    unit in a difference, such as 2 for squared errors. `is_favorable` compares the rate
    of the favorable class, and only where a group is below the reference.
    `disparity_class` compares the groups if there is a `statistic`.
    `performance_sign` is -1 for an error, and 1 for a score of the whole model.
    """

    rates: tuple[rates.Rate, ...] = ()
    statistic: Callable | None = None
    output: str = "values"
    forms: tuple[str, ...] = ("ratio", "difference")
    symmetric_forms: tuple[str, ...] = ()
    target_power: int = 0
    is_favorable: bool = False
    disparity_class: type[StatisticDisparity] = StatisticDisparity
    performance_sign: int = 0


_BOTH = ("ratio", "difference")
_DIFFERENCE = ("difference",)
_ODDS = (rates.TRUE_POSITIVE_RATE, rates.FALSE_POSITIVE_RATE)
QUANTITIES = {
    "demographic_parity": Quantity(
        (rates.SELECTION_RATE,), symmetric_forms=_DIFFERENCE
    ),
    "selection_rate": Quantity((rates.SELECTION_RATE,), symmetric_forms=_DIFFERENCE),
    "adverse_impact": Quantity(
        (rates.SELECTION_RATE,), forms=("ratio",), is_favorable=True
    ),
    "equal_opportunity": Quantity((rates.TRUE_POSITIVE_RATE,)),
    "equalized_odds": Quantity(_ODDS, symmetric_forms=_DIFFERENCE),
    "true_positive_rate": Quantity((rates.TRUE_POSITIVE_RATE,)),
    "false_positive_rate": Quantity((rates.FALSE_POSITIVE_RATE,)),
    "false_negative_rate": Quantity((rates.FALSE_NEGATIVE_RATE,)),
    "true_negative_rate": Quantity((rates.TRUE_NEGATIVE_RATE,)),
    "accuracy_score": Quantity(
        (rates.ACCURACY,), symmetric_forms=_BOTH, performance_sign=1
    ),
    "precision_score": Quantity((rates.PRECISION,)),
    "f1_score": Quantity((rates.F1_SCORE,)),
    "roc_auc_score": Quantity(
        statistic=group_statistics.compute_auc_terms,
        output="scores",
        symmetric_forms=_BOTH,
        performance_sign=1,
    ),
    "calibration": Quantity(
        statistic=group_statistics.compute_calibration_terms,
        output="probabilities",
        forms=_DIFFERENCE,
        symmetric_forms=_DIFFERENCE,
        performance_sign=-1,
    ),
    "mean_absolute_error": Quantity(
        statistic=group_statistics.compute_absolute_error_terms,
        target_power=1,
        performance_sign=-1,
    ),
    "mean_squared_error": Quantity(
        statistic=group_statistics.compute_squared_error_terms,
        target_power=2,
        performance_sign=-1,
    ),
    "mean_prediction": Quantity(
        statistic=group_statistics.compute_mean_prediction_terms,
        forms=_DIFFERENCE,
        target_power=1,
    ),
    "standardized_mean": Quantity(
        statistic=group_statistics.compute_mean_prediction_terms,
        output="scores",
        forms=_DIFFERENCE,
        symmetric_forms=_DIFFERENCE,
        disparity_class=StandardizedDisparity,
    ),
    "prediction_distribution": Quantity(
        statistic=group_statistics.compute_mean_prediction_terms,
        output="scores",
        forms=_DIFFERENCE,
        symmetric_forms=_DIFFERENCE,
        disparity_class=DistributionDisparity,
    ),
}
FAIRNESS_NAMES = tuple(
    f"{name}_{form}" for name, quantity in QUANTITIES.items() for form in quantity.forms
)


def check_fairness_name(name: str) -> None:
    """Raise unless `name` is one of `FAIRNESS_NAMES`."""
    if name not in FAIRNESS_NAMES:
        raise ValueError(
            f"{name!r} is not a fairness metric. {suggest_names(name, FAIRNESS_NAMES)}"
        )


def make_disparity_metric(
    name: str, target: Target, reference: int | None = None
) -> GroupDisparity:
    """Return the fairness metric called `name`, or raise if it does not suit `target`.

    `reference` is the code of the group to compare with; None compares all pairs.
    """
    check_fairness_name(name)
    prefix, _, form = name.rpartition("_")
    quantity = QUANTITIES[prefix]
    is_of_predictions = (
        quantity.statistic is group_statistics.compute_mean_prediction_terms
    )
    accepts_regression = is_of_predictions and target.is_regression
    is_regression = quantity.target_power > 0 or accepts_regression
    if not (target.is_regression if is_regression else target.is_classification):
        estimator_type = "regressor" if is_regression else "classifier"
        raise ValueError(
            f"{name} needs a {estimator_type} and one column of y. Choose another "
            "metric, or define one with make_fairness_metric."
        )
    args = name, form == "ratio", _get_compared_classes(name, quantity, form, target)
    kwargs: dict[str, Any] = {
        "reference": reference,
        "is_one_sided": quantity.is_favorable,
        "performance_sign": quantity.performance_sign,
    }
    if quantity.statistic is None:
        return RateDisparity(*args, quantity.rates, **kwargs)
    cls = quantity.disparity_class
    output = "values" if is_regression else quantity.output
    return cls(*args, quantity.statistic, output, quantity.target_power, **kwargs)


def _get_compared_classes(
    name: str, quantity: Quantity, form: str, target: Target
) -> tuple[int, ...]:
    """Return the class codes to compare; raise if `pos_label` is needed but unset."""
    if quantity.is_favorable:
        return (target.require_favorable(name),)
    if target.n_classes == 2 and form not in quantity.symmetric_forms:
        target.require_positive(name)
    if target.n_classes == 2 or target.positive is not None:
        return (target.scored_class,)
    return tuple(range(target.n_classes))


def get_default_fairness_name(target: Target) -> str:
    """Return the fairness metric for `fairness=None`."""
    if target.is_regression:
        return "mean_absolute_error_ratio"
    return "equalized_odds_difference"


def get_fairness_name(metric: Any) -> str:
    """Return the metric name for a string or for a fairlearn metric function."""
    if isinstance(metric, str):
        return metric
    name = getattr(metric, "__name__", "")
    fairlearn_metrics = sys.modules.get("fairlearn.metrics")
    if name in FAIRNESS_NAMES and getattr(fairlearn_metrics, name, None) is metric:
        return name
    raise ValueError(
        f"The direction of the fairness metric {metric!r} is not known. Wrap it: "
        "make_fairness_metric(func, greater_is_better=...)."
    )
