"""A sketch of the training rows, which tells when a batch said to be new overlaps them.

Each row (covariates, arm and outcome) is hashed into one of 16 cells per distinct row, and only the cells'
counts are kept. A row that lands in an occupied cell proves nothing: one in 16 does so by chance, and in a
discrete table most do. But for independent samples, however their populations differ, a cell's two counts
are independent Poisson variables. With N(a, b) cells holding a training rows and b new ones, Cauchy-Schwarz
then bounds the expected number of single matches:

    N(1, 1)² ≤ 4 N(2, 0) N(0, 2)        N(1, any)² ≤ 2 N(0, any) N(2, any)

Shared rows break those bounds. Where all cells are crowded, they make the counts agree too well instead.
"""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from scipy.special import chdtr, ndtr, xlogy

from ..data.dataset import Dataset

_CELLS_PER_ROW = 16
_KEPT_CELLS = 2**17  # of a larger table's cells, the first are a random sample
_FALSE_ALARM = 1e-5  # for each of the three tests
_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class RowSketch:
    salt: str
    n_cells: int
    cells: np.ndarray  # those that are occupied, in order
    counts: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        salt = hashlib.sha256(np.ascontiguousarray(dataset.y).data).hexdigest()[:16]
        hashes = _hashes(dataset, salt)
        n_cells = _CELLS_PER_ROW * max(len(np.unique(hashes)), 64)
        counts = _counts(hashes, n_cells)
        cells = np.flatnonzero(counts)
        return cls(salt, n_cells, cells.astype(np.uint32), counts[cells].astype(np.uint32))

    def overlaps(self, batch: Dataset) -> bool:
        """Whether `batch`, encoded by the same schema, shares more rows than chance can explain."""
        new = _counts(_hashes(batch, self.salt), self.n_cells)
        old = np.zeros_like(new)
        old[self.cells] = self.counts
        pairs = [((old == a) & (new == 2 - a)).sum() for a in range(3)]
        matches = [((old == a) & (new > 0)).sum() for a in range(3)]
        chance = min(_p_of_excess(pairs, 4), _p_of_excess(matches, 2), _p_of_agreement(old, new))
        return bool(chance < _FALSE_ALARM or np.array_equal(old, new))

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_description(cls, parts: dict[str, Any]) -> Self:
        return cls(**parts)


def _hashes(dataset: Dataset, salt: str) -> np.ndarray:
    """32 bits for each row, by vector multiply-shift hashing. Single precision survives a trip as text."""
    width = dataset.x.shape[1] + 2
    factors = np.frombuffer(hashlib.shake_128(salt.encode()).digest(8 * width), "<u8")
    step, parts = max(1, _BLOCK_VALUES // width), []
    for start in range(0, len(dataset.y), step):
        values = [array[start : start + step] for array in (dataset.x, dataset.arm, dataset.y)]
        words = (np.column_stack(values).astype(np.float32) + 0).view(np.uint32)  # adding 0 clears -0.0
        parts.append((words.astype(np.uint64) @ factors) >> np.uint64(32))
    return np.concatenate(parts)


def _counts(hashes: np.ndarray, n_cells: int) -> np.ndarray:
    cells = ((hashes * np.uint64(n_cells)) >> np.uint64(32)).astype(np.intp)
    return np.bincount(cells[cells < _KEPT_CELLS], minlength=min(n_cells, _KEPT_CELLS))


def _p_of_excess(counts: list[int], factor: float) -> float:
    """A one-sided likelihood-ratio test that Poisson counts (a, b, c) have means with b² ≤ factor a c."""
    a, b, c = counts
    if b * b <= factor * a * c:
        return 1.0
    # The likeliest means on the boundary are (a + t, b - 2t, c + t).
    slope, gap = 4 * b + factor * (a + c), b * b - factor * a * c
    shift = 2 * gap / (slope + np.sqrt(slope**2 - 4 * (4 - factor) * gap))
    fitted = np.array([a + shift, b - 2 * shift, c + shift])
    return float(ndtr(-np.sqrt(max(2 * xlogy(counts, counts / fitted).sum(), 0))))


def _p_of_agreement(old: np.ndarray, new: np.ndarray) -> float:
    """The lower tail of Pearson's χ², with half its degrees of freedom, as a design may fix some counts."""
    share = new.sum() / max(old.sum() + new.sum(), 1)
    variance = (old + new) * share * (1 - share)
    if (crowded := variance >= 1).sum() < 4:
        return 1.0
    statistic = np.sum((new - share * (old + new))[crowded] ** 2 / variance[crowded])
    return float(chdtr(crowded.sum() / 2 - 1, statistic))
