"""Putting rows into groups, by a covariate or by the user's own values."""

import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from ...data.encoding.columns import MISSING
from ...data.encoding.labels import factorize_labels
from ...data.errors import InputError
from ...data.limits import MAX_CATEGORIES, check_categories
from ..nuisance.learners import standardised
from ..sampling import sample_rows
from .evidence import Evidence

MAX_NUMERIC_GROUPS = 8
_CHECKED_CELLS = 200_000
_MAX_LINEAR_GROUPS = 12
_GIVEN_AWAY = 0.15  # of the misclassifications that the covariates leave

# In-sample outcomes (rows, arms) for encoded rows, where the model is at hand.
Refit = Callable[[np.ndarray], np.ndarray] | None


def values_of(evidence: Evidence, by: Any, refit: Refit = None) -> pd.Series:
    """A covariate by name, or the user's values, once checked: numbers, dates or a categorical."""
    if isinstance(by, str):
        return _covariate(evidence, by)
    if np.ndim(by) != 1:
        raise InputError("Give a covariate's name, or one value for each row of the table.")
    values = evidence.from_input_order(by)
    if types.is_bool_dtype(values) or not (types.is_numeric_dtype(values) or values.dtype.kind == "M"):
        values = _labelled(values)
    elif values.dtype.kind != "M":
        values = values.astype(float)
        if np.isinf(values).any():
            raise InputError(f"{_name(values)} holds infinite values. Correct those, or leave them empty.")
    _require_pre_treatment(evidence, grouped(values), refit)
    return values


def groups_of(
    evidence: Evidence, by: Any, cuts: Sequence[Any] | None = None, refit: Refit = None
) -> pd.Series:
    """A categorical Series with each row's group. The user's own whole numbers are labels."""
    values = values_of(evidence, by, refit)
    are_labels = not isinstance(by, str) and values.dtype.kind == "f" and (values.dropna() % 1 == 0).all()
    return grouped(values, cuts, MAX_CATEGORIES if are_labels else MAX_NUMERIC_GROUPS)


def grouped(
    values: pd.Series, cuts: Sequence[Any] | None = None, most: int = MAX_NUMERIC_GROUPS
) -> pd.Series:
    """Numbers are split at `cuts`, or else at their quartiles if they have more than `most` values."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        if cuts is not None:
            raise InputError(f"{_name(values)} holds categories, so it cannot be cut. Leave out the cuts.")
        return values
    codes, labels = _by_quartile(values, most) if cuts is None else _at_cuts(values, cuts)
    recoded, names = pd.factorize(pd.Series(labels, dtype=object))
    groups = pd.Categorical.from_codes(np.append(recoded, -1)[np.where(values.isna(), -1, codes)], names)
    return _with_missing(pd.Series(groups, name=values.name))


def _covariate(evidence: Evidence, name: str) -> pd.Series:
    if any("never vary" in note and repr(name) in note for note in evidence.source.notes):
        raise InputError(f"The covariate {name!r} is constant, so it cannot tell rows apart. Name another.")
    return evidence.table.schema.encoder.decode(name, evidence.table.x)


def _labelled(values: pd.Series) -> pd.Series:
    codes, names = factorize_labels(values)
    check_categories(str(values.name or "by"), len(names))
    groups = pd.Series(pd.Categorical.from_codes(codes, names), name=values.name)
    if isinstance(values.dtype, pd.CategoricalDtype):  # keep the user's order
        order = values.cat.codes.groupby(groups, observed=True).min().sort_values()
        groups = groups.cat.set_categories(list(order.index))
    return _with_missing(groups)


def _by_quartile(values: pd.Series, most: int) -> tuple[np.ndarray, list[str]]:
    tops = values.dropna().drop_duplicates()
    if len(tops) > most:
        tops = values.quantile([0.25, 0.5, 0.75, 1], interpolation="lower").drop_duplicates()
    codes = tops.sort_values().searchsorted(values)
    ends = values.groupby(codes).agg(["min", "max"]).dropna()
    if values.dtype.kind == "f":  # a covariate's 0 comes back from float32 only nearly
        ends = ends.mask(ends.abs() < 2e-7 * abs(values.median()), 0)
    ranges = ends.itertuples(index=False)
    return codes, [_shown(low) if low == high else f"{_shown(low)} to {_shown(high)}" for low, high in ranges]


def _at_cuts(values: pd.Series, cuts: Sequence[Any]) -> tuple[np.ndarray, list[str]]:
    """A value on a cut goes to the group above it."""
    try:
        edges = pd.Series(np.atleast_1d(cuts)).astype(values.dtype).drop_duplicates().sort_values()
    except (ValueError, TypeError):
        edges = pd.Series([np.nan])
    if edges.empty or edges.isna().any():
        raise InputError(f"The cuts must be values like those of {_name(values)}, not {cuts!r}.")
    if len(edges) >= MAX_CATEGORIES:
        raise InputError(
            f"That makes {len(edges) + 1:,} groups; the limit is {MAX_CATEGORIES:,}. Give fewer cuts."
        )
    shown = [_shown(edge) for edge in edges]
    if values.dtype.kind == "f":  # covariates have been through float32
        edges -= 2e-7 * (edges - values.median()).abs() + 1e-14 * edges.abs()
    between = [f"{low} to under {high}" for low, high in pairwise(shown)]
    return edges.searchsorted(values, "right"), [f"under {shown[0]}", *between, f"{shown[-1]} or more"]


def _shown(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d}"
    if abs(value) >= 10_000:
        return f"{value:.0f}"
    return np.format_float_positional(value + 0.0, precision=5, fractional=False, trim="-")


def _with_missing(groups: pd.Series) -> pd.Series:
    if not groups.isna().any():
        return groups
    return groups.cat.set_categories(list(dict.fromkeys([*groups.cat.categories, MISSING]))).fillna(MISSING)


def _name(values: pd.Series) -> str:
    return "the values given" if values.name is None else repr(values.name)


def _require_pre_treatment(evidence: Evidence, groups: pd.Series, refit: Refit) -> None:
    """Refuse groups that the rows' own outcomes give away, directly or through the model's effects."""
    table = evidence.source
    rows = sample_rows(len(table.y), int(np.clip(_CHECKED_CELLS // table.x.shape[1], 300, 4000)))
    labels, x = groups.cat.codes.to_numpy()[rows], standardised(table.x[rows])
    count = len(np.unique(labels))
    if count < 2:
        return
    tree = DecisionTreeClassifier(max_leaf_nodes=count + 1, random_state=0)
    linear = LogisticRegression(C=100) if count <= _MAX_LINEAR_GROUPS and x.shape[1] < len(x) / 10 else None

    def errors(learner: Any, *columns: np.ndarray) -> float:
        features = np.column_stack(columns)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return 1.0 if learner is None else 1 - learner.fit(features, labels).score(features, labels)

    def ranks(columns: np.ndarray) -> np.ndarray:  # a tree cannot split differences as small as some effects'
        return pd.DataFrame(columns).rank().to_numpy()

    bar = _GIVEN_AWAY * min(errors(tree, x), errors(linear, x))
    y, arm = table.y[rows], table.arm[rows]
    own = np.column_stack([y, arm, evidence.residual[rows], y - evidence.predicted[rows, arm]])
    if errors(tree, arm) >= bar > min(errors(tree, ranks(own)), errors(linear, x, standardised(y[:, None]))):
        raise InputError(
            f"The groups of {_name(groups)} follow the outcome, so effects within them would be spurious. "
            "Group by something that was known before the treatment."
        )
    outcomes = [evidence.predicted[rows], *([refit(table.x[rows])] if refit else [])]
    if bar > errors(tree, *(ranks(each[:, 1:] - each[:, :1]) for each in outcomes)):
        raise InputError(
            f"The groups of {_name(groups)} follow the model's own effects, learnt from these very rows, "
            "so their differences could be invented or reversed. Use effects_by_prediction(), which ranks "
            "each row without its outcome, or evaluate() on new rows."
        )
