"""Numbers and parameter values as short text that contains no data or paths."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skfair_search._utils.signatures import get_signature
from skfair_search._utils.sklearn_compat import get_scorer_parts

UNDEFINED = "n/a"
_MAX_ITEMS = 12
# Pipeline's memory is a path, and the others do not affect the fitted model.
_OMITTED_PARAMS = ("memory", "n_jobs", "verbose")


def format_number(value: Any, digits: int = 4) -> str:
    """Format a number to `digits` significant digits, and NaN as "n/a"."""
    if isinstance(value, Integral):
        return str(value)
    if np.isnan(value):
        return UNDEFINED
    is_long = 10**digits <= abs(value) + 0.5 < 1e12
    return f"{value:,.0f}" if is_long else f"{value:.{digits}g}"


def format_signed(value: float) -> str:
    """Format a difference to two significant digits, with its sign."""
    return f"{'+' if value > 0 else ''}{format_number(value, 2)}"


def truncate_text(text: str, width: int) -> str:
    """Return at most `width` characters, ending in an ellipsis if truncated."""
    return text if len(text) <= width else text[: width - 1] + "…"


def format_count(count: Any, noun: str) -> str:
    """Return `count` and `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_words(items: Sequence[str]) -> str:
    """Join `items` as "a, b and c"."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def is_number(value: Any) -> bool:
    """Return whether `value` is a real number other than a bool; NaN counts."""
    return isinstance(value, Real) and not isinstance(value, bool)


def is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def describe_value(value: Any) -> str:
    """Describe a parameter's value without `repr`, which can expose data or paths."""
    if is_number(value):
        return format_number(value)
    if value is None or isinstance(value, str | bool | np.bool_):
        return str(value)
    if isinstance(value, Pipeline):
        return " → ".join(describe_value(step) for _, step in value.steps)
    if is_estimator(value):
        return f"{type(value).__name__}({describe_params(_get_changed_params(value))})"
    if hasattr(value, "dist") and hasattr(value, "support"):
        low, high = map(format_number, value.support())
        return f"drawn from {low} to {high}"
    if isinstance(value, dict | list | tuple):
        return _describe_collection(value)
    return getattr(value, "__name__", type(value).__name__)


def describe_params(params: dict[str, Any]) -> str:
    """Return `params` as comma-separated "name=value" pairs."""
    return ", ".join(
        f"{name}={describe_value(value)}" for name, value in params.items()
    )


def get_model_name(estimator: Any) -> str:
    """Return the class name of the model inside any Pipelines and wrappers."""
    if isinstance(estimator, Pipeline):
        return get_model_name(estimator.steps[-1][1])
    if not is_estimator(estimator):
        return describe_value(estimator)
    inner = getattr(estimator, "estimator", None)
    is_wrapper = type(estimator).__module__.startswith("skfair_search")
    if isinstance(estimator, FrozenEstimator) or (is_wrapper and is_estimator(inner)):
        return get_model_name(inner)
    return type(estimator).__name__


def get_scorer_name(scorer: Any) -> str:
    """Name a callable scorer as `scoring` would name its metric."""
    parts = get_scorer_parts(scorer)
    if parts is None:
        return describe_value(getattr(scorer, "func", scorer))
    function = getattr(parts.func, "func", parts.func)
    name = describe_value(function).removesuffix("_score")
    keywords = {k: v for k, v in parts.keywords.items() if k != "pos_label"}
    settings = f"({describe_params(keywords)})" if keywords else ""
    return f"{'neg_' if parts.sign < 0 else ''}{name}{settings}"


def get_score_method_name(estimator: Any) -> str:
    """Return the name of the metric that `estimator.score` computes."""
    if isinstance(estimator, FrozenEstimator):
        return get_score_method_name(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return get_score_method_name(estimator.steps[-1][1])
    metric_names = {ClassifierMixin.score: "accuracy", RegressorMixin.score: "r2"}
    # fairlearn's mitigators have no score, and are searched by accuracy.
    method = getattr(type(estimator), "score", ClassifierMixin.score)
    return metric_names.get(method, f"{type(estimator).__name__}.score")


def shorten_param_names(names: Iterable[str]) -> dict[str, str]:
    """Map parameter names to themselves without step prefixes, where unambiguous."""
    suffixes = {name: name.rpartition("__")[2] for name in names}
    counts = Counter(suffixes.values())
    return {
        name: suffix if counts[suffix] == 1 else name
        for name, suffix in suffixes.items()
    }


def _get_changed_params(estimator: Any) -> dict[str, Any]:
    """Return the parameters of `estimator` that differ from their defaults."""
    declared = get_signature(type(estimator).__init__).parameters
    defaults = {name: describe_value(declared[name].default) for name in declared}
    return {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if name not in _OMITTED_PARAMS
        and describe_value(value) != defaults.get(name, "None")
    }


def _describe_collection(items: dict | list | tuple) -> str:
    """Return `items` as a literal, or only their count above `_MAX_ITEMS`."""
    if len(items) > _MAX_ITEMS:
        return f"{len(items):,} values"
    if isinstance(items, dict):
        pairs = (
            f"{describe_value(key)}: {describe_value(item)}"
            for key, item in items.items()
        )
        return f"{{{', '.join(pairs)}}}"
    text = ", ".join(map(describe_value, items))
    return f"[{text}]" if isinstance(items, list) else f"({text})"
