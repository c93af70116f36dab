"""The `audit` function: a fitted model's metrics by group, as a DataFrame."""

from numbers import Integral, Real
from typing import Any

import pandas as pd
from sklearn.utils import check_scalar

from skfair_search._data.dataset import Dataset
from skfair_search._estimators.deployed_model import (
    DeployedModel,
    inspect_deployed_model,
)
from skfair_search._metrics.predictions import Predictions
from skfair_search._reporting.audit.audit_data import AuditData, split_by_attribute
from skfair_search._reporting.audit.group_metrics import (
    CALIBRATION,
    LABEL_FREE_METRICS,
    MEAN_PREDICTION,
    estimate_prediction_metrics,
    estimate_score_metrics,
)


def audit(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    sensitive_features: Any,
    compare: Any = None,
    favorable_label: Any = None,
    pos_label: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    min_group_size: int = 50,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Measure a fitted model's rates in each group, with intervals.

    Parameters
    ----------
    estimator : fitted estimator or search
        A classifier or regressor. Its ``predict`` is what is measured; fairlearn's
        ``ThresholdOptimizer`` is given the groups.
    X : array-like of shape (n_samples, n_features)
        The samples, preferably ones that the model has not seen.
    y : array-like of shape (n_samples,), default=None
        Their targets. Without them, the metrics that need labels are left out; see
        :doc:`/monitoring`.
    sensitive_features : array-like
        Each sample's group: one column, or several for their intersections or for
        ``compare``.
    compare : list, default=None
        The attributes to audit, as for a search; by default the search's own.
    favorable_label : int, float, bool or str, default=None
        The decision that people want; by default the search's own. It adds
        ``favorable_rate``, whose ratio is the adverse impact ratio.
    pos_label : int, float, bool or str, default=None
        The positive class; by default the estimator's own ``pos_label``. Two classes
        need one unless they are 0 and 1, -1 and 1, or booleans.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights for the rates. The intervals then use the effective number of
        samples, and are approximate.
    groups : array-like of shape (n_samples,), default=None
        Clusters of dependent samples, such as people who occur several times. They
        widen the intervals, and make them approximate.
    min_group_size : int, default=50
        Smaller groups are marked, and do not set the best value unless all are small.
    confidence : float, default=0.95
        The level of each two-sided interval, on its own.

    Returns
    -------
    table : DataFrame
        Indexed by group, and by attribute too if there is a ``compare``. Samples
        whose group is missing come last, as ``"unknown"``, or as
        ``"unknown (missing)"`` if a real group has that name. The columns are
        ``count``, ``is_small``, ``is_unknown``, with ``compare`` also ``is_reference``,
        and for each rate ``<rate>``, ``<rate>_ratio`` and ``<rate>_difference``, each
        with its ``_low`` and ``_high``. :doc:`/reporting` lists the rates. One that a
        group has no samples to measure is NaN. ``table.attrs["needs_labels"]`` lists
        the rates that are left out because ``y`` is None.

    Notes
    -----
    Each group is compared with the reference, or else with the best group. A ratio is
    the group's rate over that one's or, for error rates, the inverse; so below 1 is
    worse. Without a reference, the lowest ratio among the large groups is the fairness
    metric of that name.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import audit
    >>> X, y = [[0], [1], [1], [1], [0], [0], [0], [1]], [0, 1, 1, 1, 0, 0, 1, 1]
    >>> model = DecisionTreeClassifier().fit(X, y)
    >>> table = audit(model, X, y, sensitive_features=list("aaaabbbb"))
    >>> table["selection_rate"].to_dict()
    {'a': 0.75, 'b': 0.25}
    """
    return audit_deployed_model(
        inspect_deployed_model(estimator, pos_label, compare, favorable_label),
        X,
        y,
        sensitive_features,
        sample_weight,
        groups,
        min_group_size,
        confidence,
    )


def audit_deployed_model(
    deployed: DeployedModel,
    X: Any,
    y: Any,
    sensitive_features: Any,
    sample_weight: Any,
    clusters: Any,
    min_group_size: int,
    confidence: float,
) -> pd.DataFrame:
    """Return the table of `audit`, for a model that is unwrapped already."""
    check_scalar(
        confidence,
        "confidence",
        Real,
        min_val=0,
        max_val=1,
        include_boundaries="neither",
    )
    check_scalar(min_group_size, "min_group_size", Integral, min_val=0)
    data = deployed.make_dataset_with_optional_y(
        X, y, sensitive_features, sample_weight, min_group_size=0
    )
    _check_auditable(data)
    by_attribute = split_by_attribute(data, min_group_size, clusters)
    predictions = by_attribute[0].make_predictions(deployed.model)
    tables = {
        samples.data.groups.title: _make_table(samples, predictions, confidence)
        for samples in by_attribute
    }
    if deployed.compare is None:
        return tables[None].drop(columns="is_reference")
    return _concat_tables(tables)


def _concat_tables(tables: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    """Stack the attributes' tables, keeping True and False distinct from 1 and 0."""
    names = [name for table in tables.values() for name in table.index]
    if any(name in (0, 1) and not isinstance(name, bool) for name in names):
        # An index level holds equal values once, so it cannot hold both True and 1.
        tables = {
            title: table.rename(lambda name: str(name) if type(name) is bool else name)
            for title, table in tables.items()
        }
    return pd.concat(tables, names=["attribute"])


def _make_table(
    samples: AuditData, predictions: Predictions, confidence: float
) -> pd.DataFrame:
    """Return the audit of one attribute, indexed by group."""
    columns = {
        "count": samples.group_sizes,
        "is_small": samples.is_small,
        "is_unknown": samples.is_unknown,
        "is_reference": samples.is_reference,
    }
    is_comparator = samples.is_comparator
    y_pred = predictions.predictions[0]
    estimates = estimate_prediction_metrics(samples, y_pred, confidence)
    estimates += estimate_score_metrics(samples, predictions, confidence)
    omitted_names = []
    for estimate in estimates:
        # Without labels, the other estimates are of the placeholder target.
        if samples.data.lacks_labels and estimate.name not in LABEL_FREE_METRICS:
            omitted_names.append(estimate.name)
            continue
        name = estimate.name
        if estimate.class_label is not None:
            name += f"[{estimate.class_label}]"
        forms: dict[str, Any] = {name: (estimate.value, estimate.low, estimate.high)}
        # Predictions may have either sign, and a calibration error is often noise.
        if estimate.name not in (MEAN_PREDICTION, CALIBRATION):
            forms[f"{name}_ratio"] = estimate.compute_ratio(is_comparator)
        forms[f"{name}_difference"] = estimate.compute_difference(is_comparator)
        for title, (value, low, high) in forms.items():
            columns |= {title: value, f"{title}_low": low, f"{title}_high": high}
    order = samples.display_order
    labels = samples.labels
    index = pd.Index([labels[group_index] for group_index in order], name="group")
    table = pd.DataFrame(columns).iloc[order].set_index(index)
    table.attrs["needs_labels"] = list(dict.fromkeys(omitted_names))
    return table


def _check_auditable(data: Dataset) -> None:
    """Raise unless `data` has groups, one target column and any needed pos_label."""
    target = data.target
    if not data.sensitive.is_provided:
        raise ValueError(
            "An audit compares groups. Pass them as sensitive_features=..."
        )
    if target.values is None:
        raise ValueError(
            "An audit needs one column of y: class labels for a classifier, or numbers "
            "for an estimator that scikit-learn knows as a regressor."
        )
    if target.n_classes == 2:
        target.require_positive("An audit")
