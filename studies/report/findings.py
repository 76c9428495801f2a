"""Everything that a report says, as numbers. Each part is computed when it is first asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ...data.encoding.labels import find_name
from ...models.inference.aipw import AverageEffect
from ...models.inference.analysis import CrossFit, contrasts
from ...models.inference.averages import (
    NUMBERS,
    GroupMeans,
    effect_of,
    means_table,
    measures_table,
    supported_means,
)
from ...models.inference.evidence import Arms, Evidence
from ...models.inference.groups import grouped, values_of
from ...models.inference.intervals import Means, simultaneous
from ...models.inference.overlap import Overlap, OverlapError, assess_overlap, covariate_balance
from ...models.inference.sensitivity import Sensitivity, assess_sensitivity
from ...models.inference.variation import heterogeneity
from ...models.inference.variation.drivers import effect_drivers
from ...models.inference.variation.projection import best_linear_projection, effect_curve

LEVEL = 0.95
MAX_DETAILED = 4  # comparisons
_DRIVERS_NAMED = 3
_MAX_GROUPS = 12

Column: TypeAlias = str | pd.Series  # a covariate's name, or one value for each row


@dataclass(frozen=True)
class Comparison:
    """One arm against the reference. `level` allows for the other comparisons in the same report."""

    evidence: Evidence
    arms: Arms
    level: float
    groups: Sequence[pd.Series]
    modifiers: Sequence[pd.Series]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.evidence.source.schema.arms[arm] for arm in self.arms)

    @cached_property
    def overlap(self) -> Overlap:
        return assess_overlap(self.evidence, "ATE", self.arms)

    @cached_property
    def means(self) -> Means:
        return supported_means(self.evidence, "ATE", self.arms)

    @cached_property
    def refusal(self) -> str | None:
        """Why there is no answer. The parts below need one."""
        try:
            _ = self.means
        except OverlapError as error:
            return str(error)
        return None

    @cached_property
    def effect(self) -> AverageEffect:
        return effect_of(self.means, level=self.level)

    @cached_property
    def on_treated(self) -> AverageEffect | None:
        """None where overlap does not support it."""
        means = supported_means(self.evidence, "ATT", self.arms)
        return effect_of(means, level=self.level) if means.estimand == "ATT" else None

    @cached_property
    def arm_means(self) -> pd.DataFrame:
        return means_table(self.evidence, self.means, self.arms, self.level)

    @cached_property
    def measures(self) -> pd.DataFrame:
        return measures_table(self.evidence, self.means, self.level)

    @cached_property
    def balance(self) -> pd.DataFrame:
        return covariate_balance(self.evidence, self.means.estimand, self.arms)

    @cached_property
    def sensitivity(self) -> Sensitivity:
        return assess_sensitivity(self.evidence, self.arms, self.effect)

    @cached_property
    def by_group(self) -> list[GroupMeans]:
        return [GroupMeans(self.evidence, groups, "ATE", self.arms) for groups in self.groups]

    @cached_property
    def projection(self) -> pd.DataFrame:
        return best_linear_projection(self.evidence, self.arms, self.modifiers, LEVEL)

    @cached_property
    def tests(self) -> heterogeneity.Heterogeneity | None:
        """None where the arms are too small to tell."""
        return heterogeneity.assess_heterogeneity(self.evidence, self.arms, self.level)

    @cached_property
    def quintiles(self) -> pd.DataFrame:
        return heterogeneity.effects_by_quintile(self.evidence, self.arms, self._ranking, self.means.estimand)

    @cached_property
    def targeting(self) -> pd.DataFrame:
        return heterogeneity.targeting_curve(self.evidence, self.arms, self._ranking, self.means.estimand)

    @cached_property
    def drivers(self) -> pd.DataFrame:
        table = effect_drivers(self.evidence, self.arms)
        varies = self.tests is not None and self.tests.varies
        return table.assign(confirmed=(table["p_value"] < 1 - self.level) & varies)

    @cached_property
    def named_drivers(self) -> list[pd.Series]:
        names = self.drivers.index[self.drivers["confirmed"]][:_DRIVERS_NAMED]
        return [values_of(self.evidence, name) for name in names]

    @cached_property
    def by_driver(self) -> list[GroupMeans]:
        asked = {groups.name for groups in self.groups}
        splits = (grouped(values) for values in self.named_drivers if values.name not in asked)
        estimand = self.means.estimand
        return [
            GroupMeans(self.evidence, s, estimand, self.arms) for s in splits if s.nunique() <= _MAX_GROUPS
        ]

    @cached_property
    def curves(self) -> list[pd.DataFrame]:
        """Along the modifiers that were asked for, or else along the first driver."""
        along = self.modifiers or self.named_drivers[:1]
        numeric = (values for values in along if values.dtype != "category" and values.nunique() > 2)
        return [effect_curve(self.evidence, self.arms, values, LEVEL) for values in numeric]

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"arm_means": self.arm_means.rename_axis("under"), "measures": self.measures}
        if self.by_group:
            tables["groups"] = _stacked([groups.effects() for groups in self.by_group], "group")
            measures = [
                g.stacked(lambda m: measures_table(self.evidence, m, LEVEL)) for g in self.by_group if g.means
            ]
            means = [
                g.stacked(lambda m: means_table(self.evidence, m, self.arms, LEVEL))
                for g in self.by_group
                if g.means
            ]
            if measures:
                tables["group_measures"] = _stacked(measures, "group", "measure")
                tables["group_means"] = _stacked(means, "group", "under")
        if self.modifiers:
            tables["modifiers"] = self.projection
        if self.curves:
            tables["curves"] = _stacked(self.curves, "value")
        tables["balance"] = self.balance
        if self.evidence.propensity.model != "known":
            numbers = vars(self.sensitivity).copy()
            benchmark = numbers.pop("benchmark")
            numbers |= {
                f"benchmark_{name}": value for name, value in (vars(benchmark) if benchmark else {}).items()
            }
            tables["sensitivity"] = pd.DataFrame(numbers, pd.Index([self.means.estimand], name="estimand"))
        if self.tests is not None:
            tables |= {
                "fifths": self.quintiles,
                "targeting": self.targeting.set_index("share"),
                "drivers": self.drivers,
            }
        return tables

    @property
    def _ranking(self) -> np.ndarray:
        assert self.tests is not None
        return self.tests.ranking


class Findings:
    def __init__(
        self,
        fit: CrossFit,
        by: Column | Sequence[Column] = (),
        cuts: Mapping[str, Sequence[Any]] | None = None,
        modifiers: Column | Sequence[Column] = (),
        arm: object = None,
        against: object = None,
    ) -> None:
        pairs = contrasts(fit.dataset.schema, arm, against)
        self.dataset, self.evidence = fit.dataset, fit.evidence
        splits, terms = self._columns(by), self._columns(modifiers)
        names = [str(values.name) for values in splits]
        edges = {find_name(name, names, "grouping column"): at for name, at in (cuts or {}).items()}
        groups = [grouped(values, edges.get(position)) for position, values in enumerate(splits)]
        level = simultaneous(LEVEL, len(pairs))
        self.comparisons = [Comparison(self.evidence, arms, level, groups, terms) for arms in pairs]

    def __repr__(self) -> str:
        lines = [one.refusal or str(replace(one.effect, level=LEVEL)) for one in self.comparisons]
        if self.dataset.n_arms > 2:
            lines = [
                "{!r} against {!r}. {}".format(*one.labels, line)
                for one, line in zip(self.comparisons, lines, strict=True)
            ]
        return "\n".join(
            lines + [f"The intervals hold all together {LEVEL:.0%} of the time."] * (len(lines) > 1)
        )

    def _repr_html_(self) -> str:
        return self.effects.to_html()

    @property
    def answered(self) -> list[Comparison]:
        return [one for one in self.comparisons if one.refusal is None]

    @property
    def detailed(self) -> list[Comparison]:
        """Those that get sections of their own on the page."""
        return self.comparisons if len(self.comparisons) <= MAX_DETAILED else []

    @cached_property
    def arms(self) -> pd.DataFrame:
        """What each arm's rows show before any adjustment."""
        dataset, count = self.dataset, self.dataset.n_arms
        rows = np.bincount(self.evidence.table.arm, minlength=count)
        columns: dict[str, np.ndarray] = {"rows": rows, "no_outcome": rows - np.bincount(dataset.arm)}
        if dataset.schema.binary:
            columns["events"] = np.bincount(dataset.arm, dataset.y).astype(int)
        columns["mean"] = np.bincount(dataset.arm, dataset.weights * dataset.y) / np.bincount(
            dataset.arm, dataset.weights
        )
        return pd.DataFrame(columns, pd.Index(dataset.schema.arms, name="arm"))

    @cached_property
    def effects(self) -> pd.DataFrame:
        records = []
        for one in self.comparisons:
            found = (
                [{"note": one.refusal}]
                if one.refusal
                else map(vars, filter(None, [one.effect, one.on_treated]))
            )
            records += [{"arm": one.labels[0], "against": one.labels[1], **numbers} for numbers in found]
        columns = ["arm", "against", "estimand", *NUMBERS, "level", "note"]
        return pd.DataFrame(records, columns=columns).set_index(columns[:2])

    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table, with its labels as columns."""
        parts: dict[str, dict[tuple[str, ...], pd.DataFrame]] = {}
        for one in self.answered:
            for name, table in one.tables().items():
                parts.setdefault(name, {})[one.labels] = table
        stacked = {name: pd.concat(tables, names=["arm", "against"]) for name, tables in parts.items()}
        return {
            name: table.reset_index()
            for name, table in ({"effects": self.effects, "arms": self.arms} | stacked).items()
        }

    def _columns(self, columns: Column | Sequence[Column]) -> list[pd.Series]:
        listed = [columns] if isinstance(columns, str | pd.Series) else columns
        found = [values_of(self.evidence, column) for column in listed]
        return [values.rename("group" if values.name is None else values.name) for values in found]


def _stacked(tables: list[pd.DataFrame], *levels: str) -> pd.DataFrame:
    """Tables on different columns of the data, as one."""
    names = [table.index.names[0] for table in tables]
    return pd.concat([table.rename_axis(list(levels)) for table in tables], keys=names, names=["column"])
