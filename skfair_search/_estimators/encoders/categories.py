"""Indexing the levels of a categorical column, and looking up new values."""

import hashlib
import re
import unicodedata
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from skfair_search._data.text.text_parsing import apply_steps, as_text, is_placeholder

# Other placeholders, such as "None" and "NA", can be levels with a meaning.
MISSING_TEXTS = ("", "?")
AMBIGUOUS = -1
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_BOOLEANS = {"true": "1", "false": "0"}
# Without exponents, as "12E3" is more likely a code than 12000.
_DECIMAL = r"^(?=[-+]?\.?\d)(?:\+|(-))?0*(\d*)(?:(\.\d*[1-9])0*|\.0*)?$"

# These steps are all of the standard library, so an exported model can use them.
#: Normalization that makes a string invariant to case, whitespace and dtype.
LOOSE_SPELLING: tuple[Callable, ...] = (
    partial(unicodedata.normalize, "NFKC"),
    methodcaller("casefold"),
    partial(re.sub, r"^\s+|\s+$", ""),
    partial(re.sub, r"\s+", " "),
    *(partial(re.sub, f"^{word}$", digit) for word, digit in _BOOLEANS.items()),
    # The leading space keeps numbers, and so zero, apart from any other text.
    partial(re.sub, _DECIMAL, r" \1\2\3"),
)
DIGEST: tuple[Callable, ...] = (
    methodcaller("encode", "utf-8", "surrogatepass"),
    partial(hashlib.blake2b, digest_size=12),
    methodcaller("hexdigest"),
)


def count_texts(value_indices: np.ndarray, values: Any) -> dict[str, int]:
    """Return the sample count of each value as a string, from `factorize` output."""
    counts: dict[str, int] = {}
    sizes = np.bincount(value_indices + 1)[1:].tolist()
    for text, size in zip(map(as_text, values), sizes, strict=True):
        counts[text] = counts.get(text, 0) + size
    return counts


def index_levels(texts: list[str], hash_keys: bool) -> tuple[dict, dict]:
    """Return two dicts to the level's code: by string, and by normalized string.

    The keys of the second are hashes, as are those of the first if `hash_keys`. Levels
    with the same normalized string get the code `AMBIGUOUS` in the second.
    """
    levels = {
        _hash_text(text) if hash_keys else text: i for i, text in enumerate(texts)
    }
    aliases: dict[str, int] = {}
    for code, alias in enumerate(map(_hash_normalized, texts)):
        aliases[alias] = AMBIGUOUS if alias in aliases else code
    return levels, aliases


def find_codes(values: Any, levels: dict, aliases: dict | None) -> np.ndarray:
    """Return the code of each distinct value, and last that of a missing one.

    Known levels come first, then one code for unseen values and one for missing
    ones. Without `aliases`, only a value equal to a level is that level.
    """
    if aliases is None:
        codes = [levels.get(value, len(levels)) for value in values]
    else:
        codes = [_find_code(value, levels, aliases) for value in values]
    return np.array([*codes, len(levels) + 1])


def factorize(column: pd.Series) -> tuple[np.ndarray, list]:
    """Return each sample's index among the unique values, or -1, and those values."""
    try:
        value_indices, values = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise ValueError(
            "Its values are lists or other collections. Expand it into columns, or "
            "drop it."
        ) from error
    return value_indices, list(values.array)


def could_be_number(text: str) -> bool:
    """Return whether `text` could also be parsed as a number or a boolean."""
    return bool(_PLAIN_NUMBER.fullmatch(text)) or text.casefold() in _BOOLEANS


def _find_code(value: Any, levels: dict, aliases: dict) -> int:
    """Return the code of `value`, by its normalized string unless that is ambiguous."""
    text = as_text(value)
    unseen = len(levels)
    default_code = unseen + 1 if is_placeholder(text) else unseen
    code = aliases.get(_hash_normalized(text), default_code)
    if code != AMBIGUOUS:
        return code
    if not isinstance(value, str):
        raise ValueError(
            f"{text} could be any of several codes that were text in training, as 1 "
            "could be '1' or '01'. Read the column as text, with dtype=str."
        )
    return levels.get(text, levels.get(_hash_text(text), unseen))


def _hash_normalized(text: str) -> str:
    """Return a digest of `text` that ignores case, whitespace and number format."""
    return apply_steps(LOOSE_SPELLING + DIGEST, text)


def _hash_text(text: str) -> str:
    return apply_steps(DIGEST, text)
