"""The text of HTML pages and summaries, for comparison."""

import re
from html import unescape

TIMES = "\N{MULTIPLICATION SIGN}"


def extract_text(page, section=None):
    if section:
        page = page.partition(f'<section id="{section}">')[2].partition("</section>")[0]
    return " ".join(unescape(re.sub("<[^>]*>", " ", page)).split())


def get_summary_words(search):
    """Return the summary without its bullets and alignment."""
    return " ".join(search.summary().replace("\n- ", " ").split())
