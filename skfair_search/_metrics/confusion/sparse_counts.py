"""Large tables of counts, stored as their differences from a shared base table.

A table has shape ``(n_groups + 1, n_classes, 4)``: see `counts.py`. A search has one
per rule and fold. Small tables are stored in a float array, and large ones in an object
array of `SparseCounts`, which lacks those three axes. Either array can be indexed,
concatenated and summed over rules and folds. `apply_to_counts` and `apply_to_totals`
accept both.
"""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from math import prod
from typing import Any

import numpy as np

# Up to this many entries, packing a table costs more time than it is worth.
_MAX_DENSE_SIZE = 1024
# The number of entries that are unpacked at a time.
_BATCH_SIZE = 2**18

#: The base table's dtype and compressed bytes, then the differing indices and values.
Part = tuple[str, bytes, np.ndarray, np.ndarray]
CountsFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, slots=True)
class SparseCounts:
    """One table of counts, as a sum of `parts`; `totals` is its sum over the groups.

    The rules of one fit agree on most samples, so their parts share one compressed base
    table. Indexing or summing it gives plain arrays.
    """

    shape: tuple[int, ...]
    parts: tuple[Part, ...]
    totals: tuple[Part, ...]

    def __add__(self, other: SparseCounts) -> SparseCounts:
        return SparseCounts(
            self.shape, self.parts + other.parts, self.totals + other.totals
        )

    def __getitem__(self, index: Any) -> np.ndarray:
        return unpack_counts(self)[index]

    def sum(self, axis: int) -> np.ndarray:
        """Return the sum over `axis` as a dense array."""
        return unpack_counts(self).sum(axis)


@dataclass(frozen=True, eq=False)
class LazyColumn:
    """A results column, `func(counts)`, that is computed only when it is read.

    Most results are discarded before then.
    """

    func: CountsFunction
    counts: np.ndarray
    ndim: int

    @cached_property
    def _values(self) -> np.ndarray:
        return apply_to_counts(self.func, self.counts)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._values.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values, dtype)

    def __getitem__(self, index: Any) -> Any:
        if np.ndim(index) == 1:
            return LazyColumn(self.func, self.counts[index], self.ndim)
        return self._values[index]


def is_sparse(counts: Any) -> bool:
    """Return whether `counts` is a `SparseCounts` or an object array of them."""
    return isinstance(counts, SparseCounts) or counts.dtype == object


def needs_sparse_counts(n_groups: int, n_classes: int) -> bool:
    """Return whether a table is packed; `n_groups` includes the uncompared group."""
    return 4 * n_groups * n_classes > _MAX_DENSE_SIZE


def pack_counts(tables: Iterable[np.ndarray]) -> np.ndarray:
    """Stack the tables of one model's rules: dense if small, otherwise sparse."""
    tables = iter(tables)
    first = next(tables)
    if not needs_sparse_counts(*first.shape[:2]):
        return np.array([first, *tables])
    pack, pack_totals = _make_packer(first), _make_packer(first.sum(axis=0))
    packed = (
        SparseCounts(first.shape, (pack(table),), (pack_totals(table.sum(axis=0)),))
        for table in chain([first], tables)
    )
    return np.fromiter(packed, dtype=object)


def unpack_counts(counts: Any) -> np.ndarray:
    """Return dense or sparse `counts` as a float array."""
    return _unpack_tables(counts, by_group=True) if is_sparse(counts) else counts


def apply_to_counts(func: CountsFunction, counts: Any) -> np.ndarray:
    """Return `func` of the dense `counts`, unpacking sparse ones in batches."""
    if is_sparse(counts):
        return _apply_in_batches(func, counts, by_group=True)
    return func(counts)


def apply_to_totals(func: CountsFunction, counts: Any) -> np.ndarray:
    """Return `func` of the dense `counts` summed over groups: (..., n_classes, 4)."""
    if is_sparse(counts):
        return _apply_in_batches(func, counts, by_group=False)
    return func(counts.sum(axis=-3))


def serialize_counts(counts: np.ndarray) -> list[list[tuple]]:
    """Convert sparse counts of shape (n_results, n_folds) to builtins and arrays."""
    return [[(t.shape, t.parts, t.totals) for t in tables] for tables in counts]


def deserialize_counts(saved: list[list[tuple]]) -> np.ndarray:
    """Invert `serialize_counts`."""
    tables = (SparseCounts(*fields) for fields in chain.from_iterable(saved))
    return np.fromiter(tables, dtype=object).reshape(len(saved), -1)


def _make_packer(base: np.ndarray) -> Callable[[np.ndarray], Part]:
    """Return a function that encodes a table as its differences from `base`."""
    downcast = _downcast_values(base)
    compressed = zlib.compress(downcast.tobytes(), 1)
    dtype, index_dtype = downcast.dtype.str, np.min_scalar_type(base.size)

    def pack(table: np.ndarray) -> Part:
        indices = np.flatnonzero(table != base)
        values = _downcast_values(table.ravel()[indices])
        return dtype, compressed, indices.astype(index_dtype), values

    return pack


def _unpack_tables(counts: Any, by_group: bool) -> np.ndarray:
    """Return sparse `counts` as floats, summed over groups unless `by_group`."""

    @cache
    def decompress(dtype: str, compressed: bytes) -> np.ndarray:
        return np.frombuffer(zlib.decompress(compressed), dtype)

    is_single = isinstance(counts, SparseCounts)
    tables = [counts] if is_single else list(counts.flat)
    shape = _get_dense_shape(tables[0], by_group)
    sums = np.zeros((len(tables), prod(shape)))
    buffer = np.empty(prod(shape))
    for total, table in zip(sums, tables, strict=True):
        parts = table.parts if by_group else table.totals
        for dtype, compressed, indices, values in parts:
            buffer[:] = decompress(dtype, compressed)
            buffer[indices] = values
            total += buffer
    return sums.reshape(shape if is_single else counts.shape + shape)


def _apply_in_batches(func: CountsFunction, counts: Any, by_group: bool) -> np.ndarray:
    """Apply `func` to unpacked slices of the first axis, and concatenate the output."""
    if isinstance(counts, SparseCounts):
        return func(_unpack_tables(counts, by_group))
    item_size = prod(counts.shape[1:] + _get_dense_shape(counts.flat[0], by_group))
    step = max(1, _BATCH_SIZE // item_size)
    batches = (counts[start : start + step] for start in range(0, len(counts), step))
    return np.concatenate([func(_unpack_tables(batch, by_group)) for batch in batches])


def _get_dense_shape(table: SparseCounts, by_group: bool) -> tuple[int, ...]:
    """Return ``(n_groups + 1, n_classes, 4)``; without `by_group`, the last two."""
    return table.shape if by_group else table.shape[1:]


def _downcast_values(values: np.ndarray) -> np.ndarray:
    """Return `values` in the smallest unsigned dtype, if that is lossless."""
    largest = np.fmin(values.max(initial=0), 2**32 - 1)
    with np.errstate(invalid="ignore"):
        downcast = values.astype(np.min_scalar_type(int(largest)))
    return downcast if (downcast == values).all() else values
