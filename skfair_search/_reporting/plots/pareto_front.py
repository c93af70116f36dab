"""The trade-off between two objectives."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from skfair_search._reporting.formatting import format_number, truncate_text
from skfair_search._reporting.plots import style
from skfair_search._reporting.plots.focus_region import compute_focus_region
from skfair_search._reporting.plots.style import SeriesStyle, escape_label
from skfair_search._reporting.search_view import FIT_TIME, SearchView
from skfair_search._stats.pareto import find_non_dominated
from skfair_search._utils.extras import import_optional
from skfair_search._utils.messages import suggest_names

_MAX_ERROR_BARS = 10
_MAX_COLORS = 10
#: A legend label, a mask of results, and their style.
type _Series = tuple[str, np.ndarray, SeriesStyle]


class ParetoFrontDisplay:
    """A search's results on two metrics, with the Pareto front and selected model.

    Build it with :meth:`from_search`. Hollow markers are ineligible results,
    three-pointed ones the estimates for pruned results, and bars one standard deviation
    over the folds. Constraints, and the region on which ParEGO's ``weight_bounds``
    focus, are drawn where they concern these axes.

    Parameters
    ----------
    search : fitted search
        Any search, with or without a selected model.
    x, y : str, default=None
        Names in ``greater_is_better_``, or ``"fit_time"``. ``"score"`` and
        ``"fairness"`` stand for the two primary metrics. By default the first two
        objectives; with only one, the next reported metric or else the fit time.
    color_by : {"auto", "family", "rung"}, str or None, default="auto"
        What color and marker shape encode: the model family, the training size, or a
        parameter with few values. ``"auto"`` is the first of the two that varies, or
        nothing if the search has a ``name``.
    show_ineligible : bool, default=True
        If False, only eligible and highlighted results are drawn.
    name : str, default=None
        The search's name in the legend, for several searches on one axis.

    Attributes
    ----------
    figure_ : matplotlib Figure
        The figure.
    ax_ : matplotlib Axes
        The axes.
    line_ : matplotlib Line2D
        The step line through the front's results that are non-dominated on these axes.
    points_ : ndarray of shape (n_results, 2)
        The coordinates of each result of ``cv_results_``. NaN if it failed, is hidden,
        or is an extreme outlier.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import FairRandomSearchCV, ParetoFrontDisplay, datasets
    >>> adult = datasets.load_adult(subset="test")
    >>> search = FairRandomSearchCV(
    ...     DecisionTreeClassifier(random_state=0), {"max_depth": [2, 4, 8]}, n_iter=3
    ... ).fit(adult.data.select_dtypes("number"), adult.target,
    ...       sensitive_features=adult.data["sex"])
    >>> ParetoFrontDisplay.from_search(search).ax_.get_ylabel()
    'equalized_odds_difference (lower is better)'
    """

    def __init__(
        self,
        search: Any,
        *,
        x: str | None = None,
        y: str | None = None,
        color_by: str | None = "auto",
        show_ineligible: bool = True,
        name: str | None = None,
    ) -> None:
        self.search = search
        self.x = x
        self.y = y
        self.color_by = color_by
        self.show_ineligible = show_ineligible
        self.name = name

    @classmethod
    def from_search(
        cls,
        search: Any,
        *,
        x: str | None = None,
        y: str | None = None,
        color_by: str | None = "auto",
        show_ineligible: bool = True,
        name: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted search.

        Parameters
        ----------
        search : fitted search
            The search.
        x, y, color_by, show_ineligible, name : str, bool or None
            As for the class.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        display : ParetoFrontDisplay
            The display, plotted.
        """
        return cls(
            search,
            x=x,
            y=y,
            color_by=color_by,
            show_ineligible=show_ineligible,
            name=name,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        display : ParetoFrontDisplay
            The display itself.
        """
        view = SearchView(self.search)
        names = _resolve_axis_metrics(view, self.x, self.y)
        is_single_color = self.color_by == "auto" and self.name is not None
        series = _split_series(view, None if is_single_color else self.color_by)
        self.ax_ = ax = style.create_axes(ax, (8.6, 5))
        self.figure_ = ax.figure
        self.points_ = points = _compute_points(view, names, self.show_ineligible)

        search_style = style.get_next_series_style(ax, style.FRONT)
        line_style = replace(search_style, color="black", marker="")
        if not series:
            line_style = search_style
            label = "" if self.name else "eligible"
            series = [(label, np.ones(len(view), dtype=bool), search_style)]
        for one_series in series:
            _draw_series(ax, view, points, one_series)
        if np.isfinite(points[view.is_pruned]).any():
            kwargs = style.get_scatter_kwargs(len(view)) | style.PRUNED_KWARGS
            ax.scatter(*points[view.is_pruned].T, label=style.PRUNED, **kwargs)
        self.line_ = _draw_front(ax, view, names, points, line_style, self.name)
        _draw_highlights(ax, view, points)
        _draw_constraints(ax, view, names)
        vertices = compute_focus_region(self.search, *names)
        if vertices is not None:
            _draw_focus_region(ax, vertices, search_style.color)
        _add_legend_notes(ax, view, points)
        x_label, y_label = (escape_label(view.get_axis_label(name)) for name in names)
        ax.set(xlabel=x_label, ylabel=y_label)
        style.style_axes(ax)
        style.add_legend(ax)
        return self


def _resolve_axis_metrics(view: SearchView, x: str | None, y: str | None) -> list[str]:
    """Return the metric names of the two axes, with defaults for None."""
    names = [alias and view.resolve_metric_name(alias) for alias in (x, y)]
    if names[0] and names[0] == names[1]:
        raise ValueError(f"x and y are both {names[0]!r}. Name two different metrics.")
    available = dict.fromkeys([*view.key_metrics, *view.greater_is_better, FIT_TIME])
    defaults = (name for name in available if name not in names)
    return [name or next(defaults) for name in names]


def _compute_points(
    view: SearchView, names: list[str], show_ineligible: bool
) -> np.ndarray:
    """Return coordinates of shape (n_results, 2), with NaN for results not drawn."""
    points = np.column_stack([view.get_mean(name) for name in names])
    is_required = view.is_pareto.copy()
    is_required[list(view.index_by_role.values())] = True
    is_drawn = view.is_eligible | is_required | show_ineligible
    for values in points.T:
        is_drawn &= style.find_plottable(values, is_required)
    return np.where(is_drawn[:, None], points, np.nan)


def _split_series(view: SearchView, color_by: str | None) -> list[_Series]:
    """Split the results into one series per value of `color_by`; [] for no split."""
    if color_by is None:
        return []
    if color_by == "auto":
        has_families = 1 < len(set(view.model_families)) <= _MAX_COLORS
        color_by = "family" if has_families else "rung"
    if color_by == "rung":
        return _split_by_rung(view) if len(view.training_sizes) > 1 else []
    labels = np.array(_get_series_labels(view, color_by))
    distinct = sorted(set(labels[view.is_valid_candidate]), key=_get_sort_key)
    if len(distinct) > _MAX_COLORS:
        raise ValueError(
            f"{color_by!r} has {len(distinct)} values, too many to distinguish by "
            "color. ParallelCoordinatesDisplay shows such parameters."
        )
    return [
        (truncate_text(label, 44), labels == label, style.get_series_style(index))
        for index, label in enumerate(distinct)
    ]


def _get_sort_key(label: str) -> tuple[float, str]:
    """Order "name=value" labels by numeric value, and all others after them."""
    try:
        return float(label.rpartition("=")[2]), label
    except ValueError:
        return np.inf, label


def _get_series_labels(view: SearchView, color_by: str) -> list[str]:
    """Return each result's model family, or its value of parameter `color_by`."""
    if color_by == "family":
        return view.model_families
    if color_by not in view.param_names:
        raise ValueError(
            f"color_by={color_by!r} is not 'family', 'rung' or a parameter. "
            + suggest_names(color_by, ["family", "rung", *view.param_names])
        )
    name = view.param_names[color_by]
    return [f"{name}={text}" for text in view.param_texts[color_by]]


def _split_by_rung(view: SearchView) -> list[_Series]:
    """Return one series per training size, in sequential colors."""
    n_rungs = len(view.training_sizes)
    colormap = import_optional("matplotlib").colormaps["viridis"]
    colors = colormap(np.linspace(0.72, 0, n_rungs))
    series = []
    for rung, size in enumerate(view.training_sizes):
        rung_style = style.get_series_style(n_rungs - 1 - rung)
        rung_style = replace(rung_style, color=tuple(colors[rung]))
        mask = view.cv_results["n_resources"] == size
        series.append((f"{size:,} training samples", mask, rung_style))
    return series


def _draw_series(
    ax: Any, view: SearchView, points: np.ndarray, series: _Series
) -> None:
    """Scatter a series: ineligible results hollow, those on the front outlined."""
    label, mask, series_style = series
    mask = mask & ~view.is_baseline & ~view.is_pruned
    if not np.isfinite(points[mask]).any():
        return
    color = series_style.color
    kwargs = {"marker": series_style.marker, **style.get_scatter_kwargs(len(view))}
    hollow = {"facecolors": "none", "edgecolors": [color], "linewidths": 0.8}
    ax.scatter(*points[mask & ~view.is_eligible].T, **hollow, **kwargs)
    filled = {"color": color, "linewidths": 0, "label": escape_label(label)}
    ax.scatter(*points[mask & view.is_eligible & ~view.is_pareto].T, **filled, **kwargs)
    ax.scatter(
        *points[mask & view.is_pareto].T,
        s=np.interp(view.is_pareto.sum(), [15, 150], [50, 16]),
        marker=series_style.marker,
        color=color,
        edgecolors="black",
        linewidths=0.9,
        zorder=4,
    )


def _draw_front(
    ax: Any,
    view: SearchView,
    names: list[str],
    points: np.ndarray,
    line_style: SeriesStyle,
    label: str | None,
) -> Any:
    """Draw the front on the metrics `names` with error bars, and return its line."""
    signed_means = view.get_signed_means(names)
    is_drawn = view.is_pareto & np.isfinite(points).all(axis=1)
    indices = np.flatnonzero(find_non_dominated(signed_means, is_drawn))
    indices = indices[np.argsort(signed_means[indices, 0])]
    color = line_style.color
    kwargs = {"color": color, "linestyle": line_style.linestyle, "linewidth": 1.4}
    (line,) = ax.plot(
        *points[indices].T, drawstyle="steps-pre", gid=style.FRONT, zorder=3, **kwargs
    )
    # An empty line serves as the legend handle, with both a line and a marker.
    ax.plot(
        [],
        [],
        marker=line_style.marker or "o",
        markeredgecolor="black",
        markerfacecolor=color if line_style.marker else "white",
        label=escape_label(label or style.FRONT),
        gid=style.FIRST_IN_LEGEND,
        **kwargs,
    )
    if view.search.n_splits_ > 1 and len(indices):
        # Error bars on every result would hide a long front.
        positions = np.linspace(0, len(indices) - 1, _MAX_ERROR_BARS)
        indices = np.unique(indices[positions.round().astype(int)])
        x_std, y_std = (view.get_std(name)[indices] for name in names)
        bar_kwargs = {"fmt": "none", "ecolor": color, "elinewidth": 0.8, "alpha": 0.4}
        ax.errorbar(*points[indices].T, y_std, x_std, **bar_kwargs)
        _add_legend_entry(ax, "± 1 s.d. over folds", marker="+", markersize=12)
    return line


def _draw_highlights(ax: Any, view: SearchView, points: np.ndarray) -> None:
    """Mark the results in `index_by_role`, and the alternatives to the baseline."""
    is_alternative = view.cv_results.get("is_alternative", False)
    if np.any(is_alternative):
        ring = {"s": 130, "c": "none", "edgecolors": "black", "linewidths": 0.7}
        label = "beats the baseline in validation,\nwith no group worse off"
        ax.scatter(*points[is_alternative].T, label=label, zorder=4, **ring)
    # Each marker fits inside the next, so that all three are visible on one point.
    markers: dict[str, dict[str, Any]] = {
        style.SELECTED: {"marker": "*", "s": 230, "color": "#F0E442"},
        style.BEST_SCORING: {"marker": "D", "s": 260, "c": "none"},
        style.BASELINE: {"marker": "s", "s": 620, "c": "none"},
    }
    edge = {"edgecolors": "black", "linewidths": 1.2, "clip_on": False}
    for role, index in view.index_by_role.items():
        ax.scatter(*points[index], label=role, zorder=5, **edge, **markers[role])


def _draw_constraints(ax: Any, view: SearchView, names: list[str]) -> None:
    """Draw a line at each bound, including `max_loss`, on the axes' metrics `names`."""
    max_loss = view.search.max_loss
    reference = view.loss_reference_index
    for name, draw_line in zip(names, (ax.axvline, ax.axhline), strict=True):
        for bound in view.get_constraints(name):
            relation = f"{'≥' if bound.sign > 0 else '≤'} {format_number(bound.value)}"
            label = escape_label(f"constraint:\n{view.get_label(name)} {relation}")
            draw_line(bound.value, color="black", dashes=(6, 3), lw=1, label=label)
        if name == view.objectives[0] and None not in (max_loss, reference):
            min_score = view.get_mean(name)[reference] - max_loss
            label = f"max_loss of {format_number(max_loss)}"
            draw_line(min_score, color="black", ls=":", lw=1, label=label)


def _draw_focus_region(ax: Any, vertices: np.ndarray, color: Any) -> None:
    """Shade the polygon that `compute_focus_region` returned."""
    to_rgba = import_optional("matplotlib.colors").to_rgba
    polygon = import_optional("matplotlib.patches").Polygon(
        vertices,
        facecolor=to_rgba(color, 0.08),
        edgecolor=to_rgba(color, 0.7),
        linestyle=":",
        label="focus of weight_bounds",
        zorder=0.9,
    )
    # Unlike add_patch, add_artist does not change the axis limits.
    ax.add_artist(polygon).set_in_layout(False)


def _add_legend_notes(ax: Any, view: SearchView, points: np.ndarray) -> None:
    """Add legend entries for hollow markers, and for results that are not drawn."""
    is_drawn = np.isfinite(points).all(axis=1)
    if (is_drawn & ~view.is_eligible & ~view.is_pruned).any():
        _add_legend_entry(ax, "hollow: not eligible", marker="o", mfc="none")
    hidden = {"failed": ~view.is_valid, "out of view": view.is_valid & ~is_drawn}
    for reason, mask in hidden.items():
        if mask.any():
            _add_legend_entry(ax, f"not drawn: {mask.sum():,} {reason}")


def _add_legend_entry(ax: Any, label: str, **marker_kwargs: Any) -> None:
    """Plot an empty series, so that a gray marker appears only in the legend."""
    ax.plot([], [], linestyle="none", color=style.GRAY, label=label, **marker_kwargs)
