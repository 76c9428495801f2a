"""Putting rows into groups, by a covariate or by the user's own labels."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ...data.encoding.columns import MISSING
from ...data.encoding.labels import factorize_labels
from ...data.limits import check_categories

_MAX_NUMERIC_GROUPS = 8


def groups_of(dataset: Dataset, by: Any) -> pd.Series:
    """A categorical Series with each row's group."""
    if isinstance(by, str):
        return _binned(dataset.schema.encoder.decode(by, dataset.x))
    labels = dataset.from_input_order(by)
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
