"""The best linear projection of the effect: least squares of the doubly robust scores on chosen terms.

    β solves  Σ z (p (μ1 - μ0 - z·β) ± v (Y - μ)) = 0

with p and v as in `aipw.py`, and HC3 errors, which leave out one row or cluster at a time.
Source: Semenova and Chernozhukov (2017), as in grf's `best_linear_projection`.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.special import stdtr

from ....data.encoding.columns import MISSING
from ....data.encoding.labels import listing
from ....data.errors import InputError
from ....data.limits import check_size
from ..averages import NUMBERS, supported_means
from ..evidence import Arms, Evidence
from ..groups import MAX_NUMERIC_GROUPS
from ..intervals import critical_value, satterthwaite

_MAX_TERMS = 200
_CURVE_POINTS = 31
_ROWS_FOR_FIVE_KNOTS = 200  # in the smaller arm
_HIGH_LEVERAGE = 0.01
_PSEUDO_EVENTS = 2


def best_linear_projection(
    evidence: Evidence, arms: Arms, modifiers: Sequence[pd.Series], level: float
) -> pd.DataFrame:
    """A row for the intercept, each number (per unit; a date per day), and each category but the first."""
    width = 1 + sum(
        len(values.cat.categories) - 1 if values.dtype == "category" else 1 for values in modifiers
    )
    if width > _MAX_TERMS:
        raise InputError(
            f"That makes {width:,} terms; the limit is {_MAX_TERMS}. Name fewer effect modifiers."
        )
    check_size(len(evidence.units), width, "The table of effect modifiers")
    terms = [
        ("intercept", np.ones(len(evidence.units))),
        *(term for values in modifiers for term in _terms(values)),
    ]
    names, design = [name for name, _ in terms], np.column_stack([column for _, column in terms])
    table = _project(evidence, arms, design, np.eye(len(names)), level, names[1:])
    return table.set_axis(pd.Index(names, name="term"))


def effect_curve(evidence: Evidence, arms: Arms, values: pd.Series, level: float) -> pd.DataFrame:
    """The projection on a natural cubic spline, over the middle 95% of values, with pointwise limits."""
    if values.dtype == "category" or values.nunique() < 2:
        raise InputError(
            f"A curve needs numbers or dates that vary, unlike {values.name!r}. Use group_effects."
        )
    numbers = _numbers(values)
    present = numbers[~np.isnan(numbers)]
    smaller = min(len(pd.unique(evidence.units[evidence.in_arms((arm,))])) for arm in arms)
    places = np.linspace(0.05, 0.95, 5 if smaller >= _ROWS_FOR_FIVE_KNOTS else 3)
    knots, points = np.unique(np.quantile(present, places, method="lower")), np.unique(present)
    knots = knots if len(knots) > 1 else points[[0, -1]]
    if len(points) > MAX_NUMERIC_GROUPS:
        low, high = np.quantile(present, [0.025, 0.975])
        points = np.linspace(min(low, knots[0]), max(high, knots[-1]), _CURVE_POINTS)
    spline = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")

    def basis(x: np.ndarray) -> np.ndarray:
        inside = x.clip(knots[0], knots[-1])
        curves = np.nan_to_num(spline(inside) + spline(inside, 1) * (x - inside)[:, None])
        return np.column_stack([np.ones(len(x)), curves, *([np.isnan(x)] if values.hasnans else [])])

    table = _project(evidence, arms, basis(numbers), basis(points), level, [str(values.name)])
    index = pd.to_datetime(points, unit="D") if values.dtype.kind == "M" else pd.Index(points)
    return table.drop(columns="p_value").set_axis(index.rename(values.name))


def _numbers(values: pd.Series) -> np.ndarray:
    if values.dtype.kind == "M":
        values = (values - pd.Timestamp(0, tz=values.dt.tz)) / pd.Timedelta(days=1)
    return values.to_numpy(float)


def _terms(values: pd.Series) -> list[tuple[str, np.ndarray]]:
    if values.dtype == "category":
        levels = values.cat.remove_unused_categories().cat.categories
        return [(f"{values.name} = {level}", (values == level).to_numpy(float)) for level in levels[1:]]
    numbers = _numbers(values)
    gaps = np.isnan(numbers)
    filled = (str(values.name), np.where(gaps, 0 if gaps.all() else np.nanmean(numbers), numbers))
    return [filled, (f"{values.name} = {MISSING}", gaps.astype(float))] if gaps.any() else [filled]


def _project(
    evidence: Evidence, arms: Arms, design: np.ndarray, wanted: np.ndarray, level: float, names: list[str]
) -> pd.DataFrame:
    """Estimates of `wanted @ β`. The first column of `design` is all ones."""
    means = supported_means(evidence, "ATE", arms)
    population, weights = evidence.weighting(means.estimand, arms)
    centre, spread = np.r_[0, design.mean(axis=0)[1:]], np.r_[1, design.std(axis=0)[1:]].clip(1e-300)
    design, wanted = (design - centre) / spread, (wanted - wanted[:, :1] * centre) / spread
    for member in (evidence.in_arms((arm,)) & (weights > 0) for arm in arms):
        if np.linalg.eigvalsh(design[member].T @ design[member])[0] < 1e-9 * member.sum():
            raise InputError(
                f"Within an arm, the terms {listing(names)} are constant or determine one another, so their "
                "slopes cannot be told apart. Name fewer, or merge rare categories."
            )
    gram = design.T @ (design * population[:, None])
    signed = np.where(evidence.table.arm == arms[0], weights, -weights)
    scores = (
        population * (evidence.outcomes[:, arms[0]] - evidence.outcomes[:, arms[1]])
        + signed * evidence.residual
    )
    slopes = np.linalg.solve(gram, design.T @ scores)
    influence = _jackknife(design, population, scores - population * (design @ slopes), evidence.units, gram)
    covariance, allowance = influence.T @ influence, means.influence[0] @ means.gradient("difference")
    size = 0 if evidence.atom is None else np.abs(evidence.atom.sizes).max()
    records = []
    for row in wanted:
        reach = np.abs(design @ np.linalg.solve(gram, row)) * weights
        variance = row @ covariance @ row + (allowance * row[0]) ** 2
        # Events that happened not to occur leave no trace in the residuals.
        variance += _PSEUDO_EVENTS * size**2 * np.sum(reach**4) / np.sum(reach**2)
        estimate, error, freedom = (
            row @ slopes,
            np.sqrt(variance),
            satterthwaite(np.bincount(evidence.units, reach)),
        )
        margin = critical_value(level, freedom) * error
        p_value = 2 * stdtr(max(freedom, 1), -abs(estimate) / max(error, 1e-300))
        records.append((estimate, error, estimate - margin, estimate + margin, p_value))
    return pd.DataFrame(records, columns=[*NUMBERS, "p_value"]).assign(
        estimand=means.estimand, note=means.note
    )


def _jackknife(
    design: np.ndarray, population: np.ndarray, errors: np.ndarray, units: np.ndarray, gram: np.ndarray
) -> np.ndarray:
    """(units, terms): how far the slopes move when each unit is left out.

    Dividing by 1 - leverage is exact for single rows, and nearly so for clusters of little leverage.
    """
    inverse = np.linalg.inv(gram)
    totals = np.column_stack([np.bincount(units, errors * column) for column in design.T])
    leverage = np.bincount(units, population * np.einsum("ij,ij->i", design @ inverse, design))
    influence = totals @ inverse / (1 - leverage).clip(1e-6)[:, None]
    order, sizes = np.argsort(units, kind="stable"), np.bincount(units)
    ends = sizes.cumsum()
    for unit in np.flatnonzero((leverage > _HIGH_LEVERAGE) & (sizes > 1)):
        rows = order[ends[unit] - sizes[unit] : ends[unit]]
        rest = gram - design[rows].T @ (design[rows] * population[rows, None])
        influence[unit] = np.linalg.solve(rest + 1e-9 * np.eye(len(gram)), totals[unit])
        if np.linalg.eigvalsh(rest)[0] < 1e-9:
            raise InputError(
                "An effect modifier varies in one cluster only, which leaves its error unknown. Leave it out."
            )
    return influence
