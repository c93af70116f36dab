"""Importing the optional libraries."""

from importlib import import_module
from typing import Any

_EXTRAS = {
    "imblearn": "imbalanced",
    "jinja2": "plot",
    "lightgbm": "boost",
    "matplotlib": "plot",
    "xgboost": "boost",
}


def import_optional(module: str) -> Any:
    """Import `module`, or raise an ImportError that names the extra to install."""
    library = module.partition(".")[0]
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {library}. Install it, or run "
            f"pip install '.[{_EXTRAS[library]}]' in a clone of skfair_search."
        ) from error
