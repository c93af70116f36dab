"""A fitted search's `summary`, and its display in a notebook."""

from collections.abc import Callable
from typing import Any

from skfair_search._reporting.formatting import truncate_text
from skfair_search._reporting.search_view import SearchView
from skfair_search._reporting.summary import render_table, summarize_search
from skfair_search._utils.text_table import TextTable

_MAX_FRONT_ROWS = 5
# The last two classes keep a notebook from typesetting text between dollar signs.
_CSS_CLASSES = "skfair-search-summary tex2jax_ignore mathjax_ignore"


class SummaryMixin:
    """A mixin with `summary`, which notebooks show above scikit-learn's diagram.

    It must precede scikit-learn's class in the bases.
    """

    def summary(self) -> str:
        """Describe the outcome of the search in plain text.

        A one-line verdict comes first. Tables follow: the selected model beside the
        best-scoring candidate and the baseline, and any certificate. The notes say
        whether gains are significant, if the groups were used in training, and what
        was excluded. See :doc:`/reporting`.

        Returns
        -------
        text : str
            The text to print. Its wording may change: programs should read the fitted
            attributes.
        """
        return str(summarize_search(SearchView(self)))

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """A function that renders the summary above scikit-learn's diagram."""
        # With display="text" this raises the AttributeError that notebooks expect.
        diagram = super()._repr_html_  # type: ignore[misc]
        return lambda: _render_summary(self) + diagram()

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """Return scikit-learn's bundle, with the summary prepended to its HTML."""
        bundle = super()._repr_mimebundle_(**kwargs)  # type: ignore[misc]
        if "text/html" in bundle:
            bundle["text/html"] = _render_summary(self) + bundle["text/html"]
        return bundle


def _render_summary(search: Any) -> str:
    """Return the summary and a table of the Pareto front as HTML; "" if unfitted."""
    if not hasattr(search, "pareto_front_"):
        return ""
    view = SearchView(search)
    summary = summarize_search(view).render_html()
    front = render_table(_tabulate_front(view))
    return f'<div class="{_CSS_CLASSES}">{summary}{front}</div>'


def _tabulate_front(view: SearchView) -> TextTable:
    """Return the metrics and settings of the best-performing results of the front."""
    n_front = len(view.front_indices)
    title = f"The front has {n_front:,} of the {len(view):,} results"
    if n_front > _MAX_FRONT_ROWS:
        title += f"; its {_MAX_FRONT_ROWS} best-performing are shown"
    header = ["result", *map(view.get_label, view.displayed_metrics), "settings"]
    rows = []
    for index in view.front_indices[:_MAX_FRONT_ROWS].tolist():
        estimates = [
            view.format_estimate(name, index).replace(" ", "\N{NO-BREAK SPACE}")
            for name in view.displayed_metrics
        ]
        settings = truncate_text(view.describe_settings(index), 300)
        rows.append([str(index), *estimates, settings])
    return TextTable(f"{title}:", header, rows, [])
