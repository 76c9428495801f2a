"""Comparing names and category labels as people type them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from ..errors import InputError

# "None" is no missing label: it is a common name for the control arm.
MISSING_LABELS = frozenset({"", ".", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"})
# Among numbers or dates these too can only mean "no value".
MISSING_VALUES = MISSING_LABELS | {
    *("-", "--", "–", "—", "?", "none", "missing", "unknown", "n.a.", "nat"),
    *("#div/0!", "#value!", "#num!", "#ref!", "#null!"),
}
_PLAIN_NUMBER = re.compile(r"[+-]?\d{1,30}(\.\d*|,0{1,2})?")


def tidy(value: object) -> str:
    """A value as text without stray spaces; whole numbers lose their `.0`."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return " ".join(unicodedata.normalize("NFC", str(value)).replace("\u200b", "").split())


def label_key(value: object) -> str:
    """What two spellings of one label share: case, spacing and the padding of numbers do not count."""
    text = unicodedata.normalize("NFKC", tidy(value)).casefold()
    if _PLAIN_NUMBER.fullmatch(text):
        return f"{Decimal(text.replace(',', '.')).normalize():f}"
    return text


def factorize_labels(values: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Codes from 0 (-1 where missing) and each code's commonest spelling, in sorted order."""
    codes, spellings = pd.factorize(values)
    counts = np.bincount(codes[codes >= 0], minlength=len(spellings))
    spellings = list(spellings)
    keys = [label_key(spelling) for spelling in spellings]
    commonest = {keys[i]: tidy(spellings[i]) for i in np.argsort(counts, kind="stable")}
    order = {key: code for code, key in enumerate(sorted(commonest.keys() - MISSING_LABELS))}
    recoded = np.array([*(order.get(key, -1) for key in keys), -1])
    return recoded[codes], [commonest[key] for key in order]


def codes_among(values: pd.Series, levels: Sequence[object]) -> np.ndarray:
    """Each value's position in `levels`; -1 where it is missing, and -2 where it is none of them."""
    codes, labels = factorize_labels(values)
    known = {label_key(level): position for position, level in enumerate(levels)}
    return np.array([*(known.get(label_key(label), -2) for label in labels), -1])[codes]


def listing(items: Iterable[object], limit: int = 12) -> str:
    quoted = [repr(str(item)) for item in items]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def find_name(wanted: str, names: Sequence[str], what: str = "column") -> int:
    """The position of `wanted`, ignoring case and spacing unless that leaves a choice."""
    matches = [i for i, name in enumerate(names) if name == wanted]
    matches = matches or [i for i, name in enumerate(names) if label_key(name) == label_key(wanted)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"More than one {what} is called {wanted!r}. Rename all but one.")
    by_key = {label_key(name): name for name in names}
    close = difflib.get_close_matches(label_key(wanted), by_key, n=1)
    hint = f"Did you mean {by_key[close[0]]!r}?" if close else f"The choices are {listing(names, 40)}."
    raise InputError(f"There is no {what} {wanted!r}. {hint}")


def find_names(wanted: Iterable[str], names: Sequence[str]) -> list[int]:
    """`find_name` for many columns, in linear time where they are spelt exactly."""
    index = pd.Index(names, dtype=object)
    exact = {
        name: i
        for i, (name, twin) in enumerate(zip(names, index.duplicated(keep=False), strict=True))
        if not twin
    }
    return [exact[name] if name in exact else find_name(name, names) for name in wanted]
