"""Hashing objects by their values, so that equal ones agree between processes."""

import hashlib
import sys
import sysconfig
from functools import cached_property, partial
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from joblib.hashing import Hasher
from scipy import sparse

from skfair_search._data.columns import as_columns, get_column_names
from skfair_search._utils.sklearn_compat import _PassthroughScorer

_SCALAR_TYPES = (str, int, float, bool, type(None))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def get_package_name(module: str | None) -> str:
    """Return the top-level package of a dotted module name."""
    return (module or "").partition(".")[0]


def is_installed(module: str | None) -> bool:
    """Return whether `module` belongs to an installed library, not to user code."""
    package = get_package_name(module)
    if package == "__main__" or package not in sys.modules:
        return False
    attributes = vars(sys.modules[package])
    path = attributes.get("__file__") or next(
        iter(attributes.get("__path__", ())), None
    )
    if path is None:
        return package in sys.stdlib_module_names
    return package == "skfair_search" or is_installed_path(path)


def is_installed_path(path: str) -> bool:
    """Return whether `path` is in site-packages or in the standard library."""
    return (
        "site-packages" in path
        or "dist-packages" in path
        or path.startswith(_STANDARD_LIBRARY)
    )


def is_from_library(code: FunctionType | type) -> bool:
    """Return whether `code` is in a library and is identified by its qualified name."""
    # A decorator's wrapper takes the name and module of what it wraps.
    defining_module = (
        code.__globals__.get("__name__") if isinstance(code, FunctionType) else None
    )
    return (
        "<" not in code.__qualname__
        and is_installed(code.__module__)
        and (defining_module is None or is_installed(defining_module))
    )


def get_package_version(package: str) -> str:
    """Return the `__version__` of an imported package, or an empty string."""
    return str(getattr(sys.modules.get(package), "__version__", ""))


class Digester:
    """Base class that hashes objects by value; subclasses define how code is hashed.

    Saved searches store digests of their data, so table digests must never change.
    """

    def describe_code(self, code: FunctionType | type | ModuleType) -> list[Any]:
        """Return the values to hash in place of a function, class or module."""
        raise NotImplementedError

    def digest(self, value: Any) -> str:
        """Return the hexadecimal hash of `value`."""
        return _ValueHasher(self).hash(value)

    def digest_tables(self, *tables: Any, text_dtype: str = "str") -> str:
        """Return one hash of all `tables`; `text_dtype` renames pandas' str dtype."""
        digests = (self.digest(_describe_table(table, text_dtype)) for table in tables)
        return hashlib.sha256("".join(digests).encode()).hexdigest()

    def record_string(self, text: str) -> None:
        """Hook that is called with each string that is hashed."""

    def describe_object(self, obj: Any) -> list[Any] | None:
        """Return the values to hash in place of `obj`, or None to hash its pickle."""
        match obj:
            case FunctionType() | type() | ModuleType():
                return self.describe_code(obj)
            case CodeType():
                names = [obj.co_names, obj.co_varnames, obj.co_freevars]
                return [obj.co_code, obj.co_consts, obj.co_argcount, *names]
            case staticmethod() | classmethod():
                return [obj.__func__]
            case property():
                return [obj.fget, obj.fset]
            case cached_property():
                return [obj.func]
            case MappingProxyType():
                return [dict(obj)]
            case set() | frozenset():
                return sorted(map(self.digest, obj))
            case np.ndarray() if type(obj) in (np.ndarray, np.memmap):
                return _describe_array(obj)
            case pd.DataFrame() | pd.Series():
                return [self.digest_tables(obj, obj.index)]
            case _PassthroughScorer():
                # It scores the estimator passed to it, never the one that it stores.
                return []
            case _ if callable(obj) and hasattr(obj, "cache_info"):
                # The wrapper from functools.cache is pickled as a bare name.
                return [obj.__wrapped__]
        return None


class _ValueHasher(Hasher):
    """A pickler whose hash depends on values, and not on object identity."""

    def __init__(self, digester: Digester) -> None:
        super().__init__(hash_name="sha1")
        self._digester = digester
        self._depths: dict[int, int] = {}

    def save(self, obj: Any) -> None:
        """Hash NumPy scalars as Python ones, and a cyclic reference by its depth."""
        if isinstance(obj, np.integer | np.float64 | np.bool_ | np.str_):
            obj = obj.item()
        if type(obj) is str:
            self._digester.record_string(obj)
        if type(obj) in _SCALAR_TYPES:
            super().save(obj)
        elif id(obj) in self._depths:
            self.write(b"cycle %d" % self._depths[id(obj)])
        else:
            self._depths[id(obj)] = len(self._depths)
            super().save(obj)
            del self._depths[id(obj)]

    def memoize(self, obj: Any) -> None:
        # Memoization would make the hash depend on object identity.
        if isinstance(obj, FunctionType | type):
            super().memoize(obj)

    def reducer_override(self, obj: Any) -> Any:
        """Replace `obj` with the digester's description of it, if there is one."""
        if obj is str:
            return NotImplemented
        parts = self._digester.describe_object(obj)
        return NotImplemented if parts is None else (str, (type(obj).__name__,), parts)


def _describe_array(array: np.ndarray) -> list[Any]:
    """Return the values to hash for an array, independent of its memory layout."""
    if array.dtype.names:
        # The padding between fields holds arbitrary bytes.
        return [(name, array[name]) for name in array.dtype.names]
    if array.dtype.hasobject:
        return [array.shape, array.tolist()]
    content = hashlib.sha1(array.ravel().view(np.uint8).data, usedforsecurity=False)
    return [array.shape, array.dtype.str, content.hexdigest()]


def _describe_table(table: Any, text_dtype: str) -> Any:
    """Return the values to hash for an array, sparse matrix, data frame or list."""
    describe_column = partial(_describe_column, text_dtype=text_dtype)
    if sparse.issparse(table):
        matrix = table.tocsr().sorted_indices()
        indices = [matrix.indices.astype(int), matrix.indptr.astype(int)]
        return [matrix.shape, matrix.data, *indices]
    if isinstance(table, np.ndarray) and table.dtype.kind in "biuf":
        return np.asarray(table)
    if isinstance(table, pd.MultiIndex):
        return _describe_table(table.to_frame(allow_duplicates=True), text_dtype)
    names = get_column_names(table)
    if names is not None:
        dtypes = getattr(table, "dtypes", ())
        dtype_names = [_get_dtype_name(dtype, text_dtype) for dtype in dtypes]
        return [names, dtype_names, list(map(describe_column, as_columns(table)))]
    if len(getattr(table, "shape", ())) in (1, 2) and len(table):
        return list(map(describe_column, as_columns(table)))
    if isinstance(table, list):
        return describe_column(pd.Series(table))
    return table


def _describe_column(column: pd.Series, text_dtype: str) -> Any:
    """Return the values to hash for a column: its dtype and its content."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        # Encoders and boosters read the codes, so the category order matters.
        categories = _describe_column(pd.Series(column.cat.categories), text_dtype)
        return [categories, column.cat.ordered, column.cat.codes.to_numpy()]
    inferred_type = pd.api.types.infer_dtype(column)
    if inferred_type.startswith(("mixed", "unknown")):
        # Values such as lists and arrays, whose repr may be truncated.
        return column.tolist()
    hashes = pd.util.hash_pandas_object(column, index=False).to_numpy()
    return [_get_dtype_name(column.dtype, text_dtype), inferred_type, hashes]


def _get_dtype_name(dtype: Any, text_dtype: str) -> str:
    """Return the name of `dtype`, with `text_dtype` in place of "str"."""
    return text_dtype if str(dtype) == "str" else str(dtype)
