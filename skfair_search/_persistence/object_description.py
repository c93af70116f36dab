"""Descriptions of the user's objects as plain data, stable across library upgrades."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from inspect import Parameter
from types import FunctionType, MethodType
from typing import Any, TypedDict

import numpy as np

from skfair_search._data.hashing.digester import get_package_name
from skfair_search._data.hashing.fingerprints import (
    compute_data_fingerprint,
    compute_fingerprint,
)
from skfair_search._utils.signatures import get_signature
from skfair_search._utils.sklearn_compat import get_scorer_parts

_SCALAR_TYPES = (str, int, float, bool, type(None))
_MAX_LIST_LENGTH = 100


class Description(TypedDict):
    """A serializable description of an object and its nested parameters.

    `values` maps the path of each part to a short string. `given` lists the paths of
    the parts that differ from their defaults.
    """

    values: dict[str, str]
    given: list[str]


def describe_object(obj: Any) -> Description:
    """Describe an object by the names of its classes, and by their parameters."""
    parts = list(_iter_parts(obj, "", True, ()))
    return {
        "values": {path: text for path, text, _ in parts},
        "given": [path for path, _, is_explicit in parts if is_explicit],
    }


def are_equivalent(first: Description, second: Description) -> bool:
    """Return whether two descriptions agree on every part that either set explicitly.

    Defaults are ignored, as a library may change them or add parameters.
    """
    return all(
        first["values"].get(path) == second["values"].get(path)
        for path in first["given"] + second["given"]
    )


def _iter_parts(
    obj: Any, path: str, is_explicit: bool, ancestor_ids: tuple[int, ...]
) -> Iterator[tuple[str, str, bool]]:
    """Yield `(path, text, is_explicit)` for `obj` and, recursively, its members."""
    if id(obj) in ancestor_ids:
        return
    text, members, defaults = _decompose_object(obj)
    yield path, text, is_explicit
    ancestor_ids = (*ancestor_ids, id(obj))
    for name, member in members.items():
        is_default = name in defaults and _is_default(member, defaults[name])
        yield from _iter_parts(
            member, f"{path}/{name}", is_explicit and not is_default, ancestor_ids
        )


def _decompose_object(obj: Any) -> tuple[str, dict[Any, Any], dict[str, Any]]:
    """Return a string for `obj` itself, its members, and their default values."""
    if _is_scalar(obj):
        return repr(obj.item() if isinstance(obj, np.generic) else obj), {}, {}
    if isinstance(obj, list | tuple):
        # Lists are hashed, because a saved search must not contain per-sample data.
        if all(map(_is_scalar, obj)):
            text = " ".join(_decompose_object(item)[0] for item in obj)
            return compute_fingerprint(text), {}, {}
        if len(obj) > _MAX_LIST_LENGTH:
            return compute_data_fingerprint(list(obj)), {}, {}
        return "list", dict(enumerate(obj)), {}
    if isinstance(obj, dict):
        return (
            "dict",
            {_decompose_object(key)[0]: value for key, value in obj.items()},
            {},
        )
    if isinstance(obj, partial):
        return "partial", {"func": obj.func, "args": obj.args, **obj.keywords}, {}
    if isinstance(obj, MethodType):
        return obj.__name__, {"self": obj.__self__}, {}
    scorer_parts = get_scorer_parts(obj)
    if scorer_parts:
        return "scorer", dict(enumerate(scorer_parts)), {}
    if hasattr(obj, "__name__"):
        return _get_stable_name(obj), {}, {}
    if hasattr(obj, "shape") and hasattr(obj, "__len__"):
        return compute_data_fingerprint(obj), {}, {}
    defaults = _get_constructor_defaults(type(obj))
    members = {name: getattr(obj, name) for name in defaults if hasattr(obj, name)}
    # LightGBM and XGBoost accept **kwargs, which only get_params returns.
    if hasattr(obj, "get_params"):
        with suppress(AttributeError):  # It was pickled before a parameter was added.
            members = obj.get_params(deep=False)
    return _get_stable_name(type(obj)), members, dict.fromkeys(members) | defaults


def _is_scalar(obj: Any) -> bool:
    return type(obj) in _SCALAR_TYPES or isinstance(obj, np.generic)


def _get_stable_name(code: Any) -> str:
    """Return "package.name" for a function or class, as its module may be moved."""
    module = getattr(code, "__module__", None)
    # NumPy's ufuncs have a module only in recent versions.
    package = "numpy" if isinstance(code, np.ufunc) else get_package_name(module)
    return f"{package}.{code.__name__}"


def _get_constructor_defaults(cls: type) -> dict[str, Any]:
    """Return the default of each constructor parameter of `cls` and its bases."""
    constructors = [vars(base).get("__init__") for base in reversed(cls.__mro__)]
    return {
        parameter.name: parameter.default
        for constructor in constructors
        if isinstance(constructor, FunctionType)
        for parameter in list(get_signature(constructor).parameters.values())[1:]
        if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    }


def _is_default(value: Any, default: Any) -> bool:
    """Return whether `value` is `default`, or a scalar or tuple with its repr."""
    is_simple = isinstance(value, (*_SCALAR_TYPES, tuple))
    return value is default or (is_simple and repr(value) == repr(default))
