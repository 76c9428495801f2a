"""`n_jobs` and `random_state`, with the meanings that scikit-learn gives them."""

from numbers import Integral

import joblib
import numpy as np

from ..data.errors import InputError
from .settings import whole_number

RandomState = int | np.random.RandomState | None


def checked_jobs(n_jobs: int | None) -> int:
    """A plain int, negative to count back from all the cores. None is 1, or `joblib.parallel_config`'s."""
    if n_jobs is None:
        return joblib.effective_n_jobs(None)
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(
            f"The number of cores (n_jobs) must be a positive whole number, or -1 for all; not {n_jobs!r}."
        )
    return int(n_jobs)


def seed_from(random_state: RandomState) -> int:
    """A number is the seed. A `RandomState` draws one, and None draws one from NumPy's global state."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**32, dtype=np.int64))
    return whole_number("random_state", random_state, 0, 2**63 - 1)
