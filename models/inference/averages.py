"""Average effects, overall and by group, under the name of what the data can support."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ..nuisance.baseline import baseline_correction
from ..nuisance.propensity import Propensity
from .aipw import AverageEffect, Evidence, aipw
from .overlap import MAX_VIOLATING_SHARE, Overlap, OverlapError, assess_overlap, require_some_overlap

NUMBERS = ("estimate", "standard_error", "low", "high")


def gather_evidence(dataset: Dataset, oob_outcomes: np.ndarray, propensity: Propensity) -> Evidence:
    evidence = Evidence.gather(dataset, oob_outcomes, propensity)
    correction = baseline_correction(dataset, evidence.residual)
    return replace(evidence, outcomes=evidence.outcomes + correction[:, None])


def supported_effect(
    evidence: Evidence, estimand: str, level: float = 0.95, rows: np.ndarray | slice = slice(None)
) -> AverageEffect:
    part = evidence.subset(rows)
    if not part.has_both_arms:
        raise OverlapError("There are too few treated or control rows to compare.")
    require_some_overlap(part.treated, part.propensity)
    overlap = assess_overlap(evidence.treated, evidence.propensity, estimand, rows)
    if estimand == "ATO" or not overlap.is_poor:
        return aipw(part, estimand, level)
    return replace(aipw(part, "ATO", level), note=_poor_overlap(overlap, estimand))


def effects_by_group(
    evidence: Evidence, groups: pd.Series, estimand: str, level: float = 0.95
) -> pd.DataFrame:
    records = {}
    for label, rows in groups.groupby(groups, observed=True).indices.items():
        try:
            found = asdict(supported_effect(evidence, estimand, level, rows))
        except OverlapError as error:
            found = {"note": str(error)}
        records[label] = {"rows": len(rows), **found}
    table = pd.DataFrame.from_dict(records, orient="index")
    order = [label for label in groups.cat.categories if label in records]
    return table.reindex(order, columns=["rows", "estimand", *NUMBERS, "note"]).rename_axis(groups.name)


def _poor_overlap(overlap: Overlap, estimand: str) -> str:
    where = f"treated rows have a chance of treatment above {overlap.high:.1%}"
    if estimand == "ATE":
        where = f"rows have a chance of treatment below {overlap.low:.2%} or above {overlap.high:.2%}"
    return (
        f"Overlap is too poor for the {estimand}: {overlap.violating:.1%} of {where}, and so almost no "
        f"counterparts in the other arm (at most {MAX_VIOLATING_SHARE:.0%} may). The ATO is given instead: "
        "the average effect with most weight on the rows that could have had either treatment."
    )
