"""The arguments of `certify` that compare a model with a fitted baseline."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_scalar

from skfair_search._certification.baseline_comparison import check_baseline_type
from skfair_search._data.dataset import Dataset
from skfair_search._estimators.candidates import get_estimator_type
from skfair_search._estimators.deployed_model import (
    DeployedModel,
    inspect_deployed_model,
)
from skfair_search._metrics.fairness.definitions import get_fairness_name
from skfair_search._metrics.metric import Metric
from skfair_search._metrics.registry import add_metric, as_list
from skfair_search._utils.messages import format_values


def check_comparison_arguments(baseline: Any, max_loss: Any, fairness: Any) -> None:
    """Raise unless `baseline` comes with `max_loss`, and `fairness` with both."""
    if baseline is None:
        if max_loss is not None or fairness is not None:
            name = "fairness" if max_loss is None else "max_loss"
            raise ValueError(
                f"{name} compares the model with a baseline, so pass "
                "baseline=<fitted model>. To bound a metric of the model alone, use "
                "constraints."
            )
        return
    if max_loss is None:
        raise ValueError(
            "baseline needs max_loss, the largest acceptable loss in the scorer's "
            "units, as in max_loss=0.01."
        )
    check_scalar(max_loss, "max_loss", Real)
    if not 0 <= max_loss < np.inf:
        raise ValueError(f"max_loss must be finite and at least 0, got {max_loss!r}.")


def inspect_baseline(baseline: Any, deployed: DeployedModel) -> DeployedModel:
    """Unwrap `baseline`, and raise unless it is fitted for the task of `deployed`."""
    try:
        inspected = inspect_deployed_model(baseline, None)
    except NotFittedError as error:
        raise NotFittedError(
            f"baseline must be fitted, as certify does not train it. {error}"
        ) from error
    if not hasattr(inspected.model, "predict"):
        raise TypeError(
            "baseline must be a fitted model with a predict method, got "
            f"{type(baseline).__name__}."
        )
    check_baseline_type(_get_type(inspected), _get_type(deployed))
    if inspected.classes is not None and deployed.classes is not None:
        baseline_classes = np.ravel(inspected.classes).tolist()
        model_classes = np.ravel(deployed.classes).tolist()
        if set(baseline_classes) != set(model_classes):
            raise ValueError(
                f"baseline has the classes {format_values(baseline_classes)}, but "
                f"estimator has {format_values(model_classes)}. They must be the same."
            )
    return inspected


def _get_type(deployed: DeployedModel) -> str:
    """Return the model's `estimator_type` tag, or else the type that is assumed."""
    has_tags = hasattr(deployed.model, "__sklearn_tags__")
    tag = get_estimator_type(deployed.model) if has_tags else None
    return tag or deployed.estimator_type


def add_gain_metrics(
    metrics: dict[str, Metric], fairness: Any, data: Dataset
) -> list[str]:
    """Add the metrics that `fairness` lists to `metrics`, and return their names."""
    names = []
    for spec in as_list(fairness):
        is_custom = isinstance(spec, Metric)
        name = spec.name if is_custom else get_fairness_name(spec)
        if not (is_custom and name in metrics):
            add_metric(metrics, spec if is_custom else name, data)
        if not metrics[name].compares_groups:
            raise ValueError(
                "fairness must be a fairness metric, such as "
                f"'demographic_parity_ratio', got {name!r}."
            )
        metrics[name].check_inputs(data, ())
        names.append(name)
    return names
