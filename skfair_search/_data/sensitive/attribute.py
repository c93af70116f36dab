"""The `compare` parameter: which columns of the sensitive features are compared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import pandas as pd

from skfair_search._data.columns import as_frame, check_aligned
from skfair_search._data.sensitive.estimated_groups import make_estimated_groups
from skfair_search._data.sensitive.sensitive_features import (
    Groups,
    check_groups,
    join_names,
    normalize_name,
)
from skfair_search._utils.messages import format_values, suggest_names


@dataclass(frozen=True)
class Attribute:
    """A sensitive attribute whose groups are compared only with each other.

    List it in the ``compare`` parameter of a search. See :doc:`/attributes`.

    Parameters
    ----------
    columns : str, int or list
        A column of ``sensitive_features``, or several for their intersections. Columns
        without names are indexed by integer. With ``probabilities``, a name for the
        attribute.
    reference : group, default=None
        The group that the others are compared with; for intersections, a tuple. By
        default every group is compared with every other.
    probabilities : list, default=None
        For estimated groups: the columns that hold the probability of each. They name
        the groups, and sum to 1 or to 100 in each row.

    Examples
    --------
    >>> from skfair_search import Attribute
    >>> Attribute(["sex", "race"], reference=("male", "white")).name
    'sex & race'
    """

    columns: Any
    _: KW_ONLY
    reference: Any = None
    probabilities: Sequence[Any] | None = None

    @property
    def name(self) -> str:
        """The attribute as it is named in results."""
        return " & ".join(map(str, _as_list(self.columns)))


def read_attributes(sensitive_features: Any, X: Any, compare: Any) -> list[Groups]:
    """Encode each attribute in `compare`; an estimated one yields two `Groups`."""
    if compare is None:
        return [check_groups(sensitive_features, X)]
    attributes = [
        item if isinstance(item, Attribute) else Attribute(item)
        for item in _as_list(compare)
    ]
    if not attributes:
        raise ValueError("compare is empty. Name a column, or set compare=None.")
    ((name, n_uses),) = Counter(item.name for item in attributes).most_common(1)
    if n_uses > 1:
        raise ValueError(f"compare lists the attribute {name!r} more than once.")
    check_aligned(sensitive_features, X, "sensitive_features")
    table = as_frame(sensitive_features)
    encodings = []
    for attribute in attributes:
        try:
            encodings += _encode_attribute(attribute, table)
        except ValueError as error:
            raise ValueError(f"Cannot compare {attribute.name!r}. {error}") from None
    return encodings


def _encode_attribute(attribute: Attribute, table: pd.DataFrame) -> list[Groups]:
    """Return the attribute's `Groups`, one per estimator if it has probabilities."""
    is_estimated = attribute.probabilities is not None
    names = _as_list(attribute.probabilities if is_estimated else attribute.columns)
    for name in names:
        if name not in list(table.columns):
            raise ValueError(
                f"sensitive_features has no column {name!r}. "
                + suggest_names(name, map(str, table.columns))
            )
    columns = table[names]
    if columns.columns.has_duplicates:
        raise ValueError(
            f"A column occurs twice among {format_values(columns.columns)}."
        )
    if is_estimated:
        encodings = make_estimated_groups(columns)
    else:
        encodings = [check_groups(columns, table)]
    reference = attribute.reference
    if reference is not None:
        values = reference if isinstance(reference, list | tuple) else [reference]
        reference = _find_reference(values, encodings[0].names)
    return [
        replace(groups, attribute=attribute.name, reference=reference)
        for groups in encodings
    ]


def _find_reference(values: Sequence[Any], names: Sequence[Any]) -> Any:
    """Return the element of `names` for the group with these values."""
    normalized_names = list(map(normalize_name, names))
    reference = join_names(values)
    if reference not in normalized_names:
        raise ValueError(
            f"The reference {reference!r} is not among its groups: "
            f"{format_values(names)}."
        )
    return names[normalized_names.index(reference)]


def _as_list(items: Any) -> list[Any]:
    """Return `items` as a list; a scalar or string becomes its only element."""
    return list(items) if pd.api.types.is_list_like(items) else [items]
