"""The vertical axes of parallel coordinates, each mapped onto [0, 1]."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from skfair_search._reporting.formatting import format_number, is_number
from skfair_search._reporting.search_view import NOT_SET

_MIN_LOG_SCALE_RATIO = 50
_N_TICKS = 5
_MAX_CATEGORY_LABELS = 12
_CATEGORY_SPACING = 0.12


@dataclass(frozen=True)
class Scale:
    """One vertical axis: each result's height on it, and tick labels by height."""

    title: str
    heights: np.ndarray
    ticks: dict[float, str]


def make_numeric_scale(
    title: str, values: np.ndarray, *, ascending: bool = True, bottom: float = 0.0
) -> Scale:
    """Map `values` onto [`bottom`, 1], logarithmically if they span decades."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 2:
        middle = (bottom + 1) / 2
        ticks = {middle: format_number(distinct[0])} if len(distinct) else {}
        return Scale(title, np.where(np.isfinite(values), middle, np.nan), ticks)
    low, high = distinct[[0, -1]]
    spans_decades = low > 0 and high / low >= _MIN_LOG_SCALE_RATIO
    is_log = spans_decades and np.median(distinct) < high / 4
    warp: Any = np.log if is_log else np.asarray

    def to_height(value: np.ndarray) -> np.ndarray:
        """Map `value` from [`low`, `high`] to an axis position in [`bottom`, 1]."""
        fraction = (warp(value) - warp(low)) / (warp(high) - warp(low))
        return bottom + (1 - bottom) * (fraction if ascending else 1 - fraction)

    tick_values = distinct
    if len(distinct) > _N_TICKS or np.abs(np.diff(to_height(distinct))).min() < 0.05:
        make_ticks: Any = np.geomspace if is_log else np.linspace
        tick_values = make_ticks(low, high, _N_TICKS)
        if not np.any(distinct % 1):
            tick_values = np.unique(tick_values.round())
    labels = _format_ticks(tick_values)
    ticks = dict(zip(to_height(tick_values).tolist(), labels, strict=True))
    return Scale(f"{title} (log)" if is_log else title, to_height(values), ticks)


def make_param_scale(title: str, values: Sequence[Any], texts: Sequence[str]) -> Scale:
    """Scale numeric `values`, with the others below them as categories by `texts`."""
    numbers = np.array([v if is_number(v) else np.nan for v in values], dtype=float)
    is_numeric = np.isfinite(numbers)
    categories = sorted(
        set(compress(texts, ~is_numeric)),
        key=lambda text: (text != NOT_SET, len(text), text),
    )
    has_numbers = bool(is_numeric.any())
    bottom = min(_CATEGORY_SPACING * len(categories), 0.6) if has_numbers else 1.0
    levels = np.linspace(0, bottom, len(categories), endpoint=not has_numbers)
    height_by_text = dict(zip(categories, levels.tolist(), strict=True))
    scale = make_numeric_scale(title, numbers, bottom=bottom)
    category_heights = [height_by_text.get(text, 0) for text in texts]
    heights = np.where(is_numeric, scale.heights, category_heights)
    stride = len(categories) // _MAX_CATEGORY_LABELS + 1
    ticks = {height_by_text[text]: text for text in categories[::stride]}
    return Scale(scale.title, heights, ticks | scale.ticks)


def _format_ticks(values: np.ndarray) -> list[str]:
    """Format `values` with the fewest digits that keep the labels distinct."""
    for digits in range(3, 10):
        labels = [format_number(value, digits) for value in values]
        if len(set(labels)) == len(labels):
            break
    return labels
