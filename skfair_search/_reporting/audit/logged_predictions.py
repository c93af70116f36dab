"""The `audit_predictions` function: an audit of logged outputs, without the model."""

from typing import Any

import numpy as np
import pandas as pd

from skfair_search._data.columns import (
    as_frame,
    check_aligned,
    check_no_missing,
    get_column_names,
)
from skfair_search._data.target import encode_target
from skfair_search._estimators.deployed_model import DeployedModel
from skfair_search._metrics.precomputed_model import PrecomputedModel
from skfair_search._reporting.audit.audit_table import audit_deployed_model
from skfair_search._utils.messages import format_values

_TASKS = ("auto", "classification", "regression")
_MAX_INFERRED_CLASSES = 20
# Logged probabilities are often rounded.
_SUM_TOLERANCE = 0.03


def audit_predictions(
    y_pred: Any,
    y_true: Any = None,
    *,
    y_score: Any = None,
    sensitive_features: Any,
    task: str = "auto",
    labels: Any = None,
    compare: Any = None,
    favorable_label: Any = None,
    pos_label: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    min_group_size: int = 50,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Measure the rates of logged predictions in each group, with intervals.

    The table is the one that :func:`audit` gives for the model that made the
    predictions. See :doc:`/monitoring`.

    Parameters
    ----------
    y_pred : array-like of shape (n_samples,)
        The decisions, or a regressor's predictions.
    y_true : array-like of shape (n_samples,), default=None
        The targets. Without them, the metrics that need labels are left out.
    y_score : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
        A classifier's scores: of the positive class if there are two classes, or one
        column per class. Columns are in the order of ``labels``, unless the classes
        name them. Scores in [0, 1] that sum to 1 are read as probabilities.
    sensitive_features : array-like
        Each sample's group: one column, or several for their intersections or for
        ``compare``.
    task : {"auto", "classification", "regression"}, default="auto"
        ``"auto"`` is regression if ``y_pred`` or ``y_true`` has a fractional number.
        It raises if ``y_pred`` has over 20 distinct whole numbers.
    labels : array-like of shape (n_classes,), default=None
        All classes. By default those in ``y_pred`` and ``y_true``, sorted.
    compare : list, default=None
        The attributes to audit, as for a search.
    favorable_label : int, float, bool or str, default=None
        The decision that people want. It adds ``favorable_rate``, whose ratio is the
        adverse impact ratio.
    pos_label : int, float, bool or str, default=None
        The positive class. Two classes need one unless they are 0 and 1, -1 and 1, or
        booleans.
    sample_weight : array-like of shape (n_samples,), default=None
        Weights for the rates.
    groups : array-like of shape (n_samples,), default=None
        Clusters of dependent samples, such as people who occur several times.
    min_group_size : int, default=50
        Smaller groups are marked, and do not set the best value unless all are small.
    confidence : float, default=0.95
        The level of each two-sided interval, on its own.

    Returns
    -------
    table : DataFrame
        As :func:`audit` returns it.

    Examples
    --------
    >>> from skfair_search import audit_predictions
    >>> decisions = ["hire", "hire", "hire", "pass", "hire", "pass", "pass", "pass"]
    >>> table = audit_predictions(
    ...     decisions, sensitive_features=list("aaaabbbb"), pos_label="hire"
    ... )
    >>> table["selection_rate"].to_dict()
    {'a': 0.75, 'b': 0.25}
    """
    if task not in _TASKS:
        raise ValueError(f"task must be one of {_TASKS}, got {task!r}.")
    if y_pred is None:
        raise ValueError("y_pred is None. To audit scores alone, pass them as y_pred.")
    _check_alignment(
        y_pred=y_pred,
        y_true=y_true,
        y_score=y_score,
        sensitive_features=sensitive_features,
        sample_weight=None if np.isscalar(sample_weight) else sample_weight,
        groups=groups,
    )
    y_pred = _read_column(y_pred, "y_pred")
    y_true = None if y_true is None else _read_column(y_true, "y_true")
    if task == "auto":
        task = _infer_task(y_pred, y_true)

    responses = {"predict": y_pred}
    if task == "regression":
        _check_regression_arguments(y_score=y_score, labels=labels, pos_label=pos_label)
        responses["predict"] = _as_finite_floats(y_pred, "y_pred")
        estimator_type, classes = "regressor", None
    else:
        estimator_type, classes = "classifier", _find_classes(y_pred, y_true, labels)
        if y_score is not None:
            responses |= _read_scores(y_score, classes, pos_label)
        classes = np.sort(classes)
    model = PrecomputedModel(responses.__getitem__, list(responses), classes)
    return audit_deployed_model(
        DeployedModel(
            model, estimator_type, classes, pos_label, compare, favorable_label
        ),
        np.arange(len(y_pred)),
        y_true,
        sensitive_features,
        sample_weight,
        groups,
        min_group_size,
        confidence,
    )


def _check_alignment(**inputs: Any) -> None:
    """Raise unless the `inputs` that are not None have the same samples, in order."""
    provided = {name: value for name, value in inputs.items() if value is not None}
    indexed_names = (
        name
        for name, value in provided.items()
        if isinstance(value, pd.Series | pd.DataFrame)
    )
    reference_name = next(indexed_names, "y_pred")
    for name, value in provided.items():
        check_aligned(value, provided[reference_name], name, reference_name)
    if not len(provided["y_pred"]):
        raise ValueError("y_pred has no samples.")


def _read_column(values: Any, name: str) -> np.ndarray:
    """Return one column without missing values as an array, of a native dtype."""
    table = as_frame(values)
    if table.shape[1] != 1:
        raise ValueError(
            f"{name} must be one column, but it has {table.shape[1]}. Pass scores by "
            "class as y_score."
        )
    check_no_missing(table, name)
    return pd.Series(table.iloc[:, 0].to_numpy()).infer_objects().to_numpy()


def _as_finite_floats(values: Any, name: str) -> np.ndarray:
    """Return `values` as floats, or raise an error that names them `name`."""
    try:
        numbers = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numeric: {error}") from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} contains infinity.")
    return numbers


def _has_fractions(values: np.ndarray | None) -> bool:
    return values is not None and values.dtype.kind == "f" and bool(np.any(values % 1))


def _infer_task(y_pred: np.ndarray, y_true: np.ndarray | None) -> str:
    """Return the task that the values suggest, or raise if they are ambiguous."""
    if y_pred.dtype.kind not in "iuf":
        return "classification"
    n_values = len(pd.unique(y_pred))
    is_binary_target = y_true is not None and len(pd.unique(y_true)) == 2
    if is_binary_target and (n_values > 2 or _has_fractions(y_pred)):
        raise ValueError(
            "y_true has two classes, but y_pred looks like scores. Pass the decisions "
            "as y_pred and the scores as y_score, or set task."
        )
    if _has_fractions(y_pred) or _has_fractions(y_true):
        return "regression"
    if n_values > _MAX_INFERRED_CLASSES:
        raise ValueError(
            f"y_pred has {n_values:,} distinct whole numbers. Set task='regression' if "
            "they are amounts, or task='classification' if they are classes."
        )
    return "classification"


def _check_regression_arguments(**arguments: Any) -> None:
    """Raise unless all `arguments`, which apply to classification only, are None."""
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(
                f"{name} applies to classification, but y_pred is audited as a "
                "regression. Pass the decisions as y_pred, and any scores as y_score."
            )


def _find_classes(
    y_pred: np.ndarray, y_true: np.ndarray | None, labels: Any
) -> np.ndarray:
    """Return the classes, in the order of the columns of `y_score`."""
    columns = [y_pred] if y_true is None else [y_pred, y_true]
    if any(map(_has_fractions, columns)):
        raise ValueError(
            "task='classification' needs classes, but y_pred or y_true has fractional "
            "numbers. Pass scores as y_score."
        )
    observed = list(dict.fromkeys(v for c in columns for v in pd.unique(c).tolist()))
    if len({isinstance(label, str) for label in observed}) > 1:
        raise ValueError(
            "The labels of y_pred and y_true mix text with other types: "
            f"{format_values(observed)}. Convert them to one type."
        )
    if labels is not None:
        classes = _read_column(labels, "labels")
        if len(set(classes)) < max(2, len(classes)) or not set(observed) <= set(
            classes
        ):
            raise ValueError(
                "labels must list two or more distinct classes, including those of "
                f"y_pred and y_true: {format_values(observed)}."
            )
        return classes
    if len(observed) > 1:
        return np.sort(observed)
    if observed[0] in (0, 1):
        return np.array([0, 1], dtype=y_pred.dtype)
    raise ValueError(
        f"The only class is {observed[0]!r}. List all classes in labels=[...]."
    )


def _read_scores(
    y_score: Any, classes: np.ndarray, pos_label: Any
) -> dict[str, np.ndarray]:
    """Return the scores by sorted class, keyed by the method that would return them."""
    table = as_frame(y_score)
    check_no_missing(table, "y_score")
    if set(get_column_names(y_score) or ()) == set(classes.tolist()):
        classes = table.columns.to_numpy()
    scores = _as_finite_floats(table, "y_score")
    is_probability = scores.min() >= 0 and scores.max() <= 1
    if scores.shape[1] == len(classes):
        is_probability &= np.allclose(scores.sum(axis=1), 1, atol=_SUM_TOLERANCE)
        scores = scores[:, np.argsort(classes)]
    elif scores.shape[1] == 1 and len(classes) == 2:
        target = encode_target(classes, "classifier", pos_label)
        other_scores = 1 - scores if is_probability else -scores
        columns = [other_scores, scores]
        scores = np.hstack(
            columns if target.require_positive("y_score") else columns[::-1]
        )
    else:
        raise ValueError(
            "y_score must have a column for each of the classes "
            f"{format_values(classes.tolist())}, but it has {scores.shape[1]}. If a "
            "class does not occur in y_pred or y_true, list all in labels=[...]."
        )
    return {"predict_proba" if is_probability else "decision_function": scores}
