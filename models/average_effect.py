"""Average effects, overall and by group, under the name of what the data can support."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..data.columns import MISSING
from ..data.dataset import Dataset
from ..data.errors import InputError
from ..data.labels import factorize_labels, listing
from ..data.limits import check_categories
from ..data.prepare import known_propensity
from .baseline import baseline_correction
from .doubly_robust import ESTIMANDS, AverageEffect, Evidence, doubly_robust
from .overlap import MAX_STRANDED_SHARE, Overlap, OverlapError, assess_overlap, require_some_overlap
from .propensity import Propensity, estimate_propensity

_NUMBERS = ("estimate", "standard_error", "low", "high")
_MAX_NUMERIC_GROUPS = 8


def average_effect(
    dataset: Dataset,
    oob_outcomes: np.ndarray,
    estimand: str = "ATE",
    *,
    propensity: Any = None,
    level: float = 0.95,
) -> AverageEffect:
    """The doubly robust "ATE", "ATT" or "ATO", with its interval.

    Where overlap is too poor for the estimand, the result is the ATO, so named, with a `note` saying why;
    where there is no overlap at all, `OverlapError` is raised.

    propensity: an experiment's known chance of treatment (one number, or one a row), or a `Propensity`
        estimated earlier. By default it is cross-fitted.
    """
    estimand = _checked(estimand)
    return supported_effect(gather_evidence(dataset, oob_outcomes, propensity), estimand, level)


def group_effects(
    dataset: Dataset,
    oob_outcomes: np.ndarray,
    by: Any,
    estimand: str = "ATE",
    *,
    propensity: Any = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """`average_effect` within each group: a row for each, with the estimand that the group supports.

    by: a covariate's name (many-valued numbers are cut at their quartiles), or one label a row.
    """
    estimand, groups = _checked(estimand), groups_of(dataset, by)
    return effects_by_group(gather_evidence(dataset, oob_outcomes, propensity), groups, estimand, level)


def effect_summary(dataset: Dataset, oob_outcomes: np.ndarray, propensity: Any = None) -> dict[str, Any]:
    """Plain data for JSON: `ate` is None where the data cannot support it, and `note` then says why."""
    try:
        effect = average_effect(dataset, oob_outcomes, propensity=propensity)
    except OverlapError as error:
        return {"ate": None, "note": str(error)}
    numbers = {name: getattr(effect, name) for name in _NUMBERS}
    return {"ate": None, effect.estimand.lower(): numbers, "note": effect.note}


def gather_evidence(dataset: Dataset, oob_outcomes: np.ndarray, propensity: Any = None) -> Evidence:
    if propensity is None:
        propensity = estimate_propensity(dataset)
    elif not isinstance(propensity, Propensity):
        chances = _for_rows_used(dataset, propensity) if np.ndim(propensity) else propensity
        propensity = Propensity(known_propensity(chances, len(dataset.y)), "known")
    evidence = Evidence.gather(dataset, oob_outcomes, propensity.scores, propensity.model == "known")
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
        return doubly_robust(part, estimand, level)
    return replace(doubly_robust(part, "ATO", level), note=_poor_overlap(overlap, estimand))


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
    return table.reindex(order, columns=["rows", "estimand", *_NUMBERS, "note"]).rename_axis(groups.name)


def groups_of(dataset: Dataset, by: Any) -> pd.Series:
    """A categorical Series with each row's group."""
    if isinstance(by, str):
        return _binned(dataset.schema.encoder.decode(by, dataset.x))
    labels = _for_rows_used(dataset, by)
    codes, names = factorize_labels(labels)
    check_categories(str(labels.name or "by"), len(names))
    return _with_missing(pd.Series(pd.Categorical.from_codes(codes, names), name=labels.name))


def _binned(values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values
    show = (
        "{:%Y-%m-%d}".format
        if values.dtype.kind == "M"
        else partial(np.format_float_positional, precision=5, fractional=False, trim="-")
    )
    distinct = values.dropna().drop_duplicates()
    if len(distinct) <= _MAX_NUMERIC_GROUPS:
        tops = distinct.sort_values()
    else:
        tops = values.quantile([0.25, 0.5, 0.75, 1], interpolation="lower").drop_duplicates()
    codes = np.where(values.isna(), -1, tops.searchsorted(values))
    ranges = values[codes >= 0].groupby(codes[codes >= 0]).agg(["min", "max"]).itertuples(index=False)
    labels = [show(low) if low == high else f"{show(low)} to {show(high)}" for low, high in ranges]
    names = pd.Series(labels, dtype=object).reindex(codes).to_numpy()
    return _with_missing(pd.Series(pd.Categorical(names, list(dict.fromkeys(labels))), name=values.name))


def _with_missing(groups: pd.Series) -> pd.Series:
    return groups.cat.add_categories(MISSING).fillna(MISSING) if groups.isna().any() else groups


def _for_rows_used(dataset: Dataset, values: Any) -> pd.Series:
    """One value for each row of the user's table, less the rows that were dropped."""
    series = dataset.rows_used(pd.Series(values))
    if len(series) != len(dataset.y):
        raise InputError(f"Got {len(series):,} values for {len(dataset.y):,} rows. Give one a row.")
    if isinstance(values, pd.Series) and dataset.index is not None and not series.index.equals(dataset.index):
        raise InputError(
            "The Series' index differs from that of the training rows, so rows could be mismatched. "
            "Align it with .loc, or pass .to_numpy() if it is already in the same order."
        )
    return series.reset_index(drop=True)


def _checked(estimand: str) -> str:
    if str(estimand).upper() not in ESTIMANDS:
        raise InputError(f"The estimand must be one of {listing(ESTIMANDS)}, not {estimand!r}.")
    return estimand.upper()


def _poor_overlap(overlap: Overlap, estimand: str) -> str:
    where = f"treated rows have a chance of treatment above {overlap.high:.1%}"
    if estimand == "ATE":
        where = f"rows have a chance of treatment below {overlap.low:.2%} or above {overlap.high:.2%}"
    return (
        f"Overlap is too poor for the {estimand}: {overlap.stranded:.1%} of {where}, and so almost no "
        f"counterparts in the other arm (at most {MAX_STRANDED_SHARE:.0%} may). The ATO is given instead: "
        "the average effect with most weight on the rows that could have had either treatment."
    )
