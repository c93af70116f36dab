"""Parsing numbers, times and durations from a column, whether typed or held as text.

A parser is a list of steps that call only pandas and the standard library, so that an
exported model runs the same steps as the encoder, without this package.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from skfair_search._utils.messages import format_values

NUMBER, TIME, DURATION = "number", "time", "duration"
_KINDS = {
    **dict.fromkeys(
        ["integer", "floating", "mixed-integer-float", "decimal", "boolean"], NUMBER
    ),
    **dict.fromkeys(["datetime64", "datetime", "date", "period"], TIME),
    **dict.fromkeys(["timedelta64", "timedelta", "time"], DURATION),
}
# Common textual representations of a missing value.
PLACEHOLDER = re.compile(
    r"[-\u2013\u2014?.*]*|n[./]?a\.?|nan|nat|<na>|null|none|missing|unknown|\\n"
    r"|#(n/a|div/0!|value!|ref!|num!|null!|name\?)",
    re.IGNORECASE,
)

_CURRENCY = "$€£¥₹"
_PREFIX, _SUFFIX = rf"[-+\u2212({_CURRENCY}\s]*", rf"[%){_CURRENCY}\s]*[-\u2212]?"
_NUMBER_FORMATS = {
    notation: (
        rf"{_PREFIX}(?=[.,]?\d)(\d*|[1-9]\d{{0,2}}{digit_groups})"
        rf"([{notation or '.'}]\d*)?(e[-+]?\d+)?{_SUFFIX}|true|false|-?inf"
    )
    for notation, digit_groups in {
        ".": r"(,\d\d)*([,'\u2019\s]\d{3})+",
        ",": r"([.'\u2019\s]\d{3})+",
        None: r"(['\u2019\s]\d{3})+",
    }.items()
}

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"([T,\s]+\d\d?:\d\d.*)?"
_YEAR = r"(1[6-9]|2\d|99)\d\d"
_DAY, _MONTH_NUMBER = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])"
_UNAMBIGUOUS_DATE = (
    rf"{_YEAR}([-/.]\d\d?[-/.]\d\d?{_CLOCK}|[-/](0[1-9]|1[0-2])|-?Q[1-4])"
    rf"|([a-z]+,\s)?(\d\d?[-.\s]+{_MONTH}|{_MONTH}(\s\d\d?,?)?)[-\s]{_YEAR}{_CLOCK}"
)
_TIME_FORMATS = {
    notation: rf"{_UNAMBIGUOUS_DATE}|{day_and_month}[-/.]{_YEAR}{_CLOCK}"
    for notation, day_and_month in {
        "day first": rf"{_DAY}[-/.]{_MONTH_NUMBER}",
        "month first": rf"{_MONTH_NUMBER}[-/.]{_DAY}",
        None: r"0?(?P<day>\d\d?)[-/.]0?(?P=day)",
    }.items()
}
# Recognized as a date, so that it is an error instead of a category.
_TWO_DIGIT_YEAR = (
    rf"({_DAY}/{_DAY}/|[0-3]\d\.[01]\d\.|{_DAY}[-\s]{_MONTH}[-\s])\d\d{_CLOCK}"
)
_DURATION = r"(-?\d+ days?,? \+?)?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?|-?\d+ days?"
# The pattern of each kind and notation. Notation None accepts only unambiguous text.
_FORMATS: dict[str, dict[Any, str]] = {
    TIME: _TIME_FORMATS,
    DURATION: {None: _DURATION},
    NUMBER: _NUMBER_FORMATS,
}
#: The pattern of each kind, in any notation.
PATTERNS = {kind: "|".join(formats.values()) for kind, formats in _FORMATS.items()}
PATTERNS[TIME] += f"|{_TWO_DIGIT_YEAR}"


def as_text(value: object) -> str:
    """Convert a value to stripped text; 1.0 gives "1", since nulls cast to float."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip()


def is_placeholder(text: str) -> bool:
    """Return whether a text, such as "?" or "n/a", stands for a missing value."""
    return PLACEHOLDER.fullmatch(text) is not None


def get_column_kind(column: pd.Series) -> str | None:
    """Return NUMBER, TIME or DURATION if the values have such a type, else None."""
    return _KINDS.get(pd.api.types.infer_dtype(column))


def read_column(column: pd.Series) -> np.ndarray:
    """Return a column of quantities as floats; times and durations in seconds."""
    kind = get_column_kind(column)
    is_present = ~pd.isna(column.array)
    values = column.array[is_present]
    numbers = np.full(len(column), np.nan)
    if kind == NUMBER:
        numbers[is_present] = np.asarray(values, dtype=float)
    elif pd.api.types.infer_dtype(column) == "time":
        numbers[is_present] = parse_texts(
            [f"{t:%H:%M:%S.%f}" for t in values], DURATION
        )
    elif kind == DURATION:
        numbers[is_present] = pd.to_timedelta(np.asarray(values)).total_seconds()
    else:
        if pd.api.types.infer_dtype(column) == "period":
            values = pd.PeriodIndex(values).to_timestamp()
        numbers[is_present] = apply_steps(_build_time_steps("coerce"), values)
    return numbers


def apply_steps(steps: Iterable[Callable], value: Any) -> Any:
    """Pass `value` through each of the `steps` in turn."""
    for step in steps:
        value = step(value)
    return value


def build_replacement_steps(*replacements: tuple[str, str]) -> list[Callable]:
    """Return a step on a Series of text for each (pattern, replacement) pair."""
    return [
        methodcaller("map", partial(re.sub, f"(?is){pattern}", replacement))
        for pattern, replacement in replacements
    ]


BLANK_PLACEHOLDERS = build_replacement_steps((f"^({PLACEHOLDER.pattern})$", ""))


def build_parser(
    kind: str, notation: str | None, errors: str, check_format: bool = True
) -> list[Callable]:
    """Return the steps from a Series of stripped text to numbers or seconds.

    A placeholder becomes NaN. Other invalid text raises or becomes NaN, as `errors` of
    ``pandas.to_numeric`` says. Without `check_format`, any text of a typed time
    or duration is accepted.
    """
    steps = [*BLANK_PLACEHOLDERS]
    pattern = _FORMATS[kind][notation]
    if not check_format:
        pattern += r"|\d{4}(\D.*)?|-?\d+ days.*"
    # pandas would accept "May" as a date. It rejects any text with this prefix.
    steps += build_replacement_steps((f"^(?!(?:{pattern})$)(?=.)", "invalid: "))
    if kind == NUMBER:
        thousands = "." if notation == "," else ","
        steps += build_replacement_steps(
            (rf"^(invalid: .*)|[{_CURRENCY}{thousands}'\u2019\s)]", r"\1"),
            # Accounting formats write a negative amount as (5) or 5-.
            (r"^[-\u2212(]+", "-"),
            (r"^([\d.,]+%?)[-\u2212]$", r"-\1"),
            (r"^([-+]?\d*),", r"\1."),
            ("%$", "e-2"),
            ("^true$", "1"),
            ("^false$", "0"),
        )
        conversion: list[Callable] = [partial(pd.to_numeric, errors=errors)]
    elif kind == TIME:
        iso_order = r"\3-\1-\2" if notation == "month first" else r"\3-\2-\1"
        quarters = [(rf"^(\d+)-?Q{q + 1}$", rf"\1-{3 * q + 1:02}") for q in range(4)]
        steps += build_replacement_steps(
            (r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", iso_order), *quarters
        )
        conversion = _build_time_steps(errors)
    else:
        steps += build_replacement_steps((r"^[^:]*\d:[^:]*$", r"\g<0>:00"))
        to_timedelta = partial(pd.to_timedelta, errors=errors)
        conversion = [to_timedelta, methodcaller("total_seconds")]
    return [*steps, methodcaller("to_numpy", object), *conversion]


def _build_time_steps(errors: str) -> list[Callable]:
    """Return the steps from an array of times to seconds since 1970, in UTC."""
    return [
        partial(pd.to_datetime, utc=True, format="mixed", errors=errors),
        methodcaller("tz_convert", None),
        methodcaller("__sub__", np.datetime64("1970-01-01")),
        methodcaller("total_seconds"),
    ]


def parse_texts(texts: list[str], kind: str, notation: str | None = None) -> np.ndarray:
    """Return the texts as numbers or seconds, with NaN for the invalid ones."""
    parser = build_parser(kind, notation, errors="coerce")
    return np.asarray(apply_steps(parser, pd.Series(texts, dtype=object)), dtype=float)


def infer_notation(texts: list[str], kind: str) -> str | None:
    """Return the notation that parses the most texts, or None if they need none."""
    if kind == DURATION:
        return None
    first, second, _ = _FORMATS[kind]
    first_values = parse_texts(texts, kind, first)
    second_values = parse_texts(texts, kind, second)
    is_first_only = ~np.isnan(first_values) & np.isnan(second_values)
    is_second_only = np.isnan(first_values) & ~np.isnan(second_values)
    if is_first_only.any() or is_second_only.any():
        return first if is_first_only.sum() >= is_second_only.sum() else second
    is_ambiguous = (first_values != second_values) & ~np.isnan(first_values)
    characters = set("".join(texts))
    # Without a comma, "1.234" has a decimal point, as in pandas and Python.
    if not is_ambiguous.any() or (kind == NUMBER and "," not in characters):
        return None
    # Amounts in these currencies do not have three decimals after a comma.
    if kind == NUMBER and characters & set("$£¥₹"):
        return "."
    subject = "decimal mark" if kind == NUMBER else "order of day and month"
    raise ValueError(
        f"{texts[is_ambiguous.argmax()]!r} does not tell its {subject}. Convert the "
        "column with pandas, or set column_types of TableEncoder before fitting."
    )


def read_texts(texts: list[str], kind: str, notation: str | None) -> np.ndarray:
    """Return the texts as numbers or seconds. Raise if any is invalid or ambiguous."""
    if len(signs := set(_CURRENCY) & set("".join(texts))) > 1:
        raise ValueError(
            f"It mixes the currencies {' and '.join(sorted(signs))}. Convert the "
            "amounts to one."
        )
    values = parse_texts(texts, kind, notation or infer_notation(texts, kind))
    unparsed = (texts[index] for index in np.flatnonzero(np.isnan(values)))
    if invalid := [text for text in unparsed if not is_placeholder(text)]:
        expected = "time with a four-digit year" if kind == TIME else kind
        raise ValueError(
            f"Expected a {expected}, in one notation, but got "
            f"{format_values(invalid)}. Correct these values or leave them empty. If "
            "the column holds codes, give it a categorical dtype before fitting."
        )
    return values
