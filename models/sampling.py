"""A fixed sample of rows, for statistics that do not need them all."""

from functools import lru_cache

import numpy as np

SAMPLE_ROWS = 20_000


def sample_rows(rows: int, limit: int = SAMPLE_ROWS) -> np.ndarray:
    """All the rows, or a fixed random sample of them, in order."""
    return np.arange(rows) if rows <= limit else _drawn(rows, limit).copy()


@lru_cache(maxsize=8)
def _drawn(rows: int, limit: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:limit])
