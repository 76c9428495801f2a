"""The questions that a tree may ask of a covariate, in its own units and labels."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...data.encoding.columns import CategoryColumn, Column, NumberColumn
from ...data.encoding.encoder import Encoder
from ..sampling import sample_rows

_MAX_LEVELS_ENUMERATED = 6


@dataclass(frozen=True)
class Split:
    """Whether a number is at most `threshold`, or whether a category is one of `levels`."""

    column: int  # its place among the encoder's columns
    threshold: float | None = None  # None asks only whether it is missing
    or_missing: bool = False
    levels: tuple[int, ...] = ()

    def holds(self, encoder: Encoder, x: np.ndarray) -> np.ndarray:
        column, block = list(encoder.blocks())[self.column]
        features = x[:, block]
        if isinstance(column, CategoryColumn):
            return np.isin(_level_numbers(features), self.levels)
        low = features[:, 0] <= (-np.inf if self.threshold is None else _encoded(column, self.threshold))
        return np.where(features[:, 1] == 1, self.or_missing, low) if column.has_missing else low

    def describe(self, encoder: Encoder) -> str:
        column = encoder.columns[self.column]
        if isinstance(column, CategoryColumn):
            return f"{column.name} is {' or '.join(repr(column.levels[level]) for level in self.levels)}"
        if self.threshold is None:
            return f"{column.name} is missing"
        if column.is_date:
            moment = str(pd.to_datetime(self.threshold, unit="D").round("s")).removesuffix(" 00:00:00")
            question = f"{column.name} is {moment} or earlier"
        else:
            question = f"{column.name} <= {np.format_float_positional(self.threshold, trim='-')}"
        return f"{question}, or is missing" if self.or_missing else question


class Candidates(NamedTuple):
    splits: list[Split]
    members: np.ndarray  # (splits, bins): 1 where the split holds for the bin's rows


@dataclass(frozen=True)
class Binned:
    """A covariate cut into bins, by its values alone."""

    number: int
    column: Column
    bins: np.ndarray  # (rows,) uint16; the last bin holds missing numbers, or the rarest categories
    marks: list  # a number's thresholds, or the level in each bin

    @classmethod
    def of(cls, number: int, column: Column, features: np.ndarray, max_bins: int) -> "Binned":
        if isinstance(column, CategoryColumn):
            levels = np.sort(np.argsort(np.negative(column.shares), kind="stable")[:max_bins])
            places = np.full(len(column.levels) + 1, len(levels), np.uint16)
            places[levels] = np.arange(len(levels))
            return cls(number, column, places[_level_numbers(features)], levels.tolist())
        values = np.ascontiguousarray(features[:, 0])
        present = features[:, 1] == 0 if column.has_missing else np.ones(len(values), bool)
        thresholds = _round_thresholds(column, values[present], max_bins)
        bins = np.zeros(len(values), np.uint8)
        for threshold in thresholds:  # several times faster than a binary search
            bins += values > _encoded(column, threshold)
        return cls(number, column, np.where(present, bins, len(thresholds) + 1).astype(np.uint16), thresholds)

    @property
    def n_bins(self) -> int:
        return len(self.marks) + (1 if isinstance(self.column, CategoryColumn) else 2)

    def candidates(self, means: np.ndarray) -> Candidates:
        """`means` are the bins' gains, (bins, arms), by which many categories are put in order."""
        if isinstance(self.column, CategoryColumn):
            groups = _level_groups(means[:-1])
            splits = [Split(self.number, levels=tuple(self.marks[b] for b in group)) for group in groups]
        else:
            groups = [tuple(range(count + 1)) for count in range(len(self.marks))]
            splits = [Split(self.number, threshold) for threshold in self.marks]
            if self.column.has_missing:
                groups += [(*group, self.n_bins - 1) for group in [*groups, ()]]
                splits += [Split(self.number, threshold, True) for threshold in [*self.marks, None]]
        members = np.zeros((len(groups), self.n_bins))
        for row, group in zip(members, groups, strict=True):
            row[list(group)] = 1
        return Candidates(splits, members)


def _level_numbers(features: np.ndarray) -> np.ndarray:
    """-1 for a level that training never saw, whose features are a mix."""
    if features.shape[1] == 1:
        features = np.column_stack([features == 0, features])
    return np.where(features.max(axis=1) == 1, features.argmax(axis=1), -1)


def _level_groups(means: np.ndarray) -> list[tuple[int, ...]]:
    """Every way to part a few levels; for many, each alone and the runs in order of their gains."""
    count = len(means)
    if count <= _MAX_LEVELS_ENUMERATED:
        sides = [np.array([*side, False]) for side in product([False, True], repeat=count - 1) if any(side)]
    else:
        principal = np.linalg.svd(means[:, 1:] - means[:, 1:].mean(axis=0), full_matrices=False).U[:, 0]
        rank = principal.argsort(kind="stable").argsort()
        sides = [*np.eye(count, dtype=bool), *(rank < cut for cut in range(2, count - 1))]
    shorter = (side if 2 * side.sum() <= count else ~side for side in sides)
    return sorted({tuple(np.flatnonzero(side).tolist()) for side in shorter})


def _round_thresholds(column: NumberColumn, values: np.ndarray, max_bins: int) -> list[float]:
    """One between each two of a few values; or else near each quantile. Each has as few digits as it can."""
    values = np.sort(values[sample_rows(len(values))])
    distinct = np.unique(values)
    lows = highs = distinct
    if len(distinct) > max_bins:
        places = np.arange(1, max_bins) / max_bins
        lows, highs = (
            np.quantile(values, places + slack / max_bins, method="lower") for slack in (-0.5, 0.5)
        )
    above = np.searchsorted(distinct, highs, side="right")
    return sorted(
        {
            _roundest(column, low, distinct[place])
            for low, place in zip(lows, above, strict=True)
            if place < len(distinct)
        }
    )


def _roundest(column: NumberColumn, low: np.float32, high: np.float32) -> float:
    """The number with the fewest digits whose feature is at least `low` and less than `high`."""
    start, stop = (float(feature) * column.scale + column.centre for feature in (low, high))
    coarsest = -int(np.log10(max(abs(start), abs(stop), 1e-300))) - 1
    for digits in range(coarsest, coarsest + 17):
        for number in (round(start, digits), round(start + 10.0**-digits, digits)):
            if low <= _encoded(column, number) < high:
                return number + 0.0
    return start


def _encoded(column: NumberColumn, number: float) -> np.float32:
    return np.float32((number - column.centre) / column.scale)
