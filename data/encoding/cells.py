"""Numbers and dates written as text. An ambiguous spelling is an error, never a guess."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from ..errors import InputError
from .labels import MISSING_VALUES, label_key

_TRUTH = {"true": "1", "false": "0"}
_NUMBER = r"[+-]?((\d+|[1-9]\d{{0,2}}([{0}]\d\d)*([{0}]\d\d\d)+)([{1}]\d*)?|[{1}]\d+)(e[+-]?\d+)?|[+-]?inf"
_NUMBER_WITH = {".": _NUMBER.format(",", "."), ",": _NUMBER.format(".", ",")}
_TIME = r"([ t,]+\d\d?:\d\d.*)?"
_YEAR_FIRST = r"\d{4}([-/.]\d\d?[-/.]\d\d?|-(0[1-9]|1[0-2]))" + _TIME
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)" + _TIME
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_MONTH_NAMED = (
    rf"([a-z]+,? )?(({_DAY}[- ]?{_MONTH}|{_MONTH} {_DAY}),?[- ]?(\d{{4}}|\d\d)|{_MONTH}[- ]\d{{4}}){_TIME}"
)
_CURRENCY = r"(us|r|c|a|ca|au|nz|hk|mx)\$"
_CURRENCY_WORDS = r"(usd|eur|gbp|chf|jpy|cny|inr|cad|aud|brl|sek|nok|dkk|pln|kr|rs|rp)\.?"
_WITH_UNIT = r"^(?P<before>\D{0,8}?) ?[+-]?\d[\d.,]* ?(?P<after>[^\d.,@]\D{0,11}[23]?)?$"
_FEW_VALUES = 10  # up to here, numbers beside words ("1", "2", "3+") are labels


@dataclass(frozen=True)
class Notation:
    """How to read cells that could be read in two ways."""

    decimal: str | None = None  # "." or ","
    date_order: str | None = None  # "dmy" or "mdy"

    def backed_by(self, other: "Notation") -> "Notation":
        return Notation(self.decimal or other.decimal, self.date_order or other.date_order)


def is_typed(values: pd.Series) -> bool:
    return types.is_numeric_dtype(values.dtype) or types.is_datetime64_any_dtype(values.dtype)


def interpret(values: pd.Series, notation: Notation = Notation()) -> pd.Series:
    """Text as numbers or dates where all of it is one or the other; anything else comes back unchanged."""
    return settle(values, notation)[0]


def settle(values: pd.Series, notation: Notation = Notation()) -> tuple[pd.Series, Notation]:
    """`interpret`, with the notation that the cells were read in. What they prove overrides `notation`."""
    if types.is_timedelta64_dtype(values.dtype):
        return values / pd.Timedelta(days=1), Notation()
    if is_typed(values) or isinstance(values.dtype, pd.CategoricalDtype):
        return values, Notation()
    if types.infer_dtype(values) in ("floating", "integer", "mixed-integer-float", "decimal", "empty"):
        return pd.to_numeric(values).astype(float), Notation()
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        raise InputError(f"Column {values.name!r} holds lists or the like. Give one value a cell.") from None
    text = _plain(pd.Series(distinct))
    text = text[~text.isin(MISSING_VALUES)]
    bare = _bare_numbers(text)
    is_number = _matches(bare, _NUMBER_WITH["."]) | _matches(bare, _NUMBER_WITH[","])
    is_date = _matches(text, f"({_YEAR_FIRST})|({_YEAR_LAST})|({_MONTH_NAMED})")
    if is_number.all() and (len(text) or len(distinct) < 2):
        used = Notation(decimal=_decimal_mark(bare, values.name, notation))
        parsed = _numbers(bare, used.decimal) / np.where(text.str.endswith("%"), 100, 1)
    elif len(text) and is_date.all():
        used = Notation(date_order=_date_order(text, values.name, notation))
        parsed = _dates(text, values.name, used.date_order)
    else:
        _refuse_stray_words(values, codes, is_number, "numbers")
        _refuse_stray_words(values, codes, is_date, "dates")
        _refuse_units(values, codes, text)
        return values, Notation()
    return parsed.reindex(codes).set_axis(values.index).rename(values.name), used


def blank_out(values: pd.Series, markers: Sequence[str]) -> pd.Series:
    """The column with the user's own markers of a missing value, such as 999, made missing."""
    if not markers or types.is_datetime64_any_dtype(values.dtype) or types.is_bool_dtype(values.dtype):
        return values
    if is_typed(values):
        return values.mask(values.isin(pd.to_numeric(pd.Series(markers), errors="coerce").dropna()))
    keys = {label_key(marker) for marker in markers}
    return values.mask(values.isin([value for value in values.dropna().unique() if label_key(value) in keys]))


def as_floats(values: pd.Series) -> np.ndarray:
    """A typed column as float64: NaN where missing, and dates as days since 1970."""
    if types.is_datetime64_any_dtype(values.dtype):
        values = (pd.to_datetime(values, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(
            days=1
        )
    if types.is_complex_dtype(values.dtype):
        raise InputError(f"Column {values.name!r} holds complex numbers. Give real ones.")
    return values.to_numpy(dtype=float, na_value=np.nan)


def read_numbers(values: pd.Series, notation: Notation = Notation()) -> np.ndarray:
    """A column that has to hold numbers, as float64."""
    typed = interpret(
        values.astype(object) if isinstance(values.dtype, pd.CategoricalDtype) else values, notation
    )
    if not types.is_numeric_dtype(typed.dtype):
        words = values[pd.to_numeric(values.astype(str), errors="coerce").isna() & values.notna()]
        raise InputError(f"Column {values.name!r} should hold numbers, but holds {str(words.iloc[0])!r}.")
    return as_floats(typed)


def decimal_marks(cells: pd.Series) -> set[str]:
    """The decimal marks that some cell proves: "0,5" proves a comma, "1,500" proves nothing."""
    return _proven_marks(_bare_numbers(_plain(cells)))


def _plain(cells: pd.Series) -> pd.Series:
    text = (
        cells.astype(str).astype("string[pyarrow]").str.replace("[\\s\u00a0\u202f\u2009]+", " ", regex=True)
    )
    return text.str.strip().str.lower()


def _matches(text: pd.Series, pattern: str) -> pd.Series:
    """Patterns go straight to Arrow, since pandas' versions differ in how they anchor and translate them."""
    found = pc.match_substring_regex(pa.array(text), f"^(?:{pattern})$").fill_null(False)
    return pd.Series(found.to_numpy(zero_copy_only=False), text.index)


def _bare_numbers(text: pd.Series) -> pd.Series:
    """Without currency signs, per cent signs and spaces between thousands; accountants' signs in front."""
    cells = pa.array(text)
    for pattern, replacement in (
        ("−", "-"),
        (rf"^({_CURRENCY}) ?| ?({_CURRENCY})$| ?\p{{Sc}} ?| ?%$|^'", ""),
        (r"(\d)[ '\x{2019}](\d\d\d)[ '\x{2019}]?", r"\1\2"),
        (r"^\(([\d.,]+)\)$", r"-\1"),
        (r"^([\d.,]+)-$", r"-\1"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return pd.Series(pd.arrays.ArrowStringArray(cells), text.index).replace(_TRUTH)


def _proven_marks(bare: pd.Series) -> set[str]:
    point, comma = (_matches(bare, _NUMBER_WITH[mark]) for mark in ".,")
    return {mark for mark, proof in ((".", point & ~comma), (",", comma & ~point)) if proof.any()}


def _decimal_mark(bare: pd.Series, name: object, notation: Notation) -> str | None:
    marks = _proven_marks(bare)
    if len(marks) == 2:
        examples = [bare[~_matches(bare, _NUMBER_WITH[mark])].iloc[0] for mark in ".,"]
        raise InputError(f"Column {name!r} mixes decimal marks, as in {examples}. Write them all one way.")
    mark = marks.pop() if marks else notation.decimal
    if mark is None and (marked := bare.str.contains("[.,]")).any():
        raise InputError(
            f"In column {name!r}, the mark in {bare[marked].iloc[0]!r} could separate decimals or thousands. "
            "Pass --decimal . or --decimal , (in Python, convert the column to numbers)."
        )
    return mark


def _numbers(bare: pd.Series, mark: str | None) -> pd.Series:
    digits = bare.str.replace("." if mark == "," else ",", "", regex=False).str.replace(",", ".", regex=False)
    return digits.astype("float64[pyarrow]").astype(float)


def _dates(text: pd.Series, name: object, order: str | None) -> pd.Series:
    year_last = _matches(text, _YEAR_LAST)
    parts = [
        pd.to_datetime(text[rows].str.upper(), format="mixed", dayfirst=first, utc=True, errors="coerce")
        for rows, first in ((year_last, order == "dmy"), (~year_last, False))
        if rows.any()
    ]
    dates = pd.concat(parts)
    if dates.isna().any():
        raise InputError(f"In column {name!r}, {text[dates.isna().idxmax()]!r} is not a date. Correct it.")
    return dates


def _date_order(text: pd.Series, name: object, notation: Notation) -> str | None:
    text = text[_matches(text, _YEAR_LAST)]
    if text.empty:
        return None
    fields = text.str.extract(r"^(\d+)\D(\d+)").astype(int)
    day_first, month_first = (fields > 12).any()
    if day_first and month_first:
        raise InputError(f"Column {name!r} mixes day-first and month-first dates. Write them as 2024-12-31.")
    if day_first or month_first:
        return "dmy" if day_first else "mdy"
    if notation.date_order is None:
        raise InputError(
            f"In column {name!r}, {text.iloc[0]!r} could start with the day or the month. "
            "Pass --date-order dmy or --date-order mdy (in Python, convert it with pandas.to_datetime)."
        )
    return notation.date_order


def _refuse_stray_words(values: pd.Series, codes: np.ndarray, readable: pd.Series, kind: str) -> None:
    """One typing error must not turn a column of measurements into hundreds of categories."""
    if readable.sum() <= _FEW_VALUES or readable.mean() < 0.8:
        return
    row = int(np.argmax(codes == readable.idxmin()))
    raise InputError(
        f"Column {values.name!r} holds {kind}, but data row {row + 1:,} has {str(values.iloc[row])!r}. "
        "Correct it, name it in --missing if it means no value, or list the column in --categorical "
        '(in Python, use .astype("category")).'
    )


def _refuse_units(values: pd.Series, codes: np.ndarray, text: pd.Series) -> None:
    """Nor must a unit, as in "70 kg" or "CHF 390". A word before the number, as in "site 12", is none."""
    if len(text) <= 2 * _FEW_VALUES:
        return
    parts = text.iloc[:1000].astype(object).str.extract(_WITH_UNIT).dropna(how="all").fillna("")
    if parts.empty:
        return
    (before, after), count = next(iter(parts.value_counts().items()))
    is_unit = (
        re.fullmatch(rf"{_CURRENCY_WORDS}|.*[^\w\s.#/:-].*", before) if before else after not in ("", "th")
    )
    if is_unit and count >= 0.8 * min(len(text), 1000):
        example = (parts.before.eq(before) & parts.after.eq(after)).idxmax()
        raise InputError(
            f"Column {values.name!r} holds numbers with a unit, such as "
            f"{str(values.iloc[np.argmax(codes == example)])!r}. Remove the unit (if it looks garbled, give "
            '--encoding), or list the column in --categorical (in Python, use .astype("category")).'
        )
