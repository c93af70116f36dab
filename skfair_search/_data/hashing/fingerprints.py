"""Digests of data and settings that are equal from one process to the next."""

from types import FunctionType, ModuleType
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from skfair_search._data.hashing.code_references import CodeReferences
from skfair_search._data.hashing.digester import (
    Digester,
    get_package_name,
    get_package_version,
    is_from_library,
)


class _CachingDigester(Digester):
    """A digester that hashes each user function or class once, on first use.

    Caching is faster, and keeps the hash stable for code that mutates its own state.
    """

    def __init__(self) -> None:
        self._code_digests: WeakKeyDictionary[Any, str] = WeakKeyDictionary()

    def describe_code(self, code: FunctionType | type | ModuleType) -> list[Any]:
        if isinstance(code, ModuleType):
            return [code.__name__]
        if is_from_library(code):
            version = get_package_version(get_package_name(code.__module__))
            return [code.__module__, code.__qualname__, version]
        if code not in self._code_digests:
            digests = CodeReferences({"": code}).digests
            is_picklable = None not in digests.values()
            self._code_digests[code] = (
                self.digest(digests) if is_picklable else uuid4().hex
            )
        return [self._code_digests[code]]

    def digest(self, value: Any) -> str:
        try:
            return super().digest(value)
        except Exception:
            # An unpicklable value gets a unique digest, so it never matches another.
            return uuid4().hex


_DIGESTER = _CachingDigester()


def compute_fingerprint(settings: Any) -> str:
    """Return a hash of estimators, parameters or functions that is stable by value.

    Later changes to a function or its globals are ignored; see `CodeReferences`.
    """
    return _DIGESTER.digest(settings)


def compute_data_fingerprint(*tables: Any, text_dtype: str = "str") -> str:
    """Return a hash of arrays, data frames and lists, independent of memory layout.

    `text_dtype="object"` reproduces the hashes of text columns before pandas 3.
    """
    return _DIGESTER.digest_tables(*tables, text_dtype=text_dtype)
