"""The parameters of users' functions, read without evaluating their annotations."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def get_signature(func: Callable) -> inspect.Signature:
    """Return a signature, even if only type checkers can resolve its annotations."""
    return inspect.signature(func, annotation_format=Format.FORWARDREF)


def has_fit_parameter(estimator: Any, name: str) -> bool:
    """Return whether `estimator.fit` exists and has the parameter `name`."""
    return hasattr(estimator, "fit") and name in get_signature(estimator.fit).parameters
