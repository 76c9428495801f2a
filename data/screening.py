"""Columns that cannot be right: identifiers, covariates that give the answer away, and wild outcomes.

Nothing here can tell whether a column was measured after the treatment.
"""

import re

import numpy as np
import pandas as pd
from pandas.api import types

from .dataset import Dataset
from .encoding.cells import as_floats, interpret, is_typed
from .encoding.labels import listing, tidy
from .errors import InputError
from .leakage import MIN_ROWS, giving_outcome, giving_treatment

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|seqn?)$|^id[\W_]|^(row[\W_]?)?index$|^unnamed: )|[a-z]I[Dd]$"
)
_SAMPLE_ROWS = 5_000
_MISSING_CODE = re.compile(r"-?(9+[6-8]?|77+|88+)(\.9+)?")
_WILD_GAP = 8  # times as far from the median as any other value
_WILD_ROWS = 5
_TAIL_ROWS = 30
_THINNEST_TAIL = 0.15  # about a normal's
_WILD_CHANCE = 1e-5


def screen_covariates(dataset: Dataset, frame: pd.DataFrame) -> None:
    """Raise one error that names every unusable covariate. `frame` holds the raw rows of `dataset`."""
    if len(frame) < MIN_ROWS:
        return
    encoder, accepted, problems = dataset.schema.encoder, dataset.schema.accepted, []
    named = [column for column in encoder.columns if encoder.by_name and column.name not in accepted]
    identifiers = [
        column.name for column in named if _is_identifier(frame.iloc[:, column.position], column.name)
    ]
    if identifiers:
        problems.append(
            f"These covariates identify rows rather than describe them: {listing(identifiers, 50)}."
        )
    skipped = {*accepted, *identifiers}
    names, exactly = giving_outcome(dataset, skipped)
    if names:
        problems.append(
            f"These covariates determine the outcome {'exactly' if exactly else 'almost exactly'}: "
            f"{listing(names, 50)}. No effect can show once they are all held fixed, so at least one was "
            "probably not known before treatment."
        )
    if dataset.propensity is None and (names := giving_treatment(dataset, skipped)):
        problems.append(
            f"These covariates each give the treatment in all or nearly all rows: {listing(names, 50)}. The "
            "arms do not overlap on them, so their effect cannot be told from the treatment's. One that only "
            "restates the treatment can be left out; one that decided it leaves no rows to compare."
        )
    if problems:
        raise InputError(
            " ".join(problems) + " Name only what was measured before the treatment (--covariates A,B or "
            "--exclude; in Python, drop the columns). No check can find the other columns measured after it. "
            "To keep a column that you know is sound, name it in --accept (in Python, accept=)."
        )


def screen_outcome(dataset: Dataset, codes_only: bool = False) -> None:
    """Refuse outcomes far beyond the others: any few rows, or any number that hold a code such as 999."""
    y = dataset.y
    wild = _wild(y, codes_only)
    if not wild.any():
        return
    values = [tidy(value) for value in np.unique(y[wild])]
    row = np.nanargmax(dataset.in_input_order(wild))
    way_out = " If the values are real, name the outcome in --accept (in Python, accept=)." * (not codes_only)
    raise InputError(
        f"Outcome {dataset.schema.outcome!r} is {' or '.join(values[:5])} in {wild.sum():,} rows, first in "
        f"data row {row + 1:,}, while the others lie between {y[~wild].min():g} and {y[~wild].max():g}. That "
        "would swamp every effect. Correct it, or if it means no value, pass "
        f"--missing={','.join(values[:5])} (in Python, set it to NaN).{way_out}"
    )


def _wild(y: np.ndarray, codes_only: bool) -> np.ndarray:
    """The rows beyond a gap that the tail below it, however heavy, would hardly ever leave.

    Under a Pareto tail, k times the log of the ratio of the kth largest value to the next is exponential, so
    its ratio to the mean of the m such spacings below it, which is Hill's estimator, has an F distribution.
    """
    distance = np.abs(y - np.median(y))
    sizes = np.sort(distance[distance > 0])[::-1]
    for count in (np.flatnonzero(sizes[:-1] >= _WILD_GAP * sizes[1:]) + 1)[::-1]:
        if count > len(y) / 2:
            continue
        wild, tail = distance >= sizes[count - 1], sizes[count : count + _TAIL_ROWS + 1]
        values = np.unique(y[wild])
        coded = len(values) <= _WILD_ROWS and all(_MISSING_CODE.fullmatch(tidy(value)) for value in values)
        if len(tail) < _WILD_ROWS or not (coded or (count <= _WILD_ROWS and not codes_only)):
            continue
        rank, spacings = min(count, _WILD_ROWS), len(tail) - 1
        heaviness = max(np.mean((rank + np.arange(1, len(tail))) * -np.diff(np.log(tail))), _THINNEST_TAIL)
        gap = rank * np.log(sizes[count - 1] / tail[0]) / heaviness
        # A value that looks like a code needs less evidence.
        if (1 + gap / spacings) ** -spacings < (np.sqrt(_WILD_CHANCE) if coded else _WILD_CHANCE):
            return wild
    return np.zeros(len(y), dtype=bool)


def _is_identifier(values: pd.Series, name: str) -> bool:
    values = interpret(values).dropna()
    if len(values) < MIN_ROWS or types.is_datetime64_any_dtype(values.dtype):
        return False
    if is_typed(values) and (as_floats(values.iloc[:_SAMPLE_ROWS]) % 1).any():
        return False
    distinct = values.nunique() / len(values)
    if _IDENTIFIER_NAME.search(name):
        return distinct >= 0.5
    if not is_typed(values):
        return distinct > 0.9
    # Measurements this densely packed would have repeated a value many times by chance.
    low, high = np.quantile(as_floats(values), [0.25, 0.75])
    return distinct == 1 and (len(values) / 2) ** 2 / (2 * (high - low + 1)) > 7
