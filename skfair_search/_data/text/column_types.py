"""The type of a text column, inferred from its distinct values."""

import re

from skfair_search._data.text.text_parsing import (
    DURATION,
    NUMBER,
    PATTERNS,
    TIME,
    infer_notation,
    is_placeholder,
)

CATEGORY = "category"
#: The kind and the notation of each column type other than `CATEGORY`.
QUANTITY_TYPES: dict[str, tuple[str, str | None]] = {
    "number": (NUMBER, None),
    "decimal_point": (NUMBER, "."),
    "decimal_comma": (NUMBER, ","),
    "time": (TIME, None),
    "day_first": (TIME, "day first"),
    "month_first": (TIME, "month first"),
    "duration": (DURATION, None),
}
#: Up to this many distinct values can be an enumeration, whatever `max_levels` is.
_ENUMERATION_SIZE = 10
_TYPE_NAMES = {quantity: name for name, quantity in QUANTITY_TYPES.items()}


def infer_column_type(distinct_texts: list[str], max_levels: int) -> str:
    """Return the type of the quantity that most texts match, or else `CATEGORY`."""
    texts = [text for text in distinct_texts if not is_placeholder(text)]
    max_levels = max(max_levels, _ENUMERATION_SIZE)
    for kind, pattern in PATTERNS.items():
        matches = list(filter(re.compile(pattern, re.IGNORECASE).fullmatch, texts))
        if 2 * len(matches) <= len(texts):
            continue
        word_count = len(texts) - len(matches)
        has_few_levels = len(texts) <= max_levels
        if word_count and has_few_levels:
            return CATEGORY
        if all(map(str.isdigit, matches)):
            # Without a placeholder, nothing else explains why the digits are text.
            is_enumeration = has_few_levels and len(texts) == len(distinct_texts)
            has_leading_zero = any(re.match(r"0\d", text) for text in matches)
            if is_enumeration or has_leading_zero or word_count > max_levels:
                return CATEGORY
        return _TYPE_NAMES[kind, infer_notation(matches, kind)]
    return CATEGORY
