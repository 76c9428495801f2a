"""Which covariates the effect follows, as the outcomes show it and whatever the model predicts.

The R-learner's estimate θ is taken within each bin of a covariate, with its variance v under a constant
effect. Cochran's Q = Σ (θ - mean θ)² / v tests that they are equal, and sqrt((Q - df) / Σ (1 / v)) estimates
their standard deviation. P-values are multiplied by the number of covariates (Bonferroni).
"""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from ....data.encoding.columns import CategoryColumn
from ...sampling import sample_rows
from ..evidence import Arms, Evidence
from .heterogeneity import pair_residuals

_BINS = 5
_MAX_CELLS = 10_000_000


def effect_drivers(evidence: Evidence, arms: Arms) -> pd.DataFrame:
    """Each covariate's `spread` and `p_value`, the widest first. Related covariates share the credit."""
    rows = np.flatnonzero(evidence.in_arms(arms))
    rows = rows[sample_rows(len(rows), max(1000, _MAX_CELLS // evidence.table.x.shape[1]))]
    x, units = evidence.table.x[rows], pd.factorize(evidence.units[rows])[0]
    treatment, outcome = (part[rows] for part in pair_residuals(evidence, arms))
    terms = treatment * (outcome - treatment * (treatment @ outcome) / (treatment @ treatment))
    found = {}
    for column, block in evidence.table.schema.encoder.blocks():
        features = x[:, block]
        if isinstance(column, CategoryColumn):
            bins = column.decode(features).cat.codes.to_numpy().astype(np.int64)
        else:
            bins = _bins(features[:, 0])
            if column.has_missing:
                bins[features[:, 1] == 1] = bins.max() + 1
        found[column.name] = _cochran(terms, treatment**2, bins, units)
    table = pd.DataFrame.from_dict(found, orient="index", columns=["spread", "p_value"])
    table["p_value"] = (table["p_value"] * len(table)).clip(upper=1)
    return table.rename_axis("covariate").sort_values("spread", ascending=False, kind="stable")


def _bins(values: np.ndarray) -> np.ndarray:
    """Fifths, in which a value that many rows share stays whole and apart from those above it."""
    edges = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower"))
    return np.searchsorted(
        edges if edges[-1] < values.max() else np.r_[edges[:-1], np.nextafter(edges[-1], -np.inf)], values
    )


def _cochran(
    terms: np.ndarray, information: np.ndarray, bins: np.ndarray, units: np.ndarray
) -> tuple[float, float]:
    cells, keys = pd.factorize(bins * len(units) + units)
    variances = np.bincount(keys // len(units), np.bincount(cells, terms) ** 2)
    used = variances > 0
    if (freedom := used.sum() - 1) < 1:
        return 0.0, 1.0
    totals, variances = np.bincount(bins, information)[used], variances[used]
    effects, precisions = np.bincount(bins, terms)[used] / totals, totals**2 / variances
    # A small bin's own variance is too uncertain to rely on where it is below the pooled one.
    precisions = np.minimum(precisions, totals * totals.sum() / variances.sum())
    statistic = precisions @ (effects - np.average(effects, weights=precisions)) ** 2
    return float(np.sqrt(max(statistic - freedom, 0) / precisions.sum())), float(chdtrc(freedom, statistic))
