"""The progress of a search over its evaluations or over time."""

from collections.abc import Sequence
from math import ceil, sqrt
from typing import Any, Self

import numpy as np
import pandas as pd

from skfair_search._reporting.plots import progress, style
from skfair_search._reporting.plots.style import escape_label
from skfair_search._reporting.search_view import SearchView
from skfair_search._stats.pareto import MAX_EXACT_OBJECTIVES
from skfair_search._utils.extras import import_optional

HYPERVOLUME = "hypervolume"
RUNGS = "rungs"
_X_LABELS = {"evaluation": "evaluation", "time": "seconds since the search began"}
_CURVE = "best so far"


class SearchPathDisplay:
    """Each objective, its best value so far and the hypervolume, during a search.

    Build it with :meth:`from_search`. Only eligible results count as progress. For a
    search with rungs, one more panel shows the fraction of each bracket's and rung's
    results that are on the front of all rungs together. With more than three
    objectives, the hypervolume is a Monte Carlo estimate.

    Parameters
    ----------
    search : fitted search
        Any search, with or without a selected model.
    x : {"evaluation", "time"}, default="evaluation"
        The horizontal axis. An evaluation is one candidate at one training size, in
        the order of ``cv_results_``.
    panels : str or list of str, default=None
        Any of the reported metrics, ``"hypervolume"`` and ``"rungs"``. By default the
        objectives, and those of the other two that apply.
    reference : dict, default=None
        ``{objective: worst value of interest}``, the reference point of the
        hypervolume. By default just beyond the worst eligible results; give searches
        the same one to compare them.
    name : str, default=None
        The search's name in the legend, for several searches on the same axes.

    Attributes
    ----------
    figure_ : matplotlib Figure
        The figure.
    ax_ : matplotlib Axes
        The first panel.
    axes_ : ndarray of matplotlib Axes
        All the panels.
    lines_ : dict
        The best-so-far or hypervolume line of each panel, by its name.
    pareto_share_ : DataFrame or None
        With the panel ``"rungs"``: ``n_pareto``, ``n_rows`` and ``share``, by bracket
        and training size.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skfair_search import FairRandomSearchCV, SearchPathDisplay, datasets
    >>> adult = datasets.load_adult(subset="test")
    >>> search = FairRandomSearchCV(
    ...     DecisionTreeClassifier(random_state=0), {"max_depth": [2, 4, 8]}, n_iter=3
    ... ).fit(adult.data.select_dtypes("number"), adult.target,
    ...       sensitive_features=adult.data["sex"])
    >>> list(SearchPathDisplay.from_search(search).lines_)
    ['score', 'equalized_odds_difference', 'hypervolume']
    """

    def __init__(
        self,
        search: Any,
        *,
        x: str = "evaluation",
        panels: str | Sequence[str] | None = None,
        reference: dict[str, float] | None = None,
        name: str | None = None,
    ) -> None:
        self.search = search
        self.x = x
        self.panels = panels
        self.reference = reference
        self.name = name

    @classmethod
    def from_search(
        cls,
        search: Any,
        *,
        x: str = "evaluation",
        panels: str | Sequence[str] | None = None,
        reference: dict[str, float] | None = None,
        name: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted search.

        Parameters
        ----------
        search : fitted search
            The search.
        x, panels, reference, name : str, list, dict or None
            As for the class.
        ax : matplotlib Axes or array-like of Axes, default=None
            One for each panel, or a single subplot to divide among them.

        Returns
        -------
        display : SearchPathDisplay
            The display, plotted.
        """
        return cls(search, x=x, panels=panels, reference=reference, name=name).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes or array-like of Axes, default=None
            One for each panel, or a single subplot to divide among them. By default
            they are in a new figure.

        Returns
        -------
        display : SearchPathDisplay
            The display itself.
        """
        view = SearchView(self.search)
        x_values = _get_x_values(view, self.x)
        panels = _resolve_panels(view, self.panels)
        reference = progress.compute_reference_point(view, self.reference)
        self.axes_ = _create_panel_axes(ax, len(panels))
        self.ax_, self.figure_ = self.axes_[0], self.axes_[0].figure
        self.lines_: dict[str, Any] = {}
        self.pareto_share_ = None
        for panel, panel_ax in zip(panels, self.axes_, strict=True):
            if panel == RUNGS:
                self.pareto_share_ = progress.count_pareto_results(view)
                _draw_pareto_fractions(panel_ax, self.pareto_share_)
            else:
                line = self._draw_curve(panel_ax, view, panel, x_values, reference)
                self.lines_[panel] = line
        if self.lines_:
            next(iter(self.lines_.values())).axes.legend(
                loc="lower left",
                bbox_to_anchor=(0, 1),
                ncols=2,
                frameon=False,
                fontsize="small",
            )
        return self

    def _draw_curve(
        self,
        ax: Any,
        view: SearchView,
        panel: str,
        x_values: np.ndarray,
        reference: np.ndarray,
    ) -> Any:
        """Draw and return the running best value of a metric, or the hypervolume."""
        order = np.argsort(x_values, kind="stable")
        series_style = style.get_next_series_style(ax, _CURVE)
        if panel == HYPERVOLUME:
            curve = progress.compute_hypervolumes(view, order, reference)
            is_exact = len(reference) <= MAX_EXACT_OBJECTIVES
            label = f"{'' if is_exact else 'estimated '}hypervolume\n(higher is better)"
        else:
            curve = progress.compute_running_best(view, panel, order)
            label = view.get_axis_label(panel, "\n")
            _draw_results(
                ax, view, x_values, panel, series_style, has_legend=self.name is None
            )
        # The results of one fit share an x value.
        is_last = np.diff(x_values[order], append=np.inf) > 0
        default_name = panel if panel == HYPERVOLUME else _CURVE
        (line,) = ax.step(
            x_values[order][is_last],
            curve[is_last],
            where="post",
            color="black" if self.name is None else series_style.color,
            linestyle=series_style.linestyle,
            linewidth=2,
            gid=_CURVE,
            label=escape_label(self.name or default_name),
        )
        ax.set(xlabel=_X_LABELS[self.x], ylabel=escape_label(label))
        ax.locator_params(axis="x", integer=self.x == "evaluation")
        ax.margins(y=0.08)
        style.style_axes(ax)
        return line


def _get_x_values(view: SearchView, x: str) -> np.ndarray:
    """Return each result's evaluation number or elapsed time, according to `x`."""
    if x not in _X_LABELS:
        raise ValueError(f"x must be 'evaluation' or 'time', not {x!r}.")
    if x == "time":
        return view.cv_results["elapsed_time"]
    return progress.number_evaluations(view)


def _resolve_panels(view: SearchView, panels: str | Sequence[str] | None) -> list[str]:
    """Validate `panels` and resolve its aliases; by default return all that apply."""
    applies = {HYPERVOLUME: len(view.objectives) > 1, RUNGS: "iter" in view.cv_results}
    if not panels:
        return view.objectives + [name for name in applies if applies[name]]
    names = [panels] if isinstance(panels, str) else list(panels)
    for name, requirement in {HYPERVOLUME: "two objectives", RUNGS: "halving"}.items():
        if name in names and not applies[name]:
            raise ValueError(f"The panel {name!r} needs a search with {requirement}.")
    return [
        name if name in applies else view.resolve_metric_name(name) for name in names
    ]


def _create_panel_axes(ax: Any, n_panels: int) -> np.ndarray:
    """Return `n_panels` axes, subdividing `ax` if it is a single subplot."""
    n_columns = n_panels if n_panels <= 3 else ceil(sqrt(n_panels))
    n_rows = ceil(n_panels / n_columns)
    figsize = (1 + 4 * n_columns, 0.4 + 3.3 * n_rows)
    axes = np.ravel(style.create_axes(ax, figsize))
    if len(axes) == n_panels:
        return axes
    if len(axes) != 1 or axes[0].get_subplotspec() is None:
        raise ValueError(
            f"There are {n_panels} panels. Pass as many axes, or one subplot to "
            "divide, or choose fewer with panels=[...]."
        )
    first = axes[0]
    grid = first.get_subplotspec().subgridspec(n_rows, n_columns)
    first.set_subplotspec(grid[0])
    others = [first.figure.add_subplot(grid[index]) for index in range(1, n_panels)]
    return np.array([first, *others])


def _draw_results(
    ax: Any,
    view: SearchView,
    x_values: np.ndarray,
    name: str,
    series_style: style.SeriesStyle,
    has_legend: bool,
) -> None:
    """Scatter each result's value of a metric, and draw the baseline's as a line."""
    values = view.get_mean(name)
    is_drawn = style.find_plottable(values, view.is_pareto)
    common = {"marker": series_style.marker, **style.get_scatter_kwargs(len(view))}
    hollow = {"c": "none", "edgecolors": style.GRAY}
    categories: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
        style.PRUNED: (view.is_pruned, style.PRUNED_KWARGS),
        "not eligible": (~view.is_eligible & ~view.is_pruned, hollow),
        "eligible": (view.is_eligible, {"color": series_style.color, "linewidths": 0}),
    }
    for category, (is_member, kwargs) in categories.items():
        mask = is_member & is_drawn & ~view.is_baseline
        if mask.any():
            label = category if has_legend else None
            ax.scatter(x_values[mask], values[mask], label=label, **common | kwargs)
    if view.baseline_index is not None:
        baseline_value = values[view.baseline_index]
        label = style.BASELINE if has_legend else None
        ax.axhline(baseline_value, c=style.GRAY, ls="--", lw=1.2, label=label)
    if not is_drawn.all():
        ax.plot(
            x_values[~is_drawn],
            np.full((~is_drawn).sum(), 0.02),
            "kx",
            markersize=4,
            transform=ax.get_xaxis_transform(),
            label="failed or off the scale" if has_legend else None,
        )


def _draw_pareto_fractions(ax: Any, counts: pd.DataFrame) -> None:
    """Draw the table of `count_pareto_results` as a heat map."""
    fractions = counts["share"].unstack().sort_index(ascending=False)
    # The top of the scale stays light enough for black text.
    blues = import_optional("matplotlib").colormaps["Blues"]
    colors = blues(np.linspace(0.05, 0.55, 64))
    colormap = import_optional("matplotlib.colors").ListedColormap(colors)
    ax.imshow(fractions, cmap=colormap, vmin=0, aspect="auto")
    for (bracket, size), n_pareto, n_results, fraction in counts.itertuples():
        ax.text(
            fractions.columns.get_loc(size),
            fractions.index.get_loc(bracket),
            f"{fraction:.0%}\n{n_pareto}/{n_results}",
            ha="center",
            va="center",
            color="black",
            fontsize="small",
        )
    ax.set_xticks(
        range(fractions.shape[1]), [f"{size:,}" for size in fractions.columns]
    )
    ax.set_yticks(range(len(fractions)), map(str, fractions.index))
    ax.set(xlabel="rung (training samples)", ylabel="bracket")
    ax.set_title("fraction of results on the front of all rungs", fontsize="medium")
    ax.spines[:].set_visible(False)
    ax.grid(False)
