"""How one covariate becomes features: a number (or date) is shifted and scaled, a category is one-hot."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from ..errors import InputError
from ..limits import check_categories
from .cells import Notation, as_floats, interpret, is_typed, read_numbers
from .labels import codes_among, factorize_labels, listing, tidy

MISSING = "(missing)"
_LARGEST_FEATURE = 1e15  # its square still fits float32
_SCALE_SAMPLE = 100_000


@dataclass(frozen=True)
class NumberColumn:
    name: str
    position: int
    centre: float
    scale: float
    has_missing: bool
    is_date: bool

    @property
    def feature_names(self) -> list[str]:
        return [self.name, f"{self.name} = {MISSING}"] if self.has_missing else [self.name]

    def encode(self, values: pd.Series, notation: Notation, out: np.ndarray) -> str | None:
        """Fill `out`, and return a remark where the values hold something that training never saw."""
        read = self._read_dates if self.is_date else read_numbers
        numbers = _finite(read(values, notation), self.name)
        missing = np.isnan(numbers)
        scaled = np.clip((numbers - self.centre) / self.scale, -_LARGEST_FEATURE, _LARGEST_FEATURE)
        scaled[missing] = 0
        out[:, 0] = scaled
        if self.has_missing:
            out[:, 1] = missing
        elif missing.any():
            return f"{self.name!r} is missing in {missing.sum():,} rows; the training median stands in."
        return None

    def decode(self, features: np.ndarray) -> pd.Series:
        numbers = pd.Series(features[:, 0].astype(float) * self.scale + self.centre, name=self.name)
        if self.has_missing:
            numbers = numbers.mask(features[:, 1] == 1)
        return pd.to_datetime(numbers, unit="D").dt.round("h") if self.is_date else numbers

    def _read_dates(self, values: pd.Series, notation: Notation) -> np.ndarray:
        dates = interpret(values, notation)
        if not types.is_datetime64_any_dtype(dates.dtype) and dates.notna().any():
            raise InputError(f"Column {self.name!r} should hold dates, but holds {dates.dropna().iloc[0]!s}.")
        return as_floats(dates)


@dataclass(frozen=True)
class CategoryColumn:
    name: str
    position: int
    levels: list[str]
    shares: list[float]

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name} = {level}" for level in self.levels[self._implied :]]

    @property
    def _implied(self) -> int:
        """Of two levels, the first needs no feature of its own."""
        return int(len(self.levels) == 2)

    def encode(self, values: pd.Series, notation: Notation, out: np.ndarray) -> str | None:
        levels = codes_among(values, self.levels)
        if MISSING in self.levels:
            levels[levels == -1] = self.levels.index(MISSING)
        rows = np.flatnonzero(levels >= self._implied)
        out[rows, levels[rows] - self._implied] = 1
        unseen = levels < 0
        if not unseen.any():
            return None
        out[unseen] = self.shares[self._implied :]
        strangers = factorize_labels(values[unseen])[1] + [MISSING] * bool((levels == -1).any())
        return (
            f"{self.name!r} has values unseen in training in {unseen.sum():,} rows "
            f"({listing(strangers, 5)}); "
            "the training mix of categories stands in."
        )

    def decode(self, features: np.ndarray) -> pd.Series:
        codes = features[:, 0].astype(int) if self._implied else features.argmax(axis=1)
        return pd.Series(pd.Categorical.from_codes(codes, self.levels), name=self.name)


Column = NumberColumn | CategoryColumn


def learn_column(values: pd.Series, name: str, position: int) -> Column | None:
    """The encoding of an interpreted column, or None where it never varies."""
    if not is_typed(values):
        return _learn_categories(values, name, position)
    numbers = _finite(as_floats(values), name)
    present = numbers[~np.isnan(numbers)]
    has_missing = len(present) < len(numbers)
    if not len(present) or (not has_missing and present.min() == present.max()):
        return None
    sample = present[:: max(1, len(present) // _SCALE_SAMPLE)]
    centre = _middle(sample)
    distances = np.abs(sample[sample != centre] - centre)
    # A power of two divides exactly, so whole numbers survive the trip through float32.
    scale = 2.0 ** np.floor(np.log2(_middle(distances))) if len(distances) else 1.0
    is_date = types.is_datetime64_any_dtype(values.dtype)
    return NumberColumn(name, position, centre, float(scale), has_missing, is_date)


def _learn_categories(values: pd.Series, name: str, position: int) -> CategoryColumn | None:
    check_categories(name, values.nunique())
    codes, levels = factorize_labels(values)
    if len(levels) == 1:  # case is all that varies, as in the genotypes AA, Aa and aa
        codes, levels = factorize_labels(values, tidy)
    if (codes < 0).any():
        levels = levels if MISSING in levels else [*levels, MISSING]
        codes = np.where(codes < 0, levels.index(MISSING), codes)
    if len(levels) < 2:
        return None
    return CategoryColumn(name, position, levels, (np.bincount(codes) / len(codes)).tolist())


def _middle(numbers: np.ndarray) -> float:
    """The lower median, which is always one of the values."""
    rank = (len(numbers) - 1) // 2
    return float(np.partition(numbers, rank)[rank])


def _finite(numbers: np.ndarray, name: str) -> np.ndarray:
    if (infinite := np.isinf(numbers)).any():
        raise InputError(
            f"Covariate {name!r} is infinite in {infinite.sum():,} rows. Correct those, or leave them empty."
        )
    return numbers
