"""Styles shared by the displays. Series differ in marker or line, not only color."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skfair_search._utils.extras import import_optional

# The Okabe-Ito palette, which stays distinguishable under color vision deficiencies.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_MARKERS = ("o", "s", "^", "v", "P", "X", "<", ">", "p", "h")
_LINESTYLES = ("-", "--", "-.", ":")
_OUTLIER_FACTOR = 20
GRAY = "#8c8c8c"
#: Artists with this `gid` come first in the legend.
FIRST_IN_LEGEND = "first in legend"
SELECTED = "selected model"
BEST_SCORING = "best-scoring candidate"
FRONT = "Pareto front"
BASELINE = "baseline"
PRUNED = "pruned (estimated)"
PRUNED_KWARGS = {"marker": "1", "color": "#555555", "linewidths": 0.9}


@dataclass(frozen=True)
class SeriesStyle:
    """The color, marker and line style of one data series."""

    color: Any
    marker: str
    linestyle: str


def get_series_style(index: int) -> SeriesStyle:
    """Return the style at `index` of the cycle."""
    cycles = (_COLORS, _MARKERS, _LINESTYLES)
    return SeriesStyle(*(cycle[index % len(cycle)] for cycle in cycles))


def get_next_series_style(ax: Any, gid: str) -> SeriesStyle:
    """Return the first style that no line of `ax` with this `gid` has used."""
    return get_series_style(sum(line.get_gid() == gid for line in ax.lines))


def get_scatter_kwargs(n_points: int) -> dict[str, float]:
    """Return a marker size and opacity, which decrease with `n_points`."""
    magnitude = np.log10(max(n_points, 1))
    return {
        "s": float(np.interp(magnitude, [1.5, 3.7], [30, 7])),
        "alpha": float(np.interp(magnitude, [1.5, 3.7], [0.8, 0.3])),
    }


def escape_label(text: Any) -> str:
    """Escape a label: matplotlib parses `$` as mathtext, and hides `_names`."""
    escaped = str(text).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{escaped}" if escaped.startswith("_") else escaped


def find_plottable(values: np.ndarray, is_required: np.ndarray) -> np.ndarray:
    """Return a mask of finite `values`, without extreme outliers unless required.

    One diverged fit would otherwise determine the axis limits.
    """
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return is_finite
    low, high = np.quantile(values[is_finite], [0.2, 0.8], method="nearest")
    margin = _OUTLIER_FACTOR * max(high - low, abs(low), abs(high)) or np.inf
    # Values in [0, 1] are never outliers, however concentrated the others are.
    is_inlier = (values >= min(low - margin, 0)) & (values <= max(high + margin, 1))
    return is_finite & (is_inlier | is_required)


def create_axes(ax: Any, figsize: tuple[float, float]) -> Any:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is None:
        pyplot = import_optional("matplotlib.pyplot")
        _, ax = pyplot.subplots(figsize=figsize, layout="constrained")
    return ax


def style_axes(ax: Any) -> None:
    """Hide the top and right spines, and add a light grid."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e6e6", linewidth=0.6)
    ax.set_axisbelow(True)


def add_legend(ax: Any) -> Any:
    """Draw and return a legend to the right of `ax`, without duplicate labels."""
    handles, labels = ax.get_legend_handles_labels()
    pairs = zip(labels, handles, strict=True)
    entries = dict(sorted(pairs, key=lambda pair: pair[1].get_gid() != FIRST_IN_LEGEND))
    legend = ax.legend(
        entries.values(),
        entries.keys(),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        fontsize="small",
        labelspacing=0.8,
    )
    # Plotted markers can be too small, faint or large for a legend.
    for handle in legend.legend_handles:
        if hasattr(handle, "set_sizes"):
            handle.set(sizes=np.clip(handle.get_sizes(), 30, 110), alpha=1)
    return legend
