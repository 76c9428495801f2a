"""A rule for whom to treat, and what it is worth beside the rules that need no covariates.

value = the mean over rows of Σ π(a | x) Γ(a), for the rule π and the doubly robust scores Γ, after costs.
Source: Athey and Wager (2017), as set out in policytree's paper (Sverdrup et al. 2020).
"""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ...data.schema import Schema
from .allocation import Assignment, Price, Terms, assign_list
from .estimates import Sample, Statistic, intervals, table_from_dict
from .tree import Branch, Leaf, Tree, predict_gains, tree_from_description, tree_lines

POLICY, NOBODY, EVERYONE, SIMPLE = "policy", "nobody", "everyone", "best single arm"


@dataclass(frozen=True)
class Rule:
    terms: Terms
    tree: Tree | None  # None is the model's own choice for each row
    price: Price

    @classmethod
    def simple(cls, sample: Sample, terms: Terms) -> Self:
        """The best arm for all; or under a budget, for as many as it allows, by lot."""
        gains = terms.gains((sample.weights @ sample.scores)[None])
        return cls(
            terms, Leaf(tuple(gains[0].tolist())), Price.fit(gains, np.ones(1), terms.spend, terms.budget)
        )

    def assign(self, schema: Schema, x: np.ndarray, outcomes: Any, weights: np.ndarray) -> Assignment:
        """The arms for a list of rows. `outcomes` are the model's, which a tree has no need of."""
        gains = (
            self.terms.gains(outcomes) if self.tree is None else predict_gains(self.tree, schema.encoder, x)
        )
        return assign_list(gains, weights, self.terms, self.price)

    def lines(self, schema: Schema) -> list[str]:
        if isinstance(self.tree, Branch):
            return tree_lines(self.tree, schema.encoder, lambda leaf: self.action(schema, leaf))
        if isinstance(self.tree, Leaf):
            return [f"Every row: {self.action(schema, self.tree)}"]
        within = ", among the rows where the budget buys most" if self.price.high else ""
        return [f"Each row: the arm that the model expects to do best after costs{within}"]

    def action(self, schema: Schema, leaf: Leaf) -> str:
        (arm,), (upgrade,), chance = self.price.assign(np.array([leaf.gains]), self.terms.spend)
        if arm == upgrade:
            return repr(schema.arms[arm])
        return f"{schema.arms[upgrade]!r} for {100 * chance:.3g}% at random, else {schema.arms[arm]!r}"

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self:
        terms = Terms(**parts["terms"] | {"costs": tuple(parts["terms"]["costs"])})
        return cls(terms, parts["tree"] and tree_from_description(parts["tree"]), Price(*parts["price"]))


@dataclass(frozen=True)
class Valuation:
    value: pd.DataFrame  # the mean outcome after costs under the policy, and under each simple rule
    gain: pd.DataFrame  # how much better the policy is than each simple rule
    simple: str  # the best single arm, in words

    @classmethod
    def of(
        cls, schema: Schema, sample: Sample, terms: Terms, chances: np.ndarray | None, drift: float = 0.0
    ) -> Self:
        """`chances` is the policy, as (rows of the sample, arms). None is the best single arm."""
        net, rule = terms.net(sample.scores), Rule.simple(sample, terms)
        assert isinstance(rule.tree, Leaf)
        mix = rule.price.assign(np.array([rule.tree.gains]), terms.spend).chances(len(schema.arms))[0]
        everyone = [EVERYONE] if len(mix) == 2 else [f"{EVERYONE}: {label}" for label in schema.arms[1:]]
        arms = dict(
            zip([NOBODY, *everyone], (sample.mean(net, own) for own in np.eye(len(mix))), strict=True)
        )
        best = sample.mean(net, mix)
        policy = best if chances is None else sample.mean(net, chances)
        chosen = _after_selection(sample, best, list(arms.values()))
        own = chosen if chances is None else replace(sample, drift=drift)
        tables = own.table([(POLICY, policy)]), sample.table(arms.items()), chosen.table([(SIMPLE, best)])
        gains = (
            (name, policy.less(other) if terms.sign > 0 else other.less(policy))
            for name, other in (arms | {SIMPLE: best}).items()
        )
        return cls(pd.concat(tables), own.table(gains), rule.action(schema, rule.tree))

    def __str__(self) -> str:
        cells = {
            "outcome after costs": intervals(self.value),
            "the policy's gain over it": intervals(self.gain),
        }
        return pd.DataFrame(cells, self.value.index).fillna("").to_string()

    def describe(self) -> dict[str, Any]:
        return {
            "value": self.value.to_dict("index"),
            "gain": self.gain.to_dict("index"),
            "simple": self.simple,
        }

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self:
        return cls(table_from_dict(parts["value"]), table_from_dict(parts["gain"]), parts["simple"])


def _after_selection(sample: Sample, best: Statistic, arms: list[Statistic]) -> Sample:
    """The best of several equal arms looks better than it is, so they share the level (Bonferroni)."""
    gaps = [sample.estimate(best.less(arm)) for arm in arms]
    rivals = sum(gap.low <= 0 <= gap.high for gap in gaps)
    return replace(sample, level=1 - (1 - sample.level) / max(rivals / 2, 1))  # it errs on one side only
