"""The tree whose leaves, each with its best arm, have the highest total gain.

Up to depth 2 the search is exhaustive, as in policytree (Sverdrup et al. 2020), but over binned covariates:
one histogram for each pair of covariates gives the four leaves of every pair of splits. Depth 3 tries the
most promising roots, each with the best two levels below it.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import combinations_with_replacement, pairwise

import numpy as np

from ...data.schema import Schema
from .allocation import Price, Terms, best_arms
from .splits import Binned, Split
from .tree import Branch, Leaf, Tree, leaf_arrays, pruned

MAX_DEPTH = 3
MAX_COLUMNS = 100
_MAX_BINS, _MIN_BINS = 64, 8
_MAX_SUMS = 6_000_000  # pairs of bins times arms, as far as bins can be spared
_DEEP_COLUMNS = 8
_MAX_PRICES = 20
_BLOCK_SPLITS = 64
_ROUNDING = 1e-9

Charges = np.ndarray  # (arms,) what a price takes from each arm's gain, less what it takes from the control's


def bin_columns(schema: Schema, x: np.ndarray) -> list[Binned]:
    encoder = schema.encoder
    searched = min(len(encoder.columns), MAX_COLUMNS)
    bins = int(np.clip(np.sqrt(_MAX_SUMS / len(schema.arms)) / searched, _MIN_BINS, _MAX_BINS))
    return [
        Binned.of(number, column, x[:, block], bins)
        for number, (column, block) in enumerate(encoder.blocks())
    ]


def best_tree(
    columns: list[Binned], rows: np.ndarray, gains: np.ndarray, weights: np.ndarray, depth: int, terms: Terms
) -> tuple[Tree, Price]:
    """The best tree for `rows`, which have those `gains` and `weights`, and its price under the budget."""
    totals = np.vstack([weights, (gains[:, 1:] * weights[:, None]).T]) / weights.sum()
    node = _Node(columns, [column.bins[rows] for column in columns], totals, terms.budget is not None)
    search, spend = partial(node.search, depth), terms.spend

    def priced(tree: Tree) -> tuple[float, Tree, Price]:
        gains, shares = leaf_arrays(tree)
        price = Price.fit(gains, shares, spend, terms.budget)
        chances = price.assign(gains, spend).chances(len(spend))
        return float(shares @ (chances * gains).sum(axis=1)), tree, price

    _, tree, price = max(map(priced, _around_budget(search, node.leaf, terms)), key=lambda found: found[0])

    def action(leaf: Leaf) -> tuple[int, int]:
        assignment = price.assign(np.array([leaf.gains]), spend)
        return assignment.arms[0], assignment.upgrades[0]

    return pruned(tree, action), price


def _around_budget(search: Callable[[Charges], Tree], root: Leaf, terms: Terms) -> list[Tree]:
    """By Lagrangian relaxation, the best trees that spend just more and just less than the budget."""
    spend = terms.spend

    def point(price: float) -> tuple[Tree, float, float]:
        gains, shares = leaf_arrays(tree := search(price * (spend - spend[0])))
        arms = best_arms(gains, spend, price)
        return tree, shares @ spend[arms], shares @ gains[np.arange(len(arms)), arms]

    over = point(0)
    if terms.budget is None or over[1] <= terms.budget + _ROUNDING * spend.max():
        return [over[0]]
    under: tuple[Tree, float, float] = (root, spend.min(), root.gains[spend.argmin()])
    for _ in range(_MAX_PRICES):
        found = point((over[2] - under[2]) / (over[1] - under[1]))
        if any(np.allclose(found[1:], known[1:], rtol=_ROUNDING, atol=0) for known in (over, under)):
            break
        over, under = (found, under) if found[1] > terms.budget else (over, found)
    return [root, under[0], over[0]]


class _Node:
    """Some rows, with the sums that every split and pair of splits would give.

    `totals` is (arms, rows): the rows' weights, then each treated arm's weighted gain.
    """

    def __init__(
        self, columns: list[Binned], bins: list[np.ndarray], totals: np.ndarray, priced: bool
    ) -> None:
        self._totals, self._priced, self._sum = totals, priced, totals.sum(axis=1)
        self._margin = _ROUNDING * np.abs(totals[1:]).sum()  # what a split must add to be worth asking
        self._columns, self._bins = columns, bins
        self._tabulate()
        if len(columns) > MAX_COLUMNS:
            self._keep(self._columns_by(self._variation())[:MAX_COLUMNS])

    @property
    def leaf(self) -> Leaf:
        return _leaf(self._sum)

    def search(self, depth: int, charges: Charges) -> Tree:
        if not self._splits:
            return self.leaf
        return (self._one_level, self._two_levels, self._three_levels)[depth - 1](charges)

    def _tabulate(self) -> None:
        self._splits: list[Split] = []
        self._members, sums = [], []
        for column, bins in zip(self._columns, self._bins, strict=True):
            histogram = np.array([np.bincount(bins, total, column.n_bins) for total in self._totals])
            splits, members = column.candidates((histogram / np.maximum(histogram[0], 1e-300)).T)
            filled = histogram[0] > 0
            real = (members @ filled > 0) & ((1 - members) @ filled > 0)
            self._splits += [split for split, parts in zip(splits, real, strict=True) if parts]
            self._members.append(members[real])
            sums.append(histogram @ members[real].T)
        self._yes = np.hstack(sums)  # (arms, splits)
        self._spans = list(pairwise(np.cumsum([0, *map(len, self._members)]).tolist()))

    def _keep(self, chosen: np.ndarray) -> None:
        self._columns, self._bins = (
            [parts[i] for i in sorted(chosen)] for parts in (self._columns, self._bins)
        )
        self._tabulate()

    def _variation(self) -> np.ndarray:
        """For each split, the variance in the gains that it explains."""
        share = self._yes[0] / self._sum[0]
        excess = self._yes[1:] - share * self._sum[1:, None]
        return (excess**2).sum(axis=0) / np.maximum(share * (1 - share), _ROUNDING)

    def _columns_by(self, values: np.ndarray) -> np.ndarray:
        """The columns' places, in order of their best split's value."""
        return np.argsort([-values[start:stop].max(initial=-np.inf) for start, stop in self._spans])

    @cached_property
    def _both(self) -> np.ndarray:
        """(arms, splits, splits): the sums over the rows for which both splits hold."""
        both = np.zeros((len(self._totals), len(self._splits), len(self._splits)))
        for one, other in combinations_with_replacement(range(len(self._columns)), 2):
            shape = self._columns[one].n_bins, self._columns[other].n_bins
            cells = (self._bins[one] * np.uint16(shape[1]) + self._bins[other]).astype(np.intp)
            first, second = slice(*self._spans[one]), slice(*self._spans[other])
            for arm in range(0 if self._priced else 1, len(both)):  # only a price needs the weights
                histogram = np.bincount(cells, self._totals[arm], shape[0] * shape[1]).reshape(shape)
                both[arm, first, second] = block = self._members[one] @ histogram @ self._members[other].T
                both[arm, second, first] = block.T
        return both

    def _one_level(self, charges: Charges) -> Tree:
        values = _best(self._yes, charges) + _best(self._sum[:, None] - self._yes, charges)
        if values[root := values.argmax()] - self._margin <= _best(self._sum, charges):
            return self.leaf
        return Branch(self._splits[root], _leaf(self._yes[:, root]), _leaf(self._sum - self._yes[:, root]))

    def _root_values(self, charges: Charges) -> tuple[np.ndarray, np.ndarray]:
        """For each split at the root, the best total below it, and each side's split (-1 for none)."""
        count = len(self._splits)
        values, below = np.zeros(count), np.zeros((2, count), int)
        for start in range(0, count, _BLOCK_SPLITS):
            roots = slice(start, start + _BLOCK_SPLITS)
            both, yes = self._both[:, roots], self._yes[:, roots]
            sides = (yes, both), (self._sum[:, None] - yes, self._yes[:, None] - both)
            for side, (whole, part) in enumerate(sides):
                split = _best(part, charges) + _best(whole[:, :, None] - part, charges)
                best, unsplit = split.max(axis=1) - self._margin, _best(whole, charges)
                below[side, roots] = np.where(best > unsplit, split.argmax(axis=1), -1)
                values[roots] += np.maximum(best, unsplit)
        return values, below

    def _two_levels(self, charges: Charges) -> Tree:
        values, below = self._root_values(charges)
        if values[root := int(values.argmax())] - self._margin <= _best(self._sum, charges):
            return self.leaf
        holds = self._holds(root)
        yes, no = self._subtree(holds, below[0, root]), self._subtree(~holds, below[1, root])
        return Branch(self._splits[root], yes, no)

    def _three_levels(self, charges: Charges) -> Tree:
        roots, trees = self._root_values(charges)[0], [self._two_levels(charges)]
        # In turn, columns that make good roots and those that part the gains most by themselves.
        ranks = np.column_stack([self._columns_by(roots), self._columns_by(self._variation())])
        chosen = list(dict.fromkeys(ranks.ravel().tolist()))[:_DEEP_COLUMNS]
        for start, stop in (self._spans[column] for column in chosen):
            if start < stop:
                root = start + int(roots[start:stop].argmax())
                below = (child.search(2, charges) for child in self._children(root, chosen))
                trees.append(Branch(self._splits[root], *below))
        return max(trees, key=lambda tree: self._value(tree, charges))

    def _subtree(self, rows: np.ndarray, split: int) -> Tree:
        if split < 0:
            return _leaf(self._totals @ rows)
        holds = self._holds(split)
        return Branch(self._splits[split], self._subtree(rows & holds, -1), self._subtree(rows & ~holds, -1))

    def _holds(self, split: int) -> np.ndarray:
        column = next(place for place, (_, stop) in enumerate(self._spans) if split < stop)
        return (self._members[column][split - self._spans[column][0]] > 0)[self._bins[column]]

    def _children(self, split: int, chosen: list[int]) -> list["_Node"]:
        columns, holds = [self._columns[i] for i in chosen], self._holds(split)
        return [
            _Node(columns, [self._bins[i][rows] for i in chosen], self._totals[:, rows], self._priced)
            for rows in (holds, ~holds)
        ]

    def _value(self, tree: Tree, charges: Charges) -> float:
        gains, shares = leaf_arrays(tree)
        return float(shares @ (gains - charges).max(axis=1) - self._margin * len(shares))


def _best(sums: np.ndarray, charges: Charges) -> np.ndarray:
    """The best arm's total. The control's is 0."""
    best = np.zeros(sums.shape[1:])
    for gain, charge in zip(sums[1:], charges[1:], strict=True):
        np.maximum(best, gain - charge * sums[0] if charge else gain, out=best)
    return best


def _leaf(sums: np.ndarray) -> Leaf:
    return Leaf((0.0, *(sums[1:] / sums[0]).tolist()), float(sums[0]))
