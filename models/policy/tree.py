"""A policy tree: questions about the covariates, with each arm's mean gain at the leaves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.encoding.encoder import Encoder
from .splits import Split


@dataclass(frozen=True)
class Leaf:
    gains: tuple[float, ...]  # by arm
    share: float = 1.0  # of the rows


@dataclass(frozen=True)
class Branch:
    split: Split
    yes: "Tree"
    no: "Tree"


Tree = Leaf | Branch


def leaves(tree: Tree) -> list[Leaf]:
    return [tree] if isinstance(tree, Leaf) else leaves(tree.yes) + leaves(tree.no)


def leaf_arrays(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The leaves' gains, (leaves, arms), and their shares."""
    return np.array([leaf.gains for leaf in leaves(tree)]), np.array([leaf.share for leaf in leaves(tree)])


def predict_gains(tree: Tree, encoder: Encoder, x: np.ndarray) -> np.ndarray:
    if isinstance(tree, Leaf):
        return np.broadcast_to(tree.gains, (len(x), len(tree.gains)))
    holds = tree.split.holds(encoder, x)[:, None]
    return np.where(holds, predict_gains(tree.yes, encoder, x), predict_gains(tree.no, encoder, x))


def pruned(tree: Tree, action: Callable[[Leaf], object]) -> Tree:
    """Without the questions whose answers lead to the same action."""
    if isinstance(tree, Leaf):
        return tree
    if len({action(leaf) for leaf in leaves(tree)}) > 1:
        return Branch(tree.split, pruned(tree.yes, action), pruned(tree.no, action))
    gains, shares = leaf_arrays(tree)
    return Leaf(tuple(np.average(gains, axis=0, weights=shares).tolist()), float(shares.sum()))


def tree_lines(tree: Tree, encoder: Encoder, action: Callable[[Leaf], str]) -> list[str]:
    if isinstance(tree, Leaf):
        return [f"{action(tree)}  ({tree.share:.{0 if tree.share >= 0.01 else 1}%} of rows)"]
    yes, no = ([f"    {line}" for line in tree_lines(side, encoder, action)] for side in (tree.yes, tree.no))
    return [f"if {tree.split.describe(encoder)}:", *yes, "otherwise:", *no]


def tree_from_description(parts: dict[str, Any]) -> Tree:
    if "split" not in parts:
        return Leaf(tuple(parts["gains"]), parts["share"])
    split = Split(**parts["split"] | {"levels": tuple(parts["split"]["levels"])})
    return Branch(split, tree_from_description(parts["yes"]), tree_from_description(parts["no"]))
