"""Helpers for error and warning messages."""

import inspect
import warnings
from collections.abc import Iterable
from difflib import get_close_matches

_SKIPPED_PACKAGES = ("skfair_search", "sklearn", "contextlib", "functools")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning whose stack level is the innermost frame of user code."""
    frame = inspect.currentframe()
    stacklevel = 1
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _SKIPPED_PACKAGES:
            break
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(message, category, stacklevel=stacklevel)


def suggest_names(name: object, valid: Iterable[str]) -> str:
    """Return a sentence that lists the `valid` names most similar to `name`."""
    matches = get_close_matches(str(name), sorted(set(valid)), n=3, cutoff=0.0)
    return f"The nearest valid names are {format_values(matches)}."


def format_values(values: Iterable[object], limit: int = 10) -> str:
    """Join the reprs of the first `limit` values, and count the remaining ones."""
    reprs = [repr(value) for value in values]
    suffix = f" and {len(reprs) - limit} more" if len(reprs) > limit else ""
    return ", ".join(reprs[:limit]) + suffix
