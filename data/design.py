"""How the rows were sampled and assigned: weights, clusters and an experiment's known propensity."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .dataset import Dataset
from .encoding.cells import is_typed, read_numbers
from .encoding.labels import codes_among, factorize_labels, listing, tidy
from .errors import InputError

_ROUNDING = 0.005  # of each arm's chance, so that 0.33 three times adds up


def read_weights(values: pd.Series, arm: np.ndarray, arms: tuple[str, ...]) -> np.ndarray:
    """Sampling weights as given, checked in the rows that are in an arm."""
    weight, used = read_numbers(values), arm >= 0
    for fault, rows in {
        "missing": np.isnan(weight),
        "infinite": np.isinf(weight),
        "negative": weight < 0,
    }.items():
        if (rows := rows & used).any():
            raise InputError(
                f"The weight {values.name!r} is {fault} in {rows.sum():,} rows, first in data row "
                f"{rows.argmax() + 1:,}. Give each row a finite weight; 0 leaves a row out."
            )
    for number, label in enumerate(arms):
        if (arm == number).any() and not weight[arm == number].any():
            raise InputError(
                f"The weight {values.name!r} is 0 in every row of the arm {label!r}, so nothing can be "
                "learnt about it. Correct the weights, or compare other arms."
            )
    return weight


def relative_weights(weight: np.ndarray, observed: np.ndarray, counted: np.ndarray) -> np.ndarray | None:
    """Weights whose mean over the `observed` rows is 1, or None where all that are `counted` are alike."""
    if np.ptp(weight[counted]) == 0:
        return None
    weight = weight / weight[counted].max()  # so that no sum overflows
    return weight / weight[observed].mean()


def read_clusters(values: pd.Series) -> np.ndarray:
    """A code for each id, -1 where it is missing. Ids that differ in anything but spacing are distinct."""
    return pd.factorize(values)[0] if is_typed(values) else factorize_labels(values, tidy)[0]


def number_clusters(codes: np.ndarray, observed: np.ndarray, unobserved: np.ndarray) -> np.ndarray:
    """Numbers in order of appearance; clusters in which no outcome was observed come last."""
    order = np.concatenate([np.flatnonzero(observed), np.flatnonzero(unobserved)])
    numbers = np.full(len(codes), -1, dtype=np.int64)
    numbers[order] = pd.factorize(codes[order])[0]
    return numbers


def read_chances(dataset: Dataset, known: Any) -> np.ndarray:
    """A known propensity, in any form that `prepare` takes, as (rows, arms) for the rows of `dataset`."""
    arms = dataset.schema.arms
    given = _by_label(known, arms, dataset.n_given)
    chances = np.column_stack([_per_row(dataset, values) for values in given.values()])
    numbers = codes_among(pd.Series(list(given), dtype=object), arms)
    absent = [label for number, label in enumerate(arms) if number not in numbers]
    if absent == [arms[0]] and (numbers >= 0).all():
        chances, numbers = np.column_stack([1 - chances.sum(axis=1), chances]), np.r_[0, numbers]
    elif absent or (numbers >= 0).sum() > len(arms):
        raise InputError(
            f"The propensity is given for {listing(given, 20)}, but the arms are {listing(arms, 20)}. "
            "Give it once for each."
        )
    used = chances[:, [numbers.tolist().index(number) for number in range(len(arms))]]
    if not ((used > 0) & (used < 1)).all():
        raise InputError(
            "A known propensity must lie strictly between 0 and 1 for every arm in every row, with none "
            "missing. Rows that could not get every arm cannot be compared: leave them out."
        )
    totals = chances.sum(axis=1)
    if (wrong := ~(np.abs(totals - 1) <= _ROUNDING * chances.shape[1])).any():
        raise InputError(f"The arms' chances add up to {totals[wrong][0]:.4g}. They must add up to 1.")
    # Among the arms compared, each row's chances are conditional on being in one of them.
    totals = used.sum(axis=1, keepdims=True)
    return used / np.where(np.abs(totals - 1) < 1e-12, 1, totals)


def _by_label(known: Any, arms: tuple[str, ...], rows: int) -> Mapping[Any, Any]:
    if isinstance(known, Mapping) and known:
        return known
    if np.ndim(known) == 0:
        return dict.fromkeys(arms[1:], known)
    if np.ndim(known) == 1 and len(known) != rows and len(known) <= 20:
        known = known if isinstance(known, pd.Series) else pd.Series(list(known))
        labels, parts = known.index, list(known)
    else:
        frame = pd.DataFrame(known)
        labels = frame.columns
        has_index = isinstance(known, pd.DataFrame | pd.Series)
        parts = [column if has_index else column.to_numpy() for _, column in frame.items()]
    if len(parts) == 1 and len(arms) == 2:
        return {arms[1]: parts[0]}
    if not isinstance(labels, pd.RangeIndex):
        numbers = codes_among(pd.Series(labels, dtype=object), arms)
        if (numbers >= 0).any():
            return dict(zip(labels, parts, strict=True))
    if len(parts) != len(arms):
        raise InputError(
            f"The propensity has {len(parts)} values for each row, but there are {len(arms)} arms. "
            f"Give a number or a column for each of {listing(arms, 20)}, in that order."
        )
    return dict(zip(arms, parts, strict=True))


def _per_row(dataset: Dataset, values: Any) -> np.ndarray:
    if np.ndim(values):
        return read_numbers(dataset.from_input_order(values))
    if isinstance(values, str) or not np.isscalar(values):
        raise InputError(f"The propensity must be a number or a column's values, not {values!r}.")
    return np.full(len(dataset.y), values, dtype=float)
