"""Sites: covariate values that occur in one cluster only, such as a clinic's name when clinics are clusters.

A model that is cross-fitted by cluster never sees a held-out site, and so cannot adjust for it. Sites are
therefore strata, or fixed effects: arms are compared within each.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ...data.dataset import Dataset
from ...data.encoding.columns import NumberColumn
from ..sampling import sample_rows

_LARGE_SITE = 30  # rows
_CODE_RANGE = 10  # whole numbers are codes when they span at most this many times their count
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Sites:
    covariates: tuple[str, ...]
    codes: np.ndarray  # each row's site; the rows that are in none share a code
    varies: bool  # whether any site holds more than one arm


def find_sites(dataset: Dataset) -> Sites | None:
    """None where there are none, or where a known propensity leaves nothing to adjust for."""
    if dataset.cluster is None or dataset.propensity is not None:
        return None
    names, codes, in_site = [], np.zeros(len(dataset.y), np.int64), np.zeros(len(dataset.y), bool)
    for column, block in dataset.schema.encoder.blocks():
        features = dataset.x[:, block]
        if isinstance(column, NumberColumn):
            levels = _number_levels(dataset, column, features)
        else:
            levels = column.decode(features).cat.codes.to_numpy().astype(np.int64)
        if levels is None:
            continue
        marked = ~_varies_within(levels, dataset.cluster) & (np.bincount(levels)[levels] > 1)
        if marked.any():
            names.append(column.name)
            codes = pd.factorize(codes * (levels.max() + 2) + np.where(marked, levels + 1, 0))[0]
            in_site |= marked
    if in_site.mean() < 0.5:  # a rare category lies in one cluster by chance
        in_site &= np.bincount(codes)[codes] >= _LARGE_SITE
    if not in_site.any():
        return None
    codes = pd.factorize(np.where(in_site, codes, -1))[0]
    return Sites(tuple(names), codes, bool(_varies_within(codes, dataset.arm)[in_site].any()))


def demeaned(values: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Values, or columns of them, less their group's weighted mean."""
    shares = (weights / np.bincount(groups, weights).clip(1e-300)[groups]).astype(values.dtype)
    means = sparse.csr_array((shares, (groups, np.arange(len(groups))))) @ values
    return values - means[groups]


def _number_levels(dataset: Dataset, column: NumberColumn, features: np.ndarray) -> np.ndarray | None:
    """Codes for a number that may name sites: an indicator, or one whose values each lie in one cluster."""
    assert dataset.cluster is not None
    sample = column.decode(features[sample_rows(len(features))]).dropna()
    distinct = sample.nunique()
    is_code = not column.is_date and (sample % 1 == 0).all() and np.ptp(sample) <= _CODE_RANGE * distinct
    if not is_code and _varies_within(dataset.cluster, features[:, 0]).any():
        return None
    levels = pd.factorize(features[:, 0])[0]
    if distinct <= 2:
        return levels
    if _varies_within(levels, dataset.cluster).any():
        return None
    # A measurement made on each cluster identifies it too. Strata are safer, if they cost no rows.
    free = _varies_within(levels, dataset.arm).mean() > _NEARLY_ALL
    return levels if is_code or free or column.name == dataset.schema.cluster else None


def _varies_within(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, whether its group holds more than one value."""
    any_one = np.empty(groups.max() + 1, values.dtype)
    any_one[groups] = values
    return np.bincount(groups, values != any_one[groups])[groups] > 0
