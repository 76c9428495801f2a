"""Covariates that cannot be right: identifiers, and sets that give the outcome away.

Nothing here can tell whether a column was measured after the treatment.
"""

import re

import numpy as np
import pandas as pd
from pandas.api import types

from .encoding.cells import as_floats, interpret, is_typed
from .encoding.columns import NumberColumn
from .encoding.encoder import Encoder
from .encoding.labels import listing
from .errors import InputError

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|seqn?)$|^id[\W_]|^(row[\W_]?)?index$|^unnamed: )|[a-z]I[Dd]$"
)
_MIN_ROWS = 30
_SAMPLE_ROWS = 5_000
_MAX_FEATURES = 1_000
_EXACT = 1e-3  # residual, as a share of the outcome's spread: room for rounding in the file


def screen_covariates(
    frame: pd.DataFrame, encoder: Encoder, x: np.ndarray, y: np.ndarray, treated: np.ndarray
) -> None:
    """Raise one error that names every unusable covariate."""
    if len(frame) < _MIN_ROWS:
        return
    problems = []
    if names := [c.name for c in encoder.columns if _is_identifier(frame.iloc[:, c.position], c.name)]:
        problems.append(f"These covariates identify rows rather than describe them: {listing(names, 50)}.")
    if names := _separating(encoder, x, y) or _determining(encoder, x, y, treated):
        problems.append(
            f"These covariates determine the outcome exactly: {listing(names, 50)}. "
            "No effect can show once they are all held fixed, so at least one was not known before treatment."
        )
    if problems:
        raise InputError(
            " ".join(problems) + " Name only what was measured before the treatment (--covariates A,B or "
            "--exclude; in Python, drop the columns). No check can find the other columns measured after it."
        )


def _is_identifier(values: pd.Series, name: str) -> bool:
    values = interpret(values).dropna()
    if len(values) < _MIN_ROWS or types.is_datetime64_any_dtype(values.dtype):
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


def _separating(encoder: Encoder, x: np.ndarray, y: np.ndarray) -> list[str]:
    """Covariates on which one threshold splits a binary outcome without error."""
    event = y == y.max()
    if not (event | (y == y.min())).all() or min(event.sum(), (~event).sum()) < _MIN_ROWS / 2:
        return []
    ranges = [
        (
            x.min(axis=0, where=rows[:, None], initial=np.inf),
            x.max(axis=0, where=rows[:, None], initial=-np.inf),
        )
        for rows in (event, ~event)
    ]
    apart = (ranges[0][0] > ranges[1][1]) | (ranges[1][0] > ranges[0][1])
    return [column.name for column, block in encoder.blocks() if apart[block].any()]


def _determining(encoder: Encoder, x: np.ndarray, y: np.ndarray, treated: np.ndarray) -> list[str]:
    """Covariates of which the outcome is a sum or difference, or a product or ratio."""
    if x.shape[1] > _MAX_FEATURES:
        return []
    rows = np.random.default_rng(0).permutation(len(y))[:_SAMPLE_ROWS]
    x, y, treated = x[rows].astype(float), y[rows], treated[rows]
    owners = np.array([column.name for column, _ in encoder.blocks() for _ in column.feature_names])
    absent = np.zeros(x.shape, dtype=bool)
    logs = np.zeros(x.shape)
    for column, block in encoder.blocks():
        if isinstance(column, NumberColumn) and not column.is_date:
            numbers = column.decode(x[:, block]).to_numpy()
            absent[:, block.start] = np.isnan(numbers)
            np.log(numbers, out=logs[:, block.start], where=numbers > 0)
    used = _exact_terms(x, y, treated, absent)
    if not used.any():
        positive = y > 0
        used = _exact_terms(logs[positive], np.log(y[positive]), treated[positive], absent[positive])
    return list(dict.fromkeys(owners[used].tolist()))


def _exact_terms(x: np.ndarray, y: np.ndarray, treated: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """The features of an exact linear fit, chosen greedily to keep the set small, if there is one."""
    chosen: list[int] = []
    rows = np.ones(len(y), dtype=bool)
    nothing = np.zeros(x.shape[1], dtype=bool)
    for _ in range(min(x.shape[1], 12) + 1):
        if rows.sum() < max(_MIN_ROWS, len(y) // 4) or np.ptp(y[rows]) == 0:
            return nothing
        basis = np.linalg.qr(np.column_stack([np.ones(rows.sum()), x[rows][:, chosen]]))[0]
        residual, others = (values - basis @ (basis.T @ values) for values in (y[rows], x[rows]))
        if residual.std() < _EXACT * y[rows].std():
            break
        lengths = np.linalg.norm(others, axis=0)
        useful = lengths > 1e-6 * np.linalg.norm(x[rows], axis=0)
        if not useful.any():
            return nothing
        chosen.append(int(np.argmax(np.abs(residual @ others) / np.where(useful, lengths, np.inf))))
        rows &= ~absent[:, chosen[-1]]
    else:
        return nothing
    arm = treated[rows] - treated[rows].mean()
    if abs(residual @ arm) > 6 * residual.std() * np.linalg.norm(arm) and residual.std() > 1e-6 * y.std():
        return nothing  # what is left is small, but it is the treatment's effect
    terms = x[rows][:, chosen] - x[rows][:, chosen].mean(axis=0)
    sizes = np.abs(np.linalg.lstsq(terms, y[rows] - y[rows].mean())[0]) * terms.std(axis=0)
    return np.isin(np.arange(x.shape[1]), np.array(chosen)[sizes > _EXACT * y[rows].std()])
