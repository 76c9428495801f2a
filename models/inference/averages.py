"""Averages, overall and by group, under the name of what the data can support."""

from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import fdtrc

from ...data.encoding.labels import listing
from ...data.errors import InputError
from ..nuisance.propensity import POSITIVITY_RATIO
from .aipw import AverageEffect, aipw
from .evidence import ALL, Arms, Evidence, Rows
from .intervals import SCALES, Estimate, Means, critical_value, satterthwaite
from .overlap import MAX_VIOLATING_SHARE, Overlap, OverlapError, assess_overlap, require_some_overlap
from .sensitivity import e_value

NUMBERS = Estimate._fields
_LOG_RATIO_PER_DEVIATION = 0.91  # VanderWeele and Ding's (2017) conversion of a standardised difference


def supported_means(evidence: Evidence, estimand: str, arms: Arms, rows: Rows = ALL) -> Means:
    """The estimand if overlap supports it; else the ATO, with a note; else `OverlapError`."""
    overlap, notes = assess_overlap(evidence, estimand, arms, rows), []
    if estimand != "ATO" and overlap.is_poor:
        estimand, notes = "ATO", [_poor_overlap(evidence, overlap, estimand)]
    means = aipw(evidence, estimand, arms, rows)
    require_some_overlap(evidence, arms, rows)
    if evidence.sites and not evidence.sites.varies:
        notes.append(
            f"The treatment never varies within {listing(evidence.sites.covariates)}, so that cannot be "
            "adjusted for. The arms are compared across clusters, which must be alike in other ways."
        )
    return replace(means, note=" ".join(notes) or None)


def effect_of(means: Means, scale: str = "difference", level: float = 0.95) -> AverageEffect:
    return AverageEffect(means.estimand, *means.contrast(scale, level), level, means.note, scale)


def supported_scales(evidence: Evidence) -> list[str]:
    return list(SCALES)[: 3 if evidence.source.schema.binary else 2 if evidence.source.y.min() >= 0 else 1]


def checked_scale(evidence: Evidence, scale: str) -> str:
    if scale not in SCALES:
        raise InputError(f"The scale must be one of {listing(SCALES)}, not {scale!r}.")
    if scale not in supported_scales(evidence):
        need = "a binary outcome" if scale == "odds_ratio" else "an outcome that is never negative"
        raise InputError(
            f"The {SCALES[scale]} needs {need}, unlike {evidence.source.schema.outcome!r}. Use another."
        )
    return scale


def means_table(evidence: Evidence, means: Means, arms: Arms, level: float) -> pd.DataFrame:
    labels = pd.Index([evidence.source.schema.arms[arm] for arm in arms], name="arm")
    table = pd.DataFrame(means.each(level), labels).assign(estimand=means.estimand, note=means.note)
    return table.iloc[np.argsort(arms)]


def measures_table(evidence: Evidence, means: Means, level: float) -> pd.DataFrame:
    """A contrast on every scale that the outcome allows, with its E-value."""
    measures = {scale: means.contrast(scale, level) for scale in supported_scales(evidence)}
    difference, _, low, high = measures["difference"]
    if evidence.source.schema.binary:
        with np.errstate(divide="ignore"):
            needed, *ends = 1 / np.abs([difference, low, high])
        most = max(ends) if low * high > 0 else np.inf
        least = ends[1] if difference >= 0 else ends[0]
        measures["number_needed_to_treat"] = Estimate(needed, np.nan, least, most)
        ratio, _, low, high = measures["ratio"]
    else:
        y, weights = evidence.source.y, evidence.source.weights
        spread = np.sqrt(np.cov(y, aweights=weights))
        ratio, low, high = np.exp(_LOG_RATIO_PER_DEVIATION * np.array([difference, low, high]) / spread)
    measures["e_value"] = Estimate(e_value(ratio), np.nan, e_value(np.clip(1, low, high)), np.nan)
    table = pd.DataFrame(list(measures.values()), pd.Index(list(measures), name="measure"))
    return table.assign(estimand=means.estimand, note=means.note)


class GroupMeans:
    """`supported_means` within each group of a categorical Series."""

    def __init__(self, evidence: Evidence, groups: pd.Series, estimand: str, arms: Arms) -> None:
        self.name, self._evidence = groups.name, evidence
        self.rows: dict[Hashable, int] = {}
        self.means: dict[Hashable, Means] = {}
        self.refusals: dict[Hashable, str] = {}
        members = groups.groupby(groups, observed=True).indices
        for label in filter(members.__contains__, groups.cat.categories):
            self.rows[label] = len(members[label])
            try:
                self.means[label] = supported_means(evidence, estimand, arms, members[label])
            except OverlapError as error:
                self.refusals[label] = str(error)

    def effects(self, scale: str = "difference", level: float = 0.95) -> pd.DataFrame:
        records = [
            {"rows": rows, "note": self.refusals.get(label)}
            | (vars(effect_of(self.means[label], scale, level)) if label in self.means else {})
            for label, rows in self.rows.items()
        ]
        index = pd.Index(list(self.rows), name=self.name)
        table = pd.DataFrame(records, index, ["rows", "estimand", *NUMBERS, "note"])
        return table.assign(p_interaction=self.p_interaction(scale))

    def stacked(self, table_of: Callable[[Means], pd.DataFrame]) -> pd.DataFrame:
        """Each group's table in turn. A group with no estimate has NaN, and a note."""
        tables = {label: table_of(means) for label, means in self.means.items()}
        if not tables:
            raise OverlapError(f"No group has an estimate. {next(iter(self.refusals.values()))}")
        blank = next(iter(tables.values()))
        blank = pd.DataFrame(np.nan, blank.index, blank.columns)
        tables |= {label: blank.assign(note=note) for label, note in self.refusals.items()}
        return pd.concat({label: tables[label] for label in self.rows}, names=[self.name])

    def p_interaction(self, scale: str) -> float:
        """Wald's test that the groups share one effect, referred to Hotelling's T².

        A group's variance is recovered from its limit nearer the pooled effect, which allows for small
        groups and few events. Groups that share clusters are correlated.
        """
        link = (lambda value: value) if scale == "difference" else np.log
        with np.errstate(divide="ignore", invalid="ignore"):
            found = [(means, link(np.array(means.contrast(scale, 0.95)))) for means in self.means.values()]
        found = [(means, numbers) for means, numbers in found if np.isfinite(numbers[0])]
        if (tested := len(found) - 1) < 1:
            return np.nan
        effects, _, low, high = np.array([numbers for _, numbers in found]).T
        pooled = np.average(effects, weights=[1 / np.sum(1 / means.effective_rows) for means, _ in found])
        units = np.concatenate([np.r_[0, 1 + means.units] for means, _ in found])
        groups = np.repeat(range(len(found)), [len(means.influence) for means, _ in found])
        parts = np.concatenate([means.influence @ means.gradient(scale) for means, _ in found])
        influence = sparse.csc_array((parts, (units, groups)))
        covariance = (influence.T @ influence).toarray()
        errors = np.sqrt(np.diag(covariance)).clip(1e-150)
        correlation = covariance / np.outer(errors, errors)
        np.fill_diagonal(correlation, 1)
        freedom = satterthwaite(np.bincount(self._evidence.units, self._evidence.sampling_weights))
        if freedom < tested:
            return np.nan
        reach = np.where(effects > pooled, effects - low, high - effects) / critical_value(0.95, freedom)
        ones, scaled = np.array([np.ones(len(reach)), effects - pooled]) / reach.clip(1e-50)
        precision = np.linalg.pinv(correlation, hermitian=True)
        statistic = scaled @ precision @ scaled - (ones @ precision @ scaled) ** 2 / (ones @ precision @ ones)
        left = freedom - tested + 1
        return float(fdtrc(tested, left, max(statistic, 0) * left / (freedom * tested)))


def _poor_overlap(evidence: Evidence, overlap: Overlap, estimand: str) -> str:
    rows = "treated rows" if estimand == "ATT" else "rows"
    if evidence.sites and overlap.in_one_arm_sites > MAX_VIOLATING_SHARE:
        share = overlap.in_one_arm_sites
        cause = f"share their {listing(evidence.sites.covariates)} with no row of one of the arms"
    else:
        share, seen = overlap.violating, "" if evidence.source.unobserved is None else " with an outcome"
        cause = f"have under {POSITIVITY_RATIO:.0%} of the usual chance of being in one of the arms{seen}"
    return (
        f"Overlap is too poor for the {estimand}: {share:.1%} of {rows} {cause}, and so have almost no "
        f"counterparts there (at most {MAX_VIOLATING_SHARE:.0%} may). The ATO is given instead: "
        "the average effect with most weight on the rows that could have had either treatment."
    )
