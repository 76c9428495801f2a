"""A fixed sample of rows, for statistics that do not need them all."""

import numpy as np

SAMPLE_ROWS = 20_000


def sample_rows(rows: int, limit: int = SAMPLE_ROWS) -> np.ndarray:
    """All the rows, or a fixed random sample of them, in order."""
    return np.arange(rows) if rows <= limit else np.sort(np.random.default_rng(0).permutation(rows)[:limit])
