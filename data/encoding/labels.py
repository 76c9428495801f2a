"""Comparing names and category labels as people type them."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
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
_CODE = re.compile(r"\S*\d\S*")
_NUMBERED_WORD = re.compile(r"([A-Z]?[a-z]{3,}|[A-Z]{4,})[-_]?\d+")
_QUOTES = "'\"\u2018\u2019\u201c\u201d\u201e"


def tidy(value: object) -> str:
    """A value as text without stray spaces; whole numbers lose their `.0`."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return " ".join(unicodedata.normalize("NFC", str(value)).replace("\u200b", "").rstrip("\0").split())


def label_key(value: object) -> str:
    """What two spellings of one label share: case, spacing and the padding of numbers do not count."""
    text = unicodedata.normalize("NFKC", tidy(value)).casefold()
    if _PLAIN_NUMBER.fullmatch(text):
        return f"{Decimal(text.replace(',', '.')).normalize():f}"
    return text


def category_key(value: object) -> str:
    """`label_key` for words. A code, such as `007`, `250.0` or `aB1`, is only ever itself."""
    return tidy(value) if _is_code(tidy(value)) else label_key(value)


def unquoted(name: str) -> str:
    return name[1:-1].strip() if len(name) > 2 and name[0] in _QUOTES and name[-1] in _QUOTES else name


def name_key(name: object) -> str:
    return label_key(unquoted(tidy(name)))


def factorize_labels(
    values: pd.Series, key: Callable[[object], str] = category_key
) -> tuple[np.ndarray, list[str]]:
    """Codes from 0 (-1 where missing) and each code's commonest spelling, in sorted order.

    Spellings with the same `key` are one label.
    """
    codes, spellings = pd.factorize(values)
    counts = np.bincount(codes[codes >= 0], minlength=len(spellings))
    spellings = list(spellings)
    keys = [(label_key(spelling), key(spelling)) for spelling in spellings]
    commonest = {keys[i]: tidy(spellings[i]) for i in np.argsort(counts, kind="stable")}
    present = sorted(pair for pair in commonest if pair[0] not in MISSING_LABELS)
    order = {pair: code for code, pair in enumerate(present)}
    recoded = np.array([*(order.get(pair, -1) for pair in keys), -1])
    return recoded[codes], [commonest[pair] for pair in order]


def codes_among(values: pd.Series, levels: Sequence[object]) -> np.ndarray:
    """Each value's position in `levels`; -1 where it is missing, and -2 where it is none of them.

    A level matches in any spelling, as programs rewrite `007` as 7, unless levels differ only in that.
    """
    exact = {tidy(level): position for position, level in enumerate(levels)}
    keys = [label_key(level) for level in levels]
    uses = Counter(keys)
    loose = {key: position for position, key in enumerate(keys) if uses[key] == 1}
    spelling_matters = len(loose) < len(levels)

    def position(value: object) -> int:
        text, key = tidy(value), label_key(value)
        if key in MISSING_LABELS:
            return -1
        if spelling_matters and isinstance(value, str) and _is_code(text):
            return exact.get(text, -2)
        if uses[key] > 1 and not isinstance(value, str):
            return -2  # a number no longer shows which spelling it had
        return exact.get(text, loose.get(key, -2))

    codes, spellings = pd.factorize(values)
    return np.array([*map(position, spellings), -1])[codes]


def relabel(values: pd.Series, names: Mapping[str, str]) -> pd.Series:
    """The column with other names for some of its labels."""
    if not names:
        return values
    by_key = {label_key(old): new for old, new in names.items()}
    codes, spellings = pd.factorize(values)
    renamed = np.array([*(by_key.get(label_key(old), old) for old in spellings), None], dtype=object)
    return pd.Series(renamed[codes], index=values.index, name=values.name, dtype=object)


def _is_code(text: str) -> bool:
    return bool(_CODE.fullmatch(text)) and not _NUMBERED_WORD.fullmatch(text)


def listing(items: Iterable[object], limit: int = 12) -> str:
    quoted = [repr(str(item)) for item in items]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def find_name(wanted: str, names: Sequence[str], what: str = "column") -> int:
    """The position of `wanted`, ignoring case, spacing and quotes unless that leaves a choice."""
    matches = [i for i, name in enumerate(names) if name == wanted]
    matches = matches or [i for i, name in enumerate(names) if name_key(name) == name_key(wanted)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"More than one {what} is called {wanted!r}. Rename all but one.")
    by_key = {name_key(name): name for name in names}
    close = difflib.get_close_matches(name_key(wanted), by_key, n=1)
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
