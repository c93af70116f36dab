"""Encoding of the target: class indices and the positive class."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import type_of_target

from skfair_search._data.columns import check_no_missing
from skfair_search._utils.messages import format_values, warn


@dataclass(frozen=True)
class Target:
    """The encoded target: `values` are indices into `classes`, or regression floats.

    `values` is None if the built-in metrics do not apply: no `y`, multioutput `y`, or
    an estimator that is neither a classifier nor a regressor. `positive` is the index
    of `pos_label`, or None if that is neither specified nor conventional. `favorable`
    is the index of `favorable_label`, if specified.
    """

    values: np.ndarray | None = None
    classes: np.ndarray | None = None
    positive: int | None = None
    favorable: int | None = None

    @property
    def is_classification(self) -> bool:
        return self.classes is not None

    @property
    def is_regression(self) -> bool:
        return self.classes is None and self.values is not None

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def scored_class(self) -> int:
        """The index of the class that higher binary scores indicate."""
        return 1 if self.positive is None else self.positive

    @property
    def positive_label(self) -> Any:
        """The label of the positive class, or None if that is not defined."""
        return None if self.positive is None else self.get_label(self.positive)

    def get_label(self, code: int) -> Any:
        """Return the class label at index `code`, as a Python object."""
        assert self.classes is not None
        return self.classes.tolist()[code]

    def encode(self, labels: Any) -> np.ndarray:
        """Return the class index of each predicted label."""
        assert self.classes is not None
        labels = np.ravel(labels)
        codes = np.searchsorted(self.classes, labels).clip(max=self.n_classes - 1)
        if np.any(self.classes[codes] != labels):
            raise ValueError(
                "The model predicts labels that are not in y: "
                f"{self._format_classes()}."
            )
        return codes

    def require_positive(self, needed_by: str) -> int:
        """Return the positive class index, or raise an error naming `needed_by`."""
        if self.positive is None:
            raise ValueError(
                f"{needed_by} depends on which class is positive, and the classes are "
                f"{self._format_classes()}. Name it with pos_label."
            )
        return self.positive

    def with_favorable_label(self, label: Any) -> Target:
        """Return a copy whose favorable class is `label`; None changes nothing."""
        if label is None:
            return self
        if self.classes is None or label not in self.classes.tolist():
            raise ValueError(
                f"favorable_label={label!r} is not among the classes: "
                f"{self._format_classes() or 'only a classifier has any'}."
            )
        return replace(self, favorable=self.classes.tolist().index(label))

    def require_favorable(self, needed_by: str) -> int:
        """Return the favorable class index, or raise an error naming `needed_by`."""
        if self.favorable is None:
            raise ValueError(
                f"{needed_by} compares how often each group gets the favorable "
                "decision. Name it with favorable_label: one of "
                f"{self._format_classes()}."
            )
        return self.favorable

    def warn_of_singleton_classes(self, known_classes: Any = ()) -> None:
        """Warn of one-sample classes in a multiclass y, except `known_classes`."""
        if self.values is None or self.n_classes < 3:
            return
        class_counts = np.bincount(self.values)
        singletons = map(self.get_label, np.flatnonzero(class_counts == 1).tolist())
        labels = [label for label in singletons if label not in list(known_classes)]
        if labels:
            warn(
                f"y has {self.n_classes} classes, and only one sample of "
                f"{format_values(labels)}. If that is a totals or units row, drop it: "
                "it counts as a class, which makes a binary problem multiclass."
            )

    def _format_classes(self) -> str:
        return format_values(map(self.get_label, range(self.n_classes)))


def encode_target(
    y: Any, estimator_type: str | None, pos_label: Any, known_classes: Any = None
) -> Target:
    """Encode `y`. The classes include `known_classes`, even if absent from `y`."""
    values = np.asarray(y)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values.ravel()
    if values.ndim != 1 or estimator_type not in ("classifier", "regressor"):
        return Target()
    check_no_missing(y, "y")
    if estimator_type == "regressor":
        return Target() if values.dtype.kind == "c" else Target(values.astype(float))
    codes, labels = pd.factorize(values)
    _check_label_types(labels, known_classes)
    target_type = type_of_target(labels, input_name="y")
    if target_type not in ("binary", "multiclass"):
        raise ValueError(
            f"Unknown label type: {target_type}. A classifier needs classes in y: "
            "strings, or whole numbers with a numeric dtype. For a continuous y use a "
            "regressor, such as presets.boosting(task='regression')."
        )
    classes = (
        np.sort(labels) if known_classes is None else np.union1d(labels, known_classes)
    )
    positive = _find_positive_index(classes.tolist(), pos_label)
    return Target(np.searchsorted(classes, labels)[codes], classes, positive)


def _check_label_types(labels: np.ndarray, known_classes: Any) -> None:
    """Raise if the labels of y and of the model are a mix of text and other types."""
    model_labels = [] if known_classes is None else np.asarray(known_classes).tolist()
    all_labels = dict.fromkeys([*labels.tolist(), *model_labels])
    texts = [label for label in all_labels if isinstance(label, str)]
    others = [label for label in all_labels if not isinstance(label, str)]
    if texts and others:
        source = "y and the model's classes_" if model_labels else "y"
        raise ValueError(
            f"The labels of {source} mix text ({format_values(texts)}) with other "
            f"types ({format_values(others)}). Drop any totals or units row, and "
            "convert y to one type, for example with .astype(int)."
        )


def _find_positive_index(classes: list[Any], pos_label: Any) -> int | None:
    """Return the index of `pos_label`. It defaults to 1 for {0, 1} and {-1, 1}."""
    if pos_label is None:
        return 1 if classes in ([0, 1], [-1, 1]) else None
    if pos_label not in classes:
        raise ValueError(
            f"pos_label={pos_label!r} is not among the classes: "
            f"{format_values(classes)}."
        )
    return classes.index(pos_label)
