"""The sensitive features: which group each sample belongs to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from skfair_search._data.columns import as_columns, check_aligned
from skfair_search._utils.messages import format_values, warn

UNKNOWN = -1
MAX_GROUPS = 1000
WEIGHTED, LINEAR = "weighted", "linear"
_INTERVAL = re.compile(r"[(\[][^,\"]*, [^,\"]*[)\]]")
_BINNING_HINT = "Bin the values first, for example with pandas.cut or pandas.qcut."
_IDENTIFIER_HINT = (
    "If it is an identifier, such as a patient's, pass it as groups=..., which keeps "
    f"each one's samples together. Is it a quantity? {_BINNING_HINT}"
)
_INTERSECTION_HINT = (
    "They are the intersections of its columns. List the columns in compare, to take "
    f"each by itself. Does one hold a quantity? {_BINNING_HINT}"
)


@dataclass(frozen=True)
class Groups:
    """The groups of one sensitive attribute, and the group index of each sample.

    `codes` are indices into `names`, or `UNKNOWN`. Names are in order of first
    appearance, so renaming a group changes no code. `UNKNOWN` covers the `n_missing`
    samples without a value, and the `excluded` groups, which are too small to compare.
    `attribute` is the name from `compare`, and `reference` is one of `names`.

    Estimated groups have an `estimator`, and `probabilities` of shape (n_samples,
    n_groups + 1), whose last column is for `UNKNOWN`. Their `codes` are sampled from
    those, and are used for stratification and to propose costs, never for metrics.
    """

    codes: np.ndarray
    names: tuple[Any, ...]
    excluded: tuple[Any, ...] = ()
    n_missing: int = 0
    attribute: str | None = None
    reference: Any = None
    probabilities: np.ndarray | None = None
    estimator: str | None = None

    @property
    def title(self) -> str | None:
        """The attribute's name, followed by that of the estimator if there is one."""
        return (
            f"{self.attribute}, {self.estimator}" if self.estimator else self.attribute
        )

    @property
    def reference_code(self) -> int | None:
        return None if self.reference is None else self.names.index(self.reference)

    def get_label(self, name: Any) -> Any:
        """Return the group `name` prefixed with the attribute, such as "sex=female"."""
        return name if self.attribute is None else f"{self.attribute}={name}"

    @property
    def labels_with_others(self) -> list[Any]:
        """The label of each group, followed by a label for samples in no group."""
        others = None if self.attribute is None else f"other {self.attribute}"
        return [*map(self.get_label, self.names), others]

    def take(self, indices: np.ndarray) -> Groups:
        """Return the groups of the samples at `indices`."""
        probabilities = self.probabilities
        if probabilities is not None:
            probabilities = probabilities[indices]
        return replace(self, codes=self.codes[indices], probabilities=probabilities)

    def count_samples(self, sample_weight: np.ndarray | None = None) -> np.ndarray:
        """Count the samples in each group; integer weights count as repetitions."""
        return self.sum_by_group(count_repeats(sample_weight, len(self.codes)))[:-1]

    def compute_unmixing_matrix(self, weights: np.ndarray) -> np.ndarray:
        """Return the matrix that maps probability-weighted sums to group estimates.

        Weighting by probability mixes the groups (Chen et al., arXiv 1811.11154). The
        linear estimator inverts that by least squares of the outcome on the
        probabilities (Elzayn et al., arXiv 2310.01679). Otherwise this is the identity.
        """
        if self.probabilities is None or self.estimator != LINEAR:
            return np.eye(len(self.names) + 1)
        return invert_mixing((self.probabilities.T * weights) @ self.probabilities)

    def list_members(self, weights: np.ndarray) -> list[tuple[Any, np.ndarray]]:
        """Return (sample indices, weights) for each group, and last for `UNKNOWN`.

        An estimated group includes every sample, with a weight that may be negative.
        """
        if self.probabilities is None:
            return [(indices, weights[indices]) for indices in self._indices_by_group]
        memberships = self.compute_unmixing_matrix(weights) @ self.probabilities.T
        return [(slice(None), membership * weights) for membership in memberships]

    @cached_property
    def _indices_by_group(self) -> list[np.ndarray]:
        """The sample indices of each group, followed by those in no group."""
        group_indices = self.codes % (len(self.names) + 1)
        ends = self.count_samples().astype(int).cumsum()
        return np.split(np.argsort(group_indices, kind="stable"), ends)

    def sum_by_group(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` per group, `UNKNOWN` last; weighted by any probabilities."""
        if self.probabilities is not None:
            return values @ self.probabilities
        n_bins = len(self.names) + 1
        return np.bincount(self.codes % n_bins, values, n_bins)

    def drop_small_groups(
        self,
        min_group_size: int,
        sample_weight: np.ndarray | None = None,
        required: Sequence[Any] = (),
    ) -> Groups:
        """Exclude the groups below `min_group_size`, if at least two others remain.

        The reference group is never excluded. Nor are the `required` labels, which are
        added if absent; they are ignored if none of them is among these groups.
        """
        labels = list(map(self.get_label, self.names))
        prefix = self.get_label("")
        required = upgrade_names(required, labels)
        required = [label for label in required if str(label).startswith(prefix)]
        required = required if set(required) & set(labels) else ()
        absent = [label for label in required if label not in labels]
        if absent and self.probabilities is None:
            if prefix:
                absent = [label.removeprefix(prefix) for label in absent]
            extended = replace(self, names=(*self.names, *absent))
            return extended.drop_small_groups(min_group_size, sample_weight, required)
        is_compared = self.count_samples(sample_weight) >= min_group_size
        is_compared |= np.array([label in required for label in labels], dtype=bool)
        is_compared |= np.array([name == self.reference for name in self.names], bool)
        groups = replace(self, n_missing=int(np.sum(self.codes == UNKNOWN)))
        return groups._select_groups(is_compared) if is_compared.sum() > 1 else groups

    def _select_groups(self, mask: np.ndarray) -> Groups:
        """Return the groups in `mask`; the samples of the others become `UNKNOWN`."""
        recode = np.append(np.where(mask, mask.cumsum() - 1, UNKNOWN), UNKNOWN)
        merged = self.probabilities
        if merged is not None:
            merged = merged @ np.eye(mask.sum() + 1)[recode]
        return replace(
            self,
            codes=recode[self.codes],
            names=tuple(compress(self.names, mask)),
            excluded=tuple(compress(self.names, ~mask)),
            probabilities=merged,
        )

    def warn_if_incomplete(self) -> None:
        """Warn if samples have no group, or if small groups are excluded."""
        if self.n_missing:
            warn(
                f"{self.attribute or 'sensitive_features'} is missing in "
                f"{self.n_missing} samples. They train and count for performance, but "
                "stay out of the fairness comparison."
            )
        if self.excluded:
            n_not_excluded = self.count_samples().sum() + self.n_missing
            fraction = 1 - n_not_excluded / len(self.codes)
            labels = format_values(map(self.get_label, self.excluded), 50)
            warn(
                f"These groups, with {fraction:.1%} of the samples, are smaller than "
                "min_group_size and are left out of the fairness comparison: "
                f"{labels}. To compare them, merge or bin them."
            )


@dataclass(frozen=True)
class SensitiveFeatures:
    """The raw `sensitive_features` as `values`, and the `Groups` of each attribute.

    An estimated attribute is listed once per estimator. Without sensitive features,
    `values` is None and there is one attribute with no groups.
    """

    values: Any
    attributes: tuple[Groups, ...]

    @classmethod
    def make_empty(cls, n_samples: int) -> SensitiveFeatures:
        """Return the instance that represents `sensitive_features=None`."""
        return cls(None, (Groups(np.full(n_samples, UNKNOWN), ()),))

    @property
    def is_provided(self) -> bool:
        return self.values is not None

    @property
    def distinct_attributes(self) -> list[Groups]:
        """The attributes, with each estimated one just once."""
        return [groups for groups in self.attributes if groups.estimator != LINEAR]

    @property
    def excluded(self) -> list[Any]:
        """The labels of the groups that are too small to compare."""
        return [
            groups.get_label(name)
            for groups in self.distinct_attributes
            for name in groups.excluded
        ]

    def get_labels(self, mask: np.ndarray | None = None) -> list[Any]:
        """Return the distinct group labels, filtered by a `mask` over all groups."""
        labels = [
            groups.get_label(name)
            for groups in self.attributes
            for name in groups.names
        ]
        selected = labels if mask is None else compress(labels, mask)
        return list(dict.fromkeys(selected))

    def warn_if_incomplete(self) -> None:
        for groups in self.distinct_attributes:
            groups.warn_if_incomplete()


def invert_mixing(gram: np.ndarray) -> np.ndarray:
    """Return unmixing matrices, from weighted Gram matrices of group probabilities."""
    inverse = np.linalg.pinv(gram, 1e-12, hermitian=True)
    # Each sample's probabilities sum to 1.
    sizes = gram.sum(axis=-1)
    return sizes[..., :, None] * inverse * (sizes > 0)[..., None, :]


def count_repeats(sample_weight: np.ndarray | None, n_samples: int) -> np.ndarray:
    """Return `sample_weight` as counts if all are integers, else 1 where positive."""
    if sample_weight is None:
        return np.ones(n_samples)
    if np.any(sample_weight % 1):
        return (sample_weight > 0).astype(float)
    return sample_weight


def encode_groups(sensitive_features: Any, X: Any) -> Groups:
    """Encode one column as groups, or several columns as their intersections."""
    check_aligned(sensitive_features, X, "sensitive_features")
    columns = [_encode_column(column) for column in as_columns(sensitive_features)]
    if not columns:
        raise ValueError("sensitive_features has no columns.")
    if len(columns) > 1:
        columns = [
            replace(column, names=tuple(map(_quote_name, column.names)))
            for column in columns
        ]
    return reduce(_intersect_groups, columns)


def check_groups(sensitive_features: Any, X: Any) -> Groups:
    """Like `encode_groups`, but raise a ValueError for fewer than two groups."""
    groups = encode_groups(sensitive_features, X)
    if len(groups.names) < 2:
        raise ValueError(
            "Fairness compares at least two groups, but sensitive_features holds "
            + (f"only one group: {groups.names[0]!r}." if groups.names else "none.")
        )
    return groups


def _encode_column(column: pd.Series) -> Groups:
    """Encode one column as groups; missing and blank values become `UNKNOWN`."""
    codes, uniques = pd.factorize(column)
    _check_group_count(len(uniques), _IDENTIFIER_HINT)
    # Several values can have one name, as two Unicode forms of a text do.
    name_codes: dict[Any, int] = {}
    merged_codes = [
        name_codes.setdefault(normalize_name(value), len(name_codes))
        for value in uniques
    ]
    codes = np.array([*merged_codes, UNKNOWN])[codes]
    names = list(name_codes)
    fractions = [name for name in names if isinstance(name, float)]
    # A few repeated fractions, such as bin midpoints, are categories.
    if fractions and (len(names) > 20 or 2 * len(names) > len(column) > 10):
        raise ValueError(
            f"sensitive_features looks continuous: it has {len(names)} distinct "
            f"values, such as {format_values(fractions[:3])}. {_BINNING_HINT}"
        )
    is_named = np.array([bool(str(name).strip()) for name in names], dtype=bool)
    groups = Groups(codes, tuple(names))._select_groups(is_named)
    _check_spelling(groups.names)
    return Groups(groups.codes, groups.names)


def normalize_name(value: Any) -> Any:
    """Return a canonical group name: Python scalars, 1 for 1.0, and NFC strings."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, Real):
        return value
    return unicodedata.normalize("NFC", value if isinstance(value, str) else str(value))


def join_names(values: Sequence[Any]) -> Any:
    """Return the name of the group that has these values, one for each column."""
    names = list(map(normalize_name, values))
    return names[0] if len(names) == 1 else ", ".join(map(_quote_name, names))


def upgrade_names(saved_names: Iterable[Any], names: Sequence[Any]) -> list[Any]:
    """Map `saved_names` to `names`; earlier releases had no NFC or quoting."""
    spellings = {name.replace('"', ""): name for name in names if isinstance(name, str)}
    spellings |= {name: name for name in names}
    return [spellings.get(normalize_name(name), name) for name in saved_names]


def _quote_name(name: Any) -> str:
    """Quote a name that contains ", " as in CSV, unless it is an interval."""
    text = str(name)
    if (", " in text or text.startswith('"')) and not _INTERVAL.fullmatch(text):
        return '"' + text.replace('"', '""') + '"'
    return text


def _check_spelling(names: tuple[Any, ...]) -> None:
    """Raise if two group names differ only by case, whitespace or type."""
    spellings = defaultdict(list)
    for name in names:
        spellings["".join(str(name).split()).casefold()].append(name)
    conflicts = [
        format_values(variants) for variants in spellings.values() if len(variants) > 1
    ]
    if conflicts:
        raise ValueError(
            "sensitive_features has values that differ only by case, spaces or type: "
            f"{'; '.join(conflicts[:10])}. Give each group one spelling, for example "
            "with .astype('string').str.strip().str.lower()."
        )


def _check_group_count(n_groups: int, hint: str) -> None:
    """Raise if `n_groups` exceeds `MAX_GROUPS`; `hint` ends the message."""
    if n_groups > MAX_GROUPS:
        raise ValueError(
            f"sensitive_features has {n_groups} distinct values, more than the "
            f"{MAX_GROUPS} groups that can be compared. {hint}"
        )


def _intersect_groups(left: Groups, right: Groups) -> Groups:
    """Return one group per observed pair of a `left` group and a `right` group."""
    known = (left.codes != UNKNOWN) & (right.codes != UNKNOWN)
    codes = np.full(len(known), UNKNOWN)
    width = len(right.names)
    codes[known], pairs = pd.factorize(left.codes[known] * width + right.codes[known])
    _check_group_count(len(pairs), _INTERSECTION_HINT)
    names = (f"{left.names[p // width]}, {right.names[p % width]}" for p in pairs)
    return Groups(codes, tuple(names))
