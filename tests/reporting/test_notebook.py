from html import escape

import pytest
from sklearn import config_context

from tests.reporting.pages import extract_text, get_summary_words
from tests.reporting.searches import MARKUP, SEARCH_FACTORIES, fit_search

SUMMARY = '<div class="skfair-search-summary '


@pytest.mark.parametrize("case_name", SEARCH_FACTORIES)
@pytest.mark.slow
def test_summary_and_front_precede_the_diagram(case_name):
    search = fit_search(case_name)
    summary, _, diagram = search._repr_html_().partition("<style>")
    assert summary.startswith(SUMMARY)
    assert "sk-top-container" in diagram
    assert search._repr_mimebundle_()["text/html"].startswith(summary)
    assert extract_text(summary).startswith(get_summary_words(search))
    for index in search.pareto_front_["index"][:5]:
        assert f">{index}</td>" in summary


def test_users_text_is_escaped():
    summary = fit_search("words")._repr_html_().partition("<style>")[0]
    assert escape(MARKUP) in summary
    assert MARKUP not in summary


def test_text_display_and_unfitted_searches_are_unchanged():
    search = fit_search("plain")
    with config_context(display="text"):
        assert not hasattr(search, "_repr_html_")
        assert search._repr_mimebundle_() == {"text/plain": repr(search)}
    assert SUMMARY not in SEARCH_FACTORIES["plain"]()._repr_html_()
