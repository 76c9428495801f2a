"""Rows that are copies of others, as a join or a second export makes them, are no further evidence.

Discrete tables repeat rows by chance, so rows count as copies only where chance cannot explain them.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtrc

from .dataset import Dataset
from .design import number_clusters

_CHANCE = 1e-5
_HARMLESS = 0.01  # copies as a share of the rows; each adds two rows' worth to an average's variance
_RARE = 10  # rows that share one value of a continuous outcome
_HASHED_AT_ONCE = 8


def with_copies_clustered(dataset: Dataset) -> Dataset:
    """The dataset with each row and its copies in one cluster, if it has enough copies to matter."""
    rows = len(dataset.y)
    cell = _cells(dataset)
    if cell.max() >= (1 - _HARMLESS) * rows:
        return dataset
    suspects = _repeat_with_their_covariates(dataset, cell) | _repeat_with_their_outcome(dataset.y, cell)
    same = pd.factorize(cell * rows + pd.factorize(dataset.y)[0])[0]
    original = np.where(suspects, np.unique(same, return_index=True)[1][same], np.arange(rows))
    units = dataset.units
    copies = units != units[original]
    if copies.sum() < _HARMLESS * rows:
        return dataset
    lost = dataset.unobserved
    if lost is not None:
        units = np.r_[units, rows + lost.units if lost.cluster is None else lost.cluster]
    links = coo_array((np.ones(rows), (units[:rows], units[original])), shape=(units.max() + 1,) * 2)
    observed = np.arange(len(units)) < rows
    cluster = number_clusters(connected_components(links, directed=False)[1][units], observed, ~observed)
    note = (
        f"{copies.sum():,} rows repeat another row exactly, too many for chance. Each row and its copies "
        "count as one unit; if they came in by mistake, remove them."
    )
    return replace(
        dataset,
        cluster=cluster[:rows],
        unobserved=lost and replace(lost, cluster=cluster[rows:]),
        notes=(*dataset.notes, note),
    )


def _cells(dataset: Dataset) -> np.ndarray:
    """Codes from 0, equal where the arm and every covariate are. Rows that are already alone drop out."""
    key, tied = dataset.arm.astype(np.uint64), np.arange(len(dataset.y))
    for start in range(0, dataset.x.shape[1], _HASHED_AT_ONCE):
        block = pd.DataFrame(dataset.x[tied, start : start + _HASHED_AT_ONCE]).assign(key=key[tied])
        hashes = pd.util.hash_pandas_object(block, index=False)
        key[tied] = hashes
        if not len(tied := tied[hashes.duplicated(keep=False)]):
            break
    return pd.factorize(key)[0]


def _neighbours(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row and the next in the order of `values`, with ties in random order."""
    shuffled = np.random.default_rng(0).permutation(len(values))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    return order[:-1], order[1:]


def _repeat_with_their_covariates(dataset: Dataset, cell: np.ndarray) -> np.ndarray:
    """The rows of small cells, if those nearly always share an outcome that rows of one arm seldom would."""
    y = dataset.y
    small = np.bincount(cell)[cell] <= max(_RARE, len(y) // 100)
    first, second = _neighbours(cell)
    paired = (cell[first] == cell[second]) & small[first]
    differing = (y[first] != y[second])[paired].sum()
    chance = [
        1 - (pd.Series(y[dataset.arm == arm]).value_counts(normalize=True) ** 2).sum()
        for arm in range(dataset.n_arms)
    ]
    expected = np.array(chance)[dataset.arm[first[paired]]].sum()
    return small & (expected > -np.log(_CHANCE) and differing <= 0.05 * expected)


def _repeat_with_their_outcome(y: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """The rows with rare outcomes, if equal outcomes share a cell far more often than close ones do."""
    value = pd.factorize(y)[0]
    rare = np.bincount(value)[value] <= _RARE
    first, second = _neighbours(y)
    together, equal = cell[first] == cell[second], y[first] == y[second]
    tied, close = together[equal & rare[first]], together[~equal & rare[first] & rare[second]]
    # An upper bound, since the share among nearly equal outcomes is itself estimated.
    share = min((close.sum() + 2 * np.sqrt(close.sum()) + 3) / (len(close) + 1), 1)
    surprising = tied.sum() > 1.25 * share * len(tied) and bdtrc(tied.sum() - 1, len(tied), share) < _CHANCE
    return rare & surprising
