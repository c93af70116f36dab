"""Parameters and objectives, one line for each result."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from skfair_search._reporting.formatting import describe_value, truncate_text
from skfair_search._reporting.plots import style
from skfair_search._reporting.plots.axis_scales import (
    Scale,
    make_numeric_scale,
    make_param_scale,
)
from skfair_search._reporting.plots.style import escape_label
from skfair_search._reporting.search_view import NOT_SET, SearchView
from skfair_search._utils.extras import import_optional
from skfair_search._utils.messages import suggest_names


class ParallelCoordinatesDisplay:
    """Each result as a line through its parameters and objectives.

    Build it with :meth:`from_search`. The Pareto front, the selected model, the
    best-scoring candidate and the baseline are highlighted. Metrics are on the right,
    each with its better end at the top. A parameter that is absent from a result's
    branch of the space is shown as "not set".

    Parameters
    ----------
    search : fitted search
        Any search, with or without a selected model.
    params : list of str, default=None
        The parameters to show, in order; also ``"threshold"`` and ``"n_resources"``.
        By default all those that vary.
    metrics : list of str, default=None
        The reported metrics to show. By default the objectives, the primary fairness
        metric and the constrained metrics.

    Attributes
    ----------
    figure_ : matplotlib Figure
        The figure.
    ax_ : matplotlib Axes
        The axes.
    heights_ : ndarray of shape (n_results, n_axes)
        Where each result of ``cv_results_`` crosses each axis, from 0 to 1. A failed
        result has NaN on the metrics' axes.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import FairRandomSearchCV, ParallelCoordinatesDisplay
    >>> from skfair_search.datasets import load_adult
    >>> adult = load_adult(subset="test")
    >>> search = FairRandomSearchCV(
    ...     DecisionTreeClassifier(random_state=0), {"max_depth": [2, 4, 8]}, n_iter=3
    ... ).fit(adult.data.select_dtypes("number"), adult.target,
    ...       sensitive_features=adult.data["sex"])
    >>> ParallelCoordinatesDisplay.from_search(search).heights_.shape
    (3, 3)
    """

    def __init__(
        self,
        search: Any,
        *,
        params: Sequence[str] | None = None,
        metrics: Sequence[str] | None = None,
    ) -> None:
        self.search = search
        self.params = params
        self.metrics = metrics

    @classmethod
    def from_search(
        cls,
        search: Any,
        *,
        params: Sequence[str] | None = None,
        metrics: Sequence[str] | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted search.

        Parameters
        ----------
        search : fitted search
            The search.
        params, metrics : list of str, default=None
            As for the class.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        display : ParallelCoordinatesDisplay
            The display, plotted.
        """
        return cls(search, params=params, metrics=metrics).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        display : ParallelCoordinatesDisplay
            The display itself.
        """
        view = SearchView(self.search)
        param_scales = _make_param_scales(view, _as_list(self.params))
        names = _as_list(self.metrics) or view.key_metrics
        scales = param_scales + [_make_metric_scale(view, name) for name in names]
        width = max(8, 3 + 0.85 * len(scales))
        self.ax_ = ax = style.create_axes(ax, (width, 5.4))
        self.figure_ = ax.figure
        self.heights_ = np.column_stack([scale.heights for scale in scales])
        _draw_results(ax, view, self.heights_)
        _draw_scales(ax, scales, len(param_scales))
        for handle in style.add_legend(ax).legend_handles:
            handle.set_alpha(1)
        return self


def _as_list(names: Sequence[str] | None) -> Sequence[str] | None:
    """Wrap a single name in a list; return a sequence or None unchanged."""
    return [names] if isinstance(names, str) else names


def _make_param_scales(view: SearchView, names: Sequence[str] | None) -> list[Scale]:
    """Return the axes of the parameters `names`; by default of all that vary."""
    thresholds = view.cv_results["threshold"]
    threshold_texts = [
        describe_value(threshold) if view.has_decision_rule(index) else NOT_SET
        for index, threshold in enumerate(thresholds)
    ]
    sizes = view.cv_results["n_resources"]
    columns: dict[str, tuple[str, Any, list[str]]] = {}
    for name, title in view.param_names.items():
        values = [params.get(name) for params in view.params]
        columns[name] = (title, values, view.param_texts[name])
    # Vectors of class weights have no order, so they are shown only on request.
    is_unordered = thresholds.dtype == object and "threshold" not in columns
    columns.setdefault("threshold", ("decision threshold", thresholds, threshold_texts))
    columns.setdefault("n_resources", ("training samples", sizes, [*map(str, sizes)]))
    if names is None:
        names = [name for name, (*_, texts) in columns.items() if len(set(texts)) > 1]
        if is_unordered:
            names = [name for name in names if name != "threshold"]
    for name in names:
        if name not in columns:
            raise ValueError(
                f"{name!r} is not a searched parameter. {suggest_names(name, columns)}"
            )
    return [make_param_scale(*columns[name]) for name in names]


def _make_metric_scale(view: SearchView, alias: str) -> Scale:
    """Return a metric's axis, with better values at the top."""
    name = view.resolve_metric_name(alias)
    values = view.get_mean(name)
    direction = view.describe_direction(name)
    is_plottable = style.find_plottable(values, view.is_pareto)
    return make_numeric_scale(
        view.get_label(name) + ("" if direction else " (no better end)"),
        np.where(is_plottable, values, np.nan),
        ascending=view.get_sign(name) > 0 or not direction,
    )


def _draw_results(ax: Any, view: SearchView, heights: np.ndarray) -> None:
    """Draw one line per result through `heights`, of shape (n_results, n_axes)."""
    positions = np.broadcast_to(np.arange(heights.shape[1]), heights.shape)
    lines = np.stack([positions, heights], axis=-1)
    is_off_front = view.is_valid & ~view.is_pareto
    blue, orange, green = (style.get_series_style(index).color for index in range(3))
    categories = (
        ("other results", is_off_front & ~view.is_pruned, style.GRAY, 0.7, "-"),
        (style.PRUNED, is_off_front & view.is_pruned, style.GRAY, 0.7, "--"),
        ("failed", ~view.is_valid, "black", 0.8, ":"),
        (style.FRONT, view.is_pareto, blue, 1.6, "-"),
    )
    for label, mask, color, width, linestyle in categories:
        if n_lines := mask.sum():
            collection = import_optional("matplotlib.collections").LineCollection(
                lines[mask], colors=color, linewidths=width, linestyles=linestyle
            )
            alpha = 3 / n_lines**0.5 if label == style.FRONT else 4 / n_lines**0.6
            collection.set(label=label, alpha=np.clip(alpha, 0.02, 0.8))
            ax.add_collection(collection)
    role_styles = {
        style.BASELINE: ("s-.", green, 13, 4),
        style.BEST_SCORING: ("D--", orange, 9, 2.8),
        style.SELECTED: ("*-", "black", 11, 1.9),
    }
    for role, index in reversed(view.index_by_role.items()):
        fmt, color, size, width = role_styles[role]
        ax.plot(heights[index], fmt, color=color, ms=size, lw=width, label=role)


def _draw_scales(ax: Any, scales: list[Scale], n_params: int) -> None:
    """Draw the vertical axes, shading those after the first `n_params`."""
    bbox = {"facecolor": "white", "alpha": 0.8, "edgecolor": "none", "pad": 1}
    for position, scale in enumerate(scales):
        ax.plot([position] * 2, [0, 1], color="#333333", linewidth=0.9, zorder=1.9)
        for height, text in scale.ticks.items():
            ax.annotate(
                escape_label(truncate_text(text, 26)),
                (position, height),
                xytext=(-7, 0),
                textcoords="offset points",
                ha="right",
                va="center",
                color="black",
                fontsize="x-small",
                bbox=bbox,
            )
    end = len(scales) - 0.75
    ax.axvspan(n_params - 0.5, end, color="#f2f2f2", linewidth=0, zorder=0)
    middle = (n_params - 0.5 + end) / 2
    ax.text(middle, 1.05, "top is better", ha="center", va="bottom", fontsize="small")
    titles = [escape_label(truncate_text(scale.title, 40)) for scale in scales]
    rotation_kwargs = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(scales)), titles, fontsize="small", **rotation_kwargs)
    ax.set(xlim=(-0.5, end), ylim=(-0.04, 1.04), yticks=[])
    ax.spines[:].set_visible(False)
    ax.grid(False)
