"""Digests of user code, and of every value that it references."""

import hashlib
import pickle
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from skfair_search._data.hashing.digester import (
    Digester,
    get_package_name,
    is_from_library,
    is_installed,
    is_installed_path,
)


class CodeReferences(Digester):
    """The user-defined functions, classes and variables reachable from `roots`.

    `digests` has an entry for each root, function ("utils.select()"), and module or
    class variable ("utils.COLUMN"); it is None for an unpicklable value. `packages`
    holds the names of the installed packages that are referenced.
    """

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.packages: set[str] = set()
        self._pending = deque(roots.items())
        # Storing the objects prevents the reuse of their ids.
        self._seen: dict[tuple[str, int], Any] = {}
        self._modules: dict[str, ModuleType] = {}
        self._defining_modules: set[str] = set()
        self._names: set[str] = set()
        self._strings: set[str] = set()
        digests_by_name = defaultdict(list)
        while self._pending:
            name, value = self._pending.popleft()
            digests_by_name[name].append(self._try_digest(value))
            if not self._pending:
                self._enqueue_module_variables()
        # Objects can share a name, such as a property's getter and setter.
        self.digests = {
            name: None if None in digests else self.digest(list(dict.fromkeys(digests)))
            for name, digests in digests_by_name.items()
        }

    def source_digests(self) -> dict[str, str]:
        """Return a hash of each referenced user module's source files, by name.

        This covers dynamic lookups, and modules that a function has yet to import.
        """
        loaded = (
            sys.modules.get(name)
            for name in self._defining_modules | set(self._modules)
        )
        files = {
            module.__name__: [Path(str(module.__file__))]
            for module in loaded
            if module and module.__name__ != "__main__" and vars(module).get("__file__")
        }
        for name in set(map(get_package_name, self._names)):
            files[name] = _find_user_source_files(name) or files.get(name, [])
        return {
            name: hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()
            for name, paths in files.items()
            if paths and all(map(Path.is_file, paths))
        }

    def record_string(self, text: str) -> None:
        self._strings.add(text)

    def describe_code(self, code: FunctionType | type | ModuleType) -> list[Any]:
        if isinstance(code, ModuleType):
            if is_installed(code.__name__):
                self.packages.add(get_package_name(code.__name__))
            else:
                self._modules[code.__name__] = code
            return [code.__name__]
        name = f"{code.__module__}.{code.__qualname__}"
        if is_from_library(code):
            self.packages.add(get_package_name(code.__module__))
            return [name]
        if isinstance(code, type):
            self._enqueue_class(name, code)
            return [name]
        parts = self._describe_function(code)
        self._enqueue_reference(f"{name}()", parts, owner=code)
        # The name does not identify a lambda or a nested function.
        return parts if "<" in name else [name]

    def _try_digest(self, value: Any) -> str | None:
        """Return the digest of `value`, or None if it cannot be pickled."""
        with suppress(Exception):
            return self.digest(value)
        return None

    def _enqueue_reference(self, name: str, value: Any, owner: Any) -> None:
        """Queue `value` for hashing, once per `name` and `owner`."""
        if (name, id(owner)) not in self._seen:
            self._seen[name, id(owner)] = owner
            self._pending.append((name, value))

    def _enqueue_class(self, name: str, cls: type) -> None:
        """Queue the bases and the members of `cls` for hashing."""
        self._defining_modules.add(cls.__module__)
        members = {
            key: value
            for key, value in sorted(vars(cls).items())
            if not _is_interpreter_metadata(key, value)
        }
        self._enqueue_reference(f"{name}()", [cls.__bases__, list(members)], cls)
        for key, value in members.items():
            self._enqueue_reference(f"{name}.{key}", value, cls)

    def _describe_function(self, func: FunctionType) -> list[Any]:
        """Return the values to hash for `func`, and queue the globals that it uses."""
        code = func.__code__
        variables = func.__globals__
        module_name = variables.get("__name__", "")
        if not is_installed(module_name):
            self._defining_modules.add(module_name)
            self._names.update(_iter_names(code))
            for name in sorted(_find_global_names(code) & variables.keys()):
                self._enqueue_reference(
                    f"{module_name}.{name}", variables[name], variables
                )
        closure = []
        for cell in func.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                closure.append(cell.cell_contents)
        return [code, func.__defaults__, func.__kwdefaults__, closure, vars(func)]

    def _enqueue_module_variables(self) -> None:
        """Queue the module variables whose names occur in hashed code or strings."""
        for name in self._names & sys.modules.keys():
            # A function may import the module itself.
            if sys.modules[name] and not is_installed(name):
                self._modules[name] = sys.modules[name]
        for module_name, module in sorted(self._modules.items()):
            variables = vars(module)
            for name in sorted(variables.keys() & (self._names | self._strings)):
                if not name.endswith("__"):
                    self._enqueue_reference(
                        f"{module_name}.{name}", variables[name], variables
                    )


def _is_interpreter_metadata(key: str, member: Any) -> bool:
    """Return whether a class member is interpreter state, unrelated to behavior."""
    if key in ("_abc_impl", "__annotate__", "__annotate_func__"):
        return True
    return key.endswith("__") and not callable(member)


def _iter_names(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals, attributes and imports that `code` uses."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


@lru_cache(maxsize=1024)
def _find_global_names(code: CodeType) -> frozenset[str]:
    """Return the names of the globals that cloudpickle serializes with `code`."""
    names = {**dict.fromkeys(_iter_names(code)), "__name__": "__main__"}
    cells = tuple(CellType() for _ in code.co_freevars)
    restored = pickle.loads(cloudpickle.dumps(FunctionType(code, names, closure=cells)))
    return frozenset(name for name in restored.__globals__ if not name.endswith("__"))


def _find_user_source_files(package: str) -> list[Path]:
    """Return the source files of the user's module or package of this name, if any."""
    spec = PathFinder.find_spec(package)
    if spec is None or spec.origin is None or is_installed_path(spec.origin):
        return []
    origin = Path(spec.origin)
    is_package = spec.submodule_search_locations is not None
    return sorted(origin.parent.rglob("*.py")) if is_package else [origin]
