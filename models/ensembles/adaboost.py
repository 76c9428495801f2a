"""AdaBoost.R2 with linear loss, as in scikit-learn's `AdaBoostRegressor`, for any kind of member."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

Member = TypeVar("Member")


class Round(NamedTuple, Generic[Member]):
    member: Member
    drawn: np.ndarray  # (rows,) bool
    weight: float


def boost(
    fit: Callable[[int, np.ndarray], tuple[Member, np.ndarray]],
    y: np.ndarray,
    arm: np.ndarray,
    rounds: int,
    rng: np.random.Generator | np.random.RandomState,
) -> list[Round[Member]]:
    """Fit members in turn, each on a resample that favours the rows that earlier ones predicted badly.

    `fit(number, counts)` returns a member and its prediction of every row. Boosting ends early at a
    perfect member, or at one whose mean loss reaches a half.
    """
    chances = np.full(len(y), 1 / len(y))
    kept: list[Round[Member]] = []
    for number in range(rounds):
        counts = _resample(chances, arm, rng)
        member, predicted = fit(number, counts)
        errors = np.abs(predicted - y)
        losses = errors / (errors.max() or 1)
        loss = float(chances @ losses)
        if not 0 < loss < 0.5:
            return kept if kept and loss else [*kept, Round(member, counts > 0, 1.0)]
        odds = loss / (1 - loss)
        kept.append(Round(member, counts > 0, float(-np.log(odds))))
        chances *= odds ** (1 - losses)
        chances /= chances.sum()
    return kept


def _resample(
    chances: np.ndarray, arm: np.ndarray, rng: np.random.Generator | np.random.RandomState
) -> np.ndarray:
    rows = len(chances)
    counts = np.bincount(rng.choice(rows, size=rows, p=chances), minlength=rows)
    for missed in (arm == one for one in np.unique(arm)):
        if not counts[missed].any():  # a head that saw no row would predict from its initial weights
            counts[np.where(missed, chances, -1).argmax()] = 1
    return counts


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the last axis, with `weights` broadcast to `values`; NaN where every weight is zero."""
    order = values.argsort(axis=-1)
    reached = np.take_along_axis(np.broadcast_to(weights, values.shape), order, axis=-1).cumsum(axis=-1)
    total = reached[..., -1:]
    middle = np.take_along_axis(order, (reached >= total / 2).argmax(axis=-1, keepdims=True), axis=-1)
    return np.where(total > 0, np.take_along_axis(values, middle, axis=-1), np.nan)[..., 0]
