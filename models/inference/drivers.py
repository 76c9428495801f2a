"""Which covariates the predicted effect follows."""

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ...data.encoding.columns import CategoryColumn
from ..sampling import sample_rows

_BINS = 10


def effect_drivers(dataset: Dataset, effect: np.ndarray) -> pd.Series:
    """The share of the predicted effects' variance that each covariate explains alone, largest first.

    Correlated covariates each get credit for what they share, so the shares need not add up to one.
    """
    rows = sample_rows(len(effect))
    x, centred = dataset.x[rows], effect[rows] - effect[rows].mean()
    shares = {}
    for column, block in dataset.schema.encoder.blocks():
        features = x[:, block]
        if isinstance(column, CategoryColumn):
            bins = column.decode(features).cat.codes.to_numpy()
        else:
            bins = _bins(features[:, 0])
            if column.has_missing:
                bins[features[:, 1] == 1] = bins.max() + 1
        shares[column.name] = _explained(centred, bins)
    return pd.Series(shares).sort_values(ascending=False, kind="stable")


def _bins(values: np.ndarray) -> np.ndarray:
    """Deciles, in which a value that many rows share gets a bin of its own."""
    edges = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS))
    return np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")


def _explained(centred: np.ndarray, bins: np.ndarray) -> float:
    """R² of the bins' means, adjusted so that having many bins earns nothing."""
    counts, total = np.bincount(bins), centred @ centred
    free = len(centred) - np.count_nonzero(counts)
    if total == 0 or free == 0:
        return 0.0
    between = np.sum(np.bincount(bins, centred) ** 2 / counts.clip(1))
    return float(max(0, 1 - (1 - between / total) * (len(centred) - 1) / free))
