"""Fold results on disk, so that a killed search does not repeat finished fits."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from os import PathLike
from os.path import abspath, expanduser
from types import FunctionType
from typing import Any
from uuid import uuid4

from joblib import Memory

_DIGEST_SIZE = sha256().digest_size


@dataclass(frozen=True)
class CacheKey:
    """The key under which the results of a problem are stored.

    A problem is self-contained if it runs only libraries that read nothing but their
    input.
    """

    digest: str
    is_self_contained: bool


class ResultStore:
    """The results of one problem on disk, by name; empty without a `memory`."""

    def __init__(self, memory: Any, key: CacheKey | None) -> None:
        if isinstance(memory, str | PathLike):
            # Workers need not share the working directory.
            memory = Memory(abspath(expanduser(memory)), verbose=0)
        self._cached: Any = None
        if key and getattr(memory, "location", True):
            self.key = key
            self._cached = memory.cache(_make_entry, ignore=["make"])
            _register_function(memory)
            self._namespace = self._read_entry(key.digest)
            if self._namespace is None:
                self.discard()

    def load(self, name: str) -> Any:
        """Return what was saved under this name, or None."""
        return self._cached and self._read_entry(f"{self._namespace} {name}")

    def save(self, name: str, result: Any) -> None:
        """Store `result` under `name`; do nothing if caching is disabled."""
        if self._cached:
            self._write_entry(f"{self._namespace} {name}", result)

    def discard(self) -> None:
        """Switch to a new key namespace, which hides all earlier results."""
        self._namespace = uuid4().hex
        self._write_entry(self.key.digest, self._namespace)

    def _read_entry(self, key: str) -> Any:
        """Return the value under `key`, or None if it is missing or corrupt."""
        try:
            entry = self._cached(key, _raise_cache_miss)
        except KeyError:
            return None
        return pickle.loads(entry[_DIGEST_SIZE:]) if _is_intact(entry, key) else None

    def _write_entry(self, key: str, value: Any) -> None:
        """Pickle `value` with a checksum under `key`, overwriting any entry."""
        self._cached.call(key, lambda: _add_checksum(pickle.dumps(value), key))


def _register_function(memory: Any) -> None:
    """Make joblib store the cached function's code before workers race to do so."""
    # joblib looks at the disk only for a function object that is new to it.
    function = FunctionType(_make_entry.__code__, globals())
    duplicate = memory.cache(function, ignore=["make"])
    try:
        duplicate("", bytes)
    except ValueError:
        # The stored code is unreadable.
        duplicate.clear(warn=False)


def _make_entry(key: str, make: Callable[[], bytes]) -> bytes:
    """Call `make`; joblib caches the output under `key` alone."""
    return make()


def _raise_cache_miss() -> bytes:
    """Raise KeyError; as the `make` of `_make_entry`, it runs only on a miss."""
    raise KeyError


def _add_checksum(content: bytes, key: str) -> bytes:
    """Prefix a checksum: a corrupt pickle can still load, with wrong values."""
    return sha256(key.encode() + content).digest() + content


def _is_intact(entry: Any, key: str) -> bool:
    """Return whether `entry` starts with the correct checksum for `key`."""
    if not isinstance(entry, bytes):
        return False
    return entry == _add_checksum(entry[_DIGEST_SIZE:], key)
