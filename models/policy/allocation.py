"""Giving each row an arm, under costs and a budget: the linear multiple-choice knapsack problem.

Each row takes the arm with the highest `gain - price * spend`, at the lowest price that meets the budget.
Rows that are indifferent at that price share what is left by lot.
Source: "The MAQ Algorithm", in the REFERENCE.md of grf-labs/maq.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ...data.encoding.labels import listing
from ...data.errors import InputError
from ...data.schema import Schema

_BISECTIONS = 60
_TIE = 1e-6  # prices this close, relatively, are the same


def direction(better: str) -> int:
    if better not in ("higher", "lower"):
        raise InputError(f"Say which outcome is better with 'higher' or 'lower', not {better!r}.")
    return 1 if better == "higher" else -1


@dataclass(frozen=True)
class Terms:
    better: str
    costs: tuple[float, ...]  # by arm, for one row, in the outcome's units
    budget: float | None = None  # the most that `spend` may be, on average

    @classmethod
    def read(cls, schema: Schema, cost: Any = 0, budget: float | None = None, better: str = "higher") -> Self:
        direction(better)
        costs = tuple(_amount("A cost", amount) for amount in _by_arm(schema, cost))
        terms = cls(better, costs, None if budget is None else _amount("The budget", budget))
        if terms.budget is not None and terms.budget < terms.spend.min():
            raise InputError(f"The budget of {budget} is less than the cheapest arm costs. Raise it.")
        if terms.budget is not None and not any(costs) and terms.budget > 1:
            raise InputError(
                "With no cost, the budget is the share of rows that may be treated, such as 0.2, "
                f"not {budget}. Divide the number of treatments by the number of rows."
            )
        return terms

    @property
    def sign(self) -> int:
        return direction(self.better)

    @property
    def spend(self) -> np.ndarray:
        """What each arm takes from the budget: its cost, or where all are free, 1 for being treated."""
        return np.array(self.costs) if any(self.costs) else np.sign(np.arange(len(self.costs)), dtype=float)

    def describe(self, schema: Schema) -> str:
        costs = [
            f"{cost:g} for {label!r}" for label, cost in zip(schema.arms, self.costs, strict=True) if cost
        ]
        parts = [f"To {'raise' if self.sign > 0 else 'lower'} {schema.measure}"]
        parts += [f"at a cost of {' and '.join(costs)}"] if costs else []
        if self.budget is not None:
            share = f"treating at most {100 * self.budget:g}% of rows"
            parts.append(f"spending at most {self.budget:g} a row on average" if costs else share)
        return ", ".join(parts)

    def net(self, outcomes: np.ndarray) -> np.ndarray:
        """(rows, arms) outcomes, each made worse by its arm's cost."""
        return outcomes - self.sign * np.array(self.costs)

    def gains(self, outcomes: np.ndarray) -> np.ndarray:
        """(rows, arms): how much better than the control each arm is, after costs."""
        net = self.net(outcomes)
        return self.sign * (net - net[:, :1])


class Assignment(NamedTuple):
    arms: np.ndarray  # (rows,)
    upgrades: np.ndarray  # (rows,) the dearer arm that a row gets if it wins the lot; or else the same arm
    chance: float = 0.0  # of winning

    def chances(self, n_arms: int) -> np.ndarray:
        """(rows, arms): each row's chance of each arm."""
        certain = np.eye(n_arms)
        return certain[self.arms] + self.chance * (certain[self.upgrades] - certain[self.arms])


class Price(NamedTuple):
    """The budget's shadow price lies between `low`, which overspends, and `high`, which does not."""

    low: float = 0.0
    high: float = 0.0
    chance: float = 0.0

    @classmethod
    def fit(cls, gains: np.ndarray, weights: np.ndarray, spend: np.ndarray, budget: float | None) -> Self:
        def spent(price: float) -> float:
            return float(weights @ spend[best_arms(gains, spend, price)] / weights.sum())

        if budget is None or np.ptp(spend) == 0 or spent(0) <= budget:
            return cls()
        low, high = 0.0, float(2 * np.ptp(gains) / np.diff(np.unique(spend)).min())
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (middle, high) if spent(middle) > budget else (low, middle)
            if high - low < _TIE * high:
                break
        low, high = low * (1 - _TIE), high * (1 + _TIE)
        most, least = spent(low), spent(high)
        return cls(low, high, max(budget - least, 0) / (most - least) if most > least else 0.0)

    def assign(self, gains: np.ndarray, spend: np.ndarray) -> Assignment:
        arms = best_arms(gains, spend, self.high)
        return Assignment(arms, best_arms(gains, spend, self.low) if self.chance else arms, self.chance)


def best_arms(gains: np.ndarray, spend: np.ndarray, price: float) -> np.ndarray:
    """Ties go to the cheaper arm, and then to the control."""
    order = np.argsort(spend, kind="stable")
    return order[(gains - price * spend)[:, order].argmax(axis=1)]


def assign_list(gains: np.ndarray, weights: np.ndarray, terms: Terms, price: Price) -> Assignment:
    """The arms at `price`; or at a higher one, if these rows would otherwise overspend."""
    assignment, limit = price.assign(gains, terms.spend), _list_budget(terms, len(gains))
    if weights @ assignment.chances(len(terms.costs)) @ terms.spend <= limit * weights.sum():
        return assignment
    return Price.fit(gains, weights, terms.spend, limit).assign(gains, terms.spend)


def draw(assignment: Assignment, terms: Terms, rng: np.random.Generator) -> np.ndarray:
    """Each row's arm after the lot. As near the expected number win as whole rows and the budget allow."""
    arms, spend = assignment.arms.copy(), terms.spend
    entrants = rng.permutation(np.flatnonzero(assignment.upgrades != arms))
    winners = entrants[: int(assignment.chance * len(entrants) + rng.random())]
    if len(winners):
        left = _list_budget(terms, len(arms)) * len(arms) * (1 + 1e-12) - spend[arms].sum()
        winners = winners[np.cumsum(spend[assignment.upgrades[winners]] - spend[arms[winners]]) <= left]
        arms[winners] = assignment.upgrades[winners]
    return arms


def _list_budget(terms: Terms, rows: int) -> float:
    """A list too short to afford one treatment may still have one, so that single rows can be looked up."""
    if terms.budget is None or not rows:
        return float(terms.spend.max()) + 1
    return max(terms.budget, float(terms.spend.max()) / rows)


def _by_arm(schema: Schema, cost: Any) -> list[Any]:
    arms = schema.arms
    if isinstance(cost, Mapping | pd.Series):
        given = {schema.arm_number(label): amount for label, amount in cost.items()}
        if absent := [label for arm, label in enumerate(arms) if arm and arm not in given]:
            raise InputError(f"There is no cost for {listing(absent)}. Give one for each arm, if only 0.")
        return [given.get(arm, 0) for arm in range(len(arms))]
    if np.ndim(cost) == 0:
        return [0] + [cost] * (len(arms) - 1)
    if len(cost) not in (len(arms) - 1, len(arms)):
        raise InputError(f"Got {len(cost):,} costs. Give one, or one for each of {listing(arms[1:], 20)}.")
    return [0, *cost][-len(arms) :]


def _amount(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number, 0 or more, not {value!r}.")
    return float(value)
