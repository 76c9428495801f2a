"""Bags, and the batches drawn from them. Both depend only on the seed and the member's number."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np


class Stream(IntEnum):
    BAG, WEIGHTS, BATCHES = range(3)


def member_rng(seed: int, member: int, stream: Stream) -> np.random.Generator:
    return np.random.default_rng([seed, member, stream])


def draw_bags(arm: np.ndarray, cluster: np.ndarray | None, seed: int, members: range) -> np.ndarray:
    """Bootstrap counts, (members, rows).

    Clusters that hold the same arms are drawn among themselves, so that a rare arm is in every bag.
    Without clusters, each row is its own.
    """
    unit = np.arange(len(arm)) if cluster is None else cluster
    arms_held = np.zeros(unit.max() + 1, np.int32)  # a bit for each
    np.bitwise_or.at(arms_held, unit, 1 << arm.astype(np.int32))
    strata = [np.flatnonzero(arms_held == kind) for kind in np.unique(arms_held)]
    counts = np.empty((len(members), len(arm)), np.uint8)
    drawn = np.empty(len(arms_held), np.uint8)
    for bag, member in zip(counts, members, strict=True):
        rng = member_rng(seed, member, Stream.BAG)
        for stratum in strata:
            drawn[stratum] = np.bincount(
                rng.integers(len(stratum), size=len(stratum)), minlength=len(stratum)
            )
        bag[:] = drawn[unit]
    return counts


def window_start(step: Any, first: Any, length: Any, size: Any) -> Any:
    """Where an arm's window on `Batches.order` begins. Plain arithmetic, so numba and torch both run it."""
    return first + step * size % length


@dataclass(frozen=True)
class Batches:
    """Each step's batch is one window per arm on `order`.

    A small arm lists its distinct in-bag rows, and its window covers them all. A larger one lists each row
    as often as the bag holds it, shuffled, and its window moves round that list.
    """

    order: np.ndarray  # int32 row numbers
    windows: np.ndarray  # (arms, 3): each arm's first, length and size, for `window_start`
    weights: np.ndarray  # float32, one for each place in the batch, summing to 1


def arm_weights(
    counts: np.ndarray, arms: list[np.ndarray], rows_per_arm: int, keep_share: bool, among: list[np.ndarray]
) -> np.ndarray:
    """The weight in the loss of one count in each arm, such that the bag's rows `among` the arms' weigh 1."""
    in_arms = [counts[arm] for arm in arms]
    totals = np.array([in_arm.sum() for in_arm in in_arms], float)
    sampled = [np.count_nonzero(in_arm) > rows_per_arm for in_arm in in_arms]
    mass = totals if keep_share else np.where(sampled, rows_per_arm, totals)
    # A boosted member may draw no row of an arm.
    return mass / mass.sum() / [max(counts[rows].sum(), 1) for rows in among]


def plan_batches(
    counts: np.ndarray, arms: list[np.ndarray], rows_per_arm: int, keep_share: bool, rng: np.random.Generator
) -> Batches:
    orders: list[np.ndarray] = []
    windows, weights = [], []
    for arm, count_weight in zip(
        arms, arm_weights(counts, arms, rows_per_arm, keep_share, arms), strict=True
    ):
        in_arm = counts[arm]
        if np.count_nonzero(in_arm) <= rows_per_arm:
            rows = arm[in_arm > 0]
            length, place_counts = max(len(rows), 1), counts[rows]
        else:
            rows = rng.permutation(np.repeat(arm, in_arm))
            length, place_counts = len(rows), np.full(rows_per_arm, len(rows) / rows_per_arm)
            rows = np.concatenate([rows, rows[:rows_per_arm]])  # so that no window has to wrap round
        windows.append((sum(map(len, orders)), length, len(place_counts)))
        orders.append(rows)
        weights.append(place_counts * count_weight)
    return Batches(
        np.concatenate(orders).astype(np.int32),
        np.array(windows, np.int64),
        np.concatenate(weights).astype(np.float32),
    )
