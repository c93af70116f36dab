"""The Pareto front as an SVG image for the report, with a tooltip per result."""

from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO

import numpy as np

from skfair_search._reporting.plots.pareto_front import ParetoFrontDisplay
from skfair_search._reporting.search_view import SearchView
from skfair_search._utils.extras import import_optional

# Eligible results that span no more of the image's width or height get a close-up.
_CLOSE_UP_SPAN_PERCENT = 25
_MAX_LISTED_RESULTS = 8
_MAX_TOOLTIPS = 500


@dataclass(frozen=True)
class Chart:
    """An image of the Pareto front.

    `positions` has shape (n_results, 2), in percent of the image from its bottom left.
    `tooltip_indices` lists the results that get a tooltip, the topmost last.
    """

    data_url: str
    positions: np.ndarray
    tooltip_indices: list[int]


def select_listed_results(view: SearchView) -> list[int]:
    """Return the indices with a role and a few along the front, best score first."""
    front = view.front_indices
    positions = np.linspace(0, len(front) - 1, min(len(front), _MAX_LISTED_RESULTS))
    indices = set(front[positions.round().astype(int)].tolist())
    indices.update(view.index_by_role.values())
    scores = np.nan_to_num(view.get_mean(view.objectives[0]), nan=-np.inf)
    return sorted(indices, key=lambda index: (-scores[index], index))


def make_front_charts(view: SearchView) -> list[Chart]:
    """Return a chart of all results, and a close-up of the eligible ones if needed."""
    overview = _render_chart(view, show_ineligible=True)
    is_drawn = np.isfinite(overview.positions).all(axis=1)
    eligible = overview.positions[is_drawn & view.is_eligible]
    is_proper_subset = 2 < len(eligible) < is_drawn.sum()
    if is_proper_subset and np.ptp(eligible, axis=0).min() <= _CLOSE_UP_SPAN_PERCENT:
        return [overview, _render_chart(view, show_ineligible=False)]
    return [overview]


def _render_chart(view: SearchView, show_ineligible: bool) -> Chart:
    """Render `ParetoFrontDisplay` to SVG, and locate each result in the image."""
    # The default style and a Figure without pyplot ignore the user's style and backend.
    styles = ["default", {"svg.hashsalt": "report"}]
    figure_class = import_optional("matplotlib.figure").Figure
    with import_optional("matplotlib.style").context(styles):
        figure = figure_class((9, 3.2), layout="constrained")
        display = ParetoFrontDisplay.from_search(
            view.search, show_ineligible=show_ineligible, ax=figure.add_subplot()
        )
        # The image is too low for a metric's name and direction on one line.
        display.ax_.set_ylabel(display.ax_.get_ylabel().replace(" (", "\n(", 1))
        image = BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    to_figure = display.ax_.transData + figure.transFigure.inverted()
    positions = 100 * to_figure.transform(display.points_)
    indices = [i for i in _order_tooltips(view) if np.isfinite(positions[i]).all()]
    encoded = b64encode(image.getvalue()).decode()
    return Chart(f"data:image/svg+xml;base64,{encoded}", positions, indices)


def _order_tooltips(view: SearchView) -> list[int]:
    """Return the results that get a tooltip, the most important last (on top)."""
    indices = np.arange(len(view))
    sort_keys = (
        view.is_eligible,
        view.is_pareto,
        np.isin(indices, select_listed_results(view)),
        view.is_baseline,
        indices == view.best_scoring_index,
        indices == view.selected_index,
    )
    return np.lexsort(sort_keys)[-_MAX_TOOLTIPS:].tolist()
